/* The inner loops of a tensor contraction. They are compiled twice, and AVX2 is selected at run time. Both versions
   do the same operations in the same order, so their results are bit-identical. contraction.pyi describes a stage. */
#ifndef SPARSEMDP_CONTRACTION_H
#define SPARSEMDP_CONTRACTION_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "intrinsics.h"

#ifdef __GNUC__
#define VECTOR_SIZE 4
#define INLINE static inline __attribute__((always_inline))
typedef double Vector __attribute__((vector_size(32), aligned(8), may_alias));
typedef int64_t VectorMask __attribute__((vector_size(32)));
#define SELECT(mask, a, b) ((Vector)(((VectorMask)(mask) & (VectorMask)(a)) | (~(VectorMask)(mask) & (VectorMask)(b))))
#define KEEP_IN_REGISTER(pointer) __asm__("" : "+r"(pointer)) /* Indexed addressing is slower. */
#define BROADCAST(x) ((Vector){x, x, x, x})
#define IS_NONZERO(bytes) ((VectorMask){(bytes)[0], (bytes)[1], (bytes)[2], (bytes)[3]} != 0)
#define GATHER(base, offsets) ((Vector){base[(offsets)[0]], base[(offsets)[1]], base[(offsets)[2]], base[(offsets)[3]]})
#else
#define VECTOR_SIZE 1
#define INLINE static inline
typedef double Vector;
#define SELECT(mask, a, b) ((mask) ? (a) : (b))
#define KEEP_IN_REGISTER(pointer) ((void)0)
#define BROADCAST(x) (x)
#define IS_NONZERO(bytes) *(bytes)
#define GATHER(base, offsets) base[*(offsets)]
#endif
#define VECTOR_AT(pointer) (*(Vector*)(pointer))
#define FULL_MASK_WORD 0x0101010101010101

enum { MAX_AXES = 64, MAX_OPERANDS = 256, MAX_WIDTH = 32, BUFFER_SIZE = 512 };
enum { BLOCK_SIZE = 16, MAX_SUMS = 12, MAX_ACTION_RANGE = 12, PREFETCH_ROWS = 3, PREFETCH_ELEMENTS = 256 };
enum { OUT, FACTOR_ROW, PANEL, FIRST_TERM }; /* The operands. */
enum { SCATTERED, CONTIGUOUS, CONSTANT };    /* The access patterns of a run of offsets. */
enum { STORE, MAXIMIZE, APPLY_POLICY };      /* The modes. */

typedef struct {
    const double* values; /* NULL for an availability mask. */
    const uint8_t* mask;
    double scale;
} Term;

typedef struct {
    int64_t n_operands, n_axes, tile_axis, width, n_lanes, n_actions, n_inner_actions;
    int64_t n_terms, n_action_terms;       /* The remaining terms do not depend on the action. */
    int has_scattered_actions;             /* Each inner action has its own factor row and panel offset. */
    int is_dense;                          /* Every row of the factor has every column. */
    int has_scattered_lanes;               /* Each lane has its own factor row and panel offset. */
    const int64_t *sizes, *strides;        /* By axis; by axis and operand. */
    const int64_t* base_offsets;           /* By operand. */
    const int64_t *lane_offsets, *action_offsets;   /* By operand, and lane or action. */
    const uint8_t *lane_patterns, *action_patterns; /* By tile and operand; by operand. */
    const int64_t *indptr, *column_offsets;         /* NULL without a factor. */
    const int32_t* indices;
    const double *probabilities, *panel;
    Term terms[MAX_OPERANDS];
    int mode;
    int64_t first_action;
    int64_t search_radius; /* If positive, MAXIMIZE visits only the actions this near the entry in `actions`. */
    double* out;
    int32_t* actions;
    const double* state_rewards; /* Added by APPLY_POLICY. */
} StageView;

/* The current row and tile. */
typedef struct {
    const int64_t *offsets, *lane_offsets;
    const uint8_t* lane_patterns;
} Cursor;

INLINE double reduce_max(const Vector* vector) {
    double lanes[VECTOR_SIZE], maximum = -INFINITY;
    VECTOR_AT(lanes) = *vector;
    for (int i = 0; i < VECTOR_SIZE; i++) maximum = float_max(lanes[i], maximum);
    return maximum;
}

