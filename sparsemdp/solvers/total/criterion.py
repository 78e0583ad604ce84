"""Solve a stochastic shortest path problem by iterative refinement, until every error bound meets the tolerance."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sparsemdp._kernels.topological import TopologicalSolver
from sparsemdp.bounds.discounted import DEFAULT_ABSOLUTE_TOLERANCE
from sparsemdp.bounds.local_accuracy import MAX_RELATIVE_ERROR, TOLERANCE_SLACK, compute_local_tolerance
from sparsemdp.bounds.shortest_path import Tolerance, add_origin, compute_min_tolerance, shift_problem_origin
from sparsemdp.errors import create_overflow_error
from sparsemdp.iteration.driver import Certificate, Criterion, run_iteration
from sparsemdp.iteration.methods import NAMED_METHODS
from sparsemdp.linalg.elimination import UNLIMITED_BUDGET
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.reductions.shortest_path import SSPProblem, ValueEstimates
from sparsemdp.reductions.subproblem import SCCSubproblem
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.control import INTERRUPTED, Control
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.total.components import MULTIPRECISION, SCCSolver

_NO_BUDGET = -1, 0, 0


class SSPResult(NamedTuple):
    """The optimal values, and those of `policy_pairs`, lie within `error_bounds` of `values`."""

    values: Float64Array
    error_bounds: Float64Array
    policy_pairs: Int64Array
    error_bound: float  # The largest of `error_bounds`.
    failure: str | None = None  # Why the tolerance was not met.


def create_unsolved_result(csr: GroupedCSR, failure: str) -> SSPResult:
    values, error_bounds, policy_pairs = ValueEstimates.create_zeros(csr)
    error_bounds.fill(np.inf)
    return SSPResult(values, error_bounds, policy_pairs, math.inf, failure)


def solve_ssp(
    problem: SSPProblem,
    tolerance: Tolerance,
    control: Control,
    method: str = "auto",
    *,
    is_warm_start: bool = False,
    is_single_pass: bool = False,
) -> SSPResult:
    """Overwrite the problem's estimates. With `is_warm_start`, they hold the initial values and policy.

    With `is_single_pass`, return the error bounds of the first pass, even if they exceed the tolerance.
    """
    criterion = TotalCriterion(problem, tolerance, control, method, is_warm_start, is_single_pass)
    result, failure = run_iteration(criterion, control)
    if problem.zero_reward_mecs is not None:
        problem.zero_reward_mecs.complete_policy(problem.graph, result.policy_pairs)
    return result._replace(failure=failure)


class TotalCriterion(Criterion[SSPResult]):
    """A pass solves the SCCs in topological order, and yields one certificate."""

    pass_reduction = 1 / 16
    max_stalled_passes = 1

    # The outcome of the last pass.
    _estimates: ValueEstimates
    _max_error_ratio: float  # Of an error bound to the error allowed.
    _is_multiprecision_exhausted: bool

    def __init__(
        self,
        problem: SSPProblem,
        tolerance: Tolerance,
        control: Control,
        method: str,
        is_warm_start: bool,
        is_single_pass: bool,
    ) -> None:
        self._problem = problem
        self._control = control
        self._method = method
        self._is_warm_start = is_warm_start
        self._is_single_pass = is_single_pass
        self._requested_tolerance = self._tolerance = tolerance
        self._tuning = get_tuning()
        self._tolerance_fraction = self._tuning.initial_scc_tolerance_fraction
        self._order = problem.find_topological_order()
        self._origin: ValueEstimates | None = None
        self._reusable_estimates: ValueEstimates | None = None
        self._min_error_bound = math.inf

    @property
    def _is_tolerance_tightened(self) -> bool:
        return self._tolerance is not self._requested_tolerance

    def iterate(self) -> Iterator[Certificate[SSPResult]]:
        problem, origin, control = self._problem, self._origin, self._control
        shifted_problem = problem if origin is None else shift_problem_origin(problem, origin, control.threads)
        scc_solver = SCCSolver(
            problem,
            self._method,
            self._tolerance,
            self._tolerance_fraction,
            None if origin is None else origin.values,
            self._is_warm_start,
            self._min_error_bound,
            control,
        )
        stop_reason = self._solve_sccs(shifted_problem, scc_solver)
        estimates = shifted_problem.estimates
        if origin is not None:
            add_origin(estimates, origin.values)

        error_bound, error_ratio = self._tolerance.measure_errors(estimates)
        if self._is_tolerance_tightened:
            error_ratio = max(error_ratio, self._requested_tolerance.measure_errors(estimates)[1])
        if math.isinf(error_bound) and not np.isfinite(estimates.values).all():
            raise create_overflow_error()
        self._estimates = estimates
        self._max_error_ratio = error_ratio
        self._is_multiprecision_exhausted = scc_solver.is_multiprecision_exhausted
        self._min_error_bound = min(self._min_error_bound, error_bound)
        yield Certificate(
            self._min_error_bound,
            error_ratio,
            is_converged=self._is_single_pass or error_ratio <= 1,
            get_result=lambda: SSPResult(*estimates, error_bound),
            is_rounding_limited=origin is not None and not scc_solver.has_reused_scc,
            stop_reason=stop_reason,
        )

    def shift_origin(self) -> bool:
        if self._is_multiprecision_exhausted or self._tolerance.is_unattainable(self._estimates):
            return False
        self._prepare_next_pass()
        return True

    def increase_precision(self) -> bool:
        if self._method == MULTIPRECISION or not self.shift_origin():
            return False
        self._method = MULTIPRECISION
        return True

    def tighten_tolerance(self, result: SSPResult) -> float | None:
        if self._is_single_pass or self._requested_tolerance.absolute is not None:
            return None
        tolerance = _compute_small_value_tolerance(self._problem, self._tolerance, self._estimates)
        if tolerance is None:
            return None
        self._tolerance = tolerance
        _, self._max_error_ratio = tolerance.measure_errors(self._estimates)
        self._prepare_next_pass()
        return self._max_error_ratio

    def _prepare_next_pass(self) -> None:
        estimates = self._estimates
        # Only the second pass reuses SCCs, since their predecessors may inherit too much of their error.
        can_reuse = self._origin is None and self._tuning.use_scc_reuse
        self._reusable_estimates = estimates if can_reuse else None
        self._origin = (
            _zero_insignificant_values(self._problem, estimates) if self._is_tolerance_tightened else estimates
        )
        self._is_warm_start = True
        self._tolerance_fraction /= min(16 * self._max_error_ratio, 1e4)

    def _solve_sccs(self, problem: SSPProblem, scc_solver: SCCSolver) -> str | None:
        """Write the problem's estimates, and return the reason if a limit or an interrupt ends the pass early."""
        estimates, control, reusable = problem.estimates, self._control, self._reusable_estimates
        solver = self._create_topological_solver(problem, scc_solver.sweep_rtol)
        is_scc_in_progress, stop_reason = False, None
        try:
            while not stop_reason and solver.advance_to_unsolved_scc():
                if reusable is not None and scc_solver.try_reuse_scc(solver, reusable):
                    continue
                is_scc_in_progress = True
                scc_solver.solve_scc(solver, estimates)
                is_scc_in_progress = False
                solver.store_scc()
                stop_reason = control.get_stop_reason()
        except KeyboardInterrupt:
            if not control.has_callback:
                raise
            stop_reason = INTERRUPTED
            if is_scc_in_progress:  # Its uncertified values are still a useful warm start.
                solver.buffer.error_bounds.fill(np.inf)
                solver.store_scc()
                np.nan_to_num(estimates.values, copy=False, posinf=0, neginf=0)
        if solver.n_solved_states < len(self._order.states):
            estimates.error_bounds[self._order.states[solver.n_solved_states :]] = np.inf
        return stop_reason

    def _create_topological_solver(self, problem: SSPProblem, sweep_rtol: float) -> TopologicalSolver:
        order, tuning, control = self._order, self._tuning, self._control
        if len(order.states) and (self._method in NAMED_METHODS or self._method == MULTIPRECISION):
            budget = _NO_BUDGET  # These methods take all unresolved states as one subproblem.
            order = order._replace(scc_indptr=order.scc_indptr[[0, -1]])
        else:
            max_entries = int(min(UNLIMITED_BUDGET, tuning.max_scc_factor_entries))
            budget = tuning.scc_elimination_work, 0, max_entries
        return TopologicalSolver(
            problem,
            order,
            self._is_warm_start,
            sweep_rtol,
            budget,
            tuning,
            SCCSubproblem.allocate,
            lambda: bool(control.get_stop_reason()),
        )


