# The steps of policy iteration with GTH elimination on one SCC, whose rows have no self-loops.
from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, fabs
from libc.stdint cimport INT64_MAX

from bellman_row cimport ActionMax, compute_q_value, init_action_max, update_action_max
from csr cimport GOLDEN_RATIO_64, GroupedCSRView, float_max, i32, i64, u64
from gth cimport LU, EliminationBudget, factor_submatrix, find_min_operand, solve_lu
from parallel cimport check_signals
from submatrix cimport Submatrix
from subproblem cimport SCCView
from tarjan cimport FINISHED, UNTIL_EXHAUSTED, UNVISITED, TarjanSearch, run_tarjan_search


cdef enum:
    MAX_SHORT_ROW_NNZ = 2  # Up to this length, a plain loop is faster than one with two accumulators.


cdef struct PolicyEvaluator:
    TarjanSearch search  # On the SCC's matrix, with every boundary column marked as finished.
    LU lu
    u64 factored_rows_hash  # Identifies the rows whose factors `lu` holds; 0 if it holds none.
    i64 n_evaluations
    i64 work  # Of the eliminations for the last policy, like the next two.
    i64 n_operations
    double min_factor_entry  # The smallest nonzero one. Computed only for a Markov chain.


cdef struct Iterate:
    const double* rewards
    double* values
    i64* policy_pairs
    # A pair replaces the policy's only if it improves by more than these, so that rounding cannot make ties cycle.
    double improvement_rtol
    const double* improvement_tolerances


cdef struct SweepStats:
    i64 n_switched
    i64 n_changed  # States whose value changed by more than the improvement tolerance.
    double total_change  # Over those states, like the next.
    double total_tolerance


cdef inline int build_proper_policy(const SCCView* scc, i64 max_sweeps) except -1 nogil:
    """Write a policy that leaves the SCC almost surely, with approximate values; or return 0 after `max_sweeps`.

    A state is assigned a pair once a successor has one. Its value treats unassigned successors as self-loops.
    """
    cdef:
        const GroupedCSRView* matrix = &scc.matrix
        i64 sweep_index, step, state, pair, k, column, n_unassigned = matrix.n_states, work = 0
        double probability, total
        ActionMax maximum
    for state in range(matrix.n_states):
        scc.policy_pairs[state] = -1
        scc.values[state] = 0
    for sweep_index in range(max_sweeps):
        for step in range(matrix.n_states):
            state = matrix.n_states - 1 - step if sweep_index & 1 else step
            if scc.policy_pairs[state] >= 0:
                continue
            maximum = init_action_max(-1, -INFINITY)
            for pair in range(matrix.state_indptr[state], matrix.state_indptr[state + 1]):
                probability, total = 0, scc.rewards[pair]
                for k in range(matrix.indptr[pair], matrix.indptr[pair + 1]):
                    column = matrix.indices[k]
                    if column >= matrix.n_states or scc.policy_pairs[column] >= 0:
                        probability += matrix.data[k]
                        total += matrix.data[k] * scc.values[column]
                if probability > 0:
                    update_action_max(&maximum, pair, total / probability)
                check_signals(&work, matrix.indptr[pair + 1] - matrix.indptr[pair])
            if maximum.pair >= 0:
                scc.policy_pairs[state] = maximum.pair
                scc.values[state] = maximum.best
                n_unassigned -= 1
        if not n_unassigned:
            return 1
    return 0


cdef inline double _compute_pair_value(const GroupedCSRView* matrix, const Iterate* iterate, i64 pair) noexcept nogil:
    cdef:
        i64 k
        double q_value = iterate.rewards[pair]
    if matrix.indptr[pair + 1] - matrix.indptr[pair] > MAX_SHORT_ROW_NNZ:
        return compute_q_value(matrix, pair, q_value, 1, iterate.values)
    for k in range(matrix.indptr[pair], matrix.indptr[pair + 1]):
        q_value += matrix.data[k] * iterate.values[matrix.indices[k]]
    return q_value


cdef inline double _compute_magnitude(const GroupedCSRView* matrix, const Iterate* iterate, i64 pair) noexcept nogil:
    """Return |r| + P·|V|, which scales the rounding error of the pair's Q-value."""
    cdef:
        i64 k
        double magnitude = fabs(iterate.rewards[pair])
    for k in range(matrix.indptr[pair], matrix.indptr[pair + 1]):
        magnitude += matrix.data[k] * fabs(iterate.values[matrix.indices[k]])
    return magnitude


cdef inline SweepStats sweep_gauss_seidel(const GroupedCSRView* scc_matrix, const Iterate* scc_iterate) noexcept nogil:
    """The maximum over actions has hysteresis, unlike `update_action_max`."""
    cdef:
        GroupedCSRView matrix = scc_matrix[0]  # Local copies cannot alias the arrays that are written.
        Iterate iterate = scc_iterate[0]
        SweepStats stats = SweepStats(0, 0, 0, 0)
        i64 state, pair, best_pair
        double q_value, best, tolerance, change
    matrix.row_of_pair = NULL  # True of every SCC; stated for the compiler.
    for state in range(matrix.n_states):
        best_pair = iterate.policy_pairs[state]
        best = _compute_pair_value(&matrix, &iterate, best_pair)
        tolerance = iterate.improvement_rtol * float_max(fabs(best), DBL_MIN) + iterate.improvement_tolerances[state]
        if matrix.state_indptr[state + 1] - matrix.state_indptr[state] > 1:
            for pair in range(matrix.state_indptr[state], matrix.state_indptr[state + 1]):
                q_value = _compute_pair_value(&matrix, &iterate, pair)
                if (
                    q_value > best + tolerance
                    and q_value > best + iterate.improvement_rtol * _compute_magnitude(&matrix, &iterate, pair)
                ):
                    best, best_pair = q_value, pair
            stats.n_switched += best_pair != iterate.policy_pairs[state]
            iterate.policy_pairs[state] = best_pair
        change = fabs(best - iterate.values[state])
        iterate.values[state] = best
        if change > tolerance:
            stats.n_changed += 1
            stats.total_change += change
            stats.total_tolerance += tolerance
    return stats


