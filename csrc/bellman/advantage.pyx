"""The advantage r + γ·E[V] − V of every pair in double-double arithmetic, for bounds that rounding would dominate."""

from csr cimport GroupedCSRView, get_row_index, i64, view_grouped_csr
from double_double cimport DoubleDouble, add_product, add_term, renormalize_sum
from parallel cimport count_blocks, parallel_for

cdef enum:
    # Terms between two renormalisations, without which the rounding error of the low part grows with the row length.
    TERMS_PER_RENORMALIZATION = 64

RENORMALIZATION_INTERVAL = TERMS_PER_RENORMALIZATION


cdef DoubleDouble _compute_expectation(const GroupedCSRView* matrix, i64 row, const double* values) noexcept nogil:
    """Return Σ p·V / Σ p."""
    cdef:
        DoubleDouble total = DoubleDouble(0, 0), row_sum_minus_one = DoubleDouble(-1, 0)
        i64 k
        double row_sum_error
    for k in range(matrix.indptr[row], matrix.indptr[row + 1]):
        add_product(&total, matrix.data[k], values[matrix.indices[k]])
        add_term(&row_sum_minus_one, matrix.data[k])
        if (k - matrix.indptr[row]) % TERMS_PER_RENORMALIZATION == TERMS_PER_RENORMALIZATION - 1:
            renormalize_sum(&total)
            renormalize_sum(&row_sum_minus_one)
    row_sum_error = row_sum_minus_one.high + row_sum_minus_one.low
    total.low -= (total.high + total.low) * (row_sum_error / (1 + row_sum_error))
    return total


cdef struct AdvantageContext:
    GroupedCSRView matrix
    const double* rewards
    const double* reward_remainders  # May be NULL.
    double discount
    const double* values
    DoubleDouble* row_expectations  # NULL unless rows are deduplicated.
    double* out


cdef void _write_row_expectations(void* raw_context, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        AdvantageContext* context = <AdvantageContext*>raw_context
        i64 row
    for row in range(start, stop):
        context.row_expectations[row] = _compute_expectation(&context.matrix, row, context.values)


cdef void _write_advantages(void* raw_context, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        AdvantageContext context = (<AdvantageContext*>raw_context)[0]
        i64 state, pair
        DoubleDouble expectation, advantage
    for state in range(start, stop):
        for pair in range(context.matrix.state_indptr[state], context.matrix.state_indptr[state + 1]):
            if context.row_expectations == NULL:
                expectation = _compute_expectation(&context.matrix, pair, context.values)
            else:
                expectation = context.row_expectations[get_row_index(&context.matrix, pair)]
            advantage = DoubleDouble(-context.values[state], context.discount * expectation.low)
            add_product(&advantage, context.discount, expectation.high)
            add_term(&advantage, context.rewards[pair])
            if context.reward_remainders != NULL:
                advantage.low += context.reward_remainders[pair]
            context.out[pair] = advantage.high + advantage.low


def compute_advantages(
    csr, const double[::1] rewards, const double[::1] reward_remainders, double discount, const double[::1] values,
    double[::1] out, int threads,
):
    cdef:
        GroupedCSRView matrix = view_grouped_csr(csr)
        AdvantageContext context = AdvantageContext(matrix, &rewards[0], NULL, discount, &values[0], NULL, &out[0])
        i64 row_work = 4 * matrix.n_entries, pair_work = 4 * matrix.n_pairs
        bytearray row_buffer
    if reward_remainders is not None:
        context.reward_remainders = &reward_remainders[0]
    if matrix.row_of_pair != NULL:
        row_buffer = bytearray(matrix.n_rows * sizeof(DoubleDouble))
        context.row_expectations = <DoubleDouble*><char*>row_buffer
        parallel_for(_write_row_expectations, &context, matrix.n_rows, count_blocks(matrix.n_rows, row_work), threads)
        row_work = 0
    parallel_for(
        _write_advantages, &context, matrix.n_states, count_blocks(matrix.n_states, row_work + pair_work), threads
    )
