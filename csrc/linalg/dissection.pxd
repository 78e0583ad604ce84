# A fill-reducing elimination order by nested dissection (George): one level of a breadth-first search separates the
# vertices into two halves, and is ordered after both. Subgraphs without a useful level are ordered by minimum degree.
from adjacency cimport OrderedGraph, get_degree
from csr cimport i32, i64, u8
from frontal_matrix cimport estimate_front_work
from heap_buffer cimport reserve_buffer
from libc.math cimport sqrt
from libc.string cimport memcpy
from minimum_degree cimport CANDIDATE, HALO, IGNORED, order_by_minimum_degree
from parallel cimport parallel_for
from work_meter cimport WorkMeter, charge_work


cdef enum:
    SEARCH_WORK_PER_EDGE = 2
    MAX_LEAF_VERTICES = 8
    DENSE_DEGREE_FACTOR = 4  # Vertices of degree above this times √n defeat every separator, so they are ordered last.
    # A separator of s vertices among n is useful if s³ is at most this times n², as on lattices of up to 4 dimensions,
    MAX_SEPARATOR_FACTOR = 8
    # and if there are at most this times s levels. Dissection doubles the fill of a long band.
    MAX_ASPECT_RATIO = 16
    MAX_BAND_COUNT = 16  # A band with a smaller share of the vertices does not justify a minimum degree order.
    MIN_DEGREE_ORDER_VERTICES = 48  # The order of a smaller subgraph matters little.
    MIN_WORK_PER_SEPARATOR_WORK = 12  # Of the whole elimination. It is about 20 on lattices of 2 and 3 dimensions.
    MAX_TASK_VERTICES = 4096  # A range of this size is dissected completely by one thread.
    TASKS_PER_BATCH = 64


# Each vertex is in one range of the order. No edge joins two ranges that are still to be dissected.
cdef struct Dissection:
    OrderedGraph* graph
    i32* range_stops  # By the start of each range: its end, negated for a range that is final.
    u8* is_available  # By vertex: it is not in a separator, and the current search has not reached it.
    u8* roles  # By vertex, for the minimum degree order.
    # A search uses twice its range of each of these, which leaves capacity for a sentinel.
    i32* queue
    i32* level_indptr
    double max_work
    i64[TASKS_PER_BATCH] task_starts
    i64[TASKS_PER_BATCH] task_works


cdef struct LevelStructure:
    i32* vertices  # By distance from the root.
    i32* indptr
    i64 n_levels
    i64 work


cdef inline int compute_fill_reducing_order(OrderedGraph* graph, int threads, WorkMeter* meter) except -1 nogil:
    """Return 0 if the meter's limits are exceeded, or would be by the elimination."""
    cdef:
        Dissection dissection
        i64 k, work, start = 0, n_tasks = 0
        bint has_candidates = False
    _init_dissection(&dissection, graph, meter)
    while start < graph.n:
        k = dissection.range_stops[start]
        if k - start > MAX_TASK_VERTICES:
            work = _bisect_range(&dissection, start, k)
            if work < 0 or not charge_work(meter, work):
                return 0
            continue
        if k - start > MAX_LEAF_VERTICES:
            dissection.task_starts[n_tasks] = start
            n_tasks += 1
        start = max(k, -k)
        if n_tasks == TASKS_PER_BATCH or (n_tasks and start == graph.n):
            with gil:
                parallel_for(_dissect_task, &dissection, n_tasks, n_tasks, threads)
            for k in range(n_tasks):
                if dissection.task_works[k] < 0 or not charge_work(meter, dissection.task_works[k]):
                    return 0
            n_tasks = 0
    for k in range(graph.n):
        graph.inverse_order[graph.order[k]] = <i32>k
        has_candidates |= dissection.roles[k] == CANDIDATE
    if has_candidates:
        return order_by_minimum_degree(graph, dissection.roles, meter)
    return charge_work(meter, graph.n)


cdef inline int _init_dissection(Dissection* dissection, OrderedGraph* graph, WorkMeter* meter) except -1 nogil:
    cdef:
        i64 n = graph.n, n_sparse = 0, n_dense = 0
        i32 vertex
        double max_degree = DENSE_DEGREE_FACTOR * sqrt(<double>n)
    dissection.graph, dissection.max_work = graph, meter.max_work
    dissection.range_stops = <i32*>reserve_buffer(&graph.scratch, (n + 1) * (5 * sizeof(i32) + 2 * sizeof(u8)))
    dissection.queue = dissection.range_stops + n + 1
    dissection.level_indptr = dissection.queue + 2 * (n + 1)
    dissection.is_available = <u8*>(dissection.level_indptr + 2 * (n + 1))
    dissection.roles = dissection.is_available + n
    for vertex in range(n):
        dissection.is_available[vertex] = get_degree(graph, vertex) <= max_degree
        if dissection.is_available[vertex]:
            graph.order[n_sparse], dissection.roles[vertex] = vertex, HALO
            n_sparse += 1
        else:
            n_dense += 1
            graph.order[n - n_dense], dissection.roles[vertex] = vertex, IGNORED
    dissection.range_stops[0] = <i32>n_sparse
    dissection.range_stops[n_sparse] = <i32>-n
    if n_sparse:  # This also moves a pseudo-peripheral vertex to the end of each component.
        charge_work(meter, _split_components(dissection, 0, n_sparse, _search_component(dissection, graph.order[0], 0)))
    return 0


cdef inline void _dissect_task(void* context, i64 task, i64 _start, i64 _stop) noexcept nogil:
    cdef:
        Dissection* dissection = <Dissection*>context
        i64 start = dissection.task_starts[task], task_stop = dissection.range_stops[start]
        i64 stop, work, total_work = 0
    while start < task_stop and total_work >= 0:
        stop = dissection.range_stops[start]
        if stop - start <= MAX_LEAF_VERTICES:
            start = max(stop, -stop)
        else:
            work = _bisect_range(dissection, start, stop)
            total_work = total_work + work if work >= 0 else -1
    dissection.task_works[task] = total_work


