# The numeric phase of multifrontal GTH elimination, and its triangular solves.
#
# Each thread factors one partition: the subtrees within a range of the postorder. The remaining fronts form the last
# partition, and are factored afterwards, one at a time. The arithmetic does not depend on the partitions.
from assembly_tree cimport (
    NO_PARENT, AssemblyTree, Front, build_single_front, free_assembly_tree, get_front_size, get_pivot_start
)
from csr cimport GroupedCSRView, i32, i64
from frontal_matrix cimport (
    MIN_PARALLEL_ROWS, FrontalMatrix, eliminate_front, eliminate_large_front, enable_flush_to_zero, estimate_front_work,
    get_front_stride, restore_float_mode, round_up_to_tile,
)
from heap_buffer cimport Buffer, free_buffer, reserve_buffer
from libc.float cimport DBL_MIN
from libc.string cimport memcmp, memcpy, memset
from parallel cimport MAX_THREADS, SIGNAL_CHECK_WORK, check_signals, count_blocks, parallel_for
from submatrix cimport Submatrix, get_local_column, get_source_row
from work_meter cimport WorkMeter, charge_work


cdef enum:
    LOAD_WORK_PER_ENTRY = 6
    CLEARED_ENTRIES_PER_WORK = 4
    MIN_PARTITION_WORK = 200_000
    MAX_UNINTERRUPTED_WORK = 50_000_000  # A front that takes more work is in the last partition.
    ROUND_WORK = 20_000_000  # Of each partition between two checks for interrupts.


cdef struct Partition:
    double* frontal_data
    double* stack  # The Schur complements that await their parents.
    i64 frontal_capacity
    i64 stack_capacity
    i64 stack_size
    i64 next_front
    i64 stop_front
    i64 round_work
    bint is_singular


cdef struct Multifrontal:  # Must be initialised to all zeros.
    AssemblyTree tree
    bint is_union  # Whether the vertices are all states of the matrix, and not the submatrix's local indices.
    i32* row_indices  # By local index of the submatrix.
    i64 n_rows
    double* values  # The exit probability of each index; then each edge's entries above and below the diagonal.
    const double* factored_values  # Those of the current factors, or NULL if there are none.
    double* exit_probabilities  # By index, like the next two.
    double* pivots
    double* solution
    double* front_vector
    bint has_subnormal_entry  # In the matrix. The factors may lack it.
    double* lower
    double* upper
    Partition* partitions
    i64 n_partitions
    Buffer value_buffer
    Buffer factor_buffer
    Buffer partition_buffer
    Buffer workspace


cdef struct LoadContext:
    const Multifrontal* factors
    const Submatrix* submatrix
    double discount
    # Threads only ever write the opposite of the initial values.
    bint is_covered
    bint has_subnormal_entry


cdef inline void free_multifrontal(Multifrontal* factors) noexcept nogil:
    free_assembly_tree(&factors.tree)
    free_buffer(&factors.value_buffer)
    free_buffer(&factors.factor_buffer)
    free_buffer(&factors.partition_buffer)
    free_buffer(&factors.workspace)


cdef inline int _allocate_values(Multifrontal* factors, i64 n_rows, i64 n_values) except -1 nogil:
    """Allocate two matrices of `n_values` entries. Equal arguments give the same addresses and keep the data."""
    cdef i64 n = factors.tree.n
    factors.exit_probabilities = <double*>reserve_buffer(
        &factors.value_buffer, (4 * n + 2 * n_values) * sizeof(double) + n * sizeof(i32)
    )
    factors.pivots = factors.exit_probabilities + n
    factors.solution = factors.pivots + n
    factors.front_vector = factors.solution + n
    factors.values = factors.front_vector + n
    factors.row_indices = <i32*>(factors.values + 2 * n_values)
    if factors.values == factors.factored_values:
        factors.values += n_values
    factors.n_rows = n_rows
    return 0


