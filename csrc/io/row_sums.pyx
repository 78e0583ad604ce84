"""Row sums of a CSR matrix whose `indptr` has not been validated."""

from csr cimport i32, i64
from libc.math cimport NAN
from parallel cimport count_blocks, parallel_for


ctypedef fused offset_t:
    i32
    i64


cdef struct RowSumJob:
    const void* indptr
    bint is_int64
    const double* data
    i64 n_entries
    double* sums


cdef inline i64 _get_offset(const RowSumJob* job, i64 row) noexcept nogil:
    return (<const i64*>job.indptr)[row] if job.is_int64 else (<const i32*>job.indptr)[row]


cdef void _sum_block(void* raw_job, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        RowSumJob job = (<RowSumJob*>raw_job)[0]
        i64 row, k, begin, end
        double even_sum, odd_sum  # Two accumulators halve the dependency chain.
    for row in range(start, stop):
        begin, end = _get_offset(&job, row), _get_offset(&job, row + 1)
        if not 0 <= begin <= end <= job.n_entries:
            job.sums[row] = NAN
            continue
        even_sum = job.data[end - 1] if (end - begin) & 1 else 0
        odd_sum = 0
        for k in range(begin, end - 1, 2):
            even_sum += job.data[k]
            odd_sum += job.data[k + 1]
        job.sums[row] = even_sum + odd_sum


def sum_rows(const offset_t[::1] indptr, const double[::1] data, double[::1] sums, int threads):
    cdef:
        i64 n_rows = sums.shape[0], n_entries = data.shape[0]
        RowSumJob job
    job.indptr, job.is_int64 = &indptr[0], sizeof(offset_t) == 8
    job.data, job.n_entries, job.sums = &data[0], n_entries, &sums[0]
    parallel_for(_sum_block, &job, n_rows, count_blocks(n_rows, n_rows + n_entries), threads)
