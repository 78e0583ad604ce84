"""Block DILU: an incomplete LU factorization of one policy's matrix I − γP that changes only the diagonal.

With rows divided by their pivots the matrix is Δ − L − U − C, and its preconditioner is (I − L)(I − U). The states are
partitioned into one block per thread, and C holds the entries that couple a block to another or to the halo.
Entries are in coordinate format, so a triangular solve is one flat loop with no row ends to mispredict.
"""

from csr cimport GroupedCSRView, float_max, get_row_index, i32, i64, prefetch_pairs, sum_pair_nnz, view_grouped_csr
from parallel cimport BlockFunction, parallel_for

cdef enum:
    MIN_LONG_ROW_NNZ = 4  # From this mean row length, accumulating a row in a register is faster than the flat loop.
    MAX_SEARCHED_ROW_NNZ = 6  # Longer rows of U are not searched for the entry that corrects a pivot.

cdef double MIN_PIVOT_RATIO = 1e-13  # To the diagonal entry. Cancellation can leave a pivot of zero or below.


cdef struct Entry:
    double value
    i32 row
    i32 column


cdef struct EntryList:
    Entry* entries
    i64 count


cdef struct Block:
    i64 capacity
    EntryList lower  # By ascending row, from the front of the block's buffer.
    EntryList upper  # By descending row, up to the back of the same buffer.
    EntryList coupling


cdef struct Job:
    GroupedCSRView matrix
    const i64* policy_pairs
    const i32* column_map  # NULL keeps the model's numbering.
    double discount
    double relaxation
    bint has_halo
    Block* blocks
    double* pivots
    double* eisenstat_diagonal  # Δ − 2.
    i64* upper_row_ends  # Counted from the back of the block's buffer.
    const double* rhs
    const double* x
    double* out


cdef void _compute_capacity(void* raw_job, i64 block, i64 start, i64 stop) noexcept nogil:
    """Reserve two extra entries, since `_factor_block` writes each entry at both ends of the buffer."""
    cdef Job* job = <Job*>raw_job
    job.blocks[block].capacity = sum_pair_nnz(&job.matrix, job.policy_pairs, start, stop) + 2


cdef inline double _sum_fill(const Job* job, const Entry* back, i64 start, i32 state, i32 upper_row) noexcept nogil:
    """Return U[upper_row, state] plus `relaxation` times the rest of that row: its effect on the pivot of `state`."""
    cdef:
        i64 row_start = job.upper_row_ends[upper_row - 1] if upper_row > start else 0
        i64 row_end = job.upper_row_ends[upper_row]
        i64 k
        double[2] weights = [job.relaxation, 1]
        double total = 0
    if row_end - row_start <= MAX_SEARCHED_ROW_NNZ:
        for k in range(row_start, row_end):
            total += back[-k].value * weights[back[-k].column == state]
    return total


