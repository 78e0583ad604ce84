# Sparse LU factorization of I − γP by GTH elimination (Grassmann, Taksar and Heyman), which never subtracts.
# A pivot is the sum of its row's exit probability and off-diagonal entries, so tiny exit probabilities stay accurate.
#
# Rows are eliminated one at a time in the given order, which suits small, banded and nearly triangular matrices. If
# that causes fill, a multifrontal factorization of the symmetrised pattern in a fill-reducing order takes over.
from adjacency cimport OrderedGraph, free_graph
from analysis_cache cimport (
    AnalysisCache, complete_analysis, estimate_min_multifrontal_work, load_if_covered, predict_submatrix, predict_union
)
from assembly_tree cimport AssemblyTree
from csr cimport GroupedCSRView, i32, i64, u64
from frontal_matrix cimport estimate_front_work
from heap_buffer cimport reallocate_buffer
from libc.float cimport DBL_MIN
from libc.math cimport INFINITY
from libc.stdlib cimport free
from libc.string cimport memset
from multifrontal cimport Multifrontal, factor_dense, factor_fronts, free_multifrontal, load_matrix, solve_multifrontal
from parallel cimport SIGNAL_CHECK_WORK, check_signals
from sparse_accumulator cimport (
    SparseAccumulator, add_entry, add_scaled_row, flush_row, get_min_column, remove_min_column
)
from submatrix cimport Submatrix, get_local_column, get_source_row
from triangular_factor cimport (
    Offsets, TriangularFactor, append_entry, compute_factor_dot, count_row_entries, count_row_runs, scatter_row,
    start_row,
)
from work_meter cimport WorkMeter, charge_work, is_within_limits


cdef enum:
    # The cost model of row elimination.
    RUN_ENTRIES_PER_WORK = 4
    WORK_PER_ROW = 24
    WORK_PER_ENTRY = 4
    WORK_PER_RUN = 6
    WORK_PER_MULTIPLIER = 12
    MOVING_AVERAGE_ROWS = 32
    ABORT_WORK_FACTOR = 2  # Stop early when the extrapolated work exceeds the budget by this factor.
    MIN_ROW_WORK_PER_ENTRY = 16  # If there is any fill.
    # An analysis may take this many times the extrapolated work of row elimination, which ignores the growth of fill.
    ANALYSIS_WORK_FACTOR = 256
    LARGE_SUBMATRIX_RATIO = 4  # A submatrix is large if the matrix has at most this many times its states.


cdef struct LU:  # Must be initialised to all zeros.
    i64 n
    i64 capacity
    TriangularFactor lower  # The multipliers, nonnegative.
    TriangularFactor upper  # The reduced rows divided by their pivots, nonnegative.
    double* pivots  # The start of the single allocation that holds all per-state vectors.
    double* exit_probabilities  # The fraction of each reduced row that is discounted or enters the boundary.
    SparseAccumulator row
    OrderedGraph graph
    AnalysisCache[2] caches  # For small submatrices and for large ones, so that the former do not evict the latter.
    Multifrontal dense
    i64 last_row_work  # Of the last large submatrix, if row elimination completed it.
    const Multifrontal* multifrontal  # The factors, or NULL if they are in `lower` and `upper`.
    i64 n_operations  # Bounds the sum of the relative changes of rows by rounding, in units of ε/2.
    i64 work  # See work_meter.pxd.
    double required_work  # After a failure, an estimate of the budget that would suffice, or 0 if there is none.
    i64 unchecked_work  # Since the last signal check.
    int threads  # Set by the caller; 0 means 1.
    void* is_timed_out  # A borrowed Python callable, or NULL.
    bint is_singular


cdef struct EliminationBudget:
    i64 work
    i64 work_per_entry  # Added for each entry of the submatrix.
    i64 entries


cdef inline int reserve_vectors(LU* lu, i64 n) except -1 nogil:
    cdef i64 n_words = n // 64 + 1
    if n > lu.capacity:
        lu.pivots = <double*>reallocate_buffer(
            lu.pivots, (n + 1) * (3 * sizeof(double) + 2 * sizeof(Offsets)) + n_words * (sizeof(u64) + sizeof(i32))
        )
        lu.capacity = n
        lu.exit_probabilities = lu.pivots + n
        lu.row.weights = lu.pivots + 2 * n
        lu.lower.row_starts = <Offsets*>(lu.pivots + 3 * n)
        lu.upper.row_starts = lu.lower.row_starts + n + 1
        lu.row.bitmap = <u64*>(lu.upper.row_starts + n + 1)
        lu.row.word_heap = <i32*>(lu.row.bitmap + n_words)
    lu.n = n
    return 0


