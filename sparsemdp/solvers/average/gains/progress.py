"""Detection of the components on which policy iteration has stopped making progress."""

import numpy as np

from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask
from sparsemdp.runtime.tuning import get_tuning

_UNCHANGED_POLICY_WEIGHT = 8  # An iteration that switches no action counts as this many rounding-limited ones.


class ProgressMonitor:
    """Counts for each component the iterations since its residual span last halved."""

    def __init__(self, sizes: Int64Array) -> None:
        self._sizes, self._best_spans = sizes, np.full(len(sizes), np.inf)
        self.stall_counts, self._rounding_limited_counts = np.zeros((2, len(sizes)), np.int64)

    @property
    def has_stagnated(self) -> Mask:
        # A policy change can take as many iterations to propagate as there are states.
        max_count = get_tuning().max_rounding_limited_iterations
        return np.asarray((self._rounding_limited_counts >= max_count) | (self.stall_counts > max_count + self._sizes))

    def update(self, is_active: Mask, spans: Float64Array, is_limited: Mask, *, has_switched: bool) -> None:
        """`is_limited` marks the spans that the precision of float64 may explain."""
        is_stalled = is_active & ~(spans < self._best_spans / 2)
        weights = is_limited if has_switched else _UNCHANGED_POLICY_WEIGHT
        self._best_spans = np.where(is_stalled, self._best_spans, spans)
        self.stall_counts = is_stalled * (self.stall_counts + 1)
        self._rounding_limited_counts = is_stalled * (self._rounding_limited_counts + weights)

    def reset(self) -> None:
        """Forget all stalls, and count the next iteration as progress."""
        self._best_spans.fill(np.inf)
        self.stall_counts.fill(0)
        self._rounding_limited_counts.fill(0)
