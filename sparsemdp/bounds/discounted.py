"""Error bounds for a discount below 1, rounding included. The manual's appendix derives them.

With d = TV − V, both V* and the greedy policy's values lie in TV + γ/(1 − γ)·[min d, max d] (MacQueen, Porteus).
"""

import math
from typing import NamedTuple

import numpy as np

from sparsemdp._kernels.advantage import RENORMALIZATION_INTERVAL
from sparsemdp.model.transitions import Transitions
from sparsemdp.operators.bellman import ResidualStats
from sparsemdp.runtime.arrays import Float64Array, Mask
from sparsemdp.runtime.floats import EPS, ROUND_UP, TINY

DEFAULT_ABSOLUTE_TOLERANCE = 1e-6
DEFAULT_RELATIVE_TOLERANCE = 1e-8


class SpanBound(NamedTuple):
    """The exact values lie within `total` of origin + TV + `shift`."""

    shift: float
    span_error: float  # More iterations would reduce this part.
    rounding_error: float  # Only a new origin would reduce this part.
    irreducible_error: float  # From the advantages over the origin, and from rounding the result.
    magnitude: float  # At least the largest |TV + shift|.

    @property
    def total(self) -> float:
        return (self.span_error + self.rounding_error + self.irreducible_error) * ROUND_UP

    @property
    def is_rounding_limited(self) -> bool:
        return self.span_error <= self.rounding_error + self.irreducible_error


class OriginStats(NamedTuple):
    """What a bound depends on if the rewards are advantages over an origin."""

    magnitude: float = 0.0
    reward_error: float = 0.0  # Beyond one rounding of each reward.


def compute_span_bound(
    stats: ResidualStats, discount: float, max_row_nnz: int, origin: OriginStats, *, is_swept: bool = False
) -> SpanBound:
    """Prove a bound from one backup, or from one Gauss-Seidel sweep, whose residual interval must also contain 0."""
    low, high = stats.min_residual, stats.max_residual
    if is_swept:
        low, high = min(low, 0.0), max(high, 0.0)
    if not math.isfinite(high - low):
        return SpanBound(0.0, math.inf, math.inf, math.inf, math.inf)
    horizon = 1 / (1 - discount)
    max_value, max_residual = stats.max_abs_value, max(high, -low)
    shift = discount * horizon * (low / 2 + high / 2)
    magnitude = max(stats.max_value + shift, -(stats.min_value + shift))
    backup_error = bound_backup_error(max_row_nnz, discount * (max_value + max_residual), max_value)
    rounding_error = horizon * (backup_error + 4 * EPS * max_residual)
    irreducible_error = horizon * origin.reward_error + EPS * (magnitude + origin.magnitude)
    return SpanBound(shift, discount * horizon * (high - low) / 2, rounding_error, irreducible_error, magnitude)


def bound_backup_error(max_row_nnz: int, max_input: float, max_output: float) -> float:
    """Bound the error of a computed backup, given bounds on |γ·V| and on the computed |TV|."""
    return (2 * max_row_nnz + 3) * EPS * max_input + 2 * EPS * max_output + (TINY if max_input or max_output else 0.0)


def update_cumulative_span(
    cumulative_span: float, min_change: float, max_change: float, stats: ResidualStats, max_row_nnz: int
) -> float:
    """Add the most that one pair can gain on another when the values change by `min_change` to `max_change`.

    A pair whose computed gap exceeds the span accumulated since then is still greedy, rounding included. `stats` are
    those of the last backup.
    """
    max_value = stats.max_abs_value
    gap_error = 2 * bound_backup_error(max_row_nnz, max_value + stats.max_abs_residual, max_value)
    span = max_change - min_change
    return (cumulative_span + span + 2 * EPS * max(max_change, -min_change) + gap_error) * ROUND_UP


def bound_advantage_error(max_row_nnz: int, magnitude: float) -> float:
    """Bound the error of `compute_advantages` for values up to `magnitude`, beyond the last rounding."""
    rounding_count = 8 * (max_row_nnz + 3)
    max_tail = (min(max_row_nnz, RENORMALIZATION_INTERVAL) + 3) * EPS
    return rounding_count * EPS * max_tail * magnitude + (TINY if magnitude else 0.0)


def bound_averaging_error(max_action_count: int, mean_magnitude: float) -> float:
    """Bound the error of a stochastic policy's mean reward, given the largest mean of |reward|."""
    return (max_action_count + 2) * EPS * mean_magnitude + (TINY if mean_magnitude else 0.0)


def bound_shift_error(discount: float, max_row_nnz: int, origin: OriginStats, scale: float) -> float:
    """Bound the error of treating the advantages over an origin as exact rewards, if their values are up to `scale`."""
    reward_error = origin.reward_error + bound_backup_error(max_row_nnz, scale, scale)
    return (reward_error / (1 - discount) + EPS * scale) * ROUND_UP


def compute_min_tolerance(scale: float, discount: float, max_row_nnz: int, reward_error: float = 0.0) -> float:
    """Return a bound that float64 can always prove for values up to `scale`."""
    return 4 * (EPS * scale + (bound_advantage_error(max_row_nnz, scale) + reward_error + 2 * TINY) / (1 - discount))


def compute_default_tolerance(scale: float, min_tolerance: float) -> float:
    return max(min_tolerance, min(DEFAULT_ABSOLUTE_TOLERANCE, DEFAULT_RELATIVE_TOLERANCE * scale))


def find_possibly_optimal_pairs(
    transitions: Transitions, q_values: Float64Array, error_bound: float, magnitude: float
) -> Mask:
    """Mark the pairs that may be optimal, given Q computed from values up to `magnitude` with this `error_bound`."""
    state_indptr = transitions.state_indptr
    max_q = np.fmax.reduceat(q_values, state_indptr[:-1])
    backup_error = bound_backup_error(transitions.max_row_nnz, magnitude, magnitude + error_bound)
    margin = 2 * (error_bound + backup_error) * ROUND_UP
    with np.errstate(invalid="ignore"):  # inf − inf, where the bound is infinite too, eliminates nothing.
        thresholds = max_q - margin - 4 * EPS * np.abs(np.where(np.isinf(max_q), 0, max_q))
        return ~(q_values < np.repeat(thresholds, np.diff(state_indptr)))
