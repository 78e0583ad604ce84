from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array

def sweep(
    csr: GroupedCSR,
    rewards: Float64Array,
    discount: float,
    values: Float64Array,
    policy_pairs: Int64Array,
    order: Int32Array | None,
    backward: bool,
    eliminate_self_loops: bool,
) -> tuple[float, float, float, float, int]:
    """Back up every state in place. With `eliminate_self_loops` at discount 1, no pair may be a pure self-loop."""

def sweep_bidirectional(
    csr: GroupedCSR,
    rewards: Float64Array,
    discount: float,
    values: Float64Array,
    policy_pairs: Int64Array,
    scratch_values: Float64Array,
    scratch_pairs: Int64Array,
    has_poor_locality: bool,
) -> int:
    """Sweep forward and backward on two threads, keep each state's larger value, and return the switch count."""