INLINE void multiply_vectors(const StageView* stage, int64_t row, const double* panel, double* q, const int n_vectors) {
    Vector sums[MAX_SUMS];
    for (int v = 0; v < n_vectors; v++) sums[v] = BROADCAST(0.0);
    for (int64_t entry = stage->indptr[row], stop = stage->indptr[row + 1]; entry < stop; entry++) {
        const double* source = panel + stage->column_offsets[stage->indices[entry]];
        const double probability = stage->probabilities[entry];
        KEEP_IN_REGISTER(source);
        for (int v = 0; v < n_vectors; v++) sums[v] += probability * VECTOR_AT(source + v * VECTOR_SIZE);
    }
    for (int v = 0; v < n_vectors; v++) VECTOR_AT(q + v * VECTOR_SIZE) = sums[v];
}

/* Write the product of a factor row and `count` panel columns, rounded up to whole vectors, to q. */
INLINE void multiply_row(const StageView* stage, int64_t row, const double* panel, double* q, int64_t count) {
    for (int64_t remaining = (count + VECTOR_SIZE - 1) / VECTOR_SIZE, n_vectors; remaining; remaining -= n_vectors) {
        /* The last two passes are equally long: a short one would wait for its additions. */
        n_vectors = remaining > 2 * MAX_SUMS ? MAX_SUMS : remaining > MAX_SUMS ? remaining / 2 : remaining;
#define CASE(n) case n: multiply_vectors(stage, row, panel, q, n); break
        switch (n_vectors) { /* A constant count keeps the sums in registers. */
            CASE(1); CASE(2); CASE(3); CASE(4); CASE(5); CASE(6);
            CASE(7); CASE(8); CASE(9); CASE(10); CASE(11); CASE(12);
        }
        panel += n_vectors * VECTOR_SIZE, q += n_vectors * VECTOR_SIZE;
    }
}

INLINE void multiply_vectors_twice(
    const StageView* stage, const int64_t* entries, const double* panel, double* q, const int n_vectors
) {
    const double *first = stage->probabilities + entries[0], *second = stage->probabilities + entries[1];
    Vector first_sums[MAX_SUMS / 2], second_sums[MAX_SUMS / 2];
    for (int v = 0; v < n_vectors; v++) first_sums[v] = second_sums[v] = BROADCAST(0.0);
    for (int64_t column = 0, stop = stage->indptr[1]; column < stop; column++) {
        const double* source = panel + stage->column_offsets[column];
        KEEP_IN_REGISTER(source);
        for (int v = 0; v < n_vectors; v++) {
            const Vector values = VECTOR_AT(source + v * VECTOR_SIZE);
            first_sums[v] += first[column] * values, second_sums[v] += second[column] * values;
        }
    }
    for (int v = 0; v < n_vectors; v++)
        VECTOR_AT(q + v * VECTOR_SIZE) = first_sums[v], VECTOR_AT(q + stage->width + v * VECTOR_SIZE) = second_sums[v];
}

/* Do `multiply_row` on one tile for two rows of a dense factor, which share the loads from the panel. */
INLINE void multiply_dense_rows(const StageView* stage, int64_t row, int64_t next_row, const double* panel, double* q) {
    const int64_t entries[] = {stage->indptr[row], stage->indptr[next_row]};
    for (int64_t remaining = stage->width / VECTOR_SIZE, n_vectors; remaining; remaining -= n_vectors) {
        n_vectors = remaining > 5 ? 4 : remaining;
#define DENSE_CASE(n) case n: multiply_vectors_twice(stage, entries, panel, q, n); break
        switch (n_vectors) { DENSE_CASE(1); DENSE_CASE(2); DENSE_CASE(3); DENSE_CASE(4); DENSE_CASE(5); }
        panel += n_vectors * VECTOR_SIZE, q += n_vectors * VECTOR_SIZE;
    }
}

