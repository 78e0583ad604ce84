"""Simulation of episodes under a policy.

The address of each step's loads depends on the previous step. To hide that latency, a thread interleaves a group of
episodes and prefetches for each. Each episode has a separate random stream, so results do not depend on the grouping.
"""

from random cimport Stream, create_stream, draw_uniform, invert_cdf
from csr cimport GroupedCSRView, i32, i64, view_grouped_csr, prefetch, get_row_index, u8, u64
from parallel cimport count_blocks, check_signals, parallel_for

cdef enum:
    GROUP_EPISODES = 32  # Episodes that one thread interleaves.
    CHUNK_STEPS = 1024  # Steps of a group between signal checks.
    BATCH_EPISODES = 8192  # Episodes in progress at a time.


cdef struct Episode:
    Stream stream
    i64 state
    i64 length
    double discounted_return


cdef struct SimulationJob:  # The inputs are described in sparsemdp.analysis.simulation.SimulationInput.
    GroupedCSRView csr
    const double* transition_cdf
    const double* rewards
    const i32* action_ids
    const i64* policy_pairs
    const i64* policy_indptr
    const double* policy_cdf
    i64 policy_stride
    const u8* terminal_mask
    const i64* initial_states
    const double* initial_cdf
    i64 n_initial_states
    u64 seed
    i64 batch_start  # The number of episodes in earlier batches.
    i64 n_steps
    i64 step_start  # The current chunk is [step_start, step_stop).
    i64 step_stop
    double discount
    double discount_power  # discount ** step_start.
    Episode* episodes  # The current batch.
    i64 n_episodes
    i32* trajectory_states  # NULL if trajectories are not stored.
    i32* trajectory_actions
    double* trajectory_rewards


cdef void _advance_group(const SimulationJob* job, i64 group_start, i64 n_lanes) noexcept nogil:
    """Simulate the current chunk of steps. Lane k is episode group_start + k of the batch."""
    cdef:
        Episode* episodes = job.episodes + group_start
        Episode* episode
        i64 active_lanes[GROUP_EPISODES]
        i64 pairs[GROUP_EPISODES]
        i64 rows[GROUP_EPISODES]
        i64 lane, k, step, index, state, n_active = 0, n_remaining
        const i64* next_lookup = job.csr.indptr  # The first array that a step indexes by state.
        double discount_power = job.discount_power
    if job.policy_indptr != NULL:
        next_lookup = job.policy_indptr
    elif job.policy_pairs != NULL:
        next_lookup = job.policy_pairs
    for lane in range(n_lanes):
        if job.terminal_mask == NULL or not job.terminal_mask[episodes[lane].state]:
            active_lanes[n_active] = lane
            n_active += 1
    for step in range(job.step_start, job.step_stop):
        if n_active == 0:
            return
        for k in range(n_active):
            episode = episodes + active_lanes[k]
            index = episode.state
            if job.policy_indptr != NULL:
                index = invert_cdf(
                    NULL, job.policy_cdf, job.policy_indptr[index], job.policy_indptr[index + 1],
                    draw_uniform(&episode.stream),
                )
            pairs[k] = index if job.policy_pairs == NULL else job.policy_pairs[step * job.policy_stride + index]
            rows[k] = get_row_index(&job.csr, pairs[k])
            prefetch(job.csr.indptr + rows[k])
            prefetch(job.rewards + pairs[k])
        for k in range(n_active):
            index = job.csr.indptr[rows[k]]
            prefetch((job.csr.data if job.transition_cdf == NULL else job.transition_cdf) + index)
            prefetch(job.csr.indices + index)
        n_remaining = 0
        for k in range(n_active):
            lane = active_lanes[k]
            episode = episodes + lane
            index = invert_cdf(
                job.csr.data, job.transition_cdf, job.csr.indptr[rows[k]], job.csr.indptr[rows[k] + 1],
                draw_uniform(&episode.stream),
            )
            state = job.csr.indices[index]
            prefetch(next_lookup + state)
            episode.state = state
            episode.length = step + 1
            episode.discounted_return += discount_power * job.rewards[pairs[k]]
            if job.trajectory_states != NULL:
                _record_step(job, group_start + lane, step, state, job.action_ids[pairs[k]], job.rewards[pairs[k]])
            active_lanes[n_remaining] = lane
            n_remaining += job.terminal_mask == NULL or not job.terminal_mask[state]
        n_active = n_remaining
        discount_power = _apply_discount(discount_power, job.discount)


cdef inline void _record_step(
    const SimulationJob* job, i64 episode, i64 step, i64 next_state, i32 action, double reward
) noexcept nogil:
    cdef i64 index = episode * job.n_steps + step
    job.trajectory_states[index + episode + 1] = <i32>next_state  # Its rows have n_steps + 1 entries.
    job.trajectory_actions[index] = action
    job.trajectory_rewards[index] = reward


cdef inline double _apply_discount(double discount_power, double discount) noexcept nogil:
    """Flush subnormal results to 0: they are slow, and rounding would keep them positive indefinitely."""
    discount_power *= discount
    return discount_power if discount_power >= 2.3e-308 else 0


cdef void _advance_block(void* raw_job, i64 _block, i64 start, i64 stop) noexcept nogil:
    """Advance the groups [start, stop), then pad the trajectories of terminated episodes."""
    cdef:
        SimulationJob job = (<SimulationJob*>raw_job)[0]
        i64 group, episode, step
    for group in range(start, stop):
        _advance_group(&job, group * GROUP_EPISODES, min(<i64>GROUP_EPISODES, job.n_episodes - group * GROUP_EPISODES))
    if job.trajectory_states == NULL:
        return
    for episode in range(start * GROUP_EPISODES, min(stop * GROUP_EPISODES, job.n_episodes)):
        for step in range(max(job.step_start, job.episodes[episode].length), job.step_stop):
            _record_step(&job, episode, step, job.episodes[episode].state, -1, 0)


