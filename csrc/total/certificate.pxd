# Error bounds for a stochastic shortest path problem. In each state, the optimal value and the value of the returned
# policy lie within the error bound W of the computed value V.
from libc.float cimport DBL_EPSILON, DBL_MAX, DBL_MIN
from libc.math cimport INFINITY, fabs

from bellman_row cimport ActionMax, ExitSums, compute_exit_sums, init_action_max, update_action_max
from csr cimport GroupedCSRView, float_max, get_row_index, i32, i64, u8
from parallel cimport check_signals
from subproblem cimport SCCView


cdef struct Advantage:
    double value
    double error_bound
    double variation  # |r| + Σ p·|xⱼ − xᵢ|, within the same error bound.


cdef struct Limbs:  # A vector over the columns, as the unevaluated sum of `count` consecutive float64 vectors.
    const double* data
    i64 count
    i64 length


cdef struct Difference:
    double value
    double magnitude  # The sum of its absolute values in each limb, which scales its rounding error.


cdef inline Limbs view_limbs(const double[:, ::1] limbs) except *:
    return Limbs(&limbs[0, 0], limbs.shape[0], limbs.shape[1])


cdef inline double bound_rounding_error(i64 n_terms, double magnitude) noexcept nogil:
    """Bound the error, underflow included, of a weighted mean of terms whose mean absolute value is `magnitude`."""
    return (2 * n_terms + 6) * (DBL_EPSILON * float_max(magnitude, DBL_MIN))


cdef inline i64 solve_trivial_scc(
    const GroupedCSRView* matrix, const u8* enabled_pairs, const double* rewards, const double* reward_errors,
    i32 state, double* values, double* error_bounds,
) noexcept nogil:
    """Write the value and error bound of a state whose other successors are solved, and return its best pair."""
    cdef:
        i64 pair, row, row_nnz
        ExitSums sums
        ActionMax maximum = init_action_max(-1, -INFINITY)
        double q_value, error, best_error = 0, max_upper = -INFINITY
    values[state] = error_bounds[state] = 0
    for pair in range(matrix.state_indptr[state], matrix.state_indptr[state + 1]):
        if enabled_pairs != NULL and not enabled_pairs[pair]:
            continue
        row = get_row_index(matrix, pair)
        sums = compute_exit_sums(matrix, row, state, values, error_bounds)
        if sums.exit_probability == 0:
            continue
        if rewards != NULL:
            sums.value += (sums.self_loop_probability + sums.exit_probability) * rewards[pair]
            sums.abs_value += fabs(rewards[pair])
        if reward_errors != NULL:
            sums.error_bound += reward_errors[pair]
        row_nnz = matrix.indptr[row + 1] - matrix.indptr[row]
        q_value = sums.value
        error = sums.error_bound + bound_rounding_error(row_nnz, sums.abs_value + sums.error_bound)
        if sums.exit_probability != 1:  # The next state usually waits for this result, and a division is slow.
            q_value /= sums.exit_probability
            error /= sums.exit_probability
        max_upper = float_max(float_max(q_value, -DBL_MAX) + error, max_upper)
        if maximum.pair < 0:  # Even a Q-value that overflowed must select a pair.
            maximum = init_action_max(pair, q_value)
            best_error = error
        elif update_action_max(&maximum, pair, q_value):
            best_error = error
    error = float_max((max_upper - maximum.best) * (1 + 4 * DBL_EPSILON), best_error)
    values[state] = maximum.best
    error_bounds[state] = error if error < INFINITY else INFINITY
    return maximum.pair


cdef inline Difference compute_limb_difference(Limbs x, i64 state, i64 successor) noexcept nogil:
    cdef:
        i64 limb
        double term = x.data[successor] - x.data[state]
        Difference difference = Difference(term, fabs(term))
    for limb in range(1, x.count):
        term = x.data[limb * x.length + successor] - x.data[limb * x.length + state]
        difference.value += term
        difference.magnitude += fabs(term)
    return difference


cdef inline Advantage compute_limb_advantage(
    const GroupedCSRView* matrix, i64 state, i64 pair, double reward, Limbs x
) noexcept nogil:
    """Return r + Σ p·(xⱼ − xᵢ), a form that does not depend on the row sum.

    The rounding error is relative to the differences, however large x is. It is 0 if they and the reward are.
    """
    cdef:
        i64 k, n_terms = matrix.indptr[pair + 1] - matrix.indptr[pair] + x.count - 1
        Difference difference
        double total = reward, variation = fabs(reward), magnitude = fabs(reward), unweighted_magnitude = fabs(reward)
    for k in range(matrix.indptr[pair], matrix.indptr[pair + 1]):
        difference = compute_limb_difference(x, state, matrix.indices[k])
        total += matrix.data[k] * difference.value
        variation += matrix.data[k] * fabs(difference.value)
        magnitude += (matrix.data[k] + DBL_MIN) * difference.magnitude
        unweighted_magnitude += difference.magnitude
    return Advantage(total, bound_rounding_error(n_terms, magnitude) if unweighted_magnitude else 0, variation)


