from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array

def accumulate_outcomes(
    columns: Int64Array,
    weights: Float64Array,
    accumulator: Float64Array,
    row_lengths: Int64Array,
    indices: Int32Array,
    data: Float64Array,
) -> int:
    """Sum each row's weights by column into CSR entries, of which long rows may be unsorted. Return the entry count.

    `accumulator` has one zero per column, before and after the call.
    """

def average_outcomes(values: Float64Array, weights: Float64Array, out: Float64Array) -> None:
    """Write each row's weighted mean: NaN if a value of positive weight is not finite, 0 if rounding explains it."""
