"""The bound on a gain that is the same in every state, rounding included. docs/proofs.md derives it.

For any h, the gain of every state, both optimal and under the greedy policy, lies between the extremes of Th − h.
"""

from typing import NamedTuple

from sparsemdp.bounds.discounted import DEFAULT_ABSOLUTE_TOLERANCE, bound_backup_error, compute_default_tolerance
from sparsemdp.operators.bellman import ResidualStats
from sparsemdp.runtime.floats import EPS, ROUND_UP


class GainBound(NamedTuple):
    """Every state's gain lies within `total` of `gain`."""

    gain: float
    span_error: float  # More iterations would reduce this part.
    rounding_error: float

    @property
    def total(self) -> float:
        return (self.span_error + self.rounding_error) * ROUND_UP

    @property
    def is_rounding_limited(self) -> bool:
        return self.span_error <= self.rounding_error

    def compute_default_tolerance(self) -> float:
        """A gain that may be 0 has no relative accuracy, so the rounding error then sets the tolerance."""
        if (min_abs_gain := abs(self.gain) - self.span_error) > 0:
            return compute_default_tolerance(min_abs_gain, 0.0)
        return min(DEFAULT_ABSOLUTE_TOLERANCE, 3 * self.rounding_error)


def compute_gain_bound(stats: ResidualStats, max_row_nnz: int, reward_error: float) -> GainBound:
    """Prove a bound from one undiscounted backup, in which each reward errs by at most `reward_error`."""
    max_residual = stats.max_abs_residual
    backup_error = bound_backup_error(max_row_nnz, stats.max_abs_value + max_residual, stats.max_abs_value)
    gain = stats.min_residual / 2 + stats.max_residual / 2
    return GainBound(gain, stats.span / 2, backup_error + reward_error + 4 * EPS * max_residual)
