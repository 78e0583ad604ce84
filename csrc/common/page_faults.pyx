"""Fault in the pages of a new array on all threads."""

from csr cimport i64, u8
from parallel cimport parallel_for

cdef enum:
    PAGE_BYTES = 4096
    HUGE_PAGE_BYTES = 2097152


cdef struct AddressRange:
    size_t start
    size_t stop


cdef void _touch_pages(void* raw_context, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        AddressRange* addresses = <AddressRange*>raw_context
        size_t origin = addresses.start - addresses.start % HUGE_PAGE_BYTES
        size_t address = max(origin + start * HUGE_PAGE_BYTES, addresses.start)
    while address < min(origin + stop * HUGE_PAGE_BYTES, addresses.stop):
        (<u8*>address)[0] = 0
        address += PAGE_BYTES


def prefault_pages(u8[::1] buffer, int threads):
    if not buffer.shape[0]:
        return
    cdef:
        AddressRange addresses = AddressRange(<size_t>&buffer[0], <size_t>&buffer[0] + buffer.shape[0])
        i64 n_huge_pages = (addresses.stop - 1) // HUGE_PAGE_BYTES - addresses.start // HUGE_PAGE_BYTES + 1
    parallel_for(_touch_pages, &addresses, n_huge_pages, n_huge_pages, threads)
