"""Expected rewards of pairs from rewards by transition, summed exactly so that cancellation loses nothing."""

from csr cimport GroupedCSRView, float_max, float_min, get_pair_nnz, get_row_index, i64, view_grouped_csr
from exact_sum cimport ExactSum, Expansion, add_product, add_term, round_sum, start_sum, subtract_multiple
from libc.float cimport DBL_EPSILON, DBL_MAX
from libc.math cimport INFINITY, fabs, isfinite
from libc.stdlib cimport calloc, free
from libc.string cimport memset
from parallel cimport check_signals, count_blocks, parallel_for
from primitives cimport find_sorted
from source cimport RawRow, RowSourceView, get_raw_row, view_row_source


cdef extern from "lane_means.h" nogil:
    enum: LANES

    ctypedef struct LaneMeans:
        double[LANES] mean
        double[LANES] remainder
        int accurate_mask

    bint has_lane_means()
    void compute_lane_means(const double* entries, i64 length, LaneMeans* out)


# A probability written as 1 − p has an absolute rounding error. It explains a mean up to this fraction of Σ p·|r|.
cdef double MAX_COMPLEMENT_ERROR = 2.0**-30


cdef struct Job:
    GroupedCSRView csr
    RowSourceView source
    const double* source_data
    const double* transition_rewards  # Parallel to `source_data`.
    i64 max_row_nnz
    double input_epsilon
    double* rewards
    double* remainders
    bint is_out_of_memory


cdef struct RewardStats:  # Over the source entries with a positive probability.
    i64 count
    double row_sum
    double absolute_sum  # Σ p·|r|, with normalised probabilities.
    double minimum
    double maximum


cdef struct LaneBatch:  # Pairs whose means are computed together.
    double* entries  # See `compute_lane_means`. Zero beyond the length of each lane's row.
    i64 length
    int count
    i64[LANES] pairs
    RewardStats[LANES] stats


cdef inline i64 _find_entry(
    const GroupedCSRView* csr, i64 row, const RowSourceView* source, const RawRow* raw_row, i64 k
) noexcept nogil:
    """Return the index within the stored `row` of the column of source entry k, or -1 if it was dropped."""
    cdef:
        bint is_int32 = source.index_itemsize == 4
        i64 column = (<const int*>raw_row.indices)[k] if is_int32 else (<const i64*>raw_row.indices)[k]
        i64 entry, start = csr.indptr[row], stop = csr.indptr[row + 1]
    if start + k < stop and csr.indices[start + k] == column:
        return k
    entry = find_sorted(csr.indices, start, stop, column)
    return entry - start if entry >= 0 else -1


cdef inline const double* _get_row_rewards(const Job* job, const RawRow* raw_row) noexcept nogil:
    return job.transition_rewards + (raw_row.data - job.source_data)


cdef inline RewardStats _compute_reward_stats(const RawRow* raw_row, const double* rewards) noexcept nogil:
    cdef:
        RewardStats stats = RewardStats(0, 0, 0, INFINITY, -INFINITY)
        i64 k
    for k in range(raw_row.length):
        if raw_row.data[k] > 0:
            stats.count += 1
            stats.row_sum += raw_row.data[k]
            stats.absolute_sum += raw_row.data[k] * fabs(rewards[k])
            stats.minimum, stats.maximum = float_min(stats.minimum, rewards[k]), float_max(stats.maximum, rewards[k])
    if fabs(stats.row_sum - 1) <= raw_row.length * DBL_EPSILON:
        stats.row_sum = 1
        return stats
    stats.absolute_sum = 0  # The weights of `normalize=True` may have overflowed or underflowed.
    for k in range(raw_row.length):
        if raw_row.data[k] > 0:
            stats.absolute_sum += raw_row.data[k] / stats.row_sum * fabs(rewards[k])
    return stats


