"""State orderings that put successors before their predecessors."""

from csr cimport GroupedCSRView, get_row_index, i32, i64, prefetch, prefetch_bytes, prefetch_row, view_grouped_csr
from libc.math cimport INFINITY
from parallel cimport check_signals
from predecessors cimport PairList, PredecessorsView, get_first_list, view_predecessors, visit_pair_list

cdef enum:
    UNVISITED = -1
    ON_STACK = -2
    SETTLED = -2
    SCAN_CHUNK_NNZ = 16  # Bounds the entries that are rescanned each time the search returns to a state.
    MIN_CYCLE_SCANS = 256  # Scans with a back edge that are tolerated whatever their fraction.
    MAX_BATCH_PAIRS = 256
    MAX_BATCH_STATES = 16


cdef inline (i64, i64) _get_entry_range(
    const GroupedCSRView* matrix, const i64* policy_pairs, i64 state
) noexcept nogil:
    if policy_pairs == NULL:
        return matrix.indptr[matrix.state_indptr[state]], matrix.indptr[matrix.state_indptr[state + 1]]
    cdef i64 row = get_row_index(matrix, policy_pairs[state])
    return matrix.indptr[row], matrix.indptr[row + 1]


cdef inline void _prefetch_entries(const GroupedCSRView* matrix, const i64* policy_pairs, i64 state) noexcept nogil:
    cdef i64 start, stop
    start, stop = _get_entry_range(matrix, policy_pairs, state)
    prefetch_bytes(matrix.indices + start, matrix.indices + stop)
    if policy_pairs != NULL:
        prefetch(matrix.data + start)


def write_dfs_postorder(csr, const i64[::1] policy_pairs, double max_cycle_fraction, i32[::1] order, i32[::1] rank):
    """The DFS stack grows from the end of `order`, while the result fills it from the start."""
    cdef:
        GroupedCSRView matrix = view_grouped_csr(csr)
        const i64* policy_pointer = NULL
        i64 root, k, start, stop, best_entry, top, n_ordered = 0, n_scans = 0, n_cycle_scans = 0, work = 0
        i32 state, successor
        double max_weight, weight
        bint has_back_edge
    if policy_pairs is not None:
        policy_pointer = &policy_pairs[0]
    with nogil:
        rank[:matrix.n_states] = UNVISITED
        for root in range(matrix.n_states):
            if rank[root] != UNVISITED:
                continue
            top = matrix.n_states - 1
            order[top], rank[root] = <i32>root, ON_STACK
            while top < matrix.n_states and n_cycle_scans <= MIN_CYCLE_SCANS + max_cycle_fraction * n_scans:
                state, best_entry, max_weight, has_back_edge = order[top], -1, 0, False
                start, stop = _get_entry_range(&matrix, policy_pointer, state)
                # While a state is on the stack, its rank encodes the number of finished chunks.
                start += (ON_STACK - <i64>rank[state]) * SCAN_CHUNK_NNZ
                for k in range(start, min(start + SCAN_CHUNK_NNZ, stop)):
                    successor = matrix.indices[k]
                    has_back_edge |= (rank[successor] <= ON_STACK) & (successor != state)
                    if rank[successor] == UNVISITED:
                        _prefetch_entries(&matrix, policy_pointer, successor)  # It is visited soon.
                        weight = 1 if policy_pointer == NULL else matrix.data[k]
                        if weight > max_weight:
                            best_entry, max_weight = k, weight
                n_scans += 1
                n_cycle_scans += has_back_edge
                if best_entry >= 0:
                    successor, top = matrix.indices[best_entry], top - 1
                    order[top], rank[successor] = successor, ON_STACK
                elif start + SCAN_CHUNK_NNZ < stop:
                    rank[state] -= 1
                else:
                    order[n_ordered], rank[state] = state, <i32>n_ordered
                    n_ordered += 1
                    top += 1
                check_signals(&work, 32)
            if top < matrix.n_states:
                break
    return n_ordered == matrix.n_states


cdef struct HeapEntry:
    double value
    i32 state


cdef struct IndexedHeap:  # A 4-ary max-heap that tracks the index of each state.
    HeapEntry* entries
    i32* heap_index
    i64 size


