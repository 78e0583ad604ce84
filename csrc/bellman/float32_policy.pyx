"""Richardson iteration on one policy's residual in float32, which halves the memory traffic of a policy backup.

The matrix is in sliced ELLPACK format (SELL-8). A slice is eight consecutive states, and its k-th entry vector holds
the k-th entry of each, so the inner loop vectorises. Slices are padded, so that a new policy rewrites only the rows of
the states that switch.
"""

from libc.math cimport INFINITY

from csr cimport (
    GroupedCSRView, float_max, float_min, get_pair_nnz, get_row_index, i32, i64, prefetch, prefetch_row,
    view_grouped_csr,
)
from parallel cimport BlockFunction, check_signals, count_blocks, parallel_for

cdef enum:
    LANES = 8


cdef struct EntryVector:
    float[LANES] probabilities
    i32[LANES] columns


cdef struct PolicyContext:
    GroupedCSRView matrix
    const i64* policy_pairs
    i64* loaded_pairs  # Per state: the pair whose row is stored, or -1.
    i64* slice_indptr  # Into `vectors`.
    EntryVector* vectors
    float discount
    float shift
    double scale
    const float* residual
    float* out
    double* values
    double* block_results  # Two per block.


cdef void _compute_slice_widths(void* raw_context, i64 _block, i64 start, i64 stop) noexcept nogil:
    """Pad each slice to fit the first four rows of each state too, unless that adds over a quarter to its width."""
    cdef:
        PolicyContext context = (<PolicyContext*>raw_context)[0]
        const GroupedCSRView* matrix = &context.matrix
        i64 slice_index, state, pair, pair_start, width, padded_width
    for slice_index in range(start, stop):
        width = padded_width = 0
        for state in range(LANES * slice_index, min(LANES * slice_index + LANES, matrix.n_states)):
            context.loaded_pairs[state] = -1
            width = max(width, get_pair_nnz(matrix, context.policy_pairs[state]))
            pair_start = matrix.state_indptr[state]
            for pair in range(pair_start, min(matrix.state_indptr[state + 1], pair_start + 4)):
                padded_width = max(padded_width, get_pair_nnz(matrix, pair))
        if width < padded_width <= width + width // 4 + 1:
            width = padded_width
        context.slice_indptr[slice_index + 1] = width


