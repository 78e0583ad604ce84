"""List the pairs of a model in product form (one matrix per action)."""

from csr cimport i64, u8
from libc.math cimport INFINITY
from parallel cimport check_signals


def list_available_pairs(
    const double[:, :] reward_table, const u8[:, :] available,
    i64[::1] states, i64[::1] actions, i64[::1] rows, double[::1] rewards,
):
    cdef:
        i64 state, action, n_states = available.shape[0], n_actions = available.shape[1], n_pairs = 0, work = 0
        bint has_negative_infinity = False, has_positive_infinity = False
        double reward
    with nogil:
        for state in range(n_states):
            for action in range(n_actions):
                reward = reward_table[state, action] if available[state, action] else 0
                has_negative_infinity |= reward == -INFINITY
                has_positive_infinity |= reward == INFINITY
                # Always written, and kept only if the pair exists: a branch here would be hard to predict.
                states[n_pairs], actions[n_pairs], rewards[n_pairs] = state, action, reward
                rows[n_pairs] = action * n_states + state
                n_pairs += (available[state, action] != 0) & (reward != INFINITY) & (reward != -INFINITY)
            check_signals(&work, n_actions)
    return n_pairs, frozenset([-INFINITY] * has_negative_infinity + [INFINITY] * has_positive_infinity)
