"""Validate, canonicalize and copy the input rows in one parallel pass."""

from buffers cimport borrow_input, borrow_output
from csr cimport i32, i64, prefetch, u64
from dense cimport compress_row, count_nonzero, find_next_nonzero
from libc.float cimport DBL_MAX
from libc.math cimport fabs
from libc.stdint cimport uint32_t
from libc.string cimport memmove
from parallel cimport get_block_start, count_blocks, check_signals, parallel_for
from primitives cimport get_bits, load_u64
from source cimport RawCSRView, RawRow, RowSourceView, get_raw_row, is_contiguous_csr, view_row_source

ctypedef fused Column:
    i32
    i64

cdef enum:
    CHUNK_ROWS = 64  # Short rows that are copied and validated together.
    MAX_CHUNK_ENTRIES = 2048  # A fixed-point sum of fewer than 4096 probabilities cannot overflow.
    PREFETCH_ENTRIES = 256


cdef struct Block:
    i64 offset  # Index of its first entry in the output.
    i64 n_entries
    i64 max_row_nnz
    i64 invalid_row  # The first invalid row, or -1.


cdef struct Job:
    RowSourceView source
    Block* blocks
    double row_sum_tolerance
    i64* indptr  # For a dense source, entry row + 1 first holds the row's first nonzero column and its nonzero count.
    i32* indices
    double* data


# Row sums are tested in fixed point, in units of ε = 2⁻⁵². That rounds each term by at most ε/2, as a floating-point
# sum does, but integer addition is associative: it vectorises, and every path accepts the same rows.
cdef inline u64 _convert_to_fixed_point(double probability) noexcept nogil:
    return get_bits(1 + probability) - get_bits(1)


cdef inline u64 _flag_invalid_probability(const double* probability) noexcept nogil:
    """The top bit is set unless 0 < probability <= 1."""
    return (load_u64(probability) - 1) | (get_bits(1) - load_u64(probability))


cdef inline u64 _flag_invalid_sum(u64 fixed_point_sum, i64 length) noexcept nogil:
    """The top bit is set unless the sum is within `length` · ε of 1."""
    cdef u64 deviation = fixed_point_sum - (<u64>1 << 52)
    return (<u64>length - deviation) | (<u64>length + deviation)


cdef inline bint _copy_probabilities(const double* probabilities, i64 length, double* data) noexcept nogil:
    """Return whether all are positive and sum to 1 within `length` · ε. `data` may be `probabilities`."""
    cdef:
        i64 k
        u64 term, total = 0, coarse_total = 0, flags = 0
    for k in range(length):
        term = _convert_to_fixed_point(probabilities[k])
        flags |= _flag_invalid_probability(probabilities + k)
        data[k] = probabilities[k]
        total += term
        coarse_total += term >> 20  # Detects an overflow of `total`.
    return not (flags | _flag_invalid_sum(total, length)) >> 63 and coarse_total < <u64>1 << 33


cdef inline i64 _copy_columns(const Column* columns, i64 length, i64 n_columns, i32* indices) noexcept nogil:
    """Return the number of columns that do not exceed their predecessor, or -1 if any is out of range."""
    cdef:
        i64 k
        Column flags = 0, max_column = <Column>(n_columns - 1)
        uint32_t descent_count = 0
    for k in range(length):
        indices[k] = <i32>columns[k]
        flags |= columns[k] | <Column>(<u64>max_column - <u64>columns[k])
    for k in range(1, length):
        descent_count += <i32>columns[k] <= <i32>columns[k - 1]
    return -1 if flags < 0 else <i64>descent_count


cdef inline bint _count_contiguous_entries(
    const Column* indptr, i64 n_entries, i64 start, i64 stop, Block* block
) noexcept nogil:
    """Return False if a row is empty or malformed."""
    cdef:
        i64 row
        Column max_row_nnz = 0, is_invalid = 0
    for row in range(start, stop):
        is_invalid |= indptr[row + 1] <= indptr[row]
        max_row_nnz = max(max_row_nnz, <Column>(<u64>indptr[row + 1] - <u64>indptr[row]))
    if is_invalid or indptr[start] < 0 or indptr[stop] > n_entries:
        return False
    block.n_entries, block.max_row_nnz = indptr[stop] - indptr[start], max_row_nnz
    return True


