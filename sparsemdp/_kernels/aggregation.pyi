from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array

def aggregate_states(
    csr: GroupedCSR, policy_pairs: Int64Array, strength_threshold: float, state_aggregates: Int32Array
) -> int:
    """Form aggregates of about four states along strong connections, and return their number.

    An entry is strong if it is at least `strength_threshold` times its row's largest off-diagonal entry.
    """

def aggregate_clusters(
    csr: GroupedCSR,
    policy_pairs: Int64Array,
    strength_threshold: float,
    state_aggregates: Int32Array,
    queue: Int32Array,
) -> int | None:
    """Form one aggregate from each cluster of strong connections, and return their number.

    Return None unless a search suggests that the chain mixes rapidly within every cluster. `queue` is scratch space.
    """

def list_members(state_aggregates: Int32Array, aggregate_indptr: Int64Array, members: Int32Array) -> None:
    """Sort the states by aggregate: aggregate k has members[aggregate_indptr[k]:aggregate_indptr[k + 1]]."""

def compute_restriction_weights(
    csr: GroupedCSR,
    policy_pairs: Int64Array,
    discount: float,
    aggregate_indptr: Int64Array,
    members: Int32Array,
    weights: Float64Array,
) -> None:
    """Write weights that sum to 1 per aggregate and are proportional to each member's expected holding time."""

def restrict_vector(
    aggregate_indptr: Int64Array,
    members: Int32Array,
    weights: Float64Array,
    x: Float64Array,
    out: Float64Array,
    threads: int,
) -> None:
    """Write each aggregate's weighted mean of x."""
