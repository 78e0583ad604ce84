"""Solve a stochastic shortest path problem one SCC at a time, each after its successors."""

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs

from certificate cimport bound_rounding_error, solve_trivial_scc
from component_solver cimport MIN_IMPROVEMENT_RTOL, SCCSolver, check_signals_and_deadline, convert_tuning, solve_scc
from csr cimport GroupedCSRView, get_pair_nnz, get_row_index, i32, i64, prefetch, u8, view_grouped_csr
from gth cimport EliminationBudget, free_lu
from subproblem cimport SCCView, view_subproblem
from tarjan cimport view_tarjan_workspace

cdef enum:
    MIN_BUFFER_STATES = 32  # Allocating a buffer takes as long as solving dozens of smaller SCCs.


cdef inline const double* _view_optional(const double[::1] vector) except? NULL:
    if vector is None:
        return NULL
    return &vector[0]


cdef class TopologicalSolver:
    cdef:
        GroupedCSRView matrix
        const u8* enabled_pairs
        const double* rewards
        const double* reward_errors
        const double* stay_values
        const i32[::1] order, scc_indptr, mec_labels
        double[::1] values, error_bounds
        i64[::1] policy_pairs
        readonly i32[::1] local_indices
        const i32[::1] next_members  # Links the states of each zero-reward MEC in a circular list.
        bint has_mecs, is_warm_start
        i64 scc_index
        GroupedCSRView capacity
        SCCSolver solver
        EliminationBudget budget
        object problem, allocate, is_timed_out
        readonly object buffer

    def __init__(
        self, problem, topological_order, bint is_warm_start, double sweep_rtol, budget, tuning, allocate, is_timed_out
    ):
        cdef const u8[::1] pair_mask = problem.enabled_pairs
        estimates, mecs = problem.estimates, problem.zero_reward_mecs
        self.problem = problem
        self.matrix = view_grouped_csr(problem.csr)
        if pair_mask is not None:
            self.enabled_pairs = &pair_mask[0]
        self.rewards = _view_optional(problem.rewards)
        self.reward_errors = _view_optional(problem.reward_errors)
        self.order, self.scc_indptr = topological_order
        self.values = estimates.values
        self.error_bounds = estimates.error_bounds
        self.policy_pairs = estimates.policy_pairs
        self.has_mecs = mecs is not None
        if self.has_mecs:
            self.mec_labels = mecs.components.label
            self.stay_values = _view_optional(mecs.stay_values)
        self.is_warm_start = is_warm_start
        self.budget = EliminationBudget(budget[0], budget[1], budget[2])
        self.allocate = allocate
        self.is_timed_out = is_timed_out  # Owns the reference that the LU borrows.
        self.solver.evaluator.lu.is_timed_out = <void*>is_timed_out
        self.solver.tuning = convert_tuning(tuning)
        self.solver.sweep_rtol = max(sweep_rtol, MIN_IMPROVEMENT_RTOL)
        self.solver.is_first_pass = self.reward_errors == NULL

    def __dealloc__(self):
        free_lu(&self.solver.evaluator.lu)

    @property
    def scc_shape(self):
        cdef const SCCView* scc = &self.solver.scc
        return scc.matrix.n_states, scc.matrix.n_pairs, scc.matrix.n_entries, scc.n_columns

    @property
    def n_solved_states(self):
        return self.scc_indptr[self.scc_index]

    def advance_to_unsolved_scc(self):
        cdef:
            i32 start, stop, state
            bint is_unsolved = False
        with nogil:
            while self.scc_index + 1 < self.scc_indptr.shape[0] and not (is_unsolved or self.solver.is_stopped):
                start, stop = self.scc_indptr[self.scc_index], self.scc_indptr[self.scc_index + 1]
                state = self.order[start]
                self._prefetch_states(start)
                if stop - start == 1 and self._get_mec(state) < 0 and self.budget.work >= 0:
                    self.policy_pairs[state] = solve_trivial_scc(
                        &self.matrix, self.enabled_pairs, self.rewards, self.reward_errors, state, &self.values[0],
                        &self.error_bounds[0],
                    )
                    self.scc_index += 1
                    check_signals_and_deadline(&self.solver, self._count_entries(state))
                    continue
                self._extract_scc(start, stop)
                is_unsolved = not solve_scc(&self.solver, self.budget, self.is_warm_start)
                if not is_unsolved:
                    self._store_scc()
        return is_unsolved

    def store_scc(self):
        self._store_scc()

    def skip_scc(self, const double[::1] error_bounds, double extra_error):
        cdef i32 k, state
        for k in range(self.scc_indptr[self.scc_index], self.scc_indptr[self.scc_index + 1]):
            state = self.order[k]
            self.error_bounds[state] = (error_bounds[state] + extra_error) * (1 + 2 * DBL_EPSILON)
            self.local_indices[state] = -1
        self.scc_index += 1

    cdef inline void _prefetch_states(self, i32 position) noexcept nogil:
        """Prefetch for the states that follow in `order`, in three stages: each loads the addresses for the next."""
        cdef:
            const i32* upcoming = &self.order[position]
            i64 pair, entry
        if position + 12 >= self.order.shape[0] or self.matrix.row_of_pair != NULL:
            return
        prefetch(self.matrix.state_indptr + upcoming[12])
        pair = self.matrix.state_indptr[upcoming[8]]
        prefetch(self.matrix.indptr + pair)
        if self.rewards != NULL:
            prefetch(self.rewards + pair)
        entry = self.matrix.indptr[self.matrix.state_indptr[upcoming[4]]]
        prefetch(self.matrix.indices + entry)
        prefetch(self.matrix.data + entry)
        prefetch(&self.values[upcoming[4]])
        prefetch(&self.error_bounds[upcoming[4]])
        prefetch(&self.policy_pairs[upcoming[4]])

    cdef inline i32 _get_mec(self, i32 state) noexcept nogil:
        return self.mec_labels[state] if self.has_mecs else -1

    cdef inline i32 _get_next_member(self, i32 representative, i32 state) noexcept nogil:
        """Return the next state of a traversal of the MEC that began at `representative`, or -1 at its end."""
        if self._get_mec(state) < 0 or self.next_members[state] == representative:
            return -1
        return self.next_members[state]

    cdef inline i64 _count_entries(self, i32 state) noexcept nogil:
        cdef:
            const GroupedCSRView* matrix = &self.matrix
            i64 pair, n_entries = 0
        if matrix.row_of_pair == NULL:
            return matrix.indptr[matrix.state_indptr[state + 1]] - matrix.indptr[matrix.state_indptr[state]]
        for pair in range(matrix.state_indptr[state], matrix.state_indptr[state + 1]):
            n_entries += get_pair_nnz(matrix, pair)
        return n_entries

    cdef int _reserve_buffer(self, i32 start, i32 stop) except -1 nogil:
        cdef:
            i64 n_states = stop - start, n_pairs = n_states, n_entries = n_states  # Each state may get a stay pair.
            i32 k, state
        for k in range(start, stop):
            state = self.order[k]
            n_pairs += self.matrix.state_indptr[state + 1] - self.matrix.state_indptr[state]
            n_entries += self._count_entries(state)
        if n_states <= self.capacity.n_states and n_pairs <= self.capacity.n_pairs:
            if n_entries <= self.capacity.n_entries:
                return 0
        with gil:
            if self.buffer is None:
                self.local_indices, self.next_members = self.problem.create_index_maps()
                self.capacity.n_states = min(self.order.shape[0], MIN_BUFFER_STATES // 2)
                self.capacity.n_pairs = self.capacity.n_states * (1 + self.matrix.n_pairs // self.matrix.n_states)
                self.capacity.n_entries = self.capacity.n_pairs * (1 + self.matrix.n_entries // self.matrix.n_rows)
            self.buffer = self.allocate(
                max(n_states, 2 * self.capacity.n_states),
                max(n_pairs, 2 * self.capacity.n_pairs),
                max(n_entries, 2 * self.capacity.n_entries),
            )
            self.solver.scc = view_subproblem(self.buffer)
            self.capacity = self.solver.scc.matrix
            self.solver.evaluator.search = view_tarjan_workspace(self.buffer.tarjan_workspace)
        return 0

    cdef int _extract_scc(self, i32 start, i32 stop) except -1 nogil:
        """Copy the states order[start:stop] into the buffer, collapsing each zero-reward MEC to one state."""
        cdef:
            SCCView* scc = &self.solver.scc
            i64* state_indptr
            i32 k, state, mec, local_state, n_states = 0
        self._reserve_buffer(start, stop)
        for k in range(start, stop):
            state = self.order[k]
            if self.local_indices[state] < 0:
                scc.states[n_states] = state
                while state >= 0:
                    self.local_indices[state] = n_states
                    state = self._get_next_member(scc.states[n_states], state)
                n_states += 1
        state_indptr = <i64*>scc.matrix.state_indptr
        scc.matrix.n_states = scc.n_columns = n_states
        state_indptr[0] = (<i64*>scc.matrix.indptr)[0] = scc.matrix.n_pairs = scc.matrix.n_entries = 0
        for local_state in range(n_states):
            self._prefetch_states(start + local_state)
            state = scc.states[local_state]
            mec = self._get_mec(state)
            scc.values[local_state] = self.values[state]
            scc.error_bounds[local_state] = scc.improvement_tolerances[local_state] = 0
            scc.policy_pairs[local_state] = scc.matrix.n_pairs
            if mec >= 0 and self.stay_values != NULL:
                self._append_stay_pair(self.stay_values[mec])
            while state >= 0:
                self._append_pairs(state, local_state)
                state = self._get_next_member(scc.states[local_state], state)
            state_indptr[local_state + 1] = scc.matrix.n_pairs
        scc.matrix.n_rows = scc.matrix.n_pairs
        return 0

    cdef int _append_pairs(self, i32 state, i32 local_state) except -1 nogil:
        """Append the state's enabled pairs, with their self-loops eliminated."""
        cdef:
            SCCView* scc = &self.solver.scc
            i64 pair, row, k, row_nnz
            i32 column
            double self_loop_probability, exit_probability, reward, error
        for pair in range(self.matrix.state_indptr[state], self.matrix.state_indptr[state + 1]):
            if self.enabled_pairs != NULL and not self.enabled_pairs[pair]:
                continue
            row = get_row_index(&self.matrix, pair)
            self_loop_probability = exit_probability = 0
            for k in range(self.matrix.indptr[row], self.matrix.indptr[row + 1]):
                column = self.matrix.indices[k]
                if self.local_indices[column] == local_state:
                    self_loop_probability += self.matrix.data[k]
                    continue
                exit_probability += self.matrix.data[k]
                if self.local_indices[column] >= 0:
                    self._append_entry(self.local_indices[column], self.matrix.data[k])
                else:
                    self._append_exit(self.values[column], self.error_bounds[column], self.matrix.data[k])
            row_nnz = self.matrix.indptr[row + 1] - self.matrix.indptr[row]
            check_signals_and_deadline(&self.solver, row_nnz)
            if exit_probability == 0:
                continue
            reward = 0 if self.rewards == NULL else (self_loop_probability + exit_probability) * self.rewards[pair]
            error = 0 if self.reward_errors == NULL else self.reward_errors[pair]
            if error or (self.rewards != NULL and self.rewards[pair]):
                error += bound_rounding_error(row_nnz, fabs(reward) + error)
            if self_loop_probability > 0:
                for k in range(scc.matrix.indptr[scc.matrix.n_pairs], scc.matrix.n_entries):
                    (<double*>scc.matrix.data)[k] /= exit_probability
                reward /= exit_probability
                error /= exit_probability
            if self.is_warm_start and self.policy_pairs[state] == pair:
                scc.policy_pairs[local_state] = scc.matrix.n_pairs
            self._finish_pair(pair, reward, error)
        return 0

    cdef inline void _append_stay_pair(self, double stay_value) noexcept nogil:
        self._append_exit(0, 0, 1)
        self._finish_pair(-1, stay_value, bound_rounding_error(0, fabs(stay_value)) if stay_value else 0)

    cdef inline void _append_exit(self, double value, double error_bound, double probability) noexcept nogil:
        cdef SCCView* scc = &self.solver.scc
        scc.values[scc.n_columns] = value
        scc.error_bounds[scc.n_columns] = error_bound
        self._append_entry(<i32>scc.n_columns, probability)
        scc.n_columns += 1

    cdef inline void _append_entry(self, i32 column, double probability) noexcept nogil:
        cdef GroupedCSRView* matrix = &self.solver.scc.matrix
        (<i32*>matrix.indices)[matrix.n_entries] = column
        (<double*>matrix.data)[matrix.n_entries] = probability
        matrix.n_entries += 1

    cdef inline void _finish_pair(self, i64 pair, double reward, double reward_error) noexcept nogil:
        cdef:
            SCCView* scc = &self.solver.scc
            i64 local_pair = scc.matrix.n_pairs
        scc.pairs[local_pair] = pair
        scc.rewards[local_pair] = reward
        scc.reward_errors[local_pair] = reward_error
        (<i64*>scc.matrix.indptr)[local_pair + 1] = scc.matrix.n_entries
        scc.matrix.n_pairs = local_pair + 1

    cdef void _store_scc(self) noexcept nogil:
        """Copy the SCC's results back. In a MEC, every member but the state of the selected pair gets pair -1."""
        cdef:
            SCCView* scc = &self.solver.scc
            const i64* state_indptr = self.matrix.state_indptr
            i32 k, state, local_state
            i64 pair
        for k in range(self.scc_indptr[self.scc_index], self.scc_indptr[self.scc_index + 1]):
            state = self.order[k]
            local_state = self.local_indices[state]
            self.local_indices[state] = -1
            self.values[state] = scc.values[local_state]
            self.error_bounds[state] = scc.error_bounds[local_state]
            # An interrupted build_proper_policy leaves -1.
            pair = scc.pairs[max(scc.policy_pairs[local_state], scc.matrix.state_indptr[local_state])]
            if self._get_mec(state) >= 0 and not state_indptr[state] <= pair < state_indptr[state + 1]:
                pair = -1
            self.policy_pairs[state] = pair
        self.scc_index += 1