/* Return the product of a factor row and one panel column. */
INLINE double multiply_column(const StageView* stage, int64_t row, const double* panel) {
    double sum = 0;
    for (int64_t entry = stage->indptr[row], stop = stage->indptr[row + 1]; entry < stop; entry++)
        sum += stage->probabilities[entry] * panel[stage->column_offsets[stage->indices[entry]]];
    return sum;
}

INLINE uint64_t load_mask_word(const uint8_t* mask) {
    uint64_t word;
    memcpy(&word, mask, sizeof word);
    return word;
}

/* Add the term's entries at base + offsets[i] to q[i], or with `is_first` assign them. */
INLINE void add_term(
    const Term* term, int64_t base, const int64_t* offsets, int pattern, double* restrict q, int64_t count,
    const int is_first
) {
    int64_t i = 0;
    if (!term->values) {
        const uint8_t* restrict mask = term->mask + base;
        if (pattern == CONTIGUOUS) {
            for (mask += offsets[0]; i + 8 <= count; i += 8) { /* Masks have long runs. */
                const uint64_t word = load_mask_word(mask + i);
                if (word == FULL_MASK_WORD) continue;
                if (!word) for (int k = 0; k < 8; k++) q[i + k] = -INFINITY;
                else for (int k = 0; k < 8; k++) q[i + k] = mask[i + k] ? q[i + k] : -INFINITY;
            }
            for (; i < count; i++) q[i] = mask[i] ? q[i] : -INFINITY;
        } else if (pattern == SCATTERED || !mask[offsets[0]]) {
            for (; i < count; i++) q[i] = mask[offsets[i]] ? q[i] : -INFINITY;
        }
        return;
    }
    const double *values = term->values + base, *first = values + offsets[0], scale = term->scale;
#define ADD_VECTORS(addend) \
    for (; i + VECTOR_SIZE <= count; i += VECTOR_SIZE) \
    VECTOR_AT(q + i) = is_first ? scale * (addend) : VECTOR_AT(q + i) + scale * (addend)
    if (pattern == CONTIGUOUS) {
        for (; i + 4 * VECTOR_SIZE <= count; i += 4 * VECTOR_SIZE) { /* Unrolled, for long runs of actions. */
            if (!is_first) {
                prefetch(first + i + PREFETCH_ELEMENTS);
                prefetch(first + i + PREFETCH_ELEMENTS + 8);
            }
            for (int k = 0; k < 4 * VECTOR_SIZE; k += VECTOR_SIZE) {
                const Vector addend = scale * VECTOR_AT(first + i + k);
                if (is_first) VECTOR_AT(q + i + k) = addend;
                else VECTOR_AT(q + i + k) += addend;
            }
        }
        ADD_VECTORS(VECTOR_AT(first + i));
    } else if (pattern == CONSTANT) {
        const double value = *first;
        ADD_VECTORS(BROADCAST(value));
    } else {
        ADD_VECTORS(GATHER(values, offsets + i));
    }
    for (; i < count; i++) q[i] = is_first ? scale * values[offsets[i]] : q[i] + scale * values[offsets[i]];
}

/* Add a term to q, which holds `count` actions from `action` on, by lane. */
INLINE void add_action_term(
    const StageView* stage, Cursor cursor, int64_t term, int64_t action, int64_t count, double* q, const int is_first
) {
    const int64_t operand = FIRST_TERM + term, base = cursor.offsets[operand], width = stage->width;
    const int64_t* lanes = cursor.lane_offsets + operand * stage->n_lanes;
    const int64_t* actions = stage->action_offsets + operand * stage->n_actions + action;
    const Term copy = stage->terms[term];
    if (width == 1) {
        add_term(&copy, base, actions, stage->action_patterns[operand], q, count, is_first);
        return;
    }
    const int pattern = cursor.lane_patterns[operand];
    for (int64_t i = 0; i < count; i++)
        add_term(&copy, base + actions[i], lanes, pattern, q + i * width, width, is_first);
}

