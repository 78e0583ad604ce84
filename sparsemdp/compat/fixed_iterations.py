"""Textbook methods that run for a fixed number of iterations.

A sparsemdp solver that stops early returns its best estimate. A program that sets `max_iter` in an original library
expects the iterate itself: to plot it, to look N steps ahead, or to evaluate one policy.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from sparsemdp.compat.termination import count_original_states
from sparsemdp.model import MDP
from sparsemdp.model.policies import get_action_ids
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.operators.one_step import bellman, greedy
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.floats import TINY
from sparsemdp.runtime.threads import count_threads
from sparsemdp.solution import Solution
from sparsemdp.solvers.cumulative import evaluate
from sparsemdp.solvers.horizon import solve_horizon

SMALL_VALUE_RTOL = 1e-10


def run_value_iteration(
    mdp: MDP,
    discount: float,
    initial: ArrayLike | None,
    max_iterations: int,
    *,
    in_place: bool,
    span_tolerance: float = 0,
) -> tuple[Float64Array, Int64Array, int, bool]:
    """Apply backups, or Gauss-Seidel sweeps if `in_place`, until the residual span is below `span_tolerance`.

    Return the values, the actions of the last iteration, the iteration count, and whether the span test passed.
    """
    operator = BellmanOperator.for_optimization(mdp, discount, False, count_threads())
    values = arrays.allocate_float64(mdp.n_states)
    previous_values = arrays.allocate_float64(mdp.n_states)
    policy_pairs = arrays.allocate_int64(mdp.n_states)
    values[:] = 0 if initial is None else initial
    iteration_count, is_span_small = 0, False
    while iteration_count < max_iterations and not is_span_small:
        values, previous_values = previous_values, values
        if in_place:
            values[:] = previous_values
            operator.sweep_gauss_seidel(values, policy_pairs)
        else:
            operator.backup(previous_values, values, policy_pairs)
        iteration_count += 1
        if span_tolerance:
            residual = (values - previous_values)[: count_original_states(mdp)]
            is_span_small = bool(np.ptp(residual) < span_tolerance)
    return values, get_action_ids(mdp, policy_pairs), iteration_count, is_span_small


def back_up_small_values(solution: Solution, tol: float) -> tuple[Float64Array, Int64Array]:
    """Apply backups until each value has an absolute error below `tol` or a relative one below `SMALL_VALUE_RTOL`.

    The solvers' error bound is common to all states, so one penalty state with value -1e20 limits it to about 1e4.
    The rounding error of a backup is relative to each value, and each backup multiplies the error by the discount.
    """
    values, error_bound, discount = solution.values, solution.error_bound, solution.discount
    min_magnitude = float(np.abs(values[values != 0]).min(initial=np.inf)) - error_bound
    target_error = max(tol, SMALL_VALUE_RTOL * min_magnitude, TINY)
    if discount == 1 or error_bound <= target_error:
        return values, solution.policy
    n_backups = math.ceil((math.log(target_error) - math.log(error_bound)) / math.log(discount)) if discount else 1
    return run_value_iteration(solution.mdp, discount, values, n_backups, in_place=False)[:2]


def run_policy_iteration(
    mdp: MDP, discount: float, initial: ArrayLike | None, initial_policy: ArrayLike | None, max_iterations: int
) -> tuple[Float64Array, Int64Array, int, bool]:
    """Return the values and actions of the last evaluated policy, the iteration count, and whether it is greedy."""
    policy = initial_policy
    if policy is None:
        policy = greedy(mdp, np.zeros(mdp.n_states) if initial is None else initial, discount=discount)
    iteration_count = 0
    while True:
        evaluation = evaluate(mdp, policy, discount=discount)
        iteration_count += 1
        policy = greedy(mdp, evaluation.values, discount=discount)
        is_stable = np.array_equal(policy, evaluation.policy) and bool(np.isfinite(evaluation.values).all())
        if is_stable or iteration_count == max_iterations:
            return evaluation.values, evaluation.policy, iteration_count, is_stable


def solve_finite_horizon(
    mdp: MDP, discount: float, terminal: ArrayLike | None, steps: int
) -> tuple[Float64Array, Int64Array]:
    """Return the values (steps + 1, S) and actions (steps, S). Terminal values may be infinite, to forbid states."""
    if terminal is None or not np.isinf(np.asarray(terminal)).any():
        solution = solve_horizon(mdp, steps, discount=discount, terminal=terminal)
        return solution.values, solution.policy.astype(np.int64)
    values = np.empty((steps + 1, mdp.n_states))
    policy = np.empty((steps, mdp.n_states), np.int64)
    values[steps] = terminal
    for step in reversed(range(steps)):
        values[step] = bellman(mdp, values[step + 1], discount=discount)
        policy[step] = greedy(mdp, values[step + 1], discount=discount)
    return values, policy
