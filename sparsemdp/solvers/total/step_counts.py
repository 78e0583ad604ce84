"""The policy with the least expected step count until termination. No error bound is proved."""

import numpy as np

from sparsemdp.bounds.shortest_path import Tolerance
from sparsemdp.graph import Graph
from sparsemdp.iteration.driver import run_iteration
from sparsemdp.model.csr import GroupedCSR, list_state_pairs
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.reductions.shortest_path import SSPProblem, ValueEstimates
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.floats import TINY
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.discounted.auto import run_auto
from sparsemdp.solvers.discounted.criterion import DiscountedCriterion
from sparsemdp.solvers.discounted.problem import DiscountedProblem
from sparsemdp.solvers.total.uncertified import restore_termination, solve_uncertified

_MAX_RESIDUAL = 1e-6  # In steps. It bounds the relative excess of the policy's step count.
_MAX_RELATIVE_ERROR = 1e-4  # Of the step counts.
_MIN_STEP_REDUCTION = 1e-6  # A smaller reduction is treated as rounding error.


def minimize_step_counts(
    graph: Graph, enabled_pairs: Mask, is_terminal: Mask, preferred_pairs: Int64Array, threads: int
) -> tuple[Int64Array, Float64Array]:
    """Return a policy that terminates almost surely, and its step counts. Such a policy must exist.

    A state keeps its entry of `preferred_pairs` if it is terminal, or if that is enabled and as good as any.
    """
    is_selected = enabled_pairs & graph.broadcast_to_pairs(~is_terminal)
    is_selected[preferred_pairs[is_terminal]] = True
    pairs = np.flatnonzero(is_selected)
    csr = _merge_terminal_states(graph.csr, pairs, is_terminal)
    terminal_pairs, rewards = csr.state_indptr[:-1][is_terminal], np.full(len(pairs), -1.0)
    rewards[terminal_pairs] = 0

    # The discounted solver is several times faster, and suffices if its horizon far exceeds the step counts.
    horizon = get_tuning().step_count_horizon
    operator = BellmanOperator(csr, rewards, 1 - 1 / horizon, threads)
    control = Control(threads=threads, max_iterations=get_tuning().max_tie_breaking_iterations)
    criterion = DiscountedCriterion(DiscountedProblem(operator), run_auto, None, _MAX_RESIDUAL * horizon, control)
    result, failure = run_iteration(criterion, control)
    values = np.where(is_terminal, 0, result.values - result.values[is_terminal.argmax()])
    local_pairs = result.policy_pairs
    estimates = ValueEstimates(values, np.zeros(len(values)), local_pairs)
    problem = SSPProblem(Graph(csr), rewards, ~is_terminal, None, estimates)
    if failure or -values.min() > _MAX_RELATIVE_ERROR * horizon:
        restore_termination(problem, local_pairs)
        tolerance = Tolerance(TINY, _MAX_RELATIVE_ERROR)
        values, local_pairs = solve_uncertified(problem, tolerance, control, is_warm_start=True)

    states = np.flatnonzero(is_selected[preferred_pairs])
    candidates = np.searchsorted(pairs, preferred_pairs[states])
    q_values = BellmanOperator(csr, rewards, 1.0, threads).compute_q_values(values)
    is_tied = q_values[candidates] >= q_values[local_pairs[states]] - _MIN_STEP_REDUCTION
    local_pairs[states[is_tied]] = candidates[is_tied]
    restore_termination(problem, local_pairs)
    return pairs[local_pairs], -values


def _merge_terminal_states(csr: GroupedCSR, pairs: Int64Array, is_terminal: Mask) -> GroupedCSR:
    """Return the rows of `pairs`, with every transition into or out of a terminal state led to the first of them.

    Each terminal state must have one pair. With one absorbing state, a constant error in the values changes no action.
    """
    absorbing_state, state_indptr = is_terminal.argmax(), np.searchsorted(pairs, csr.state_indptr)
    column_of = np.where(is_terminal, absorbing_state, np.arange(csr.n_states)).astype(np.int32)
    terminal_rows, row_of_pair = state_indptr[:-1][is_terminal], None
    if csr.row_of_pair is not None:
        # One pair stands for each stored row. A last row, which is overwritten, serves all terminal states.
        row_of_pair = csr.row_of_pair[pairs]
        representatives = np.zeros(csr.n_rows + 1, np.int64)
        representatives[row_of_pair] = pairs
        row_of_pair[terminal_rows] = csr.n_rows
        pairs, terminal_rows = representatives, np.array([csr.n_rows])
    result = csr.select_rows(pairs, state_indptr, column_of=column_of)
    result.row_of_pair = row_of_pair
    result.indices[list_state_pairs(result.indptr, terminal_rows.astype(np.int32))[0]] = absorbing_state
    return result
