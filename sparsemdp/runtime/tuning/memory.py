"""Thresholds of memory allocation."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class MemoryTuning:
    # Elements from which a vector is allocated on huge pages, whose first access costs a seventh as much. inf: never.
    min_huge_page_vector_size: float = 2048
    # Bytes of the mapping that vectors share and reuse without page faults; one may take a quarter. 0: no reuse.
    max_page_cache_bytes: int = 96 << 20
    # Bytes up to which an allocation is assumed to fit, because reading the memory limits would cost more than it.
    max_unchecked_allocation_bytes: int = 32 << 20
