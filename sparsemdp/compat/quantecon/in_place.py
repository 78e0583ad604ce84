"""Solvers that read the caller's Q, because a copy would cost more than the solve.

Each returns None if the model is invalid, substochastic or hard. A copy in an `MDP` then gives the result or the error.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sparsemdp._kernels.backup_loops import BackwardInductionLoop
from sparsemdp._kernels.row_validation import validate_rows
from sparsemdp._kernels.vectors import compute_min_max, is_finite
from sparsemdp.compat.quantecon.backup import compute_state_maxima
from sparsemdp.compat.solving import CompatResult, choose_tolerance, read_iteration_limit, warn_iteration_limit
from sparsemdp.model.arguments import validate_tolerance, validate_vector
from sparsemdp.model.construction.vectors import convert_to_float64
from sparsemdp.model.dense_rows import StoredRows
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.threads import count_threads_for_work
from sparsemdp.solvers.discounted.small import SmallCriterion, SmallResult, evaluate_by_elimination
from sparsemdp.solvers.horizon.arguments import validate_steps
from sparsemdp.solvers.horizon.table import HorizonTable


def solve_in_place(
    rows: StoredRows,
    rewards: Float64Array,
    discount: float,
    is_value_iteration: bool,
    epsilon: float | None,
    max_iter: int,
    initial: ArrayLike | None,
) -> CompatResult | None:
    """Do `optimize_discounted`. The result's policy holds pair indices."""
    limit = read_iteration_limit(max_iter)
    control = Control(threads=count_threads_for_work(rows.n_entries), max_iterations=limit)
    max_rewards = compute_state_maxima(rows.state_indptr, rewards)[0]
    if not (0 <= discount < 1 and is_finite(max_rewards) and validate_rows(rows, rewards, None, control.threads)):
        return None
    start = None
    if initial is not None:
        initial = validate_vector(initial, rows.n_states, "the initial vector", "states")
        min_reward, max_reward = compute_min_max(1, max_rewards)
        start = initial.clip(min_reward / (1 - discount), max_reward / (1 - discount))  # As in `solve`.
    tol = validate_tolerance(choose_tolerance(epsilon, lambda: max_rewards, discount))
    result, failure = SmallCriterion(rows, rewards, discount, start, tol, control, None, is_value_iteration).run()
    if _is_final(result, failure):
        return CompatResult(result.values, result.policy_pairs, control.iterations, True, result.error_bound)
    if not (is_value_iteration and failure and control.iterations == limit and result.error_bound < math.inf):
        return None
    warn_iteration_limit(limit)
    # The textbook iterate, which lacks the constant shift of the result. One more step selects its greedy policy.
    values, actions = np.empty((2, rows.n_states)), np.empty((1, rows.n_states), np.int32)
    values[(limit + 1) % 2] = 0 if initial is None else initial
    loop = BackwardInductionLoop(rows, rewards, None, discount, arrays.allocate_float64, control.threads)
    loop.run_backups(values, actions, limit + 1, limit + 1)
    return CompatResult(values[1], rows.state_indptr[:-1] + actions[0], limit, False)


def evaluate_in_place(
    rows: StoredRows, rewards: Float64Array, discount: float, pairs: Int64Array
) -> Float64Array | None:
    threads = count_threads_for_work(rows.n_entries)
    if not (0 <= discount < 1 and validate_rows(rows, rewards, pairs, threads)):
        return None
    if direct := evaluate_by_elimination(rows, rewards, discount, pairs):
        return direct[0]
    tol = choose_tolerance(None, lambda: rewards[pairs], discount)
    result, failure = SmallCriterion(rows, rewards, discount, None, tol, Control(threads=threads), pairs).run()
    return result.values if _is_final(result, failure) else None


def _is_final(result: SmallResult, failure: str | None) -> bool:
    return failure is None and result.min_magnitude > result.error_bound  # A smaller value may be exactly 0.


def run_backward_induction_in_place(
    rows: StoredRows, rewards: Float64Array, actions: Int32Array | None, discount: float, terminal: Any, steps: int
) -> tuple[Float64Array, Int64Array] | None:
    """Do `solve_finite_horizon`. Without `actions`, each state's pairs are numbered from 0."""
    threads, steps = count_threads_for_work(rows.n_entries), validate_steps(steps)
    terminal = convert_to_float64(np.zeros(1) if terminal is None else terminal, "terminal", ValueError)
    if not (steps and 0 <= discount <= 1 and is_finite(terminal) and validate_rows(rows, rewards, None, threads)):
        return None
    table = HorizonTable(rows.n_states, steps, "all")
    table.values[steps] = terminal
    loop = BackwardInductionLoop(rows, rewards, actions, discount, arrays.allocate_float64, threads)
    max_abs_value = loop.run_backups(table.values, table.policy, steps, steps)[1]
    return (table.values, table.policy.astype(np.int64)) if max_abs_value < math.inf else None
