from sparsemdp.runtime.arrays import Int32Array, Int64Array, Mask

def fill_pair_states(state_indptr: Int64Array, out: Int32Array) -> None:
    """Write the state of each pair. Every state must have one."""

def transpose_pattern(
    indptr: Int64Array, indices: Int32Array, out_indptr: Int64Array, out_indices: Int32Array, scratch: Mask
) -> None:
    """Transpose a CSR pattern without empty rows by a counting sort. `scratch` is per entry."""
