# A principal submatrix of a policy's transition matrix, as a view of the model's rows.
from csr cimport GroupedCSRView, get_row_index, i32, i64


cdef struct Submatrix:
    const GroupedCSRView* matrix
    const i64* policy_pairs
    i64 n
    const i32* states  # By local index. If this and `local_indices` are NULL, the submatrix is the whole matrix.
    const i32* local_indices  # By column; at least n for a column outside the submatrix.


cdef inline i64 get_source_row(const Submatrix* submatrix, i64 local_index) noexcept nogil:
    """Return the row of `matrix` that holds a row of the submatrix."""
    cdef i64 state = local_index if submatrix.states == NULL else submatrix.states[local_index]
    return get_row_index(submatrix.matrix, submatrix.policy_pairs[state])


cdef inline i32 get_local_column(const Submatrix* submatrix, i64 entry) noexcept nogil:
    cdef i32 column = submatrix.matrix.indices[entry]
    return column if submatrix.local_indices == NULL else submatrix.local_indices[column]