/* Write the factor's product plus the first `n_terms` terms to q. */
INLINE void compute_actions(
    const StageView* stage, Cursor cursor, int64_t n_terms, int64_t action, int64_t count, double* q
) {
    if (stage->indptr) {
        const int64_t* rows = stage->action_offsets + FACTOR_ROW * stage->n_actions + action;
        const int64_t* columns = stage->action_offsets + PANEL * stage->n_actions + action;
        const int64_t row = cursor.offsets[FACTOR_ROW], width = stage->width;
        const double* panel = stage->panel + cursor.offsets[PANEL] + cursor.lane_offsets[PANEL * stage->n_lanes];
        if (stage->has_scattered_actions && width == 1) {
            for (int64_t i = 0; i < count; i++) q[i] = multiply_column(stage, row + rows[i], panel + columns[i]);
        } else {
            const int64_t step = stage->has_scattered_actions ? 1 : count;
            int64_t i = 0;
            for (; stage->is_dense && i + 1 < count && columns[i] == columns[i + 1]; i += 2)
                multiply_dense_rows(stage, row + rows[i], row + rows[i + 1], panel + columns[i], q + i * width);
            for (; i < count; i += step)
                multiply_row(stage, row + rows[i], panel + columns[i], q + i * width, step * width);
        }
    } else {
        add_action_term(stage, cursor, 0, action, count, q, 1);
    }
    for (int64_t term = !stage->indptr; term < n_terms; term++)
        add_action_term(stage, cursor, term, action, count, q, 0);
}

INLINE void store_run(double* out, const int64_t* offsets, int pattern, const double* q, int64_t count) {
    int64_t i = 0;
    if (pattern == CONTIGUOUS) {
        double* first = out + offsets[0];
        for (; i + VECTOR_SIZE <= count; i += VECTOR_SIZE) VECTOR_AT(first + i) = VECTOR_AT(q + i);
    }
    for (; i < count; i++) out[offsets[i]] = q[i];
}

/* Update the maximum of each column of the count × width matrix q, and the first row that attains it. */
INLINE void maximize_columns(
    const double* q, int64_t count, int64_t width, double first_row, double* maxima, double* rows
) {
    for (int64_t column = 0; column < width; column += VECTOR_SIZE) {
        Vector best = VECTOR_AT(maxima + column), best_row = VECTOR_AT(rows + column), row = BROADCAST(first_row);
        for (int64_t i = 0; i < count; i++, row += 1.0) {
            const Vector candidate = VECTOR_AT(q + i * width + column);
            best_row = SELECT(candidate > best, row, best_row);
            best = SELECT(candidate > best, candidate, best);
        }
        VECTOR_AT(maxima + column) = best, VECTOR_AT(rows + column) = best_row;
    }
}

/* A run of actions whose Q is the sum of two scaled vectors, or -inf where `mask` is 0. */
typedef struct {
    const double *first, *second;
    double first_scale, second_scale;
    const uint8_t* mask; /* May be NULL. */
} Run;

/* Write BLOCK_SIZE entries of `run` from `start` on. */
INLINE void load_block(Run run, int64_t start, Vector* block) {
    for (int i = 0; i < BLOCK_SIZE; i += VECTOR_SIZE)
        block[i / VECTOR_SIZE] =
            run.first_scale * VECTOR_AT(run.first + start + i) + run.second_scale * VECTOR_AT(run.second + start + i);
    if (!run.mask) return;
    if ((load_mask_word(run.mask + start) & load_mask_word(run.mask + start + 8)) == FULL_MASK_WORD) return;
    for (int i = 0; i < BLOCK_SIZE; i += VECTOR_SIZE)
        block[i / VECTOR_SIZE] = SELECT(IS_NONZERO(run.mask + start + i), block[i / VECTOR_SIZE], BROADCAST(-INFINITY));
}

