"""Single passes over the tables of a factored model, each of which would take several numpy calls."""
from libc.string cimport memset

from csr cimport i32, i64, u8, u64

ctypedef fused Index:
    i32
    i64

cdef u64 EXPONENT_BITS = 0x7FF0000000000000, EXPONENT_UNIT = 0x0010000000000000


def count_by_row(const u8[:, ::1] mask, i64[::1] counts):
    cdef:
        i64 row, column, column_count = mask.shape[1]
        unsigned int count
        const u8* entries
    with nogil:
        for row in range(mask.shape[0]):
            count, entries = 0, &mask[row, 0]
            for column in range(column_count):
                count += entries[column]
            counts[row] = count


def store_available(const u64[:, ::1] values, const u8[:, ::1] mask, i64 start, u64[:, ::1] out):
    cdef:
        i64 row, column, width = values.shape[1]
        u64 bits, carries = 0, exponent_bits = EXPONENT_BITS, exponent_unit = EXPONENT_UNIT
        const u64* source
        const u8* is_available
        u64* target
    with nogil:
        for row in range(out.shape[0]):
            source, is_available, target = &values[row, 0], &mask[row, start], &out[row, start]
            memset(target - start, 0, start * sizeof(u64))
            for column in range(width):  # Integer arithmetic on the bits lets the compiler vectorise the loop.
                bits = source[column] & (0 - <u64>is_available[column])
                carries |= (bits & exponent_bits) + exponent_unit  # Only the largest exponent carries into the sign.
                target[column] = bits
            memset(target + width, 0, (out.shape[1] - start - width) * sizeof(u64))
    return not carries >> 63


def gather_shifted_rows(
    const Index[::1] indptr, const Index[::1] columns, const double[::1] data, const i64[:] rows, const i64[:] shifts,
    const double[:] weights, Index[::1] out_columns, double[::1] out_data,
):
    cdef i64 index, entry, count = 0
    with nogil:
        for index in range(rows.shape[0]):
            for entry in range(indptr[rows[index]], indptr[rows[index] + 1]):
                out_columns[count] = <Index>(columns[entry] + shifts[index])
                out_data[count] = weights[index] * data[entry]
                count += 1
