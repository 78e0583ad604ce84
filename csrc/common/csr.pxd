# The integer types of all kernels, and the C view of a sparsemdp.model.csr.GroupedCSR.
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from buffers cimport borrow_input

ctypedef uint8_t u8
ctypedef int32_t i32
ctypedef int64_t i64
ctypedef uint64_t u64


cdef extern from "intrinsics.h" nogil:
    double float_max(double a, double b)
    double float_min(double a, double b)
    void prefetch(const void* address)
    const u64 GOLDEN_RATIO_64


cdef struct GroupedCSRView:
    i64 n_states
    i64 n_pairs
    i64 n_rows
    i64 n_entries
    const i64* state_indptr
    const i32* row_of_pair  # NULL if rows are not deduplicated: pair p then uses row p.
    const i64* indptr
    const i32* indices
    const double* data


cdef inline GroupedCSRView view_grouped_csr(csr) except *:
    """Borrow the arrays of `csr`, which must outlive the view."""
    cdef GroupedCSRView matrix
    state_indptr, indptr = csr.state_indptr, csr.indptr
    matrix.state_indptr = <const i64*>borrow_input(state_indptr, sizeof(i64))
    matrix.row_of_pair = <const i32*>borrow_input(csr.row_of_pair, sizeof(i32))
    matrix.indptr = <const i64*>borrow_input(indptr, sizeof(i64))
    matrix.indices = <const i32*>borrow_input(csr.indices, sizeof(i32))
    matrix.data = <const double*>borrow_input(csr.data, sizeof(double))
    matrix.n_states = len(state_indptr) - 1
    matrix.n_pairs = matrix.state_indptr[matrix.n_states]
    matrix.n_rows = len(indptr) - 1
    matrix.n_entries = matrix.indptr[matrix.n_rows]
    return matrix


cdef inline i64 get_row_index(const GroupedCSRView* matrix, i64 pair) noexcept nogil:
    return pair if matrix.row_of_pair == NULL else matrix.row_of_pair[pair]


cdef inline i64 get_pair_nnz(const GroupedCSRView* matrix, i64 pair) noexcept nogil:
    cdef i64 row = get_row_index(matrix, pair)
    return matrix.indptr[row + 1] - matrix.indptr[row]


cdef inline i64 sum_pair_nnz(const GroupedCSRView* matrix, const i64* pairs, i64 start, i64 stop) noexcept nogil:
    cdef i64 k, total = 0
    for k in range(start, stop):
        total += get_pair_nnz(matrix, pairs[k])
    return total


cdef inline double compute_range_dot(
    const double* data, const i32* indices, i64 start, i64 stop, const double* x
) noexcept nogil:
    """Return Σ data[k]·x[indices[k]] for k in range(start, stop). Two accumulators hide the addition latency."""
    cdef:
        double even_sum = 0, odd_sum = 0
        i64 k = start
    while k + 2 <= stop:
        even_sum += data[k] * x[indices[k]]
        odd_sum += data[k + 1] * x[indices[k + 1]]
        k += 2
    if k < stop:
        even_sum += data[k] * x[indices[k]]
    return even_sum + odd_sum


cdef inline double compute_row_dot(const GroupedCSRView* matrix, i64 row, const double* x) noexcept nogil:
    return compute_range_dot(matrix.data, matrix.indices, matrix.indptr[row], matrix.indptr[row + 1], x)


cdef enum:
    STREAM_PREFETCH_ENTRIES = 256
    MAX_PREFETCH_BYTES = 1024  # The hardware prefetcher continues a longer range.


cdef inline void prefetch_stream(const GroupedCSRView* matrix, i64 row, i64 distance) noexcept nogil:
    """Prefetch `distance` entries from `row` in a sequential scan. The hardware prefetcher stops at page borders."""
    prefetch(matrix.data + matrix.indptr[row] + distance)
    prefetch(matrix.indices + matrix.indptr[row] + distance)


cdef inline void prefetch_row(const GroupedCSRView* matrix, i64 row) noexcept nogil:
    cdef i64 start = matrix.indptr[row], last = matrix.indptr[row + 1] - 1
    prefetch(matrix.indices + start)
    prefetch(matrix.indices + last)
    prefetch(matrix.data + start)
    prefetch(matrix.data + (start + last) // 2)
    prefetch(matrix.data + last)


cdef inline void prefetch_bytes(const void* start, const void* stop) noexcept nogil:
    """Prefetch the 64-byte cache lines of an address range."""
    cdef i64 line
    for line in range(min(<const char*>stop - <const char*>start, MAX_PREFETCH_BYTES) >> 6):
        prefetch(<const char*>start + 64 * line + 63)
    prefetch(start)
    prefetch(<const char*>stop - 1)


cdef inline void prefetch_pairs(const GroupedCSRView* matrix, const i64* pairs, i64 k, i64 stop) noexcept nogil:
    """For a loop over scattered pairs that is at pairs[k]: prefetch row offsets 16 pairs ahead, and rows 8."""
    if k + 16 < stop and matrix.row_of_pair == NULL:
        prefetch(matrix.indptr + pairs[k + 16])
        prefetch_row(matrix, pairs[k + 8])
