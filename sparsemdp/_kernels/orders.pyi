from sparsemdp.graph.predecessors import Predecessors
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array

def write_dfs_postorder(
    csr: GroupedCSR, policy_pairs: Int64Array | None, max_cycle_fraction: float, order: Int32Array, rank: Int32Array
) -> bool:
    """Write the postorder of a DFS that takes the most probable edge first. Boundary columns must have their ranks.

    Without `policy_pairs`, follow all pairs; their rows must not be deduplicated. Return False as soon as the fraction
    of row scans that find a back edge exceeds `max_cycle_fraction`.
    """

def run_best_first_search(
    csr: GroupedCSR,
    predecessors: Predecessors,
    rewards: Float64Array,
    discount: float,
    seeds: Int32Array,
    values: Float64Array,
    policy_pairs: Int64Array,
    order: Int32Array,
    heap_index: Int32Array,
    heap_buffer: Float64Array,
) -> None:
    """Raise `values` as in Dijkstra's algorithm, and write the maximizing pairs and the order of settlement.

    `seeds` lists the states by decreasing value. Scratch: `heap_index` (n_columns) and `heap_buffer` (2 * n_states).
    """
