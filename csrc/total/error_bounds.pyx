"""Python entry points to the error bounds of one SCC of a stochastic shortest path problem."""

from libc.math cimport INFINITY, fabs

from certificate cimport (
    Limbs, bound_scc_residuals, inflate_scc_residuals, try_proportional_scc_bounds, try_relative_scc_bounds,
    verify_scc_bounds, view_limbs,
)
from csr cimport float_max, float_min, i64
from subproblem cimport SCCView, view_subproblem


def bound_residuals(subproblem):
    cdef SCCView scc = view_subproblem(subproblem)
    with nogil:
        bound_scc_residuals(&scc)


def inflate_residuals(subproblem):
    cdef SCCView scc = view_subproblem(subproblem)
    with nogil:
        inflate_scc_residuals(&scc)


def verify_error_bounds(subproblem):
    cdef:
        SCCView scc = view_subproblem(subproblem)
        bint is_certified
    with nogil:
        is_certified = verify_scc_bounds(&scc)
    return is_certified


def try_proportional_bounds(subproblem):
    cdef:
        SCCView scc = view_subproblem(subproblem)
        bint is_certified
    with nogil:
        is_certified = try_proportional_scc_bounds(&scc)
    return is_certified


def try_relative_bounds(subproblem, const double[:, ::1] limbs, double max_relative_error):
    cdef:
        SCCView scc = view_subproblem(subproblem)
        Limbs x = view_limbs(limbs)
        bint is_certified
    with nogil:
        is_certified = try_relative_scc_bounds(&scc, x, max_relative_error, True)
    return is_certified


def compute_max_errors(const double[::1] values, const double[::1] error_bounds, double atol, double rtol):
    cdef:
        i64 state
        double min_abs_value, max_error = 0, max_ratio = 0
        bint is_finite = True
    with nogil:
        for state in range(values.shape[0]):
            min_abs_value = float_max(fabs(values[state]), error_bounds[state]) - error_bounds[state]
            max_error = float_max(error_bounds[state], max_error)
            max_ratio = float_max(error_bounds[state] / (atol + rtol * min_abs_value), max_ratio)
            is_finite &= error_bounds[state] < INFINITY
    if not is_finite:
        max_error = max_ratio = INFINITY
    return max_error, max_ratio


def clip_values(double[::1] values, double low, double high):
    cdef i64 state
    with nogil:
        for state in range(values.shape[0]):
            values[state] = float_min(high, float_max(low, values[state]))


def negate_values(double[::1] values):
    cdef i64 state
    with nogil:
        for state in range(values.shape[0]):
            values[state] = 0.0 - values[state]