/* Update the maximum and the first action that attains it, in one pass over `count` >= BLOCK_SIZE entries. */
INLINE void maximize_run(Run run, int64_t count, double first_action, double* maximum, double* action) {
    static const double offsets[BLOCK_SIZE] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    Vector block[BLOCK_SIZE / VECTOR_SIZE], maxima = BROADCAST(-INFINITY), starts = BROADCAST(0.0);
    for (int64_t next = 0; next < count; next += BLOCK_SIZE) {
        const int64_t start = next < count - BLOCK_SIZE ? next : count - BLOCK_SIZE; /* The last block overlaps. */
        prefetch(run.second + start + PREFETCH_ELEMENTS);
        prefetch(run.second + start + PREFETCH_ELEMENTS + 8);
        load_block(run, start, block);
        Vector candidates = block[0];
        for (int i = 1; i < BLOCK_SIZE / VECTOR_SIZE; i++)
            candidates = SELECT(block[i] > candidates, block[i], candidates);
        starts = SELECT(candidates > maxima, BROADCAST((double)start), starts);
        maxima = SELECT(candidates > maxima, candidates, maxima);
    }
    const double best = reduce_max(&maxima);
    if (!(best > *maximum)) return;
    starts = SELECT(maxima == best, -starts, BROADCAST(-INFINITY));
    const double start = -reduce_max(&starts);
    load_block(run, (int64_t)start, block);
    Vector indices = BROADCAST(-INFINITY);
    for (int i = BLOCK_SIZE - VECTOR_SIZE; i >= 0; i -= VECTOR_SIZE)
        indices = SELECT(block[i / VECTOR_SIZE] == best, -VECTOR_AT(offsets + i), indices);
    *maximum = best, *action = first_action + start - reduce_max(&indices);
}

/* Return the offset of an action term's entry for `action`, in a stage without lanes. */
INLINE int64_t get_term_offset(const StageView* stage, Cursor cursor, int64_t term, int64_t action) {
    return cursor.offsets[FIRST_TERM + term] + stage->action_offsets[(FIRST_TERM + term) * stage->n_actions + action];
}

INLINE int is_contiguous_term(const StageView* stage, int64_t term, int is_mask) {
    if (term < 0 || stage->action_patterns[FIRST_TERM + term] != CONTIGUOUS) return 0;
    return is_mask == (stage->terms[term].mask != NULL);
}

/* Maximise over `count` actions of one state. The last terms, if they are contiguous, are not copied to q. */
INLINE void maximize_actions(
    const StageView* stage, Cursor cursor, int64_t action, int64_t count, double* q, double* maximum,
    double* best_action
) {
    static const double zeros[BUFFER_SIZE];
    int64_t term = stage->n_action_terms - 1;
    Run run = {q, zeros, 1, 0, NULL};
    if (count >= BLOCK_SIZE && is_contiguous_term(stage, term, 1)) {
        run.mask = stage->terms[term].mask + get_term_offset(stage, cursor, term, action);
        term--;
    }
    if (count >= BLOCK_SIZE && (term > 0 || stage->indptr) && is_contiguous_term(stage, term, 0)) {
        run.second = stage->terms[term].values + get_term_offset(stage, cursor, term, action);
        run.second_scale = stage->terms[term--].scale;
    }
    if (!stage->indptr && term == 0 && is_contiguous_term(stage, 0, 0)) {
        run.first = stage->terms[0].values + get_term_offset(stage, cursor, 0, action);
        run.first_scale = stage->terms[0].scale;
    } else {
        compute_actions(stage, cursor, term + 1, action, count, q);
    }
    if (count >= BLOCK_SIZE) {
        maximize_run(run, count, action, maximum, best_action);
        return;
    }
    double best = *maximum;
    int64_t best_index = -1;
    for (int64_t i = 0; i < count; i++) {
        const double candidate = run.first_scale * run.first[i];
        best_index = candidate > best ? i : best_index;
        best = float_max(candidate, best);
    }
    if (best_index >= 0) *maximum = best, *best_action = action + best_index;
}

INLINE void store_actions(const StageView* stage, Cursor cursor, int64_t action, int64_t count, const double* q) {
    double* out = stage->out + cursor.offsets[OUT];
    const int64_t *actions = stage->action_offsets + action, width = stage->width;
    if (width == 1) {
        store_run(out, actions, stage->action_patterns[OUT], q, count);
        return;
    }
    for (int64_t i = 0; i < count; i++)
        store_run(out + actions[i], cursor.lane_offsets, cursor.lane_patterns[OUT], q + i * width, width);
}

