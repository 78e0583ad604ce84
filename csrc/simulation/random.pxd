# A seeded random number generator, and sampling from discrete distributions.
from csr cimport GOLDEN_RATIO_64, GroupedCSRView, i32, i64, prefetch, get_row_index, u64

# SplitMix64 hashes a counter. Its state is one word, so each episode can have a separate stream.
ctypedef u64 Stream


cdef inline u64 _mix_bits(u64 word) noexcept nogil:
    word = (word ^ (word >> 30)) * 0xBF58476D1CE4E5B9ULL
    word = (word ^ (word >> 27)) * 0x94D049BB133111EBULL
    return word ^ (word >> 31)


cdef inline Stream create_stream(u64 seed, u64 stream_index) noexcept nogil:
    """Hash the seed and the index, so that streams start at unrelated counter values."""
    return _mix_bits(_mix_bits(seed) + stream_index * 0xD1342543DE82EF95ULL)


cdef inline double draw_uniform(Stream* stream) noexcept nogil:
    """Draw a multiple of 2**-53 from [0, 1)."""
    stream[0] += GOLDEN_RATIO_64
    return <i64>(_mix_bits(stream[0]) >> 11) * (1.0 / 9007199254740992.0)


cdef inline i64 draw_integer(Stream* stream, i64 n) noexcept nogil:
    """Draw uniformly from 0..n − 1."""
    return min(<i64>(draw_uniform(stream) * n), n - 1)


cdef inline i64 invert_cdf(
    const double* probabilities, const double* cdf, i64 start, i64 stop, double u
) noexcept nogil:
    """Return the first index in [start, stop) whose cumulative probability exceeds u, or stop − 1 if none does.

    Use binary search on `cdf`, or a linear scan of `probabilities` if it is NULL; the results are identical.
    Neither loop branches on u, because such a branch is unpredictable.
    """
    cdef:
        i64 k, half, index = start, count = stop - start
        double cumulative = 0
    if cdf == NULL:
        for k in range(start, stop - 1):
            cumulative += probabilities[k]
            index += cumulative <= u
        return index
    while count > 1:
        half = count >> 1
        prefetch(cdf + index + (half >> 1))  # Both candidates for the next probe.
        prefetch(cdf + index + half + (half >> 1))
        index += half * (cdf[index + half - 1] <= u)
        count -= half
    return index


cdef inline i32 draw_successor(const GroupedCSRView* csr, const double* cdf, i64 pair, Stream* stream) noexcept nogil:
    """Draw the next state of a pair. `cdf` comes from `_kernels.episodes.compute_segmented_cumsum`, or is NULL."""
    cdef i64 row = get_row_index(csr, pair)
    return csr.indices[invert_cdf(csr.data, cdf, csr.indptr[row], csr.indptr[row + 1], draw_uniform(stream))]
