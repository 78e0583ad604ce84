"""The optimal values of a factored model, or those of a policy, for a discount below 1."""

import logging
from functools import partial
from typing import NamedTuple, override

import numpy as np

from sparsemdp.bounds.discounted import OriginStats
from sparsemdp.bounds.local_accuracy import MAX_RELATIVE_ERROR
from sparsemdp.iteration.driver import run_iteration
from sparsemdp.iteration.iterate import Method
from sparsemdp.iteration.methods import NAMED_METHODS
from sparsemdp.model import MDP
from sparsemdp.model.factored.explicit_forms import get_expansion
from sparsemdp.model.factored.mdp import FactoredMDP
from sparsemdp.model.policies import get_action_ids, resolve_policy
from sparsemdp.operators.bellman import BellmanOperator, negate_if_minimizing
from sparsemdp.operators.factored.bellman import FactoredOperator
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.control import INTERRUPTED, Control
from sparsemdp.runtime.floats import TINY
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.discounted.criterion import DiscountedCriterion, DiscountedResult
from sparsemdp.solvers.discounted.iterate import DiscountedIterate, compute_value_range
from sparsemdp.solvers.discounted.problem import DiscountedProblem
from sparsemdp.solvers.discounted.solve import evaluate_discounted, solve_discounted
from sparsemdp.solvers.factored.auto import run_factored_auto
from sparsemdp.solvers.factored.expansion import expand_after_failure, is_expansion_cheap
from sparsemdp.solvers.factored.one_step import create_policy_operator
from sparsemdp.solvers.factored.submodels import expand_relevant_pairs

logger = logging.getLogger(__name__)

_MATRIX_FREE_METHODS: dict[str, Method[DiscountedIterate]] = {
    "auto": run_factored_auto,
    **{name: NAMED_METHODS[name] for name in ("value_iteration", "policy_iteration", "modified_policy_iteration")},
}


class FactoredResult(NamedTuple):
    values: Float64Array
    actions: Int64Array  # Flat action indices.
    error_bound: float
    failure: str | None  # The reason why the result misses the tolerance.


def solve_factored_discounted(
    mdp: FactoredMDP,
    discount: float,
    control: Control,
    *,
    method: str = "auto",
    tol: float | None = None,
    minimize: bool = False,
    initial_values: Float64Array | None = None,
    initial_actions: Int64Array | None = None,
) -> FactoredResult:
    """Return the optimal values. Neither they nor `initial_values` are negated when minimising."""
    data = mdp.factored_data
    values = None if initial_values is None else negate_if_minimizing(initial_values, minimize)
    if method in _MATRIX_FREE_METHODS:
        operator = FactoredOperator.from_data(data, discount, minimize, control.threads)
        if initial_actions is not None:
            chain = create_policy_operator(operator, initial_actions, "initial_policy")
            values = _run_pass(chain, "auto", values, tol, control.create_inner_control()).values
        result, sparse_mdp = _solve_matrix_free(mdp, operator, method, values, tol, control)
        if sparse_mdp is None:
            return result._replace(values=negate_if_minimizing(result.values, minimize))
        # Far from the solution, the explicit solver's strategies for a cold start are faster.
        if initial_actions is not None or result.error_bound < np.ptp(result.values):
            values, initial_actions = result.values, None
    else:
        sparse_mdp = get_expansion(mdp)
    sparse_operator = BellmanOperator.for_optimization(sparse_mdp, discount, minimize, control.threads)
    policy = None if initial_actions is None else resolve_policy(sparse_mdp, initial_actions, "initial_policy")
    sparse_result, failure = solve_discounted(sparse_operator, method, values, policy, tol, control)
    actions = get_action_ids(sparse_mdp, sparse_result.policy_pairs, control.threads)
    return FactoredResult(
        negate_if_minimizing(sparse_result.values, minimize), actions, sparse_result.error_bound, failure
    )


