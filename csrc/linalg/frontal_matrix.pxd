# Blocked GTH elimination of the leading pivots of a dense frontal matrix.
#
# The matrix is row-major. Zero rows and columns precede the pivots, so that these end at a multiple of TILE_SIZE.
# The border follows, and then the column of exit probabilities. Diagonal entries are ignored.
from csr cimport i64
from libc.string cimport memcpy
from parallel cimport MIN_PARALLEL_WORK, parallel_for
from work_meter cimport WorkMeter, charge_work


cdef extern from "dense_update.h" nogil:
    void add_product(double* c, const double* a, const double* b, i64 stride, i64 n_rows, i64 n_columns, i64 depth)
    unsigned enable_flush_to_zero()
    void restore_float_mode(unsigned mode)


cdef enum:
    TILE_SIZE = 4
    PANEL_SIZE = 64  # Pivots per update of the trailing matrix.
    CACHED_COLUMNS = 384  # This many columns of a panel fit in the second-level cache.
    ROWS_PER_BLOCK = 48  # Of a parallel update.
    MIN_PARALLEL_ROWS = 144
    # The cost model.
    WORK_PER_FRONT = 120
    DENSE_OPERATIONS_PER_WORK = 16


cdef struct FrontalMatrix:
    double* data
    i64 stride
    i64 pivot_start
    i64 pivot_stop
    i64 size  # Also the index of the exit column.
    # Where the next pivot's results are stored. Its column and row have one entry for each later index.
    double* lower
    double* upper
    double* pivots
    double* exit_probabilities


cdef struct TrailingUpdate:
    const FrontalMatrix* front
    i64 panel_start
    i64 panel_stop


cdef inline i64 round_up_to_tile(i64 count) noexcept nogil:
    return (count + TILE_SIZE - 1) & -TILE_SIZE


cdef inline i64 get_front_stride(i64 size) noexcept nogil:
    """An odd number of cache lines spreads a column over all cache sets."""
    return round_up_to_tile(size + 1) if size < PANEL_SIZE else (size + 8) & -8 | 8


cdef inline i64 count_front_entries(i64 n_pivots, i64 n_border) noexcept nogil:
    """Return the number of entries in each of the two factors."""
    return n_pivots * n_border + n_pivots * (n_pivots - 1) // 2


cdef inline double count_front_operations(double n_pivots, double n_border) noexcept nogil:
    return n_pivots * (n_border * (n_border + n_pivots) + n_pivots * n_pivots * (1.0 / 3))


cdef inline double estimate_front_work(double n_pivots, double n_border) noexcept nogil:
    """Include the assembly, the storage of the factors, and the transfer of the Schur complement to the parent."""
    return (
        WORK_PER_FRONT + 1.5 * n_pivots * (n_pivots + 2 * n_border) + 0.75 * n_border * n_border
        + count_front_operations(n_pivots, n_border) / DENSE_OPERATIONS_PER_WORK
    )


cdef inline bint _eliminate_panel(FrontalMatrix* front, i64 start, i64 stop) noexcept nogil:
    """Compute the rows and columns of the pivots in range(start, stop). Return False if a pivot is zero."""
    cdef:
        double* data = front.data
        i64 stride = front.stride, tile = start & -TILE_SIZE
        i64 row_stop = round_up_to_tile(front.size), column_stop = round_up_to_tile(front.size + 1)
    while tile < stop:
        if tile > start:
            add_product(
                data + tile * stride + tile, data + tile * stride + start, data + start * stride + tile, stride,
                TILE_SIZE, column_stop - tile, tile - start,
            )
            add_product(
                data + (tile + TILE_SIZE) * stride + tile, data + (tile + TILE_SIZE) * stride + start,
                data + start * stride + tile, stride, row_stop - tile - TILE_SIZE, TILE_SIZE, tile - start,
            )
        if not _eliminate_tile(front, tile, max(start - tile, 0), column_stop - tile):
            return False
        tile += TILE_SIZE
    return True