cdef void _count_block_entries(void* job_pointer, i64 block, i64 start, i64 stop) noexcept nogil:
    cdef:
        Job* job = <Job*>job_pointer
        RowSourceView source = job.source
        const RawCSRView* matrix = source.matrices
        i64 row, length, first_column, total = 0, max_row_nnz = 0
        RawRow raw_row
    job.blocks[block].invalid_row = -1
    if is_contiguous_csr(&source) and (
        _count_contiguous_entries(<const i32*>matrix.indptr, matrix.n_entries, start, stop, job.blocks + block)
        if source.index_itemsize == 4 else
        _count_contiguous_entries(<const i64*>matrix.indptr, matrix.n_entries, start, stop, job.blocks + block)
    ):
        return
    for row in range(start, stop):
        raw_row = get_raw_row(&source, row)
        length = raw_row.length
        if source.index_itemsize == 0:
            first_column = find_next_nonzero(raw_row.data, 0, length)
            length = count_nonzero(raw_row.data + first_column, length - first_column)
            job.indptr[row + 1] = first_column << 32 | length
        if length <= 0:
            job.blocks[block].invalid_row = row
            return
        total += length
        max_row_nnz = max(max_row_nnz, length)
    job.blocks[block].n_entries = total
    job.blocks[block].max_row_nnz = max_row_nnz


cdef void _sort_row(i32* indices, double* data, i64 length) noexcept nogil:
    """Shell sort by column: insertion sort on short rows, and no extra memory on long ones."""
    cdef:
        i64 k, insert_index, gap = 1
        i32 column
        double probability
    while gap < length // 16:
        gap = gap * 9 // 4 + 1
    while gap > 0:
        for k in range(gap, length):
            column, probability, insert_index = indices[k], data[k], k
            while insert_index >= gap and indices[insert_index - gap] > column:
                indices[insert_index], data[insert_index] = indices[insert_index - gap], data[insert_index - gap]
                insert_index -= gap
            indices[insert_index], data[insert_index] = column, probability
        gap = gap * 4 // 9


cdef i64 _canonicalize_row(i32* indices, double* data, i64 length) noexcept nogil:
    """Sort, sum duplicates and drop zeros. Return the new length, or 0 if a probability is negative or NaN."""
    cdef i64 k, new_length = 0
    _sort_row(indices, data, length)
    for k in range(length):
        if not data[k] >= 0:
            return 0
        if new_length and indices[new_length - 1] == indices[k]:
            data[new_length - 1] += data[k]
        elif data[k] > 0:
            indices[new_length], data[new_length] = indices[k], data[k]
            new_length += 1
    return new_length


cdef double _compute_kahan_sum(const double* data, i64 length) noexcept nogil:
    cdef:
        double total = 0, compensation = 0, term, previous
        i64 k
    for k in range(length):
        term = data[k] - compensation
        previous = total
        total += term
        compensation = (total - previous) - term
    return total


cdef i64 _repair_row(i32* indices, double* data, i64 length, double row_sum_tolerance) noexcept nogil:
    """Canonicalize and rescale a copied row. Return its new length, or 0 if it is invalid."""
    cdef:
        i64 k
        double total
    length = _canonicalize_row(indices, data, length)
    # A sum within its rounding error of 1 is not rescaled, so the copy is idempotent.
    if _copy_probabilities(data, length, data):
        return length
    total = _compute_kahan_sum(data, length)
    if not (0 < total <= DBL_MAX and fabs(total - 1) <= row_sum_tolerance):
        return 0
    for k in range(length):
        data[k] /= total
    return _canonicalize_row(indices, data, length) if total > 1 else length  # The division may have underflowed.


