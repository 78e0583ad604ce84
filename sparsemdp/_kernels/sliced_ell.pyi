from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Mask

def is_supported(n_states: int) -> bool:
    """Return whether the processor has AVX2 and the model has at least eight states."""

class SlicedEll:
    stream_length: int
    vector_count: int  # Of pair vectors and entry vectors, before deduplication.

    def __init__(
        self, csr: GroupedCSR, rewards: Float64Array, actions: Int32Array, absorbing_mask: Mask | None, threads: int
    ) -> None:
        """Compute the sizes. Requires no boundary columns, and rewards of 0 in absorbing states."""

    def pack_slices(self, index_stream: Int32Array, float_pool: Float64Array, int_pool: Int32Array) -> None:
        """Write the copy. Requires `stream_length` < 2**31, and 8 × `vector_count` entries in each pool."""

    def run_backups(
        self,
        discount: float,
        round_to_one_threshold: float,
        values: Float64Array,
        policy: Int32Array,
        time: int,
        n_steps: int,
    ) -> tuple[tuple[float, float, float, float, int], float]:
        """Compute the `n_steps` >= 1 rows before row `time`. Row indices wrap around the tables.

        One row of scratch memory must precede `values`.

        Values of magnitude `round_to_one_threshold` or more become 1 or -1. Return the residual statistics of the last
        backup, and the maximum absolute value written by any.
        """