cdef inline void free_lu(LU* lu) noexcept nogil:
    free(lu.pivots)
    free(lu.lower.runs)
    free(lu.lower.data)
    free(lu.upper.runs)
    free(lu.upper.data)
    free_graph(&lu.graph)
    free_multifrontal(&lu.caches[0].factors)
    free_multifrontal(&lu.caches[1].factors)
    free_multifrontal(&lu.dense)


cdef inline int factor_matrix(
    LU* lu, const GroupedCSRView* matrix, const i64* policy_pairs, double discount, EliminationBudget budget
) except -1 nogil:
    return factor_submatrix(lu, Submatrix(matrix, policy_pairs, matrix.n_states, NULL, NULL), discount, &budget)


cdef inline int factor_submatrix(
    LU* lu, Submatrix submatrix, double discount, EliminationBudget* budget
) except -1 nogil:
    """Subtract the work from `budget`. Return 0 if that is exceeded, on timeout, or if the matrix is singular."""
    cdef:
        i64 row, source_row, n_entries = 0
        AnalysisCache* cache = &lu.caches[_is_large(&submatrix)]
        WorkMeter meter
        bint is_factored
    for row in range(submatrix.n):
        source_row = get_source_row(&submatrix, row)
        n_entries += submatrix.matrix.indptr[source_row + 1] - submatrix.matrix.indptr[source_row]
    budget.work += budget.work_per_entry * n_entries
    meter = WorkMeter(0, budget.work, SIGNAL_CHECK_WORK - lu.unchecked_work, lu.is_timed_out, False)
    reserve_vectors(lu, submatrix.n)
    lu.is_singular, lu.multifrontal, lu.required_work = False, NULL, 0
    lu.threads, lu.n_operations = max(lu.threads, 1), 0
    if estimate_front_work(submatrix.n, 0) <= MIN_ROW_WORK_PER_ENTRY * n_entries:
        is_factored = _factor_dense(lu, &submatrix, discount, budget.entries, &meter)
    elif load_if_covered(cache, &submatrix, discount, lu.threads, &meter):
        is_factored = _is_affordable(lu, &cache.factors.tree, budget.entries, &meter) and _record_outcome(
            lu, &cache.factors, factor_fronts(&cache.factors, lu.threads, &meter), &meter
        )
    else:
        is_factored = _factor_rows(lu, &submatrix, discount, n_entries, budget.entries, &meter)
    lu.n_operations += n_entries
    lu.work = meter.work
    lu.unchecked_work = SIGNAL_CHECK_WORK - (meter.next_check_work - meter.work)
    budget.work -= meter.work
    return is_factored


cdef inline bint _is_large(const Submatrix* submatrix) noexcept nogil:
    return LARGE_SUBMATRIX_RATIO * submatrix.n >= submatrix.matrix.n_states


