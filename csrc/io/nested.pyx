"""Flattening of nested Python sequences of numbers (groups of rows) into one array."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_GetItem
from csr cimport i32, i64
from parallel cimport SIGNAL_CHECK_WORK


cdef extern from "Python.h":
    # Borrowed references: reading a number does not write to its reference count.
    PyObject** PySequence_Fast_ITEMS(object sequence)
    bint PyFloat_CheckExact(PyObject* number)
    bint PyLong_CheckExact(PyObject* number)
    double PyFloat_AS_DOUBLE(PyObject* number)
    long long PyLong_AsLongLongAndOverflow(PyObject* number, int* overflow)

ctypedef fused Entry:
    double
    i32


def compute_row_indptr(groups, const i64[::1] group_indptr, i64[::1] row_indptr):
    cdef i64 group, row
    row_indptr[0] = 0
    for group in range(group_indptr.shape[0] - 1):
        rows = _get_item(groups, group)
        for row in range(group_indptr[group], group_indptr[group + 1]):
            row_indptr[row + 1] = row_indptr[row] + len(_get_item(rows, row - group_indptr[group]))


cdef inline _get_item(rows, Py_ssize_t k):
    # The caller's list may have shrunk since its length was read, and bounds checks are disabled.
    return (<list>rows)[k] if type(rows) is list and k < len(<list>rows) else PySequence_GetItem(rows, k)


cdef inline bint _copy_builtin_row(list row, Entry* out) noexcept:
    """Copy a row of built-in numbers without running Python code. Return False if it has any other item."""
    cdef:
        PyObject** items = PySequence_Fast_ITEMS(row)
        Py_ssize_t k
        long long integer
        int overflow
    for k in range(len(row)):
        if Entry is double:
            if PyFloat_CheckExact(items[k]):
                out[k] = PyFloat_AS_DOUBLE(items[k])
                continue
        if not PyLong_CheckExact(items[k]):
            return False
        integer = PyLong_AsLongLongAndOverflow(items[k], &overflow)
        if overflow or integer != <i32>integer:
            return False
        out[k] = <i32>integer
    return True


cdef bint _copy_generic_row(row, Entry* out, i64 length) except -1:
    """Copy any iterable. Return False unless it has exactly `length` items that convert to Entry."""
    cdef i64 k = 0
    try:
        for number in row.tolist() if hasattr(row, "tolist") else row:
            if k == length:
                return False
            if Entry is double:
                out[k] = number
            else:
                out[k] = int(number)
                if number != out[k]:
                    return False
            k += 1
    except (TypeError, ValueError, OverflowError):
        return False
    return k == length


cdef i64 _flatten_rows(
    groups, const i64[::1] group_indptr, const i64[::1] row_indptr, Entry[::1] entries
) except -1:
    cdef:
        Entry* out = &entries[0] if entries.shape[0] else NULL
        i64 group, row, start, length, last_check_work = 0
    for group in range(group_indptr.shape[0] - 1):
        rows = _get_item(groups, group)
        for row in range(group_indptr[group], group_indptr[group + 1]):
            items = _get_item(rows, row - group_indptr[group])
            start = row_indptr[row]
            length = row_indptr[row + 1] - start
            if type(items) is list and len(<list>items) == length and _copy_builtin_row(<list>items, out + start):
                pass
            elif not _copy_generic_row(items, out + start, length):
                return row
            if start + row - last_check_work > SIGNAL_CHECK_WORK // 8:
                last_check_work = start + row
                PyErr_CheckSignals()
    return row_indptr.shape[0] - 1


def flatten_floats(groups, const i64[::1] group_indptr, const i64[::1] row_indptr, double[::1] entries):
    return _flatten_rows(groups, group_indptr, row_indptr, entries)


def flatten_indices(groups, const i64[::1] group_indptr, const i64[::1] row_indptr, i32[::1] entries):
    return _flatten_rows(groups, group_indptr, row_indptr, entries)
