"""Values that are exactly zero, because the actions that may be optimal reach no reward."""

import numpy as np

from sparsemdp._kernels.vectors import compute_min_max
from sparsemdp.bounds.discounted import find_possibly_optimal_pairs
from sparsemdp.graph.searches import Graph
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array


def find_exact_zeros(
    operator: BellmanOperator, values: Float64Array, error_bound: float, policy_pairs: Int64Array | None
) -> Int32Array:
    """Return states where V* and the policy's value are both 0, given that `values` are within `error_bound` of V*.

    Without a policy, and across ranks, return those where every policy's value is 0. The halo counts as rewarding.
    """
    min_value, max_value = compute_min_max(operator.threads, values)
    if min_value > error_bound or max_value < -error_bound or (csr := operator.transitions.csr) is None:
        return np.empty(0, np.int32)
    candidates = np.flatnonzero((values <= error_bound) & (values >= -error_bound)).astype(np.int32)
    pairs, state_indptr = csr.list_pairs(candidates)
    rewards = operator.rewards[pairs]
    if rewards.all():
        return candidates[:0]
    submatrix = csr.select_rows(pairs, state_indptr, threads=operator.threads)
    enabled_pairs = np.ones(len(pairs), np.bool_)
    if policy_pairs is not None and len(pairs) > len(candidates) and not operator.communicator.is_distributed:
        q_values = BellmanOperator(submatrix, rewards, operator.discount, operator.threads).compute_q_values(values)
        enabled_pairs = find_possibly_optimal_pairs(submatrix, q_values, error_bound, max(max_value, -min_value))
        enabled_pairs[state_indptr[:-1] + policy_pairs[candidates] - pairs[state_indptr[:-1]]] = True
    # All other states become one boundary column.
    column_of = np.full(csr.n_columns, len(candidates), np.int32)
    column_of[candidates] = np.arange(len(candidates), dtype=np.int32)
    submatrix.indices, submatrix.n_columns = column_of[submatrix.indices], len(candidates) + 1
    has_reward = np.append(np.logical_or.reduceat(enabled_pairs & (rewards != 0), state_indptr[:-1]), True)
    return candidates[~Graph(submatrix).find_backward_reachable(has_reward, enabled_pairs).mask[:-1]]
