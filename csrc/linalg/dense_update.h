/* The register-blocked update of a frontal matrix, with AVX2 selected at run time, and control of underflow. */
#ifndef SPARSEMDP_DENSE_UPDATE_H
#define SPARSEMDP_DENSE_UPDATE_H

#include <stdint.h>

/* c += a·b, for row-major blocks with one stride. n_rows and n_columns are multiples of 4. */
#define PRODUCT_PARAMETERS \
    double *c, const double *a, const double *b, int64_t stride, int64_t n_rows, int64_t n_columns, int64_t depth

static inline void add_product_portable(PRODUCT_PARAMETERS) {
    for (int64_t row = 0; row < n_rows; row += 4)
        for (int64_t column = 0; column < n_columns; column += 4) {
            double sums[4][4] = {{0}};
            for (int64_t k = 0; k < depth; k++)
                for (int i = 0; i < 4; i++)
                    for (int j = 0; j < 4; j++) sums[i][j] += a[(row + i) * stride + k] * b[k * stride + column + j];
            for (int i = 0; i < 4; i++)
                for (int j = 0; j < 4; j++) c[(row + i) * stride + column + j] += sums[i][j];
        }
}

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define FMA __attribute__((target("avx2,fma")))

/* Update 4 rows by n_vectors vectors, which stay in registers. */
FMA __attribute__((always_inline)) static inline void add_tile_product(
    double* c, const double* a, const double* b, int64_t stride, int64_t depth, const int n_vectors
) {
    __m256d sums[4][3];
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < n_vectors; j++) sums[i][j] = _mm256_setzero_pd();
    for (int64_t k = 0; k < depth; k++, b += stride)
        for (int i = 0; i < 4; i++) {
            const __m256d multiplier = _mm256_set1_pd(a[i * stride + k]);
            for (int j = 0; j < n_vectors; j++)
                sums[i][j] = _mm256_fmadd_pd(multiplier, _mm256_loadu_pd(b + 4 * j), sums[i][j]);
        }
    for (int i = 0; i < 4; i++, c += stride)
        for (int j = 0; j < n_vectors; j++)
            _mm256_storeu_pd(c + 4 * j, _mm256_add_pd(sums[i][j], _mm256_loadu_pd(c + 4 * j)));
}

FMA static inline void add_product_fma(PRODUCT_PARAMETERS) {
    for (int64_t row = 0; row < n_rows; row += 4, a += 4 * stride, c += 4 * stride) {
        int64_t column = 0;
        for (; column + 12 <= n_columns; column += 12) add_tile_product(c + column, a, b + column, stride, depth, 3);
        if (n_columns - column == 8) add_tile_product(c + column, a, b + column, stride, depth, 2);
        if (n_columns - column == 4) add_tile_product(c + column, a, b + column, stride, depth, 1);
    }
}

#define has_fma() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#define add_product(...) (has_fma() ? add_product_fma(__VA_ARGS__) : add_product_portable(__VA_ARGS__))

/* Many x86 processors take a hundred times longer for a subnormal result. Returns the previous mode of this thread. */
static inline unsigned enable_flush_to_zero(void) {
    const unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | _MM_FLUSH_ZERO_ON);
    return mode;
}
#define restore_float_mode(mode) _mm_setcsr(mode)
#else
#define add_product add_product_portable
#define enable_flush_to_zero() 0u
#define restore_float_mode(mode) ((void)(mode))
#endif

#endif
