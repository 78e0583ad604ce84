"""Gauss-Seidel sweeps: in-place backups, each of which reads the values written before it."""

from libc.math cimport INFINITY, NAN
from libc.string cimport memcpy

from bellman_row cimport (
    ActionMax, compute_q_value, compute_q_value_without_self_loop, init_action_max, update_action_max,
)
from csr cimport (
    STREAM_PREFETCH_ENTRIES, GroupedCSRView, i32, i64, prefetch, prefetch_bytes, prefetch_stream, view_grouped_csr,
)
from parallel cimport SIGNAL_CHECK_WORK, count_blocks, parallel_for
from residual_stats cimport ResidualStats, init_residual_stats, merge_residual_stats, update_residual_stats

cdef enum:
    VALUE_PREFETCH_ENTRIES = 48


cdef struct Sweep:
    GroupedCSRView matrix
    const double* rewards
    double discount
    double* values
    i64* policy_pairs
    const i32* order  # NULL for index order.
    bint is_backward
    bint eliminate_self_loops
    bint has_poor_locality
    i64 n_visited
    ResidualStats stats


cdef Sweep _init_sweep(
    GroupedCSRView matrix, const double* rewards, double discount, double* values, i64* policy_pairs,
    bint is_backward, bint eliminate_self_loops,
) noexcept:
    cdef Sweep sweep
    sweep.matrix = matrix
    sweep.rewards = rewards
    sweep.discount = discount
    sweep.values = values
    sweep.policy_pairs = policy_pairs
    sweep.order = NULL
    sweep.is_backward = is_backward
    sweep.eliminate_self_loops = eliminate_self_loops
    sweep.has_poor_locality = False
    sweep.n_visited = 0
    sweep.stats = init_residual_stats()
    return sweep


cdef inline void _prefetch_states(
    const GroupedCSRView* matrix, const double* rewards, const i32* order, i64 stride
) noexcept nogil:
    """Prefetch 12, 8 and 4 states ahead. Each stage loads the addresses that the next one needs."""
    cdef i64 start = matrix.state_indptr[order[8 * stride]], stop = matrix.state_indptr[order[8 * stride] + 1]
    prefetch(matrix.state_indptr + order[12 * stride])
    prefetch_bytes(rewards + start, rewards + stop)
    if matrix.row_of_pair == NULL:
        prefetch_bytes(matrix.indptr + start, matrix.indptr + stop + 1)
        start = matrix.indptr[matrix.state_indptr[order[4 * stride]]]
        stop = matrix.indptr[matrix.state_indptr[order[4 * stride] + 1]]
        prefetch_bytes(matrix.indices + start, matrix.indices + stop)
        prefetch_bytes(matrix.data + start, matrix.data + stop)


cdef inline void _prefetch_values(const Sweep* sweep, i64 state) noexcept nogil:
    """With few entries per state, out-of-order execution does not cover the latency of scattered values."""
    cdef:
        i64 k, distance = -VALUE_PREFETCH_ENTRIES if sweep.is_backward else VALUE_PREFETCH_ENTRIES
        i64 start = sweep.matrix.indptr[sweep.matrix.state_indptr[state]] + distance
    if 0 <= start <= sweep.matrix.n_entries - 4:
        for k in range(4):
            prefetch(sweep.values + sweep.matrix.indices[start + k])


cdef inline ActionMax _maximize_actions(
    const Sweep* sweep, i64 state, bint eliminate_self_loops, bint is_deduplicated
) noexcept nogil:
    """Return the maximum Q-value of `state`, which is NaN if any Q-value is."""
    cdef:
        const GroupedCSRView* matrix = &sweep.matrix
        ActionMax maximum = init_action_max(matrix.state_indptr[state], -INFINITY)
        i64 pair, row
        double q_value
    for pair in range(matrix.state_indptr[state], matrix.state_indptr[state + 1]):
        row = matrix.row_of_pair[pair] if is_deduplicated else pair
        if not is_deduplicated and sweep.order == NULL:
            prefetch_stream(matrix, row, -STREAM_PREFETCH_ENTRIES if sweep.is_backward else STREAM_PREFETCH_ENTRIES)
        if eliminate_self_loops:
            q_value = compute_q_value_without_self_loop(
                matrix, row, state, sweep.rewards[pair], sweep.discount, sweep.values
            )
        else:
            q_value = compute_q_value(matrix, row, sweep.rewards[pair], sweep.discount, sweep.values)
        update_action_max(&maximum, pair, q_value)
    if maximum.has_nan:
        maximum.best = NAN
    return maximum


