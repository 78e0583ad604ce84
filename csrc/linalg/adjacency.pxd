# The undirected graph of a matrix's pattern, and an elimination order of its vertices.
from csr cimport get_row_index, i32, i64
from heap_buffer cimport Buffer, free_buffer, reserve_buffer
from libc.string cimport memset
from submatrix cimport Submatrix, get_local_column, get_source_row
from work_meter cimport WorkMeter, charge_work


cdef enum:
    GRAPH_WORK_PER_ENTRY = 3  # In each of the passes that build the graph.


cdef struct OrderedGraph:  # Must be initialised to all zeros.
    i64 n
    i64* indptr
    i32* neighbours  # Without duplicates or self-loops.
    i32* order
    i32* inverse_order
    Buffer vertex_buffer
    Buffer edge_buffer
    Buffer scratch  # For one step of the analysis at a time.


cdef inline void free_graph(OrderedGraph* graph) noexcept nogil:
    free_buffer(&graph.vertex_buffer)
    free_buffer(&graph.edge_buffer)
    free_buffer(&graph.scratch)


cdef inline i64 get_degree(const OrderedGraph* graph, i64 vertex) noexcept nogil:
    return graph.indptr[vertex + 1] - graph.indptr[vertex]


cdef inline int build_graph(OrderedGraph* graph, const Submatrix* submatrix, WorkMeter* meter) except -1 nogil:
    """Leave the order undefined. If `submatrix.policy_pairs` is NULL, take the union of all pairs' rows."""
    cdef i64 vertex, n = submatrix.n
    graph.n = n
    graph.indptr = <i64*>reserve_buffer(&graph.vertex_buffer, (n + 1) * (sizeof(i64) + 2 * sizeof(i32)))
    graph.order = <i32*>(graph.indptr + n + 1)
    graph.inverse_order = graph.order + n
    memset(graph.indptr, 0, (n + 1) * sizeof(i64))
    if not _scan_edges(graph, submatrix, False, meter):
        return 0
    for vertex in range(n):
        graph.indptr[vertex + 1] += graph.indptr[vertex]
    graph.neighbours = <i32*>reserve_buffer(&graph.edge_buffer, graph.indptr[n] * sizeof(i32))
    return _scan_edges(graph, submatrix, True, meter) and _remove_duplicates(graph, meter)


cdef inline int _scan_edges(
    OrderedGraph* graph, const Submatrix* submatrix, bint is_fill_pass, WorkMeter* meter
) except -1 nogil:
    """Count each vertex's neighbours or, in the fill pass, store them from the back of its list."""
    cdef:
        const i64* indptr = submatrix.matrix.indptr
        const i64* state_indptr = submatrix.matrix.state_indptr
        i32* last_sources = graph.order
        i64 vertex, pair, row, k, column
        bint is_union = submatrix.policy_pairs == NULL
    memset(last_sources, -1, graph.n * sizeof(i32))
    for vertex in range(graph.n):
        last_sources[vertex] = <i32>vertex
        for pair in range(state_indptr[vertex] if is_union else 0, state_indptr[vertex + 1] if is_union else 1):
            row = get_row_index(submatrix.matrix, pair) if is_union else get_source_row(submatrix, vertex)
            for k in range(indptr[row], indptr[row + 1]):
                column = get_local_column(submatrix, k)
                if column < graph.n and last_sources[column] != vertex:
                    last_sources[column] = <i32>vertex
                    _add_neighbour(graph, vertex, column, is_fill_pass)
                    _add_neighbour(graph, column, vertex, is_fill_pass)
            if not charge_work(meter, GRAPH_WORK_PER_ENTRY * (indptr[row + 1] - indptr[row])):
                return 0
    return 1


cdef inline void _add_neighbour(OrderedGraph* graph, i64 vertex, i64 neighbour, bint is_fill_pass) noexcept nogil:
    graph.indptr[vertex] += -1 if is_fill_pass else 1
    if is_fill_pass:
        graph.neighbours[graph.indptr[vertex]] = <i32>neighbour


cdef inline int _remove_duplicates(OrderedGraph* graph, WorkMeter* meter) except -1 nogil:
    cdef:
        i32* last_sources = graph.order
        i64 vertex, k, start, end = 0
        i32 neighbour
    memset(last_sources, -1, graph.n * sizeof(i32))
    for vertex in range(graph.n):
        start, graph.indptr[vertex] = graph.indptr[vertex], end
        for k in range(start, graph.indptr[vertex + 1]):
            neighbour = graph.neighbours[end] = graph.neighbours[k]
            end += last_sources[neighbour] != vertex
            last_sources[neighbour] = <i32>vertex
        if not charge_work(meter, graph.indptr[vertex + 1] - start):
            return 0
    graph.indptr[graph.n] = end
    return 1
