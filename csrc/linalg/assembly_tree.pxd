# The symbolic analysis of a multifrontal factorization: its fronts, their index lists, and its work and memory.
# An index is a position in the final elimination order, and a position is a row or column of a frontal matrix.
from adjacency cimport OrderedGraph, get_degree
from csr cimport i32, i64
from frontal_matrix cimport count_front_entries, count_front_operations, estimate_front_work, round_up_to_tile
from heap_buffer cimport Buffer, free_buffer, reserve_buffer
from libc.string cimport memcpy, memset
from work_meter cimport WorkMeter, charge_work


cdef enum:
    NO_PARENT = -1
    ANALYSIS_WORK_PER_EDGE = 6  # In each pass over the graph.


cdef struct Front:
    i32 start  # The index of the first pivot.
    i32 n_pivots
    i32 n_border  # Later indices that the pivots' rows and columns reach.
    i32 parent
    i32 first_child
    i32 next_sibling
    i64 border_offset  # Into `borders` and `parent_positions`.
    i64 factor_offset
    # Assigned by the schedule.
    i64 stack_offset
    i32 partition


cdef struct AssemblyTree:  # Must be initialised to all zeros.
    i64 n
    i64 n_fronts
    Front* fronts  # In postorder.
    i32* vertex_indices
    i32* borders  # Ascending within a front.
    i32* parent_positions  # Of each front's border and then its exit column, in the parent's frontal matrix.
    i64* edge_indptr  # The edges of the graph, grouped by their smaller index.
    i32* edge_targets  # The larger index, ascending within a group. At least four integers follow the last.
    i32* edge_positions  # Of the larger index, in the frontal matrix of the smaller.
    i64 n_border_entries
    i64 n_factor_entries  # In each of the two factors.
    double n_operations
    double work  # Of the numeric factorization.
    Buffer front_buffer
    Buffer list_buffer


cdef inline void free_assembly_tree(AssemblyTree* tree) noexcept nogil:
    free_buffer(&tree.front_buffer)
    free_buffer(&tree.list_buffer)


cdef inline i64 get_front_size(const Front* front) noexcept nogil:
    return round_up_to_tile(front.n_pivots) + front.n_border


cdef inline i64 get_pivot_start(const Front* front) noexcept nogil:
    return round_up_to_tile(front.n_pivots) - front.n_pivots


cdef inline int build_fronts(AssemblyTree* tree, OrderedGraph* graph, WorkMeter* meter) except -1 nogil:
    """Compute the fronts and the totals, and change the graph's order to an equivalent one that groups the pivots."""
    cdef:
        i64 n = graph.n
        i32* parents = <i32*>reserve_buffer(&graph.scratch, 4 * n * sizeof(i32))
        i32* border_counts = parents + n
        i32* scratch = parents + 2 * n
    tree.n = n
    if not _compute_elimination_tree(graph, parents, scratch, meter):
        return 0
    _apply_postorder(graph, parents, scratch, scratch + n)
    if not _count_borders(graph, parents, border_counts, scratch, scratch + n, meter):
        return 0
    tree.n_fronts = _amalgamate_fronts(n, parents, border_counts, scratch)
    tree.fronts = <Front*>reserve_buffer(&tree.front_buffer, tree.n_fronts * sizeof(Front))
    _number_fronts(tree, graph, parents, border_counts, scratch, scratch + n)
    _compute_totals(tree)
    return 1


cdef inline int build_single_front(AssemblyTree* tree, i64 n) except -1 nogil:
    tree.n, tree.n_fronts = n, 1
    tree.fronts = <Front*>reserve_buffer(&tree.front_buffer, sizeof(Front))
    tree.fronts[0] = Front(0, <i32>n, 0, NO_PARENT, NO_PARENT, NO_PARENT, 0, 0, 0, 0)
    _compute_totals(tree)
    return 0


cdef inline i32 _link_to_root(i32* ancestors, i32 node, i32 root) noexcept nogil:
    """Point the path from `node` at `root`, and return the path's former end."""
    cdef i32 ancestor = ancestors[node]
    ancestors[node] = root
    while ancestor != node and ancestor != root:
        node, ancestor = ancestor, ancestors[ancestor]
        ancestors[node] = root
    return ancestor


cdef inline int _compute_elimination_tree(
    const OrderedGraph* graph, i32* parents, i32* ancestors, WorkMeter* meter
) except -1 nogil:
    """Liu's algorithm, with path compression."""
    cdef:
        i32 index, vertex, other
        i64 k
    for index in range(graph.n):
        parents[index], ancestors[index], vertex = NO_PARENT, index, graph.order[index]
        for k in range(graph.indptr[vertex], graph.indptr[vertex + 1]):
            other = graph.inverse_order[graph.neighbours[k]]
            if other < index:
                other = _link_to_root(ancestors, other, index)
                if other != index:
                    parents[other] = index
        if not charge_work(meter, ANALYSIS_WORK_PER_EDGE * (get_degree(graph, vertex) + 1)):
            return 0
    return 1


