"""The pairs that stay within a class of equally labelled states."""

from sparsemdp._kernels.uniform_rows import clear_nonuniform_pairs
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Mask


def find_uniform_pairs(csr: GroupedCSR, enabled_pairs: Mask, state_labels: Float64Array) -> Mask:
    """Mark the enabled pairs whose successors all have the same label as their state. NaN equals no label."""
    uniform_pairs = enabled_pairs.copy()
    row_labels = arrays.allocate_float64(csr.n_rows if csr.is_deduplicated else 0)
    clear_nonuniform_pairs(csr, state_labels, row_labels, uniform_pairs)
    return uniform_pairs