cdef inline void _store_mean(
    const Job* job, i64 pair, const RewardStats* stats, double mean, double remainder
) noexcept nogil:
    """A mean that the rounding of the input explains becomes 0. After an overflow, the float64 estimate remains."""
    cdef double complement_error = float_min(
        job.input_epsilon * float_max(stats.maximum, -stats.minimum), MAX_COMPLEMENT_ERROR * stats.absolute_sum
    )
    if not isfinite(stats.absolute_sum):
        return
    if fabs(mean) <= 2 * job.input_epsilon * stats.absolute_sum + complement_error:
        job.rewards[pair] = 0
    elif isfinite(mean + remainder):
        job.rewards[pair], job.remainders[pair] = mean, remainder


cdef void _refine_pair_reward(const Job* job, i64 pair, const RewardStats* stats, double* entry_rewards) noexcept nogil:
    """Weight the rewards by the stored probabilities, so that telescoping sums cancel in the stored model too."""
    cdef:
        RawRow raw_row = get_raw_row(&job.source, pair)
        const double* rewards = _get_row_rewards(job, &raw_row)
        i64 k, entry, row = get_row_index(&job.csr, pair)
        i64 length = job.csr.indptr[row + 1] - job.csr.indptr[row]
        const double* probabilities = job.csr.data + job.csr.indptr[row]
        double estimate, mean, rounded_mass, row_sum = stats.row_sum
        Expansion total_overflow, mass_overflow
        ExactSum total = start_sum(&total_overflow), mass = start_sum(&mass_overflow)
    # Summing duplicate columns rounds their probability. The smallest of their rewards absorbs that rounding.
    for entry in range(length):
        entry_rewards[entry] = INFINITY
    for k in range(raw_row.length):
        entry = _find_entry(&job.csr, row, &job.source, &raw_row, k)
        if raw_row.data[k] > 0 and entry >= 0 and fabs(rewards[k]) < fabs(entry_rewards[entry]):
            entry_rewards[entry] = rewards[k]
    for entry in range(length):
        add_term(&mass, probabilities[entry])
        add_product(&total, probabilities[entry], entry_rewards[entry])
    for k in range(raw_row.length if raw_row.length > length else 0):
        entry = _find_entry(&job.csr, row, &job.source, &raw_row, k)
        if raw_row.data[k] > 0 and entry >= 0 and rewards[k] != entry_rewards[entry]:
            add_product(&total, raw_row.data[k] / row_sum, rewards[k])
            add_product(&total, raw_row.data[k] / row_sum, -entry_rewards[entry])
    rounded_mass = round_sum(&mass)
    estimate = round_sum(&total) / rounded_mass
    subtract_multiple(&total, &mass, estimate)
    mean = estimate + round_sum(&total) / rounded_mass
    if mean != estimate:
        subtract_multiple(&total, &mass, mean - estimate)
    _store_mean(job, pair, stats, mean, round_sum(&total) / rounded_mass)


cdef inline void _add_to_batch(const Job* job, LaneBatch* batch, i64 pair, const RawRow* raw_row) noexcept nogil:
    """Each source entry with a positive probability must have a stored entry of its own."""
    cdef:
        const double* rewards = _get_row_rewards(job, raw_row)
        double* lane = batch.entries + batch.count
        i64 k, entry, row = get_row_index(&job.csr, pair)
    for k in range(raw_row.length):
        if raw_row.data[k] > 0:
            entry = _find_entry(&job.csr, row, &job.source, raw_row, k)
            lane[2 * LANES * entry] = job.csr.data[job.csr.indptr[row] + entry]
            lane[2 * LANES * entry + LANES] = rewards[k]
    batch.length = max(batch.length, job.csr.indptr[row + 1] - job.csr.indptr[row])
    batch.pairs[batch.count] = pair
    batch.count += 1


cdef void _flush_batch(const Job* job, LaneBatch* batch) noexcept nogil:
    cdef:
        LaneMeans means
        int lane
    compute_lane_means(batch.entries, batch.length, &means)
    for lane in range(batch.count):
        if means.accurate_mask >> lane & 1:
            _store_mean(job, batch.pairs[lane], batch.stats + lane, means.mean[lane], means.remainder[lane])
        else:
            _refine_pair_reward(job, batch.pairs[lane], batch.stats + lane, batch.entries)
    memset(batch.entries, 0, batch.length * 2 * LANES * sizeof(double))
    batch.length = batch.count = 0


