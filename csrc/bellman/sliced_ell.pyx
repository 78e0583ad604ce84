"""Repeated backups of one model on a copy in sliced ELLPACK format (SELL-8), for AVX2.

A slice is eight consecutive states, one per lane. Its a-th pair vector holds the a-th pair of each state, and the k-th
entry vector of that holds the k-th entry of those pairs. A shorter lane is padded with its last pair, or with its last
entry at probability 0. The index stream lists

    for each slice:          number of pair vectors
    for each pair vector:    rewards, action ids, row vector
    for each row vector:     number of entry vectors
    for each entry vector:   probabilities, base column, offsets from the base column (or CONSECUTIVE)

with each vector of eight as an index into a pool. Repeated vectors are deduplicated, so a grid model takes a few bytes
per state. The last slice overlaps the previous one, so that no lane is empty.

A few stochastic rows among deterministic ones would pad every pair vector. A slice that has at most eight is therefore
stored in gather form, unless its columns are consecutive:

    minus the number of pair vectors
    one row vector with the stochastic rows, whose expectations are written to the slice's entries of a scratch vector
    for each pair vector:    rewards, action ids, eight columns

The scratch vector directly precedes the values in memory, so a negative column refers to an expectation.
"""

from libc.string cimport memcmp, memcpy

from csr cimport GOLDEN_RATIO_64, GroupedCSRView, float_max, get_row_index, i32, i64, u8, u64, view_grouped_csr
from parallel cimport count_blocks, parallel_for
from residual_stats cimport ResidualStats, init_residual_stats, merge_residual_stats


cdef extern from "sliced_ell.h" nogil:
    enum:
        LANES
        CONSECUTIVE

    ctypedef struct SliceBackup:
        const i32* index_stream
        const double* float_pool
        const i32* int_pool
        const double* values
        double* out
        double* scratch
        i32* policy
        double discount
        double round_to_one_threshold
        bint has_residuals
        double min_residual, max_residual, min_value, max_value, nonfinite_flag

    bint has_avx2()
    void backup_slices(SliceBackup* backup, i64 start, i64 stop)


cdef enum:
    POOL_CACHE_SIZE = 2048
    LARGE_BLOCK_WORK = 1048576


cdef struct CacheEntry:
    i32 index  # Of a stored vector, or -1.
    i32 tag  # More bits of its hash, which save a cache miss on most mismatches.


cdef struct VectorPool:
    char* data
    i64 next_index
    CacheEntry[POOL_CACHE_SIZE] cache  # Direct-mapped by hash.


cdef struct SliceOffsets:
    i64 stream
    i64 pool  # Counts pair and entry vectors, each of which appends at most one vector to each pool.


cdef struct SliceContext:
    GroupedCSRView matrix
    const double* rewards
    const i32* actions
    const u8* absorbing_mask  # May be NULL.
    i64 n_slices
    SliceOffsets* offsets
    i32* index_stream
    double* float_pool
    i32* int_pool
    SliceBackup backup
    ResidualStats* block_stats


cdef inline i64 _get_first_state(const SliceContext* context, i64 slice_index) noexcept nogil:
    return min(slice_index * LANES, context.matrix.n_states - LANES)


cdef inline bint _is_absorbing(const SliceContext* context, i64 state) noexcept nogil:
    return context.absorbing_mask != NULL and context.absorbing_mask[state]


cdef inline i64 _count_pair_vectors(const SliceContext* context, i64 first_state) noexcept nogil:
    cdef i64 state, count = 1
    for state in range(first_state, first_state + LANES):
        if not _is_absorbing(context, state):
            count = max(count, context.matrix.state_indptr[state + 1] - context.matrix.state_indptr[state])
    return count


cdef struct RowVector:
    i64[LANES] starts
    i64[LANES] nnz  # 0 stands for a self-loop.
    i64 width


cdef inline i64 _get_pair(const SliceContext* context, i64 state, i64 pair_offset) noexcept nogil:
    cdef const i64* state_indptr = context.matrix.state_indptr
    if _is_absorbing(context, state):
        return state_indptr[state]
    return min(state_indptr[state] + pair_offset, state_indptr[state + 1] - 1)


cdef inline void _set_row(const GroupedCSRView* matrix, RowVector* rows, i64 lane, i64 pair) noexcept nogil:
    cdef i64 row = get_row_index(matrix, pair)
    rows.starts[lane], rows.nnz[lane] = matrix.indptr[row], matrix.indptr[row + 1] - matrix.indptr[row]
    rows.width = max(rows.width, rows.nnz[lane])


