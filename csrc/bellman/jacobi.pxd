# Parallel Jacobi backups: the Bellman operator applied to all states at once.
from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport INFINITY, fabs
from libc.string cimport memset

from bellman_row cimport ActionMax, compute_q_value, init_action_max, update_action_max
from buffers cimport borrow_input
from csr cimport (
    STREAM_PREFETCH_ENTRIES, GroupedCSRView, compute_row_dot, float_max, get_row_index, i64, prefetch, prefetch_pairs,
    prefetch_row, prefetch_stream, view_grouped_csr,
)
from parallel cimport BlockFunction, count_blocks, parallel_for
from residual_stats cimport ResidualStats, init_residual_stats, reduce_residual_stats, update_residual_stats


cdef extern from "dense_dot.h" nogil:
    double compute_dense_dot(const double* row, const double* x, i64 length)
    void multiply_dense_rows(const double* rows, const double* x, i64 length, double* out, i64 n_rows)


cdef struct BackupContext:
    GroupedCSRView matrix  # `indices` is NULL if every row is full.
    bint has_long_rows  # They are also sorted, and distributions unless `max_row_nnz` is infinite.
    bint has_full_rows  # They are long, and have every state as a column.
    double max_row_nnz
    int threads
    const double* rewards
    double discount
    const double* values
    double* row_values  # discount · P·values for each deduplicated row.
    double* out
    i64* policy_pairs
    ResidualStats* block_stats
    double* action_gaps  # Per state: the cumulative_span up to which its selected pair provably stays greedy.
    double cumulative_span
    # With long rows: no pair's computed expectation exceeds its offset plus `cumulative_increase`.
    double* expectation_offsets  # NULL for zeros.
    double cumulative_increase


cdef enum:
    TILE_PAIRS = 8
    PRUNING_SAMPLE_STATES = 4
    CHUNK_PAIRS = 512  # Dense rows whose expectations are computed together.
    # Mean lengths from which the tests for pruning and consecutive columns cost under a fifth of reading a row.
    MIN_LONG_ROW_NNZ = 48
    MIN_FULL_ROW_NNZ = 10  # If the rows are mostly full, and so probably consecutive and cached.


# Where the continuation value of a pair comes from. Always a literal, so each kernel is specialised for one.
cdef enum Continuation:
    ROW_DOT
    LONG_ROW_DOT
    ROW_LOOKUP
    ZERO


cdef inline double compute_long_row_dot(const GroupedCSRView* matrix, i64 row, const double* x) noexcept nogil:
    """A sorted row whose first and last columns are as far apart as its entries has consecutive columns."""
    cdef i64 start = matrix.indptr[row], length = matrix.indptr[row + 1] - start
    if matrix.indices != NULL:
        if matrix.indices[start + length - 1] - matrix.indices[start] != length - 1:
            prefetch_stream(matrix, row, STREAM_PREFETCH_ENTRIES)
            return compute_row_dot(matrix, row, x)
        x += matrix.indices[start]
    return compute_dense_dot(matrix.data + start, x, length)


cdef inline double _compute_expectation(const BackupContext* context, i64 row) noexcept nogil:
    if context.has_long_rows:
        return compute_long_row_dot(&context.matrix, row, context.values)
    return compute_row_dot(&context.matrix, row, context.values)


cdef inline double _evaluate_pair(const BackupContext* context, i64 pair, Continuation continuation) noexcept nogil:
    if continuation == ROW_DOT:
        return compute_q_value(&context.matrix, pair, context.rewards[pair], context.discount, context.values)
    if continuation == LONG_ROW_DOT:
        return context.rewards[pair] + context.discount * compute_long_row_dot(&context.matrix, pair, context.values)
    if continuation == ROW_LOOKUP:
        return context.rewards[pair] + context.row_values[context.matrix.row_of_pair[pair]]
    return context.rewards[pair]