cdef inline void _advance_sweep(Sweep* saved_sweep, bint is_deduplicated) noexcept nogil:
    """Continue the sweep until it ends or a signal check is due."""
    cdef:
        Sweep sweep = saved_sweep[0]
        ResidualStats stats = sweep.stats
        ActionMax maximum
        i64 state, n_visited = sweep.n_visited, n_states = sweep.matrix.n_states
        i64 pair_budget = SIGNAL_CHECK_WORK // (1 + sweep.matrix.n_entries // sweep.matrix.n_rows) + 1
        double old_value
        bint expects_self_loop = False
    while n_visited < n_states and pair_budget > 0:
        state = n_states - 1 - n_visited if sweep.is_backward else n_visited
        if sweep.order != NULL:
            if n_visited + 12 < n_states:
                _prefetch_states(&sweep.matrix, sweep.rewards, sweep.order + state, -1 if sweep.is_backward else 1)
            state = sweep.order[state]
        elif sweep.has_poor_locality and not is_deduplicated:
            _prefetch_values(&sweep, state)
        old_value = sweep.values[state]
        # Self-loops cluster, so after finding one skip the detection until the next multiple of 64 states.
        expects_self_loop &= n_visited & 63 != 0
        if not expects_self_loop:
            if sweep.eliminate_self_loops:
                sweep.values[state] = NAN  # Detects a self-loop at no cost to rows that have none.
            maximum = _maximize_actions(&sweep, state, False, is_deduplicated)
            expects_self_loop = sweep.eliminate_self_loops and maximum.best != maximum.best
        if expects_self_loop:
            sweep.values[state] = 0
            maximum = _maximize_actions(&sweep, state, True, is_deduplicated)
        update_residual_stats(&stats, old_value, maximum.best)
        stats.n_switched += maximum.pair != sweep.policy_pairs[state]
        sweep.values[state], sweep.policy_pairs[state] = maximum.best, maximum.pair
        pair_budget -= sweep.matrix.state_indptr[state + 1] - sweep.matrix.state_indptr[state]
        n_visited += 1
    saved_sweep.n_visited, saved_sweep.stats = n_visited, stats


cdef void _advance_sweep_at(void* sweeps, i64 index, i64 _start, i64 _stop) noexcept nogil:
    cdef Sweep* sweep = <Sweep*>sweeps + index
    if sweep.matrix.row_of_pair == NULL:
        _advance_sweep(sweep, False)
    else:
        _advance_sweep(sweep, True)


def sweep(
    csr, const double[::1] rewards, double discount, double[::1] values, i64[::1] policy_pairs, const i32[::1] order,
    bint backward, bint eliminate_self_loops,
):
    cdef Sweep progress = _init_sweep(
        view_grouped_csr(csr), &rewards[0], discount, &values[0], &policy_pairs[0], backward, eliminate_self_loops
    )
    if order is not None:
        progress.order = &order[0]
    while progress.n_visited < progress.matrix.n_states:
        parallel_for(_advance_sweep_at, &progress, 1, 1, 1)
    return merge_residual_stats(&progress.stats, 1)


cdef void _copy_initial_iterate(void* raw_sweeps, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef Sweep* sweeps = <Sweep*>raw_sweeps
    memcpy(sweeps[1].values + start, sweeps[0].values + start, (stop - start) * sizeof(double))
    memcpy(sweeps[1].policy_pairs + start, sweeps[0].policy_pairs + start, (stop - start) * sizeof(i64))


cdef void _merge_by_maximum(void* raw_sweeps, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        Sweep forward = (<Sweep*>raw_sweeps)[0], backward = (<Sweep*>raw_sweeps)[1]
        ActionMax maximum
        i64 state
    for state in range(start, stop):
        maximum = init_action_max(forward.policy_pairs[state], forward.values[state])
        update_action_max(&maximum, backward.policy_pairs[state], backward.values[state])
        forward.values[state], forward.policy_pairs[state] = maximum.best, maximum.pair


def sweep_bidirectional(
    csr, const double[::1] rewards, double discount, double[::1] values, i64[::1] policy_pairs,
    double[::1] scratch_values, i64[::1] scratch_pairs, bint has_poor_locality,
):
    cdef:
        GroupedCSRView matrix = view_grouped_csr(csr)
        Sweep[2] sweeps
        i64 n_states = matrix.n_states, n_blocks = count_blocks(n_states, 2 * n_states)
    sweeps[0] = _init_sweep(matrix, &rewards[0], discount, &values[0], &policy_pairs[0], False, True)
    sweeps[1] = _init_sweep(matrix, &rewards[0], discount, &scratch_values[0], &scratch_pairs[0], True, True)
    sweeps[0].has_poor_locality = sweeps[1].has_poor_locality = has_poor_locality
    scratch_values[n_states:] = values[n_states:]
    parallel_for(_copy_initial_iterate, sweeps, n_states, n_blocks, 2)
    while min(sweeps[0].n_visited, sweeps[1].n_visited) < n_states:
        parallel_for(_advance_sweep_at, sweeps, 2, 2, 2)
    parallel_for(_merge_by_maximum, sweeps, n_states, n_blocks, 2)
    return sweeps[0].stats.n_switched + sweeps[1].stats.n_switched
