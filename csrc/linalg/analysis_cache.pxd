# The symbolic analysis of a multifrontal factorization, retained for the policies that follow.
from adjacency cimport OrderedGraph, build_graph
from assembly_tree cimport build_fronts, build_index_lists
from csr cimport GroupedCSRView, i64
from dissection cimport compute_fill_reducing_order
from multifrontal cimport Multifrontal, load_matrix, schedule_fronts
from submatrix cimport Submatrix
from work_meter cimport WorkMeter


cdef enum:
    # The least work of a multifrontal factorization with its analysis. On planar grids it is 2 to 4 times as much.
    MULTIFRONTAL_WORK_PER_STATE = 150
    MULTIFRONTAL_WORK_PER_ENTRY = 40
    UNION_WORK_PER_ENTRY = 8  # Of the rows of all pairs, to build their graph.
    # Limits for using the union from the first policy on. The first is a multiple of the least work, and the others
    # are percentages of the policy's entries: for the rows of all pairs, and for the union's adjacency lists.
    MAX_INITIAL_UNION_WORK_FACTOR = 4
    MAX_INITIAL_UNION_ENTRY_PERCENTAGE = 1000
    MAX_INITIAL_UNION_ADJACENCY_PERCENTAGE = 150


cdef struct AnalysisCache:  # Must be initialised to all zeros.
    Multifrontal factors
    bint is_complete
    i64 n_rows  # Of the submatrix for which the analysis was made.
    double total_work  # Of the last analysis of a single policy, and one numeric factorization.
    double rejected_union_work  # The last limit that the union of all pairs' patterns exceeded.


cdef inline double estimate_min_multifrontal_work(i64 n, i64 n_entries) noexcept nogil:
    return MULTIFRONTAL_WORK_PER_STATE * n + MULTIFRONTAL_WORK_PER_ENTRY * n_entries


cdef inline int load_if_covered(
    AnalysisCache* cache, const Submatrix* submatrix, double discount, int threads, WorkMeter* meter
) except -1 nogil:
    """Load the submatrix if the analysis covers its pattern, and was not made for a much larger one."""
    return (
        cache.is_complete
        and cache.factors.tree.n == (submatrix.matrix.n_states if cache.factors.is_union else submatrix.n)
        and 2 * submatrix.n > cache.n_rows
        and load_matrix(&cache.factors, submatrix, discount, threads, meter)
    )


cdef inline int predict_union(
    AnalysisCache* cache, OrderedGraph* graph, const Submatrix* submatrix, i64 n_entries, int threads, WorkMeter* meter
) except -1 nogil:
    """Compute the fronts for the union of all pairs' patterns, which covers every policy; or return 0.

    The union is used if it is close to the first policy's pattern, or if its numeric factorization takes less work
    than the previous policy did with its analysis.
    """
    cdef:
        const GroupedCSRView* matrix = submatrix.matrix
        Submatrix union_matrix = Submatrix(matrix, NULL, matrix.n_states, NULL, NULL)
        bint is_first = not cache.total_work
        double max_work = cache.total_work
    if is_first and 100 * matrix.n_entries <= MAX_INITIAL_UNION_ENTRY_PERCENTAGE * n_entries:
        max_work = MAX_INITIAL_UNION_WORK_FACTOR * estimate_min_multifrontal_work(submatrix.n, n_entries)
    if matrix.n_pairs == submatrix.n or max_work <= max(
        2 * cache.rejected_union_work, <double>UNION_WORK_PER_ENTRY * matrix.n_entries
    ):
        return 0
    if not build_graph(graph, &union_matrix, meter):
        return 0
    if is_first and 100 * graph.indptr[graph.n] > MAX_INITIAL_UNION_ADJACENCY_PERCENTAGE * n_entries:
        return 0
    cache.n_rows, cache.factors.is_union = submatrix.n, True
    if _build_tree(cache, graph, 4 * max_work, threads, meter) and cache.factors.tree.work <= max_work:
        return 1
    cache.rejected_union_work = max_work
    return 0


cdef inline int predict_submatrix(
    AnalysisCache* cache, OrderedGraph* graph, const Submatrix* submatrix, double max_work, int threads,
    WorkMeter* meter,
) except -1 nogil:
    """Compute the fronts, and so the work and memory. Return 0 if the work is found to exceed `max_work` first."""
    cdef i64 initial_work = meter.work
    cache.n_rows, cache.factors.is_union, cache.is_complete = submatrix.n, False, False
    if not (build_graph(graph, submatrix, meter) and _build_tree(cache, graph, max_work, threads, meter)):
        return 0
    cache.total_work = meter.work - initial_work + cache.factors.tree.work
    return 1


cdef inline int _build_tree(
    AnalysisCache* cache, OrderedGraph* graph, double max_work, int threads, WorkMeter* meter
) except -1 nogil:
    cdef:
        i64 outer_max_work = meter.max_work
        bint is_built
    if max_work < meter.max_work - meter.work:
        meter.max_work = meter.work + <i64>max_work
    cache.is_complete = False
    is_built = compute_fill_reducing_order(graph, threads, meter) and build_fronts(&cache.factors.tree, graph, meter)
    meter.max_work = outer_max_work
    return is_built


cdef inline int complete_analysis(
    AnalysisCache* cache, OrderedGraph* graph, int threads, WorkMeter* meter
) except -1 nogil:
    """Follow a prediction with the index lists and the schedule."""
    if build_index_lists(&cache.factors.tree, graph, meter):
        schedule_fronts(&cache.factors, threads)
        cache.is_complete = True
    return cache.is_complete
