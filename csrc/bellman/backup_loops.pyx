"""Sequences of backups, for models on which a Python call per backup would cost more than the backup."""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, log
from libc.string cimport memcpy, memset

from buffers cimport borrow_input, borrow_output
from csr cimport GroupedCSRView, float_max, float_min, get_row_index, i32, i64
from gth cimport LU, EliminationBudget, factor_matrix, free_lu, solve_lu
from jacobi cimport (
    BackupContext, add_value_increase, count_policy_work, init_context, run_backup, run_policy_backup,
    run_zero_value_backup,
)
from residual_stats cimport ResidualStats, init_residual_stats, merge_residual_stats

cdef i64 UNLIMITED = 1LL << 62
cdef i64 SHORT_EVALUATION_STEPS = 8


cdef inline double _get_span(const ResidualStats* stats) noexcept:
    return stats.max_residual - stats.min_residual


cdef inline double _get_max_abs_value(const ResidualStats* stats) noexcept:
    return float_max(stats.max_value, -stats.min_value)


cdef void _remove_common_offset(double* vector, i64 size) noexcept:
    """Subtract the number nearest to 0 in the range of the entries, so that no magnitude increases."""
    cdef:
        double minimum = INFINITY, maximum = -INFINITY, offset
        i64 k
    for k in range(size):
        minimum, maximum = float_min(vector[k], minimum), float_max(vector[k], maximum)
    offset = float_min(float_max(minimum, 0), maximum)
    for k in range(size):
        vector[k] -= offset


cdef class BackupLoop:
    """Owns the scratch memory of the backups, including the bounds by which they skip long rows."""

    cdef:
        BackupContext context
        i64 n_states
        double* previous_values  # The input of the last backup.
        object allocate
        list arrays  # Keeps the borrowed and allocated memory alive.

    cdef int _init_loop(self, rows, rewards, double discount, allocate, int threads) except -1:
        init_context(&self.context, rows, rewards, discount, threads)
        self.n_states, self.allocate, self.arrays = self.context.matrix.n_states, allocate, [rows, rewards]
        return 0

    cdef void* _allocate_zeros(self, i64 word_count) except NULL:
        cdef void* address
        self.arrays.append(self.allocate(word_count))
        address = borrow_output(self.arrays[len(self.arrays) - 1], sizeof(double))
        return memset(address, 0, word_count * sizeof(double))

    cdef int _allocate_backup_scratch(self) except -1:
        if self.context.matrix.row_of_pair != NULL:
            self.context.row_values = <double*>self._allocate_zeros(self.context.matrix.n_rows)
        elif self.context.has_long_rows:
            self.previous_values = <double*>self._allocate_zeros(self.n_states + self.context.matrix.n_pairs)
            self.context.expectation_offsets = self.previous_values + self.n_states
        return 0

    cdef ResidualStats _run_backup(self) except *:
        if self.previous_values != NULL:
            add_value_increase(&self.context, self.previous_values, self.n_states)
            memcpy(self.previous_values, self.context.values, self.n_states * sizeof(double))
        return run_backup(&self.context)


@cython.final
cdef class BackwardInductionLoop(BackupLoop):
    cdef const i32* actions

    def __init__(self, rows, rewards, actions, double discount, allocate, int threads):
        self._init_loop(rows, rewards, discount, allocate, threads)
        self._allocate_backup_scratch()
        self.arrays.append(actions)
        self.actions = <const i32*>borrow_input(actions, sizeof(i32))
        self.context.policy_pairs = <i64*>self._allocate_zeros(self.n_states)

    def run_backups(self, values, policy, i64 time, i64 n_steps):
        cdef:
            double* value_rows = <double*>borrow_output(values, sizeof(double))
            i32* policy_rows = <i32*>borrow_output(policy, sizeof(i32))
            i32* policy_row
            i64 step, state, pair, n_value_rows = len(values), n_policy_rows = len(policy)
            double max_abs_value = 0
            ResidualStats stats = init_residual_stats()
        for step in range(time - 1, time - n_steps - 1, -1):
            self.context.values = value_rows + (step + 1) % n_value_rows * self.n_states
            self.context.out = value_rows + step % n_value_rows * self.n_states
            stats = self._run_backup()
            max_abs_value = float_max(_get_max_abs_value(&stats), max_abs_value)
            policy_row = policy_rows + step % n_policy_rows * self.n_states
            for state in range(self.n_states):
                pair = self.context.policy_pairs[state]
                policy_row[state] = self.actions[pair] if self.actions != NULL else <i32>(
                    pair - self.context.matrix.state_indptr[state]
                )
        return merge_residual_stats(&stats, 1), max_abs_value


