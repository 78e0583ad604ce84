"""Operations on the differences between the values of neighbouring states, which may be far below their resolution."""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs

from certificate cimport (
    Advantage, Limbs, bound_collected_magnitude, compute_limb_advantage, compute_limb_difference, scc_has_one_sign,
    view_limbs,
)
from csr cimport GroupedCSRView, i32, i64
from parallel cimport check_signals
from subproblem cimport SCCView, view_subproblem


def supports_relative_bounds(subproblem):
    cdef SCCView scc = view_subproblem(subproblem)
    return scc_has_one_sign(&scc) or bound_collected_magnitude(&scc) < INFINITY


def shape_rewards(
    subproblem, const double[:, ::1] limbs, double[::1] advantages, double[::1] errors, double[::1] variations
):
    cdef:
        SCCView scc = view_subproblem(subproblem)
        const GroupedCSRView* matrix = &scc.matrix
        Limbs x = view_limbs(limbs)
        i64 state, pair, work = 0
        Advantage advantage
    with nogil:
        for state in range(matrix.n_states):
            for pair in range(matrix.state_indptr[state], matrix.state_indptr[state + 1]):
                advantage = compute_limb_advantage(matrix, state, pair, scc.rewards[pair], x)
                advantages[pair] = advantage.value
                errors[pair] = (advantage.error_bound + scc.reward_errors[pair]) * (1 + DBL_EPSILON)
                variations[pair] = advantage.variation
                check_signals(&work, matrix.indptr[pair + 1] - matrix.indptr[pair])


cdef inline bint _is_flat(const SCCView* scc, i64 state, i64 pair, Limbs x, double max_difference) noexcept nogil:
    cdef i64 k
    for k in range(scc.matrix.indptr[pair], scc.matrix.indptr[pair + 1]):
        if not fabs(compute_limb_difference(x, state, scc.matrix.indices[k]).value) <= max_difference:
            return False
    return fabs(scc.rewards[pair]) <= max_difference


cdef inline i32 _find_root(i32* parents, i32 column) noexcept nogil:
    while parents[column] != column:
        parents[column] = parents[parents[column]]
        column = parents[column]
    return column


def find_flat_regions(subproblem, const double[:, ::1] limbs, const double[::1] max_differences, i32[::1] roots):
    cdef:
        SCCView scc = view_subproblem(subproblem)
        const GroupedCSRView* matrix = &scc.matrix
        Limbs x = view_limbs(limbs)
        i32* parents = &roots[0]
        i32 state, first_root, second_root
        i64 pair, k, n_joined = 0, work = 0
    with nogil:
        for state in range(scc.n_columns):
            parents[state] = state
        for state in range(matrix.n_states):
            for pair in range(matrix.state_indptr[state], matrix.state_indptr[state + 1]):
                check_signals(&work, matrix.indptr[pair + 1] - matrix.indptr[pair])
                if not _is_flat(&scc, state, pair, x, max_differences[state]):
                    continue
                for k in range(matrix.indptr[pair], matrix.indptr[pair + 1]):
                    first_root, second_root = _find_root(parents, state), _find_root(parents, matrix.indices[k])
                    parents[min(first_root, second_root)] = max(first_root, second_root)
                    n_joined += first_root != second_root
        for state in range(scc.n_columns - 1, -1, -1):  # A parent has a larger index, so it already points to its root.
            parents[state] = parents[parents[state]]
    return n_joined
