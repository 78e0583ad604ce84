# The approximate minimum degree order (Amestoy, Davis and Duff), on a quotient graph: an eliminated vertex becomes an
# element, which stands for the clique of its neighbours. Vertices that remain are called variables.
from adjacency cimport OrderedGraph, get_degree
from csr cimport i32, i64, u8, u64
from frontal_matrix cimport estimate_front_work
from heap_buffer cimport Buffer, free_buffer, reallocate_buffer, reserve_buffer
from libc.stdlib cimport free
from libc.string cimport memcpy, memset
from work_meter cimport WorkMeter, charge_work


cdef enum:  # The roles of vertices.
    CANDIDATE  # To be ordered.
    HALO  # Counted in degrees, but never eliminated.
    IGNORED


cdef enum:
    NO_NODE = -1
    WORK_PER_LIST_ENTRY = 5
    WORK_PER_DEGREE_UPDATE = 25


cdef struct Node:
    i64 start  # Of its list: a variable's elements and then its adjacent variables, or an element's variables.
    i64 mark
    i32 length
    i32 n_elements
    i32 weight  # The number of vertices that a variable stands for; 0 once it is merged or eliminated.
    i32 size  # The total weight of an element's variables; 0 once it is absorbed.
    i32 degree  # Of a variable, an upper bound. Of an element, its weight outside the current pivot's element.
    i32 next  # In the list of its degree or, while it is in the pivot's element, of its hash.
    i32 previous  # In the list of its degree, or else the hash.
    i32 next_member  # In the circular list of the vertices that are merged with it.


cdef struct QuotientGraph:
    i64 n
    Node* nodes
    const u8* roles
    i32* variable_lists
    i32* element_lists
    i64 element_lists_end
    i64 element_lists_capacity
    i32* degree_heads
    i32* hash_heads
    i64 min_degree
    i64 mark
    i32* order
    i64 n_ordered
    i64 work  # Since it was last charged.


cdef inline int order_by_minimum_degree(OrderedGraph* graph, const u8* roles, WorkMeter* meter) except -1 nogil:
    """Move the candidates to the start of the order. Return 0 if the meter's limits are exceeded, or would be."""
    cdef:
        QuotientGraph quotient
        Buffer buffer = Buffer(NULL, NULL, 0)
        i64 k, n_candidates
    memset(&quotient, 0, sizeof(quotient))
    try:
        n_candidates = _init_quotient_graph(&quotient, graph, roles, &buffer)
        if not _eliminate_candidates(&quotient, n_candidates, meter):
            return 0
        for k in range(graph.n):
            if roles[graph.order[k]] != CANDIDATE:
                quotient.order[quotient.n_ordered] = graph.order[k]
                quotient.n_ordered += 1
        for k in range(graph.n):
            graph.order[k] = quotient.order[k]
            graph.inverse_order[graph.order[k]] = <i32>k
        return 1
    finally:
        free_buffer(&buffer)
        free(quotient.element_lists)


cdef inline i64 _init_quotient_graph(
    QuotientGraph* quotient, const OrderedGraph* graph, const u8* roles, Buffer* buffer
) except -1 nogil:
    """Return the number of candidates."""
    cdef:
        i64 k, n = graph.n, n_candidates = 0
        i32 vertex, degree
    quotient.n, quotient.roles = n, roles
    quotient.nodes = <Node*>reserve_buffer(buffer, n * sizeof(Node) + (3 * n + graph.indptr[n]) * sizeof(i32))
    quotient.degree_heads = <i32*>(quotient.nodes + n)
    quotient.hash_heads = quotient.degree_heads + n
    quotient.order = quotient.hash_heads + n
    quotient.variable_lists = quotient.order + n
    memset(quotient.degree_heads, NO_NODE, 2 * n * sizeof(i32))
    memcpy(quotient.variable_lists, graph.neighbours, graph.indptr[n] * sizeof(i32))
    for k in range(n):
        vertex = graph.order[k]
        degree = <i32>get_degree(graph, vertex)
        quotient.nodes[vertex] = Node(
            graph.indptr[vertex], 0, degree, 0, roles[vertex] != IGNORED, 0, degree, NO_NODE, NO_NODE, vertex
        )
        _link_by_degree(quotient, vertex)
        n_candidates += roles[vertex] == CANDIDATE
    quotient.work = WORK_PER_DEGREE_UPDATE * n
    return n_candidates


