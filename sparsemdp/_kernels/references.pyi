from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array, Mask

def update_references(
    csr: GroupedCSR,
    policy_pairs: Int64Array,
    offsets: Int64Array,
    priorities: Float64Array,
    is_recurrent: Mask,
    references: Int32Array,
    visit_counts: Int32Array,
) -> bool:
    """Simulate the policy in each closed range of states `offsets`, from its state of maximal priority.

    Replace the range's entry of `references` by the most visited state, unless it `is_recurrent` and is visited
    comparably often. Return whether a simulation stayed in a class without it. `visit_counts` must be zero.
    """