cdef void _factor_block(void* raw_job, i64 block_index, i64 start, i64 stop) noexcept nogil:
    """The diagonal is 1 − γ plus the off-diagonal sum, which avoids the cancellation in 1 − γ·P[s, s]."""
    cdef:
        Job job = (<Job*>raw_job)[0]
        Block* block = job.blocks + block_index
        Entry* front = block.lower.entries
        Entry* back = front + block.capacity - 1
        Entry* coupling = block.coupling.entries
        i64 state, row, k, lower_start, upper_start, coupling_start
        i64 n_lower = 0, n_upper = 0, n_coupling = 0
        double[2] off_diagonal_mask = [1, 0]  # Indexed by a comparison, to avoid a branch.
        double diagonal, pivot, scale
        Entry entry
    for state in range(start, stop):
        prefetch_pairs(&job.matrix, job.policy_pairs, state, stop)
        row = get_row_index(&job.matrix, job.policy_pairs[state])
        lower_start, upper_start, coupling_start = n_lower, n_upper, n_coupling
        diagonal = 1 - job.discount
        for k in range(job.matrix.indptr[row], job.matrix.indptr[row + 1]):
            entry = Entry(job.discount * job.matrix.data[k], <i32>state, job.matrix.indices[k])
            if job.column_map != NULL:
                entry.column = job.column_map[entry.column]
            diagonal += entry.value * off_diagonal_mask[entry.column == state]
            if start <= entry.column < stop:
                front[n_lower] = entry
                back[-n_upper] = entry
                n_lower += entry.column < state
                n_upper += entry.column > state
            elif entry.column < job.matrix.n_states or job.has_halo:
                coupling[n_coupling] = entry
                n_coupling += 1
        pivot = diagonal
        for k in range(lower_start, n_lower):
            pivot -= front[k].value * _sum_fill(&job, back, start, <i32>state, front[k].column)
        pivot = float_max(pivot, MIN_PIVOT_RATIO * diagonal) if diagonal > 0 else 1
        scale = 1 / pivot
        for k in range(lower_start, n_lower):
            front[k].value *= scale
        for k in range(upper_start, n_upper):
            back[-k].value *= scale
        for k in range(coupling_start, n_coupling):
            coupling[k].value *= scale
        job.pivots[state] = pivot
        job.eisenstat_diagonal[state] = diagonal * scale - 2
        job.upper_row_ends[state] = n_upper
    block.lower.count = n_lower
    block.upper = EntryList(back + 1 - n_upper, n_upper)
    block.coupling.count = n_coupling


cdef inline void _add_product(EntryList matrix, i64 n_rows, double sign, const double* x, double* out) noexcept nogil:
    """Add sign·matrix·x to out. If `x` is `out`, this is a triangular solve."""
    cdef:
        const Entry* entry = matrix.entries
        const Entry* end = entry + matrix.count
        i32 row
        double even, odd
    if matrix.count < MIN_LONG_ROW_NNZ * n_rows:
        while entry < end:
            out[entry.row] += sign * entry.value * x[entry.column]
            entry += 1
    while entry < end:
        row = entry.row
        even = odd = 0
        while entry + 1 < end and entry[1].row == row:
            even += entry[0].value * x[entry[0].column]
            odd += entry[1].value * x[entry[1].column]
            entry += 2
        if entry < end and entry.row == row:
            even += entry.value * x[entry.column]
            entry += 1
        out[row] += sign * (even + odd)


cdef void _solve_lower(void* raw_job, i64 block, i64 start, i64 stop) noexcept nogil:
    cdef:
        Job job = (<Job*>raw_job)[0]
        i64 state
    for state in range(start, stop):
        job.out[state] = job.rhs[state] / job.pivots[state]
    _add_product(job.blocks[block].lower, stop - start, 1, job.out, job.out)


cdef void _solve_upper(void* raw_job, i64 block, i64 start, i64 stop) noexcept nogil:
    cdef:
        Job job = (<Job*>raw_job)[0]
        i64 state
    for state in range(start, stop):
        job.out[state] = job.rhs[state]
    _add_product(job.blocks[block].upper, stop - start, 1, job.out, job.out)


cdef void _apply_smoother(void* raw_job, i64 block, i64 start, i64 stop) noexcept nogil:
    cdef:
        Job job = (<Job*>raw_job)[0]
        double* x = <double*>job.x
        i64 state
    _solve_lower(raw_job, block, start, stop)
    _add_product(job.blocks[block].upper, stop - start, 1, job.out, job.out)
    for state in range(start, stop):
        x[state] += job.out[state]


cdef void _compute_eisenstat_product(void* raw_job, i64 block, i64 start, i64 stop) noexcept nogil:
    cdef:
        Job job = (<Job*>raw_job)[0]
        i64 state
    for state in range(start, stop):
        job.out[state] = job.rhs[state] + job.eisenstat_diagonal[state] * job.x[state]
    _add_product(job.blocks[block].coupling, stop - start, -1, job.x, job.out)
    _add_product(job.blocks[block].lower, stop - start, 1, job.out, job.out)
    for state in range(start, stop):
        job.out[state] += job.x[state]


