"""Error bounds for backward induction, rounding included. docs/proofs.md derives them.

A backup is non-expansive in the maximum norm, so the errors of the steps add up. The same sum bounds the distance to
the value of the policy, because each computed value is the computed Q-value of the selected action.
"""

import math
from typing import NamedTuple

import numpy as np

from sparsemdp.bounds.discounted import bound_backup_error
from sparsemdp.operators.bellman import ResidualStats
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.floats import EPS, ROUND_UP, TINY

# A discounted extrapolation may shrink a value by at most this factor, which loses 10 bits to cancellation.
_MAX_CANCELLATION_FACTOR = 2**10


class Accuracy(NamedTuple):
    """The error of each value v is at most `bound`, and apart from underflow at most `relative`·|v| + `absolute`."""

    bound: float
    relative: float
    absolute: float

    def compute_margins(self, values: Float64Array, min_abs_product: float) -> Float64Array:
        """Return an error bound per value, inflated to cover the rounding of value ± margin.

        `min_abs_product` is a lower bound on the magnitude of every nonzero product in the backups.
        """
        magnitudes = np.abs(values)
        underflow_error = 0.0 if min_abs_product >= 2 * TINY else TINY / 2
        margins = np.minimum(self.relative * magnitudes + (self.absolute + underflow_error), self.bound)
        return margins * (1 + 4 * EPS) + EPS * magnitudes * (margins > 0)

    def is_within_tolerance(self, rtol: float) -> bool:
        """Return whether every margin is at most TINY + `rtol`·|v|."""
        return not self.bound or (not self.absolute and self.relative + 2 * EPS <= rtol)


class Extrapolation(NamedTuple):
    """The next k steps add (`increment` ± `error`)·(1 + γ + … + γ^(k−1)) to every value."""

    increment: float
    error: float


def bound_unit_expectation_error(max_row_nnz: int) -> float:
    """Bound how far below 1 the computed expectation of an all-ones vector can be."""
    return (2 * max_row_nnz + 3) * EPS


def sum_geometric_series(discount: float, n_terms: Float64Array | float) -> Float64Array:
    """Return 1 + γ + … + γ^(k − 1) for each k ≥ 1 in `n_terms`, with a relative error of at most 4·EPS."""
    if discount in (0, 1):
        return np.asarray(n_terms) if discount else np.ones_like(n_terms)
    return -np.expm1(n_terms * math.log(discount)) / (1 - discount)


class ErrorAccumulator:
    """Accumulates the rounding errors of the backups, and bounds the error of extrapolating the remaining steps."""

    def __init__(
        self,
        discount: float,
        max_row_nnz: int,
        max_abs_terminal: float,
        *,
        is_probability: bool,
        reward_error: float = 0.0,
        max_varying_reward: float | None = None,
    ) -> None:
        """With `is_probability`, each backup rounds values within `bound_unit_expectation_error` of 1 to 1.

        `reward_error` bounds the error of each reward. `max_varying_reward` bounds |reward| if the operator varies with
        time, so that the last residual does not predict the next.
        """
        self._reward_error, self._max_varying_reward = reward_error, max_varying_reward
        self._discount = discount
        self._max_row_nnz = max_row_nnz
        self._round_to_one_error = bound_unit_expectation_error(max_row_nnz) if is_probability else 0.0
        self._last_stats = ResidualStats(-math.inf, math.inf, -max_abs_terminal, max_abs_terminal, 0)
        self._n_steps = 0
        self._step_error = 0.0  # Added by one backup of the last batch.
        self._last_row_error = 0.0
        self._max_row_error = 0.0

    def record_backups(self, last_stats: ResidualStats, max_abs_value: float, n_steps: int) -> None:
        """Add the errors of `n_steps` backups that wrote values of magnitude up to `max_abs_value`."""
        max_abs_input = max(self._last_stats.max_abs_value, max_abs_value if n_steps > 1 else 0.0)
        backup_error = bound_backup_error(self._max_row_nnz, self._discount * max_abs_input, max_abs_value)
        self._step_error = backup_error + self._round_to_one_error + self._reward_error
        batch_error = self._step_error * self._sum_discounts(n_steps)
        max_error_in_batch = (self._discount * self._last_row_error + batch_error) * (1 + 8 * EPS)
        self._max_row_error = max(self._max_row_error, max_error_in_batch)
        self._last_row_error = (self._discount**n_steps * self._last_row_error + batch_error) * (1 + 8 * EPS)
        self._last_stats = last_stats
        self._n_steps += n_steps

    def has_converged(self, n_remaining: int) -> bool:
        """Return whether extrapolating `n_remaining` steps is as accurate as backups, even for the smallest value."""
        stats = self._last_stats
        if self._max_varying_reward is not None:
            return False
        if self._round_to_one_error:  # Probabilities keep their relative accuracy only at an exact fixed point.
            return not stats.max_abs_residual
        min_abs_value = max(stats.min_value, -stats.max_value, 0.0)
        if not stats.span <= bound_backup_error(self._max_row_nnz, min_abs_value, min_abs_value):
            return False
        if self._discount == 1 or not n_remaining:
            return True
        # Backups discount the rounding error of large terminal values along with the values. Extrapolation does not.
        total_increment = self.compute_extrapolation().increment * self._sum_discounts(n_remaining)
        extrapolated_value = math.copysign(min_abs_value, stats.max_value) + total_increment
        return min_abs_value <= _MAX_CANCELLATION_FACTOR * abs(extrapolated_value)

    def compute_extrapolation(self) -> Extrapolation:
        """Extrapolate from the last backup, keeping its policy."""
        stats = self._last_stats
        if self._max_varying_reward is not None:
            return Extrapolation(0.0, self._max_varying_reward + 2 * stats.max_abs_value)
        low, high = stats.min_residual, stats.max_residual
        residual = 0.0 if low <= 0 <= high else low / 2 + high / 2
        error = max(high - residual, residual - low) + self._step_error + 8 * EPS * stats.max_abs_residual
        return Extrapolation(self._discount * residual, self._discount * error)

    def bound_error(self, n_extrapolated: int) -> float:
        """Bound the error of every row, if `n_extrapolated` steps are extrapolated from the last backup."""
        if not n_extrapolated:
            return self._max_row_error
        extrapolation = self.compute_extrapolation()
        discount_sum = self._sum_discounts(n_extrapolated)
        addition_error = EPS * (self._last_stats.max_abs_value + abs(extrapolation.increment) * discount_sum)
        return (self._max_row_error + extrapolation.error * discount_sum + addition_error) * ROUND_UP

    def compute_accuracy(self, n_extrapolated: int, *, has_uniform_sign: bool) -> Accuracy:
        """If rewards and terminal values all have the same sign, nothing cancels, and the error bound is relative."""
        bound = self.bound_error(n_extrapolated)
        relative_step_error = bound_backup_error(self._max_row_nnz, 1, 1) + self._round_to_one_error
        exponent = (self._n_steps + n_extrapolated) * relative_step_error
        # Extrapolating a zero residual is bit-identical to the backups, so it keeps their relative bound.
        has_extrapolation_error = n_extrapolated and (
            self._last_stats.max_abs_residual or self._max_varying_reward is not None
        )
        if not has_uniform_sign or has_extrapolation_error or self._reward_error or exponent > 0.25:
            return Accuracy(bound, 0.0, bound)
        return Accuracy(bound, math.expm1(exponent) * ROUND_UP, 0.0)

    def _sum_discounts(self, n_steps: int) -> float:
        if self._discount == 1:
            return float(n_steps)
        return float(sum_geometric_series(self._discount, float(n_steps)))
