"""Find the columns that a CSR matrix uses, and remap its column indices in place."""

from csr cimport i32, i64
from parallel cimport count_blocks, parallel_for


cdef struct Job:
    i32* indices
    i32* column_table


cdef void _mark_block(void* job_pointer, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        Job job = (<Job*>job_pointer)[0]
        i64 k
    for k in range(start, stop):
        job.column_table[job.indices[k]] = 1


cdef void _remap_block(void* job_pointer, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        Job job = (<Job*>job_pointer)[0]
        i64 k
    for k in range(start, stop):
        job.indices[k] = job.column_table[job.indices[k]]


def mark_columns(i32[::1] indices, i32[::1] is_used):
    cdef Job job = Job(&indices[0], &is_used[0])
    parallel_for(_mark_block, &job, indices.shape[0], count_blocks(indices.shape[0], indices.shape[0]), 1)


def remap_columns(i32[::1] indices, i32[::1] column_map, int threads):
    cdef Job job = Job(&indices[0], &column_map[0])
    parallel_for(_remap_block, &job, indices.shape[0], count_blocks(indices.shape[0], indices.shape[0]), threads)
