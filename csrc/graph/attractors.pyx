"""Backward reachability and attractors, by breadth-first search on the reversed graph."""

from libc.stdint cimport INT32_MAX

from buffers cimport borrow_input, borrow_output
from csr cimport GroupedCSRView, float_max, get_pair_nnz, get_row_index, i32, i64, prefetch, u8, view_grouped_csr
from parallel cimport check_signals
from predecessors cimport PairList, PredecessorsView, get_first_list, view_predecessors, visit_pair_list


cdef struct BackwardSearch:
    PredecessorsView reverse
    u8* is_reached
    i32* queue
    i64 head
    i64 length
    i64 next_list  # Of the column that was dequeued last, like the next.
    i64 stop_list
    i64 work


cdef inline BackwardSearch _start_search(predecessors, visited_rows, reached_mask, queue) except *:
    """Enqueue the columns of `reached_mask`."""
    cdef:
        u8* is_reached = <u8*>borrow_output(reached_mask, sizeof(u8))
        i32* columns = <i32*>borrow_output(queue, sizeof(i32))
        i64 column, n_columns = len(reached_mask), length = 0
    for column in range(n_columns):
        columns[length] = <i32>column
        length += is_reached[column] != 0
    return BackwardSearch(view_predecessors(predecessors, visited_rows), is_reached, columns, 0, length, 0, 0, 0)


cdef inline void _enqueue_state(BackwardSearch* search, i32 state) noexcept nogil:
    if not search.is_reached[state]:
        search.is_reached[state], search.queue[search.length] = True, state
        search.length += 1


cdef inline void _prefetch_queued(const BackwardSearch* search) noexcept nogil:
    cdef:
        const i32* upcoming = search.queue + search.head
        const i64* indptr = search.reverse.indptr
    if search.length - search.head > 12 and search.reverse.rows == NULL:
        prefetch(indptr + upcoming[12])
        prefetch(search.reverse.pairs + indptr[upcoming[8]])
        if indptr[upcoming[4]] < indptr[upcoming[4] + 1]:
            prefetch(search.reverse.state_of_pair + search.reverse.pairs[indptr[upcoming[4]]])


cdef inline int _load_next_list(BackwardSearch* search, PairList* entering) except -1 nogil:
    """Write the next list of pairs that enter the queued columns, or return 0 if there is none."""
    while search.next_list == search.stop_list:
        if search.head == search.length:
            return 0
        _prefetch_queued(search)
        search.next_list = get_first_list(&search.reverse, search.queue[search.head])
        search.stop_list = get_first_list(&search.reverse, search.queue[search.head] + 1)
        search.head += 1
    entering[0] = visit_pair_list(&search.reverse, search.next_list)
    search.next_list += 1
    check_signals(&search.work, 4 * (entering.length + 1))
    return 1


def mark_predecessors(predecessors, column_mask, queue, u8[::1] pair_mask):
    visited_rows = predecessors.create_row_mask()
    cdef:
        BackwardSearch search = _start_search(predecessors, visited_rows, column_mask, queue)
        PairList entering
        i64 k
    with nogil:
        while _load_next_list(&search, &entering):
            for k in range(entering.length):
                pair_mask[entering.pairs[k]] = True


def extend_backward_reachable(predecessors, enabled_pairs, reached_mask, queue):
    visited_rows = predecessors.create_row_mask()
    cdef:
        BackwardSearch search = _start_search(predecessors, visited_rows, reached_mask, queue)
        const u8* is_enabled = <const u8*>borrow_input(enabled_pairs, sizeof(u8))
        PairList entering
        i64 k, n_targets = search.length
    with nogil:
        while _load_next_list(&search, &entering):
            for k in range(entering.length):
                if is_enabled == NULL or is_enabled[entering.pairs[k]]:
                    _enqueue_state(&search, search.reverse.state_of_pair[entering.pairs[k]])
    return n_targets, search.length


cdef struct GroupsView:
    i32 count
    const i32* label
    const i32* members
    const i32* indptr


cdef GroupsView _view_groups(groups) except *:
    if groups is None:
        return GroupsView(0, NULL, NULL, NULL)
    return GroupsView(
        groups.count, <const i32*>borrow_input(groups.label, sizeof(i32)),
        <const i32*>borrow_input(groups.order, sizeof(i32)), <const i32*>borrow_input(groups.indptr, sizeof(i32)),
    )


cdef inline i32 _count_pairs(
    const GroupedCSRView* matrix, const i32* state_of_pair, const u8* pair_mask, i32* counts
) noexcept nogil:
    """Write each state's number of pairs in the mask, as the differences of a running total. Return the total."""
    cdef:
        i64 k
        i32 total = 0
    for k in range(matrix.n_pairs):
        total += pair_mask[k]
        counts[state_of_pair[k]] = total
    for k in range(matrix.n_states - 1, 0, -1):
        counts[k] -= counts[k - 1]
    return total


