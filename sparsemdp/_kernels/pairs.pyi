from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array

def index_pairs(
    states: Int64Array,
    actions: Int64Array,
    rewards: Float64Array,
    first_state: int,
    state_indptr: Int64Array,
    stored_actions: Int32Array,
    stored_rewards: Float64Array,
    threads: int,
) -> bool:
    """Fill the last three arrays, or return False unless the pairs are sorted, distinct, complete and finite."""

def find_pairs(
    state_indptr: Int64Array, actions: Int32Array | None, policy: Int64Array, out: Int64Array, threads: int
) -> int | None:
    """Write each state's pair under `policy`, or -1 where it lacks that action. Return the first such state.

    Without `actions`, each state's pairs are numbered from 0.
    """

def gather_action_ids(actions: Int32Array, policy_pairs: Int64Array, out: Int64Array, threads: int) -> None:
    """Write the action id of each of `policy_pairs`, which `out` may alias."""