def _compute_small_value_tolerance(
    problem: SSPProblem, tolerance: Tolerance, estimates: ValueEstimates
) -> Tolerance | None:
    """Return the tolerance that the smallest values need, or None if their error bounds are acceptable."""
    error_bounds, magnitudes = estimates.error_bounds, np.abs(estimates.values)
    rtol = max(tolerance.relative, TOLERANCE_SLACK * compute_min_tolerance(1.0))
    is_inaccurate = error_bounds > max(rtol, MAX_RELATIVE_ERROR) * magnitudes
    atol = math.inf
    if error_bounds.max(where=error_bounds > 2 * rtol * magnitudes, initial=0) > DEFAULT_ABSOLUTE_TOLERANCE:
        atol = DEFAULT_ABSOLUTE_TOLERANCE / 2
    elif problem.rewards is not None and is_inaccurate.any():
        policy_pairs = np.maximum(estimates.policy_pairs, problem.csr.state_indptr[:-1])  # MEC members may have -1.
        operator = BellmanOperator(problem.csr, problem.rewards, 1.0)
        max_error = float(error_bounds[is_inaccurate].max())
        atol = compute_local_tolerance(operator, estimates.values, policy_pairs, max_error, is_inaccurate)
        atol = max(atol, compute_min_tolerance(0.0))
    if tolerance.absolute is not None and atol >= tolerance.absolute:
        return None
    tightened = tolerance._replace(absolute=atol, relative=rtol)
    return tightened if math.isfinite(atol) and tightened.measure_errors(estimates)[1] > 1 else None


def _zero_insignificant_values(problem: SSPProblem, estimates: ValueEstimates) -> ValueEstimates:
    """Replace values within their error bound of 0 by 0: in an origin, they would limit the next pass's accuracy."""
    values, error_bounds, policy_pairs = estimates
    is_insignificant = problem.is_unresolved & (np.abs(values) <= error_bounds)
    return ValueEstimates(
        np.where(is_insignificant, 0.0, values), np.where(is_insignificant, 2, 1) * error_bounds, policy_pairs
    )
