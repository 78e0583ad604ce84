/* Compiler intrinsics, and OpenMP calls with fallbacks for a serial build. */
#ifndef SPARSEMDP_INTRINSICS_H
#define SPARSEMDP_INTRINSICS_H

#include <stdint.h>

#ifdef _OPENMP
#include <omp.h>
#define HAS_OPENMP 1
#else
#define HAS_OPENMP 0
#define omp_get_max_threads() 1
#endif

#ifdef SPARSEMDP_CAN_PAUSE
#define pause_openmp_runtime() ((void)omp_pause_resource_all(omp_pause_soft))
#else
#define pause_openmp_runtime() ((void)0)
#endif

#ifdef __GNUC__
/* The empty statement is a side effect, without which gcc deletes calls to functions that only prefetch. */
#define prefetch(address) do { __builtin_prefetch(address); __asm__ volatile(""); } while (0)
#define fetch_and_increment(counter) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED)
#define count_trailing_zeros(word) __builtin_ctzll(word)
#else
#include <intrin.h>
#define prefetch(address) ((void)0)
#define fetch_and_increment(counter) _InterlockedExchangeAdd64(counter, 1)
static inline int count_trailing_zeros(uint64_t word) {
    unsigned long bit;
    _BitScanForward64(&bit, word);
    return (int)bit;
}
#endif

#define GOLDEN_RATIO_64 0x9E3779B97F4A7C15ULL /* 2^64 / golden ratio, the multiplier of Fibonacci hashing. */

/* State of parallel_for between calls. It is defined here because a .pxd file cannot define a variable. */
typedef struct {
    int64_t score;         /* Increases with each loop that one thread ran alone, and decreases with the others. */
    int64_t serial_blocks; /* Remaining number of blocks of short loops to run serially. */
} Oversubscription;

static inline Oversubscription* get_oversubscription(void) {
    static Oversubscription oversubscription;
    return &oversubscription;
}

/* These forms compile to one instruction; fmin and fmax become library calls. */
static inline double float_max(double a, double b) { return a > b ? a : b; }
static inline double float_min(double a, double b) { return a < b ? a : b; }

#endif
