"""Reduce rewards by transition to expected rewards by pair, without losing digits to cancellation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sparsemdp._kernels.expected_rewards import estimate_expected_rewards, refine_expected_rewards
from sparsemdp.model.construction.source import RawCSR, RowSource
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.floats import EPS


class TransitionRewards(NamedTuple):
    """One reward for each entry of a transition matrix."""

    rewards: Float64Array
    input_epsilon: float = EPS  # Machine epsilon of the dtypes that the user supplied.

    def estimate_means(self, matrix: RawCSR) -> Float64Array:
        """Return each row's mean in float64 arithmetic, which is exact where it is constant, infinite or NaN."""
        means = arrays.allocate_float64(matrix.shape[0])
        estimate_expected_rewards(matrix.indptr.astype(np.int64, copy=False), matrix.data, self.rewards, means)
        return means

    def refine_means(
        self, means: Float64Array, csr: GroupedCSR, source: RowSource, threads: int
    ) -> Float64Array | None:
        """Round the finite `means` correctly, in place. Return the remainders, or None if all are zero."""
        remainders = arrays.allocate_float64(len(means))
        refine_expected_rewards(csr, source, self.rewards, self.input_epsilon, means, remainders, threads)
        return remainders if remainders.any() else None


def find_input_epsilon(*inputs: Any) -> float:
    """Return the machine epsilon of the least precise array among the inputs; a list counts as its first item."""
    items = [item for argument in inputs for item in (argument[:1] if isinstance(argument, Sequence) else [argument])]
    dtypes = [getattr(item, "dtype", None) for item in items]
    epsilons = [float(np.finfo(dtype).eps) for dtype in dtypes if isinstance(dtype, np.dtype) and dtype.kind == "f"]
    return max([EPS, *epsilons])
