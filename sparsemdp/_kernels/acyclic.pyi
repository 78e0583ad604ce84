import numpy as np
from numpy.typing import NDArray

from sparsemdp.model.csr import GroupedCSR
from sparsemdp.reductions.shortest_path import ValueEstimates
from sparsemdp.runtime.arrays import Int32Array, Mask

FRAME_BYTES: int

def classify_acyclic_states(
    csr: GroupedCSR,
    goal: Mask,
    terminal_mask: Mask,
    minimize: bool,
    estimates: ValueEstimates,
    unresolved_mask: Mask,
    order: Int32Array,
    frames: NDArray[np.uint8],
) -> int:
    """Write the values and pairs of the states of probability 0 or 1, and the other states in topological order.

    Return the number of the latter, or -1 at the first cycle that is not a self-loop; the values are then unchanged.
    `estimates` must hold each state's first pair, and `frames` FRAME_BYTES per state.
    """
