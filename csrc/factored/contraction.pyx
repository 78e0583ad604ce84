"""The stages of a factored Bellman backup. contraction.h has their inner loops."""
from libc.stdlib cimport free, malloc

from csr cimport i32, i64, u8
from parallel cimport BLOCK_WORK, SIGNAL_CHECK_WORK, count_blocks, parallel_for
from residual_stats cimport ResidualStats, init_residual_stats, merge_residual_stats, update_residual_stats


cdef extern from "contraction.h" nogil:
    enum:
        MAX_OPERANDS, FIRST_TERM, STORE, MAXIMIZE, APPLY_POLICY

    ctypedef struct Term:
        const double* values
        const u8* mask
        double scale

    ctypedef struct StageView:
        i64 n_operands, n_axes, tile_axis, width, n_lanes, n_actions, n_inner_actions, n_terms, n_action_terms
        bint has_scattered_actions, has_scattered_lanes, is_dense
        const i64* sizes
        const i64* strides
        const i64* base_offsets
        const i64* lane_offsets
        const i64* action_offsets
        const u8* lane_patterns
        const u8* action_patterns
        const i64* indptr
        const i64* column_offsets
        const i32* indices
        const double* probabilities
        const double* panel
        Term* terms
        int mode
        i64 first_action, search_radius
        double* out
        i32* actions
        const double* state_rewards

    void run_stage_range(const StageView* stage, i64 start, i64 stop)


MAX_TERMS = MAX_OPERANDS - FIRST_TERM


cdef void _run_block(void* context, i64 _block, i64 start, i64 stop) noexcept nogil:
    run_stage_range(<const StageView*>context, start, stop)


cdef class Stage:
    cdef:
        StageView view
        const i64[:, ::1] slice_offsets
        i64 n_items
        list references  # Keeps the arrays of `view` alive: one entry per term, and then the others.

    def __init__(
        self, const i64[::1] sizes, const i64[:, ::1] strides, i64 tile_axis, const i64[:, ::1] slice_offsets,
        const i64[:, ::1] lane_offsets, const u8[:, ::1] lane_patterns, const i64[:, ::1] action_offsets,
        const u8[::1] action_patterns, i64 n_inner_actions, i64 n_action_terms,
    ):
        cdef:
            StageView* view = &self.view
            i64 axis
        view.n_axes, view.n_operands, view.tile_axis = strides.shape[0], strides.shape[1], tile_axis
        view.n_lanes, view.n_actions = lane_offsets.shape[1], action_offsets.shape[1]
        view.width, view.n_inner_actions = view.n_lanes // sizes[tile_axis], n_inner_actions
        view.n_terms, view.n_action_terms = view.n_operands - FIRST_TERM, n_action_terms
        view.sizes, view.strides = &sizes[0], &strides[0, 0]
        view.lane_offsets, view.lane_patterns = &lane_offsets[0, 0], &lane_patterns[0, 0]
        view.action_offsets, view.action_patterns = &action_offsets[0, 0], &action_patterns[0]
        self.slice_offsets, self.n_items = slice_offsets, 1
        for axis in range(view.n_axes):
            self.n_items *= sizes[axis]
        self.references = [None] * view.n_terms
        self.references += [sizes, strides, lane_offsets, lane_patterns, action_offsets, action_patterns]

    def set_factor(
        self, const i64[::1] indptr, const i32[::1] indices, const double[::1] probabilities,
        const i64[::1] column_offsets, const double[::1] panel, bint has_scattered_actions, bint has_scattered_lanes,
    ):
        cdef i64 dense_entry_count = (indptr.shape[0] - 1) * column_offsets.shape[0]
        self.view.is_dense = has_scattered_actions and indices.shape[0] == dense_entry_count
        self.view.has_scattered_actions, self.view.has_scattered_lanes = has_scattered_actions, has_scattered_lanes
        self.view.indptr, self.view.indices, self.view.probabilities = &indptr[0], &indices[0], &probabilities[0]
        self.view.column_offsets, self.view.panel = &column_offsets[0], &panel[0]
        self.references += [indptr, indices, probabilities, column_offsets, panel]

    def set_term(self, i64 term, const double[::1] values, double scale):
        self.view.terms[term] = Term(&values[0], NULL, scale)
        self.references[term] = values

    def set_mask(self, i64 term, const u8[::1] mask):
        self.view.terms[term] = Term(NULL, &mask[0], 0)
        self.references[term] = mask

    def store(self, i64 slice_index, double[::1] out, i64 work, int threads):
        self._run(STORE, slice_index, 0, &out[0], NULL, work, threads)

    def maximize(
        self, i64 slice_index, i64 first_action, double[::1] out, i32[::1] actions, i64 search_radius, i64 work,
        int threads,
    ):
        self.view.search_radius = search_radius
        self._run(MAXIMIZE, slice_index, first_action, &out[0], &actions[0], work, threads)

    def apply_policy(
        self, i64 slice_index, i64 first_action, const double[::1] rewards, double[::1] out, const i32[::1] actions,
        i64 work, int threads,
    ):
        self.view.state_rewards = &rewards[0]
        self._run(APPLY_POLICY, slice_index, first_action, &out[0], <i32*>&actions[0], work, threads)

    cdef int _run(
        self, int mode, i64 slice_index, i64 first_action, double* out, i32* actions, i64 work, int threads
    ) except -1:
        cdef:
            i64 n_blocks = count_blocks(self.n_items, work)
            i64 block_work = min(max(work // n_blocks, <i64>BLOCK_WORK), <i64>SIGNAL_CHECK_WORK)
        self.view.mode, self.view.first_action, self.view.out, self.view.actions = mode, first_action, out, actions
        self.view.base_offsets = &self.slice_offsets[slice_index, 0]
        return parallel_for(_run_block, &self.view, self.n_items, n_blocks, threads, block_work)


cdef struct StatsTask:
    const double* values
    const double* backed_up
    const i32* actions
    i64 n_actions
    i64* policy_pairs
    ResidualStats* block_stats


cdef void _compute_block_stats(void* context, i64 block, i64 start, i64 stop) noexcept nogil:
    cdef:
        StatsTask task = (<StatsTask*>context)[0]
        ResidualStats stats = init_residual_stats()
        i64 state, pair
    for state in range(start, stop):
        update_residual_stats(&stats, task.values[state], task.backed_up[state])
        pair = state if task.actions == NULL else state * task.n_actions + task.actions[state]
        stats.n_switched += pair != task.policy_pairs[state]
        task.policy_pairs[state] = pair
    task.block_stats[block] = stats


def extract_actions(const i64[::1] policy_pairs, i64 n_actions, i32[::1] actions):
    cdef i64 state
    with nogil:
        for state in range(actions.shape[0]):
            actions[state] = <i32>(policy_pairs[state] - state * n_actions)


def finish_backup(
    const double[::1] values, const double[::1] backed_up, const i32[::1] actions, i64 n_actions,
    i64[::1] policy_pairs, int threads,
):
    cdef:
        i64 n_states = policy_pairs.shape[0], n_blocks = count_blocks(n_states, 2 * n_states)
        StatsTask task = StatsTask(
            &values[0], &backed_up[0], NULL, n_actions, &policy_pairs[0],
            <ResidualStats*>malloc(n_blocks * sizeof(ResidualStats)),
        )
    if task.block_stats == NULL:
        raise MemoryError
    if actions is not None:
        task.actions = &actions[0]
    try:
        parallel_for(_compute_block_stats, &task, n_states, n_blocks, threads)
        return merge_residual_stats(task.block_stats, n_blocks)
    finally:
        free(task.block_stats)
