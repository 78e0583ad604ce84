from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array, Int64Array

class Float32SlicedEll:
    """The transition matrix of one policy in float32, in sliced ELLPACK format."""

    def __init__(
        self, csr: GroupedCSR, discount: float, allocate: Callable[[int], Float64Array], threads: int
    ) -> None: ...
    def load_policy(self, policy_pairs: Int64Array) -> None: ...
    def apply_richardson_step(
        self, shift: float, scale: float, residual: NDArray[np.float32], out: NDArray[np.float32], values: Float64Array
    ) -> tuple[float, float]:
        """Add scale·(residual − shift) to `values`, write γ·P·(residual − shift), and return its min and max."""
