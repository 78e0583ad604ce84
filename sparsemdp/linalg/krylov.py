"""BiCGSTAB (van der Vorst) on a preconditioned system, restarted after a breakdown."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from sparsemdp._kernels.vectors import (
    add_scalar,
    compute_dot_and_sqnorm,
    compute_linear_combination,
    update_solution_and_residual,
)
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.communicator import SERIAL, Communicator

_MIN_COSINE = 1e-10  # A smaller cosine between two vectors is mostly rounding error: a breakdown.
# Ratios of squared norms.
_MAX_DIVERGENCE_RATIO = 1e12  # Residual to initial residual.
_MAX_PRECONDITIONING_RATIO = 100  # Initial residual to right-hand side.
_MIN_OVERSOLVE_RATIO = 1e-8  # Residual to tolerance, in iterations that only `min_matvec_count` requires.


class PreconditionedSystem(Protocol):
    """The system M₁⁻¹·A·M₂⁻¹ y = M₁⁻¹·b with x = M₂⁻¹·y. Either preconditioner may be the identity."""

    def precondition_rhs(self, rhs: Float64Array, out: Float64Array) -> None:
        """Write M₁⁻¹·rhs."""

    def matvec(self, vector: Float64Array, direction: Float64Array, out: Float64Array) -> None:
        """Write direction = M₂⁻¹·vector, followed by its halo entries, and out = M₁⁻¹·A·direction."""


class KrylovResult(NamedTuple):
    is_converged: bool
    matvec_count: int


class BiCGSTAB:
    """BiCGSTAB with work vectors that persist between solves. The solution is in `x`."""

    def __init__(self, n_states: int, threads: int, communicator: Communicator = SERIAL, halo_size: int = 0) -> None:
        self._threads = threads
        self._communicator = communicator
        sizes = [n_states] * 6 + [n_states + halo_size]
        self.x, *self._work_vectors = arrays.allocate_arena(*((size, np.float64) for size in sizes))

    def solve(
        self,
        system: PreconditionedSystem,
        rhs: Float64Array,
        rtol: float,
        max_matvec_count: int,
        is_timed_out: Callable[[], bool],
        min_matvec_count: int = 0,
    ) -> KrylovResult:
        """Solve from x = 0 for an `rhs` of magnitude about 1. Without convergence, `x` may be non-finite."""
        threads, x, allreduce_sum = self._threads, self.x, self._communicator.allreduce_sum
        # In the usual notation: r, r̂₀, p, v = A·p and t = A·s. The residual is updated in place, so it is also s.
        residual, shadow, search, v, t, direction = self._work_vectors

        add_scalar(x, threads, 0)
        system.precondition_rhs(rhs, residual)
        _, initial_sqnorm = allreduce_sum(*compute_dot_and_sqnorm(residual, residual, threads))
        _, rhs_sqnorm = allreduce_sum(*compute_dot_and_sqnorm(rhs, rhs, threads))
        # Preconditioning can amplify a few entries, such as an absorbing state's, and removing those is no progress.
        required_sqnorm = min(initial_sqnorm, _MAX_PRECONDITIONING_RATIO * rhs_sqnorm) * rtol**2
        target_sqnorm = required_sqnorm * _MIN_OVERSOLVE_RATIO if min_matvec_count else required_sqnorm
        max_sqnorm = _MAX_DIVERGENCE_RATIO * initial_sqnorm

        sqnorm = initial_sqnorm
        matvec_count = 0
        is_restart = True
        while target_sqnorm < sqnorm < max_sqnorm and matvec_count < max_matvec_count and not is_timed_out():
            if is_restart:
                compute_linear_combination(shadow, threads, 1, residual)
                rho = shadow_sqnorm = sqnorm
            p = shadow if is_restart else search

            # The BiCG step. After a breakdown, step length 1 is the preconditioner's stationary iteration.
            system.matvec(p, direction, v)
            matvec_count += 1
            dot, v_sqnorm = allreduce_sum(*compute_dot_and_sqnorm(v, shadow, threads))
            is_restart = _is_breakdown(dot, v_sqnorm, shadow_sqnorm)
            alpha = 1.0 if is_restart else rho / dot
            _, sqnorm = allreduce_sum(*update_solution_and_residual(x, residual, alpha, direction, v, shadow, threads))
            if matvec_count >= min_matvec_count:
                target_sqnorm = required_sqnorm
            if sqnorm <= target_sqnorm:
                break

            # The minimal-residual step.
            system.matvec(residual, direction, t)
            matvec_count += 1
            dot, t_sqnorm = allreduce_sum(*compute_dot_and_sqnorm(t, residual, threads))
            omega = 1.0 if _is_breakdown(dot, t_sqnorm, sqnorm) else dot / t_sqnorm
            next_rho, sqnorm = allreduce_sum(
                *update_solution_and_residual(x, residual, omega, direction, t, shadow, threads)
            )
            if matvec_count >= min_matvec_count:
                target_sqnorm = required_sqnorm

            is_restart = is_restart or _is_breakdown(next_rho, sqnorm, shadow_sqnorm)
            if not is_restart and sqnorm > target_sqnorm:
                beta = next_rho / rho * alpha / omega
                compute_linear_combination(search, threads, 1, residual, beta, p, -beta * omega, v)
            rho = next_rho
        return KrylovResult(sqnorm <= required_sqnorm < math.inf, matvec_count)


def _is_breakdown(dot: float, x_sqnorm: float, y_sqnorm: float) -> bool:
    """Return whether the inner product `dot` of two vectors is negligible or NaN."""
    return not abs(dot) > _MIN_COSINE * math.sqrt(x_sqnorm * y_sqnorm)
