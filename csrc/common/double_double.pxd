# Sums and products in double-double arithmetic, by error-free transformations.
from libc.math cimport fma


cdef struct DoubleDouble:  # The unevaluated sum high + low.
    double high
    double low


cdef inline void add_term(DoubleDouble* total, double term) noexcept nogil:
    """Knuth's two-sum: the rounding error of the high part is added to the low part."""
    cdef:
        double high = total.high + term
        double rounded_term = high - total.high
    total.low += (total.high - (high - rounded_term)) + (term - rounded_term)
    total.high = high


cdef inline void add_product(DoubleDouble* total, double a, double b) noexcept nogil:
    cdef double product = a * b
    add_term(total, product)
    total.low += fma(a, b, -product)


cdef inline void renormalize_sum(DoubleDouble* total) noexcept nogil:
    cdef double low = total.low
    total.low = 0
    add_term(total, low)
