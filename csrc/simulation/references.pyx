"""Reference states for the average reward, selected by simulating the policy."""

from csr cimport GroupedCSRView, get_pair_nnz, i32, i64, u8, view_grouped_csr
from parallel cimport check_signals
from random cimport Stream, create_stream, draw_successor

cdef enum:
    MIN_STEPS = 64
    SUFFICIENT_VISITS = 16  # Evidence that a state is recurrent.
    MAX_VISITS = 1024
    MIN_VISIT_RATIO = 4  # Of a new reference state to a recurrent one that it replaces.


def update_references(
    csr, const i64[::1] policy_pairs, const i64[::1] offsets, const double[::1] priorities, const u8[::1] is_recurrent,
    i32[::1] references, i32[::1] visit_counts,
):
    cdef:
        GroupedCSRView matrix = view_grouped_csr(csr)
        i64 component, work = 0
        i32 state, candidate, reference
        bint is_frequent, has_moved = False
        Stream stream
    with nogil:
        for component in range(references.shape[0]):
            stream, reference = create_stream(0, component), references[component]
            state = <i32>offsets[component]
            for candidate in range(state, offsets[component + 1]):
                if priorities[candidate] > priorities[state]:
                    state = candidate
            candidate = state
            for _ in range(MIN_STEPS + offsets[component + 1] - offsets[component]):
                check_signals(&work, get_pair_nnz(&matrix, policy_pairs[state]))
                state = draw_successor(&matrix, NULL, policy_pairs[state], &stream)
                visit_counts[state] += 1
                if visit_counts[state] >= visit_counts[candidate]:  # A later state is less likely to be transient.
                    candidate = state
                if visit_counts[candidate] == MAX_VISITS:
                    break
                if visit_counts[reference] == SUFFICIENT_VISITS and is_recurrent[component]:
                    break
            is_frequent = visit_counts[candidate] >= max(MIN_VISIT_RATIO * visit_counts[reference], SUFFICIENT_VISITS)
            has_moved |= is_frequent and not visit_counts[reference]
            if is_frequent or not is_recurrent[component]:
                references[component] = candidate
    return has_moved