cdef inline int _eliminate_candidates(QuotientGraph* quotient, i64 n_candidates, WorkMeter* meter) except -1 nogil:
    cdef:
        i32 pivot
        i64 size
    while quotient.n_ordered < n_candidates:
        while quotient.degree_heads[quotient.min_degree] == NO_NODE:
            quotient.min_degree += 1
        pivot = quotient.degree_heads[quotient.min_degree]
        _unlink_by_degree(quotient, pivot)
        _append_to_order(quotient, pivot)
        _create_element(quotient, pivot)
        _compute_external_sizes(quotient, pivot)
        _update_variables(quotient, pivot)
        _merge_indistinguishable_variables(quotient, pivot)
        _finish_element(quotient, pivot)
        size = quotient.nodes[pivot].size  # The element is a clique, which must be eliminated later.
        if not charge_work(meter, quotient.work) or estimate_front_work(size, 0) > meter.max_work - meter.work:
            return 0
        quotient.work = 0
    return 1


cdef inline void _link_by_degree(QuotientGraph* quotient, i32 variable) noexcept nogil:
    cdef Node* node = quotient.nodes + variable
    if quotient.roles[variable] == CANDIDATE:
        node.previous, node.next = NO_NODE, quotient.degree_heads[node.degree]
        if node.next != NO_NODE:
            quotient.nodes[node.next].previous = variable
        quotient.degree_heads[node.degree] = variable
        quotient.min_degree = min(quotient.min_degree, node.degree)


cdef inline void _unlink_by_degree(QuotientGraph* quotient, i32 variable) noexcept nogil:
    cdef Node* node = quotient.nodes + variable
    if quotient.roles[variable] == CANDIDATE:
        if node.next != NO_NODE:
            quotient.nodes[node.next].previous = node.previous
        if node.previous != NO_NODE:
            quotient.nodes[node.previous].next = node.next
        else:
            quotient.degree_heads[node.degree] = node.next


cdef inline void _append_to_order(QuotientGraph* quotient, i32 variable) noexcept nogil:
    cdef i32 member = variable
    for _ in range(quotient.nodes[variable].weight):
        quotient.order[quotient.n_ordered] = member
        quotient.n_ordered += 1
        member = quotient.nodes[member].next_member
    quotient.nodes[variable].weight = 0


cdef inline int _create_element(QuotientGraph* quotient, i32 pivot) except -1 nogil:
    """Collect and mark the pivot's neighbours, and absorb its elements."""
    cdef:
        Node* node = quotient.nodes + pivot
        Node* element
        const i32* entries = quotient.variable_lists + node.start
        i64 k, start = quotient.element_lists_end
    if start + quotient.n > quotient.element_lists_capacity:
        quotient.element_lists_capacity = 2 * (start + quotient.n)
        quotient.element_lists = <i32*>reallocate_buffer(
            quotient.element_lists, quotient.element_lists_capacity * sizeof(i32)
        )
    quotient.mark += 1
    for k in range(node.n_elements):
        element = quotient.nodes + entries[k]
        if element.size:
            _extend_element(quotient, node, quotient.element_lists + element.start, element.length)
            element.size = 0
    _extend_element(quotient, node, entries + node.n_elements, node.length - node.n_elements)
    node.start, node.length = start, <i32>(quotient.element_lists_end - start)
    return 0


cdef inline void _extend_element(
    QuotientGraph* quotient, Node* element, const i32* variables, i64 n_variables
) noexcept nogil:
    cdef:
        i64 k
        Node* node
    for k in range(n_variables):
        node = quotient.nodes + variables[k]
        if node.weight and node.mark != quotient.mark:
            node.mark = quotient.mark
            element.size += node.weight
            quotient.element_lists[quotient.element_lists_end] = variables[k]
            quotient.element_lists_end += 1
            _unlink_by_degree(quotient, variables[k])
    quotient.work += WORK_PER_LIST_ENTRY * n_variables


cdef inline void _compute_external_sizes(QuotientGraph* quotient, i32 pivot) noexcept nogil:
    cdef:
        const i32* variables = quotient.element_lists + quotient.nodes[pivot].start
        Node* node
        Node* element
        i64 i, k, mark = quotient.mark
    for i in range(quotient.nodes[pivot].length):
        node = quotient.nodes + variables[i]
        for k in range(node.start, node.start + node.n_elements):
            element = quotient.nodes + quotient.variable_lists[k]
            element.degree = (element.degree if element.mark == mark else element.size) - node.weight
            element.mark = mark


