"""Conversions between state masks and pair masks."""

from csr cimport i64, u8


def broadcast_to_pairs(const i64[::1] state_indptr, const u8[::1] state_mask, u8[::1] pair_mask):
    cdef i64 state, pair
    with nogil:
        pair_mask[:] = False
        # A prefix XOR of the differences between states avoids an inner loop of unpredictable length.
        for state in range(state_indptr.shape[0] - 1):
            pair_mask[state_indptr[state]] = state_mask[state] ^ (state_mask[state - 1] if state else 0)
        for pair in range(1, pair_mask.shape[0]):
            pair_mask[pair] ^= pair_mask[pair - 1]


def reduce_to_states(const i64[::1] state_indptr, const u8[::1] pair_mask, u8[::1] state_mask):
    cdef:
        i64 state, pair
        u8 has_pair
    with nogil:
        for state in range(state_indptr.shape[0] - 1):
            has_pair, pair = False, state_indptr[state]
            while pair < state_indptr[state + 1] and not has_pair:
                has_pair = pair_mask[pair]
                pair += 1
            state_mask[state] = has_pair


def select_first_pairs(
    const i64[::1] state_indptr, const u8[::1] pair_mask, const u8[::1] selected_states, i64[::1] policy_pairs
):
    cdef i64 state, pair
    with nogil:
        for state in range(state_indptr.shape[0] - 1):
            if selected_states[state]:
                for pair in range(state_indptr[state], state_indptr[state + 1]):
                    if pair_mask[pair]:
                        policy_pairs[state] = pair
                        break
