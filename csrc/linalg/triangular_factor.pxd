# A triangular factor whose rows are stored as runs of consecutive columns, so that row operations vectorise.
from csr cimport i32, i64
from heap_buffer cimport reallocate_buffer
from libc.string cimport memset


cdef enum:
    MAX_RUN_GAP = 3  # Storing this many zeros costs less than starting a new run.


cdef struct ColumnRun:
    i32 start
    i32 stop


cdef struct Offsets:  # Into `runs` and into `data`.
    i64 run
    i64 entry


cdef struct TriangularFactor:
    Offsets* row_starts
    ColumnRun* runs
    double* data
    Offsets end
    Offsets capacity
    i64 next_column  # The column that would extend the last run.


cdef inline int _grow_storage(TriangularFactor* factor) except -1 nogil:
    cdef Offsets capacity = Offsets(2 * factor.end.run + 256, 2 * factor.end.entry + 256)
    if factor.end.run == factor.capacity.run:
        factor.runs = <ColumnRun*>reallocate_buffer(factor.runs, capacity.run * sizeof(ColumnRun))
        factor.capacity.run = capacity.run
    else:
        factor.data = <double*>reallocate_buffer(factor.data, capacity.entry * sizeof(double))
        factor.capacity.entry = capacity.entry
    return 0


cdef inline int append_entry(TriangularFactor* factor, i32 column, double value) except -1 nogil:
    """Append to the last row. Columns must be ascending."""
    while factor.end.entry + MAX_RUN_GAP >= factor.capacity.entry or factor.end.run == factor.capacity.run:
        _grow_storage(factor)
    if column > factor.next_column + MAX_RUN_GAP:
        factor.runs[factor.end.run].start = column
        factor.end.run += 1
    elif column > factor.next_column:
        memset(factor.data + factor.end.entry, 0, MAX_RUN_GAP * sizeof(double))
        factor.end.entry += column - factor.next_column
    factor.data[factor.end.entry] = value
    factor.end.entry += 1
    factor.next_column = factor.runs[factor.end.run - 1].stop = column + 1
    return 0


cdef inline void start_row(TriangularFactor* factor, i64 row) noexcept nogil:
    """End the previous row. Starting row 0 clears the factor."""
    if not row:
        factor.end = Offsets(0, 0)
    factor.row_starts[row].run, factor.row_starts[row].entry = factor.end.run, factor.end.entry
    factor.next_column = -1 - MAX_RUN_GAP


cdef inline i64 count_row_entries(const TriangularFactor* factor, i64 row) noexcept nogil:
    return factor.row_starts[row + 1].entry - factor.row_starts[row].entry


cdef inline i64 count_row_runs(const TriangularFactor* factor, i64 row) noexcept nogil:
    return factor.row_starts[row + 1].run - factor.row_starts[row].run


cdef inline double compute_factor_dot(const TriangularFactor* factor, i64 row, const double* x) noexcept nogil:
    """Return the inner product of a row with x."""
    cdef:
        const double* data = factor.data + factor.row_starts[row].entry
        i64 run, column, stop
        double even = 0, odd = 0
    for run in range(factor.row_starts[row].run, factor.row_starts[row + 1].run):
        column, stop = factor.runs[run].start, factor.runs[run].stop
        while column + 2 <= stop:
            even += data[0] * x[column]
            odd += data[1] * x[column + 1]
            column += 2
            data += 2
        if column < stop:
            even += data[0] * x[column]
            data += 1
    return even + odd


cdef inline void scatter_row(const TriangularFactor* factor, i64 row, double* x) noexcept nogil:
    """Add x[row] times the row to x: the transpose of `compute_factor_dot`."""
    cdef:
        const double* data = factor.data + factor.row_starts[row].entry
        i64 run, column
    for run in range(factor.row_starts[row].run, factor.row_starts[row + 1].run):
        for column in range(factor.runs[run].start, factor.runs[run].stop):
            x[column] += x[row] * data[0]
            data += 1
