from collections.abc import Sequence
from typing import Any

from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array

def compute_row_indptr(groups: Sequence[Any], group_indptr: Int64Array, row_indptr: Int64Array) -> None:
    """Write the start offset of each row, and the entry count last. `group_indptr` has each group's first row."""

def flatten_floats(
    groups: Sequence[Any], group_indptr: Int64Array, row_indptr: Int64Array, entries: Float64Array
) -> int:
    """Copy the rows to `entries`. Return the index of the first row that has a non-number, or else the row count."""

def flatten_indices(
    groups: Sequence[Any], group_indptr: Int64Array, row_indptr: Int64Array, entries: Int32Array
) -> int:
    """Like `flatten_floats`, for integers in the range of int32."""