cdef void _refine_block_rewards(void* job_pointer, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        Job* job = <Job*>job_pointer
        double* entry_rewards = <double*>calloc((1 + 2 * LANES) * job.max_row_nnz, sizeof(double))
        LaneBatch batch
        RewardStats stats
        RawRow raw_row
        i64 pair
    if entry_rewards == NULL:
        job.is_out_of_memory = True
        return
    batch.entries, batch.length, batch.count = entry_rewards + job.max_row_nnz, 0, 0
    for pair in range(start, stop):
        raw_row = get_raw_row(&job.source, pair)
        stats = _compute_reward_stats(&raw_row, _get_row_rewards(job, &raw_row))
        job.remainders[pair] = 0
        if stats.minimum == stats.maximum:
            continue
        if stats.count != get_pair_nnz(&job.csr, pair) or not has_lane_means():
            _refine_pair_reward(job, pair, &stats, entry_rewards)
            continue
        batch.stats[batch.count] = stats
        _add_to_batch(job, &batch, pair, &raw_row)
        if batch.count == LANES:
            _flush_batch(job, &batch)
    if batch.count:
        _flush_batch(job, &batch)
    free(entry_rewards)


cdef struct GatherJob:
    GroupedCSRView csr
    RowSourceView source
    double* out


cdef void _gather_block_rewards(void* job_pointer, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        GatherJob job = (<GatherJob*>job_pointer)[0]
        const i64* indptr = job.csr.indptr
        i64 row, k, entry
        RawRow raw_row
    for row in range(start, stop):
        raw_row = get_raw_row(&job.source, row)
        for k in range(indptr[row], indptr[row + 1]):
            job.out[k] = raw_row.data[job.csr.indices[k]] if job.source.index_itemsize == 0 else 0
        for k in range(raw_row.length if job.source.index_itemsize else 0):
            entry = _find_entry(&job.csr, row, &job.source, &raw_row, k)
            if entry >= 0:
                job.out[indptr[row] + entry] += raw_row.data[k]


def gather_entry_rewards(csr, source, double[::1] out, int threads):
    cdef GatherJob job = GatherJob(view_grouped_csr(csr), view_row_source(source), &out[0])
    parallel_for(_gather_block_rewards, &job, job.csr.n_rows, count_blocks(job.csr.n_rows, source.work), threads)


def estimate_expected_rewards(
    const i64[::1] indptr, const double[::1] probabilities, const double[::1] rewards, double[::1] out
):
    cdef:
        i64 pair, k, work = 0
        double mass, total, minimum, maximum
    with nogil:
        for pair in range(out.shape[0]):
            mass = total = 0
            minimum, maximum = INFINITY, -INFINITY
            for k in range(indptr[pair], indptr[pair + 1]):
                if 0 < probabilities[k] <= DBL_MAX:
                    mass += probabilities[k]
                    total += probabilities[k] * rewards[k]
                    minimum, maximum = float_min(minimum, rewards[k]), float_max(maximum, rewards[k])
            # Clamping keeps a reward that is equal for all successors exact, and propagates NaN.
            out[pair] = float_min(maximum, float_max(minimum, total / mass)) if mass else 0
            check_signals(&work, indptr[pair + 1] - indptr[pair] + 1)


def refine_expected_rewards(
    csr, source, const double[::1] transition_rewards, double input_epsilon, double[::1] rewards,
    double[::1] remainders, int threads,
):
    cdef:
        const double[::1] source_data = source.matrices[0].data
        Job job = Job(
            view_grouped_csr(csr), view_row_source(source), &source_data[0], &transition_rewards[0],
            csr.max_row_nnz, input_epsilon, &rewards[0], &remainders[0], False,
        )
        i64 n_pairs = job.csr.n_pairs
    parallel_for(_refine_block_rewards, &job, n_pairs, count_blocks(n_pairs, 8 * source.work), threads)
    if job.is_out_of_memory:
        raise MemoryError
