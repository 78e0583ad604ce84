from sparsemdp.graph.components import Components
from sparsemdp.graph.predecessors import Predecessors
from sparsemdp.graph.searches import Region
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Int32Array, Int64Array, Mask

def mark_predecessors(predecessors: Predecessors, column_mask: Mask, queue: Int32Array, pair_mask: Mask) -> None:
    """Mark the pairs that may enter `column_mask`, which must be writable. `queue` is scratch."""

def extend_backward_reachable(
    predecessors: Predecessors, enabled_pairs: Mask | None, reached_mask: Mask, queue: Int32Array
) -> tuple[int, int]:
    """Add each state with an enabled pair that may enter `reached_mask`. Return the initial and the final count.

    `queue`, whose length is n_columns + 1, receives the columns of the mask in discovery order.
    """

def extend_positive_attractor(
    csr: GroupedCSR,
    predecessors: Predecessors,
    avoiding_pairs: Mask,
    reached_mask: Mask,
    queue: Int32Array,
    scratch: Int32Array,
    merged_states: Components | None,
) -> tuple[int, int]:
    """Clear the `avoiding_pairs` that may enter `reached_mask`, and add each state or group that loses its last one.

    `queue` and the result are as in `extend_backward_reachable`. `scratch` is per state. Each of
    `merged_states` is a group.
    """

def select_attractor_pairs(csr: GroupedCSR, region: Region, scratch: Int32Array, policy: Int64Array) -> None:
    """Select for each added state the pair most likely to move to an earlier one. `scratch` is per column."""