/* Add the terms that do not depend on the action, and merge with the maxima of earlier slices. */
INLINE void store_maxima(const StageView* stage, Cursor cursor, double* maxima, const double* best_actions) {
    const int64_t width = stage->width, *lanes = cursor.lane_offsets;
    double* out = stage->out + cursor.offsets[OUT];
    int32_t* actions = stage->actions + cursor.offsets[OUT];
    for (int64_t term = stage->n_action_terms; term < stage->n_terms; term++) {
        const int64_t operand = FIRST_TERM + term, *offsets = lanes + operand * stage->n_lanes;
        const int pattern = cursor.lane_patterns[operand];
        add_term(stage->terms + term, cursor.offsets[operand], offsets, pattern, maxima, width, 0);
    }
    if (!stage->first_action && cursor.lane_patterns[OUT] == CONTIGUOUS) {
        store_run(out, lanes, CONTIGUOUS, maxima, width);
        actions += *lanes;
        for (int64_t lane = 0; lane < width; lane++) actions[lane] = (int32_t)best_actions[lane];
        return;
    }
    for (int64_t lane = 0; lane < width; lane++) {
        if (stage->first_action && !(maxima[lane] > out[lanes[lane]])) continue;
        out[lanes[lane]] = maxima[lane];
        actions[lanes[lane]] = (int32_t)(stage->first_action + (int64_t)best_actions[lane]);
    }
}

/* Drop the actions at both ends of a run that the last action term, if it is a contiguous mask, excludes. */
INLINE void trim_unavailable_actions(const StageView* stage, Cursor cursor, int64_t* start, int64_t* stop) {
    const int64_t term = stage->n_action_terms - 1, first = *start;
    if (!is_contiguous_term(stage, term, 1)) return;
    const uint8_t* mask = stage->terms[term].mask + get_term_offset(stage, cursor, term, first);
    while (*stop - *start >= 8 && !load_mask_word(mask + (*stop - first - 8))) *stop -= 8;
    while (*stop - *start >= 8 && !load_mask_word(mask + (*start - first))) *start += 8;
}

INLINE void process_all_actions(const StageView* stage, Cursor cursor, int64_t max_count, double* q, const int mode) {
    const int64_t width = stage->width, n_terms = mode == STORE ? stage->n_terms : stage->n_action_terms;
    double maxima[MAX_WIDTH], best_actions[MAX_WIDTH];
    for (int64_t lane = 0; mode == MAXIMIZE && lane < width; lane += VECTOR_SIZE)
        VECTOR_AT(maxima + lane) = BROADCAST(-INFINITY), VECTOR_AT(best_actions + lane) = BROADCAST(0.0);
    for (int64_t start = 0; start < stage->n_actions; start += stage->n_inner_actions) {
        int64_t action = start, stop = start + stage->n_inner_actions;
        if (mode == MAXIMIZE && stage->search_radius) {
            const int64_t center = stage->actions[cursor.offsets[OUT]];
            if (action < center - stage->search_radius) action = center - stage->search_radius;
            if (stop > center + stage->search_radius) stop = center + stage->search_radius;
        } else if (mode == MAXIMIZE && width == 1) {
            trim_unavailable_actions(stage, cursor, &action, &stop);
        }
        for (int64_t count; action < stop; action += count) {
            count = stop - action < max_count ? stop - action : max_count;
            if (mode == MAXIMIZE && width == 1) {
                maximize_actions(stage, cursor, action, count, q, maxima, best_actions);
                continue;
            }
            compute_actions(stage, cursor, n_terms, action, count, q);
            if (mode == STORE) store_actions(stage, cursor, action, count, q);
            else maximize_columns(q, count, width, action, maxima, best_actions);
        }
    }
    if (mode == MAXIMIZE) store_maxima(stage, cursor, maxima, best_actions);
}

