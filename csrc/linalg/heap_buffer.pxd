# Heap memory of the sparse factorizations.
from csr cimport i64
from libc.stdlib cimport free, realloc


cdef extern from *:
    """
    #ifdef __linux__
    #include <sys/mman.h>
    #define advise_huge_pages(start, n_bytes) ((void)madvise(start, n_bytes, MADV_HUGEPAGE))
    #else
    #define advise_huge_pages(start, n_bytes) ((void)0)
    #endif
    """
    void advise_huge_pages(void* start, size_t n_bytes) nogil


cdef enum:
    CACHE_LINE_BYTES = 64
    HUGE_PAGE_BYTES = 2097152


cdef struct Buffer:  # Must be initialised to all zeros.
    void* allocation
    void* data
    i64 capacity


cdef inline void* reallocate_buffer(void* buffer, i64 n_bytes) except NULL nogil:
    """On failure, `buffer` remains valid and the caller must free it."""
    buffer = realloc(buffer, n_bytes)
    if buffer == NULL:
        with gil:  # Formatting a message here would keep the compiler from inlining `append_entry`.
            raise MemoryError("cannot allocate memory for a sparse LU factorization")
    return buffer


cdef inline void* reserve_buffer(Buffer* buffer, i64 n_bytes) except NULL nogil:
    """Return aligned memory with undefined contents. Large buffers get huge pages, which take far fewer faults."""
    cdef i64 alignment = HUGE_PAGE_BYTES if n_bytes >= HUGE_PAGE_BYTES // 2 else CACHE_LINE_BYTES
    if n_bytes >= buffer.capacity:
        free_buffer(buffer)
        n_bytes = (n_bytes + n_bytes // 8 + alignment) & -alignment  # The next policy may need slightly more.
        buffer.allocation = reallocate_buffer(NULL, n_bytes + alignment)
        buffer.data = <char*>buffer.allocation + (-<size_t>buffer.allocation & (alignment - 1))
        buffer.capacity = n_bytes
        if alignment == HUGE_PAGE_BYTES:
            advise_huge_pages(buffer.data, n_bytes)
    return buffer.data


cdef inline void free_buffer(Buffer* buffer) noexcept nogil:
    free(buffer.allocation)
    buffer[0] = Buffer(NULL, NULL, 0)
