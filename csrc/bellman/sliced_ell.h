/* The AVX2 backup of SELL-8 slices, selected at run time. sliced_ell.pyx describes the format. */
#ifndef SPARSEMDP_SLICED_ELL_H
#define SPARSEMDP_SLICED_ELL_H

#include <math.h>
#include <stdint.h>
#include <string.h>

enum { LANES = 8, CONSECUTIVE = -1 };

typedef struct {
    const int32_t* index_stream; /* Advanced past the slices that were read. */
    const double* float_pool;
    const int32_t* int_pool;
    const double* values;
    double* out;
    double* scratch; /* At `values` minus the number of states. It may be `out`. */
    int32_t* policy;
    double discount;
    double round_to_one_threshold; /* Values of at least this magnitude become 1 or -1. */
    int has_residuals;             /* If 0, only min_value and max_value are updated. */
    double min_residual, max_residual, min_value, max_value, nonfinite_flag; /* Updated; see residual_stats.pxd. */
} SliceBackup;

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define AVX2 __attribute__((target("avx2")))
#define has_avx2() __builtin_cpu_supports("avx2")

#define AVX2_INLINE __attribute__((target("avx2"), always_inline)) static inline

typedef struct {
    __m256d half[2];
} Lanes;

typedef struct {
    Lanes values;
    __m256 actions;
} BestActions;

/* Return the values at the two 32-bit offsets in `offsets`, in both halves of the vector. */
AVX2_INLINE __m256d load_pair(const double* base, int64_t offsets) {
    __m256d even = _mm256_broadcast_sd(base + (int32_t)offsets), odd = _mm256_broadcast_sd(base + (offsets >> 32));
    return _mm256_blend_pd(even, odd, 0xA);
}

AVX2_INLINE __m256d gather_half(const double* base, const int32_t* offsets) {
    /* Scalar loads are faster than the gather instruction on most processors. They are the bottleneck, so one load
       fetches two offsets; the empty statement stops the compiler from splitting it. */
    int64_t first, second;
    memcpy(&first, offsets, sizeof first), memcpy(&second, offsets + 2, sizeof second);
    __asm__("" : "+r"(first), "+r"(second));
    return _mm256_blend_pd(load_pair(base, first), load_pair(base, second), 0xC);
}

AVX2_INLINE Lanes gather_lanes(const double* base, const int32_t* offsets) {
    return (Lanes){{gather_half(base, offsets), gather_half(base, offsets + 4)}};
}

/* Return the expectations of the row vector at *cursor, and advance the cursor past it. */
AVX2_INLINE Lanes compute_expectations(const SliceBackup* backup, const int32_t** cursor) {
    const int32_t *entry = *cursor + 1, *end = entry + 3 * (int64_t)**cursor;
    Lanes sums = {{_mm256_setzero_pd(), _mm256_setzero_pd()}};
    for (; entry < end; entry += 3) {
        const double *probabilities = backup->float_pool + (int64_t)entry[0] * LANES, *base = backup->values + entry[1];
        Lanes values = entry[2] == CONSECUTIVE ? (Lanes){{_mm256_loadu_pd(base), _mm256_loadu_pd(base + 4)}}
                                               : gather_lanes(base, backup->int_pool + (int64_t)entry[2] * LANES);
        sums.half[0] += _mm256_loadu_pd(probabilities) * values.half[0];
        sums.half[1] += _mm256_loadu_pd(probabilities + 4) * values.half[1];
    }
    *cursor = end;
    return sums;
}

