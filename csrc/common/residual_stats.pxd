# Statistics of one pass over the states, from which the error bounds are computed.
from libc.math cimport INFINITY

from csr cimport float_max, float_min, i64


cdef struct ResidualStats:
    double min_residual  # The residual is the new value minus the old one.
    double max_residual
    double min_value  # Of the new values.
    double max_value
    double nonfinite_flag  # NaN after any non-finite residual, else 0. The comparisons ignore a NaN.
    i64 n_switched


cdef inline ResidualStats init_residual_stats() noexcept nogil:
    return ResidualStats(INFINITY, -INFINITY, INFINITY, -INFINITY, 0, 0)


cdef inline void update_residual_stats(ResidualStats* stats, double old_value, double new_value) noexcept nogil:
    cdef double residual = new_value - old_value
    stats.min_residual = float_min(stats.min_residual, residual)
    stats.max_residual = float_max(stats.max_residual, residual)
    stats.min_value = float_min(stats.min_value, new_value)
    stats.max_value = float_max(stats.max_value, new_value)
    stats.nonfinite_flag += residual - residual


cdef inline ResidualStats reduce_residual_stats(const ResidualStats* block_stats, i64 n_blocks) noexcept nogil:
    cdef:
        ResidualStats total = init_residual_stats()
        i64 block
    for block in range(n_blocks):
        total.min_residual = float_min(total.min_residual, block_stats[block].min_residual)
        total.max_residual = float_max(total.max_residual, block_stats[block].max_residual)
        total.min_value = float_min(total.min_value, block_stats[block].min_value)
        total.max_value = float_max(total.max_value, block_stats[block].max_value)
        total.nonfinite_flag += block_stats[block].nonfinite_flag
        total.n_switched += block_stats[block].n_switched
    if total.nonfinite_flag != 0:
        total.min_residual, total.max_residual = -INFINITY, INFINITY
    return total


cdef inline tuple merge_residual_stats(const ResidualStats* block_stats, i64 n_blocks):
    """Return the fields of sparsemdp.operators.bellman.ResidualStats for all blocks together."""
    cdef ResidualStats total = reduce_residual_stats(block_stats, n_blocks)
    return total.min_residual, total.max_residual, total.min_value, total.max_value, total.n_switched
