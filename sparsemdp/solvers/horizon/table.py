"""Storage for the values and the policy at each time."""

from collections.abc import Iterator

import numpy as np

from sparsemdp._kernels.page_faults import prefault_pages
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array
from sparsemdp.runtime.memory import fits_in_memory

_CHUNK_ENTRIES = 1 << 20
_EXTRA_VALUE_ROWS = 2  # The terminal row, and a first row that SELL-8 backups use as scratch.


class HorizonTable:
    """One row per time, or with keep="first" a ring buffer of two value rows and one policy row."""

    def __init__(self, n_states: int, steps: int, keep: str) -> None:
        check_table_memory(n_states, steps, keep)
        self.has_all_rows = keep == "all"
        n_policy_rows = _count_policy_rows(steps, keep)
        try:
            values, policy = arrays.allocate_arena(
                ((n_policy_rows + _EXTRA_VALUE_ROWS) * n_states, np.float64), (n_policy_rows * n_states, np.int32)
            )
        except MemoryError:
            raise _create_memory_error(n_states, steps, keep) from None
        self.values: Float64Array = values[n_states:].reshape(n_policy_rows + 1, n_states)
        self.policy: Int32Array = policy.reshape(n_policy_rows, n_states)

    def prefault_pages(self, threads: int) -> None:
        """Overwrite the table. During a backup, all threads would wait while one clears the page that they share."""
        for rows in self.values, self.policy:
            prefault_pages(rows.reshape(-1).view(np.uint8), threads)

    def get_values(self, time: int) -> Float64Array:
        row: Float64Array = self.values[time % len(self.values)]
        return row

    def get_policy(self, time: int) -> Int32Array:
        row: Int32Array = self.policy[time % len(self.policy)]
        return row

    def iterate_chunks(self, n_rows: int) -> Iterator[slice]:
        """Split the first `n_rows` rows into chunks, so that no numpy call delays KeyboardInterrupt for long."""
        chunk_rows = 1 + _CHUNK_ENTRIES // self.values.shape[1]
        return (slice(start, min(start + chunk_rows, n_rows)) for start in range(0, n_rows, chunk_rows))

    def get_result_values(self) -> Float64Array:
        return self.values if self.has_all_rows else self.values[:1]


def check_table_memory(n_states: int, steps: int, keep: str) -> None:
    if not fits_in_memory(_count_bytes(n_states, steps, keep)):
        raise _create_memory_error(n_states, steps, keep)


def _count_policy_rows(steps: int, keep: str) -> int:
    if not isinstance(keep, str) or keep not in ("all", "first"):
        raise ValueError(f"keep must be 'all' or 'first', not {keep!r}.")
    return steps if keep == "all" else min(steps, 1)


def _count_bytes(n_states: int, steps: int, keep: str) -> int:
    return (12 * _count_policy_rows(steps, keep) + 8 * _EXTRA_VALUE_ROWS) * n_states


def _create_memory_error(n_states: int, steps: int, keep: str) -> MemoryError:
    gigabytes = _count_bytes(n_states, steps, keep) / 1e9
    return MemoryError(
        f"the values and policy for steps={steps:,} and {n_states:,} states need {gigabytes:,.1f} GB, "
        'which exceeds the available memory.\nPass keep="first" to store only those of the first step.'
    )
