"""Stochastic shortest path problems whose cycles may have rewards of both signs and a mean of zero.

Potential-based shaping makes such cycles. A policy can follow them forever, or for so long that it accumulates more
rounding error than value. A tiny cost per step excludes these policies; docs/proofs.md states what is then proved.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from sparsemdp.bounds.average import compute_advantage_intervals
from sparsemdp.bounds.discounted import bound_advantage_error, bound_backup_error
from sparsemdp.bounds.exact_solution import is_exact_solution
from sparsemdp.bounds.reward_rounding import (
    MAX_RELATIVE_ROUNDING,
    add_saturating,
    bound_cancellation_errors,
    bound_shaping_error,
    estimate_offset_error,
)
from sparsemdp.bounds.shortest_path import Tolerance
from sparsemdp.graph import Graph
from sparsemdp.graph.uniform_successors import find_uniform_pairs
from sparsemdp.model.policies import Policy
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.reductions.rewards import UndefinedValueError, find_active_pairs, has_both_signs
from sparsemdp.reductions.shortest_path import SSPProblem, ValueEstimates
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.control import Control, format_tolerance_error
from sparsemdp.runtime.floats import EPS, ROUND_UP
from sparsemdp.solvers.total.criterion import SSPResult, create_unsolved_result, solve_ssp
from sparsemdp.solvers.total.uncertified import create_residual_tolerance, restore_termination, solve_uncertified

logger = logging.getLogger(__name__)

# The guarantee depends on these constants, so they are not part of the tuning.
_MAX_EXACT_STATES = 16  # Exact arithmetic solves such an SCC as it is stored, within milliseconds.
_MIN_EXIT_PROBABILITY = 2.0**-10  # A pair that terminates this often is not repeated enough to accumulate rounding.
_SUM_RTOL = 2.0**-28  # The residual of a policy's total costs, relative to one step cost.
_RELATIVE_BONUS = 2.0**-6  # Of the greatest reward: the margin by which backups may show that cycles are negative.
_MAX_PROOF_BACKUPS = 32
_MAX_STAGES = 4  # One per step cost, and one more step of iterative refinement.

# Raises UndefinedValueError if these rewards give a cycle a positive mean. Returns whether a mean may be zero.
type GainCheck = Callable[[Float64Array], bool]


def solve_with_zero_mean_cycles(
    problem: SSPProblem,
    operator: BellmanOperator,
    tolerance: Tolerance,
    control: Control,
    check_gains: GainCheck | None,
    method: str = "auto",
    *,
    is_warm_start: bool = False,
) -> SSPResult:
    """Do `solve_ssp` for a problem with the rewards of `operator`, whose fixed states have value 0.

    `check_gains` is None if no end component has a positive reward and a gain of zero or more.
    """
    check_gains = check_gains or (lambda _: False)
    solve = partial(solve_ssp, problem, tolerance, control, method, is_warm_start=is_warm_start)
    if not _can_repeat_mixed_rewards(problem, operator):
        check_gains(operator.rewards)
        return solve()

    if _try_prove_negative_cycles(problem, operator):
        return solve()

    problem.topological_order = order = problem.find_topological_order()
    is_tiny, result = len(order.states) <= _MAX_EXACT_STATES, None
    if np.diff(order.scc_indptr).max() <= _MAX_EXACT_STATES:
        with suppress(UndefinedValueError):  # Rounding error may be its cause.
            if not check_gains(operator.rewards) or is_tiny:
                result = solve()
        if result is not None and result.failure != format_tolerance_error():
            return result
    if is_tiny:  # Here a reward counts even if it is below the rounding error of the values.
        max_error = MAX_RELATIVE_ROUNDING * float(np.abs(operator.rewards).max())
        errors = bound_cancellation_errors(operator.rewards, problem.csr.max_row_nnz, max_error)
        check_gains(add_saturating(operator.rewards, -errors))

    with np.errstate(over="ignore", invalid="ignore"):  # A result that overflows is not accepted.
        outcome = _StepCostSolver(problem, operator, control).solve(tolerance, check_gains)
    if isinstance(outcome, SSPResult):
        control.record(outcome.error_bound)
        return outcome
    if result is not None:
        return result
    if outcome is None:
        with suppress(UndefinedValueError):
            check_gains(operator.rewards)
            return solve()
        return create_unsolved_result(problem.csr, control.get_stop_reason() or format_tolerance_error())
    if method != "auto" or is_warm_start:
        return solve()
    problem.set_initial_estimates(outcome.values, Policy(outcome.policy_pairs), operator)
    return solve(is_warm_start=True)


def _can_repeat_mixed_rewards(problem: SSPProblem, operator: BellmanOperator) -> bool:
    csr = problem.csr
    if csr.n_pairs == csr.n_states or not has_both_signs(problem, operator.rewards):
        return False
    is_fixed = np.where(problem.is_unresolved, 0.0, 1.0)
    exit_probabilities = operator.with_rewards(np.zeros(csr.n_pairs)).compute_q_values(is_fixed)
    is_repeatable = find_active_pairs(problem) & (exit_probabilities < _MIN_EXIT_PROBABILITY)
    return bool(operator.rewards.max(where=is_repeatable, initial=0) > 0)


def _try_prove_negative_cycles(problem: SSPProblem, operator: BellmanOperator) -> bool:
    """Search for values over which every advantage is negative: the optimum with a bonus per step, if one may stop.

    A few backups find them where positive rewards are sparse, which is the usual case without shaping.
    """
    is_active, n_states = find_active_pairs(problem), problem.csr.n_states
    bonus = _RELATIVE_BONUS * float(operator.rewards.max(where=is_active, initial=0))
    operator = operator.with_rewards(np.where(is_active, add_saturating(operator.rewards, bonus), -np.inf))
    values, backed_up, policy_pairs = np.zeros(n_states), np.empty(n_states), np.empty(n_states, np.int64)
    for _ in range(_MAX_PROOF_BACKUPS):
        operator.backup(values, backed_up, policy_pairs)
        max_value = max(float(backed_up.max()), float(values.max()))
        rounding_error = bound_backup_error(problem.csr.max_row_nnz, max_value, max_value)
        if not rounding_error < bonus / 4:
            return False
        if (backed_up - values).max() < bonus / 2:
            return True
        np.maximum(values, backed_up, out=values)
    return False


def _bound_origin_error(max_row_nnz: int, origin: Float64Array) -> float:
    return bound_advantage_error(max_row_nnz, 2 * float(np.abs(origin).max()))


class _StepCostSolver:
    """Solves with decreasing step costs, each time for the advantages over the values of the previous policy.

    The first cost makes every cycle negative. The values of its policy then remove any shaping from the rewards. The
    second is far above the rounding error of the rewards, and the last is of that size.
    """

    def __init__(self, problem: SSPProblem, operator: BellmanOperator, control: Control) -> None:
        self._problem, self._operator, self._control = problem, operator, control
        self._mecs = problem.zero_reward_mecs
        self._costed_pairs = find_active_pairs(problem)
        if self._mecs is not None:
            self._costed_pairs &= ~self._mecs.internal_pairs
        self._origin, self._shifted = np.zeros(problem.csr.n_states), operator
        self._policy_pairs = problem.estimates.policy_pairs.copy()

    def solve(self, tolerance: Tolerance, check_gains: GainCheck) -> SSPResult | ValueEstimates | None:
        """Return the result, or a warm start if every cycle has a negative mean, or None if neither is proved."""
        rewards = self._operator.rewards[self._costed_pairs]
        step_cost = 2 * max(self._find_max_recurring_reward(), float(np.median(np.abs(rewards[rewards != 0]))))
        max_rounding_error = rounding_error = MAX_RELATIVE_ROUNDING * step_cost / 2
        max_row_nnz = self._problem.csr.max_row_nnz
        min_rounding_error = estimate_offset_error(rewards, max_row_nnz, max_rounding_error)
        for stage in range(_MAX_STAGES):
            logger.info("Step cost %.3g: a cycle may have a mean reward of zero", step_cost)
            values = self._solve_stage(step_cost, is_warm_start=stage > 0)
            total_costs = self._sum_advantages(values, step_cost)
            policy_values = self._origin + (values + total_costs)
            if self._control.is_timed_out() or not np.isfinite(policy_values).all():
                return None
            if _bound_origin_error(max_row_nnz, policy_values) > _SUM_RTOL * max_rounding_error:
                self._shifted, rounding_error = self._operator, max_rounding_error  # Shifting would lose the rewards.
                break
            # A bonus per remaining step makes the policy's advantages negative. A cycle's mean is theirs.
            bonus = min(step_cost, max_rounding_error)
            if self._bound_advantages(values + total_costs * (1 + bonus / step_cost)) < -bonus / 2:
                return ValueEstimates(policy_values, np.zeros(len(values)), self._policy_pairs)
            if step_cost < rounding_error and self._bound_advantages(values) <= rounding_error:
                return self._certify(policy_values, values, tolerance)

            self._origin = policy_values
            self._shifted = self._operator.with_rewards(self._operator.compute_advantages(policy_values))
            rounding_error = max(bound_shaping_error(max_row_nnz, float(np.ptp(policy_values))), min_rounding_error)
            rounding_error = min(rounding_error, max_rounding_error)
            step_cost = rounding_error / 2
            if stage == 0 and (rewards := self._subtract_cost(max_rounding_error)).max() > 0:
                step_cost = max_rounding_error
                check_gains(rewards)
        check_gains(self._subtract_cost(rounding_error))
        return None

    def _find_max_recurring_reward(self) -> float:
        """Return the greatest reward of a pair that stays in its SCC, or 0."""
        order, labels = self._problem.find_topological_order(), np.full(len(self._origin), np.nan)
        labels[order.states] = np.repeat(np.arange(len(order.scc_indptr) - 1), np.diff(order.scc_indptr))
        is_recurring = find_uniform_pairs(self._problem.csr, self._costed_pairs, labels)
        return float(self._operator.rewards.max(where=is_recurring, initial=0))

    def _subtract_cost(self, step_cost: float) -> Float64Array:
        return np.where(self._costed_pairs, add_saturating(self._shifted.rewards, -step_cost), 0)

    def _solve_stage(self, step_cost: float, *, is_warm_start: bool) -> Float64Array:
        """Update the policy, and return its values with `step_cost`, relative to the origin."""
        mecs = self._mecs
        if mecs is not None and mecs.stay_values is not None:
            mecs = mecs._replace(stay_values=mecs.stay_values - self._origin[mecs.list_representatives()])
        problem = replace(
            self._problem,
            rewards=self._subtract_cost(step_cost),
            reward_remainders=None,
            estimates=ValueEstimates.create_zeros(self._problem.csr)._replace(policy_pairs=self._policy_pairs),
            zero_reward_mecs=mecs,
        )
        tolerance, control = create_residual_tolerance(step_cost / 32), self._control
        values, self._policy_pairs = solve_uncertified(problem, tolerance, control, is_warm_start=is_warm_start)
        restore_termination(problem, self._policy_pairs)
        return values

    def _sum_advantages(self, values: Float64Array, step_cost: float) -> Float64Array:
        """Return the policy's values without a step cost, minus the origin and `values`."""
        chain = self._shifted.restrict_to_policy(Policy(self._policy_pairs))
        problem = self._create_chain_problem(chain.with_rewards(chain.compute_advantages(values)))
        sums, _ = solve_uncertified(problem, create_residual_tolerance(_SUM_RTOL * step_cost), self._control)
        if (mecs := self._mecs) is not None:  # The members of a MEC must have exactly equal values.
            sums[mecs.components.order] = np.repeat(sums[mecs.list_representatives()], mecs.components.sizes)
        return sums

    def _create_chain_problem(self, chain: BellmanOperator) -> SSPProblem:
        graph, is_unresolved = Graph(chain.csr), self._problem.is_unresolved
        if self._mecs is not None:  # The policy may stay in a MEC.
            is_unresolved = graph.find_backward_reachable(self._costed_pairs[self._policy_pairs], is_unresolved).mask
        estimates, remainders = ValueEstimates.create_zeros(chain.csr), chain.reward_remainders
        return SSPProblem(graph, chain.rewards, is_unresolved, None, estimates, reward_remainders=remainders)

    def _bound_advantages(self, values: Float64Array) -> float:
        """Return an upper bound on the advantages over origin + `values`, without a step cost."""
        advantages, errors = compute_advantage_intervals(self._shifted, values)
        advantages += errors + 2 * EPS * np.abs(self._shifted.rewards)
        origin_error = _bound_origin_error(self._problem.csr.max_row_nnz, self._origin)
        return float(advantages.max(where=self._costed_pairs, initial=-np.inf)) + origin_error

    def _certify(self, values: Float64Array, corrections: Float64Array, tolerance: Tolerance) -> SSPResult | None:
        """No advantage over origin + `corrections` exceeds the rounding error. `values` estimate the policy's."""
        resolution = EPS * float(np.abs(values).max())
        values[np.abs(values) < MAX_RELATIVE_ROUNDING * resolution] = 0
        if self._is_exact(values):
            # Tie-breaking needs positive bounds.
            error_bounds = np.minimum(resolution, tolerance.compute_allowed_errors(values))
        else:
            values, error_bounds, *_ = self._evaluate_policy(values, tolerance)
            upper_errors = self._origin - values + corrections + self._bound_stay_advantages(corrections)
            np.maximum(error_bounds, (upper_errors + resolution) * ROUND_UP, out=error_bounds)
            # The wider the bounds, the longer the policies for which they hold without a step cost.
            np.maximum(error_bounds, tolerance.compute_allowed_errors(values, 0.5), out=error_bounds)
        estimates = ValueEstimates(values, np.where(self._problem.is_unresolved, error_bounds, 0), self._policy_pairs)
        error_bound, error_ratio = tolerance.measure_errors(estimates)
        return SSPResult(*estimates, error_bound) if error_ratio <= 1 else None

    def _bound_stay_advantages(self, corrections: Float64Array) -> float:
        """Return the most that staying in a MEC gains over origin + `corrections`."""
        if self._mecs is None or self._mecs.stay_values is None:
            return 0.0
        return -float((self._origin + corrections)[self._mecs.components.order].min(initial=0))

    def _evaluate_policy(self, values: Float64Array, tolerance: Tolerance) -> SSPResult:
        problem = self._create_chain_problem(self._operator.restrict_to_policy(Policy(self._policy_pairs)))
        np.copyto(problem.estimates.values, values, where=problem.is_unresolved)
        return solve_ssp(problem, tolerance, self._control.create_inner_control(), is_warm_start=True)

    def _is_exact(self, values: Float64Array) -> bool:
        problem, mecs = self._problem, self._mecs
        if mecs is not None and mecs.stay_values is not None and values[mecs.components.order].min() < 0:
            return False
        unresolved_pairs = self._policy_pairs[problem.is_unresolved]
        return is_exact_solution(self._operator, values, find_active_pairs(problem), unresolved_pairs)
