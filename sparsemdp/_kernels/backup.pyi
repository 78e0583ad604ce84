from sparsemdp.model.dense_rows import StoredRows
from sparsemdp.runtime.arrays import Float64Array, Int64Array

def backup(
    rows: StoredRows,
    rewards: Float64Array,
    discount: float,
    values: Float64Array,
    row_values: Float64Array | None,
    out: Float64Array,
    policy_pairs: Int64Array,
    threads: int,
    action_gaps: Float64Array | None = None,
    cumulative_span: float = 0,
) -> tuple[float, float, float, float, int]:
    """Write T*V and each state's first greedy pair. `row_values` is scratch space, one entry per deduplicated row.

    Temporary action elimination: a state whose entry in `action_gaps` exceeds `cumulative_span` keeps its pair.
    For the others, the entry becomes `cumulative_span` plus the gap between the two largest Q-values.
    """

def backup_policy(
    rows: StoredRows,
    rewards: Float64Array,
    discount: float,
    values: Float64Array,
    out: Float64Array,
    policy_pairs: Int64Array,
    threads: int,
) -> None:
    """Write r + γ·P·V for the pair of each state in `policy_pairs`."""

def reduce_max_by_state(
    rows: StoredRows, pair_values: Float64Array, out: Float64Array, policy_pairs: Int64Array, threads: int
) -> tuple[float, float, float, float, int]:
    """Write each state's maximum of `pair_values` and the first pair that attains it. No row is read."""

def compute_q_values(
    rows: StoredRows,
    rewards: Float64Array,
    discount: float,
    values: Float64Array,
    row_values: Float64Array | None,
    out: Float64Array,
    threads: int,
) -> None:
    """Write r + γ·P·V for every pair."""
