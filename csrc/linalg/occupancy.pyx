"""Sums of probability flows in double-double arithmetic, which certify an occupancy measure."""

from libc.math cimport fabs, fma

from csr cimport GroupedCSRView, i32, i64, view_grouped_csr
from double_double cimport DoubleDouble, add_term, renormalize_sum
from parallel cimport check_signals


cdef inline DoubleDouble _multiply(double factor, DoubleDouble value) noexcept nogil:
    cdef double high = factor * value.high
    return DoubleDouble(high, fma(factor, value.high, -high) + factor * value.low)


cdef inline void _accumulate(DoubleDouble* total, double sign, DoubleDouble term) noexcept nogil:
    add_term(total, sign * term.high)
    total.low += sign * term.low
    renormalize_sum(total)


cdef bytearray _create_sums(const double[::1] initial_values):
    cdef:
        bytearray storage = bytearray(initial_values.shape[0] * sizeof(DoubleDouble))
        i64 k
    for k in range(initial_values.shape[0]):
        (<DoubleDouble*><char*>storage)[k].high = initial_values[k]
    return storage


def add_net_inflows(
    csr, double discount, const double[::1] high, const double[::1] low, double[::1] balances, double[::1] gross_flows
):
    cdef:
        GroupedCSRView matrix = view_grouped_csr(csr)
        bytearray storage = _create_sums(balances)
        DoubleDouble* sums = <DoubleDouble*><char*>storage
        DoubleDouble visits, flow
        i64 state, k, column, work = 0
    with nogil:
        for state in range(matrix.n_states):
            visits = DoubleDouble(high[state], low[state])
            flow = _multiply(1 - discount, visits)
            _accumulate(sums + state, -1, flow)
            gross_flows[state] += fabs(flow.high)
            visits = _multiply(discount, visits)
            for k in range(matrix.indptr[state], matrix.indptr[state + 1]):
                column = matrix.indices[k]
                if column == state:
                    continue
                flow = _multiply(matrix.data[k], visits)
                _accumulate(sums + state, -1, flow)
                gross_flows[state] += fabs(flow.high)
                if column < matrix.n_states:
                    _accumulate(sums + column, 1, flow)
                    gross_flows[column] += fabs(flow.high)
            check_signals(&work, 8 * (matrix.indptr[state + 1] - matrix.indptr[state]))
        for state in range(matrix.n_states):
            balances[state] = sums[state].high


def add_corrections(double[::1] high, double[::1] low, const double[::1] corrections):
    cdef:
        DoubleDouble total
        i64 k
    for k in range(high.shape[0]):
        total = DoubleDouble(high[k], low[k])
        _accumulate(&total, 1, DoubleDouble(corrections[k], 0))
        high[k], low[k] = total.high, total.low


def add_by_label(const i32[::1] labels, const double[::1] values, double[::1] totals):
    cdef:
        bytearray storage = _create_sums(totals)
        DoubleDouble* sums = <DoubleDouble*><char*>storage
        i64 k
    for k in range(labels.shape[0]):
        if labels[k] >= 0:
            _accumulate(sums + labels[k], 1, DoubleDouble(values[k], 0))
    for k in range(totals.shape[0]):
        totals[k] = sums[k].high
