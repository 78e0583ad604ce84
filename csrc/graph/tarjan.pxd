# Tarjan's algorithm for strongly connected components, iterative and with Pearce's space-efficient stack.
from buffers cimport borrow_output
from csr cimport GroupedCSRView, i32, i64, prefetch, u8
from entry_ranges cimport EntryRange, load_entry_range
from parallel cimport check_signals


cdef enum:
    UNVISITED = 0
    FINISHED = 0x7fffffff  # Exceeds every preorder index, so finished states and boundary columns lower no lowlink.


cdef enum StopCondition:
    UNTIL_EXHAUSTED
    UNTIL_FIRST_COMPONENT


cdef struct DFSFrame:
    i32 state
    i32 preorder_index
    EntryRange entries


cdef struct TarjanSearch:
    GroupedCSRView matrix
    const u8* enabled_pairs  # NULL enables all pairs.
    const i64* policy_pairs  # If not NULL, restricts each state to the pair of this policy.
    i32* lowlinks  # Per column: unvisited, finished, or the minimum preorder index known to be reachable.
    DFSFrame* frames
    i32* stack  # Fully explored states whose component is incomplete.
    i32* order  # Output: the states, grouped by component.
    i32* indptr  # Output: the offset of each component in `order`.
    i32 n_components
    i64 work


cdef inline TarjanSearch view_tarjan_workspace(workspace) except *:
    """Borrow the arrays of a TarjanWorkspace. The caller must set the matrix and initialize the lowlinks."""
    cdef TarjanSearch search
    search.enabled_pairs = NULL
    search.policy_pairs = NULL
    search.lowlinks = <i32*>borrow_output(workspace.lowlinks, sizeof(i32))
    search.frames = <DFSFrame*>borrow_output(workspace.frames, sizeof(u8))
    search.stack = <i32*>borrow_output(workspace.stack, sizeof(i32))
    search.order = <i32*>borrow_output(workspace.order, sizeof(i32))
    search.indptr = <i32*>borrow_output(workspace.indptr, sizeof(i32))
    search.n_components = search.work = search.indptr[0] = 0
    return search


cdef inline int run_tarjan_search(
    TarjanSearch* search, i32 root, i64 work_budget, StopCondition stop_condition
) except -1 nogil:
    """Append the components reachable from `root`. On an early stop, all other states revert to unvisited."""
    cdef:
        GroupedCSRView matrix = search.matrix  # A local copy cannot alias the arrays that are written.
        i32* lowlinks = search.lowlinks
        i32* stack = search.stack
        const i64* first_pairs = matrix.state_indptr if search.policy_pairs == NULL else search.policy_pairs
        i64 depth = 0, k, work
        i32 successor = root, n_visited = 0, stack_size = 0, lowlink = FINISHED, successor_lowlink, end
        DFSFrame frame = DFSFrame(root, 0, EntryRange(0, 0, -1))
    while True:
        if successor >= 0:
            n_visited += 1
            frame.state = successor
            frame.preorder_index = lowlinks[successor] = lowlink = n_visited
            frame.entries = EntryRange(0, 0, first_pairs[successor])
            successor = -1
        if frame.entries.start == frame.entries.stop and frame.entries.next_pair >= 0:
            load_entry_range(
                &matrix, search.enabled_pairs,
                matrix.state_indptr[frame.state + 1] if search.policy_pairs == NULL else frame.entries.next_pair + 1,
                &frame.entries,
            )
            work = frame.entries.stop - frame.entries.start + 1
            check_signals(&search.work, 4 * work)
            work_budget -= work
            if work_budget < 0:
                stack[stack_size] = frame.state
                stack_size += 1
                break
        while frame.entries.start < frame.entries.stop:
            k = matrix.indices[frame.entries.start]
            frame.entries.start += 1
            prefetch(first_pairs + k)  # Overlaps two cache misses if the successor is unvisited.
            successor_lowlink = lowlinks[k]
            if successor_lowlink == UNVISITED:
                successor = <i32>k
                break
            lowlink = min(lowlink, successor_lowlink)
        if successor >= 0:
            search.frames[depth], lowlinks[frame.state] = frame, lowlink
            depth += 1
            continue
        if frame.entries.next_pair >= 0:
            continue
        if lowlink == frame.preorder_index:
            k, end = stack_size, search.indptr[search.n_components]
            while stack_size and lowlinks[stack[stack_size - 1]] >= lowlink:
                stack_size -= 1
            for k in range(stack_size, k):
                search.order[end], lowlinks[stack[k]] = stack[k], FINISHED
                end += 1
            search.order[end], lowlinks[frame.state] = frame.state, FINISHED
            search.n_components += 1
            search.indptr[search.n_components] = end + 1
            if stop_condition == UNTIL_FIRST_COMPONENT or not depth:
                break
        else:
            stack[stack_size], lowlinks[frame.state] = frame.state, lowlink
            stack_size += 1
        depth -= 1
        frame = search.frames[depth]
        lowlink = min(lowlink, lowlinks[frame.state])
    for k in range(depth):
        lowlinks[search.frames[k].state] = UNVISITED
    for k in range(stack_size):
        lowlinks[stack[k]] = UNVISITED
    return 0
