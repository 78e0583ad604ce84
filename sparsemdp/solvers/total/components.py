"""Solve and certify the SCCs that the compiled solver returns unsolved, trying methods in order of increasing cost."""

import logging
import math
from functools import partial

import numpy as np

from sparsemdp._kernels.topological import TopologicalSolver
from sparsemdp.bounds.shortest_path import Tolerance
from sparsemdp.errors import create_overflow_error
from sparsemdp.iteration.methods import NAMED_METHODS
from sparsemdp.reductions.shortest_path import SSPProblem, ValueEstimates
from sparsemdp.reductions.subproblem import SCCSubproblem
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.total.certification import certify_scc
from sparsemdp.solvers.total.component_iteration import (
    SCCIterate,
    approach_best_exits,
    compute_max_stalled_iterations,
    make_policy_proper,
    run_named_method,
)
from sparsemdp.solvers.total.optimizer import IMPROVEMENT_ATOL, SCCOptimizer
lazy from sparsemdp.solvers.total.multiprecision import MultiprecisionSolver

logger = logging.getLogger(__name__)

MULTIPRECISION = "multiprecision"  # An internal method name.
_MIN_OVERFLOWING_REWARD = 1e-8  # Over a hitting time of 1e300 or more, its sum is near the limit of float64.


class SCCSolver:
    """The uncompiled part of one pass. It solves for V − `origin_values`, unless those are None."""

    def __init__(
        self,
        problem: SSPProblem,
        method: str,
        tolerance: Tolerance,
        tolerance_fraction: float,
        origin_values: Float64Array | None,
        is_warm_start: bool,
        previous_error_bound: float,
        control: Control,
    ) -> None:
        """Each SCC may use `tolerance_fraction` of the tolerance. `previous_error_bound` is reported as progress."""
        self._problem = problem
        self._method = method
        self._tolerance = tolerance
        self._tolerance_fraction = tolerance_fraction
        self._origin_values = origin_values
        self._is_warm_start = is_warm_start
        self._previous_error_bound = previous_error_bound
        self._control = control
        self._tuning = get_tuning()
        self.has_reused_scc = False
        self.is_multiprecision_exhausted = False  # Some SCC exceeded the work limit of multiprecision arithmetic.
        self.sweep_rtol = tolerance.relative * tolerance_fraction / self._tuning.assumed_hitting_time

    def try_reuse_scc(self, solver: TopologicalSolver, previous: ValueEstimates) -> bool:
        """Skip the current SCC if the previous pass solved it accurately enough, and return whether it did."""
        scc = solver.buffer.view_prefix(*solver.scc_shape)
        # The policy beyond the exits has changed, and may now lose up to twice their error bounds.
        extra_error = 2 * scc.error_bounds[scc.csr.n_states :].max()
        allowed_errors = self._tolerance.compute_allowed_errors(previous.values[scc.states], 0.5)
        if not (previous.error_bounds[scc.states] + extra_error <= allowed_errors).all():
            return False
        solver.skip_scc(previous.error_bounds, extra_error)
        self.has_reused_scc = True
        return True

    def solve_scc(self, solver: TopologicalSolver, estimates: ValueEstimates) -> None:
        """Write the current SCC's values and valid error bounds, which are infinite if every method fails."""
        scc = solver.buffer.view_prefix(*solver.scc_shape)
        n_states = scc.csr.n_states
        has_unbounded_exit = math.isinf(scc.error_bounds[n_states:].max())
        np.nan_to_num(scc.values[:n_states], copy=False, posinf=0, neginf=0)
        if self._method != MULTIPRECISION:
            with np.errstate(all="ignore"):
                optimizer = self._optimize_values(scc)
                if optimizer.is_direct and _has_overflowed(scc, optimizer):
                    raise create_overflow_error()
                is_finite = not has_unbounded_exit and np.isfinite(scc.values).all()
                compute_allowed_errors = partial(self._compute_allowed_errors, scc)
                is_first_pass = self._origin_values is None and self._problem.reward_errors is None
                if is_finite and certify_scc(scc, optimizer, compute_allowed_errors, is_first_pass):
                    return
        make_policy_proper(scc.csr, scc.policy_pairs)
        np.nan_to_num(scc.values, copy=False, posinf=0, neginf=0)
        scc.error_bounds[:n_states] = np.inf
        is_small = n_states <= self._tuning.max_first_pass_multiprecision_states
        if self._should_continue() and not has_unbounded_exit and (is_small or self._origin_values is not None):
            logger.info("Multiprecision arithmetic: float64 cannot certify an SCC of %d states", n_states)
            multiprecision = MultiprecisionSolver(self._problem, self._tolerance, self._control)
            is_solved = multiprecision.solve(scc, np.asarray(solver.local_indices), estimates, self._origin_values)
            self.is_multiprecision_exhausted |= not is_solved

    def _optimize_values(self, scc: SCCSubproblem) -> SCCOptimizer:
        n_states, tuning = scc.csr.n_states, self._tuning
        min_abs_reward = max(scc.rewards.min(), -scc.rewards.max(), 0)  # 0 unless all rewards have one sign.

        def compute_target_residuals(iterate: SCCIterate) -> Float64Array:
            """A residual contributes to the error once per step until termination."""
            step_count = iterate.stats.max_abs_value / min_abs_reward if min_abs_reward else 0
            step_count = max(iterate.solver.hitting_time, tuning.assumed_hitting_time, step_count)
            return self._compute_allowed_errors(scc, iterate.values[:n_states], step_count)

        is_named_method = self._method in NAMED_METHODS
        is_sparse = scc.csr.n_entries <= tuning.max_attractor_start_entries_per_state * n_states
        if is_sparse and scc.csr.n_pairs > n_states and not (is_named_method or self._is_warm_start):
            approach_best_exits(scc.csr, scc.values, scc.policy_pairs)
        if scc.policy_pairs.min() < 0:
            make_policy_proper(scc.csr, scc.policy_pairs)
        optimizer = SCCOptimizer(scc, self._control, has_unlimited_fill=self._method == "direct")
        iterate = optimizer.create_iterate(scc.rewards, scc.values, scc.policy_pairs, compute_target_residuals)
        if is_named_method:
            named_method = partial(run_named_method, name=self._method)
            max_stalled_iterations = compute_max_stalled_iterations(self._method, n_states)
            is_converged = iterate.run_method(named_method, max_stalled_iterations, self._record_iteration)
            if is_converged or not self._should_continue():
                return optimizer
            logger.info("%s stagnated at a residual of %.3g", self._method, iterate.stats.max_abs_residual)
        elif iterate.check_convergence():  # The compiled sweeps or a warm start may have left only the certificate.
            optimizer.try_cheap_elimination(iterate)
            return optimizer
        tolerances = np.full(n_states, IMPROVEMENT_ATOL)
        optimizer.run_policy_iteration(iterate, tolerances, tuning.max_stalled_scc_iterations, self._record_iteration)
        return optimizer

    def _compute_allowed_errors(self, scc: SCCSubproblem, values: Float64Array, divisor: float = 1) -> Float64Array:
        if self._origin_values is not None:
            values = values + self._origin_values[scc.states]
        return self._tolerance.compute_allowed_errors(values, self._tolerance_fraction / divisor)

    def _record_iteration(self) -> bool:
        """Count one iteration, and return whether to continue."""
        self._control.record(self._previous_error_bound)
        return self._should_continue()

    def _should_continue(self) -> bool:
        return self._control.get_stop_reason() is None


def _has_overflowed(scc: SCCSubproblem, optimizer: SCCOptimizer) -> bool:
    """With positive rewards every policy is proper, so only underflow of an exit probability makes one singular."""
    if optimizer.is_singular:
        return bool(scc.rewards.min() >= _MIN_OVERFLOWING_REWARD and scc.values[scc.csr.n_states :].min() >= 0)
    return bool(scc.values.max() == math.inf and scc.rewards.min() >= 0)
