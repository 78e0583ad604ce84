# Compression of the rows of a dense matrix.
from csr cimport i32, i64, u64
from primitives cimport load_u64

cdef enum:
    CHUNK_COLUMNS = 16  # Columns that are skipped together if all are zero.


cdef inline u64 _load_magnitude_bits(const double* entry) noexcept nogil:
    """Return all bits but the sign, which are 0 only for ±0."""
    return load_u64(entry) & 0x7FFFFFFFFFFFFFFFULL


cdef inline i64 find_next_nonzero(const double* entries, i64 column, i64 n_columns) noexcept nogil:
    """Return the first column from `column` on whose entry is not zero, or at least `n_columns`."""
    cdef:
        u64 bits = 0
        i64 k
    while column + CHUNK_COLUMNS <= n_columns:
        for k in range(CHUNK_COLUMNS):
            bits |= _load_magnitude_bits(entries + column + k)
        if bits:
            break
        column += CHUNK_COLUMNS
    while column < n_columns and entries[column] == 0:
        column += 1
    return column


cdef inline i64 count_nonzero(const double* entries, i64 length) noexcept nogil:
    cdef:
        i64 k
        u64 count = 0
    for k in range(length):
        count += -_load_magnitude_bits(entries + k) >> 63  # Unlike a comparison, this vectorises on every processor.
    return count


cdef inline void compress_row(
    const double* entries, i64 column, i64 n_columns, i64 nnz, i32* indices, double* data
) noexcept nogil:
    """Copy the `nnz` nonzero entries, the first of which is in `column`."""
    cdef i64 k, cursor = 0
    while cursor < nnz and column < n_columns:
        for k in range(column, min(column + CHUNK_COLUMNS, n_columns)):
            if cursor < nnz:
                indices[cursor], data[cursor] = <i32>k, entries[k]
                cursor += entries[k] != 0
        column = find_next_nonzero(entries, column + CHUNK_COLUMNS, n_columns)
