"""The state of the OpenMP runtime."""

cimport parallel


cdef extern from "intrinsics.h" nogil:
    bint HAS_OPENMP
    int omp_get_max_threads()
    void pause_openmp_runtime()


MIN_PARALLEL_WORK = parallel.MIN_PARALLEL_WORK


def is_enabled():
    return HAS_OPENMP


def get_max_threads():
    return omp_get_max_threads()


def release_threads():
    pause_openmp_runtime()
