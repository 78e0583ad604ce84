# Solve one SCC and certify its error bounds, trying methods in order of increasing cost.
from cpython.exc cimport PyErr_CheckSignals
from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport INFINITY, fabs

from certificate cimport (
    Limbs, bound_gth_error, bound_scc_residuals, inflate_scc_residuals, try_proportional_scc_bounds,
    try_relative_scc_bounds, verify_scc_bounds,
)
from csr cimport float_max, i64
from gth cimport EliminationBudget
from parallel cimport SIGNAL_CHECK_WORK
from policy_iteration cimport (
    Iterate, PolicyEvaluator, SweepStats, build_proper_policy, evaluate_policy, improve_policy, sweep_gauss_seidel,
    sweep_values,
)
from subproblem cimport SCCView
from tarjan cimport FINISHED


cdef extern from *:  # Constants, which a .pxd file cannot define.
    const double MIN_IMPROVEMENT_RTOL "0x1p-44"  # A smaller relative improvement may be rounding error.
    const double MAX_IMPROVEMENT_RTOL "0x1p-32"
    const i64 MAX_VALUE_DECREASES "2"


# The fields of the same names in sparsemdp/runtime/tuning/total.py.
cdef struct SCCTuning:
    i64 max_proper_policy_sweeps
    double min_scc_sweep_states
    i64 scc_sweep_batch_size
    double min_scc_sweep_reduction
    i64 max_stalled_sweep_batches
    double min_value_sweep_change
    i64 max_compiled_policy_iterations
    double max_compiled_elimination_entries
    double assumed_hitting_time
    double max_useful_relative_error


cdef struct SCCSolver:
    SCCView scc
    PolicyEvaluator evaluator
    SCCTuning tuning
    double sweep_rtol  # Sweeps have converged once no value changes by a larger fraction.
    i64 max_policy_iterations
    bint is_first_pass
    i64 unchecked_work
    bint is_stopped


cdef inline SCCTuning convert_tuning(tuning) except *:
    return SCCTuning(
        tuning.max_proper_policy_sweeps, tuning.min_scc_sweep_states, tuning.scc_sweep_batch_size,
        tuning.min_scc_sweep_reduction, tuning.max_stalled_sweep_batches, tuning.min_value_sweep_change,
        tuning.max_compiled_policy_iterations, tuning.max_compiled_elimination_entries,
        tuning.assumed_hitting_time, tuning.max_useful_relative_error,
    )


cdef inline double _compute_max_norm(const double* vector, i64 length) noexcept nogil:
    cdef:
        i64 k
        double norm = 0
    for k in range(length):
        norm = max(norm, fabs(vector[k]))
    return norm


cdef inline int check_signals_and_deadline(SCCSolver* solver, i64 work) except -1 nogil:
    solver.unchecked_work += work
    if solver.unchecked_work >= SIGNAL_CHECK_WORK:
        solver.unchecked_work = 0
        with gil:
            PyErr_CheckSignals()
            solver.is_stopped = (<object>solver.evaluator.lu.is_timed_out)()
    return 0


cdef inline void prepare_evaluator(SCCSolver* solver) noexcept nogil:
    cdef i64 column
    solver.evaluator.lu.is_singular = False
    solver.evaluator.search.matrix = solver.scc.matrix
    for column in range(solver.scc.matrix.n_states, solver.scc.n_columns):
        solver.evaluator.search.lowlinks[column] = FINISHED


cdef inline int solve_scc(SCCSolver* solver, EliminationBudget budget, bint has_policy) except -1 nogil:
    """Write the SCC's values and certified error bounds, or return 0."""
    cdef:
        SCCView* scc = &solver.scc
        Iterate iterate = Iterate(
            scc.rewards, scc.values, scc.policy_pairs, solver.sweep_rtol, scc.improvement_tolerances
        )
        i64 max_sweeps = solver.tuning.max_proper_policy_sweeps
    prepare_evaluator(solver)
    solver.evaluator.factored_rows_hash = 0
    solver.max_policy_iterations = solver.tuning.max_compiled_policy_iterations
    if budget.work < 0 or not (has_policy or build_proper_policy(scc, max_sweeps)):
        return 0
    if scc.matrix.n_states >= solver.tuning.min_scc_sweep_states and _run_gauss_seidel(solver, &iterate):
        return _certify_values(solver, budget, True)
    if scc.matrix.n_entries > solver.tuning.max_compiled_elimination_entries:
        return 0
    iterate.improvement_rtol = MIN_IMPROVEMENT_RTOL
    if not run_policy_iteration(solver, iterate, budget, INFINITY):
        # The initial policy, or the one that the sweeps left, may have been improper.
        if not (solver.evaluator.lu.is_singular and build_proper_policy(scc, max_sweeps)):
            return 0
        if not run_policy_iteration(solver, iterate, budget, INFINITY):
            return 0
    return _certify_values(solver, budget, False)


