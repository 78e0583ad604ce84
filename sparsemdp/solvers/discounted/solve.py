"""The optimal values, or those of a policy, for validated arguments and a discount below 1."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from sparsemdp.bounds.discounted import DEFAULT_ABSOLUTE_TOLERANCE
from sparsemdp.bounds.local_accuracy import MAX_RELATIVE_ERROR, choose_discounted_local_tolerance
from sparsemdp.bounds.zeros import find_exact_zeros
from sparsemdp.errors import ModelError, create_overflow_error
from sparsemdp.iteration.driver import run_iteration
from sparsemdp.iteration.iterate import Method
from sparsemdp.iteration.methods import NAMED_METHODS, run_policy_iteration
from sparsemdp.linalg.solvers import choose_linear_solver
from sparsemdp.model.policies import Policy
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.floats import EPS
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.discounted.auto import run_auto
from sparsemdp.solvers.discounted.criterion import DiscountedCriterion, DiscountedResult
from sparsemdp.solvers.discounted.iterate import DiscountedIterate, compute_value_range
from sparsemdp.solvers.discounted.problem import DiscountedProblem, create_evaluation_problem
from sparsemdp.solvers.discounted.small import UNFINISHED, SmallCriterion, evaluate_by_elimination

logger = logging.getLogger(__name__)

METHODS: dict[str, Method[DiscountedIterate]] = {"auto": run_auto, **NAMED_METHODS}


def solve_discounted(
    operator: BellmanOperator,
    method: str,
    initial_values: Float64Array | None,
    initial_policy: Policy | None,
    tol: float | None,
    control: Control,
) -> tuple[DiscountedResult, str | None]:
    if initial_policy is not None:
        with suppress(ModelError):  # A policy whose values overflow is a useless start, not an invalid model.
            initial_values = _evaluate_initial_policy(operator, initial_policy, initial_values, tol, control)
    problem = DiscountedProblem(operator)
    # Only up to this size does the compiled loop evaluate every policy exactly, as the named method must.
    is_exact = operator.transitions.n_states <= get_tuning().exact_policy_iteration_max_states
    if (method == "auto" or (method == "policy_iteration" and is_exact)) and _is_small(operator):
        initial_values = _clip_initial_values(problem, initial_values)
        criterion = SmallCriterion(operator.csr, operator.rewards, operator.discount, initial_values, tol, control)
        return _solve_small_problem(criterion, lambda: problem, METHODS[method], initial_values, tol, control)
    return solve_problem(problem, METHODS[method], initial_values, tol, control)


def evaluate_discounted(
    operator: BellmanOperator,
    policy: Policy,
    linear_solver: str,
    tol: float | None,
    control: Control,
    initial_values: Float64Array | None = None,
) -> tuple[DiscountedResult, str | None]:
    """Run policy iteration with one pair per state, which is iterative refinement of the linear system."""
    method = partial(run_policy_iteration, linear_solver=linear_solver)
    return solve_problem(create_evaluation_problem(operator, policy), method, initial_values, tol, control)


def evaluate_automatically(
    operator: BellmanOperator, policy: Policy, tol: float | None, control: Control, initial_values: Float64Array | None
) -> tuple[DiscountedResult, str | None, str]:
    """Do `evaluate_discounted` with the linear solver that suits the model, and also return its name."""
    if policy.weights is not None or not _is_small(operator):
        linear_solver = choose_linear_solver(operator.transitions.n_states)
        return *evaluate_discounted(operator, policy, linear_solver, tol, control, initial_values), linear_solver
    if initial_values is None and not control.has_limits:
        direct = evaluate_by_elimination(operator.csr, operator.rewards, operator.discount, policy.pairs)
        if direct and (tol is None or direct[1] <= tol):
            values, error = direct
            control.record(error)
            return DiscountedResult(values, policy.pairs, error, values, error), None, "direct"
    get_problem = partial(create_evaluation_problem, operator, policy)
    if initial_values is not None:
        initial_values = _clip_initial_values(get_problem(), initial_values)
    criterion = SmallCriterion(
        operator.csr, operator.rewards, operator.discount, initial_values, tol, control, policy.pairs
    )
    result, failure = _solve_small_problem(criterion, get_problem, run_policy_iteration, initial_values, tol, control)
    return result, failure, "iterative" if criterion.loop.has_iterative_evaluation else "direct"


def solve_problem(
    problem: DiscountedProblem,
    method: Method[DiscountedIterate],
    initial_values: Float64Array | None,
    tol: float | None,
    control: Control,
) -> tuple[DiscountedResult, str | None]:
    """Return the result, and the reason if it misses the tolerance."""
    initial_values = _clip_initial_values(problem, initial_values)
    result, failure = run_iteration(DiscountedCriterion(problem, method, initial_values, tol, control), control)
    if result.correction_error < result.error_bound:
        # Beside a penalty the global bound proves no zero, so the policy's zeros are used and the bound covers that.
        chain = problem.shift_origin(None)[0].restrict_to_policy(Policy(result.policy_pairs))
        result.values[find_exact_zeros(chain, result.values, result.correction_error, None)] = 0
        result = result._replace(error_bound=(result.error_bound + result.correction_error) * (1 + EPS))
    result.values[problem.find_zeros(result.values, result.error_bound, result.policy_pairs)] = 0
    return result, failure


def _evaluate_initial_policy(
    operator: BellmanOperator, policy: Policy, initial_values: Float64Array | None, tol: float | None, control: Control
) -> Float64Array:
    control = control.create_inner_control()
    if policy.weights is None and _is_small(operator):
        return evaluate_automatically(operator, policy, tol, control, initial_values)[0].values
    return solve_problem(create_evaluation_problem(operator, policy), run_auto, initial_values, tol, control)[0].values


def _is_small(operator: BellmanOperator) -> bool:
    if (csr := operator.transitions.csr) is None or operator.communicator.is_distributed:
        return False
    return csr.n_states == csr.n_columns <= get_tuning().small_model_max_states


def _solve_small_problem(
    criterion: SmallCriterion,
    get_problem: Callable[[], DiscountedProblem],
    method: Method[DiscountedIterate],
    initial_values: Float64Array | None,
    tol: float | None,
    control: Control,
) -> tuple[DiscountedResult, str | None]:
    """Run the compiled loop, and continue with `method` if it is too slow or its result needs refinement."""
    (values, policy_pairs, error, min_magnitude), failure = criterion.run()
    result = DiscountedResult(values, policy_pairs, error, values, error)
    if failure is None and error <= min(DEFAULT_ABSOLUTE_TOLERANCE, MAX_RELATIVE_ERROR * (min_magnitude - error)):
        return result, None  # No value is small enough to be zero or obscured.
    problem = get_problem()
    if (operator := problem.operator).transitions.n_pairs == len(values):
        policy_pairs = np.arange(len(values))  # The problem of a policy has only that policy's pairs.
    if failure is None and tol is None:
        local_tolerance = choose_discounted_local_tolerance(operator, lambda: operator, values, policy_pairs, error)
        failure = control.get_stop_reason() or UNFINISHED if local_tolerance < error else None
    if failure == UNFINISHED:
        logger.info("Leaving the compiled loop at an error bound of %.3g", error)
        start = initial_values if criterion.is_over_budget or error == math.inf else values
        later_result, failure = solve_problem(problem, method, start, tol, control)
        if failure is None or later_result.error_bound <= error:
            return later_result, failure
    if error == math.inf:
        raise create_overflow_error()
    values[problem.find_zeros(values, error, policy_pairs)] = 0
    return result, failure


def _clip_initial_values(problem: DiscountedProblem, initial_values: Float64Array | None) -> Float64Array | None:
    """Clipped, a start far outside the range of the values costs neither digits nor time."""
    if initial_values is None:
        return None
    return np.clip(initial_values, *compute_value_range(problem.shift_origin(None)[0]))
