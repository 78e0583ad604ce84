from sparsemdp.model.dense_rows import StoredRows
from sparsemdp.runtime.arrays import Float64Array, Int64Array

def validate_rows(rows: StoredRows, rewards: Float64Array, pairs: Int64Array | None, threads: int) -> bool:
    """Return whether `pairs` have finite rewards and well-formed rows that are distributions up to rounding.

    None selects every pair whose reward is not -inf. The computed sum of L entries must be within (10 + √L)·ε of 1.
    On success, `rows.max_row_nnz` is a length for which the rounding bounds hold; docs/proofs.md derives it.
    """
