/* The weighted means of four rows at once with AVX2, in the arithmetic of exact_sum.pxd. In place of its overflow
   expansion, a bound on the dropped terms decides whether a lane's result is as accurate. */
#ifndef SPARSEMDP_LANE_MEANS_H
#define SPARSEMDP_LANE_MEANS_H

#include <float.h>
#include <stdint.h>

enum { LANES = 4 };

typedef struct {
    double mean[LANES], remainder[LANES];
    int accurate_mask; /* One bit per lane. */
} LaneMeans;

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define FMA __attribute__((target("avx2,fma"))) static inline
#define has_lane_means() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))

typedef struct {
    __m256d high, middle, low, dropped;
} LaneSum;

FMA __m256d lane_abs(__m256d x) { return _mm256_andnot_pd(_mm256_set1_pd(-0.0), x); }

FMA __m256d lane_two_sum(__m256d* total, __m256d term) {
    const __m256d previous = *total, rounded = previous + term, absorbed = rounded - previous;
    *total = rounded;
    return (previous - (rounded - absorbed)) + (term - absorbed);
}

FMA void lane_add_small(LaneSum* sum, __m256d term) {
    sum->dropped += lane_abs(lane_two_sum(&sum->low, lane_two_sum(&sum->middle, term)));
}

FMA void lane_add_product(LaneSum* sum, __m256d a, __m256d b) {
    lane_add_small(sum, lane_two_sum(&sum->high, a * b));
    lane_add_small(sum, _mm256_fmsub_pd(a, b, a * b));
}

FMA void lane_subtract_multiple(LaneSum* sum, const LaneSum* other, __m256d factor) {
    lane_add_product(sum, other->high, -factor);
    lane_add_product(sum, other->middle, -factor);
    lane_add_product(sum, other->low, -factor);
    sum->dropped += other->dropped * lane_abs(factor);
}

FMA __m256d lane_round(LaneSum sum) {
    __m256d error = lane_two_sum(&sum.middle, sum.low);
    error += lane_two_sum(&sum.middle, sum.high);
    return sum.middle + error;
}

/* `entries` holds `length` groups of LANES weights and LANES values. */
FMA void compute_lane_means(const double* entries, int64_t length, LaneMeans* out) {
    const __m256d zero = _mm256_setzero_pd();
    LaneSum total = {zero, zero, zero, zero}, mass = total;
    for (; length; length--, entries += 2 * LANES) {
        lane_add_small(&mass, lane_two_sum(&mass.high, _mm256_loadu_pd(entries)));
        lane_add_product(&total, _mm256_loadu_pd(entries), _mm256_loadu_pd(entries + LANES));
    }
    const __m256d rounded_mass = lane_round(mass), estimate = lane_round(total) / rounded_mass;
    lane_subtract_multiple(&total, &mass, estimate);
    const __m256d mean = estimate + lane_round(total) / rounded_mass;
    lane_subtract_multiple(&total, &mass, mean - estimate);
    const __m256d residual = lane_round(total);
    _mm256_storeu_pd(out->mean, mean);
    _mm256_storeu_pd(out->remainder, residual / rounded_mass);
    out->accurate_mask =
        _mm256_movemask_pd(_mm256_cmp_pd(total.dropped, lane_abs(residual) * (DBL_EPSILON / 16), _CMP_LE_OQ));
}
#else
#define has_lane_means() 0
#define compute_lane_means(entries, length, out) ((out)->accurate_mask = 0)
#endif

#endif