cdef inline void _load_rows(
    const SliceContext* context, i64 first_state, i64 pair_offset, RowVector* rows
) noexcept nogil:
    cdef i64 lane
    rows.width = 1
    for lane in range(LANES):
        if _is_absorbing(context, first_state + lane):
            rows.nnz[lane] = 0
        else:
            _set_row(&context.matrix, rows, lane, _get_pair(context, first_state + lane, pair_offset))


cdef inline i32 _get_first_column(const GroupedCSRView* matrix, i64 pair) noexcept nogil:
    return matrix.indices[matrix.indptr[get_row_index(matrix, pair)]]


cdef inline bint _has_consecutive_columns(const GroupedCSRView* matrix, const i64* pairs) noexcept nogil:
    cdef i64 lane
    for lane in range(1, LANES):
        if _get_first_column(matrix, pairs[lane]) != _get_first_column(matrix, pairs[0]) + lane:
            return False
    return True


cdef inline bint _load_stochastic_rows(
    const SliceContext* context, i64 first_state, i64* pairs, RowVector* rows
) noexcept nogil:
    """Return whether the slice takes the gather form. If so, write its stochastic pairs, padded with -1, and rows."""
    cdef:
        const GroupedCSRView* matrix = &context.matrix
        const i64* state_indptr = matrix.state_indptr + first_state
        i64 lane, pair, row, count = 0
    if _has_consecutive_columns(matrix, state_indptr):
        return False
    for pair in range(state_indptr[0], state_indptr[LANES]):
        row, pairs[count] = get_row_index(matrix, pair), pair
        count += (matrix.data[matrix.indptr[row]] != 1) | (matrix.indptr[row + 1] - matrix.indptr[row] > 1)
        if count > LANES:
            return False
    rows.width = 0
    for lane in range(count):
        _set_row(matrix, rows, lane, pairs[lane])
    for lane in range(count, LANES):
        pairs[lane], rows.nnz[lane] = -1, 0
    return True