cdef inline int _certify_values(SCCSolver* solver, EliminationBudget budget, bint is_from_sweeps) except -1 nogil:
    """Try proportional and relative bounds, the worst-case sum of residuals, and then the a priori GTH bound."""
    cdef:
        SCCView* scc = &solver.scc
        i64 state, n_states = scc.matrix.n_states
        Iterate errors = Iterate(
            scc.inflated_residuals, scc.error_bounds, scc.worst_case_pairs, 0, scc.improvement_tolerances
        )
        double max_exit_error = _compute_max_norm(scc.error_bounds + n_states, scc.n_columns - n_states)
        double max_useful_error = INFINITY
    if max_exit_error == INFINITY:
        for state in range(n_states):
            scc.error_bounds[state] = INFINITY
        return 1
    bound_scc_residuals(scc)
    if solver.is_first_pass:
        if try_proportional_scc_bounds(scc) and _has_tight_bounds(solver):
            return 1
        if try_relative_scc_bounds(scc, Limbs(scc.values, 1, 0), _get_tight_rtol(solver), False):
            if _has_tight_bounds(solver):
                return 1
        max_useful_error = 2 * max_exit_error + _compute_max_useful_error(solver) + DBL_MIN
    for state in range(n_states):
        scc.error_bounds[state] = 0
        scc.worst_case_pairs[state] = scc.policy_pairs[state]
        scc.improvement_tolerances[state] = solver.sweep_rtol * fabs(scc.values[state]) * is_from_sweeps
    for _ in range(2):  # The second attempt includes the rounding error of the bounds themselves.
        inflate_scc_residuals(scc)
        if not (is_from_sweeps and _run_gauss_seidel(solver, &errors)):
            if scc.matrix.n_entries > solver.tuning.max_compiled_elimination_entries:
                break
            if not run_policy_iteration(solver, errors, budget, max_useful_error):
                break
        if verify_scc_bounds(scc):
            return 1
    else:
        solver.evaluator.lu.is_singular = True  # Numerically singular.
    if not (solver.is_first_pass and solver.evaluator.lu.is_singular) or scc.matrix.n_pairs > n_states:
        return 0
    if is_from_sweeps or not bound_gth_error(scc, solver.evaluator.n_operations, solver.evaluator.min_factor_entry):
        return 0
    return evaluate_policy(&solver.evaluator, &errors, budget) and _has_tight_bounds(solver)


cdef inline double _compute_max_useful_error(const SCCSolver* solver) noexcept nogil:
    return solver.tuning.max_useful_relative_error * _compute_max_norm(solver.scc.values, solver.scc.matrix.n_states)


cdef inline double _get_tight_rtol(const SCCSolver* solver) noexcept nogil:
    return solver.tuning.assumed_hitting_time * solver.sweep_rtol


cdef inline bint _has_tight_bounds(const SCCSolver* solver) noexcept nogil:
    cdef:
        i64 state
        double rtol = _get_tight_rtol(solver)
    for state in range(solver.scc.matrix.n_states):
        if not solver.scc.error_bounds[state] <= rtol * fabs(solver.scc.values[state]):
            return False
    return True


cdef inline int run_policy_iteration(
    SCCSolver* solver, Iterate iterate, EliminationBudget budget, double max_value
) except -1 nogil:
    """Return whether policy iteration converged. It fails as singular if a value exceeds `max_value`."""
    cdef:
        i64 state, n_states = solver.scc.matrix.n_states, n_entries = solver.scc.matrix.n_entries
        i64 n_switched, min_switched = n_states + 1, n_decreases = 0
        double total, magnitude, largest_value, previous_total = -INFINITY
    for _ in range(solver.max_policy_iterations):
        if solver.is_stopped or not evaluate_policy(&solver.evaluator, &iterate, budget):
            break
        check_signals_and_deadline(solver, solver.evaluator.work + 4 * n_entries)
        total, magnitude, largest_value = 0, 0, -INFINITY
        for state in range(n_states):
            total += iterate.values[state]
            magnitude += fabs(iterate.values[state])
            largest_value = float_max(largest_value, iterate.values[state])
        n_decreases += total < previous_total - MAX_IMPROVEMENT_RTOL * magnitude  # Only rounding error can cause one.
        previous_total = total
        if largest_value > max_value or n_decreases > MAX_VALUE_DECREASES:
            solver.evaluator.lu.is_singular = True
            break
        n_switched = improve_policy(&solver.evaluator, &iterate, solver.tuning.scc_sweep_batch_size)
        if not n_switched:
            return 1
        if n_switched >= min_switched:  # Rounding error may be making tied actions cycle.
            iterate.improvement_rtol = min(max(2 * iterate.improvement_rtol, DBL_EPSILON), MAX_IMPROVEMENT_RTOL)
        min_switched = min(min_switched, n_switched)
    return 0


cdef inline int _run_gauss_seidel(SCCSolver* solver, const Iterate* iterate) except -1 nogil:
    """Sweep while each batch of sweeps contracts fast enough, and return whether the values converged."""
    cdef:
        SweepStats stats = SweepStats(0, 0, 0, 0)
        const SCCTuning* tuning = &solver.tuning
        i64 remaining_sweeps, n_stalled_batches = 0
        double previous_change = INFINITY, min_relative_change = INFINITY
    while True:
        for remaining_sweeps in range(max(tuning.scc_sweep_batch_size, 1) - 1, -1, -1):
            # Near convergence, a plain maximum would keep undoing the hysteresis.
            if remaining_sweeps and stats.total_change > tuning.min_value_sweep_change * stats.total_tolerance:
                sweep_values(&solver.scc.matrix, iterate)
            else:
                stats = sweep_gauss_seidel(&solver.scc.matrix, iterate)
            check_signals_and_deadline(solver, solver.scc.matrix.n_entries)
            if solver.is_stopped or not stats.n_changed:
                return not stats.n_changed
        n_stalled_batches += 1  # Values that decay towards 0 have small changes long before they converge.
        if 2 * stats.total_change < min_relative_change * stats.total_tolerance:
            min_relative_change, n_stalled_batches = stats.total_change / stats.total_tolerance, 0
        if n_stalled_batches > tuning.max_stalled_sweep_batches:
            return 0
        if not stats.total_change < previous_change / tuning.min_scc_sweep_reduction:
            return 0
        previous_change = stats.total_change