cdef inline void _remove_avoiding_pair(
    BackwardSearch* search, const GroupsView* groups, i32* avoiding_counts, i32 state
) noexcept nogil:
    """Decrement the count of the state or its group, and enqueue all members when it reaches 0."""
    cdef i32 k, group = groups.label[state] if groups.count else -1
    if group >= 0:
        state = groups.members[groups.indptr[group]]
    avoiding_counts[state] -= 1
    if avoiding_counts[state] or search.is_reached[state]:
        return
    _enqueue_state(search, state)
    if group >= 0:
        for k in range(groups.indptr[group] + 1, groups.indptr[group + 1]):
            _enqueue_state(search, groups.members[k])


cdef inline bint _can_enter(const GroupedCSRView* matrix, i64 pair, const u8* column_mask) noexcept nogil:
    cdef i64 k, row = get_row_index(matrix, pair)
    for k in range(matrix.indptr[row], matrix.indptr[row + 1]):
        if column_mask[matrix.indices[k]]:
            return True
    return False


def extend_positive_attractor(csr, predecessors, avoiding_pairs, reached_mask, queue, scratch, merged_states):
    visited_rows = predecessors.create_row_mask()
    cdef:
        GroupedCSRView matrix = view_grouped_csr(csr)
        GroupsView groups = _view_groups(merged_states)
        BackwardSearch search = _start_search(predecessors, visited_rows, reached_mask, queue)
        u8* is_avoiding = <u8*>borrow_output(avoiding_pairs, sizeof(u8))
        i32* avoiding_counts = <i32*>borrow_output(scratch, sizeof(i32))
        const i32* state_of_pair = search.reverse.state_of_pair
        i64 k, n_avoiding, n_targets = search.length
        PairList entering
        i32 pair, group
    with nogil:
        n_avoiding = _count_pairs(&matrix, state_of_pair, is_avoiding, avoiding_counts)
        for group in range(groups.count):  # The first member holds the group's count.
            for k in range(groups.indptr[group] + 1, groups.indptr[group + 1]):
                avoiding_counts[groups.members[groups.indptr[group]]] += avoiding_counts[groups.members[k]]
        if n_avoiding < n_targets:  # Scan the successors of the few pairs, and not the predecessors of all targets.
            search.head = n_targets
            for pair in range(matrix.n_pairs):
                if is_avoiding[pair]:
                    if _can_enter(&matrix, pair, search.is_reached):
                        is_avoiding[pair] = False
                        _remove_avoiding_pair(&search, &groups, avoiding_counts, state_of_pair[pair])
                    check_signals(&search.work, get_pair_nnz(&matrix, pair))
        while _load_next_list(&search, &entering):
            for k in range(entering.length):
                pair = entering.pairs[k]
                if is_avoiding[pair]:
                    is_avoiding[pair] = False
                    _remove_avoiding_pair(&search, &groups, avoiding_counts, state_of_pair[pair])
    return n_targets, search.length


cdef inline i64 _select_progress_pair(
    const GroupedCSRView* matrix, const u8* enabled_pairs, const i32* rank, i64 state
) noexcept nogil:
    cdef:
        i64 pair, row, k, best_pair = matrix.state_indptr[state]
        double probability, max_probability = 0
    if matrix.state_indptr[state + 1] == best_pair + 1:
        return best_pair
    for pair in range(matrix.state_indptr[state], matrix.state_indptr[state + 1]):
        if enabled_pairs == NULL or enabled_pairs[pair]:
            row, probability = get_row_index(matrix, pair), 0
            for k in range(matrix.indptr[row], matrix.indptr[row + 1]):
                probability += matrix.data[k] * (rank[matrix.indices[k]] < rank[state])
            if probability >= 1:
                return pair
            best_pair += (pair - best_pair) & -<i64>(probability > max_probability)
            max_probability = float_max(probability, max_probability)
    return best_pair


def select_attractor_pairs(csr, region, scratch, policy):
    cdef:
        GroupedCSRView matrix = view_grouped_csr(csr)
        const u8* enabled_pairs = <const u8*>borrow_input(region.pairs, sizeof(u8))
        const i32* order = <const i32*>borrow_input(region.order, sizeof(i32))
        i32* rank = <i32*>borrow_output(scratch, sizeof(i32))
        i64* policy_pairs = <i64*>borrow_output(policy, sizeof(i64))
        i64 k, n_columns = len(scratch), n_reached = len(region.order), n_targets = region.n_targets, work = 0
        i64 mean_row_nnz = 1 + matrix.n_entries // matrix.n_rows
    with nogil:
        for k in range(n_columns):
            rank[k] = INT32_MAX
        for k in range(n_reached):
            rank[order[k]] = <i32>k
        for k in range(matrix.n_states):  # Index order reads the matrix sequentially.
            if n_targets <= rank[k] < INT32_MAX:
                policy_pairs[k] = _select_progress_pair(&matrix, enabled_pairs, rank, k)
                check_signals(&work, mean_row_nnz * (matrix.state_indptr[k + 1] - matrix.state_indptr[k]))
