"""Certify the values of one SCC, and refine them in double-double precision if their residuals are too large."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sparsemdp._kernels.differences import find_flat_regions, shape_rewards
from sparsemdp._kernels.error_bounds import (
    bound_residuals,
    inflate_residuals,
    try_proportional_bounds,
    try_relative_bounds,
    verify_error_bounds,
)
from sparsemdp.reductions.shortest_path import ValueEstimates
from sparsemdp.reductions.subproblem import SCCSubproblem
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array
from sparsemdp.runtime.double_double import add_exactly
from sparsemdp.runtime.floats import EPS, TINY
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.total.component_iteration import make_policy_proper
from sparsemdp.solvers.total.optimizer import IMPROVEMENT_RTOL, SCCOptimizer

_ACCURACY_SLACK = 4  # An SCC may exceed its share of the tolerance this much, rather than pay for another solve.
_NOISE_RTOL = 2.0**-84  # Refined values that differ by less are made equal, since the difference has no correct digit.
_MIN_KRYLOV_RTOL = 2.0**-60  # Krylov steps reduce a norm, so they cannot follow differences far below the values.
_MIN_MARGIN_RATIO = 2.0**-80  # To the allowed error. It keeps the margin from underflowing where the values do.
_MIN_PERTURBATION = 64 * EPS  # Of a residual to its pair's variation: just above its rounding error.


def shape_subproblem(scc: SCCSubproblem, limbs: Float64Array) -> tuple[SCCSubproblem, Float64Array]:
    """Return the problem for V − Σ limbs, which shares the policy and the work arrays, and each pair's variation."""
    advantages, errors, variations = arrays.allocate_arena(*[(scc.csr.n_pairs, np.float64)] * 3)
    shape_rewards(scc, limbs, advantages, errors, variations)
    return replace(scc, rewards=advantages, reward_errors=errors, values=np.zeros(scc.csr.n_columns)), variations


def find_region_roots(scc: SCCSubproblem, limbs: Float64Array, max_differences: Float64Array) -> Int32Array | None:
    """Return the largest column of each state's flat region, or None if no pair is flat."""
    roots = arrays.allocate_int32(scc.csr.n_columns)
    return roots[: scc.csr.n_states] if find_flat_regions(scc, limbs, max_differences, roots) else None