cdef void _write_switched_rows(void* raw_context, i64 block, i64 start, i64 stop) noexcept nogil:
    """Set the block's first result to 1 if a row exceeds the width of its slice."""
    cdef:
        PolicyContext context = (<PolicyContext*>raw_context)[0]
        const GroupedCSRView* matrix = &context.matrix
        const i64* policy_pairs = context.policy_pairs
        i64 state, k, row_start, row_nnz, lane, width, state_stop = min(LANES * stop, matrix.n_states)
        EntryVector* vectors
    for state in range(LANES * start, state_stop):
        if state + 24 < state_stop and matrix.row_of_pair == NULL:
            if policy_pairs[state + 24] != context.loaded_pairs[state + 24]:
                prefetch(matrix.indptr + policy_pairs[state + 24])
            if policy_pairs[state + 12] != context.loaded_pairs[state + 12]:
                prefetch_row(matrix, policy_pairs[state + 12])
        if policy_pairs[state] == context.loaded_pairs[state]:
            continue
        row_start = matrix.indptr[get_row_index(matrix, policy_pairs[state])]
        row_nnz = get_pair_nnz(matrix, policy_pairs[state])
        vectors, lane = context.vectors + context.slice_indptr[state // LANES], state % LANES
        width = context.slice_indptr[state // LANES + 1] - context.slice_indptr[state // LANES]
        if row_nnz > width:
            context.block_results[2 * block] = 1
            return
        for k in range(row_nnz):
            vectors[k].probabilities[lane] = <float>matrix.data[row_start + k]
            vectors[k].columns[lane] = matrix.indices[row_start + k]
        for k in range(row_nnz, width):
            vectors[k].probabilities[lane], vectors[k].columns[lane] = 0, 0
        context.loaded_pairs[state] = policy_pairs[state]


cdef inline void _iterate_slice(
    const PolicyContext* context, i64 slice_index, i64 n_lanes, float* lane_minima, float* lane_maxima
) noexcept nogil:
    cdef:
        const EntryVector* vector
        float[LANES] sums
        float new_residual
        i64 k, lane, first_state = LANES * slice_index
    for lane in range(LANES):
        sums[lane] = -context.shift
    for k in range(context.slice_indptr[slice_index], context.slice_indptr[slice_index + 1]):
        vector = context.vectors + k
        prefetch(vector + 32)
        for lane in range(n_lanes):
            sums[lane] += vector.probabilities[lane] * context.residual[vector.columns[lane]]
    for lane in range(n_lanes):
        context.values[first_state + lane] += context.scale * (context.residual[first_state + lane] - context.shift)
    for lane in range(n_lanes):
        new_residual = context.discount * sums[lane]
        context.out[first_state + lane] = new_residual
        lane_minima[lane] = min(new_residual, lane_minima[lane])
        lane_maxima[lane] = max(new_residual, lane_maxima[lane])


cdef void _iterate_block(void* raw_context, i64 block, i64 start, i64 stop) noexcept nogil:
    cdef:
        PolicyContext context = (<PolicyContext*>raw_context)[0]
        float[LANES] lane_minima, lane_maxima
        i64 slice_index, lane, n_full_slices = context.matrix.n_states // LANES
        double minimum = INFINITY, maximum = -INFINITY
    for lane in range(LANES):
        lane_minima[lane], lane_maxima[lane] = INFINITY, -INFINITY
    for slice_index in range(start, min(stop, n_full_slices)):
        _iterate_slice(&context, slice_index, LANES, lane_minima, lane_maxima)
    if stop > n_full_slices:
        _iterate_slice(&context, n_full_slices, context.matrix.n_states % LANES, lane_minima, lane_maxima)
    for lane in range(LANES):
        minimum, maximum = float_min(minimum, lane_minima[lane]), float_max(maximum, lane_maxima[lane])
    context.block_results[2 * block], context.block_results[2 * block + 1] = minimum, maximum


cdef class Float32SlicedEll:
    cdef:
        PolicyContext context
        i64 n_slices, n_blocks
        object csr, allocate
        double[::1] arena, vector_buffer
        int threads

    def __init__(self, csr, double discount, allocate, int threads):
        cdef GroupedCSRView matrix = view_grouped_csr(csr)
        self.csr, self.allocate, self.threads = csr, allocate, threads
        self.vector_buffer = None
        self.n_slices = (matrix.n_states + LANES - 1) // LANES
        self.n_blocks = count_blocks(self.n_slices, matrix.n_states * (1 + matrix.n_entries // matrix.n_rows))
        self.arena = allocate(matrix.n_states + self.n_slices + 1 + 2 * self.n_blocks)
        self.context.matrix, self.context.discount = matrix, <float>discount
        self.context.loaded_pairs = <i64*>&self.arena[0]
        self.context.slice_indptr = <i64*>&self.arena[matrix.n_states]
        self.context.block_results = &self.arena[matrix.n_states + self.n_slices + 1]

    cdef int _run_blocks(self, BlockFunction function) except -1:
        return parallel_for(function, &self.context, self.n_slices, self.n_blocks, self.threads)

    cdef bint _update_rows(self) except -1:
        """Return whether every row fits its slice."""
        cdef i64 block
        for block in range(self.n_blocks):
            self.context.block_results[2 * block] = 0
        self._run_blocks(_write_switched_rows)
        for block in range(self.n_blocks):
            if self.context.block_results[2 * block]:
                return False
        return True

    def load_policy(self, const i64[::1] policy_pairs):
        cdef:
            i64* slice_indptr = self.context.slice_indptr
            i64 slice_index, n_vectors, work = 0
        self.context.policy_pairs = &policy_pairs[0]
        if self.vector_buffer is not None and self._update_rows():
            return
        self._run_blocks(_compute_slice_widths)
        with nogil:
            slice_indptr[0] = 0
            for slice_index in range(self.n_slices):
                slice_indptr[slice_index + 1] += slice_indptr[slice_index]
                check_signals(&work, 1)
        n_vectors = slice_indptr[self.n_slices]
        # An entry has the size of a double. The extra capacity avoids most later reallocations.
        if self.vector_buffer is None or self.vector_buffer.shape[0] < LANES * n_vectors:
            self.vector_buffer = None
            self.vector_buffer = self.allocate((LANES + 1) * n_vectors)
        self.context.vectors = <EntryVector*>&self.vector_buffer[0]
        self._update_rows()

    def apply_richardson_step(
        self, double shift, double scale, const float[::1] residual, float[::1] out, double[::1] values
    ):
        cdef:
            i64 block
            double minimum = INFINITY, maximum = -INFINITY
        self.context.shift, self.context.scale = <float>shift, scale
        self.context.residual, self.context.out, self.context.values = &residual[0], &out[0], &values[0]
        self._run_blocks(_iterate_block)
        for block in range(self.n_blocks):
            minimum = float_min(minimum, self.context.block_results[2 * block])
            maximum = float_max(maximum, self.context.block_results[2 * block + 1])
        return minimum, maximum