cdef inline void sweep_values(const GroupedCSRView* scc_matrix, const Iterate* scc_iterate) noexcept nogil:
    """Sweep without a policy or statistics, in half the time."""
    cdef:
        GroupedCSRView matrix = scc_matrix[0]
        Iterate iterate = scc_iterate[0]
        i64 state, pair
        double best
    for state in range(matrix.n_states):
        best = -INFINITY
        for pair in range(matrix.state_indptr[state], matrix.state_indptr[state + 1]):
            best = float_max(_compute_pair_value(&matrix, &iterate, pair), best)
        iterate.values[state] = best


cdef inline int evaluate_policy(
    PolicyEvaluator* evaluator, const Iterate* iterate, EliminationBudget budget
) except -1 nogil:
    """Write the policy's values, one SCC of its own graph at a time; or return 0 if an elimination fails.

    A policy has far fewer cycles than its model, and only those need an elimination.
    """
    cdef:
        TarjanSearch* search = &evaluator.search
        const GroupedCSRView* matrix = &search.matrix
        i32 root, component, state, size
        Submatrix submatrix
    evaluator.n_evaluations += 1
    search.policy_pairs = iterate.policy_pairs
    search.n_components = search.indptr[0] = 0
    evaluator.work = evaluator.n_operations = 0
    evaluator.min_factor_entry = 1
    for state in range(matrix.n_states):
        search.lowlinks[state] = UNVISITED
    for root in range(matrix.n_states):
        if search.lowlinks[root] == UNVISITED:
            run_tarjan_search(search, root, INT64_MAX, UNTIL_EXHAUSTED)
    for component in range(search.n_components):
        size = search.indptr[component + 1] - search.indptr[component]
        if size == 1:
            state = search.order[search.indptr[component]]
            iterate.values[state] = _compute_pair_value(matrix, iterate, iterate.policy_pairs[state])
            continue
        submatrix = Submatrix(
            matrix, iterate.policy_pairs, size, search.order + search.indptr[component], search.lowlinks
        )
        if not _solve_submatrix(evaluator, iterate, submatrix, &budget):
            return 0
    return 1


cdef inline int _solve_submatrix(
    PolicyEvaluator* evaluator, const Iterate* iterate, Submatrix submatrix, EliminationBudget* budget
) except -1 nogil:
    cdef:
        LU* lu = &evaluator.lu
        const GroupedCSRView* matrix = &evaluator.search.matrix
        i32 k
        u64 rows_hash = 1
    for k in range(submatrix.n):  # The finished search's array serves as the map to local indices.
        evaluator.search.lowlinks[submatrix.states[k]] = k
        rows_hash = (rows_hash + iterate.policy_pairs[submatrix.states[k]]) * GOLDEN_RATIO_64
        rows_hash ^= rows_hash >> 32
    if rows_hash != evaluator.factored_rows_hash:  # A collision would give poor values, which no certificate accepts.
        evaluator.factored_rows_hash = 0
        if not factor_submatrix(lu, submatrix, 1, budget):
            return 0
        evaluator.factored_rows_hash = rows_hash
    evaluator.work += lu.work
    evaluator.n_operations += lu.n_operations
    if matrix.n_pairs == matrix.n_states:
        evaluator.min_factor_entry = min(evaluator.min_factor_entry, find_min_operand(lu))
    for k in range(submatrix.n):
        evaluator.search.lowlinks[submatrix.states[k]] = FINISHED
        iterate.values[submatrix.states[k]] = 0
    for k in range(submatrix.n):
        lu.row.weights[k] = _compute_pair_value(matrix, iterate, iterate.policy_pairs[submatrix.states[k]])
    solve_lu(lu, lu.row.weights, lu.row.weights)
    for k in range(submatrix.n):
        iterate.values[submatrix.states[k]] = lu.row.weights[k]
    return 1


cdef inline i64 improve_policy(
    const PolicyEvaluator* evaluator, const Iterate* iterate, i64 base_sweep_count
) except -1 nogil:
    """Sweep until the policy is stable, for at most `base_sweep_count` sweeps plus the work of the last evaluation.

    Return the number of states that the first sweep switched.
    """
    cdef:
        const GroupedCSRView* matrix = &evaluator.search.matrix
        i64 work = 0, n_switched = sweep_gauss_seidel(matrix, iterate).n_switched
    if n_switched:
        for _ in range(base_sweep_count - 1 + evaluator.work // matrix.n_entries):
            check_signals(&work, matrix.n_entries)
            if not sweep_gauss_seidel(matrix, iterate).n_switched:
                break
    return n_switched
