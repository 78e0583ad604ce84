# C view of a RowSource. Its matrices are unvalidated, so every offset is checked before it is dereferenced.
from buffers cimport borrow_input
from csr cimport i32, i64


cdef struct RawCSRView:
    # Addresses of the CSR arrays. A dense matrix has only `data`.
    i64 indptr
    i64 indices
    i64 data
    i64 n_entries


cdef struct RowSourceView:
    const RawCSRView* matrices
    i64 rows_per_matrix
    i64 n_columns
    i64 index_itemsize  # 4 or 8 bytes, for both indptr and indices; 0 if the matrices are dense.
    i64 n_rows
    const i64* selection  # Row indices into the stacked matrices; NULL for all, in order.


cdef struct RawRow:
    const char* indices
    const double* data
    i64 length  # Negative if the row's indptr entries are invalid.


cdef inline RowSourceView view_row_source(source) except *:
    cdef:
        bytearray addresses = source.addresses
        RowSourceView view
    view.matrices = <const RawCSRView*><char*>addresses
    view.rows_per_matrix = source.rows_per_matrix
    view.n_columns = source.n_columns
    view.index_itemsize = source.index_itemsize
    view.n_rows = source.n_rows
    view.selection = <const i64*>borrow_input(source.selection, sizeof(i64))
    return view


cdef inline bint is_contiguous_csr(const RowSourceView* view) noexcept nogil:
    """Return whether the rows are those of one CSR matrix, in order."""
    return view.selection == NULL and view.n_rows == view.rows_per_matrix and view.index_itemsize != 0


cdef inline RawRow get_raw_row(const RowSourceView* view, i64 row) noexcept nogil:
    cdef:
        const RawCSRView* matrix = view.matrices
        i64 start, stop
        RawRow raw_row
    if view.selection != NULL:
        row = view.selection[row]
    if row >= view.rows_per_matrix:
        matrix += row // view.rows_per_matrix
        row %= view.rows_per_matrix
    if view.index_itemsize == 4:
        start, stop = (<const i32*>matrix.indptr)[row], (<const i32*>matrix.indptr)[row + 1]
    elif view.index_itemsize == 8:
        start, stop = (<const i64*>matrix.indptr)[row], (<const i64*>matrix.indptr)[row + 1]
    else:
        start, stop = row * view.n_columns, (row + 1) * view.n_columns
    if not 0 <= start <= stop <= matrix.n_entries:
        start, stop = 0, -1
    raw_row.indices = <const char*>matrix.indices + start * view.index_itemsize
    raw_row.data = <const double*>matrix.data + start
    raw_row.length = stop - start
    return raw_row