cdef void _compute_slice_lengths(void* raw_context, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        SliceContext* context = <SliceContext*>raw_context
        RowVector rows
        i64[LANES + 1] stochastic_pairs
        i64 slice_index, first_state, n_pair_vectors, pair_offset, n_vectors
    for slice_index in range(start, stop):
        first_state = _get_first_state(context, slice_index)
        n_vectors = n_pair_vectors = _count_pair_vectors(context, first_state)
        if _load_stochastic_rows(context, first_state, stochastic_pairs, &rows):
            context.offsets[slice_index + 1] = SliceOffsets(
                2 + 3 * rows.width + (2 + LANES) * n_pair_vectors, rows.width + n_pair_vectors
            )
            continue
        for pair_offset in range(n_pair_vectors):
            _load_rows(context, first_state, pair_offset, &rows)
            n_vectors += rows.width
        context.offsets[slice_index + 1] = SliceOffsets(1 + 3 * n_vectors, n_vectors)


cdef inline i32 _intern_vector(VectorPool* pool, const void* vector, size_t n_bytes) noexcept nogil:
    """Return the index of the vector in the pool, appending it on a cache miss."""
    cdef:
        u64 word, digest = 0
        size_t k
        CacheEntry* entry
        i32 tag
    for k in range(n_bytes // 8):
        memcpy(&word, <const char*>vector + 8 * k, 8)
        digest += (word ^ (word >> 32)) * (GOLDEN_RATIO_64 * (2 * k + 1))
    entry, tag = &pool.cache[(digest >> 40) % POOL_CACHE_SIZE], <i32>(digest >> 8)
    if entry.tag != tag or entry.index < 0 or memcmp(pool.data + entry.index * n_bytes, vector, n_bytes):
        memcpy(pool.data + pool.next_index * n_bytes, vector, n_bytes)
        entry[0] = CacheEntry(<i32>pool.next_index, tag)
        pool.next_index += 1
    return entry.index


cdef struct SliceWriter:
    VectorPool float_pool
    VectorPool int_pool
    i32* cursor  # Into the index stream.


cdef inline void _append_index(SliceWriter* writer, i64 index) noexcept nogil:
    writer.cursor[0] = <i32>index
    writer.cursor += 1


cdef inline void _write_pair_header(const SliceContext* context, const i64* pairs, SliceWriter* writer) noexcept nogil:
    cdef:
        double[LANES] rewards
        i32[LANES] actions
        i64[LANES] action_lanes = [0, 1, 4, 5, 2, 3, 6, 7]  # The order in which the backup selects them.
        i64 lane
    for lane in range(LANES):
        rewards[lane], actions[lane] = context.rewards[pairs[lane]], context.actions[pairs[action_lanes[lane]]]
    _append_index(writer, _intern_vector(&writer.float_pool, rewards, sizeof(rewards)))
    _append_index(writer, _intern_vector(&writer.int_pool, actions, sizeof(actions)))


cdef inline void _write_row_vector(
    const SliceContext* context, const RowVector* rows, i64 first_state, SliceWriter* writer
) noexcept nogil:
    cdef:
        double[LANES] probabilities
        i32[LANES] columns
        i64 lane, entry_offset, k
        i32 base_column
        bint is_consecutive
    _append_index(writer, rows.width)
    for entry_offset in range(rows.width):
        for lane in range(LANES):
            if rows.nnz[lane]:
                k = rows.starts[lane] + min(entry_offset, rows.nnz[lane] - 1)
                probabilities[lane] = context.matrix.data[k] * (entry_offset < rows.nnz[lane])
                columns[lane] = context.matrix.indices[k]
            else:
                probabilities[lane], columns[lane] = entry_offset == 0, <i32>(first_state + lane)
        base_column, is_consecutive = columns[0], True
        for lane in range(LANES):
            columns[lane] -= base_column
            is_consecutive &= columns[lane] == lane
        _append_index(writer, _intern_vector(&writer.float_pool, probabilities, sizeof(probabilities)))
        _append_index(writer, base_column)
        _append_index(
            writer, CONSECUTIVE if is_consecutive else _intern_vector(&writer.int_pool, columns, sizeof(columns))
        )


cdef inline void _write_columns(
    const SliceContext* context, const i64* pairs, const i64* stochastic_pairs, i64 first_state, SliceWriter* writer
) noexcept nogil:
    cdef i64 lane, k, column
    for lane in range(LANES):
        column = _get_first_column(&context.matrix, pairs[lane])
        for k in range(LANES):
            column = first_state + k - context.matrix.n_states if stochastic_pairs[k] == pairs[lane] else column
        _append_index(writer, first_state + lane if _is_absorbing(context, first_state + lane) else column)


cdef void _pack_block(void* raw_context, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        SliceContext* context = <SliceContext*>raw_context
        SliceWriter writer
        RowVector rows
        i64[LANES] pairs
        i64[LANES + 1] stochastic_pairs
        i64 k, slice_index, first_state, pair_offset, n_pair_vectors
        bint is_gather_form
    writer.cursor = context.index_stream + context.offsets[start].stream
    writer.float_pool.data, writer.int_pool.data = <char*>context.float_pool, <char*>context.int_pool
    writer.float_pool.next_index = writer.int_pool.next_index = context.offsets[start].pool
    for k in range(POOL_CACHE_SIZE):
        writer.float_pool.cache[k] = writer.int_pool.cache[k] = CacheEntry(-1, 0)
    for slice_index in range(start, stop):
        first_state = _get_first_state(context, slice_index)
        n_pair_vectors = _count_pair_vectors(context, first_state)
        is_gather_form = _load_stochastic_rows(context, first_state, stochastic_pairs, &rows)
        _append_index(&writer, -n_pair_vectors if is_gather_form else n_pair_vectors)
        if is_gather_form:
            _write_row_vector(context, &rows, first_state, &writer)
        for pair_offset in range(n_pair_vectors):
            for k in range(LANES):
                pairs[k] = _get_pair(context, first_state + k, pair_offset)
            _write_pair_header(context, pairs, &writer)
            if is_gather_form:
                _write_columns(context, pairs, stochastic_pairs, first_state, &writer)
            else:
                _load_rows(context, first_state, pair_offset, &rows)
                _write_row_vector(context, &rows, first_state, &writer)


cdef void _backup_block(void* raw_context, i64 block, i64 start, i64 stop) noexcept nogil:
    """The last block also backs up the overlapping slice, so that no two threads write the same state."""
    cdef:
        SliceContext* context = <SliceContext*>raw_context
        SliceBackup backup = context.backup
        i64 n_states = context.matrix.n_states
    backup.index_stream = context.index_stream + context.offsets[start].stream
    backup_slices(&backup, start * LANES, stop * LANES)
    if stop == n_states // LANES and stop < context.n_slices:
        backup_slices(&backup, n_states - LANES, n_states)
    context.block_stats[block] = ResidualStats(
        backup.min_residual, backup.max_residual, backup.min_value, backup.max_value, backup.nonfinite_flag, 0
    )


def is_supported(i64 n_states):
    return n_states >= LANES and has_avx2()


cdef class SlicedEll:
    cdef:
        SliceContext context
        int threads
        list references  # Keeps alive the buffers that `context` points into.
        readonly i64 stream_length, vector_count

    def __init__(
        self, csr, const double[::1] rewards, const i32[::1] actions, const u8[::1] absorbing_mask, int threads
    ):
        cdef:
            SliceContext* context = &self.context
            i64 slice_index, n_blocks
            bytearray offsets_buffer
        context.matrix, context.rewards, context.actions = view_grouped_csr(csr), &rewards[0], &actions[0]
        if absorbing_mask is not None:
            context.absorbing_mask = &absorbing_mask[0]
        context.n_slices = (context.matrix.n_states + LANES - 1) // LANES
        offsets_buffer = bytearray((context.n_slices + 1) * sizeof(SliceOffsets))
        context.offsets = <SliceOffsets*><char*>offsets_buffer
        self.threads = threads
        self.references = [csr, rewards, actions, absorbing_mask, offsets_buffer]
        n_blocks = count_blocks(context.n_slices, 2 * context.matrix.n_pairs)
        parallel_for(_compute_slice_lengths, context, context.n_slices, n_blocks, threads)
        for slice_index in range(context.n_slices):
            context.offsets[slice_index + 1].stream += context.offsets[slice_index].stream
            context.offsets[slice_index + 1].pool += context.offsets[slice_index].pool
        self.stream_length = context.offsets[context.n_slices].stream
        self.vector_count = context.offsets[context.n_slices].pool

    cdef i64 _count_large_blocks(self, i64 n_slices) noexcept:
        """Few blocks mean little work stealing, so each thread's range stays in its cache between steps."""
        cdef i64 work = 3 * self.stream_length
        return min(count_blocks(n_slices, work), self.threads * (1 + work // (self.threads * LARGE_BLOCK_WORK)))

    def pack_slices(self, i32[::1] index_stream, double[::1] float_pool, i32[::1] int_pool):
        cdef:
            SliceContext* context = &self.context
            i64 n_blocks = self._count_large_blocks(context.n_slices)
        self.references += [index_stream, float_pool, int_pool]
        context.index_stream, context.float_pool, context.int_pool = &index_stream[0], &float_pool[0], &int_pool[0]
        parallel_for(_pack_block, context, context.n_slices, n_blocks, self.threads, LARGE_BLOCK_WORK)

    def run_backups(
        self, double discount, double round_to_one_threshold, double[:, ::1] values, i32[:, ::1] policy, i64 time,
        i64 n_steps,
    ):
        cdef:
            SliceContext* context = &self.context
            i64 step, n_disjoint_slices = context.matrix.n_states // LANES
            i64 n_blocks = self._count_large_blocks(n_disjoint_slices)
            bytearray stats_buffer = bytearray(n_blocks * sizeof(ResidualStats))
            ResidualStats initial = init_residual_stats()
            double min_value, max_value, max_abs_value = 0
        context.block_stats = <ResidualStats*><char*>stats_buffer
        context.backup = SliceBackup(
            NULL, context.float_pool, context.int_pool, NULL, NULL, NULL, NULL, discount, round_to_one_threshold,
            False,
            initial.min_residual, initial.max_residual, initial.min_value, initial.max_value, initial.nonfinite_flag,
        )
        for step in range(time - 1, time - 1 - n_steps, -1):
            context.backup.values = &values[(step + 1) % values.shape[0], 0]
            context.backup.scratch = <double*>context.backup.values - values.shape[1]
            context.backup.has_residuals = step == time - n_steps
            context.backup.out = &values[step % values.shape[0], 0]
            context.backup.policy = &policy[step % policy.shape[0], 0]
            parallel_for(_backup_block, context, n_disjoint_slices, n_blocks, self.threads, LARGE_BLOCK_WORK)
            stats = merge_residual_stats(context.block_stats, n_blocks)
            min_value, max_value = stats[2], stats[3]
            max_abs_value = float_max(max_abs_value, float_max(max_value, -min_value))
        return stats, max_abs_value
