"""The array types, and their allocation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp.runtime import page_cache
from sparsemdp.runtime.tuning import get_tuning

Float64Array = NDArray[np.float64]
Int64Array = NDArray[np.int64]  # Indices of pairs and entries, which may exceed 2**31.
Int32Array = NDArray[np.int32]  # States, columns and action ids.
Mask = NDArray[np.bool_]


def allocate[Scalar: np.generic](size: int, dtype: type[Scalar]) -> NDArray[Scalar]:
    """Return an uninitialised vector, on huge pages unless it is short."""
    if size >= get_tuning().min_huge_page_vector_size and page_cache.HAS_HUGE_PAGES:
        try:
            return page_cache.allocate_on_huge_pages(size, dtype)
        except OSError, OverflowError:
            page_cache.release_idle_regions()
    return np.empty(size, dtype)  # Raises MemoryError if the allocation fails here too.


def allocate_arena(*requests: tuple[int, type[np.generic]]) -> list[NDArray[Any]]:
    """Return one uninitialised vector per (size, dtype)."""
    return [allocate(size, dtype) for size, dtype in requests]


def allocate_float64(size: int) -> Float64Array:
    return allocate(size, np.float64)


def allocate_int64(size: int) -> Int64Array:
    return allocate(size, np.int64)


def allocate_int32(size: int) -> Int32Array:
    return allocate(size, np.int32)


def allocate_csr(n_rows: int, n_entries: int) -> tuple[Int64Array, Int32Array, Float64Array]:
    return allocate(n_rows + 1, np.int64), allocate(n_entries, np.int32), allocate(n_entries, np.float64)


def make_read_only[Scalar: np.generic](array: NDArray[Scalar]) -> NDArray[Scalar]:
    array.flags.writeable = False
    return array