class SCCCertifier:
    """Holds the values as two limbs, of which the first is kept equal to `scc.values`."""

    def __init__(
        self,
        scc: SCCSubproblem,
        optimizer: SCCOptimizer,
        compute_allowed_errors: Callable[[Float64Array], Float64Array],
    ) -> None:
        """The allowed errors of given values exclude those inherited from the exits. No proof depends on them."""
        self.scc = scc
        self.optimizer = optimizer
        self.compute_allowed_errors = compute_allowed_errors
        self.limbs = np.zeros((2, scc.csr.n_columns))
        self._n_states = n_states = scc.csr.n_states
        self._max_exit_error = float(scc.error_bounds[n_states:].max())
        self._refinement_count = 0
        self._has_full_precision = False  # Another refinement would not reduce the residuals.
        self.load_values()

    def load_values(self) -> None:
        """Read `scc.values` into the first limb."""
        self.limbs[0] = self.scc.values
        self.allowed_errors = self.compute_allowed_errors(self.limbs[0, : self._n_states])

    def is_accurate(self, estimates: ValueEstimates | None = None) -> bool:
        """Test the error bounds of `estimates`, or by default those of the SCC."""
        values, error_bounds, _ = estimates or self.scc.get_estimates()
        max_errors = _ACCURACY_SLACK * self.compute_allowed_errors(values) + 2 * self._max_exit_error
        return bool((error_bounds <= max_errors).all())

    def certify_values(self, *, is_policy_fixed: bool = False, is_persistent: bool = True) -> bool:
        """Write valid error bounds, refining until they are accurate; or return False.

        Without `is_persistent`, only valid but inaccurate bounds lead to a refinement.
        """
        scc, optimizer = self.scc, self.optimizer
        if not self._refinement_count:
            bound_residuals(scc)
            if try_proportional_bounds(scc) and (self.is_accurate() or not optimizer.should_continue()):
                return True
        # An improved policy can change the values so much that their rounding errors need a second refinement.
        for remaining_refinements in range(1 if is_policy_fixed else 2, -1, -1):
            if self.try_relative_bounds(self.limbs):
                return True
            is_final = not remaining_refinements or self._has_full_precision
            # With elimination, a refinement costs less than a search for the worst policy.
            if is_final or is_policy_fixed or self._refinement_count or not optimizer.is_direct:
                is_valid = self._solve_error_bounds()
                if is_final or not optimizer.should_continue():
                    return is_valid
                if self.is_accurate() if is_valid else not is_persistent:
                    return is_valid
            if not self.refine_values():
                break
        return False

    def try_relative_bounds(self, limbs: Float64Array) -> bool:
        """Write the sum of `limbs`, with bounds that hold for any hitting time, and return whether they suffice."""
        scc = self.scc
        if not (try_relative_bounds(scc, limbs, self.compute_allowed_rtol()) and self.is_accurate()):
            return False
        return make_policy_proper(scc.csr, scc.policy_pairs)

    def compute_target_perturbation(self) -> float:
        """Return the ratio of residual to variation at which the relative bounds are accurate."""
        return max(self.compute_allowed_rtol() / (8 * self._n_states), _MIN_PERTURBATION)

    def refine_values(self, rtol: float | None = None, max_increase: float = math.inf) -> bool:
        """Optimise until the residuals are `rtol`·|V|, or by default small beside the differences of the values."""
        scc, limbs, n_states = self.scc, self.limbs, self._n_states
        shaped, variations = shape_subproblem(scc, limbs)
        if rtol is None:
            tolerances = self.compute_target_perturbation() * variations[scc.policy_pairs]
            tolerances += _NOISE_RTOL / 1024 * np.abs(limbs[0, :n_states])
        else:
            tolerances = rtol * np.abs(limbs[0, :n_states])
        tolerances += _MIN_MARGIN_RATIO**2 * self.allowed_errors
        policy_pairs = scc.policy_pairs.copy()
        krylov_tolerances = tolerances + _MIN_KRYLOV_RTOL * np.abs(limbs[0, :n_states])
        if not self.optimizer.optimize_policy(
            shaped.rewards,
            shaped.values,
            policy_pairs,
            tolerances,
            krylov_tolerances=krylov_tolerances,
            max_value=max_increase,
        ):
            return False
        if not np.isfinite(shaped.values).all():
            return False
        scc.policy_pairs[:] = policy_pairs
        self._has_full_precision = rtol is None and bool(
            (np.abs(shaped.values) <= IMPROVEMENT_RTOL * np.abs(limbs[0])).all()
        )
        limbs[0], limbs[1] = add_exactly(limbs[0], limbs[1] + shaped.values)
        if (roots := find_region_roots(scc, limbs, _NOISE_RTOL * np.abs(limbs[0]))) is not None:
            limbs[:, :n_states] = limbs[:, roots]
        scc.values[:] = limbs[0]
        self._refinement_count += 1
        self.load_values()
        return True

    def compute_max_useful_error(self) -> float:
        """Return the error bound above which a method of certification is abandoned."""
        max_error = get_tuning().max_useful_relative_error * np.abs(self.limbs[0]).max()
        return float(max_error + 2 * self._max_exit_error + self.allowed_errors.max())

    def compute_allowed_rtol(self) -> float:
        return float((self.allowed_errors / (np.abs(self.limbs[0, : self._n_states]) + TINY)).min())

    def _solve_error_bounds(self) -> bool:
        """Maximise the expected sum of the residuals over all policies, and return whether that verifies."""
        scc = shape_subproblem(self.scc, self.limbs)[0] if self._refinement_count else self.scc
        n_states, optimizer = self._n_states, self.optimizer
        bound_residuals(scc)
        margin_ratio = _MIN_MARGIN_RATIO
        if not optimizer.is_direct:  # Krylov steps cannot meet targets that vary as much as the residuals do.
            margin_ratio += min((scc.residual_bounds[scc.policy_pairs] / self.allowed_errors).max(), 1)
        scc.improvement_tolerances[:] = margin_ratio * self.allowed_errors
        scc.worst_case_pairs[:] = scc.policy_pairs
        scc.error_bounds[:n_states] = 0
        for _ in range(2):  # The second attempt includes the rounding error of the bounds themselves.
            inflate_residuals(scc)
            is_converged = optimizer.should_continue() and optimizer.optimize_policy(
                scc.inflated_residuals,
                scc.error_bounds,
                scc.worst_case_pairs,
                scc.improvement_tolerances,
                improvement_rtol=0,
                max_value=self.compute_max_useful_error(),
            )
            if verify_error_bounds(scc):
                scc.error_bounds[:n_states] += np.abs(self.limbs[1, :n_states])
                scc.error_bounds[:n_states] *= 1 + 2 * EPS
                return True
            if not is_converged:
                break
        return False