cdef inline i64 _copy_sparse_row(
    const Job* job, const Column* columns, const double* probabilities, i64 length, i64 offset
) noexcept nogil:
    """Return the length of the copy, or 0 if the row is invalid."""
    cdef i64 descent_count = _copy_columns(columns, length, job.source.n_columns, job.indices + offset)
    if descent_count < 0:
        return 0
    if _copy_probabilities(probabilities, length, job.data + offset) and descent_count == 0:
        return length
    return _repair_row(job.indices + offset, job.data + offset, length, job.row_sum_tolerance)


cdef inline i64 _copy_dense_row(const Job* job, const double* entries, i64 row, i64 offset) noexcept nogil:
    """Return the length of the copy, or 0 if the row is invalid."""
    cdef:
        i32 k, first_column = <i32>(job.indptr[row + 1] >> 32), length = <i32>job.indptr[row + 1]
        i32* indices = job.indices + offset
        double* data = job.data + offset
    if _copy_probabilities(entries + first_column, length, data):  # The nonzeros are contiguous.
        for k in range(length):
            indices[k] = first_column + k
        return length
    compress_row(entries, first_column, job.source.n_columns, length, indices, data)
    if _copy_probabilities(data, length, data):
        return length
    return _repair_row(indices, data, length, job.row_sum_tolerance)


cdef inline bint _copy_chunk(const Job* job, const Column* indptr, i64 start, i64 stop, i64 offset) noexcept nogil:
    """Copy contiguous rows with no branch on their lengths. Return False if they are long or any needs repair."""
    cdef:
        i64 k, row, begin, end = 0, first_entry = indptr[start], n_entries = indptr[stop] - first_entry, descent_count
        const Column* columns = <const Column*>job.source.matrices.indices + first_entry
        const double* probabilities = <const double*>job.source.matrices.data + first_entry
        double* data = job.data + offset
        i64* output_indptr = job.indptr
        u64[MAX_CHUNK_ENTRIES + 1] prefix_sums
        u64 total = 0, flags = 0
    if n_entries > MAX_CHUNK_ENTRIES:
        return False
    descent_count = _copy_columns(columns, n_entries, job.source.n_columns, job.indices + offset)
    for k in range(n_entries):
        prefix_sums[k + 1] = _convert_to_fixed_point(probabilities[k])
        flags |= _flag_invalid_probability(probabilities + k)
        data[k] = probabilities[k]
    prefix_sums[0] = 0
    for k in range(1, n_entries + 1):
        prefetch(probabilities + n_entries + k)
        total += prefix_sums[k]
        prefix_sums[k] = total
    for row in range(start, stop):
        begin, end = end, indptr[row + 1] - first_entry
        flags |= _flag_invalid_sum(prefix_sums[end] - prefix_sums[begin], end - begin)
        output_indptr[row + 1] = offset + end
        if begin:  # All rows are sorted if every descent is at the start of a row.
            descent_count -= columns[begin] <= columns[begin - 1]
    return descent_count == 0 and not flags >> 63


cdef i64 _copy_rows_singly(const Job* shared_job, Block* block, i64 start, i64 stop, i64 end) noexcept nogil:
    """Append the rows at offset `end`. Return the new end, or -1 if a row is invalid."""
    cdef:
        Job job = shared_job[0]
        i64 row, length
        RawRow raw_row
    for row in range(start, stop):
        raw_row = get_raw_row(&job.source, row)
        prefetch(raw_row.data + PREFETCH_ENTRIES)
        prefetch(raw_row.indices + PREFETCH_ENTRIES * job.source.index_itemsize)
        if job.source.index_itemsize == 4:
            length = _copy_sparse_row(&job, <const i32*>raw_row.indices, raw_row.data, raw_row.length, end)
        elif job.source.index_itemsize == 8:
            length = _copy_sparse_row(&job, <const i64*>raw_row.indices, raw_row.data, raw_row.length, end)
        else:
            length = _copy_dense_row(&job, raw_row.data, row, end)
        if length == 0:
            block.invalid_row = row
            return -1
        end += length
        job.indptr[row + 1] = end
    return end