cdef inline void _sift_up(IndexedHeap* heap, i64 hole, HeapEntry entry) noexcept nogil:
    while hole and heap.entries[(hole - 1) // 4].value < entry.value:
        heap.entries[hole] = heap.entries[(hole - 1) // 4]
        heap.heap_index[heap.entries[hole].state] = <i32>hole
        hole = (hole - 1) // 4
    heap.entries[hole], heap.heap_index[entry.state] = entry, <i32>hole


cdef inline i32 _pop_max(IndexedHeap* heap) noexcept nogil:
    cdef:
        i32 max_state = heap.entries[0].state
        i64 hole = 0, child, sibling
    heap.size -= 1
    while 4 * hole + 1 < heap.size:
        child = 4 * hole + 1
        for sibling in range(child + 1, min(child + 4, heap.size)):
            # Branchless selection of the larger entry.
            child += (sibling - child) & -<i64>(heap.entries[sibling].value > heap.entries[child].value)
        heap.entries[hole] = heap.entries[child]
        heap.heap_index[heap.entries[hole].state] = <i32>hole
        hole = child
    if heap.size:
        _sift_up(heap, hole, heap.entries[heap.size])
    return max_state


cdef inline double _compute_tentative_value(
    const GroupedCSRView* matrix, i64 pair, double reward, double discount, const i32* heap_index, const double* values
) noexcept nogil:
    """Return the value of repeating a pair until it leads to a settled state."""
    cdef:
        i64 k, row = get_row_index(matrix, pair)
        double[2] weight_factors = [0, discount]
        double weight, denominator = 1 - discount
    for k in range(matrix.indptr[row], matrix.indptr[row + 1]):
        weight = matrix.data[k] * weight_factors[heap_index[matrix.indices[k]] == SETTLED]
        reward += weight * values[matrix.indices[k]]
        denominator += weight
    return reward / denominator


cdef struct BestFirstSearch:
    GroupedCSRView matrix
    PredecessorsView reverse
    IndexedHeap heap
    const double* rewards
    double discount
    double* values
    i64* policy_pairs


cdef inline void _relax_pairs(BestFirstSearch* search, const i32* pairs, i64 n_pairs) noexcept nogil:
    """Relax the pairs of unsettled states, in passes that each prefetch the data of the next."""
    cdef:
        i32[MAX_BATCH_PAIRS] unsettled_pairs
        i32* heap_index = search.heap.heap_index
        i64 k, n_unsettled = 0
        i32 pair, state
        double tentative_value
    for k in range(n_pairs):
        unsettled_pairs[n_unsettled] = pairs[k]
        n_unsettled += heap_index[search.reverse.state_of_pair[pairs[k]]] != SETTLED
    for k in range(n_unsettled):
        prefetch(search.rewards + unsettled_pairs[k])
        prefetch_row(&search.matrix, get_row_index(&search.matrix, unsettled_pairs[k]))
    for k in range(n_unsettled):
        pair = unsettled_pairs[k]
        state = search.reverse.state_of_pair[pair]
        tentative_value = _compute_tentative_value(
            &search.matrix, pair, search.rewards[pair], search.discount, heap_index, search.values
        )
        if tentative_value > search.values[state]:
            search.values[state], search.policy_pairs[state] = tentative_value, pair
            if heap_index[state] == UNVISITED:
                heap_index[state] = <i32>search.heap.size
                search.heap.size += 1
                prefetch(search.reverse.indptr + state)
            _sift_up(&search.heap, heap_index[state], HeapEntry(tentative_value, state))


def run_best_first_search(
    csr, predecessors, const double[::1] rewards, double discount, const i32[::1] seeds, double[::1] values,
    i64[::1] policy_pairs, i32[::1] order, i32[::1] heap_index, double[::1] heap_buffer,
):
    cdef:
        BestFirstSearch search = BestFirstSearch(
            view_grouped_csr(csr), view_predecessors(predecessors, None),
            IndexedHeap(<HeapEntry*>&heap_buffer[0], &heap_index[0], 0),
            &rewards[0], discount, &values[0], &policy_pairs[0],
        )
        i32[MAX_BATCH_PAIRS] pairs
        const PredecessorsView* reverse = &search.reverse
        PairList entering
        i64 k, j, entry, batch_start, n_pairs
        i64 n_states = search.matrix.n_states, n_ordered = 0, next_seed = 0, work = 0
        i32 state
        double seed_value
    with nogil:
        heap_index[:n_states] = UNVISITED
        heap_index[n_states:] = SETTLED
        while n_ordered < n_states:
            # With a large frontier, settling states in batches barely changes the order and overlaps cache misses.
            batch_start, n_pairs = n_ordered, 0
            for _ in range(min(1 + search.heap.size // 32, MAX_BATCH_STATES, n_states - n_ordered)):
                while next_seed < n_states and heap_index[seeds[next_seed]] != UNVISITED:
                    next_seed += 1
                seed_value = values[seeds[next_seed]] if next_seed < n_states else -INFINITY
                if search.heap.size and not search.heap.entries[0].value < seed_value:
                    state = _pop_max(&search.heap)
                else:
                    state = seeds[next_seed]
                order[n_ordered], heap_index[state] = state, SETTLED
                n_ordered += 1
                if search.reverse.rows == NULL:
                    prefetch(search.reverse.pairs + search.reverse.indptr[state])
            for k in range(batch_start, n_ordered):
                for j in range(get_first_list(reverse, order[k]), get_first_list(reverse, order[k] + 1)):
                    entering = visit_pair_list(reverse, j)
                    for entry in range(entering.length):
                        pairs[n_pairs] = entering.pairs[entry]
                        n_pairs += 1
                        prefetch(search.matrix.indptr + get_row_index(&search.matrix, entering.pairs[entry]))
                        if n_pairs == MAX_BATCH_PAIRS:
                            _relax_pairs(&search, pairs, n_pairs)
                            n_pairs = 0
                        check_signals(&work, 16)
            _relax_pairs(&search, pairs, n_pairs)
            check_signals(&work, 16 * (n_ordered - batch_start))
