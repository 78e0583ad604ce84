# The two inner steps of every scalar Bellman kernel: evaluating one row, and reducing over a state's actions.
#
# Everything is inlined, so the compiler specialises it for each caller: a literal discount of 1 or a literal NULL
# costs nothing, and a struct field that the caller never reads is never computed.
from libc.math cimport INFINITY, fabs

from csr cimport GroupedCSRView, compute_row_dot, float_max, float_min, i32, i64


cdef inline double compute_q_value(
    const GroupedCSRView* matrix, i64 row, double reward, double discount, const double* values
) noexcept nogil:
    """Return reward + discount · Σⱼ pⱼ·values[j]."""
    return reward + discount * compute_row_dot(matrix, row, values)


# Sums over one row with its diagonal entry, the self-loop, separated out.
cdef struct ExitSums:
    double self_loop_probability
    double exit_probability  # Summed directly, because 1 − self_loop_probability would cancel.
    double value  # Σⱼ pⱼ·values[j], off the diagonal like the next two.
    double abs_value  # Σⱼ pⱼ·|values[j]|, which scales the rounding error.
    double error_bound  # Σⱼ pⱼ·error_bounds[j], or 0 if error_bounds is NULL.


cdef inline ExitSums compute_exit_sums(
    const GroupedCSRView* matrix, i64 row, i64 state, const double* values, const double* error_bounds
) noexcept nogil:
    """Requires values[state] and error_bounds[state] to be 0, which lets the loop run without a branch."""
    cdef:
        double[3] indicator = [0, 1, 0]
        ExitSums sums = ExitSums(0, 0, 0, 0, 0)
        i64 k, is_self_loop
        i32 column
        double probability
    for k in range(matrix.indptr[row], matrix.indptr[row + 1]):
        column, probability = matrix.indices[k], matrix.data[k]
        is_self_loop = column == state
        sums.self_loop_probability += probability * indicator[is_self_loop]
        sums.exit_probability += probability * indicator[1 + is_self_loop]
        sums.value += probability * values[column]
        sums.abs_value += probability * fabs(values[column])
        if error_bounds != NULL:
            sums.error_bound += probability * error_bounds[column]
    return sums


cdef inline double compute_q_value_without_self_loop(
    const GroupedCSRView* matrix, i64 row, i64 state, double reward, double discount, const double* values
) noexcept nogil:
    """Return the value of repeating the action until it leaves `state`. Requires values[state] to be 0."""
    cdef ExitSums sums = compute_exit_sums(matrix, row, state, values, NULL)
    # Unlike a division, the reciprocal does not depend on the values that a sweep has just written.
    return (reward + discount * sums.value) * (1 / (1 - discount + discount * sums.exit_probability))


# The running maximum over the Q-values of one state.
cdef struct ActionMax:
    double best
    double second_best
    i64 pair  # The first pair that attains `best`.
    bint has_nan  # Whether an update passed a NaN, which `best` and `pair` ignore.


cdef inline ActionMax init_action_max(i64 pair, double q_value) noexcept nogil:
    """Start with `pair` as the incumbent. With a q_value of -INFINITY it is only the default."""
    return ActionMax(q_value, -INFINITY, pair, False)


cdef inline bint update_action_max(ActionMax* maximum, i64 pair, double q_value) noexcept nogil:
    """Include one Q-value, and return whether it is strictly the best so far."""
    cdef bint is_better = q_value > maximum.best
    maximum.pair += (pair - maximum.pair) & -<i64>is_better  # A branch on the argmax would be mispredicted.
    maximum.second_best = float_max(float_min(q_value, maximum.best), maximum.second_best)
    maximum.best = float_max(q_value, maximum.best)
    maximum.has_nan |= q_value != q_value
    return is_better
