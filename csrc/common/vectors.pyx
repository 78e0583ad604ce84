"""Parallel vector arithmetic. BLAS is not used because its thread pool would compete with OpenMP's.

Partial sums are added in block order, so results are bit-identical for any number of threads.
"""

import numpy as np

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport INFINITY
from libc.string cimport memcpy

from buffers cimport borrow_input
from csr cimport float_max, float_min, i32, i64, u64
from parallel cimport BlockFunction, count_blocks, parallel_for

cdef object ndarray = np.ndarray, FLOAT64 = np.dtype(np.float64)

cdef enum:
    LANES = 4  # Independent accumulators, which the compiler vectorises.


cdef struct Operands:
    double* out
    double* second_out
    const double* x
    const double* y
    const double* z
    const i32* indices
    double a
    double b
    double c
    double* block_results  # Two per block.


cdef bytearray _run_blocks(BlockFunction function, Operands* operands, i64 size, int threads):
    """Return the buffer that operands.block_results points to."""
    cdef:
        i64 n_blocks = count_blocks(size, 4 * size)
        bytearray buffer = bytearray(2 * n_blocks * sizeof(double))
    operands.block_results = <double*><char*>buffer
    parallel_for(function, operands, size, n_blocks, threads)
    return buffer


cdef tuple _sum_block_results(bytearray buffer):
    cdef:
        const double* block_results = <double*><char*>buffer
        double dot = 0, sqnorm = 0
        i64 block
    for block in range(len(buffer) // <i64>(2 * sizeof(double))):
        dot += block_results[2 * block]
        sqnorm += block_results[2 * block + 1]
    return dot, sqnorm


cdef inline void _compute_range_dot_and_sqnorm(
    const double* x, const double* y, i64 start, i64 stop, double* results
) noexcept nogil:
    cdef:
        double[LANES] dots, sqnorms
        i64 lane, k = start
    for lane in range(LANES):
        dots[lane] = sqnorms[lane] = 0
    while k + LANES <= stop:
        for lane in range(LANES):
            dots[lane] += x[k + lane] * y[k + lane]
            sqnorms[lane] += x[k + lane] * x[k + lane]
        k += LANES
    for k in range(k, stop):
        dots[0] += x[k] * y[k]
        sqnorms[0] += x[k] * x[k]
    results[0] = (dots[0] + dots[1]) + (dots[2] + dots[3])
    results[1] = (sqnorms[0] + sqnorms[1]) + (sqnorms[2] + sqnorms[3])


cdef void _compute_dot_and_sqnorm(void* context, i64 block, i64 start, i64 stop) noexcept nogil:
    cdef Operands* operands = <Operands*>context
    _compute_range_dot_and_sqnorm(operands.x, operands.y, start, stop, operands.block_results + 2 * block)


cdef void _update_solution_and_residual(void* context, i64 block, i64 start, i64 stop) noexcept nogil:
    cdef:
        Operands operands = (<Operands*>context)[0]
        i64 k
    for k in range(start, stop):
        operands.out[k] += operands.a * operands.x[k]
    for k in range(start, stop):
        operands.second_out[k] -= operands.a * operands.y[k]
    _compute_range_dot_and_sqnorm(operands.second_out, operands.z, start, stop, operands.block_results + 2 * block)


cdef void _compute_linear_combination(void* context, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        Operands operands = (<Operands*>context)[0]
        i64 k
    if operands.y == NULL:
        for k in range(start, stop):
            operands.out[k] = operands.a * operands.x[k]
    elif operands.z == NULL:
        for k in range(start, stop):
            operands.out[k] = operands.a * operands.x[k] + operands.b * operands.y[k]
    else:
        for k in range(start, stop):
            operands.out[k] = operands.a * operands.x[k] + operands.b * operands.y[k] + operands.c * operands.z[k]


cdef void _add_scalar(void* context, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        Operands operands = (<Operands*>context)[0]
        i64 k
    for k in range(start, stop):
        operands.out[k] = operands.a + operands.x[k] if operands.x != NULL else operands.a


cdef void _gather_scaled(void* context, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        Operands operands = (<Operands*>context)[0]
        i64 k
    for k in range(start, stop):
        operands.out[k] = operands.a * operands.x[operands.indices[k]] + (operands.y[k] if operands.y != NULL else 0)


cdef void _compute_min_max(void* context, i64 block, i64 start, i64 stop) noexcept nogil:
    cdef:
        Operands operands = (<Operands*>context)[0]
        double minimum = INFINITY, maximum = -INFINITY, difference
        i64 k
    for k in range(start, stop):
        difference = operands.x[k] - operands.y[k] if operands.y != NULL else operands.x[k]
        minimum, maximum = float_min(minimum, difference), float_max(maximum, difference)
    operands.block_results[2 * block], operands.block_results[2 * block + 1] = minimum, maximum


def compute_dot_and_sqnorm(const double[::1] x, const double[::1] y, int threads):
    cdef Operands operands
    operands.x, operands.y = &x[0], &y[0]
    return _sum_block_results(_run_blocks(_compute_dot_and_sqnorm, &operands, x.shape[0], threads))


def update_solution_and_residual(
    double[::1] x, double[::1] residual, double step, const double[::1] direction, const double[::1] matvec_result,
    const double[::1] shadow_residual, int threads,
):
    cdef Operands operands = Operands(
        &x[0], &residual[0], &direction[0], &matvec_result[0], &shadow_residual[0], NULL, step, 0, 0, NULL
    )
    return _sum_block_results(_run_blocks(_update_solution_and_residual, &operands, residual.shape[0], threads))


def compute_linear_combination(
    double[::1] out, int threads, double a, const double[::1] x, double b=0, const double[::1] y=None,
    double c=0, const double[::1] z=None,
):
    cdef Operands operands = Operands(&out[0], NULL, &x[0], NULL, NULL, NULL, a, b, c, NULL)
    if y is not None:
        operands.y = &y[0]
    if z is not None:
        operands.z = &z[0]
    _run_blocks(_compute_linear_combination, &operands, out.shape[0], threads)


def add_scalar(double[::1] out, int threads, double a, const double[::1] x=None):
    cdef Operands operands = Operands(&out[0], NULL, NULL, NULL, NULL, NULL, a, 0, 0, NULL)
    if x is not None:
        operands.x = &x[0]
    _run_blocks(_add_scalar, &operands, out.shape[0], threads)


def gather_scaled(
    double[::1] out, int threads, double a, const double[::1] x, const i32[::1] indices, const double[::1] y=None
):
    cdef Operands operands = Operands(&out[0], NULL, &x[0], NULL, NULL, &indices[0], a, 0, 0, NULL)
    if y is not None:
        operands.y = &y[0]
    _run_blocks(_gather_scaled, &operands, out.shape[0], threads)


cdef inline bint _are_entries_finite(const char* entries, i64 size) noexcept:
    cdef:
        i64 k
        u64 bits, carries = 0
    for k in range(size):  # An exponent of all ones carries into the sign bit. Integer operations vectorise.
        memcpy(&bits, entries + k * sizeof(double), sizeof(bits))
        carries |= (bits & 0x7FF0000000000000ULL) + 0x0010000000000000ULL
    return not carries >> 63


def is_finite(array):
    return _are_entries_finite(<const char*>borrow_input(array, sizeof(double)), array.size)


def is_finite_vector(value, i64 size):
    cdef Py_buffer view
    if type(value) is not ndarray or value.dtype is not FLOAT64:
        return False
    PyObject_GetBuffer(value, &view, PyBUF_STRIDES)
    try:
        return (
            view.ndim == 1 and view.shape[0] == size and view.strides[0] == sizeof(double)
            and <size_t>view.buf % sizeof(double) == 0 and _are_entries_finite(<const char*>view.buf, size)
        )
    finally:
        PyBuffer_Release(&view)


def compute_min_max(int threads, x, y=None):
    cdef:
        Operands operands = Operands(NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, NULL)
        double minimum = INFINITY, maximum = -INFINITY
        i64 block
    operands.x = <const double*>borrow_input(x, sizeof(double))
    operands.y = <const double*>borrow_input(y, sizeof(double))
    buffer = _run_blocks(_compute_min_max, &operands, len(x), threads)
    for block in range(len(buffer) // <i64>(2 * sizeof(double))):
        minimum = float_min(minimum, operands.block_results[2 * block])
        maximum = float_max(maximum, operands.block_results[2 * block + 1])
    return minimum, maximum
