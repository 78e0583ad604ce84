"""State orderings under which Gauss-Seidel sweeps and triangular solves propagate values along long paths."""

import logging
from typing import NamedTuple

import numpy as np

from sparsemdp._kernels.orders import run_best_first_search, write_dfs_postorder
from sparsemdp.graph.predecessors import Predecessors
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array
from sparsemdp.runtime.tuning import get_tuning

logger = logging.getLogger(__name__)


class StateOrder(NamedTuple):
    """A permutation of the states, and its inverse."""

    states: Int32Array
    rank: Int32Array  # Per column: its index in `states`. A boundary column keeps its index.

    @classmethod
    def from_states(cls, states: Int32Array, n_columns: int) -> StateOrder:
        rank = _allocate_ranks(len(states), n_columns)
        rank[states] = np.arange(len(states), dtype=np.int32)
        return cls(states, rank)


def compute_dfs_postorder(csr: GroupedCSR, policy_pairs: Int64Array) -> StateOrder:
    """Order each state after its successors under the policy, except on back edges."""
    order = _allocate_order(csr)
    write_dfs_postorder(csr, policy_pairs, 1, *order)
    return order


def find_triangular_order(csr: GroupedCSR, policy_pairs: Int64Array) -> StateOrder | None:
    """Return the DFS postorder under the policy, or None as soon as back edges are frequent."""
    return _find_nearly_acyclic_order(csr, policy_pairs, get_tuning().max_triangular_order_cycle_fraction)


def find_topological_order(csr: GroupedCSR) -> StateOrder | None:
    """Return the DFS postorder over all actions, or None if back edges are frequent or rows are deduplicated."""
    if csr.row_of_pair is not None:
        return None
    return _find_nearly_acyclic_order(csr, None, get_tuning().max_topological_order_cycle_fraction)


def compute_best_first_order(
    csr: GroupedCSR,
    rewards: Float64Array,
    discount: float,
    values: Float64Array,
    policy_pairs: Int64Array | None = None,
) -> StateOrder:
    """Settle the states by decreasing value, as in Dijkstra's algorithm, and raise `values` to the tentative values.

    A tentative value treats transitions to unsettled states as self-loops. Where values decrease along shortest paths,
    this one pass replaces dozens of sweeps. The estimate is optimistic and its greedy policy may cycle, but
    `policy_pairs` receives pairs that lead to earlier states. Time is quadratic in the row length.
    """
    n_states = csr.n_states
    if policy_pairs is None:
        policy_pairs = arrays.allocate_int64(n_states)
    seeds = np.argsort(values[:n_states])[::-1].astype(np.int32)
    states = arrays.allocate_int32(n_states)
    heap_index = arrays.allocate_int32(csr.n_columns)
    heap_buffer = arrays.allocate_float64(2 * n_states)
    run_best_first_search(
        csr, Predecessors.from_csr(csr), rewards, discount, seeds, values, policy_pairs, states, heap_index, heap_buffer
    )
    return StateOrder.from_states(states, csr.n_columns)


def _find_nearly_acyclic_order(
    csr: GroupedCSR, policy_pairs: Int64Array | None, max_cycle_fraction: float
) -> StateOrder | None:
    order = _allocate_order(csr)
    if write_dfs_postorder(csr, policy_pairs, max_cycle_fraction, *order):
        return order
    logger.info("DFS ordering abandoned: the fraction of row scans with a back edge exceeds %g", max_cycle_fraction)
    return None


def _allocate_order(csr: GroupedCSR) -> StateOrder:
    return StateOrder(arrays.allocate_int32(csr.n_states), _allocate_ranks(csr.n_states, csr.n_columns))


def _allocate_ranks(n_states: int, n_columns: int) -> Int32Array:
    """Return ranks that are initialized for the boundary columns only."""
    rank = arrays.allocate_int32(n_columns)
    rank[n_states:] = np.arange(n_states, n_columns)
    return rank