cdef inline void _permute_order(OrderedGraph* graph, const i32* new_indices) noexcept nogil:
    cdef i32 vertex
    for vertex in range(graph.n):
        graph.inverse_order[vertex] = new_indices[graph.inverse_order[vertex]]
        graph.order[graph.inverse_order[vertex]] = vertex


cdef inline void _apply_postorder(OrderedGraph* graph, i32* parents, i32* new_indices, i32* scratch) noexcept nogil:
    """Renumber the tree so that each subtree is a range."""
    cdef:
        i32* sizes = new_indices  # Each is replaced after its last use.
        i32* stops = scratch  # Of the unassigned part of each subtree's range.
        i32* stop
        i32 index, size, root_stop = <i32>graph.n
    memset(sizes, 0, graph.n * sizeof(i32))
    for index in range(graph.n):
        sizes[index] += 1
        if parents[index] != NO_PARENT:
            sizes[parents[index]] += sizes[index]
    for index in range(graph.n - 1, -1, -1):
        stop = &root_stop if parents[index] == NO_PARENT else stops + parents[index]
        size = sizes[index]
        new_indices[index] = stops[index] = stop[0] - 1
        stop[0] -= size
    for index in range(graph.n):
        scratch[new_indices[index]] = NO_PARENT if parents[index] == NO_PARENT else new_indices[parents[index]]
    memcpy(parents, scratch, graph.n * sizeof(i32))
    _permute_order(graph, new_indices)


cdef inline int _count_borders(
    const OrderedGraph* graph, const i32* parents, i32* counts, i32* ancestors, i32* last_columns, WorkMeter* meter
) except -1 nogil:
    """Count the entries below the diagonal in each column of the factor (Gilbert, Ng and Peyton).

    A row's entries are the union of the tree paths from its neighbours up to it. So a count is a sum over a subtree,
    with 1 at each neighbour, and −1 at the row and at the lowest common ancestor of consecutive neighbours.
    """
    cdef:
        i32 index, vertex, row, node
        i64 k
    for index in range(graph.n):
        counts[index], ancestors[index], last_columns[index] = 0, index, index
    for index in range(graph.n):
        vertex = graph.order[index]
        for k in range(graph.indptr[vertex], graph.indptr[vertex + 1]):
            row = graph.inverse_order[graph.neighbours[k]]
            if row > index:
                node, last_columns[row] = last_columns[row], index
                while ancestors[node] != node:
                    ancestors[node] = ancestors[ancestors[node]]
                    node = ancestors[node]
                counts[index] += 1
                counts[node] -= 1
        if parents[index] != NO_PARENT:
            ancestors[index] = parents[index]
            counts[parents[index]] += counts[index]
        if not charge_work(meter, ANALYSIS_WORK_PER_EDGE * (get_degree(graph, vertex) + 4)):
            return 0
    return 1


cdef inline i64 _amalgamate_fronts(i64 n, const i32* parents, const i32* border_counts, i32* n_pivots) noexcept nogil:
    """Merge each front into its parent if that saves work, and return the number of fronts.

    A front is identified with its last pivot. The pivot count of any other index becomes 0.
    """
    cdef i64 index, parent, n_fronts = n
    for index in range(n):
        n_pivots[index] = 1
    for index in range(n):
        parent = parents[index]
        if parent != NO_PARENT and (
            estimate_front_work(n_pivots[index] + n_pivots[parent], border_counts[parent])
            <= estimate_front_work(n_pivots[index], border_counts[index])
            + estimate_front_work(n_pivots[parent], border_counts[parent])
        ):
            n_pivots[parent] += n_pivots[index]
            n_pivots[index] = 0
            n_fronts -= 1
    return n_fronts


cdef inline void _number_fronts(
    AssemblyTree* tree, OrderedGraph* graph, const i32* parents, const i32* border_counts, i32* n_pivots,
    i32* front_indices,
) noexcept nogil:
    cdef:
        i32* new_indices = n_pivots  # Each is replaced after its last use.
        i32 index, front_index = <i32>tree.n_fronts, stop = <i32>tree.n
        Front* front
    for index in range(tree.n - 1, -1, -1):
        if n_pivots[index]:
            front_index -= 1
            front_indices[index] = front_index
            front = tree.fronts + front_index
            front[0] = Front(stop, n_pivots[index], border_counts[index], NO_PARENT, NO_PARENT, NO_PARENT, 0, 0, 0, 0)
            stop -= front.n_pivots
            if parents[index] != NO_PARENT:
                front.parent = front_indices[parents[index]]
                front.next_sibling = tree.fronts[front.parent].first_child
                tree.fronts[front.parent].first_child = front_index
        else:
            front_indices[index] = front_indices[parents[index]]
        tree.fronts[front_indices[index]].start -= 1
        new_indices[index] = tree.fronts[front_indices[index]].start
    _permute_order(graph, new_indices)


