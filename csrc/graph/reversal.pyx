"""The arrays of the reversed graph. Flat loops over the entries avoid a mispredicted loop per row."""

from libc.string cimport memset

from buffers cimport borrow_input, borrow_output
from csr cimport i32, i64, u8
from parallel cimport check_signals

cdef enum:
    CHUNK_ENTRIES = 1024


def fill_pair_states(state_indptr, out):
    cdef:
        const i64* first_pairs = <const i64*>borrow_input(state_indptr, sizeof(i64))
        i32* state_of_pair = <i32*>borrow_output(out, sizeof(i32))
        i64 k, n_states = len(state_indptr) - 1, n_pairs = len(out)
        i32 state = 0
    with nogil:
        memset(state_of_pair, 0, n_pairs * sizeof(i32))
        for k in range(1, n_states):
            state_of_pair[first_pairs[k]] = 1
        for k in range(n_pairs):
            state += state_of_pair[k]
            state_of_pair[k] = state


cdef int _write_end_offsets(const i32* columns, i64 n_entries, i64* offsets, i64 n_offsets) except -1 nogil:
    cdef i64 k, total = 0, work = 0
    memset(offsets, 0, n_offsets * sizeof(i64))
    for k in range(n_entries):
        offsets[columns[k]] += 1
        check_signals(&work, 1)
    for k in range(n_offsets):
        total += offsets[k]
        offsets[k] = total
    return 0


def transpose_pattern(indptr, indices, out_indptr, out_indices, scratch):
    cdef:
        const i64* row_starts = <const i64*>borrow_input(indptr, sizeof(i64))
        const i32* columns = <const i32*>borrow_input(indices, sizeof(i32))
        i64* offsets = <i64*>borrow_output(out_indptr, sizeof(i64))
        i32* rows = <i32*>borrow_output(out_indices, sizeof(i32))
        u8* is_row_start = <u8*>borrow_output(scratch, sizeof(u8))
        i64[CHUNK_ENTRIES] chunk_offsets
        i64 k, start, row = len(indptr) - 2, stop = row_starts[row + 1], n_offsets = len(out_indptr), work = 0
    with nogil:
        _write_end_offsets(columns, stop, offsets, n_offsets)
        memset(is_row_start, 0, stop)
        for k in range(row + 1):
            is_row_start[row_starts[k]] = True
        while stop:
            start = max(stop - CHUNK_ENTRIES, 0)
            # In one loop, each load of an offset would wait for the address of the previous store.
            for k in range(stop - 1, start - 1, -1):
                offsets[columns[k]] -= 1
                chunk_offsets[k - start] = offsets[columns[k]]
            for k in range(stop - 1, start - 1, -1):
                rows[chunk_offsets[k - start]] = <i32>row
                row -= is_row_start[k]
            check_signals(&work, stop - start)
            stop = start
