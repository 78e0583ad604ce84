from collections.abc import Callable

from sparsemdp.model.construction.source import RowSource
from sparsemdp.runtime.arrays import Int32Array, Int64Array

def has_sampled_duplicates(
    source: RowSource,
    n_samples: int,
    min_duplicate_count: int,
    max_distinct_fraction: float,
    allocate: Callable[[int], Int64Array],
) -> bool:
    """Return whether a sample of rows predicts that deduplication succeeds.

    It does if `min_duplicate_count` distinct rows recur, or they hold under `max_distinct_fraction` of its entries.
    """

def deduplicate_rows(
    source: RowSource,
    max_distinct_entries: int,
    insertion_cost: int,
    row_ids: Int32Array,
    allocate: Callable[[int], Int64Array],
    threads: int,
) -> Int64Array | None:
    """Write equal `row_ids` for equal rows, and return the index of the first row with each id.

    Returns None if indptr is invalid, or if the entries of the distinct rows, plus `insertion_cost` for each row,
    exceed `max_distinct_entries` in one thread's partition.
    """
