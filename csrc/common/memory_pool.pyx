"""First-fit allocation within one memory mapping. The GIL makes each operation atomic."""

import mmap

from cpython.buffer cimport PyBuffer_FillInfo
from libc.string cimport memchr, memset

cimport cython
from buffers cimport borrow_output
from csr cimport i64

cdef i64 PAGE_BYTES = mmap.PAGESIZE
cdef i64 HUGE_PAGE_BYTES = 2 << 20


@cython.final
@cython.no_gc
cdef class MemoryPool:
    cdef:
        i64 aligned_offset  # Of page 0 in the mapping.
        char* address  # Of page 0.
        i64 page_count
        bytearray is_page_used
        bint is_closed
        object advise  # The `madvise` method of the mapping, which it keeps alive.
        object discard_advice  # Blocks can be freed at shutdown, when module globals are gone.

    def __cinit__(self, i64 capacity):
        cdef i64 aligned_capacity = (capacity + HUGE_PAGE_BYTES - 1) // HUGE_PAGE_BYTES * HUGE_PAGE_BYTES
        # The extra huge page allows alignment. Untouched pages use no memory.
        region = mmap.mmap(-1, aligned_capacity + HUGE_PAGE_BYTES, flags=mmap.MAP_PRIVATE)
        self.advise, self.discard_advice = region.madvise, mmap.MADV_DONTNEED
        self.advise(mmap.MADV_HUGEPAGE)
        self.address = <char*>borrow_output(region, 1)
        self.aligned_offset = -<size_t>self.address % HUGE_PAGE_BYTES
        self.address += self.aligned_offset
        self.page_count = aligned_capacity // PAGE_BYTES
        self.is_page_used = bytearray(self.page_count)

    def allocate(self, i64 byte_count):
        cdef:
            Block block = Block.__new__(Block)
            i64 page_count = (byte_count + PAGE_BYTES - 1) // PAGE_BYTES
            i64 stop, start = self._find_page(False, 0, self.page_count)
        while not self.is_closed and start + page_count <= self.page_count:
            stop = self._find_page(True, start, start + page_count)
            if stop == start + page_count:
                memset(<char*>self.is_page_used + start, True, page_count)
                block.pool, block.first_page, block.page_count = self, start, page_count
                return block
            start = self._find_page(False, stop, self.page_count)
        return None

    def close(self):
        cdef i64 start, stop = 0
        self.is_closed = True
        self.advise(mmap.MADV_NOHUGEPAGE)  # The kernel would refill the gaps to form huge pages.
        while stop < self.page_count:
            start = self._find_page(False, stop, self.page_count)
            stop = self._find_page(True, start, self.page_count)
            self._discard_pages(start, stop - start)

    cdef i64 _find_page(self, bint is_used, i64 start, i64 stop) noexcept:
        """Return the first page in range(start, stop) with that status, or `stop`."""
        cdef:
            const char* flags = self.is_page_used
            const char* match = <const char*>memchr(flags + start, is_used, stop - start)
        return stop if match == NULL else match - flags

    cdef int _discard_pages(self, i64 first_page, i64 page_count) except -1:
        self.advise(self.discard_advice, self.aligned_offset + first_page * PAGE_BYTES, page_count * PAGE_BYTES)
        return 0


@cython.final
@cython.no_gc
cdef class Block:
    cdef:
        MemoryPool pool
        i64 first_page
        i64 page_count

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(
            view, self, self.pool.address + self.first_page * PAGE_BYTES, self.page_count * PAGE_BYTES, False, flags
        )

    def __dealloc__(self):
        if self.pool is not None:
            memset(<char*>self.pool.is_page_used + self.first_page, False, self.page_count)
            if self.pool.is_closed:
                self.pool._discard_pages(self.first_page, self.page_count)