cdef void _initialize_block(void* raw_job, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        SimulationJob job = (<SimulationJob*>raw_job)[0]
        Stream stream
        i64 k, state
    for k in range(start, stop):
        stream = create_stream(job.seed, job.batch_start + k)
        state = job.initial_states[invert_cdf(NULL, job.initial_cdf, 0, job.n_initial_states, draw_uniform(&stream))]
        job.episodes[k] = Episode(stream, state, 0, 0)
        if job.trajectory_states != NULL:
            job.trajectory_states[k * (job.n_steps + 1)] = <i32>state


cdef bint _can_stop_early(const SimulationJob* job) noexcept nogil:
    """Return whether all episodes have terminated and there are no trajectories to pad."""
    cdef i64 k
    if job.trajectory_states != NULL or job.terminal_mask == NULL:
        return False
    for k in range(job.n_episodes):
        if not job.terminal_mask[job.episodes[k].state]:
            return False
    return True


cdef int _simulate_batch(SimulationJob* job, int threads) except -1:
    cdef i64 work, n_groups = (job.n_episodes + GROUP_EPISODES - 1) // GROUP_EPISODES
    parallel_for(_initialize_block, job, job.n_episodes, count_blocks(job.n_episodes, 16 * job.n_episodes), threads)
    job.step_start = 0
    job.discount_power = 1
    while job.step_start < job.n_steps and not _can_stop_early(job):
        job.step_stop = job.step_start + min(<i64>CHUNK_STEPS, job.n_steps - job.step_start)
        work = 4 * job.n_episodes * (job.step_stop - job.step_start)
        parallel_for(_advance_block, job, n_groups, count_blocks(n_groups, work), threads)
        for _ in range(job.step_start, job.step_stop):
            job.discount_power = _apply_discount(job.discount_power, job.discount)
        job.step_start = job.step_stop
    return 0


def compute_segmented_cumsum(const i64[::1] indptr, const double[::1] data, double[::1] out):
    cdef:
        i64 segment, k, work = 0
        double cumulative
    with nogil:
        for segment in range(indptr.shape[0] - 1):
            cumulative = 0
            for k in range(indptr[segment], indptr[segment + 1]):
                cumulative += data[k]
                out[k] = cumulative
            check_signals(&work, indptr[segment + 1] - indptr[segment] + 1)


def run_episodes(inputs, double[::1] returns, i64[::1] lengths, i32[::1] last_states, trajectories, int threads):
    cdef:
        const double[::1] transition_cdf = inputs.transition_cdf, policy_cdf = inputs.policy_cdf
        const double[::1] rewards = inputs.rewards, initial_cdf = inputs.initial_cdf
        const i64[::1] policy_pairs = inputs.policy_pairs, policy_indptr = inputs.policy_indptr
        const i64[::1] initial_states = inputs.initial_states
        const i32[::1] action_ids = inputs.action_ids
        const u8[::1] terminal_mask = inputs.terminal_mask
        i32[::1] trajectory_states = None, trajectory_actions
        double[::1] trajectory_rewards
        i64 k
        bytearray episode_buffer = bytearray(min(<i64>BATCH_EPISODES, returns.shape[0]) * sizeof(Episode))
        SimulationJob job
    job.csr = view_grouped_csr(inputs.csr)
    job.transition_cdf = NULL
    if transition_cdf is not None:
        job.transition_cdf = &transition_cdf[0]
    job.rewards = &rewards[0]
    job.action_ids = &action_ids[0]
    job.policy_pairs = NULL
    if policy_pairs is not None:
        job.policy_pairs = &policy_pairs[0]
    job.policy_indptr = NULL
    if policy_indptr is not None:
        job.policy_indptr = &policy_indptr[0]
    job.policy_cdf = NULL
    if policy_cdf is not None:
        job.policy_cdf = &policy_cdf[0]
    job.policy_stride = inputs.policy_stride
    job.terminal_mask = NULL
    if terminal_mask is not None:
        job.terminal_mask = &terminal_mask[0]
    job.initial_states = &initial_states[0]
    job.initial_cdf = &initial_cdf[0]
    job.n_initial_states = initial_states.shape[0]
    job.seed = inputs.seed
    job.n_steps = inputs.steps
    job.discount = inputs.discount
    job.episodes = <Episode*><char*>episode_buffer
    job.trajectory_states = NULL
    if trajectories is not None:
        trajectory_states, trajectory_actions, trajectory_rewards = trajectories
    job.batch_start = 0
    while job.batch_start < returns.shape[0]:
        job.n_episodes = min(<i64>BATCH_EPISODES, returns.shape[0] - job.batch_start)
        if trajectory_states is not None:
            job.trajectory_states = &trajectory_states[job.batch_start * (job.n_steps + 1)]
            if job.n_steps:
                job.trajectory_actions = &trajectory_actions[job.batch_start * job.n_steps]
                job.trajectory_rewards = &trajectory_rewards[job.batch_start * job.n_steps]
        _simulate_batch(&job, threads)
        for k in range(job.n_episodes):
            returns[job.batch_start + k] = job.episodes[k].discounted_return
            lengths[job.batch_start + k] = job.episodes[k].length
            last_states[job.batch_start + k] = <i32>job.episodes[k].state
        job.batch_start += job.n_episodes
