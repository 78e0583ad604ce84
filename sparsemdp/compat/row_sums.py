"""Distinguish rounding error in a row sum from a termination probability, by the dtype of the caller's array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp._kernels.row_sums import sum_rows
from sparsemdp.model.construction.source import RawCSR, convert_to_raw_csr, is_sparse
from sparsemdp.model.construction.vectors import convert_to_float64
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Mask
from sparsemdp.runtime.threads import count_threads_for_work

_FLOAT64_TOLERANCE = 10 * np.finfo(np.float64).eps  # pymdptoolbox's tolerance on a row sum.


def get_float_dtype(probabilities: Any) -> np.dtype[Any]:
    """Return the dtype of an array, or of the first element of nested lists, if it is float16 or float32."""
    while isinstance(probabilities, list | tuple) and probabilities:
        probabilities = probabilities[0]
    dtype = np.dtype(getattr(probabilities, "dtype", np.float64))
    return dtype if dtype.kind == "f" and dtype.itemsize < 8 else np.dtype(np.float64)


def compute_rounding_tolerance(dtype: np.dtype[Any], entry_counts: NDArray[Any]) -> Float64Array:
    """Return a bound on |row sum − 1| for rows of `entry_counts` entries that were normalised in `dtype`."""
    storage, accumulator = np.finfo(dtype), np.finfo(np.promote_types(dtype, np.float32))  # As in numpy's sum.
    tolerance: Float64Array = float(storage.eps) + float(accumulator.eps) * np.sqrt(entry_counts)
    tolerance += float(storage.smallest_subnormal) * entry_counts
    tolerance[entry_counts <= 1] = 0  # Every dtype represents a single 1 exactly.
    return tolerance + float(_FLOAT64_TOLERANCE)


def compute_row_sums(indptr: NDArray[Any], data: Float64Array) -> Float64Array:
    sums = arrays.allocate_float64(len(indptr) - 1)
    sum_rows(indptr, data, sums, count_threads_for_work(len(data)))
    return sums


def rescale_rounded_rows(matrix: RawCSR, dtype: np.dtype[Any], max_excess: float = 0) -> RawCSR:
    """Normalise the rows whose sums differ from 1 by rounding in `dtype`, or exceed 1 by at most `max_excess`."""
    sums, entry_counts = compute_row_sums(matrix.indptr, matrix.data), np.diff(matrix.indptr)
    tolerance = compute_rounding_tolerance(dtype, entry_counts)
    is_rounded = (sums >= 1 - tolerance) & (sums <= 1 + np.maximum(tolerance, max_excess))
    return matrix._replace(data=matrix.data / np.repeat(np.where(is_rounded, sums, 1), entry_counts))


def find_substochastic_rows(transitions: Any) -> Mask:
    """Return a mask of the rows whose sums are below 1 by more than rounding error."""
    if is_sparse(transitions):
        indptr, _, data, _ = convert_to_raw_csr(transitions, "transitions")
    else:
        dense = convert_to_float64(transitions, "transitions")
        indptr, data = np.arange(len(dense) + 1) * dense.shape[1], dense.ravel()
    sums = compute_row_sums(indptr, data)
    mask = sums < 1 - _FLOAT64_TOLERANCE
    if not len(rows := mask.nonzero()[0]):
        return mask
    entry_counts = indptr[rows + 1] - indptr[rows] if is_sparse(transitions) else np.count_nonzero(dense[rows], axis=1)
    mask[rows] = sums[rows] < 1 - compute_rounding_tolerance(get_float_dtype(transitions), entry_counts)
    return mask