/* `header` holds the pool indices of a pair vector's rewards and action ids. */
AVX2_INLINE void update_best(const SliceBackup* backup, const int32_t* header, Lanes expectations, BestActions* best) {
    const double* rewards = backup->float_pool + (int64_t)header[0] * LANES;
    const float* actions = (const float*)(backup->int_pool + (int64_t)header[1] * LANES);
    __m256 is_better[2];
    for (int half = 0; half < 2; half++) {
        __m256d q_value = _mm256_loadu_pd(rewards + 4 * half) + backup->discount * expectations.half[half];
        is_better[half] = _mm256_castpd_ps(_mm256_cmp_pd(q_value, best->values.half[half], _CMP_GT_OQ));
        best->values.half[half] = _mm256_max_pd(q_value, best->values.half[half]);
    }
    /* Narrowing the two masks to one leaves the lanes in the order 0 1 4 5 2 3 6 7, which is that of the action ids. */
    __m256 mask = _mm256_shuffle_ps(is_better[0], is_better[1], 0x88);
    best->actions = _mm256_blendv_ps(best->actions, _mm256_loadu_ps(actions), mask);
}

/* Back up the states from start to stop, a multiple of LANES, whose slices begin at backup->index_stream. */
AVX2 static void backup_slices(SliceBackup* backup, int64_t start, int64_t stop) {
    const SliceBackup local = *backup; /* A local copy cannot alias the arrays that are written. */
    const int32_t* cursor = local.index_stream;
    const __m256d threshold = _mm256_set1_pd(local.round_to_one_threshold);
    const __m256d one = _mm256_set1_pd(1), sign_bit = _mm256_set1_pd(-0.0), minus_infinity = _mm256_set1_pd(-INFINITY);
    const int has_threshold = local.round_to_one_threshold < INFINITY;
    __m256d min_residual = _mm256_set1_pd(INFINITY), min_value = min_residual;
    __m256d max_residual = minus_infinity, max_value = minus_infinity, nonfinite_flag = _mm256_setzero_pd();
    for (int64_t state = start; state < stop; state += LANES) {
        BestActions best = {{{minus_infinity, minus_infinity}}, _mm256_setzero_ps()};
        int32_t n_pair_vectors = *cursor++;
        if (n_pair_vectors > 0) {
            for (; n_pair_vectors; n_pair_vectors--) {
                const int32_t* header = cursor;
                cursor += 2;
                update_best(&local, header, compute_expectations(&local, &cursor), &best);
            }
        } else {
            Lanes expectations = compute_expectations(&local, &cursor);
            _mm256_storeu_pd(local.scratch + state, expectations.half[0]);
            _mm256_storeu_pd(local.scratch + state + 4, expectations.half[1]);
            for (; n_pair_vectors; n_pair_vectors++, cursor += 2 + LANES)
                update_best(&local, cursor, gather_lanes(local.values, cursor + 2), &best);
        }
        _mm256_storeu_pd((double*)(local.policy + state), _mm256_permute4x64_pd(_mm256_castps_pd(best.actions), 0xD8));
        for (int half = 0; half < 2; half++) {
            __m256d value = best.values.half[half];
            if (has_threshold) {
                __m256d is_near_one = _mm256_cmp_pd(_mm256_andnot_pd(sign_bit, value), threshold, _CMP_GE_OQ);
                value = _mm256_blendv_pd(value, _mm256_or_pd(_mm256_and_pd(sign_bit, value), one), is_near_one);
            }
            _mm256_storeu_pd(local.out + state + 4 * half, value);
            min_value = _mm256_min_pd(min_value, value), max_value = _mm256_max_pd(max_value, value);
            if (local.has_residuals) {
                __m256d residual = value - _mm256_loadu_pd(local.values + state + 4 * half);
                min_residual = _mm256_min_pd(min_residual, residual);
                max_residual = _mm256_max_pd(max_residual, residual);
                nonfinite_flag = _mm256_or_pd(nonfinite_flag, residual - residual);
            }
        }
    }
    for (int lane = 0; lane < 4; lane++) {
        backup->min_residual = fmin(backup->min_residual, min_residual[lane]);
        backup->max_residual = fmax(backup->max_residual, max_residual[lane]);
        backup->min_value = fmin(backup->min_value, min_value[lane]);
        backup->max_value = fmax(backup->max_value, max_value[lane]);
        backup->nonfinite_flag += nonfinite_flag[lane];
    }
    backup->index_stream = cursor;
}
#else
#define has_avx2() 0
#define backup_slices(backup, start, stop) ((void)0)
#endif

#endif
