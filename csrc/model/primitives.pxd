# Inline functions that several model kernels use.
from csr cimport i32, i64, u64
from libc.string cimport memcpy


cdef inline u64 load_u64(const void* address) noexcept nogil:
    """Read eight bytes of any type and alignment."""
    cdef u64 word
    memcpy(&word, address, sizeof(word))
    return word


cdef inline u64 get_bits(double number) noexcept nogil:
    return load_u64(&number)


cdef inline i64 find_sorted(const i32* values, i64 start, i64 stop, i64 target) noexcept nogil:
    """Return the index of `target` in the nonempty, ascending values[start:stop], or -1, by binary search."""
    cdef i64 middle, low = start, high = stop - 1
    while low < high:
        middle = (low + high) // 2
        if values[middle] < target:
            low = middle + 1
        else:
            high = middle
    return low if values[low] == target else -1
