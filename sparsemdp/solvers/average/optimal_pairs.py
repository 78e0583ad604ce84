"""The pairs that a bias-optimal policy may use. docs/proofs.md derives both tests."""

import numpy as np

from sparsemdp.bounds.average import compute_advantage_intervals
from sparsemdp.bounds.shortest_path import Tolerance
from sparsemdp.graph import Graph
from sparsemdp.graph.closed_classes import find_closed_classes
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.reductions.shortest_path import SSPProblem, ValueEstimates
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.floats import EPS, ROUND_UP
from sparsemdp.solvers.average.bias import find_reachable_classes
from sparsemdp.solvers.average.gains.batch import ComponentBatch
from sparsemdp.solvers.average.references import select_references
from sparsemdp.solvers.total.criterion import solve_ssp

_MARGIN_FACTOR = 4  # Each round widens the margin to this multiple of the proved error, so that few rounds are needed.
_HITTING_TIME_TOLERANCE = Tolerance(0.25, 0.25)


def find_gain_preserving_pairs(operator: BellmanOperator, gain: Float64Array, error_bound: float) -> Mask:
    """Mark the pairs that may attain P·g = g, if the optimal gain g is within `error_bound` of `gain`."""
    changes, errors = compute_advantage_intervals(operator.with_rewards(np.zeros(len(operator.rewards))), gain)
    return ~(changes + errors < -2 * error_bound * (1 + 4 * EPS))


def find_bias_preserving_pairs(
    operator: BellmanOperator, enabled_pairs: Mask, policy_pairs: Int64Array, bias: Float64Array, control: Control
) -> Mask:
    """Mark those of `enabled_pairs`, which include all optimal pairs, that may attain g + h = r + P·h.

    `policy_pairs` and `bias` need not be optimal, but fewer pairs are excluded if they are not.
    """
    graph, state_indptr = Graph(operator.csr), operator.csr.state_indptr
    is_terminal = _find_terminal_states(operator, graph, enabled_pairs)
    references = _assign_references(operator, policy_pairs, bias, is_terminal, control)
    is_tested = ~_find_mixing_states(operator, graph, enabled_pairs, references)
    if not is_tested.any():
        return enabled_pairs
    tested_pairs = enabled_pairs & graph.broadcast_to_pairs(is_tested)
    is_unresolved = is_tested & ~is_terminal & (references != np.arange(len(references)))
    advantages, errors = compute_advantage_intervals(operator, np.where(is_terminal, 0.0, bias))
    if not np.isfinite((advantages + errors)[tested_pairs]).all():
        return enabled_pairs
    residuals = np.maximum.reduceat(np.where(enabled_pairs, advantages, -np.inf), state_indptr[:-1])
    excesses = advantages - np.repeat(residuals[references], np.diff(state_indptr))
    errors += 2 * EPS * np.abs(excesses)
    lower, upper = np.where(tested_pairs, [excesses - errors, excesses + errors], -np.inf)
    min_residual = np.maximum.reduceat(lower, state_indptr[:-1])[is_tested].min()
    residual_bound = margin = float(max(upper.max(), -min_residual))
    candidates = np.zeros(len(upper), np.bool_)
    while (tested_pairs & ~candidates & (upper >= -margin)).any():
        candidates = tested_pairs & (upper >= -_MARGIN_FACTOR * margin)
        hitting_time = _bound_hitting_time(graph, candidates, is_unresolved, control)
        if not hitting_time < np.inf:
            return enabled_pairs
        margin = residual_bound * (4 * hitting_time + 1) * ROUND_UP
    return np.asarray(enabled_pairs & (~tested_pairs | (upper >= -margin)))


def _find_terminal_states(operator: BellmanOperator, graph: Graph, enabled_pairs: Mask) -> Mask:
    """Mark the states whose enabled pairs are all self-loops with exact rewards."""
    is_nonterminal = _find_leaving_pairs(operator, np.arange(operator.csr.n_states))
    if operator.reward_remainders is not None:
        is_nonterminal |= operator.reward_remainders != 0
    return ~graph.reduce_to_states(is_nonterminal & enabled_pairs)


def _assign_references(
    operator: BellmanOperator, policy_pairs: Int64Array, bias: Float64Array, is_terminal: Mask, control: Control
) -> Int64Array:
    """Return for each state a recurrent state that the policy reaches. Terminal states of equal gain share one."""
    csr = operator.csr
    chain = operator.transform_rewards(
        lambda rewards: rewards[policy_pairs], csr.select_policy(policy_pairs, operator.threads)
    )
    classes = find_closed_classes(chain.csr)
    batch = ComponentBatch.extract(chain, classes, None, np.ones(classes.count, np.bool_))
    class_references = np.arange(csr.n_states)[batch.states][select_references(batch, bias, control).states]
    references = class_references[find_reachable_classes(Graph(chain.csr), classes)]
    terminal_states, representatives = np.flatnonzero(is_terminal), np.arange(csr.n_states)
    # Every self-loop preserves the gain, so the gain of a terminal state is its greatest self-loop reward.
    loop_rewards = np.where(_find_leaving_pairs(operator, representatives), -np.inf, operator.rewards)
    gains = np.maximum.reduceat(loop_rewards, csr.state_indptr[:-1])[terminal_states]
    _, first_indices, gain_indices = np.unique(gains, return_index=True, return_inverse=True)
    representatives[terminal_states] = terminal_states[first_indices[gain_indices]]
    references[terminal_states] = terminal_states
    return representatives[references]


def _find_mixing_states(operator: BellmanOperator, graph: Graph, enabled_pairs: Mask, references: Int64Array) -> Mask:
    """Mark the states from which `enabled_pairs` can reach states with different references."""
    has_leaving_pair = graph.reduce_to_states(enabled_pairs & _find_leaving_pairs(operator, references))
    return graph.find_backward_reachable(has_leaving_pair, enabled_pairs).mask


def _find_leaving_pairs(operator: BellmanOperator, labels: Int64Array) -> Mask:
    """Mark the pairs with a successor whose entry in `labels` differs from that of their state."""
    csr = operator.csr
    successor_labels = labels[csr.indices]
    minima, maxima = (extremum.reduceat(successor_labels, csr.indptr[:-1]) for extremum in (np.minimum, np.maximum))
    row_labels = np.where(minima == maxima, minima, -1)
    pair_labels = row_labels if csr.row_of_pair is None else row_labels[csr.row_of_pair]
    return np.asarray(pair_labels != np.repeat(labels, np.diff(csr.state_indptr)))


def _bound_hitting_time(graph: Graph, enabled_pairs: Mask, is_unresolved: Mask, control: Control) -> float:
    """Bound the expected number of steps in the states `is_unresolved`, over all policies of `enabled_pairs`."""
    if not is_unresolved.any():
        return 0.0
    if not graph.find_positive_attractor(~is_unresolved, enabled_pairs).mask.all():
        return np.inf
    csr = graph.csr
    estimates = ValueEstimates(np.zeros(csr.n_states), np.zeros(csr.n_states), csr.state_indptr[:-1].copy())
    problem = SSPProblem(graph, np.ones(csr.n_pairs), is_unresolved, enabled_pairs, estimates)
    result = solve_ssp(problem, _HITTING_TIME_TOLERANCE, control.create_inner_control())
    return float((result.values + result.error_bounds).max())
