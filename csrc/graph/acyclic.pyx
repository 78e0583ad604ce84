"""Find the states of probability 0 and 1 in an acyclic model by one depth-first search, without the reversed graph."""

from buffers cimport borrow_input, borrow_output
from csr cimport GroupedCSRView, get_row_index, i32, i64, u8, view_grouped_csr
from entry_ranges cimport EntryRange, load_entry_range
from parallel cimport check_signals

cdef enum:  # The bits of a state's class.
    MAY_MISS_GOAL = 1
    MAY_REACH_GOAL = 2
    UNRESOLVED = MAY_MISS_GOAL | MAY_REACH_GOAL
    ON_STACK = 4
    UNVISITED = 8


cdef struct Frame:
    i32 state
    i32 successor_classes  # The bitwise OR of those scanned so far.
    EntryRange entries


FRAME_BYTES = sizeof(Frame)


cdef inline u8 _select_class(
    const GroupedCSRView* matrix, const u8* classes, i32 state, bint minimize, i64* policy_pairs
) noexcept nogil:
    """Return the class of the state's best pair, and write that pair. Its other successors must be classified."""
    cdef:
        i64 pair, row, k
        int pair_class, best_rank = -3, pair_rank
        int[4] class_ranks = [0, 0, 2, 1]  # A pure self-loop has neither bit, and probability 0.
        u8[3] ranked_classes = [MAY_MISS_GOAL, UNRESOLVED, MAY_REACH_GOAL]
    for pair in range(matrix.state_indptr[state], matrix.state_indptr[state + 1]):
        row, pair_class = get_row_index(matrix, pair), 0
        for k in range(matrix.indptr[row], matrix.indptr[row + 1]):
            pair_class |= classes[matrix.indices[k]]
        pair_rank = class_ranks[pair_class & UNRESOLVED] * (-1 if minimize else 1)
        if pair_rank > best_rank:
            best_rank, policy_pairs[state] = pair_rank, pair
    return ranked_classes[abs(best_rank)]


cdef i64 _classify_states(
    GroupedCSRView matrix, bint minimize, u8* classes, Frame* frames, i32* order, i64* policy_pairs
) except -2 nogil:
    cdef:
        i64 depth = 0, n_unresolved = 0, work = 0
        i32 root, successor
        u8 state_class, has_choice
        Frame frame
    for root in range(<i32>matrix.n_states - 1, -1, -1):  # The order of roots in `find_components`.
        if classes[root] != UNVISITED:
            continue
        frame, classes[root] = Frame(root, 0, EntryRange(0, 0, matrix.state_indptr[root])), ON_STACK
        while True:
            if frame.entries.start == frame.entries.stop and frame.entries.next_pair >= 0:
                load_entry_range(&matrix, NULL, matrix.state_indptr[frame.state + 1], &frame.entries)
                check_signals(&work, 4 * (frame.entries.stop - frame.entries.start))
            state_class = 0
            while frame.entries.start < frame.entries.stop:
                successor = matrix.indices[frame.entries.start]
                frame.entries.start += 1
                state_class = classes[successor]
                if state_class == UNVISITED:
                    break
                if (state_class == ON_STACK) & (successor != frame.state):
                    return -1
                frame.successor_classes |= state_class
            if state_class == UNVISITED:
                frames[depth], classes[successor] = frame, ON_STACK
                frame = Frame(successor, 0, EntryRange(0, 0, matrix.state_indptr[successor]))
                depth += 1
                continue
            if frame.entries.next_pair >= 0:
                continue
            state_class = <u8>frame.successor_classes
            # Unless there is a self-loop or a choice among mixed successors, the first pair has this class.
            has_choice = matrix.state_indptr[frame.state + 1] - matrix.state_indptr[frame.state] > 1
            if (state_class >= ON_STACK) | ((state_class == UNRESOLVED) & has_choice):
                state_class = _select_class(&matrix, classes, frame.state, minimize, policy_pairs)
            classes[frame.state], order[n_unresolved] = state_class, frame.state
            n_unresolved += state_class == UNRESOLVED
            if not depth:
                break
            depth -= 1
            frame = frames[depth]
            frame.successor_classes |= state_class
    return n_unresolved


def classify_acyclic_states(csr, goal, terminal_mask, bint minimize, estimates, unresolved_mask, order, frames):
    cdef:
        GroupedCSRView matrix = view_grouped_csr(csr)
        const u8* is_goal = <const u8*>borrow_input(goal, sizeof(u8))
        const u8* is_terminal = <const u8*>borrow_input(terminal_mask, sizeof(u8))
        double* values = <double*>borrow_output(estimates.values, sizeof(double))
        i64* policy_pairs = <i64*>borrow_output(estimates.policy_pairs, sizeof(i64))
        u8* classes = <u8*>borrow_output(unresolved_mask, sizeof(u8))
        i32* unresolved_states = <i32*>borrow_output(order, sizeof(i32))
        Frame* stack = <Frame*>borrow_output(frames, sizeof(u8))
        double[4] class_values = [0, 0, -1 if minimize else 1, 0]
        i64 state, n_unresolved
    with nogil:
        for state in range(matrix.n_states):
            classes[state] = MAY_MISS_GOAL + is_goal[state] if is_terminal[state] else UNVISITED
        n_unresolved = _classify_states(matrix, minimize, classes, stack, unresolved_states, policy_pairs)
        for state in range(matrix.n_states if n_unresolved >= 0 else 0):
            values[state], classes[state] = class_values[classes[state]], classes[state] == UNRESOLVED
    return n_unresolved