cdef inline int _factor_rows(
    LU* lu, const Submatrix* submatrix, double discount, i64 n_entries, i64 max_entries, WorkMeter* meter
) except -1 nogil:
    """Eliminate row by row, but change to the dense or multifrontal method once that is estimated to take less work."""
    cdef:
        AnalysisCache* cache = &lu.caches[_is_large(submatrix)]
        i64 row, row_work, total_row_work = 0, n = submatrix.n
        i64 previous_row_work = lu.last_row_work if _is_large(submatrix) else 0
        double dense_work = estimate_front_work(n, 0)
        double min_multifrontal_work = estimate_min_multifrontal_work(n, n_entries)
        bint is_dense_cheaper = dense_work <= min_multifrontal_work and n * n <= max_entries
        double switch_work = dense_work if is_dense_cheaper else min_multifrontal_work
        bint is_predicted = False
        double mean_row_work = 0  # An exponential moving average.
        double remaining_work
    lu.row.heap_size = 0
    memset(lu.row.weights, 0, n * sizeof(double))
    memset(lu.row.bitmap, 0, (n // 64 + 1) * sizeof(u64))
    start_row(&lu.lower, 0)
    start_row(&lu.upper, 0)
    if _is_large(submatrix):
        lu.last_row_work = 0
    for row in range(n):
        row_work = _reduce_row(lu, submatrix, <i32>row, get_source_row(submatrix, row), discount)
        if not charge_work(meter, row_work) or lu.lower.end.entry + lu.upper.end.entry > max_entries:
            return 0
        if not lu.pivots[row] > 0:
            lu.is_singular = True
            return 0
        total_row_work += row_work
        mean_row_work += (row_work - mean_row_work) * (1.0 / MOVING_AVERAGE_ROWS)
        remaining_work = max(mean_row_work * (n - row - 1), <double>(previous_row_work - total_row_work))
        if is_dense_cheaper:  # Small matrices fill in late, so the work already done counts too.
            if remaining_work + 2 * total_row_work > dense_work:
                return _factor_dense(lu, submatrix, discount, max_entries, meter)
            continue
        if remaining_work <= min_multifrontal_work or 32 * total_row_work <= min_multifrontal_work:
            continue
        if remaining_work > switch_work and not is_predicted:
            switch_work = 16 * remaining_work  # For the next attempt.
            is_predicted = min_multifrontal_work <= meter.max_work - meter.work and (
                (_is_large(submatrix) and predict_union(cache, &lu.graph, submatrix, n_entries, lu.threads, meter))
                or predict_submatrix(
                    cache, &lu.graph, submatrix, ANALYSIS_WORK_FACTOR * remaining_work, lu.threads, meter
                )
            )
            if is_predicted:
                switch_work = cache.factors.tree.work
                if not _is_affordable(lu, &cache.factors.tree, max_entries, meter):
                    switch_work = INFINITY
        if remaining_work > switch_work:
            return (
                complete_analysis(cache, &lu.graph, lu.threads, meter)
                and load_matrix(&cache.factors, submatrix, discount, lu.threads, meter)
                and _record_outcome(lu, &cache.factors, factor_fronts(&cache.factors, lu.threads, meter), meter)
            )
        if <double>total_row_work * (n - row - 1) / (row + 1) / ABORT_WORK_FACTOR > meter.max_work - meter.work:
            return 0
    if _is_large(submatrix) and not is_predicted:
        lu.last_row_work = total_row_work
    return 1


cdef inline int _factor_dense(
    LU* lu, const Submatrix* submatrix, double discount, i64 max_entries, WorkMeter* meter
) except -1 nogil:
    lu.required_work = meter.work + estimate_front_work(submatrix.n, 0) + 1
    if lu.required_work > meter.max_work or submatrix.n * submatrix.n > max_entries:
        return 0
    return _record_outcome(lu, &lu.dense, factor_dense(&lu.dense, submatrix, discount, lu.threads, meter), meter)


cdef inline bint _is_affordable(
    LU* lu, const AssemblyTree* tree, i64 max_entries, const WorkMeter* meter
) noexcept nogil:
    lu.required_work = 2 * meter.work + tree.work
    return tree.work <= meter.max_work - meter.work and 2 * tree.n_factor_entries <= max_entries


cdef inline bint _record_outcome(
    LU* lu, const Multifrontal* factors, bint is_factored, const WorkMeter* meter
) noexcept nogil:
    lu.multifrontal = factors
    lu.is_singular = not is_factored and is_within_limits(meter)
    # Each multiplier carries the error of its pivot: a sum in four lanes, and under 32 other roundings.
    lu.n_operations = <i64>(factors.tree.n_operations / 4) + 32 * (factors.tree.n_factor_entries + factors.tree.n)
    return is_factored


cdef inline i64 _reduce_row(
    LU* lu, const Submatrix* submatrix, i32 row, i64 source_row, double discount
) except -1 nogil:
    """Compute one row of both factors by eliminating the earlier columns, and return the work."""
    cdef:
        const GroupedCSRView* matrix = submatrix.matrix
        SparseAccumulator accumulator = lu.row
        i64 k, n_run_entries = 0, row_nnz = matrix.indptr[source_row + 1] - matrix.indptr[source_row]
        i64 work = WORK_PER_ROW + WORK_PER_ENTRY * row_nnz
        i32 column
        double multiplier, pivot, exit_probability = 1 - discount
    for k in range(matrix.indptr[source_row], matrix.indptr[source_row + 1]):
        column = get_local_column(submatrix, k)
        if column < submatrix.n:
            add_entry(&accumulator, column, discount * matrix.data[k])
        else:
            exit_probability += discount * matrix.data[k]
    while accumulator.heap_size:
        column = get_min_column(&accumulator)
        if column >= row:
            break
        multiplier = accumulator.weights[column]
        if multiplier:
            append_entry(&lu.lower, column, multiplier)
            exit_probability += multiplier * lu.exit_probabilities[column]
            add_scaled_row(&accumulator, &lu.upper, column, multiplier)
            n_run_entries += count_row_entries(&lu.upper, column)
            lu.n_operations += 4
            work += WORK_PER_MULTIPLIER + WORK_PER_RUN * count_row_runs(&lu.upper, column)
        remove_min_column(&accumulator, column)
    accumulator.weights[row] = 0
    pivot = exit_probability + flush_row(&accumulator, &lu.upper)
    lu.pivots[row] = pivot
    lu.exit_probabilities[row] = exit_probability / pivot
    start_row(&lu.lower, row + 1)
    start_row(&lu.upper, row + 1)
    for k in range(lu.upper.row_starts[row].entry, lu.upper.end.entry):
        lu.upper.data[k] /= pivot
    lu.n_operations += 8 + n_run_entries + 2 * count_row_entries(&lu.upper, row)
    return work + n_run_entries // RUN_ENTRIES_PER_WORK


cdef inline int solve_lu(LU* lu, const double* rhs, double* x) except -1 nogil:
    """Solve by forward and back substitution, with zero boundary values. `x` may be `rhs`."""
    cdef i64 row
    if lu.multifrontal != NULL:
        return solve_multifrontal(lu.multifrontal, rhs, x, False)
    for row in range(lu.n):
        x[row] = (rhs[row] + compute_factor_dot(&lu.lower, row, x)) / lu.pivots[row]
        check_signals(&lu.unchecked_work, count_row_entries(&lu.lower, row) + 1)
    for row in range(lu.n - 1, -1, -1):
        x[row] += compute_factor_dot(&lu.upper, row, x)
        check_signals(&lu.unchecked_work, count_row_entries(&lu.upper, row) + 1)
    return 0


cdef inline int solve_lu_transposed(LU* lu, double* x) except -1 nogil:
    """Replace x by x·(I − γP)⁻¹."""
    cdef i64 row
    if lu.multifrontal != NULL:
        return solve_multifrontal(lu.multifrontal, x, x, True)
    for row in range(lu.n):
        scatter_row(&lu.upper, row, x)
        check_signals(&lu.unchecked_work, count_row_entries(&lu.upper, row) + 1)
    for row in range(lu.n - 1, -1, -1):
        x[row] /= lu.pivots[row]
        scatter_row(&lu.lower, row, x)
        check_signals(&lu.unchecked_work, count_row_entries(&lu.lower, row) + 1)
    return 0


cdef inline i64 count_factor_entries(const LU* lu) noexcept nogil:
    """This is also about twice the work of one solve."""
    if lu.multifrontal != NULL:
        return 2 * lu.multifrontal.tree.n_factor_entries + lu.n
    return lu.lower.end.entry + lu.upper.end.entry + lu.n


cdef inline double find_min_operand(const LU* lu) noexcept nogil:
    """Return the minimum nonzero operand of the factorization's multiplications, which bounds their underflow."""
    cdef const Multifrontal* factors = lu.multifrontal
    if factors != NULL:
        return min(
            _find_min_nonzero(factors.lower, 2 * factors.tree.n_factor_entries),
            _find_min_nonzero(factors.exit_probabilities, factors.tree.n),
            DBL_MIN if factors.has_subnormal_entry else 1.0,
        )
    return min(
        _find_min_nonzero(lu.lower.data, lu.lower.end.entry),
        _find_min_nonzero(lu.upper.data, lu.upper.end.entry),
        _find_min_nonzero(lu.exit_probabilities, lu.n),
    )


cdef inline double _find_min_nonzero(const double* values, i64 count) noexcept nogil:
    """The result is at most 1."""
    cdef:
        i64 k
        double minimum = 1
    for k in range(count):
        if values[k]:
            minimum = min(minimum, values[k])
    return minimum
