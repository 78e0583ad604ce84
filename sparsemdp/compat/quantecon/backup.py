"""A Bellman backup that reads the caller's arrays directly, because programs may modify them between calls."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsemdp._kernels import backup
from sparsemdp._kernels.vectors import is_finite
from sparsemdp.model.construction.source import is_sparse
from sparsemdp.model.construction.vectors import FLOAT64, INT32, is_kernel_compatible
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.model.dense_rows import DenseRows, StoredRows
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.threads import count_threads_for_work

_NO_ENTRIES = np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0)


def compute_backup(
    state_indptr: Int64Array, rewards: Float64Array, transitions: Any, discount: float, values: Float64Array
) -> tuple[Float64Array, Int64Array]:
    """Return the maximum Q-value of each state, and the first pair that attains it."""
    if not discount:
        return compute_state_maxima(state_indptr, rewards)
    if not is_finite(values):  # Drop zero probabilities, because 0 × inf is NaN.
        transitions = sp.csr_array(transitions.reshape(len(rewards), -1), copy=True)
        transitions.eliminate_zeros()
    if (rows := view_rows(state_indptr, transitions)) is None:
        with np.errstate(invalid="ignore", over="ignore"):  # The rows of unavailable pairs may contain any values.
            return compute_state_maxima(state_indptr, (transitions @ (discount * values)).ravel() + rewards)
    maxima, policy_pairs = arrays.allocate_float64(len(values)), arrays.allocate_int64(len(values))
    backup.backup(rows, rewards, discount, values, None, maxima, policy_pairs, count_threads_for_work(rows.data.size))
    return maxima, policy_pairs


def compute_state_maxima(state_indptr: Int64Array, entries: Float64Array) -> tuple[Float64Array, Int64Array]:
    """Return the maximum of each state's entries, and the first pair that attains it."""
    n_states = len(state_indptr) - 1
    empty_csr = GroupedCSR(state_indptr, None, *_NO_ENTRIES, n_states, 0)
    maxima, policy_pairs = arrays.allocate_float64(n_states), arrays.allocate_int64(n_states)
    backup.reduce_max_by_state(empty_csr, entries, maxima, policy_pairs, count_threads_for_work(len(entries)))
    return maxima, policy_pairs


def view_rows(state_indptr: Int64Array, matrix: Any) -> StoredRows | None:
    """Return a view of `matrix`, or None if the kernels need another format or dtype. Its indices must be valid."""
    if is_kernel_compatible(matrix, FLOAT64):
        return DenseRows(state_indptr, matrix)
    if not (is_sparse(matrix) and matrix.format == "csr"):
        return None
    indices, data = matrix.indices, matrix.data
    if not (is_kernel_compatible(indices, INT32) and is_kernel_compatible(data, FLOAT64)):
        return None
    indptr = arrays.allocate_int64(len(matrix.indptr))
    indptr[:] = matrix.indptr
    return GroupedCSR(state_indptr, None, indptr, indices, data, len(state_indptr) - 1, len(data))
