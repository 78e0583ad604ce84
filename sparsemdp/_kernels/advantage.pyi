from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array

RENORMALIZATION_INTERVAL: int  # Terms between two renormalisations of a double-double sum.

def compute_advantages(
    csr: GroupedCSR,
    rewards: Float64Array,
    reward_remainders: Float64Array | None,
    discount: float,
    values: Float64Array,
    out: Float64Array,
    threads: int,
) -> None:
    """Write r + γ·Σp·V/Σp − V for every pair, summed in double-double and rounded once."""
