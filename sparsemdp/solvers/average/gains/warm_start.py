"""A bias whose greedy policy leads to given states, whose basin policy iteration alone would extend only slowly."""

import logging

import numpy as np

from sparsemdp.graph.orders import compute_best_first_order
from sparsemdp.graph.sampling import sample_structure
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.arrays import Float64Array, Int32Array
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.average.gains.batch import ComponentBatch
from sparsemdp.solvers.average.gains.residuals import SplitBias

logger = logging.getLogger(__name__)

_RELAXATION = 0.75  # Below 1, so that the residual of a periodic chain converges.
_SEARCH_DISCOUNT = 1 - 2.0**-24  # Prefers short paths among ties, and keeps the search from dividing by 0.
_UNREACHED_VALUE = -1e200


def is_search_affordable(csr: GroupedCSR) -> bool:
    tuning = get_tuning()
    return (
        not csr.is_deduplicated
        and csr.max_row_nnz <= tuning.best_first_max_row_nnz
        and csr.n_entries <= min(tuning.max_gain_search_entries_per_state * csr.n_states, np.iinfo(np.int32).max)
    )


def propagate_improvements(batch: ComponentBatch, bias: SplitBias, gains: Float64Array) -> Float64Array:
    """Switch `bias.policy_pairs` to nearly tied pairs that lead to improved states, and return their residuals.

    Policy iteration would switch only the neighbours of those states in each iteration.
    """
    advantages = _compute_advantages(bias.operator, bias.correction, batch.broadcast_to_states(gains))
    values = advantages[bias.policy_pairs]
    compute_best_first_order(bias.operator.csr, advantages, _SEARCH_DISCOUNT, values, bias.policy_pairs)
    return advantages[bias.policy_pairs] + batch.broadcast_to_states(gains)


def _compute_advantages(operator: BellmanOperator, bias: Float64Array, gains: Float64Array) -> Float64Array:
    """Return r − g + P·h − h by pair, in float64."""
    advantages = operator.compute_q_values(bias)
    advantages -= np.repeat(bias + gains, np.diff(operator.csr.state_indptr))
    return advantages


class ShortestPathStart:
    """`local` is the result of a few value iterations, so its residual estimates the gain of staying near a state."""

    def __init__(self, batch: ComponentBatch) -> None:
        self._batch, bias = batch, SplitBias(batch, np.zeros(batch.operator.csr.n_states))
        for _ in range(get_tuning().local_value_iteration_count):
            bias.correction += _RELAXATION * bias.compute_residual().residual
        self.local = bias.compute_residual()

    def compute_bias(self, targets: Int32Array) -> tuple[Float64Array, Int32Array | None]:
        """Run a best-first search from `targets`. Return h, and the search order if that is better than the indices."""
        batch, local, tuning = self._batch, self.local, get_tuning()
        csr = batch.operator.csr
        # The search underestimates costs. Without the step cost, its greedy policy would stay in nearly optimal cycles.
        offsets = batch.reduce_max(local.residual) + tuning.gain_search_step_cost * batch.reduce_span(local.residual)
        rewards = _compute_advantages(batch.operator, local.bias, batch.broadcast_to_states(offsets))
        values, policy_pairs = np.full(csr.n_states, _UNREACHED_VALUE), local.policy_pairs.copy()
        values[targets] = 0
        order = compute_best_first_order(csr, rewards, _SEARCH_DISCOUNT, values, policy_pairs)
        by_index = sample_structure(csr, policy_pairs).back_edge_fraction
        by_order = sample_structure(csr, policy_pairs, order).back_edge_fraction
        logger.info("Shortest-path warm start: back edge fraction %.2f in its order, %.2f by index", by_order, by_index)
        is_better = by_order < tuning.max_gain_search_back_edge_ratio * by_index
        return local.bias + values, order.states if is_better or sample_structure(csr).has_poor_locality else None
