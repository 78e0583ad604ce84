from collections.abc import Callable, Sequence

from sparsemdp.model.construction.source import RawMatrix, RowSource
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array

def pack_array_addresses(matrices: Sequence[RawMatrix], index_itemsize: int) -> bytearray:
    """Return the addresses of the contiguous arrays, valid while they live. `index_itemsize` is 0 if dense."""

def copy_rows(
    source: RowSource,
    row_sum_tolerance: float,
    indptr: Int64Array,
    allocate: Callable[[int], tuple[Int32Array, Float64Array]],
    create_error: Callable[[int], Exception],
    threads: int,
) -> tuple[Int32Array, Float64Array, int]:
    """Write `indptr`. Return canonical CSR indices and data whose rows sum to 1, and a bound on the row lengths.

    Raises `create_error(row)` for a row that is invalid, or whose sum differs from 1 by more than `row_sum_tolerance`.
    """