cdef inline bint _eliminate_tile(FrontalMatrix* front, i64 tile, i64 first, i64 width) noexcept nogil:
    """Eliminate the pivots from tile + first to the end of the tile, within their own rows and columns.

    The pivots need only the sum of each row beyond the tile, on which the row operations act as on a column.
    """
    cdef:
        i64 i, k, pivot, stride = front.stride, size = front.size - tile
        double* corner = front.data + tile * stride + tile
        double* row
        double[TILE_SIZE] sums, scales
        double total
    _sum_tile_rows(corner, stride, width, sums)
    for pivot in range(TILE_SIZE):
        row, total, scales[pivot] = corner + pivot * stride, sums[pivot], 0
        if pivot < first:
            continue
        for k in range(pivot + 1, TILE_SIZE):
            total += row[k]
        if not total > 0:
            return False
        front.pivots[pivot - first], scales[pivot] = total, 1 / total
        for k in range(pivot + 1, TILE_SIZE):
            row[k] *= scales[pivot]
        for i in range(pivot + 1, TILE_SIZE):
            sums[i] += corner[i * stride + pivot] * (sums[pivot] * scales[pivot])
            for k in range(pivot + 1, TILE_SIZE):
                corner[i * stride + k] += corner[i * stride + pivot] * row[k]
    _eliminate_tile_rows(corner, stride, width, scales)
    for pivot in range(first, TILE_SIZE):
        row = corner + pivot * stride
        for i in range(pivot + 1, TILE_SIZE):
            front.lower[i - pivot - 1] = corner[i * stride + pivot]
        memcpy(front.upper, row + pivot + 1, (size - pivot - 1) * sizeof(double))
        front.exit_probabilities[0] = row[size]
        front.pivots += 1
        front.exit_probabilities += 1
        front.upper += size - pivot - 1
        front.lower += size - pivot - 1
    _eliminate_tile_columns(corner, stride, size, first, front.lower - size)
    return True


