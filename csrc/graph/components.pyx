"""Strongly connected components, and maximal end components."""

from csr cimport GroupedCSRView, get_row_index, i32, i64, u8, view_grouped_csr
from libc.math cimport sqrt
from libc.stdint cimport INT64_MAX
from parallel cimport check_signals
from predecessors cimport PairList, PredecessorsView, get_first_list, view_predecessors, visit_pair_list
from tarjan cimport FINISHED, UNTIL_EXHAUSTED, UNVISITED, UNTIL_FIRST_COMPONENT
from tarjan cimport DFSFrame, TarjanSearch, run_tarjan_search, view_tarjan_workspace

FRAME_BYTES = sizeof(DFSFrame)


cdef TarjanSearch _create_search(csr, const u8[::1] enabled_pairs, workspace) except *:
    cdef:
        i32[::1] lowlinks = workspace.lowlinks
        TarjanSearch search = view_tarjan_workspace(workspace)
    search.matrix = view_grouped_csr(csr)
    if enabled_pairs is not None:
        search.enabled_pairs = &enabled_pairs[0]
    lowlinks[:search.matrix.n_states] = UNVISITED
    lowlinks[search.matrix.n_states:] = FINISHED
    return search


cdef int _write_labels(TarjanSearch* search, i32* label) except -1 nogil:
    cdef i32 component, k
    for component in range(search.n_components):
        for k in range(search.indptr[component], search.indptr[component + 1]):
            label[search.order[k]] = component
        check_signals(&search.work, search.indptr[component + 1] - search.indptr[component])
    return 0


def find_components(csr, enabled_pairs, const u8[::1] state_mask, workspace, i32[::1] label):
    cdef:
        TarjanSearch search = _create_search(csr, enabled_pairs, workspace)
        i32 state
        bint has_state_mask = state_mask is not None, has_label = label is not None
    with nogil:
        for state in range(search.matrix.n_states if has_state_mask else 0):
            search.lowlinks[state] = UNVISITED if state_mask[state] else FINISHED
        # States are usually numbered in exploration order, so descending roots give better memory locality.
        for state in range(<i32>search.matrix.n_states - 1, -1, -1):
            if search.lowlinks[state] == UNVISITED:
                run_tarjan_search(&search, state, INT64_MAX, UNTIL_EXHAUSTED)
        if has_label:
            label[:] = -1
            _write_labels(&search, &label[0])
    return search.n_components


cdef enum StateStatus:
    ACTIVE
    MODIFIED  # One of its pairs was disabled in this refinement.
    QUEUED  # The root of a pending bounded search.
    FINALIZED