cdef void _matvec(void* raw_job, i64 block, i64 start, i64 stop) noexcept nogil:
    """Write A·x, or rhs − A·x if `rhs` is not NULL."""
    cdef:
        Job job = (<Job*>raw_job)[0]
        i64 state
    for state in range(start, stop):
        job.out[state] = (job.eisenstat_diagonal[state] + 2) * job.x[state]
    _add_product(job.blocks[block].lower, stop - start, -1, job.x, job.out)
    _add_product(job.blocks[block].coupling, stop - start, -1, job.x, job.out)
    _add_product(job.blocks[block].upper, stop - start, -1, job.x, job.out)
    if job.rhs == NULL:
        for state in range(start, stop):
            job.out[state] *= job.pivots[state]
    else:
        for state in range(start, stop):
            job.out[state] = job.rhs[state] - job.out[state] * job.pivots[state]


cdef class BlockDILU:
    cdef:
        Job job
        i64 n_blocks
        bytearray block_buffer
        object allocate
        double[::1] state_buffer, entry_buffer
        readonly i64 n_states, n_entries

    def __init__(self, i64 n_states, i64 n_blocks, allocate):
        self.n_states = n_states
        self.n_blocks = n_blocks
        self.allocate = allocate
        self.block_buffer = bytearray(n_blocks * sizeof(Block))
        self.state_buffer = allocate(3 * n_states)
        self.entry_buffer = allocate(1)
        self.job.blocks = <Block*><char*>self.block_buffer
        self.job.pivots = &self.state_buffer[0]
        self.job.eisenstat_diagonal = &self.state_buffer[n_states]
        self.job.upper_row_ends = <i64*>&self.state_buffer[2 * n_states]

    def factor(
        self, csr, const i64[::1] policy_pairs, double discount, const i32[::1] column_map=None, double relaxation=0,
        bint has_halo=False,
    ):
        cdef:
            Job* job = &self.job
            Entry* next_entry
            i64 block
        job.matrix = view_grouped_csr(csr)
        job.policy_pairs = &policy_pairs[0]
        job.column_map = NULL
        if column_map is not None:
            job.column_map = &column_map[0]
        job.discount = discount
        job.relaxation = relaxation
        job.has_halo = has_halo
        self._run_blocks(_compute_capacity, NULL, NULL, NULL)
        self.n_entries = 0
        for block in range(self.n_blocks):
            self.n_entries += job.blocks[block].capacity
        # Two doubles per entry for L and U, and two for C, whose pages are mostly never touched.
        if self.entry_buffer.shape[0] < 4 * self.n_entries:
            self.entry_buffer = self.allocate(1)  # Free the old buffer first.
            self.entry_buffer = self.allocate(5 * self.n_entries)
        next_entry = <Entry*>&self.entry_buffer[0]
        for block in range(self.n_blocks):
            job.blocks[block].lower.entries = next_entry
            job.blocks[block].coupling.entries = next_entry + self.n_entries
            next_entry += job.blocks[block].capacity
        self._run_blocks(_factor_block, NULL, NULL, NULL)

    cdef int _run_blocks(self, BlockFunction function, const double* rhs, const double* x, double* out) except -1:
        self.job.rhs, self.job.x, self.job.out = rhs, x, out
        return parallel_for(function, &self.job, self.n_states, self.n_blocks, <int>self.n_blocks)

    def solve_lower(self, const double[::1] rhs, double[::1] out):
        self._run_blocks(_solve_lower, &rhs[0], NULL, &out[0])

    def solve_upper(self, const double[::1] rhs, double[::1] out):
        self._run_blocks(_solve_upper, &rhs[0], NULL, &out[0])

    def compute_eisenstat_product(self, const double[::1] vector, const double[::1] x, double[::1] out):
        self._run_blocks(_compute_eisenstat_product, &vector[0], &x[0], &out[0])

    def apply_smoother(self, double[::1] residual, double[::1] x):
        self._run_blocks(_apply_smoother, &residual[0], &x[0], &residual[0])

    def matvec(self, const double[::1] x, double[::1] out):
        self._run_blocks(_matvec, NULL, &x[0], &out[0])

    def compute_residual(self, const double[::1] rhs, const double[::1] x, double[::1] out):
        self._run_blocks(_matvec, &rhs[0], &x[0], &out[0])
