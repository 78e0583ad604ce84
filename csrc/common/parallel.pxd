# The work-stealing parallel loop, and the signal checks that keep kernels interruptible.
from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange

from csr cimport i64


cdef extern from "intrinsics.h" nogil:
    ctypedef struct Oversubscription:
        i64 score
        i64 serial_blocks

    Oversubscription* get_oversubscription()
    i64 fetch_and_increment(i64* counter)


# Processes the items in range(start, stop). Partial results are stored by block, so that their reduction does not
# depend on the schedule.
ctypedef void (*BlockFunction)(void* context, i64 block, i64 start, i64 stop) noexcept nogil

# Work is counted in matrix entries.
cdef enum:
    BLOCK_WORK = 32768  # Tens of microseconds per block, which amortises its scheduling.
    MIN_PARALLEL_WORK = 100000  # Below this, waking a thread and filling its cache cost more than the thread saves.
    SIGNAL_CHECK_WORK = 2097152  # Between two signal checks.
    MAX_THREADS = 128
    MIN_LONG_LOOP_BLOCKS = 64


cdef inline i64 count_blocks(i64 n_items, i64 work) noexcept nogil:
    """Return the number of blocks: a power of two for short loops, so that they all partition the states alike."""
    cdef i64 power_of_two = 1, n_blocks = min(n_items, work // BLOCK_WORK)
    if work < MIN_PARALLEL_WORK:
        return 1
    if n_blocks >= MIN_LONG_LOOP_BLOCKS:
        return n_blocks
    while 2 * power_of_two <= n_blocks:
        power_of_two *= 2
    return power_of_two


cdef inline i64 get_block_start(i64 block, i64 n_items, i64 n_blocks) noexcept nogil:
    return block * (n_items // n_blocks) + min(block, n_items % n_blocks)


# The blocks that are initially assigned to one thread.
cdef struct WorkRange:
    i64 next_block
    i64 stop_block
    i64 n_executed  # Blocks that this thread ran, stolen ones included.
    i64[13] padding  # Prevents false sharing.


cdef struct ParallelLoop:
    BlockFunction function
    void* context
    i64 n_items
    i64 n_blocks
    i64 blocks_per_batch
    int n_threads
    WorkRange* ranges


cdef inline bint _run_batch(const ParallelLoop* loop, int thread) noexcept nogil:
    """Run up to blocks_per_batch blocks, from this thread's range and then stolen. Return True if none remain."""
    cdef:
        i64 block, n_empty_ranges = 0, n_remaining = loop.blocks_per_batch
        WorkRange* work_range
    while n_empty_ranges < loop.n_threads:
        work_range = loop.ranges + (thread + n_empty_ranges) % loop.n_threads
        block = fetch_and_increment(&work_range.next_block)
        if block >= work_range.stop_block:
            n_empty_ranges += 1
            continue
        loop.function(
            loop.context, block, get_block_start(block, loop.n_items, loop.n_blocks),
            get_block_start(block + 1, loop.n_items, loop.n_blocks),
        )
        loop.ranges[thread].n_executed += 1
        n_remaining -= 1
        if n_remaining == 0:
            return False
    return True


cdef inline void _update_oversubscription(const ParallelLoop* loop) noexcept:
    """If one thread repeatedly runs all blocks, the threads share a core, and the barrier dominates short loops."""
    cdef:
        Oversubscription* oversubscription = get_oversubscription()
        int thread, n_active_threads = 0
    for thread in range(loop.n_threads):
        n_active_threads += loop.ranges[thread].n_executed > 0
    if n_active_threads > 1:
        oversubscription.score = max(oversubscription.score - 1, 0)
        return
    oversubscription.score = min(oversubscription.score + 2, 10)
    if oversubscription.score >= 6:
        oversubscription.serial_blocks = 16 * (oversubscription.score - 4)


cdef inline int parallel_for(
    BlockFunction function, void* context, i64 n_items, i64 n_blocks, int threads, i64 block_work=BLOCK_WORK
) except -1:
    """Split range(n_items) into blocks and run them without the GIL, checking for signals after each batch.

    A thread starts on the same range in every call, so its part of each vector stays in its cache.
    """
    cdef:
        WorkRange[MAX_THREADS] ranges
        ParallelLoop loop = ParallelLoop(
            function, context, n_items, n_blocks, SIGNAL_CHECK_WORK // block_work,
            <int>min(threads, n_blocks, MAX_THREADS), &ranges[0],
        )
        Oversubscription* oversubscription = get_oversubscription()
        int thread, n_unfinished = 1
    if loop.n_threads > 1 and n_blocks < MIN_LONG_LOOP_BLOCKS and oversubscription.serial_blocks > 0:
        oversubscription.serial_blocks -= n_blocks
        loop.n_threads = 1  # The blocks are unchanged, so the result is bit-identical.
    for thread in range(loop.n_threads):
        ranges[thread].n_executed = 0
        ranges[thread].next_block = get_block_start(thread, n_blocks, loop.n_threads)
        ranges[thread].stop_block = get_block_start(thread + 1, n_blocks, loop.n_threads)
    while n_unfinished:
        n_unfinished = 0
        with nogil:
            if loop.n_threads > 1:
                for thread in prange(loop.n_threads, schedule="static", num_threads=loop.n_threads):
                    n_unfinished += not _run_batch(&loop, thread)
            else:
                n_unfinished = not _run_batch(&loop, 0)
        PyErr_CheckSignals()
    if loop.n_threads > 1:
        _update_oversubscription(&loop)
    return 0


cdef inline int check_signals(i64* work_counter, i64 work) except -1 nogil:
    """For serial loops: add `work` to the counter, and check for signals when it reaches SIGNAL_CHECK_WORK."""
    work_counter[0] += work
    if work_counter[0] >= SIGNAL_CHECK_WORK:
        work_counter[0] = 0
        with gil:
            PyErr_CheckSignals()
    return 0
