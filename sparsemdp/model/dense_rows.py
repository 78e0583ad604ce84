"""A dense transition matrix that the backup kernels read in place, for interfaces that reference a caller's array."""

import math
from functools import lru_cache

import numpy as np

from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array, Int64Array, make_read_only


class DenseRows:
    """Has the array attributes of a `GroupedCSR` whose rows are all full, and so need no column indices."""

    row_of_pair = indices = None
    max_row_nnz: float = math.inf  # No rounding bound holds until `validate_rows` sets it.

    def __init__(self, state_indptr: Int64Array, data: Float64Array) -> None:
        """`data` is C-contiguous, and its last axis is the next state."""
        self.state_indptr, self.data = state_indptr, data
        self.n_states = n_states = len(state_indptr) - 1
        self.n_entries = data.size
        self.indptr = get_uniform_indptr(data.size // n_states, n_states)


type StoredRows = GroupedCSR | DenseRows


@lru_cache(maxsize=8)
def get_uniform_indptr(group_count: int, group_size: int) -> Int64Array:
    return make_read_only(np.arange(group_count + 1) * group_size)
