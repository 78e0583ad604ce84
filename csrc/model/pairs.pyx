"""Index the state-action pairs by state, and convert between pair indices and action ids."""

from buffers cimport borrow_input, borrow_output
from csr cimport i32, i64, u64
from libc.float cimport DBL_MAX
from libc.math cimport fabs
from libc.stdint cimport INT32_MAX
from parallel cimport count_blocks, parallel_for
from primitives cimport find_sorted


cdef struct IndexingJob:
    const i64* states
    const i64* actions
    const double* rewards
    i64 first_state
    u64 n_states
    i64 n_pairs
    i64* state_indptr
    i32* stored_actions
    double* stored_rewards
    char* is_invalid  # One flag per block.


cdef void _index_block(void* job_pointer, i64 block, i64 start, i64 stop) noexcept nogil:
    """Each pair overwrites the end offset of its state, which avoids a mispredicted branch at every new state."""
    cdef:
        IndexingJob job = (<IndexingJob*>job_pointer)[0]
        i64 pair
        i64 continued_state = job.states[stop] if stop < job.n_pairs else -1  # A later block writes its offset.
        u64 state, action, key, previous_key = 0, previous_state = -1
        double reward
    if start:
        previous_state = <u64>job.states[start - 1] - job.first_state
        previous_key = (previous_state << 32) + job.actions[start - 1] + 1
    for pair in range(start, stop):
        state, action, reward = <u64>job.states[pair] - job.first_state, job.actions[pair], job.rewards[pair]
        key = (state << 32) + action + 1
        if state >= job.n_states or action >= INT32_MAX or state - previous_state > 1 or key <= previous_key:
            break
        if not fabs(reward) <= DBL_MAX:
            break
        if job.states[pair] != continued_state:
            job.state_indptr[state + 1] = pair + 1
        job.stored_actions[pair], job.stored_rewards[pair] = <i32>action, reward
        previous_state, previous_key = state, key
    else:
        return
    job.is_invalid[block] = True


def index_pairs(states, actions, rewards, i64 first_state, state_indptr, stored_actions, stored_rewards, int threads):
    cdef:
        i64 n_pairs = len(states), n_states = len(state_indptr) - 1
        i64 n_blocks = count_blocks(n_pairs, 2 * n_pairs)
        bytearray is_invalid = bytearray(n_blocks)
        IndexingJob job = IndexingJob(
            <const i64*>borrow_input(states, sizeof(i64)),
            <const i64*>borrow_input(actions, sizeof(i64)),
            <const double*>borrow_input(rewards, sizeof(double)),
            first_state,
            n_states,
            n_pairs,
            <i64*>borrow_output(state_indptr, sizeof(i64)),
            <i32*>borrow_output(stored_actions, sizeof(i32)),
            <double*>borrow_output(stored_rewards, sizeof(double)),
            is_invalid,
        )
    if n_pairs == 0 or job.states[n_pairs - 1] != first_state + n_states - 1:
        return False
    job.state_indptr[0] = 0
    parallel_for(_index_block, &job, n_pairs, n_blocks, threads)
    return 1 not in is_invalid


cdef struct LookupJob:
    const i64* state_indptr
    const i32* actions  # NULL if each state's pairs are numbered from 0.
    const i64* keys  # Action ids by state, or pair indices.
    i64* out


cdef void _find_block_pairs(void* job_pointer, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        LookupJob job = (<LookupJob*>job_pointer)[0]
        i64 state, action, pair_start, pair_stop
    for state in range(start, stop):
        action, pair_start, pair_stop = job.keys[state], job.state_indptr[state], job.state_indptr[state + 1]
        if 0 <= action < pair_stop - pair_start and (not job.actions or job.actions[pair_start + action] == action):
            job.out[state] = pair_start + action
        else:
            job.out[state] = find_sorted(job.actions, pair_start, pair_stop, action) if job.actions else -1


cdef void _gather_block_actions(void* job_pointer, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        LookupJob job = (<LookupJob*>job_pointer)[0]
        i64 k
    for k in range(start, stop):
        job.out[k] = job.actions[job.keys[k]]


def find_pairs(state_indptr, actions, policy, out, int threads):
    cdef:
        i64 state, n_states = len(out)
        LookupJob job = LookupJob(
            <const i64*>borrow_input(state_indptr, sizeof(i64)),
            <const i32*>borrow_input(actions, sizeof(i32)),
            <const i64*>borrow_input(policy, sizeof(i64)),
            <i64*>borrow_output(out, sizeof(i64)),
        )
    parallel_for(_find_block_pairs, &job, n_states, count_blocks(n_states, 4 * n_states), threads)
    for state in range(n_states):
        if job.out[state] < 0:
            return state
    return None


def gather_action_ids(actions, policy_pairs, out, int threads):
    cdef LookupJob job = LookupJob(
        NULL,
        <const i32*>borrow_input(actions, sizeof(i32)),
        <const i64*>borrow_input(policy_pairs, sizeof(i64)),
        <i64*>borrow_output(out, sizeof(i64)),
    )
    parallel_for(_gather_block_actions, &job, len(out), count_blocks(len(out), len(out)), threads)
