"""Reductions over the outcomes of the shocks of a factored model. Each row is one configuration of the parents."""

from csr cimport i64, float_max, float_min
from exact_sum cimport ExactSum, Expansion, add_product, round_sum, start_sum
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, fabs, isfinite

# A probability written as 1 − p has an absolute rounding error. It explains a mean up to this fraction of Σ p·|r|.
cdef double MAX_COMPLEMENT_ERROR = 2.0**-30
cdef i64 MAX_INSERTION_SORT_LENGTH = 32


cdef inline void _sort_columns(int* columns, i64 length) noexcept nogil:
    """Sort a short or a descending row. Leave any other row in an unspecified order."""
    cdef:
        i64 k, j
        int column
    if length and columns[0] > columns[length - 1]:
        for k in range(length // 2):
            columns[k], columns[length - 1 - k] = columns[length - 1 - k], columns[k]
    for k in range(1, length if length <= MAX_INSERTION_SORT_LENGTH else 0):
        column, j = columns[k], k
        while j and columns[j - 1] > column:
            columns[j] = columns[j - 1]
            j -= 1
        columns[j] = column


def accumulate_outcomes(
    const i64[:, :] columns, const double[:, :] weights, double[::1] accumulator, i64[::1] row_lengths,
    int[::1] indices, double[::1] data,
):
    cdef:
        i64 row, k, column, start, stop = 0, outcome_count = columns.shape[1]
        double mass
    with nogil:
        for row in range(columns.shape[0]):
            start, k = stop, 0
            while k < outcome_count:
                column, mass = columns[row, k], weights[row, k]
                k += 1
                while k < outcome_count and columns[row, k] == column:
                    mass += weights[row, k]
                    k += 1
                if mass > 0:
                    if accumulator[column] == 0:
                        indices[stop] = <int>column
                        stop += 1
                    accumulator[column] += mass
            _sort_columns(&indices[0] + start, stop - start)
            for k in range(start, stop):
                data[k] = accumulator[indices[k]]
                accumulator[indices[k]] = 0
            row_lengths[row] = stop - start
    return stop


cdef double _sum_exactly(const double[:, :] values, const double[:, :] weights, i64 row) noexcept nogil:
    cdef:
        i64 k
        Expansion overflow
        ExactSum total = start_sum(&overflow)
    for k in range(values.shape[1]):
        if weights[row, k] > 0:
            add_product(&total, weights[row, k], values[row, k])
    return round_sum(&total)


def average_outcomes(const double[:, :] values, const double[:, :] weights, double[::1] out):
    cdef:
        i64 row, k
        double weight, value, total, absolute_sum, minimum, maximum, complement_error
    with nogil:
        for row in range(values.shape[0]):
            total = absolute_sum = 0
            minimum, maximum = INFINITY, -INFINITY
            for k in range(values.shape[1]):
                weight, value = weights[row, k], values[row, k]
                if weight > 0:
                    total += weight * value
                    absolute_sum += weight * fabs(value)
                    minimum, maximum = float_min(minimum, value), float_max(maximum, value)
            if not isfinite(absolute_sum):
                out[row] = NAN
                continue
            if 16 * fabs(total) < absolute_sum:  # More than four bits have cancelled.
                total = _sum_exactly(values, weights, row)
                complement_error = DBL_EPSILON * float_max(maximum, -minimum)
                complement_error = float_min(complement_error, MAX_COMPLEMENT_ERROR * absolute_sum)
                if fabs(total) <= 2 * DBL_EPSILON * absolute_sum + complement_error:
                    total = 0
            out[row] = float_min(maximum, float_max(minimum, total))
