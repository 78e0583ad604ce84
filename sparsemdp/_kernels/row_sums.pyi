from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array

def sum_rows(indptr: Int32Array | Int64Array, data: Float64Array, sums: Float64Array, threads: int) -> None:
    """Write each row's sum to `sums`, or NaN where `indptr` is invalid."""