@cython.final
cdef class DiscountedLoop(BackupLoop):
    """The values are kept up to a constant, which the span bound restores. Their rounding error is then smaller."""

    cdef:
        double* values
        double* backed_up
        ResidualStats stats
        bint is_policy_fixed
        bint is_policy_new  # It has not been evaluated yet, and may not be the last.
        LU lu
        bint has_current_factors
        double elimination_work  # Of the last factorization, or a lower bound if that exceeded its budget.
        GroupedCSRView policy_matrix  # The policy's rows, if the model has no column indices.
        i64* policy_rows
        bint has_reported_backup
        readonly bint has_policy_changed
        readonly double work
        readonly bint has_iterative_evaluation

    def __init__(self, rows, rewards, double discount, initial_values, fixed_pairs, allocate, int threads):
        self._init_loop(rows, rewards, discount, allocate, threads)
        self.values = <double*>self._allocate_zeros(3 * self.n_states)
        self.backed_up = self.values + self.n_states
        self.context.policy_pairs = <i64*>(self.values + 2 * self.n_states)
        self.lu.threads, self.is_policy_fixed = threads, fixed_pairs is not None
        if self.is_policy_fixed:
            memcpy(self.context.policy_pairs, borrow_input(fixed_pairs, sizeof(i64)), self.n_states * sizeof(i64))
        else:
            self._allocate_backup_scratch()
            self.is_policy_new = True
        if initial_values is not None:
            memcpy(self.values, borrow_input(initial_values, sizeof(double)), self.n_states * sizeof(double))
        if initial_values is None and not self.is_policy_fixed:
            self.context.out = self.backed_up
            self.stats = run_zero_value_backup(&self.context)
        else:
            self._back_up_values(self.is_policy_fixed)

    def __dealloc__(self):
        free_lu(&self.lu)

    def run_value_iteration_step(self):
        if self.has_reported_backup:
            self._advance(False)
        self.has_reported_backup = True
        return merge_residual_stats(&self.stats, 1)

    def run_policy_iteration_step(self, double atol, double rtol, double forcing_term, double max_work):
        self.has_policy_changed = self.is_policy_new
        if 0 < _get_span(&self.stats) < INFINITY:
            self._evaluate_policy(atol, rtol, forcing_term, max_work)
            self._back_up_values(self.is_policy_fixed)
        self.is_policy_new = self.stats.n_switched != 0
        self.has_policy_changed |= self.is_policy_new
        return merge_residual_stats(&self.stats, 1)

    cdef int _evaluate_policy(self, double atol, double rtol, double forcing_term, double max_work) except -1:
        cdef double span = _get_span(&self.stats), discount = self.context.discount
        # The tolerance is relative to the values that the residual predicts, while that prediction is still rough.
        cdef double magnitude = _get_max_abs_value(&self.stats) + fabs(
            self.stats.min_residual + self.stats.max_residual
        ) * (discount / (1 - discount) / 2)
        cdef double target_span = float_min(rtol * magnitude, atol) * (1 - discount) / 2
        if self.is_policy_new:
            self.has_current_factors = False
            target_span = float_max(forcing_term * span, target_span)
        if forcing_term == 0 or self.has_current_factors:
            return self._eliminate(max_work)
        return self._evaluate_adaptively(target_span, max_work)

    def write_result(self, double shift, double error_bound, values, policy_pairs):
        cdef:
            double* out = <double*>borrow_output(values, sizeof(double))
            double min_magnitude = INFINITY
            i64 state
        for state in range(self.n_states):
            out[state] = self.backed_up[state] + shift
            if fabs(out[state]) <= error_bound and self._is_terminal(state):
                out[state] = 0
            else:
                min_magnitude = float_min(fabs(out[state]), min_magnitude)
        if policy_pairs is not None:
            memcpy(borrow_output(policy_pairs, sizeof(i64)), self.context.policy_pairs, self.n_states * sizeof(i64))
        return min_magnitude

    cdef bint _is_terminal(self, i64 state) noexcept:
        """Return whether every pair that the backups consider is a self-loop with reward 0."""
        cdef:
            const GroupedCSRView* matrix = &self.context.matrix
            i64 k, row, pair, start = matrix.state_indptr[state], stop = matrix.state_indptr[state + 1]
        if self.is_policy_fixed:
            start, stop = self.context.policy_pairs[state], self.context.policy_pairs[state] + 1
        for pair in range(start, stop):
            if self.context.rewards[pair] == -INFINITY:
                continue
            if self.context.rewards[pair] != 0:
                return False
            row = get_row_index(matrix, pair)
            for k in range(matrix.indptr[row], matrix.indptr[row + 1]):
                if matrix.data[k] and state != (matrix.indices[k] if matrix.indices else k - matrix.indptr[row]):
                    return False
        return True

    cdef int _back_up_values(self, bint keeps_policy) except -1:
        _remove_common_offset(self.values, self.n_states)
        self.context.values, self.context.out = self.values, self.backed_up
        self.stats = run_policy_backup(&self.context) if keeps_policy else self._run_backup()
        self.work += count_policy_work(&self.context) * (1 if keeps_policy else self._get_backup_cost_ratio())
        return 0

    cdef int _advance(self, bint keeps_policy) except -1:
        self.values, self.backed_up = self.backed_up, self.values
        return self._back_up_values(keeps_policy)

    cdef double _get_backup_cost_ratio(self) noexcept:
        """Return the cost of a backup over that of a policy backup. Few long rows are read for each state."""
        cdef:
            const GroupedCSRView* matrix = &self.context.matrix
            double row_count = 2 * self.n_states if self.previous_values != NULL else matrix.n_rows
        return row_count / self.n_states + <double>matrix.n_pairs / count_policy_work(&self.context)

    cdef int _evaluate_adaptively(self, double target_span, double max_work) except -1:
        """Apply policy backups until `target_span` is met, or their observed rate makes elimination cheaper."""
        cdef:
            double previous_span, remaining_work, span = _get_span(&self.stats)
            double step_work = count_policy_work(&self.context)
            i64 step_count = 0
        while True:
            self._advance(True)
            step_count += 1
            previous_span, span = span, _get_span(&self.stats)
            target_span = float_max(4 * DBL_EPSILON * _get_max_abs_value(&self.stats), target_span)
            if span <= target_span or not span < previous_span or self.work > max_work:
                break
            remaining_work = step_work * log(target_span / span) / log(span / previous_span)
            if step_count < 2 or remaining_work <= self._estimate_elimination_work():
                continue
            # Until they have cost as much as an elimination, short evaluations improve a changing policy more cheaply.
            if self.is_policy_new and self.work < self._estimate_elimination_work():
                if step_count >= SHORT_EVALUATION_STEPS:
                    break
            elif self._eliminate(float_min(self.work + remaining_work, max_work)):
                return 0
        self.values, self.backed_up = self.backed_up, self.values
        self.has_iterative_evaluation = True
        return 0

    cdef double _estimate_elimination_work(self) noexcept:
        """Before the first attempt, assume a band as wide as the rows are long, and 16 operations per unit of work."""
        cdef double row_nnz = <double>self.context.matrix.n_entries / self.context.matrix.n_rows
        return float_max(self.n_states * (100 + row_nnz * (4 + row_nnz / 48)), self.elimination_work)

    cdef int _eliminate(self, double max_work) except -1:
        """Add the solution for the residual to the values. Return False if the total work would exceed `max_work`."""
        cdef i64 state
        if not self.has_current_factors and not self._factor_policy(max_work - self.work):
            return False
        for state in range(self.n_states):
            self.backed_up[state] -= self.values[state]
        _remove_common_offset(self.backed_up, self.n_states)
        solve_lu(&self.lu, self.backed_up, self.backed_up)
        for state in range(self.n_states):
            self.values[state] += self.backed_up[state]
        return True

    cdef int _factor_policy(self, double max_work) except -1:
        cdef:
            const GroupedCSRView* matrix = &self.context.matrix
            const i64* pairs = self.context.policy_pairs
            EliminationBudget budget = EliminationBudget(<i64>float_min(max_work, UNLIMITED), 0, UNLIMITED)
        if matrix.indices == NULL:
            self._copy_policy_rows()
            matrix, pairs = &self.policy_matrix, self.policy_rows
        with nogil:
            self.has_current_factors = factor_matrix(&self.lu, matrix, pairs, self.context.discount, budget)
        self.work += self.lu.work
        self.elimination_work = (
            self.lu.work if self.has_current_factors else float_max(self.lu.required_work, 2 * max_work)
        )
        return self.has_current_factors

    cdef int _copy_policy_rows(self) except -1:
        cdef:
            i64 state, column, n = self.n_states
            i64* indptr
            i32* indices
        if self.policy_rows == NULL:
            self.policy_rows = <i64*>self._allocate_zeros(2 * (n + 1) + n * n + (n * n + 1) // 2)
            indptr = self.policy_rows + n + 1
            indices = <i32*>(indptr + n + 1 + n * n)
            for state in range(n):
                self.policy_rows[state + 1], indptr[state + 1] = state + 1, (state + 1) * n
                for column in range(n):
                    indices[state * n + column] = <i32>column
            self.policy_matrix = GroupedCSRView(
                n, n, n, n * n, self.policy_rows, NULL, indptr, indices, <double*>(indptr + n + 1)
            )
        for state in range(n):
            memcpy(
                <double*>self.policy_matrix.data + state * n,
                self.context.matrix.data + self.context.policy_pairs[state] * n, n * sizeof(double),
            )
        return 0
