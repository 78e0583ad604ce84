from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array, Mask

def clear_nonuniform_pairs(
    csr: GroupedCSR, labels: Float64Array, row_labels: Float64Array, pair_mask: Mask
) -> None: ...