cdef inline void _sum_tile_rows(const double* corner, i64 stride, i64 width, double* sums) noexcept nogil:
    cdef:
        double[TILE_SIZE][2] partial_sums = [[0, 0], [0, 0], [0, 0], [0, 0]]
        i64 i, k
    for _ in range(1, width // TILE_SIZE):
        corner += TILE_SIZE
        for i in range(TILE_SIZE):
            for k in range(2):
                partial_sums[i][k] += corner[i * stride + k] + corner[i * stride + k + 2]
    for i in range(TILE_SIZE):
        sums[i] = partial_sums[i][0] + partial_sums[i][1]


cdef inline void _eliminate_tile_rows(double* corner, i64 stride, i64 width, const double* scales) noexcept nogil:
    """Reduce and scale the rows of a tile's pivots, beyond the tile."""
    cdef:
        double* row1 = corner + stride
        double* row2 = row1 + stride
        double* row3 = row2 + stride
        double l10 = row1[0], l20 = row2[0], l21 = row2[1], l30 = row3[0], l31 = row3[1], l32 = row3[2]
        double s0 = scales[0], s1 = scales[1], s2 = scales[2], s3 = scales[3]
        double u0, u1, u2
        i64 k
    for k in range(TILE_SIZE, width & -TILE_SIZE):
        u0 = corner[k] * s0
        u1 = (row1[k] + l10 * u0) * s1
        u2 = (row2[k] + l20 * u0 + l21 * u1) * s2
        corner[k], row1[k], row2[k], row3[k] = u0, u1, u2, (row3[k] + l30 * u0 + l31 * u1 + l32 * u2) * s3


cdef inline void _eliminate_tile_columns(double* corner, i64 stride, i64 size, i64 first, double* last) noexcept nogil:
    """Compute the multipliers of the rows below a tile. Row i of the tile's last column is stored in last[i]."""
    cdef:
        double u01 = corner[1], u02 = corner[2], u03 = corner[3]
        double u12 = corner[stride + 2], u13 = corner[stride + 3], u23 = corner[2 * stride + 3]
        double* third = last - (size - 4)
        double* second = third - (size - 3)
        double* leading = second - (size - 2)
        double* row
        double l0, l1, l2, l3
        i64 i
    for i in range(TILE_SIZE, size):
        row = corner + i * stride
        l0 = row[0]
        l1 = row[1] + l0 * u01
        l2 = row[2] + l0 * u02 + l1 * u12
        l3 = row[3] + l0 * u03 + l1 * u13 + l2 * u23
        row[1], row[2], row[3], last[i] = l1, l2, l3, l3
        if first < 3:
            third[i] = l2
        if first < 2:
            second[i] = l1
        if first < 1:
            leading[i] = l0


cdef inline i64 _get_panel_stop(const FrontalMatrix* front, i64 start) noexcept nogil:
    return min((start & -TILE_SIZE) + PANEL_SIZE, front.pivot_stop)


cdef inline void _update_trailing_rows(const TrailingUpdate* update, i64 start, i64 stop) noexcept nogil:
    cdef:
        double* data = update.front.data
        i64 stride = update.front.stride, column = update.panel_stop
        i64 column_stop = round_up_to_tile(update.front.size + 1)
    while column < column_stop:
        add_product(
            data + start * stride + column, data + start * stride + update.panel_start,
            data + update.panel_start * stride + column, stride, stop - start,
            min(column_stop - column, CACHED_COLUMNS), update.panel_stop - update.panel_start,
        )
        column += CACHED_COLUMNS


cdef inline int eliminate_front(FrontalMatrix* front) noexcept nogil:
    """Leave the Schur complement in the border's rows and columns. Return False if a pivot is zero."""
    cdef:
        TrailingUpdate update = TrailingUpdate(front, 0, front.pivot_start)
        unsigned float_mode = enable_flush_to_zero()
        bint is_regular = True
    while is_regular and update.panel_stop < front.pivot_stop:
        update.panel_start, update.panel_stop = update.panel_stop, _get_panel_stop(front, update.panel_stop)
        is_regular = _eliminate_panel(front, update.panel_start, update.panel_stop)
        _update_trailing_rows(&update, update.panel_stop, round_up_to_tile(front.size))
    restore_float_mode(float_mode)
    return is_regular


cdef inline void _update_trailing_block(void* context, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        const TrailingUpdate* update = <const TrailingUpdate*>context
        unsigned float_mode = enable_flush_to_zero()
    _update_trailing_rows(update, update.panel_stop + TILE_SIZE * start, update.panel_stop + TILE_SIZE * stop)
    restore_float_mode(float_mode)


cdef inline int eliminate_large_front(FrontalMatrix* front, int threads, WorkMeter* meter) except -1 nogil:
    """Like `eliminate_front`, with the same result, but on threads. Return 0 on timeout too."""
    cdef:
        TrailingUpdate update = TrailingUpdate(front, 0, front.pivot_start)
        i64 n_rows, row_work
        unsigned float_mode
        bint is_regular
    while update.panel_stop < front.pivot_stop:
        update.panel_start, update.panel_stop = update.panel_stop, _get_panel_stop(front, update.panel_stop)
        float_mode = enable_flush_to_zero()
        is_regular = _eliminate_panel(front, update.panel_start, update.panel_stop)
        restore_float_mode(float_mode)
        if not is_regular:
            return 0
        n_rows = round_up_to_tile(front.size) - update.panel_stop
        row_work = n_rows * (update.panel_stop - update.panel_start) // DENSE_OPERATIONS_PER_WORK
        with gil:
            parallel_for(
                _update_trailing_block, &update, n_rows // TILE_SIZE, n_rows // ROWS_PER_BLOCK + 1,
                threads if n_rows * row_work >= 2 * MIN_PARALLEL_WORK else 1,
                min(ROWS_PER_BLOCK * row_work + 1, 1 << 16),
            )
        if not charge_work(meter, n_rows * row_work):
            return 0
    return 1
