"""Validation of a caller's matrix, which the backups then read in place."""

from libc.float cimport DBL_EPSILON, DBL_MAX
from libc.math cimport INFINITY, fabs, sqrt

from buffers cimport borrow_input
from csr cimport GroupedCSRView, i64, u64, view_grouped_csr
from jacobi cimport multiply_dense_rows
from parallel cimport check_signals, count_blocks, parallel_for
from primitives cimport load_u64

cdef enum:
    CHUNK_ROWS = 16  # Summed together, and still cached when their signs are tested.


cdef struct Job:
    const double* data
    const double* rewards
    const i64* pairs  # NULL for all.
    const double* ones
    i64 n_columns
    char* is_invalid  # One flag per block.


cdef inline bint _is_valid_pair(const double* row, i64 length, double row_sum, double reward) noexcept nogil:
    cdef:
        i64 k
        u64 bits = 0
    for k in range(length):
        bits |= load_u64(row + k)
    return not bits >> 63 and fabs(row_sum - 1) <= (10 + sqrt(length)) * DBL_EPSILON and fabs(reward) <= DBL_MAX


cdef void _validate_dense_block(void* job_pointer, i64 block, i64 start, i64 stop) noexcept nogil:
    cdef:
        Job job = (<Job*>job_pointer)[0]
        double[CHUNK_ROWS] row_sums
        i64 first_pair, pair, n_rows, length = job.n_columns
    while start < stop:
        n_rows = min(stop - start, CHUNK_ROWS) if job.pairs == NULL else 1
        first_pair = start if job.pairs == NULL else job.pairs[start]
        multiply_dense_rows(job.data + first_pair * length, job.ones, length, row_sums, n_rows)
        for pair in range(first_pair, first_pair + n_rows):
            if job.pairs == NULL and job.rewards[pair] == -INFINITY:
                continue
            if not _is_valid_pair(job.data + pair * length, length, row_sums[pair - first_pair], job.rewards[pair]):
                job.is_invalid[block] = True
                return
        start += n_rows


cdef i64 _validate_dense_rows(Job job, i64 n_rows, int threads) except -1:
    cdef:
        i64 column, n_blocks = count_blocks(n_rows, n_rows * job.n_columns // 2)
        bytearray is_invalid = bytearray(n_blocks), ones_buffer = bytearray(job.n_columns * sizeof(double))
        double* ones = <double*><char*>ones_buffer
    for column in range(job.n_columns):
        ones[column] = 1
    job.ones, job.is_invalid = ones, is_invalid
    parallel_for(_validate_dense_block, &job, n_rows, n_blocks, threads)
    return 0 if 1 in is_invalid else job.n_columns // 8 + 13


cdef i64 _validate_sparse_rows(const Job* job, const GroupedCSRView* matrix, i64 n_rows) except -1:
    cdef:
        i64 index, pair, k, start, stop, max_row_nnz = 14, work = 0
        double row_sum
    for index in range(n_rows):
        pair = index if job.pairs == NULL else job.pairs[index]
        start, stop, row_sum = matrix.indptr[pair], matrix.indptr[pair + 1], 0
        if not 0 <= start <= stop <= matrix.n_entries:
            return 0
        for k in range(start, stop):
            if not 0 <= matrix.indices[k] < job.n_columns:
                return 0
            row_sum += job.data[k]
        if job.pairs != NULL or job.rewards[pair] != -INFINITY:
            if not _is_valid_pair(job.data + start, stop - start, row_sum, job.rewards[pair]):
                return 0
        max_row_nnz = max(max_row_nnz, stop - start)
        check_signals(&work, stop - start + 1)
    return max_row_nnz


def validate_rows(rows, rewards, pairs, int threads):
    cdef:
        GroupedCSRView matrix = view_grouped_csr(rows)
        i64 n_rows = matrix.n_pairs if pairs is None else len(pairs)
        Job job = Job(
            matrix.data, <const double*>borrow_input(rewards, sizeof(double)),
            <const i64*>borrow_input(pairs, sizeof(i64)), NULL, matrix.n_states, NULL,
        )
    if matrix.indices == NULL:
        rows.max_row_nnz = _validate_dense_rows(job, n_rows, threads)
    elif matrix.n_rows == matrix.n_pairs and matrix.n_entries == len(rows.indices) == len(rows.data):
        rows.max_row_nnz = _validate_sparse_rows(&job, &matrix, n_rows)
    else:
        return False
    return rows.max_row_nnz > 0