/* If the tile's states select nearby actions, compute all of those by vectors. Return whether they do. */
INLINE int try_action_range(const StageView* stage, Cursor cursor, double* q, const int is_contiguous) {
    const int64_t width = stage->width, base = cursor.offsets[OUT] + (is_contiguous ? *cursor.lane_offsets : 0);
    const int32_t* restrict actions = stage->actions + base;
    const double* restrict rewards = stage->state_rewards + base;
    double* restrict out = stage->out + base;
    int32_t low = INT32_MAX, high = 0;
#define LANE(lane) (is_contiguous ? (lane) : cursor.lane_offsets[lane])
    for (int64_t lane = 0; lane < width; lane++) {
        low = actions[LANE(lane)] < low ? actions[LANE(lane)] : low;
        high = actions[LANE(lane)] > high ? actions[LANE(lane)] : high;
    }
    const int64_t first = low - stage->first_action, last = high - stage->first_action;
    const int64_t max_range = stage->has_scattered_actions ? MAX_ACTION_RANGE / 2 : MAX_ACTION_RANGE;
    if (first < 0 || last >= (stage->has_scattered_actions ? stage->n_actions : stage->n_inner_actions)) return 0;
    if (last - first >= max_range) return 0;
    compute_actions(stage, cursor, 0, first, last - first + 1, q);
    if (low == high) {
        for (int64_t lane = 0; lane < width; lane++) out[LANE(lane)] = q[lane] + rewards[LANE(lane)];
        return 1;
    }
    for (int64_t lane = 0; lane < width; lane++)
        out[LANE(lane)] = q[(actions[LANE(lane)] - low) * width + lane] + rewards[LANE(lane)];
    return 1;
}

/* Compute only the action that `stage->actions` selects, if it belongs to this slice. Masks are ignored. */
INLINE void process_policy(const StageView* stage, Cursor cursor, double* q) {
    const int64_t width = stage->width, n_lanes = stage->n_lanes, n_actions = stage->n_actions;
    if (width > 1 && !stage->n_terms && !stage->has_scattered_lanes) {
        const int is_contiguous = cursor.lane_patterns[OUT] == CONTIGUOUS;
        if (is_contiguous ? try_action_range(stage, cursor, q, 1) : try_action_range(stage, cursor, q, 0)) return;
    }
    /* One short loop per operand, so that the cache misses of the lanes overlap. */
    const int64_t *states = cursor.lane_offsets, first_action = stage->first_action;
    const int32_t* actions = stage->actions + cursor.offsets[OUT];
#define FOR_SELECTED_LANES \
    for (int64_t lane = 0, action; lane < width; lane++) \
        if ((uint64_t)(action = actions[states[lane]] - first_action) < (uint64_t)n_actions)
#define OFFSET(operand) (states[(operand) * n_lanes + lane] + action_offsets[(operand) * n_actions + action])
    const int64_t* action_offsets = stage->action_offsets;
    const double* restrict rewards = stage->state_rewards + cursor.offsets[OUT];
    double* restrict out = stage->out + cursor.offsets[OUT];
    if (!stage->indptr && stage->n_terms == 1) {
        const double *values = stage->terms[0].values + cursor.offsets[FIRST_TERM], scale = stage->terms[0].scale;
        FOR_SELECTED_LANES out[states[lane]] = scale * values[OFFSET(FIRST_TERM)] + rewards[states[lane]];
        return;
    }
    if (stage->indptr) {
        const int64_t row = cursor.offsets[FACTOR_ROW];
        const double* panel = stage->panel + cursor.offsets[PANEL];
        if (stage->has_scattered_lanes) FOR_SELECTED_LANES {
            const int64_t entry = stage->indptr[row + OFFSET(FACTOR_ROW)];
            prefetch(stage->indices + entry);
            prefetch(stage->probabilities + entry);
        }
        FOR_SELECTED_LANES q[lane] = multiply_column(stage, row + OFFSET(FACTOR_ROW), panel + OFFSET(PANEL));
    } else {
        memset(q, 0, MAX_WIDTH * sizeof(double));
    }
    for (int64_t term = 0; term < stage->n_terms; term++) {
        if (!stage->terms[term].values) continue;
        const double *values = stage->terms[term].values + cursor.offsets[FIRST_TERM + term];
        const double scale = stage->terms[term].scale;
        FOR_SELECTED_LANES q[lane] += scale * values[OFFSET(FIRST_TERM + term)];
    }
    FOR_SELECTED_LANES out[states[lane]] = q[lane] + rewards[states[lane]];
}

