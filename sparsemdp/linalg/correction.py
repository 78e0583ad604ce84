"""Defect correction: each method continues from the residual that the previous one left."""

import math
from typing import Protocol

import numpy as np

from sparsemdp._kernels.elimination import GTHFactorization
from sparsemdp._kernels.vectors import (
    add_scalar,
    compute_dot_and_sqnorm,
    compute_linear_combination,
    compute_min_max,
    gather_scaled,
)
from sparsemdp.graph.orders import StateOrder
from sparsemdp.linalg.krylov import BiCGSTAB, KrylovResult, PreconditionedSystem
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.floats import MIN_SCALE
from sparsemdp.runtime.tuning import get_tuning


class MatrixSplitting(Protocol):
    """A = M − N, which defines the stationary iteration x ← x + M⁻¹·(b − A·x)."""

    def compute_residual(self, rhs: Float64Array, x: Float64Array, out: Float64Array) -> None:
        """Write rhs − A·x."""

    def apply_smoother(self, residual: Float64Array, x: Float64Array) -> None:
        """Add M⁻¹·residual to x. This may overwrite `residual`."""


class DefectCorrection:
    """The solution so far and its residual, permuted, and scaled so that the right-hand side has maximum norm 1."""

    def __init__(self, splitting: MatrixSplitting, n_states: int, halo_size: int, control: Control) -> None:
        self._splitting = splitting
        self._control = control
        self._threads = control.threads
        self._tuning = get_tuning()
        self._krylov = BiCGSTAB(n_states, control.threads, control.communicator, halo_size)
        self._residual, self._x, self._scratch = arrays.allocate_arena(*[(n_states, np.float64)] * 3)

    def load(self, rhs: Float64Array, rtol: float, order: StateOrder | None = None, min_matvec_count: int = 0) -> None:
        """Start from x = 0."""
        minimum, maximum = self._control.communicator.allreduce_min_max(*compute_min_max(self._threads, rhs))
        self._scale = max(maximum, -minimum, MIN_SCALE)
        if order is None:
            compute_linear_combination(self._residual, self._threads, 1 / self._scale, rhs)
        else:
            gather_scaled(self._residual, self._threads, 1 / self._scale, rhs, order.states)
        self._order = order
        self._rtol = max(rtol, self._tuning.min_linear_solver_rtol)  # Relative to the current residual.
        self._min_matvec_count = min_matvec_count if rtol > self._tuning.min_oversolve_rtol else 0
        self._has_correction = False  # Until then `_x` is uninitialised and represents zero.

    def compute_matvec_budget(self, budget_factor: int) -> int:
        """Return a budget that grows with the number of digits that remain to be gained."""
        digit_count = max(-math.log10(self._rtol), 1)
        return round(budget_factor * self._tuning.matvec_budget_per_digit * (1 + digit_count))

    def apply_factorization(self, factorization: GTHFactorization) -> None:
        """Finish the solve with an exact factorization of A."""
        factorization.solve(self._residual, self._krylov.x)
        self._add_correction()

    def run_bicgstab(self, system: PreconditionedSystem, max_matvec_count: int) -> KrylovResult:
        """Run BiCGSTAB, and discard its correction if that does not reduce the residual."""
        outcome = self._krylov.solve(
            system, self._residual, self._rtol, max_matvec_count, self._control.is_timed_out, self._min_matvec_count
        )
        if outcome.is_converged:
            self._add_correction()
            return outcome
        return KrylovResult(self._add_partial_correction(allow_increase=False), outcome.matvec_count)

    def run_stationary_iteration(self, iteration_count: int) -> bool:
        """Run the splitting's iteration, and return whether rtol is reached."""
        correction = self._krylov.x
        add_scalar(correction, self._threads, 0)
        for _ in range(iteration_count):
            self._splitting.compute_residual(self._residual, correction, self._scratch)
            self._splitting.apply_smoother(self._scratch, correction)
            if self._control.is_timed_out():
                break
        # The iteration contracts in a weighted maximum norm, so the Euclidean norm may increase temporarily.
        return self._add_partial_correction(allow_increase=True)

    def extract_solution(self) -> Float64Array:
        """Return x in the caller's order and scale. It overwrites the residual, and the next `load` overwrites it."""
        solution = self._residual
        if not self._has_correction:
            add_scalar(self._x, self._threads, 0)
        if self._order is None:
            compute_linear_combination(solution, self._threads, self._scale, self._x)
        else:
            gather_scaled(solution, self._threads, self._scale, self._x, self._order.rank)
        return solution

    def _add_partial_correction(self, *, allow_increase: bool) -> bool:
        """Continue from the true residual of an unconverged correction, and return whether that satisfies rtol."""
        self._splitting.compute_residual(self._residual, self._krylov.x, self._scratch)
        _, old_sqnorm = compute_dot_and_sqnorm(self._residual, self._residual, self._threads)
        _, new_sqnorm = compute_dot_and_sqnorm(self._scratch, self._scratch, self._threads)
        old_sqnorm, new_sqnorm = self._control.communicator.allreduce_sum(old_sqnorm, new_sqnorm)
        if not (new_sqnorm < old_sqnorm or (allow_increase and new_sqnorm < math.inf)):
            return False
        self._add_correction()
        self._residual, self._scratch = self._scratch, self._residual
        self._rtol = self._rtol * math.sqrt(old_sqnorm / new_sqnorm) if new_sqnorm else 1
        return self._rtol >= 1

    def _add_correction(self) -> None:
        """Add the correction, which every method writes to `_krylov.x`."""
        if self._has_correction:
            compute_linear_combination(self._x, self._threads, 1, self._x, 1, self._krylov.x)
        else:
            self._x, self._krylov.x = self._krylov.x, self._x
            self._has_correction = True
