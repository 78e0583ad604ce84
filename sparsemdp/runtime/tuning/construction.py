"""Thresholds of model construction."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ConstructionTuning:
    # Rows plus entries below which identical rows are not searched for. inf disables row deduplication.
    min_deduplication_work: float = 20_000
    # The search runs only if a sample of this multiple of √n of the n rows contains duplicates.
    deduplication_sample_factor: int = 2
    # Distinct rows that must recur in the sample: half of the expected number if each row occurs eight times.
    min_sampled_duplicate_rows: int = 8
    # Entries per row. A shorter row costs as much to look up and saves less, so it must recur proportionally more.
    deduplication_reference_row_nnz: int = 12
    # Deduplication is abandoned when the distinct rows exceed this fraction of all entries.
    max_distinct_entry_fraction: float = 0.25
    # Entries that each distinct row adds to that count, for its insertion in the hash table.
    deduplication_insertion_cost: int = 24