cdef inline int load_matrix(
    Multifrontal* factors, const Submatrix* submatrix, double discount, int threads, WorkMeter* meter
) except -1 nogil:
    """Copy the entries. Return 0 if the analysed pattern lacks one, or if the meter's limits are exceeded.

    A vertex outside the submatrix gets a row of the identity.
    """
    cdef:
        const AssemblyTree* tree = &factors.tree
        LoadContext context
        i64 row, k, n_values = _count_values(tree), work = LOAD_WORK_PER_ENTRY * n_values
    context.factors, context.submatrix, context.discount = factors, submatrix, discount
    context.is_covered, context.has_subnormal_entry = True, False
    _allocate_values(factors, submatrix.n, n_values)
    memset(factors.values, 0, n_values * sizeof(double))
    for k in range(tree.n if submatrix.n < tree.n else 0):
        factors.values[k] = 1
    for row in range(submatrix.n):
        k = submatrix.states[row] if factors.is_union and submatrix.states != NULL else row
        factors.row_indices[row] = tree.vertex_indices[k]
    with gil:
        parallel_for(_load_rows, &context, submatrix.n, count_blocks(submatrix.n, work // 2), threads)
    factors.has_subnormal_entry = context.has_subnormal_entry
    return charge_work(meter, work) and context.is_covered


cdef inline i64 _count_values(const AssemblyTree* tree) noexcept nogil:
    return tree.n + 2 * tree.edge_indptr[tree.n]


cdef inline void _load_rows(void* raw_context, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        LoadContext* context = <LoadContext*>raw_context
        Submatrix submatrix = context.submatrix[0]
        const Multifrontal* factors = context.factors
        double* edge_values = factors.values + factors.tree.n
        const i64* indptr = submatrix.matrix.indptr
        i64 row, source_row, k, edge
        i32 index, column
        double value, exit_probability, discount = context.discount
    for row in range(start, stop if context.is_covered else start):
        source_row, index, exit_probability = get_source_row(&submatrix, row), factors.row_indices[row], 1 - discount
        for k in range(indptr[source_row], indptr[source_row + 1]):
            column, value = get_local_column(&submatrix, k), discount * submatrix.matrix.data[k]
            if _is_subnormal(value):
                context.has_subnormal_entry = True
            if column >= submatrix.n:
                exit_probability += value
            elif column != row:
                column = factors.row_indices[column]
                edge = _find_edge(&factors.tree, min(index, column), max(index, column))
                if edge < 0:
                    context.is_covered = False
                    return
                edge_values[2 * edge + (column < index)] += value
        factors.values[index] = exit_probability


cdef inline bint _is_subnormal(double value) noexcept nogil:
    return value < DBL_MIN and value > 0


cdef inline i64 _find_edge(const AssemblyTree* tree, i32 source, i32 target) noexcept nogil:
    """Return −1 if there is none. The last steps of the search have no branches, and may read beyond the group."""
    cdef:
        i64 k, offset = 0, edge = tree.edge_indptr[source], count = tree.edge_indptr[source + 1] - edge
    while count > 4:
        edge += (count >> 1) * (tree.edge_targets[edge + (count >> 1)] <= target)
        count -= count >> 1
    for k in range(4):
        offset += (k < count) & (tree.edge_targets[edge + k] < target)
    return edge + offset if (offset < count) & (tree.edge_targets[edge + offset] == target) else -1


cdef inline int schedule_fronts(Multifrontal* factors, int threads) except -1 nogil:
    """Assign each front its partition, and the offset of its Schur complement on that partition's stack."""
    cdef:
        AssemblyTree* tree = &factors.tree
        i64 k, child, size, n_ranges = <i64>min(<double>min(threads, MAX_THREADS), tree.work / MIN_PARTITION_WORK)
        Front* front
        Partition* partition
    factors.factored_values = NULL
    factors.n_partitions = n_ranges + 1 if n_ranges > 1 else 1
    factors.partitions = <Partition*>reserve_buffer(&factors.partition_buffer, factors.n_partitions * sizeof(Partition))
    memset(factors.partitions, 0, factors.n_partitions * sizeof(Partition))
    if n_ranges > 1:  # The second pass discounts the fronts that the first moved to the last partition.
        _partition_fronts(tree, n_ranges, _partition_fronts(tree, n_ranges, tree.work))
    for k in range(tree.n_fronts):
        front = tree.fronts + k
        partition = factors.partitions + front.partition
        child = front.first_child
        while child != NO_PARENT:
            if tree.fronts[child].partition == front.partition:
                partition.stack_size = min(partition.stack_size, tree.fronts[child].stack_offset)
            child = tree.fronts[child].next_sibling
        front.stack_offset, size = partition.stack_size, get_front_size(front)
        partition.stack_size += <i64>front.n_border * (front.n_border + 1)
        partition.stack_capacity = max(partition.stack_capacity, partition.stack_size)
        partition.frontal_capacity = max(partition.frontal_capacity, round_up_to_tile(size) * get_front_stride(size))
        partition.stop_front = k + 1
    return 0


cdef inline double _partition_fronts(AssemblyTree* tree, i64 n_ranges, double total_work) noexcept nogil:
    """Divide `total_work` evenly among the ranges, and return the work that remains in them."""
    cdef:
        i64 k, child
        double work, preceding_work = 0, range_work = 0
        bint was_in_range
        Front* front
    for k in range(tree.n_fronts):
        front = tree.fronts + k
        work, was_in_range = estimate_front_work(front.n_pivots, front.n_border), front.partition < n_ranges
        front.partition = <i32>min(preceding_work * n_ranges / total_work, n_ranges - 1.0)
        child = front.first_child
        while child != NO_PARENT and tree.fronts[child].partition == front.partition:
            child = tree.fronts[child].next_sibling
        if child != NO_PARENT or work > MAX_UNINTERRUPTED_WORK:
            front.partition = <i32>n_ranges
        preceding_work += work * was_in_range
        range_work += work * (front.partition < n_ranges)
    return max(range_work, 1.0)


cdef inline int _allocate_factors(Multifrontal* factors) except -1 nogil:
    """The last partition runs alone, so its frontal matrix overlays those of the others."""
    cdef:
        Partition* partitions = factors.partitions
        i64 k, last = factors.n_partitions - 1, frontal_size = 0, stack_size = 0
        double* frontal_data
        double* stack
    factors.lower = <double*>reserve_buffer(&factors.factor_buffer, 2 * factors.tree.n_factor_entries * sizeof(double))
    factors.upper = factors.lower + factors.tree.n_factor_entries
    for k in range(last + 1):
        frontal_size += partitions[k].frontal_capacity * (k < last)
        stack_size += partitions[k].stack_capacity
    frontal_size = max(frontal_size, partitions[last].frontal_capacity)
    frontal_data = <double*>reserve_buffer(&factors.workspace, (frontal_size + stack_size) * sizeof(double))
    stack = frontal_data + frontal_size
    for k in range(last + 1):
        partitions[k].frontal_data = frontal_data if k < last else <double*>factors.workspace.data
        partitions[k].stack, partitions[k].next_front, partitions[k].is_singular = stack, 0, False
        frontal_data += partitions[k].frontal_capacity
        stack += partitions[k].stack_capacity
    return 0


cdef inline int factor_fronts(Multifrontal* factors, int threads, WorkMeter* meter) except -1 nogil:
    """Factor the loaded matrix if it has changed. Return 0 if it is singular or the meter's limits are exceeded."""
    cdef:
        i64 k, initial_work, work = 1, last = factors.n_partitions - 1
        const Front* front
        FrontalMatrix matrix
    if factors.factored_values != NULL and not memcmp(
        factors.values, factors.factored_values, _count_values(&factors.tree) * sizeof(double)
    ):
        return 1
    factors.factored_values = NULL
    _allocate_factors(factors)
    while last and work:
        with gil:
            parallel_for(_factor_partition, factors, last, last, threads)
        work = 0
        for k in range(last):
            work += factors.partitions[k].round_work
            if factors.partitions[k].is_singular:
                return 0
        if not charge_work(meter, work):
            return 0
    for k in range(factors.tree.n_fronts):
        front = factors.tree.fronts + k
        if front.partition != last:
            continue
        matrix, initial_work = _view_front(factors, front), meter.work
        if not (
            _clear_interruptibly(&matrix, meter)
            and _assemble_interruptibly(factors, front, &matrix, meter)
            and _eliminate_alone(factors, front, &matrix, initial_work, threads, meter)
        ):
            return 0
    factors.factored_values = factors.values
    return 1


cdef inline int factor_dense(
    Multifrontal* factors, const Submatrix* submatrix, double discount, int threads, WorkMeter* meter
) except -1 nogil:
    """Factor the submatrix as a single front, which needs no analysis."""
    cdef:
        const GroupedCSRView* source = submatrix.matrix
        i64 row, source_row, k, n = submatrix.n, initial_work = meter.work
        FrontalMatrix matrix
        double* entries
        bint has_subnormal_entry = False
    build_single_front(&factors.tree, n)
    schedule_fronts(factors, 1)
    _allocate_values(factors, n, 0)
    _allocate_factors(factors)
    matrix = _view_front(factors, factors.tree.fronts)
    if not _clear_interruptibly(&matrix, meter):
        return 0
    for row in range(n):
        factors.row_indices[row], source_row = <i32>row, get_source_row(submatrix, row)
        entries = matrix.data + (matrix.pivot_start + row) * matrix.stride + matrix.pivot_start
        entries[n] = 1 - discount
        for k in range(source.indptr[source_row], source.indptr[source_row + 1]):
            entries[min(get_local_column(submatrix, k), n)] += discount * source.data[k]
            has_subnormal_entry |= _is_subnormal(discount * source.data[k])
    factors.has_subnormal_entry = has_subnormal_entry
    return _eliminate_alone(factors, factors.tree.fronts, &matrix, initial_work, threads, meter)


cdef inline int _clear_interruptibly(const FrontalMatrix* matrix, WorkMeter* meter) except -1 nogil:
    cdef i64 count, start = 0, stop = round_up_to_tile(matrix.size) * matrix.stride
    while start < stop:
        count = min(stop - start, SIGNAL_CHECK_WORK)
        memset(matrix.data + start, 0, count * sizeof(double))
        start += count
        if not charge_work(meter, count // CLEARED_ENTRIES_PER_WORK):
            return 0
    return 1


cdef inline int _assemble_interruptibly(
    const Multifrontal* factors, const Front* front, const FrontalMatrix* matrix, WorkMeter* meter
) except -1 nogil:
    cdef:
        const Front* child
        i64 child_index = front.first_child
    _copy_matrix_entries(factors, front, matrix)
    while child_index != NO_PARENT:
        child = factors.tree.fronts + child_index
        _add_schur_complement(factors, child, matrix.data, matrix.stride)
        child_index = child.next_sibling
        meter.next_check_work -= <i64>child.n_border * child.n_border  # The child has been charged for this work.
        if not charge_work(meter, 0):
            return 0
    return 1


cdef inline int _eliminate_alone(
    const Multifrontal* factors, const Front* front, FrontalMatrix* matrix, i64 initial_work, int threads,
    WorkMeter* meter,
) except -1 nogil:
    """Eliminate a front of the last partition. Return 0 if a pivot is zero or the meter's limits are exceeded."""
    cdef i64 final_work = initial_work + <i64>estimate_front_work(front.n_pivots, front.n_border)
    if not (
        eliminate_large_front(matrix, threads, meter) if matrix.size >= MIN_PARALLEL_ROWS else eliminate_front(matrix)
    ):
        return 0
    _push_schur_complement(factors, front, matrix)
    return charge_work(meter, final_work - meter.work)


cdef inline void _factor_partition(void* context, i64 block, i64 _start, i64 _stop) noexcept nogil:
    """Continue a partition for one round."""
    cdef:
        Multifrontal* factors = <Multifrontal*>context
        Partition partition = factors.partitions[block]  # A copy avoids false sharing.
        const Front* front
        FrontalMatrix matrix
    partition.round_work = 0
    while partition.next_front < partition.stop_front and partition.round_work < ROUND_WORK:
        front = factors.tree.fronts + partition.next_front
        partition.next_front += 1
        if front.partition == block:
            partition.round_work += <i64>estimate_front_work(front.n_pivots, front.n_border)
            matrix = _assemble_front(factors, front)
            if not eliminate_front(&matrix):
                partition.is_singular = True
                break
            _push_schur_complement(factors, front, &matrix)
    factors.partitions[block] = partition


cdef inline FrontalMatrix _view_front(const Multifrontal* factors, const Front* front) noexcept nogil:
    cdef:
        double* data = factors.partitions[front.partition].frontal_data
        i64 size = get_front_size(front), stride = get_front_stride(size), pivot_start = get_pivot_start(front)
    return FrontalMatrix(
        data, stride, pivot_start, pivot_start + front.n_pivots, size, factors.lower + front.factor_offset,
        factors.upper + front.factor_offset, factors.pivots + front.start, factors.exit_probabilities + front.start,
    )


cdef inline FrontalMatrix _assemble_front(const Multifrontal* factors, const Front* front) noexcept nogil:
    cdef:
        FrontalMatrix matrix = _view_front(factors, front)
        i64 child = front.first_child
    memset(matrix.data, 0, round_up_to_tile(matrix.size) * matrix.stride * sizeof(double))
    _copy_matrix_entries(factors, front, &matrix)
    while child != NO_PARENT:
        _add_schur_complement(factors, factors.tree.fronts + child, matrix.data, matrix.stride)
        child = factors.tree.fronts[child].next_sibling
    return matrix


cdef inline void _copy_matrix_entries(
    const Multifrontal* factors, const Front* front, const FrontalMatrix* matrix
) noexcept nogil:
    """Copy the pivots' rows and columns of the loaded matrix."""
    cdef:
        const AssemblyTree* tree = &factors.tree
        const double* edge_values = factors.values + tree.n
        i64 index, edge, position
    for index in range(front.start, front.start + front.n_pivots):
        position = matrix.pivot_start + index - front.start
        matrix.data[position * matrix.stride + matrix.size] = factors.values[index]
        for edge in range(tree.edge_indptr[index], tree.edge_indptr[index + 1]):
            matrix.data[position * matrix.stride + tree.edge_positions[edge]] = edge_values[2 * edge]
            matrix.data[tree.edge_positions[edge] * matrix.stride + position] = edge_values[2 * edge + 1]


cdef inline void _add_schur_complement(
    const Multifrontal* factors, const Front* child, double* data, i64 stride
) noexcept nogil:
    cdef:
        const i32* positions = factors.tree.parent_positions + child.border_offset
        const double* source = factors.partitions[child.partition].stack + child.stack_offset
        double* row
        double* next_row
        i64 i = 0, j, position, width = child.n_border + 1
    while i + 2 <= child.n_border:  # Two rows share the loads of the positions.
        row, next_row = data + positions[i] * stride, data + positions[i + 1] * stride
        for j in range(width):
            position = positions[j]
            row[position] += source[j]
            next_row[position] += source[width + j]
        source += 2 * width
        i += 2
    if i < child.n_border:
        row = data + positions[i] * stride
        for j in range(width):
            row[positions[j]] += source[j]


cdef inline void _push_schur_complement(
    const Multifrontal* factors, const Front* front, const FrontalMatrix* matrix
) noexcept nogil:
    cdef:
        double* target = factors.partitions[front.partition].stack + front.stack_offset
        const double* source = matrix.data + matrix.pivot_stop * (matrix.stride + 1)
        i64 i, width = front.n_border + 1
    for i in range(front.n_border):
        memcpy(target + i * width, source + i * matrix.stride, width * sizeof(double))


cdef inline int solve_multifrontal(
    const Multifrontal* factors, const double* rhs, double* x, bint is_transposed
) except -1 nogil:
    """`x` may be `rhs`."""
    cdef:
        const AssemblyTree* tree = &factors.tree
        i64 k, unchecked_work = 0
    if factors.n_rows < tree.n:
        memset(factors.solution, 0, tree.n * sizeof(double))
    for k in range(factors.n_rows):
        factors.solution[factors.row_indices[k]] = rhs[k]
    for k in range(tree.n_fronts):
        _substitute_forward(factors, tree.fronts + k, is_transposed)
        check_signals(&unchecked_work, tree.fronts[k].n_pivots * get_front_size(tree.fronts + k))
    for k in range(tree.n_fronts - 1, -1, -1):
        _substitute_backward(factors, tree.fronts + k, is_transposed)
        check_signals(&unchecked_work, tree.fronts[k].n_pivots * get_front_size(tree.fronts + k))
    for k in range(factors.n_rows):
        x[k] = factors.solution[factors.row_indices[k]]
    return 0


cdef inline void _substitute_forward(
    const Multifrontal* factors, const Front* front, bint is_transposed
) noexcept nogil:
    cdef:
        const double* entries = (factors.upper if is_transposed else factors.lower) + front.factor_offset
        const i32* border = factors.tree.borders + front.border_offset
        double* x = factors.solution + front.start
        double* sums = factors.front_vector
        i64 pivot, k, n_pivots = front.n_pivots, n_border = front.n_border
        double value
        unsigned float_mode = enable_flush_to_zero()
    memset(sums, 0, n_border * sizeof(double))
    for pivot in range(n_pivots):
        value = x[pivot] = x[pivot] if is_transposed else x[pivot] / factors.pivots[front.start + pivot]
        for k in range(n_pivots - pivot - 1):
            x[pivot + 1 + k] += value * entries[k]
        entries += n_pivots - pivot - 1
        for k in range(n_border):
            sums[k] += value * entries[k]
        entries += n_border
    restore_float_mode(float_mode)
    for k in range(n_border):
        factors.solution[border[k]] += sums[k]


cdef inline void _substitute_backward(
    const Multifrontal* factors, const Front* front, bint is_transposed
) noexcept nogil:
    cdef:
        i64 pivot, k, length, n_pivots = front.n_pivots, size = front.n_pivots + front.n_border
        const double* entries = (factors.lower if is_transposed else factors.upper) + front.factor_offset
        const i32* border = factors.tree.borders + front.border_offset
        double* x = factors.front_vector
        double value
        unsigned float_mode = enable_flush_to_zero()
    for k in range(front.n_border):
        x[n_pivots + k] = factors.solution[border[k]]
    entries += n_pivots * size - n_pivots * (n_pivots + 1) // 2
    for pivot in range(n_pivots - 1, -1, -1):
        length = size - pivot - 1
        entries -= length
        value = factors.solution[front.start + pivot] + _compute_dot(entries, x + pivot + 1, length)
        x[pivot] = value / factors.pivots[front.start + pivot] if is_transposed else value
        factors.solution[front.start + pivot] = x[pivot]
    restore_float_mode(float_mode)


cdef inline double _compute_dot(const double* a, const double* b, i64 length) noexcept nogil:
    """Sum from the end, because b[0] is the value that was computed last."""
    cdef:
        double[4] sums = [0, 0, 0, 0]
        double total
        i64 k
    while length > 4:
        length -= 4
        for k in range(4):
            sums[k] += a[length + k] * b[length + k]
    total = (sums[0] + sums[2]) + (sums[1] + sums[3])
    for k in range(length - 1, -1, -1):
        total += a[k] * b[k]
    return total
