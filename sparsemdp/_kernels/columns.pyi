from sparsemdp.runtime.arrays import Int32Array

def mark_columns(indices: Int32Array, is_used: Int32Array) -> None:
    """Write 1 to `is_used` at each of the indices, on one thread."""

def remap_columns(indices: Int32Array, column_map: Int32Array, threads: int) -> None:
    """Replace each index by its entry in `column_map`."""
