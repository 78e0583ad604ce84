from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp.runtime.arrays import Float64Array, Int64Array

def count_by_row(mask: NDArray[np.uint8], counts: Int64Array) -> None:
    """Write the sum of each row, which has fewer than 2**32 entries of 0 or 1."""

def store_available(values: NDArray[np.uint64], mask: NDArray[np.uint8], start: int, out: NDArray[np.uint64]) -> bool:
    """Write `values` to the columns of `out` from `start` on, and 0 to the others and where `mask` is 0.

    `values` and `out` are views of float64, and `mask` has the shape of `out`. Return whether the result is finite.
    """

def gather_shifted_rows(
    indptr: NDArray[Any],
    columns: NDArray[Any],
    data: Float64Array,
    rows: Int64Array,
    shifts: Int64Array,
    weights: Float64Array,
    out_columns: NDArray[Any],
    out_data: Float64Array,
) -> None:
    """Copy `rows` of a CSR matrix, whose indices share one dtype. Copy k adds shifts[k] and scales by weights[k]."""
