# Sums and dot products without rounding error.
from libc.math cimport fabs, fma

cdef enum:
    MAX_COMPONENTS = 2100  # Components share no bit position, and float64 has 2,098 of them.


cdef struct Expansion:  # Nonoverlapping floats, by increasing magnitude (Shewchuk, 1997).
    int length
    double[MAX_COMPONENTS] components


cdef struct ExactSum:  # The sum of all four fields. Three floats almost always suffice, and need no branches.
    double high
    double middle
    double low
    Expansion* overflow


cdef inline ExactSum start_sum(Expansion* overflow) noexcept nogil:
    overflow.length = 0
    return ExactSum(0, 0, 0, overflow)


cdef inline double _add_returning_error(double* total, double term) noexcept nogil:
    """Knuth's two-sum."""
    cdef double previous = total[0], rounded = previous + term, absorbed = rounded - previous
    total[0] = rounded
    return (previous - (rounded - absorbed)) + (term - absorbed)


cdef inline void _grow(Expansion* expansion, double term) noexcept nogil:
    cdef:
        int k, length = 0
        double error
    for k in range(expansion.length):
        error = _add_returning_error(&term, expansion.components[k])
        expansion.components[length] = error
        length += fabs(error) > 0  # This also drops the NaN of an overflow, so that the length stays bounded.
    expansion.components[length] = term
    expansion.length = length + (term != 0)


cdef inline void _add_small_term(ExactSum* total, double term) noexcept nogil:
    cdef double error = _add_returning_error(&total.low, _add_returning_error(&total.middle, term))
    if fabs(error) > 0:
        _grow(total.overflow, error)


cdef inline void add_term(ExactSum* total, double term) noexcept nogil:
    _add_small_term(total, _add_returning_error(&total.high, term))


cdef inline void add_product(ExactSum* total, double a, double b) noexcept nogil:
    cdef double product = a * b
    add_term(total, product)
    _add_small_term(total, fma(a, b, -product))


cdef inline void subtract_multiple(ExactSum* total, const ExactSum* other, double factor) noexcept nogil:
    cdef int k
    add_product(total, other.high, -factor)
    add_product(total, other.middle, -factor)
    if other.low:
        add_product(total, other.low, -factor)
    for k in range(other.overflow.length):
        add_product(total, other.overflow.components[k], -factor)


cdef inline double round_sum(ExactSum* total) noexcept nogil:
    """Return the sum with a relative error of at most about ε, so 0 only if it is 0."""
    cdef:
        int k
        double rounded = total.middle, error
    if total.overflow.length == 0:  # If the second addition cancels it is exact; otherwise both errors are tiny.
        error = _add_returning_error(&rounded, total.low)
        error += _add_returning_error(&rounded, total.high)
        return rounded + error
    _grow(total.overflow, total.low)
    _grow(total.overflow, total.middle)
    _grow(total.overflow, total.high)
    total.high = total.middle = total.low = rounded = 0
    for k in range(total.overflow.length):
        rounded += total.overflow.components[k]
    return rounded