cdef inline double _maximize_two(const BackupContext* context, i64 pair, Continuation continuation) noexcept nogil:
    return float_max(_evaluate_pair(context, pair, continuation), _evaluate_pair(context, pair + 1, continuation))


cdef inline i64 _find_best_tile(
    const BackupContext* context, i64 start, i64 stop, Continuation continuation
) noexcept nogil:
    """Return the start of the first tile that contains the maximum. A tile is reduced as a tree, for lower latency."""
    cdef:
        ActionMax maximum = init_action_max(start, -INFINITY)
        i64 tile
        double tile_max
    while start < stop:
        tile = min(start, stop - TILE_PAIRS)
        tile_max = float_max(
            float_max(_maximize_two(context, tile, continuation), _maximize_two(context, tile + 2, continuation)),
            float_max(_maximize_two(context, tile + 4, continuation), _maximize_two(context, tile + 6, continuation)),
        )
        update_action_max(&maximum, tile, tile_max)
        start += TILE_PAIRS
    return maximum.pair


cdef inline void _prefetch_uneliminated(const BackupContext* context, i64 state) noexcept nogil:
    """Prefetch offsets 16 states ahead and rows 6 ahead: skipped actions defeat the hardware prefetcher."""
    cdef:
        const GroupedCSRView* matrix = &context.matrix
        i64 k, start, stop, far_state = state + 16, near_state = state + 6
    if context.action_gaps[far_state] > context.cumulative_span:
        prefetch(matrix.indptr + context.policy_pairs[far_state])
        prefetch(context.rewards + context.policy_pairs[far_state])
    else:
        for k in range(2):
            prefetch(matrix.indptr + matrix.state_indptr[far_state + k])
            prefetch(context.rewards + matrix.state_indptr[far_state + k])
    if context.action_gaps[near_state] > context.cumulative_span:
        prefetch_row(matrix, context.policy_pairs[near_state])
    else:
        start = matrix.indptr[matrix.state_indptr[near_state]]
        stop = matrix.indptr[matrix.state_indptr[near_state + 1]]
        for k in range(min(stop - start + 15, 128) // 16):
            prefetch(matrix.indices + start + 16 * k)
            prefetch(matrix.data + start + 16 * k)
            prefetch(matrix.data + start + 16 * k + 8)


cdef inline double _bound_q_value(const BackupContext* context, i64 pair) noexcept nogil:
    """Rounding is monotone, so this is at least the computed Q-value."""
    cdef double offset = 0 if context.expectation_offsets == NULL else context.expectation_offsets[pair]
    return context.rewards[pair] + context.discount * (offset + context.cumulative_increase)


cdef inline double _evaluate_and_record_pair(const BackupContext* context, i64 pair) noexcept nogil:
    cdef double expectation = compute_long_row_dot(&context.matrix, pair, context.values)
    if context.expectation_offsets != NULL:
        context.expectation_offsets[pair] = expectation - context.cumulative_increase
    return context.rewards[pair] + context.discount * expectation


cdef inline ActionMax _maximize_with_pruning(const BackupContext* context, i64 start, i64 stop) noexcept nogil:
    """Evaluate the pair with the largest bound, and then only those whose bounds reach the best Q-value so far."""
    cdef:
        ActionMax maximum = init_action_max(start, -INFINITY)
        i64 pair, first_pair
        double first_q_value
    for pair in range(start, stop):
        update_action_max(&maximum, pair, _bound_q_value(context, pair))
    first_pair, maximum = maximum.pair, init_action_max(start, -INFINITY)
    first_q_value = _evaluate_and_record_pair(context, first_pair)
    for pair in range(start, stop):
        if pair == first_pair:
            update_action_max(&maximum, pair, first_q_value)
        elif not _bound_q_value(context, pair) < float_max(first_q_value, maximum.best):
            if context.rewards[pair] != -INFINITY:
                update_action_max(&maximum, pair, _evaluate_and_record_pair(context, pair))
    return maximum


cdef inline void _store_maximum(
    const BackupContext* context, ResidualStats* stats, i64 state, double old_value, ActionMax maximum
) noexcept nogil:
    update_residual_stats(stats, old_value, maximum.best)
    stats.n_switched += maximum.pair != context.policy_pairs[state]
    context.out[state], context.policy_pairs[state] = maximum.best, maximum.pair


cdef inline void _backup_block(
    void* raw_context, i64 block, i64 start, i64 stop, Continuation continuation, bint eliminate_actions
) noexcept nogil:
    cdef:
        BackupContext context = (<BackupContext*>raw_context)[0]
        ResidualStats stats = init_residual_stats()
        ActionMax maximum
        i64 state, pair, pair_start, pair_stop
    for state in range(start, stop):
        if eliminate_actions and continuation == ROW_DOT and state + 16 < stop:
            _prefetch_uneliminated(&context, state)
        pair_start, pair_stop = context.matrix.state_indptr[state], context.matrix.state_indptr[state + 1]
        if eliminate_actions and context.action_gaps[state] > context.cumulative_span:
            pair = context.policy_pairs[state]
            maximum = init_action_max(pair, _evaluate_pair(&context, pair, continuation))
        elif continuation == LONG_ROW_DOT and not eliminate_actions:
            maximum = _maximize_with_pruning(&context, pair_start, pair_stop)
        else:
            maximum = init_action_max(pair_start, -INFINITY)
            if continuation in (ROW_LOOKUP, ZERO) and pair_stop - pair_start >= 3 * TILE_PAIRS:
                pair_start = _find_best_tile(&context, pair_start, pair_stop, continuation)
                pair_stop = pair_start + TILE_PAIRS
            for pair in range(pair_start, pair_stop):
                if continuation == ROW_DOT and not eliminate_actions:
                    prefetch_stream(&context.matrix, pair, STREAM_PREFETCH_ENTRIES)
                update_action_max(&maximum, pair, _evaluate_pair(&context, pair, continuation))
            if eliminate_actions:
                context.action_gaps[state] = context.cumulative_span + (maximum.best - maximum.second_best)
        _store_maximum(&context, &stats, state, 0 if continuation == ZERO else context.values[state], maximum)
    context.block_stats[block] = stats


cdef inline void _backup_plain(void* context, i64 block, i64 start, i64 stop) noexcept nogil:
    _backup_block(context, block, start, stop, ROW_DOT, False)


cdef inline void _backup_with_action_elimination(void* context, i64 block, i64 start, i64 stop) noexcept nogil:
    _backup_block(context, block, start, stop, ROW_DOT, True)


cdef inline void _backup_long_rows(void* context, i64 block, i64 start, i64 stop) noexcept nogil:
    _backup_block(context, block, start, stop, LONG_ROW_DOT, False)


cdef inline void _backup_long_rows_with_elimination(void* context, i64 block, i64 start, i64 stop) noexcept nogil:
    _backup_block(context, block, start, stop, LONG_ROW_DOT, True)


cdef inline void _backup_full_rows(void* raw_context, i64 block, i64 start, i64 stop) noexcept nogil:
    """Back up full rows without pruning. Their expectations are computed in chunks, for bandwidth."""
    cdef:
        BackupContext context = (<BackupContext*>raw_context)[0]
        const i64* state_indptr = context.matrix.state_indptr
        ResidualStats stats = init_residual_stats()
        ActionMax maximum
        double q_value
        double[CHUNK_PAIRS] expectations
        i64 state, pair, length = context.matrix.n_states, chunk_start = 0, chunk_stop = 0
    for state in range(start, stop):
        maximum = init_action_max(state_indptr[state], -INFINITY)
        for pair in range(state_indptr[state], state_indptr[state + 1]):
            if pair >= chunk_stop:
                chunk_start, chunk_stop = pair, min(pair + CHUNK_PAIRS, state_indptr[stop])
                multiply_dense_rows(
                    context.matrix.data + pair * length, context.values, length, expectations, chunk_stop - pair
                )
            q_value = context.rewards[pair] + context.discount * expectations[pair - chunk_start]
            update_action_max(&maximum, pair, q_value)
        _store_maximum(&context, &stats, state, context.values[state], maximum)
    context.block_stats[block] = stats


cdef inline void _backup_deduplicated(void* context, i64 block, i64 start, i64 stop) noexcept nogil:
    _backup_block(context, block, start, stop, ROW_LOOKUP, False)


cdef inline void _backup_zero_values(void* context, i64 block, i64 start, i64 stop) noexcept nogil:
    _backup_block(context, block, start, stop, ZERO, False)


cdef inline void _compute_row_values(void* raw_context, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        BackupContext context = (<BackupContext*>raw_context)[0]
        i64 row
    for row in range(start, stop):
        context.row_values[row] = context.discount * _compute_expectation(&context, row)


cdef inline void _write_q_values(void* raw_context, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        BackupContext context = (<BackupContext*>raw_context)[0]
        i64 pair
    for pair in range(start, stop):
        if context.matrix.row_of_pair != NULL:
            context.out[pair] = _evaluate_pair(&context, pair, ROW_LOOKUP)
        else:
            context.out[pair] = _evaluate_pair(&context, pair, LONG_ROW_DOT if context.has_long_rows else ROW_DOT)


cdef inline void _backup_selected_pairs(void* raw_context, i64 block, i64 start, i64 stop) noexcept nogil:
    cdef:
        BackupContext context = (<BackupContext*>raw_context)[0]
        ResidualStats stats = init_residual_stats()
        i64 state, pair
        double expectation
    for state in range(start, stop):
        if context.matrix.indices != NULL:
            prefetch_pairs(&context.matrix, context.policy_pairs, state, stop)
        pair = context.policy_pairs[state]
        expectation = _compute_expectation(&context, get_row_index(&context.matrix, pair))
        context.out[state] = context.rewards[pair] + context.discount * expectation
        update_residual_stats(&stats, context.values[state], context.out[state])
    context.block_stats[block] = stats


cdef inline bint _has_mostly_full_rows(const GroupedCSRView* matrix) noexcept nogil:
    return matrix.n_entries > 0.9 * matrix.n_rows * matrix.n_states


cdef inline int init_context(BackupContext* context, rows, rewards, double discount, int threads) except -1:
    """Borrow `rows`, a GroupedCSR or DenseRows, and `rewards`. The caller sets the vectors."""
    cdef i64 min_row_nnz
    memset(context, 0, sizeof(BackupContext))
    context.matrix, context.max_row_nnz = view_grouped_csr(rows), rows.max_row_nnz
    min_row_nnz = MIN_FULL_ROW_NNZ if _has_mostly_full_rows(&context.matrix) else MIN_LONG_ROW_NNZ
    context.has_long_rows = context.matrix.indices == NULL or (
        context.matrix.n_entries >= min_row_nnz * context.matrix.n_rows and rows.sorted_indices is rows.indices
    )
    context.has_full_rows = context.matrix.indices == NULL or (
        context.has_long_rows
        and context.matrix.n_entries == context.matrix.n_rows * context.matrix.n_states
        and rows.n_columns == context.matrix.n_states
    )
    context.rewards = <const double*>borrow_input(rewards, sizeof(double))
    context.discount, context.threads = discount, threads
    return 0


cdef inline void add_value_increase(BackupContext* context, const double* previous_values, i64 n_columns) noexcept:
    """Add the most that a computed expectation can have grown since `previous_values`, which are NULL for zeros."""
    cdef:
        double previous, increase = -INFINITY, magnitude = 0
        i64 column
    for column in range(n_columns):
        previous = 0 if previous_values == NULL else previous_values[column]
        increase = float_max(context.values[column] - previous, increase)
        magnitude = float_max(fabs(context.values[column]) + fabs(previous), magnitude)
    magnitude += fabs(context.cumulative_increase)
    context.cumulative_increase += increase + ((6 * context.max_row_nnz + 8) * DBL_EPSILON * magnitude + DBL_MIN)


cdef inline i64 _prepare_pairs(BackupContext* context) except -1:
    """Evaluate deduplicated rows, and return the work of the remaining pass over the pairs."""
    cdef i64 n_rows = context.matrix.n_rows
    if context.matrix.row_of_pair == NULL:
        return _count_row_work(context) + n_rows
    parallel_for(_compute_row_values, context, n_rows, count_blocks(n_rows, _count_row_work(context)), context.threads)
    return context.matrix.n_pairs


cdef inline i64 _count_row_work(const BackupContext* context) noexcept nogil:
    """Return the work of evaluating every row. A vectorised entry costs about a quarter of an indexed one."""
    return context.matrix.n_entries // (4 if context.has_long_rows and _has_mostly_full_rows(&context.matrix) else 1)


cdef inline i64 count_policy_work(const BackupContext* context) noexcept nogil:
    return context.matrix.n_states * (_count_row_work(context) // context.matrix.n_rows + 2)


cdef inline ResidualStats _run_blocks(BlockFunction function, BackupContext* context, i64 work) except *:
    cdef:
        i64 n_blocks = count_blocks(context.matrix.n_states, work)
        bytearray stats_buffer = bytearray(n_blocks * sizeof(ResidualStats))
    context.block_stats = <ResidualStats*><char*>stats_buffer
    parallel_for(function, context, context.matrix.n_states, n_blocks, context.threads)
    return reduce_residual_stats(context.block_stats, n_blocks)


cdef inline bint _is_pruning_useful(const BackupContext* context) noexcept:
    """Return whether it would skip half the pairs of a few states, if each expectation were the mean value."""
    cdef:
        const i64* state_indptr = context.matrix.state_indptr
        i64 sample, state, pair, balance = 0, n_states = context.matrix.n_states
        double max_reward, mean = 0
    for state in range(n_states):
        mean += context.values[state]
    mean /= n_states
    for sample in range(PRUNING_SAMPLE_STATES):
        state, max_reward = (2 * sample + 1) * n_states // (2 * PRUNING_SAMPLE_STATES), -INFINITY
        for pair in range(state_indptr[state], state_indptr[state + 1]):
            max_reward = float_max(context.rewards[pair], max_reward)
        for pair in range(state_indptr[state], state_indptr[state + 1]):
            balance += 1 if _bound_q_value(context, pair) < max_reward + context.discount * mean else -1
    return balance > 0


cdef inline ResidualStats run_backup(BackupContext* context) except *:
    """Write T*V and the greedy pairs. With long rows, `add_value_increase` must have covered the values."""
    cdef BlockFunction function = _backup_long_rows if context.has_long_rows else _backup_plain
    if context.matrix.row_of_pair != NULL:
        function = _backup_deduplicated
    elif context.action_gaps != NULL:
        function = _backup_long_rows_with_elimination if context.has_long_rows else _backup_with_action_elimination
    elif context.has_full_rows and context.expectation_offsets == NULL and not _is_pruning_useful(context):
        function = _backup_full_rows
    return _run_blocks(function, context, _prepare_pairs(context))


cdef inline ResidualStats run_policy_backup(BackupContext* context) except *:
    """Write T^π V for the pairs in `policy_pairs`."""
    return _run_blocks(_backup_selected_pairs, context, count_policy_work(context))


cdef inline ResidualStats run_zero_value_backup(BackupContext* context) except *:
    return _run_blocks(_backup_zero_values, context, context.matrix.n_pairs)


cdef inline int write_q_values(BackupContext* context) except -1:
    cdef i64 n_pairs = context.matrix.n_pairs
    return parallel_for(
        _write_q_values, context, n_pairs, count_blocks(n_pairs, _prepare_pairs(context)), context.threads
    )
