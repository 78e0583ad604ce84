"""The optimal total rewards, or those of a policy, for validated arguments and a discount of 1."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from sparsemdp.bounds.shortest_path import Tolerance, compute_min_tolerance
from sparsemdp.errors import ModelError
from sparsemdp.graph import Graph
from sparsemdp.model import MDP
from sparsemdp.model.policies import Policy
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.reductions.rewards import (
    UndefinedValueError,
    has_both_signs,
    reduce_goal_reward,
    reduce_goal_reward_with_improper_policies,
    reduce_total_reward,
)
from sparsemdp.reductions.stochastic_policy import expand_stochastic_policy
from sparsemdp.runtime.arrays import Float64Array, Mask
from sparsemdp.runtime.control import Control, format_tolerance_error
from sparsemdp.runtime.floats import TINY
from sparsemdp.solvers.total.criterion import SSPResult, create_unsolved_result
from sparsemdp.solvers.total.cycles import UndecidedGainError, classify_gains, reject_positive_gains
from sparsemdp.solvers.total.tie_breaking import reserve_rounding_margin
from sparsemdp.solvers.total.zero_mean import solve_with_zero_mean_cycles


@contextmanager
def add_state_labels_to_errors(mdp: MDP, policy: Policy | None = None) -> Iterator[None]:
    """Convert an `UndefinedValueError` to a `ModelError` that names the state by its label."""
    try:
        yield
    except UndefinedValueError as error:
        state = error.state
        if policy is not None and state >= mdp.n_states:  # A state that `expand_stochastic_policy` added.
            state = int(mdp.states[policy.pairs[state - mdp.n_states]])
        raise ModelError(str(error).format(mdp.labels.describe_state(state))) from None


def solve_total(
    operator: BellmanOperator,
    method: str,
    initial_values: Float64Array | None,
    initial_policy: Policy | None,
    tol: float | None,
    control: Control,
) -> tuple[SSPResult, str | None]:
    """Return the result, with error bounds that admit tie-breaking, and the reason if it misses the tolerance."""
    tolerance = Tolerance(tol)
    result = _reduce_and_solve(operator, method, initial_values, initial_policy, tolerance, control)
    return reserve_rounding_margin(operator, result, tolerance, control), result.failure


def solve_goal_reward(
    operator: BellmanOperator, goal: Mask, rtol: float, allows_improper_policies: bool, control: Control
) -> SSPResult:
    """Return the optimal rewards until `goal`. An improper policy, if allowed, has the value +inf."""
    reduce = reduce_goal_reward_with_improper_policies if allows_improper_policies else reduce_goal_reward
    reduction = reduce(Graph(operator.csr), operator.rewards, goal)
    problem = reduction.problem
    problem.reward_remainders = operator.reward_remainders
    tolerance = Tolerance(None if has_both_signs(problem, operator.rewards) else TINY, rtol)
    check_gains = None if allows_improper_policies else partial(reject_positive_gains, problem, control)
    try:
        result = solve_with_zero_mean_cycles(problem, operator, tolerance, control, check_gains)
    except UndecidedGainError as error:
        return create_unsolved_result(operator.csr, str(error))
    result = reserve_rounding_margin(operator, result, tolerance, control)
    reduction.restore_infinities(result.values)
    return result


def evaluate_total(
    operator: BellmanOperator,
    policy: Policy,
    linear_solver: str,
    tol: float | None,
    control: Control,
    initial_values: Float64Array | None,
) -> tuple[SSPResult, str | None]:
    """The `policy_pairs` of the result refer to the policy's Markov chain, and not to the model."""
    n_states = operator.csr.n_states
    if initial_values is not None and policy.weights is not None:
        initial_values = np.concatenate([initial_values, operator.compute_q_values(initial_values)[policy.pairs]])
    chain = expand_stochastic_policy(operator, policy)
    result = _reduce_and_solve(chain, linear_solver, initial_values, None, Tolerance(tol, 0, n_states), control)
    failure = result.failure
    if (
        tol is None
        and failure == format_tolerance_error()
        and result.error_bound <= compute_min_tolerance(float(np.abs(chain.rewards).max()))
    ):
        failure = None  # Rewards that cancel leave their rounding error, however small their sum is.
    values, error_bounds = result.values[:n_states], result.error_bounds[:n_states]
    return result._replace(values=values, error_bounds=error_bounds, failure=failure), failure


def _reduce_and_solve(
    operator: BellmanOperator,
    method: str,
    initial_values: Float64Array | None,
    initial_policy: Policy | None,
    tolerance: Tolerance,
    control: Control,
) -> SSPResult:
    try:
        classify = partial(classify_gains, control=control, may_be_shaped=True)
        reduction = reduce_total_reward(Graph(operator.csr), operator.rewards, classify)
    except UndecidedGainError as error:
        return create_unsolved_result(operator.csr, str(error))
    problem = reduction.problem
    problem.reward_remainders = operator.reward_remainders
    problem.set_initial_estimates(initial_values, initial_policy, operator)
    is_warm_start = initial_values is not None or initial_policy is not None
    result = solve_with_zero_mean_cycles(
        problem, operator, tolerance, control, None, method, is_warm_start=is_warm_start
    )
    reduction.restore_infinities(result.values)
    return result