cdef inline LevelStructure _search_component(const Dissection* dissection, i32 root, i64 start) noexcept nogil:
    """Search the available vertices, and make them unavailable. `start` selects the workspace of a range."""
    cdef:
        const i64* indptr = dissection.graph.indptr
        const i32* neighbours = dissection.graph.neighbours
        u8* is_available = dissection.is_available
        i32* queue = dissection.queue + 2 * start
        i32* level_indptr = dissection.level_indptr + 2 * start
        i64 k, level_stop, head = 0, tail = 1, n_levels = 0, n_edges = 0
        i32 vertex, neighbour
    queue[0], level_indptr[0], is_available[root] = root, 0, False
    while head < tail:
        level_stop = tail
        while head < level_stop:
            vertex = queue[head]
            head += 1
            n_edges += indptr[vertex + 1] - indptr[vertex]
            for k in range(indptr[vertex], indptr[vertex + 1]):
                neighbour = neighbours[k]
                if is_available[neighbour]:
                    queue[tail], is_available[neighbour] = neighbour, False
                    tail += 1
        n_levels += 1
        level_indptr[n_levels] = <i32>level_stop
    return LevelStructure(queue, level_indptr, n_levels, SEARCH_WORK_PER_EDGE * (n_edges + tail))


cdef inline void _make_available(const Dissection* dissection, const i32* vertices, i64 count) noexcept nogil:
    cdef:
        u8* is_available = dissection.is_available
        i64 k
    for k in range(count):
        is_available[vertices[k]] = True


cdef inline bint _has_available_neighbour(const Dissection* dissection, i32 vertex) noexcept nogil:
    cdef:
        i64 k
        bint has_neighbour = False
    for k in range(dissection.graph.indptr[vertex], dissection.graph.indptr[vertex + 1]):
        has_neighbour |= dissection.is_available[dissection.graph.neighbours[k]]
    return has_neighbour


cdef inline i64 _bisect_range(const Dissection* dissection, i64 start, i64 stop) noexcept nogil:
    """Split a range, and return the work, or −1 if its elimination would be too expensive.

    The search starts at the range's last vertex. The separator is the smallest level that overlaps the middle third.
    Each half then ends with a vertex next to an end of the separator, so the next separator is transverse to this one.
    """
    cdef:
        i32* order = dissection.graph.order
        LevelStructure levels = _search_component(dissection, order[stop - 1], start)
        i64 k, level, second_size, n_moved, size = stop - start, first_size = 0, separator_size = size
    if levels.indptr[levels.n_levels] < size:
        return _split_components(dissection, start, stop, levels)
    for level in range(levels.n_levels):
        if (
            levels.indptr[level + 1] > size // 3
            and levels.indptr[level] < size - size // 3
            and levels.indptr[level + 1] - levels.indptr[level] < separator_size
        ):
            first_size, separator_size = levels.indptr[level], levels.indptr[level + 1] - levels.indptr[level]
    if size >= MIN_DEGREE_ORDER_VERTICES and (
        <double>separator_size * separator_size * separator_size > <double>MAX_SEPARATOR_FACTOR * size * size
        or (levels.n_levels > MAX_ASPECT_RATIO * separator_size and MAX_BAND_COUNT * size >= dissection.graph.n)
    ):
        first_size, separator_size = 0, size
        for k in range(size):
            dissection.roles[levels.vertices[k]] = CANDIDATE
    elif MIN_WORK_PER_SEPARATOR_WORK * estimate_front_work(separator_size, 0) > dissection.max_work:
        return -1
    second_size = size - first_size - separator_size
    _make_available(dissection, levels.vertices + size - second_size, second_size)
    n_moved = separator_size = 0
    for k in range(first_size, size - second_size):  # Only neighbours of the second half must stay in the separator.
        if second_size and not _has_available_neighbour(dissection, levels.vertices[k]):
            order[start + n_moved] = levels.vertices[k]
            n_moved += 1
        else:
            separator_size += 1
            order[stop - separator_size] = levels.vertices[k]
    memcpy(order + start + n_moved, levels.vertices, first_size * sizeof(i32))
    first_size += n_moved
    _make_available(dissection, order + start, first_size)
    for k in range(second_size):
        order[start + first_size + k] = levels.vertices[size - 1 - k]
    dissection.range_stops[start] = <i32>(start + first_size)  # The entry of an empty range is overwritten by the next.
    dissection.range_stops[start + first_size] = <i32>(stop - separator_size)
    dissection.range_stops[stop - separator_size] = <i32>-stop
    return levels.work


cdef inline i64 _split_components(
    const Dissection* dissection, i64 start, i64 stop, LevelStructure levels
) noexcept nogil:
    """Make each component a range that ends with a distant vertex, given a search of the first. Return the work."""
    cdef:
        i32* order = dissection.graph.order
        i32* roots = dissection.graph.inverse_order  # Not yet in use.
        i64 size, work = 0, next_root = stop, end = start
    memcpy(roots + start, order + start, (stop - start) * sizeof(i32))
    while True:
        size = levels.indptr[levels.n_levels]
        memcpy(order + end, levels.vertices, size * sizeof(i32))
        dissection.range_stops[end] = <i32>(end + size)
        end += size
        work += levels.work
        if end == stop:
            _make_available(dissection, order + start, stop - start)
            return work
        next_root -= 1
        while not dissection.is_available[roots[next_root]]:
            next_root -= 1
        levels = _search_component(dissection, roots[next_root], start)