def evaluate_factored_discounted(
    mdp: FactoredMDP,
    actions: Int64Array,
    discount: float,
    control: Control,
    *,
    tol: float | None = None,
    initial_values: Float64Array | None = None,
) -> FactoredResult:
    """Return the values of the deterministic policy `actions`."""
    operator = FactoredOperator.from_data(mdp.factored_data, discount, False, control.threads)
    chain = create_policy_operator(operator, actions, "policy")
    result, sparse_mdp = _solve_matrix_free(mdp, chain, "auto", initial_values, tol, control)
    if sparse_mdp is None:
        return result
    sparse_operator = BellmanOperator.from_model(sparse_mdp, discount, control.threads)
    policy = resolve_policy(sparse_mdp, actions, threads=control.threads)
    sparse_result, failure = evaluate_discounted(sparse_operator, policy, "iterative", tol, control, result.values)
    return FactoredResult(sparse_result.values, actions, sparse_result.error_bound, failure)


class _FactoredProblem(DiscountedProblem):
    def __init__(self, operator: FactoredOperator) -> None:
        super().__init__(operator)
        self._origin_stats = OriginStats(reward_error=operator.bound_reward_error())

    @override
    def shift_origin(self, origin: Float64Array | None) -> tuple[BellmanOperator, OriginStats]:
        return self.operator, self._origin_stats


class _FactoredCriterion(DiscountedCriterion):
    """A single pass, since a new origin would require an advantage for every pair."""

    @override
    def shift_origin(self) -> bool:
        return False

    @override
    def tighten_tolerance(self, result: DiscountedResult) -> float | None:
        return None


def _run_pass(
    operator: FactoredOperator, method: str, initial_values: Float64Array | None, tol: float | None, control: Control
) -> FactoredResult:
    problem = _FactoredProblem(operator)
    if initial_values is not None:
        low, high = compute_value_range(operator)
        if method == "auto":  # Its iterates, and therefore a start, matter only up to a constant.
            initial_values, low, high = initial_values - initial_values[0], low - high, high - low
        initial_values = np.clip(initial_values, low, high)
    criterion = _FactoredCriterion(problem, _MATRIX_FREE_METHODS[method], initial_values, tol, control)
    result, failure = run_iteration(criterion, control)
    return FactoredResult(result.values, operator.get_actions(result.policy_pairs), result.error_bound, failure)


def _solve_matrix_free(
    mdp: FactoredMDP,
    operator: FactoredOperator,
    method: str,
    initial_values: Float64Array | None,
    tol: float | None,
    control: Control,
) -> tuple[FactoredResult, MDP | None]:
    """Return the result, and the explicit form if the solve must continue on it."""
    result = _run_pass(operator, method, initial_values, tol, control)
    if result.failure:
        expand = partial(expand_relevant_pairs, mdp, operator, result.values, result.error_bound)
        outcome = expand_after_failure(expand, result.failure, control)
        return (result._replace(failure=outcome), None) if isinstance(outcome, str) else (result, outcome)
    if tol is not None or control.get_stop_reason() or not _has_obscured_values(operator, result):
        return result, None
    if is_expansion_cheap(mdp.factored_data):
        logger.info("Explicit form: the tolerance of the largest value obscures small values")
        return result, get_expansion(mdp)
    logger.info("Iterating to rounding error: the tolerance of the largest value obscures small values")
    refined = _run_pass(operator, method, result.values, TINY, control)
    failure = INTERRUPTED if refined.failure == INTERRUPTED else None
    return min(result, refined, key=lambda candidate: candidate.error_bound)._replace(failure=failure), None


def _has_obscured_values(operator: FactoredOperator, result: FactoredResult) -> bool:
    """Return whether the policy stays, from some state, among values that are small beside the error bound."""
    reaches_large = np.abs(result.values) >= result.error_bound / MAX_RELATIVE_ERROR
    count = np.count_nonzero(reaches_large)
    if count == len(reaches_large):
        return False
    chain, probabilities = operator.model.select_actions(result.actions), np.empty(len(reaches_large))
    for _ in range(get_tuning().factored_max_reachability_steps):
        indicator = reaches_large.astype(np.float64)
        chain.compute_q_values(indicator, 1, indicator, probabilities, operator.threads)
        reaches_large = probabilities > 0
        previous_count, count = count, np.count_nonzero(reaches_large)
        if count in (previous_count, len(reaches_large)):
            break
    return bool(count < len(reaches_large))
