"""Gather the rows of selected pairs, or form weighted sums of them, with optional column remapping."""

from csr cimport GroupedCSRView, i32, i64, view_grouped_csr, prefetch_pairs, get_row_index, sum_pair_nnz
from parallel cimport count_blocks, check_signals, parallel_for


cdef struct Job:
    GroupedCSRView matrix
    const i64* pairs
    const i32* column_map  # NULL keeps the columns.
    i64* block_offsets  # Index of each block's first output entry.
    i64* indptr
    i32* indices
    double* data


cdef void _count_block_entries(void* job_pointer, i64 block, i64 start, i64 stop) noexcept nogil:
    cdef Job* job = <Job*>job_pointer
    job.block_offsets[block + 1] = sum_pair_nnz(&job.matrix, job.pairs, start, stop)


cdef void _copy_block(void* job_pointer, i64 block, i64 start, i64 stop) noexcept nogil:
    cdef:
        Job job = (<Job*>job_pointer)[0]
        i64 k, row, entry, end = job.block_offsets[block]
        i32 column
    for k in range(start, stop):
        prefetch_pairs(&job.matrix, job.pairs, k, stop)
        row = get_row_index(&job.matrix, job.pairs[k])
        for entry in range(job.matrix.indptr[row], job.matrix.indptr[row + 1]):
            column = job.matrix.indices[entry]
            job.indices[end] = column if job.column_map == NULL else job.column_map[column]
            job.data[end] = job.matrix.data[entry]
            end += 1
        job.indptr[k + 1] = end


def gather_rows(csr, const i64[::1] pairs, const i32[::1] column_map, allocate, int threads):
    cdef:
        GroupedCSRView matrix = view_grouped_csr(csr)
        i64 block, n_selected = pairs.shape[0]
        i64 n_blocks = count_blocks(n_selected, n_selected * (2 + matrix.n_entries // max(1, matrix.n_rows)))
        bytearray block_offsets = bytearray((n_blocks + 1) * sizeof(i64))
        Job job = Job(matrix, NULL, NULL, <i64*><char*>block_offsets, NULL, NULL, NULL)
        i64[::1] indptr
        i32[::1] indices
        double[::1] data
    if n_selected:
        job.pairs = &pairs[0]
    if column_map is not None:
        job.column_map = &column_map[0]
    parallel_for(_count_block_entries, &job, n_selected, n_blocks, threads)
    for block in range(n_blocks):
        job.block_offsets[block + 1] += job.block_offsets[block]
    arrays = allocate(n_selected, job.block_offsets[n_blocks])
    indptr, indices, data = arrays
    indptr[0] = 0
    if indices.shape[0]:
        job.indices, job.data = &indices[0], &data[0]
    job.indptr = &indptr[0]
    parallel_for(_copy_block, &job, n_selected, n_blocks, threads)
    return arrays


def combine_rows(
    csr, const i64[::1] pairs, const i64[::1] group_indptr, const double[::1] weights, const i32[::1] column_map,
    i64[::1] entry_of_column, allocate,
):
    cdef:
        GroupedCSRView matrix = view_grouped_csr(csr)
        i64 group, group_nnz, member, row, k, end = 0, work = 0, n_groups = group_indptr.shape[0] - 1
        i32 column
        bint has_column_map = column_map is not None
        i64[::1] indptr
        i32[::1] indices
        double[::1] data
    with nogil:
        for group in range(n_groups):
            group_nnz = sum_pair_nnz(&matrix, &pairs[0], group_indptr[group], group_indptr[group + 1])
            end += min(group_nnz, entry_of_column.shape[0])
            check_signals(&work, group_indptr[group + 1] - group_indptr[group])
    arrays = allocate(n_groups, end)
    indptr, indices, data = arrays
    with nogil:
        entry_of_column[:] = -1
        indptr[0] = end = 0
        for group in range(n_groups):
            for member in range(group_indptr[group], group_indptr[group + 1]):
                row = get_row_index(&matrix, pairs[member])
                for k in range(matrix.indptr[row], matrix.indptr[row + 1]):
                    column = column_map[matrix.indices[k]] if has_column_map else matrix.indices[k]
                    if entry_of_column[column] < indptr[group]:  # Not yet in this group's row.
                        entry_of_column[column] = end
                        indices[end], data[end] = column, 0
                        end += 1
                    data[entry_of_column[column]] += weights[member] * matrix.data[k]
                check_signals(&work, matrix.indptr[row + 1] - matrix.indptr[row])
            indptr[group + 1] = end
    return arrays[0], arrays[1][:end], arrays[2][:end]


def list_pairs(const i64[::1] state_indptr, const i32[::1] states, i64[::1] new_state_indptr, allocate):
    cdef:
        i64 k, pair, n_pairs = 0, work = 0
        i64[::1] pairs
    with nogil:
        new_state_indptr[0] = 0
        for k in range(states.shape[0]):
            n_pairs += state_indptr[states[k] + 1] - state_indptr[states[k]]
            new_state_indptr[k + 1] = n_pairs
            check_signals(&work, 1)
    result = allocate(n_pairs)
    pairs = result
    with nogil:
        for k in range(states.shape[0]):
            for pair in range(new_state_indptr[k], new_state_indptr[k + 1]):
                pairs[pair] = state_indptr[states[k]] + pair - new_state_indptr[k]
            check_signals(&work, new_state_indptr[k + 1] - new_state_indptr[k])
    return result