cdef inline Advantage compute_advantage(
    const GroupedCSRView* matrix, i64 state, i64 pair, double reward, const double* x
) noexcept nogil:
    return compute_limb_advantage(matrix, state, pair, reward, Limbs(x, 1, 0))


cdef inline int bound_scc_residuals(const SCCView* scc) except -1 nogil:
    """Write an upper bound on each pair's advantage, and for the policy's pairs on its absolute value."""
    cdef:
        const GroupedCSRView* matrix = &scc.matrix
        i64 state, pair, work = 0
        Advantage advantage
        double residual
    for state in range(matrix.n_states):
        for pair in range(matrix.state_indptr[state], matrix.state_indptr[state + 1]):
            advantage = compute_advantage(matrix, state, pair, scc.rewards[pair], scc.values)
            residual = fabs(advantage.value) if pair == scc.policy_pairs[state] else advantage.value
            scc.residual_bounds[pair] = residual + (advantage.error_bound + scc.reward_errors[pair])
            check_signals(&work, matrix.indptr[pair + 1] - matrix.indptr[pair])
    return 0


cdef inline int verify_scc_bounds(const SCCView* scc) except -1 nogil:
    """Return whether W > residual_bounds + P·W for every pair, which proves the error bounds W."""
    cdef:
        const GroupedCSRView* matrix = &scc.matrix
        i64 state, pair, work = 0
        Advantage advantage
    for state in range(matrix.n_states):
        for pair in range(matrix.state_indptr[state], matrix.state_indptr[state + 1]):
            advantage = compute_advantage(matrix, state, pair, scc.residual_bounds[pair], scc.error_bounds)
            if not advantage.value + advantage.error_bound < 0:
                return 0
            check_signals(&work, matrix.indptr[pair + 1] - matrix.indptr[pair])
    return 1


cdef inline void inflate_scc_residuals(const SCCView* scc) noexcept nogil:
    """Write rewards whose optimal values, solved to `improvement_tolerances`, should pass `verify_scc_bounds`.

    No proof depends on this function.
    """
    cdef:
        const GroupedCSRView* matrix = &scc.matrix
        i64 state, pair, policy_pair, row_nnz
        double margin
    for state in range(matrix.n_states):
        policy_pair = scc.policy_pairs[state]
        row_nnz = matrix.indptr[policy_pair + 1] - matrix.indptr[policy_pair]
        margin = scc.residual_bounds[policy_pair] + DBL_EPSILON * fabs(scc.values[state])
        margin = float_max(margin, 2 * scc.improvement_tolerances[state])
        margin += 4 * bound_rounding_error(row_nnz, scc.error_bounds[state])
        scc.improvement_tolerances[state] = margin / 2
        for pair in range(matrix.state_indptr[state], matrix.state_indptr[state + 1]):
            scc.inflated_residuals[pair] = scc.residual_bounds[pair] + margin


cdef inline int try_proportional_scc_bounds(const SCCView* scc) except -1 nogil:
    """Write error bounds proportional to |V|, and verify them.

    If all rewards have one sign, and each residual is at most some fraction of its reward, so is the error of V.
    """
    cdef:
        i64 k
        double reward_margin, fraction = 0, max_exit_error = 0
    for k in range(scc.matrix.n_pairs):
        reward_margin = fabs(scc.rewards[k]) - scc.residual_bounds[k]
        if scc.residual_bounds[k] > fraction * reward_margin:
            if reward_margin <= 0:
                return 0
            fraction = scc.residual_bounds[k] / reward_margin
    for k in range(scc.matrix.n_states, scc.n_columns):
        max_exit_error = float_max(max_exit_error, scc.error_bounds[k])
    for k in range(scc.matrix.n_states):
        scc.error_bounds[k] = 1.125 * fraction * fabs(scc.values[k]) + max_exit_error
    return verify_scc_bounds(scc)


cdef inline bint scc_has_one_sign(const SCCView* scc) noexcept nogil:
    """Return whether the rewards, within their errors, and the exit values are all nonnegative or all nonpositive."""
    cdef:
        i64 k
        bint is_nonnegative = True, is_nonpositive = True
    for k in range(scc.matrix.n_pairs):
        is_nonnegative &= scc.rewards[k] >= scc.reward_errors[k]
        is_nonpositive &= scc.rewards[k] <= -scc.reward_errors[k]
    for k in range(scc.matrix.n_states, scc.n_columns):
        is_nonnegative &= scc.values[k] >= 0
        is_nonpositive &= scc.values[k] <= 0
    return is_nonnegative or is_nonpositive


cdef inline double bound_collected_magnitude(const SCCView* scc) noexcept nogil:
    """Bound any proper policy's expected sum of |reward| and |exit value|. It is finite if only exiting pairs pay."""
    cdef:
        const GroupedCSRView* matrix = &scc.matrix
        i64 pair, k
        double magnitude, exit_probability, bound = 0
    for pair in range(matrix.n_pairs):
        magnitude, exit_probability = fabs(scc.rewards[pair]) + scc.reward_errors[pair], 0
        for k in range(matrix.indptr[pair], matrix.indptr[pair + 1]):
            if matrix.indices[k] >= matrix.n_states:
                exit_probability += matrix.data[k]
        if magnitude:
            if not exit_probability:
                return INFINITY
            bound = float_max(bound, magnitude / exit_probability)
    magnitude = 0
    for k in range(matrix.n_states, scc.n_columns):
        magnitude = float_max(magnitude, fabs(scc.values[k]))
    return (bound + magnitude) * (1 + 2 * DBL_EPSILON * (matrix.n_entries + 4))