cdef inline void _update_variables(QuotientGraph* quotient, i32 pivot) noexcept nogil:
    """Prune the lists of the pivot's neighbours, bound their degrees outside its element, and hash their lists."""
    cdef:
        const i32* variables = quotient.element_lists + quotient.nodes[pivot].start
        i32* entries
        Node* node
        Node* other
        i64 i, k, degree, length, n_elements
        u64 checksum
        bint is_kept
    for i in range(quotient.nodes[pivot].length):
        node = quotient.nodes + variables[i]
        entries = quotient.variable_lists + node.start
        degree = length = checksum = 0
        for k in range(node.n_elements):
            other = quotient.nodes + entries[k]
            if other.size and other.degree:
                degree += other.degree
                checksum += entries[k]
                entries[length] = entries[k]
                length += 1
            else:  # The element is a subset of the pivot's.
                other.size = 0
        n_elements = length
        for k in range(node.n_elements, node.length):
            other = quotient.nodes + entries[k]
            is_kept = (other.weight != 0) & (other.mark != quotient.mark)
            degree += other.weight * is_kept
            checksum += entries[k] * is_kept
            entries[length] = entries[k]
            length += is_kept
        quotient.work += WORK_PER_DEGREE_UPDATE + WORK_PER_LIST_ENTRY * node.length
        entries[length] = entries[n_elements]  # It fits, since the pivot or one of its elements was removed.
        entries[n_elements] = pivot
        node.length, node.n_elements = <i32>length + 1, <i32>n_elements + 1
        node.degree = <i32>min(node.degree, degree)
        node.previous = NO_NODE
        if quotient.roles[variables[i]] != CANDIDATE:
            continue
        if length:
            node.previous = <i32>(checksum % <u64>quotient.n)
            node.next, quotient.hash_heads[node.previous] = quotient.hash_heads[node.previous], variables[i]
        else:  # Its elimination causes no further fill.
            quotient.nodes[pivot].size -= node.weight
            _append_to_order(quotient, variables[i])


cdef inline void _merge_indistinguishable_variables(QuotientGraph* quotient, i32 pivot) noexcept nogil:
    cdef:
        const i32* variables = quotient.element_lists + quotient.nodes[pivot].start
        i64 i
        i32 bucket, variable
    for i in range(quotient.nodes[pivot].length):
        bucket = quotient.nodes[variables[i]].previous
        if bucket != NO_NODE:
            variable, quotient.hash_heads[bucket] = quotient.hash_heads[bucket], NO_NODE
            while variable != NO_NODE:
                if quotient.nodes[variable].weight and quotient.nodes[variable].next != NO_NODE:
                    _merge_equal_successors(quotient, quotient.nodes + variable)
                variable = quotient.nodes[variable].next


cdef inline void _merge_equal_successors(QuotientGraph* quotient, Node* node) noexcept nogil:
    """Merge into `node` the later variables of its hash bucket whose lists have the same entries."""
    cdef:
        Node* other = node
        i64 k
    quotient.mark += 1
    for k in range(node.start, node.start + node.length):
        quotient.nodes[quotient.variable_lists[k]].mark = quotient.mark
    while other.next != NO_NODE:
        other = quotient.nodes + other.next
        quotient.work += WORK_PER_LIST_ENTRY
        if not other.weight or other.length != node.length:
            continue
        for k in range(other.start, other.start + other.length):
            if quotient.nodes[quotient.variable_lists[k]].mark != quotient.mark:
                break
        else:
            node.weight, other.weight = node.weight + other.weight, 0
            node.next_member, other.next_member = other.next_member, node.next_member


cdef inline void _finish_element(QuotientGraph* quotient, i32 pivot) noexcept nogil:
    """Drop the merged and eliminated variables from the pivot's element, and complete the degrees of the others."""
    cdef:
        Node* element = quotient.nodes + pivot
        Node* node
        i32* variables = quotient.element_lists + element.start
        i64 i, length = 0
    for i in range(element.length):
        node = quotient.nodes + variables[i]
        if node.weight:
            node.degree = <i32>(min(<i64>node.degree + element.size, quotient.n - quotient.n_ordered) - node.weight)
            _link_by_degree(quotient, variables[i])
            variables[length] = variables[i]
            length += 1
    element.length = <i32>length
    quotient.element_lists_end = element.start + length
