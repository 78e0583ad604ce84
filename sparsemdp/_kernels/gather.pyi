from collections.abc import Callable

from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array

def gather_rows(
    csr: GroupedCSR,
    pairs: Int64Array,
    column_map: Int32Array | None,
    allocate: Callable[[int, int], tuple[Int64Array, Int32Array, Float64Array]],
    threads: int,
) -> tuple[Int64Array, Int32Array, Float64Array]:
    """Return the CSR arrays of the pairs' rows, with column j remapped to `column_map[j]`."""

def combine_rows(
    csr: GroupedCSR,
    pairs: Int64Array,
    group_indptr: Int64Array,
    weights: Float64Array,
    column_map: Int32Array | None,
    entry_of_column: Int64Array,
    allocate: Callable[[int, int], tuple[Int64Array, Int32Array, Float64Array]],
) -> tuple[Int64Array, Int32Array, Float64Array]:
    """Return the CSR arrays of each group's weighted sum of rows. `entry_of_column` is scratch, one per column."""

def list_pairs(
    state_indptr: Int64Array, states: Int32Array, new_state_indptr: Int64Array, allocate: Callable[[int], Int64Array]
) -> Int64Array:
    """Return all pairs of the states, in that order, and write their offsets to `new_state_indptr`."""
