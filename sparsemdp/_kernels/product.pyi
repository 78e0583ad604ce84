import numpy as np
from numpy.typing import NDArray

from sparsemdp.runtime.arrays import Float64Array, Int64Array

def list_available_pairs(
    reward_table: Float64Array,
    available: NDArray[np.uint8],
    states: Int64Array,
    actions: Int64Array,
    rows: Int64Array,
    rewards: Float64Array,
) -> tuple[int, frozenset[float]]:
    """List the available pairs whose reward is not infinite. Return their count and the infinite rewards that occur.

    Both tables are (S, A), with any strides. The four vectors need a capacity of one more than the available pairs.
    """
