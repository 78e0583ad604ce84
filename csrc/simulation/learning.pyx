"""Tabular Q-learning with ε-greedy exploration, on short simulated episodes."""

from random cimport Stream, create_stream, draw_integer, draw_successor, draw_uniform
from csr cimport GroupedCSRView, i64, view_grouped_csr, u64
from libc.math cimport fabs
from parallel cimport check_signals


cdef enum:
    EPISODE_STEPS = 10  # Longer episodes would spend most steps in absorbing states.

cdef double EXPLORATION_PROBABILITY = 0.5


cdef inline i64 _find_greedy_pair(const GroupedCSRView* csr, const double* q, i64 state) noexcept nogil:
    cdef i64 pair, best_pair = csr.state_indptr[state]
    for pair in range(best_pair + 1, csr.state_indptr[state + 1]):
        if q[pair] > q[best_pair]:
            best_pair = pair
    return best_pair


def run_q_learning(
    csr, const double[::1] transition_cdf, const double[::1] rewards, double discount, double learning_rate_decay,
    double[::1] q, double[::1] visit_counts, u64 seed, i64 n_steps, double[::1] update_sums, i64 window_steps,
):
    cdef:
        GroupedCSRView matrix = view_grouped_csr(csr)
        Stream stream = create_stream(seed, 0)
        const double* cdf = NULL
        i64 step, pair, n_actions, state = 0, work = 0
        double update
    if transition_cdf is not None:
        cdf = &transition_cdf[0]
    with nogil:
        for step in range(n_steps):
            if step % EPISODE_STEPS == 0:
                state = draw_integer(&stream, matrix.n_states)
            n_actions = matrix.state_indptr[state + 1] - matrix.state_indptr[state]
            if draw_uniform(&stream) < EXPLORATION_PROBABILITY:
                pair = matrix.state_indptr[state] + draw_integer(&stream, n_actions)
            else:
                pair = _find_greedy_pair(&matrix, &q[0], state)
            state = draw_successor(&matrix, cdf, pair, &stream)
            update = rewards[pair] + discount * q[_find_greedy_pair(&matrix, &q[0], state)] - q[pair]
            update *= learning_rate_decay / (learning_rate_decay + visit_counts[pair])
            q[pair] += update
            visit_counts[pair] += 1
            update_sums[step // window_steps] += fabs(update)
            check_signals(&work, 32 + n_actions + matrix.state_indptr[state + 1] - matrix.state_indptr[state])
