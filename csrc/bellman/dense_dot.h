/* Dot products of contiguous rows with a vector. AVX2 is selected at run time, and all versions give the same bits. */
#ifndef SPARSEMDP_DENSE_DOT_H
#define SPARSEMDP_DENSE_DOT_H

#include <stdint.h>

/* Each term passes through at most length / 8 + 6 roundings. */
static inline double compute_dense_dot_portable(const double* row, const double* x, int64_t length) {
    double sums[8] = {0}, tail = 0;
    int64_t k = 0;
    for (; k + 8 <= length; k += 8)
        for (int lane = 0; lane < 8; lane++) sums[lane] += row[k + lane] * x[k + lane];
    for (int lane = 0; lane < 4; lane++) sums[lane] += sums[lane + 4];
    for (; k + 4 <= length; k += 4)
        for (int lane = 0; lane < 4; lane++) sums[lane] += row[k + lane] * x[k + lane];
    for (; k < length; k++) tail += row[k] * x[k];
    return ((sums[0] + sums[2]) + (sums[1] + sums[3])) + tail;
}

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define AVX2 __attribute__((target("avx2")))
#define MULTIPLY(stream, k) (_mm256_loadu_pd(rows + (stream) * spacing * length + (k)) * _mm256_loadu_pd(x + (k)))

/* Evaluate n_streams rows, each `spacing` rows after the last, and write the results with the same spacing. */
AVX2 __attribute__((always_inline)) static inline void multiply_streams(
    const double* rows, const double* x, int64_t length, double* out, int64_t spacing, const int n_streams
) {
    const int64_t vector_stop = length & -8;
    __m256d sums[4][2];
    for (int i = 0; i < n_streams; i++) sums[i][0] = sums[i][1] = _mm256_setzero_pd();
    for (int64_t k = 0; k < vector_stop; k += 8)
        for (int i = 0; i < n_streams; i++) sums[i][0] += MULTIPLY(i, k), sums[i][1] += MULTIPLY(i, k + 4);
    for (int i = 0; i < n_streams; i++) {
        __m256d sum = sums[i][0] + sums[i][1];
        double tail = 0;
        if (length & 4) sum += MULTIPLY(i, vector_stop);
        for (int64_t k = 0; k < (length & 3); k++)
            tail += rows[i * spacing * length + (length & -4) + k] * x[(length & -4) + k];
        const __m128d half = _mm256_castpd256_pd128(sum) + _mm256_extractf128_pd(sum, 1);
        out[i * spacing] = (half[0] + half[1]) + tail;
    }
}

AVX2 static double compute_dense_dot_avx2(const double* row, const double* x, int64_t length) {
    double dot;
    multiply_streams(row, x, length, &dot, 0, 1);
    return dot;
}

/* Four distant streams read main memory a third faster than one. */
AVX2 static int64_t multiply_quarters(const double* rows, const double* x, int64_t length, double* out, int64_t count) {
    for (int64_t row = 0; row < count / 4; row++)
        multiply_streams(rows + row * length, x, length, out + row, count / 4, 4);
    return count & -4;
}

#undef MULTIPLY
#define compute_dense_dot(...) \
    (__builtin_cpu_supports("avx2") ? compute_dense_dot_avx2(__VA_ARGS__) : compute_dense_dot_portable(__VA_ARGS__))
#define multiply_leading_rows(...) (__builtin_cpu_supports("avx2") ? multiply_quarters(__VA_ARGS__) : 0)
#else
#define compute_dense_dot compute_dense_dot_portable
#define multiply_leading_rows(...) 0
#endif

/* Write the dot product of each of n adjacent rows. */
static inline void multiply_dense_rows(const double* rows, const double* x, int64_t length, double* out, int64_t n) {
    for (int64_t row = multiply_leading_rows(rows, x, length, out, n); row < n; row++)
        out[row] = compute_dense_dot(rows + row * length, x, length);
}

#endif
