# Counts the work of a factorization, and checks for signals, the deadline and the work limit as it grows.
# One unit of work is a multiplication on a scattered column: about a nanosecond.
from cpython.exc cimport PyErr_CheckSignals

from csr cimport i64
from parallel cimport SIGNAL_CHECK_WORK


cdef struct WorkMeter:
    i64 work
    i64 max_work
    i64 next_check_work
    void* is_timed_out  # A borrowed Python callable, or NULL.
    bint has_timed_out


cdef inline int charge_work(WorkMeter* meter, i64 work) except -1 nogil:
    """Return whether the factorization may continue."""
    meter.work += work
    if meter.work >= meter.next_check_work:
        _check_interrupts(meter)
    return is_within_limits(meter)


cdef inline bint is_within_limits(const WorkMeter* meter) noexcept nogil:
    return meter.work <= meter.max_work and not meter.has_timed_out


cdef inline int _check_interrupts(WorkMeter* meter) except -1 nogil:
    meter.next_check_work = meter.work + SIGNAL_CHECK_WORK
    with gil:
        PyErr_CheckSignals()
        if meter.is_timed_out != NULL and (<object>meter.is_timed_out)():
            meter.has_timed_out = True
    return 0