cdef inline void _compute_totals(AssemblyTree* tree) noexcept nogil:
    cdef:
        i64 k
        Front* front
    tree.n_border_entries = tree.n_factor_entries = 0
    tree.n_operations = tree.work = 0
    for k in range(tree.n_fronts):
        front = tree.fronts + k
        front.border_offset, front.factor_offset = tree.n_border_entries, tree.n_factor_entries
        tree.n_border_entries += front.n_border + 1
        tree.n_factor_entries += count_front_entries(front.n_pivots, front.n_border)
        tree.n_operations += count_front_operations(front.n_pivots, front.n_border + 1)
        tree.work += estimate_front_work(front.n_pivots, front.n_border)


cdef inline int build_index_lists(AssemblyTree* tree, OrderedGraph* graph, WorkMeter* meter) except -1 nogil:
    """Append each row, in order, to the fronts on the paths from its neighbours, so that no list needs sorting."""
    cdef:
        i64 k, edge, n = tree.n, n_edges = graph.indptr[n] // 2, mean_appends = tree.n_border_entries // n
        i32* front_indices = <i32*>reserve_buffer(&graph.scratch, (n + 2 * tree.n_fronts) * sizeof(i32))
        i32* last_rows = front_indices + n
        i32* lengths = last_rows + tree.n_fronts
        i32 index, vertex, other
        Front* front
    tree.edge_indptr = <i64*>reserve_buffer(
        &tree.list_buffer, (n + 2) * sizeof(i64) + (n + 2 * n_edges + 2 * tree.n_border_entries + 4) * sizeof(i32)
    )
    tree.vertex_indices = <i32*>(tree.edge_indptr + n + 2)
    tree.edge_targets = tree.vertex_indices + n
    tree.edge_positions = tree.edge_targets + n_edges
    tree.borders = tree.edge_positions + n_edges
    tree.parent_positions = tree.borders + tree.n_border_entries
    memcpy(tree.vertex_indices, graph.inverse_order, n * sizeof(i32))
    for index in range(tree.n_fronts):
        front = tree.fronts + index
        last_rows[index], lengths[index] = -1, 0
        for k in range(front.start, front.start + front.n_pivots):
            front_indices[k] = index
        if front.parent != NO_PARENT:
            k = front.border_offset + front.n_border
            tree.parent_positions[k] = <i32>get_front_size(tree.fronts + front.parent)
    _count_edges(tree, graph)
    for index in range(n):
        vertex = graph.order[index]
        for k in range(graph.indptr[vertex], graph.indptr[vertex + 1]):
            other = graph.inverse_order[graph.neighbours[k]]
            if other < index:
                edge = tree.edge_indptr[other + 1]
                tree.edge_indptr[other + 1] += 1
                tree.edge_targets[edge] = index
                _append_row(tree, front_indices[other], index, last_rows, lengths, tree.edge_positions + edge)
        if not charge_work(meter, ANALYSIS_WORK_PER_EDGE * (2 * get_degree(graph, vertex) + mean_appends)):
            return 0
    return 1


cdef inline void _count_edges(AssemblyTree* tree, const OrderedGraph* graph) noexcept nogil:
    """Write the start of each group one entry late, where appending the edges turns it into the group's end."""
    cdef i64 vertex, index, k, count
    tree.edge_indptr[0] = tree.edge_indptr[1] = 0
    for vertex in range(tree.n):
        index, count = graph.inverse_order[vertex], 0
        for k in range(graph.indptr[vertex], graph.indptr[vertex + 1]):
            count += graph.inverse_order[graph.neighbours[k]] > index
        tree.edge_indptr[index + 2] = count
    for index in range(tree.n):
        tree.edge_indptr[index + 2] += tree.edge_indptr[index + 1]


cdef inline void _append_row(
    AssemblyTree* tree, i32 front_index, i32 row, i32* last_rows, i32* lengths, i32* position
) noexcept nogil:
    """Add `row` to the borders of a front and its ancestors that lack it, and write its position in that front."""
    cdef:
        const Front* front = tree.fronts + front_index
        i64 entry
    while row >= front.start + front.n_pivots:
        if last_rows[front_index] == row:
            position[0] = <i32>round_up_to_tile(front.n_pivots) + lengths[front_index] - 1
            return
        position[0] = <i32>round_up_to_tile(front.n_pivots) + lengths[front_index]
        entry = front.border_offset + lengths[front_index]
        tree.borders[entry] = last_rows[front_index] = row
        lengths[front_index] += 1
        position, front_index = tree.parent_positions + entry, front.parent
        front = tree.fronts + front_index
    position[0] = <i32>get_pivot_start(front) + row - front.start