cdef class EndComponentSearch:
    """MEC decomposition: compute SCCs and disable the pairs that exit them, until no pair does.

    A refinement may separate only one small end component, which takes quadratic time on a chain of them. Between
    refinements, bounded searches from the modified states therefore remove bottom SCCs (Chatterjee and Henzinger).
    """

    cdef:
        TarjanSearch search
        PredecessorsView reverse
        u8* internal_pairs
        i32* label
        i32* internal_counts  # Per state: the number of its internal pairs.
        i32* active_states  # States whose end component, if any, is undetermined.
        i32* removal_stack  # Finalized states whose incoming pairs are still enabled.
        i32* search_roots  # States with a pair disabled since the last refinement.
        u8* status
        i64 n_active, n_removals, n_search_roots
        i32* members  # Output: end component c is members[indptr[c]:indptr[c + 1]].
        i32* indptr
        readonly i32 count
        object borrowed_arrays

    def __init__(
        self, csr, u8[::1] internal_pairs, const u8[::1] candidates, workspace, i32[:, ::1] state_buffers,
        u8[::1] status, i32[::1] members, i32[::1] indptr,
    ):
        cdef i32 state
        self.borrowed_arrays = csr, internal_pairs, workspace, state_buffers, status, members, indptr
        self.search = _create_search(csr, internal_pairs, workspace)
        self.internal_pairs = &internal_pairs[0]
        self.status = &status[0]
        self.members = &members[0]
        self.indptr = &indptr[0]
        self.label = &state_buffers[0, 0]
        self.internal_counts = &state_buffers[1, 0]
        self.active_states = &state_buffers[2, 0]
        self.removal_stack = &state_buffers[3, 0]
        self.search_roots = &state_buffers[4, 0]
        indptr[0] = 0
        for state in range(self.search.matrix.n_states):
            if candidates[state]:
                self.active_states[self.n_active], status[state] = state, ACTIVE
                self.n_active += 1
            else:
                status[state], self.search.lowlinks[state], self.label[state] = FINALIZED, FINISHED, -1

    def refine_components(self):
        cdef:
            TarjanSearch* search = &self.search
            i64 k, n_active = 0
            i32 state, component
            bint is_unchanged
        with nogil:
            search.n_components = self.n_search_roots = 0
            for k in range(self.n_active):
                state = self.active_states[k]
                if self.status[state] != FINALIZED:
                    self.active_states[n_active] = state
                    self.status[state], search.lowlinks[state] = ACTIVE, UNVISITED
                    n_active += 1
            self.n_active = n_active
            for k in range(n_active - 1, -1, -1):
                if search.lowlinks[self.active_states[k]] == UNVISITED:
                    run_tarjan_search(search, self.active_states[k], INT64_MAX, UNTIL_EXHAUSTED)
            _write_labels(search, self.label)
            for component in range(search.n_components):
                is_unchanged = True
                for k in range(search.indptr[component], search.indptr[component + 1]):
                    is_unchanged &= self._disable_exiting_pairs(search.order[k])
                n_active -= self._finalize_or_enqueue(component, is_unchanged)
        return n_active > 0

    cdef int _disable_exiting_pairs(self, i32 state) except -1 nogil:
        """Disable the pairs of `state` that exit its component, and return whether there were none."""
        cdef:
            const GroupedCSRView* matrix = &self.search.matrix
            i64 pair, row, k
            i32 column, internal_count = 0
            bint is_unchanged = True
        for pair in range(matrix.state_indptr[state], matrix.state_indptr[state + 1]):
            if self.internal_pairs[pair]:
                row = get_row_index(matrix, pair)
                for k in range(matrix.indptr[row], matrix.indptr[row + 1]):
                    column = matrix.indices[k]
                    if column >= matrix.n_states or self.label[column] != self.label[state]:
                        self.internal_pairs[pair] = is_unchanged = False
                        break
                internal_count += self.internal_pairs[pair]
                check_signals(&self.search.work, matrix.indptr[row + 1] - matrix.indptr[row])
        self.internal_counts[state] = internal_count
        if not is_unchanged:
            self.status[state] = MODIFIED
        return is_unchanged

    cdef i32 _finalize_or_enqueue(self, i32 component, bint is_unchanged) noexcept nogil:
        """Finalize a stable component and return its size; otherwise enqueue its modified states and return 0."""
        cdef:
            i32 k, state, start = self.search.indptr[component], stop = self.search.indptr[component + 1]
        if is_unchanged or stop - start == 1:
            self._finalize_component(start, stop)
            return stop - start
        for k in range(start, stop):
            state = self.search.order[k]
            self.search.lowlinks[state] = UNVISITED
            if self.status[state] == MODIFIED:
                self._enqueue_state(state)
        return 0

    cdef void _finalize_component(self, i32 start, i32 stop) noexcept nogil:
        """Finalize a bottom SCC, and record it as an end component if it has an internal pair."""
        cdef i32 k
        for k in range(start, stop):
            self.status[self.search.order[k]] = FINALIZED
        if self.internal_counts[self.search.order[start]]:
            for k in range(start, stop):
                self.members[self.indptr[self.count] + k - start] = self.search.order[k]
            self.indptr[self.count + 1] = self.indptr[self.count] + stop - start
            self.count += 1

    cdef inline void _enqueue_state(self, i32 state) noexcept nogil:
        if not self.internal_counts[state]:
            self.status[state], self.search.lowlinks[state] = FINALIZED, FINISHED
            self.removal_stack[self.n_removals] = state
            self.n_removals += 1
        elif self.status[state] != QUEUED:
            self.status[state], self.search_roots[self.n_search_roots] = QUEUED, state
            self.n_search_roots += 1

    def peel_bottom_components(self, predecessors, bint is_search_enabled):
        cdef:
            TarjanSearch* search = &self.search
            i64 work_budget = 64 + <i64>sqrt(search.matrix.n_entries + search.matrix.n_pairs)
            i64 remaining_failures = 2 + self.n_active // work_budget if is_search_enabled else 0
            i32 k, state
        visited_rows = predecessors.create_row_mask()
        self.reverse = view_predecessors(predecessors, visited_rows)
        with nogil:
            self._propagate_removals()
            while self.n_search_roots and remaining_failures:
                self.n_search_roots -= 1
                state = self.search_roots[self.n_search_roots]
                if self.status[state] == FINALIZED:
                    continue
                search.n_components = 0
                run_tarjan_search(search, state, work_budget, UNTIL_FIRST_COMPONENT)
                if not search.n_components:
                    self.status[state] = ACTIVE
                    remaining_failures -= 1
                    continue
                self.n_search_roots += 1  # Keep the root queued: it may be an ancestor of this component.
                self._finalize_component(0, search.indptr[1])
                for k in range(search.indptr[1]):
                    self.removal_stack[k] = search.order[k]
                self.n_removals = search.indptr[1]
                self._propagate_removals()

    cdef int _propagate_removals(self) except -1 nogil:
        cdef i64 k, column
        while self.n_removals:
            self.n_removals -= 1
            column = self.removal_stack[self.n_removals]
            for k in range(get_first_list(&self.reverse, column), get_first_list(&self.reverse, column + 1)):
                self._disable_pairs(visit_pair_list(&self.reverse, k))
        return 0

    cdef inline int _disable_pairs(self, PairList entering) except -1 nogil:
        cdef:
            i64 k
            i32 pair, state
        for k in range(entering.length):
            pair = entering.pairs[k]
            state = self.reverse.state_of_pair[pair]
            if self.internal_pairs[pair] and self.status[state] != FINALIZED:
                self.internal_pairs[pair] = False
                self.internal_counts[state] -= 1
                self._enqueue_state(state)
        return check_signals(&self.search.work, 4 * (entering.length + 1))