cdef inline double bound_relative_error(const SCCView* scc, Limbs x, double max_error, bint is_proper) except -1 nogil:
    """Bound the error of x for exact exit values, relative to the values for absolute rewards; or return infinity.

    x solves a model whose rows differ by a relative δ = residual / variation. That changes each policy's values by at
    most about 2·Σδ over the states, whatever its hitting time. δ < 1 also proves the policy proper, unless one of its
    pairs has no variation; `is_proper` states that the caller proves it.
    """
    cdef:
        const GroupedCSRView* matrix = &scc.matrix
        i64 state, pair, work = 0
        Advantage advantage
        double error, residual, perturbation, total = 0, max_total = min(max_error / 2, 1e-3)
    for state in range(matrix.n_states):
        perturbation = 0
        for pair in range(matrix.state_indptr[state], matrix.state_indptr[state + 1]):
            advantage = compute_limb_advantage(matrix, state, pair, scc.rewards[pair], x)
            error = advantage.error_bound + scc.reward_errors[pair]
            residual = error + (fabs(advantage.value) if pair == scc.policy_pairs[state] else advantage.value)
            if not residual <= 0 or (pair == scc.policy_pairs[state] and not is_proper):
                if not advantage.variation > 2 * error:
                    return INFINITY
                perturbation = float_max(perturbation, residual / (advantage.variation - error))
            check_signals(&work, matrix.indptr[pair + 1] - matrix.indptr[pair])
        total += perturbation
        if not total <= max_total:
            return INFINITY
    return 2 * total * (1 + 4 * total + 2 * DBL_EPSILON * (matrix.n_states + 4))


cdef inline int try_relative_scc_bounds(const SCCView* scc, Limbs x, double max_error, bint is_proper) except -1 nogil:
    """Write x as the values, with error bounds from `bound_relative_error` and the exits' errors; or return 0."""
    cdef:
        i64 k, limb
        # With one sign, the values for absolute rewards are the absolute values.
        double collected_magnitude = 0 if scc_has_one_sign(scc) else bound_collected_magnitude(scc)
        double relative_error = INFINITY, exit_relative_error = 0, exit_absolute_error = 0, remainder, magnitude
    if collected_magnitude < INFINITY:
        relative_error = bound_relative_error(scc, x, max_error, is_proper)
    if relative_error == INFINITY:
        return 0
    for k in range(scc.matrix.n_states, scc.n_columns):
        if scc.error_bounds[k] < 1e-3 * fabs(scc.values[k]) and scc.error_bounds[k] > DBL_MIN:
            exit_relative_error = float_max(exit_relative_error, scc.error_bounds[k] / fabs(scc.values[k]))
        else:
            exit_absolute_error = float_max(exit_absolute_error, scc.error_bounds[k])
    relative_error += exit_relative_error * (1 + relative_error)
    for k in range(scc.matrix.n_states):
        remainder = magnitude = 0
        for limb in range(1, x.count):
            remainder += x.data[limb * x.length + k]
            magnitude += fabs(x.data[limb * x.length + k])
        scc.values[k] = x.data[k] + remainder
        magnitude += float_max(fabs(scc.values[k]), collected_magnitude)
        scc.error_bounds[k] = (1 + 8 * DBL_EPSILON) * (
            (relative_error + (x.count - 1) * DBL_EPSILON) * magnitude + exit_absolute_error + 4 * DBL_EPSILON * DBL_MIN
        )
    return 1


cdef inline int bound_gth_error(const SCCView* scc, i64 n_operations, double min_factor_entry) noexcept nogil:
    """For a Markov chain, write rewards and exit values whose GTH solution bounds the error of V; or return 0.

    Changing one row's entries by a relative δ changes the solution by at most 2δ times that for absolute rewards.
    Without subtraction or underflow every rounding is such a change, however small the exit probabilities are.
    """
    cdef:
        double rtol = 4 * DBL_EPSILON * (n_operations + 4 * (scc.matrix.n_entries + scc.matrix.n_states))
        i64 k
    if min_factor_entry < 1e-150 or rtol > 1e-3:
        return 0
    for k in range(scc.matrix.n_states):  # The constant covers underflow in the triangular solves.
        scc.inflated_residuals[k] = (rtol * fabs(scc.rewards[k]) + scc.reward_errors[k]) * (1 + 2 * rtol) + 1e-290
    for k in range(scc.matrix.n_states, scc.n_columns):
        scc.error_bounds[k] = (rtol * fabs(scc.values[k]) + scc.error_bounds[k]) * (1 + 2 * rtol)
    return 1