/* Return the distance to the states of a later row. A short innermost loop is skipped as a whole. */
INLINE int64_t get_prefetch_distance(const StageView* stage) {
    const int64_t axis = stage->n_axes - 1, *strides = stage->strides + OUT;
    if (axis > stage->tile_axis + 1 && stage->sizes[axis] <= MAX_WIDTH) return strides[(axis - 1) * stage->n_operands];
    return PREFETCH_ROWS * strides[axis * stage->n_operands];
}

/* Consecutive rows access distant states, which the hardware does not prefetch. */
INLINE void prefetch_states(const StageView* stage, Cursor cursor, int64_t distance) {
    const int64_t state = cursor.offsets[OUT] + *cursor.lane_offsets + distance;
    for (int64_t lane = 0; lane < stage->width + 7; lane += 8) {
        prefetch(stage->out + state + lane);
        if (stage->mode != STORE) prefetch(stage->actions + state + lane);
        if (stage->mode == APPLY_POLICY) prefetch(stage->state_rewards + state + lane);
    }
}

/* The loops may interleave many runs of consecutive factor rows. Prefetch the next row of this run. */
INLINE void prefetch_next_row(const StageView* stage, Cursor cursor) {
    const int64_t* row = stage->indptr + cursor.offsets[FACTOR_ROW];
    prefetch(row + 8);
    for (int64_t entry = row[1] + 8; entry < row[1] + 40; entry += 16) {
        prefetch(stage->indices + entry);
        prefetch(stage->probabilities + entry);
        prefetch(stage->probabilities + entry + 8);
    }
}

/* Process the index tuples of the axes from `start` to `stop`, in C order. */
INLINE void process_range(const StageView* stage, int64_t start, int64_t stop) {
    const int64_t n_operands = stage->n_operands, max_count = BUFFER_SIZE / stage->width;
    const int64_t prefetch_distance = get_prefetch_distance(stage);
    int64_t index[MAX_AXES], offsets[MAX_OPERANDS], remainder = start;
    double buffer[BUFFER_SIZE + MAX_WIDTH + 8];
    double* q = buffer + (-(uintptr_t)buffer & 63) / sizeof(double); /* Aligned to a cache line. */
    memcpy(offsets, stage->base_offsets, n_operands * sizeof(int64_t));
    for (int64_t axis = stage->n_axes - 1; axis >= 0; remainder /= stage->sizes[axis--]) {
        index[axis] = remainder % stage->sizes[axis];
        for (int64_t i = 0; i < n_operands; i++) offsets[i] += index[axis] * stage->strides[axis * n_operands + i];
    }
    for (; start < stop; start++) {
        const int64_t tile = index[stage->tile_axis];
        const Cursor cursor = {
            offsets, stage->lane_offsets + tile * stage->width, stage->lane_patterns + tile * n_operands
        };
        if (stage->indptr && !stage->has_scattered_lanes) prefetch_next_row(stage, cursor);
        if (stage->width > 1) prefetch_states(stage, cursor, prefetch_distance);
        if (stage->mode == STORE) process_all_actions(stage, cursor, max_count, q, STORE);
        else if (stage->mode == MAXIMIZE) process_all_actions(stage, cursor, max_count, q, MAXIMIZE);
        else process_policy(stage, cursor, q);
        for (int64_t axis = stage->n_axes - 1; axis >= 0; axis--) {
            const int64_t step = index[axis] + 1 < stage->sizes[axis] ? 1 : -index[axis];
            for (int64_t i = 0; i < n_operands; i++) offsets[i] += step * stage->strides[axis * n_operands + i];
            index[axis] += step;
            if (step == 1) break;
        }
    }
}

#if defined(__x86_64__) && defined(__GNUC__)
__attribute__((target("avx2"))) static void process_range_avx2(const StageView* stage, int64_t start, int64_t stop) {
    process_range(stage, start, stop);
}
#define has_avx2() __builtin_cpu_supports("avx2")
#else
#define process_range_avx2 process_range
#define has_avx2() 0
#endif

static void run_stage_range(const StageView* stage, int64_t start, int64_t stop) {
    if (has_avx2()) process_range_avx2(stage, start, stop);
    else process_range(stage, start, stop);
}

#endif