cdef void _copy_block(void* job_pointer, i64 block, i64 start, i64 stop) noexcept nogil:
    cdef:
        const Job* job = <Job*>job_pointer
        i64 indptr = job.source.matrices.indptr, chunk_stop, end = job.blocks[block].offset
    while start < stop and end >= 0:
        chunk_stop = min(start + CHUNK_ROWS, stop)
        if is_contiguous_csr(&job.source) and (
            _copy_chunk(job, <const i32*>indptr, start, chunk_stop, end)
            if job.source.index_itemsize == 4 else
            _copy_chunk(job, <const i64*>indptr, start, chunk_stop, end)
        ):
            end = job.indptr[chunk_stop]
        else:
            end = _copy_rows_singly(job, job.blocks + block, start, chunk_stop, end)
        start = chunk_stop
    job.blocks[block].n_entries = end - job.blocks[block].offset


cdef i64 _compact_blocks(Job* job, i64 n_blocks) except -1 nogil:
    """Remove the gaps that shortened rows left between blocks, and return the number of entries."""
    cdef:
        i64 block, row, gap, end = 0, work = 0, n_rows = job.source.n_rows
        Block* block_info
    for block in range(n_blocks):
        block_info = job.blocks + block
        gap = block_info.offset - end
        if gap:
            memmove(job.indices + end, job.indices + block_info.offset, block_info.n_entries * sizeof(i32))
            memmove(job.data + end, job.data + block_info.offset, block_info.n_entries * sizeof(double))
            for row in range(get_block_start(block, n_rows, n_blocks), get_block_start(block + 1, n_rows, n_blocks)):
                job.indptr[row + 1] -= gap
            check_signals(&work, block_info.n_entries)
        end += block_info.n_entries
    return end


cdef int _raise_for_invalid_row(const Block* blocks, i64 n_blocks, create_error) except -1:
    cdef i64 block
    for block in range(n_blocks):
        if blocks[block].invalid_row >= 0:
            raise create_error(blocks[block].invalid_row)
    return 0


def pack_array_addresses(matrices, i64 index_itemsize):
    cdef:
        bytearray addresses = bytearray(len(matrices) * sizeof(RawCSRView))
        RawCSRView* entry = <RawCSRView*><char*>addresses
    for matrix in matrices:
        entry.data, entry.n_entries = <i64>borrow_input(matrix.data, sizeof(double)), matrix.data.size
        if index_itemsize:
            entry.indptr = <i64>borrow_input(matrix.indptr, index_itemsize)
            entry.indices = <i64>borrow_input(matrix.indices, index_itemsize)
        entry += 1
    return addresses


def copy_rows(source, double row_sum_tolerance, indptr, allocate, create_error, int threads):
    cdef:
        Job job
        i64 block, n_entries = 0, max_row_nnz = 0
        i64 n_blocks = count_blocks(source.n_rows, source.work)
        bytearray blocks = bytearray(n_blocks * sizeof(Block))
    job.source, job.row_sum_tolerance = view_row_source(source), row_sum_tolerance
    job.blocks = <Block*><char*>blocks
    job.indptr = <i64*>borrow_output(indptr, sizeof(i64))
    job.indptr[0] = 0

    parallel_for(_count_block_entries, &job, job.source.n_rows, n_blocks, threads)
    _raise_for_invalid_row(job.blocks, n_blocks, create_error)
    for block in range(n_blocks):
        job.blocks[block].offset = n_entries
        n_entries += job.blocks[block].n_entries
        max_row_nnz = max(max_row_nnz, job.blocks[block].max_row_nnz)

    indices, data = allocate(n_entries)
    job.indices, job.data = <i32*>borrow_output(indices, sizeof(i32)), <double*>borrow_output(data, sizeof(double))
    parallel_for(_copy_block, &job, job.source.n_rows, n_blocks, threads)
    _raise_for_invalid_row(job.blocks, n_blocks, create_error)
    with nogil:
        n_entries = _compact_blocks(&job, n_blocks)
    return indices[:n_entries], data[:n_entries], max_row_nnz
