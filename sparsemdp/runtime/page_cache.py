"""Allocation on transparent huge pages, which vectors share and reuse. Both reduce the cost of page faults."""

import itertools
import mmap
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp._kernels.memory_pool import MemoryPool
from sparsemdp.runtime.tuning import get_tuning

HAS_HUGE_PAGES = hasattr(mmap, "MADV_HUGEPAGE")
CACHE_LINE_BYTES = 64

# Cache coloring: arrays with equal page offsets would map to the same cache sets.
_color_offsets = itertools.cycle(range(0, 4096, 5 * CACHE_LINE_BYTES))
_shared_pool: MemoryPool | None = None


def allocate_on_huge_pages(size: int, dtype: type[np.generic]) -> NDArray[Any]:
    """Return an uninitialised vector, or raise OSError or OverflowError."""
    color_offset = next(_color_offsets)
    byte_count = int(size) * np.dtype(dtype).itemsize + color_offset
    capacity, pool = get_tuning().max_page_cache_bytes, _shared_pool
    if byte_count > capacity // 4:
        block = MemoryPool(byte_count).allocate(byte_count)
    elif pool is None or (block := pool.allocate(byte_count)) is None:
        pool = MemoryPool(capacity)
        block = pool.allocate(byte_count)
        _replace_shared_pool(pool)
    assert block is not None
    return np.frombuffer(block, dtype, size, color_offset)


def release_idle_regions() -> None:
    """Return the unused pages to the system. The others follow as their vectors are collected."""
    _replace_shared_pool(None)


def _replace_shared_pool(pool: MemoryPool | None) -> None:
    global _shared_pool
    previous_pool, _shared_pool = _shared_pool, pool
    if previous_pool is not None:
        previous_pool.close()


if HAS_HUGE_PAGES:  # A child's write to an inherited huge page would split and copy it.
    os.register_at_fork(after_in_child=release_idle_regions)
