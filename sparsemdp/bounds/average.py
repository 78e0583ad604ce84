"""Bounds on the gain, rounding error included. docs/proofs.md derives them.

For any h, the residual is d = max(r + P·h) − h. In a set of states that no action leaves, no policy gains more than
max d; in a set that the greedy policy does not leave, it gains at least min d (Odoni's bounds).
"""

import math
from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from sparsemdp.bounds.discounted import (
    DEFAULT_ABSOLUTE_TOLERANCE,
    DEFAULT_RELATIVE_TOLERANCE,
    bound_advantage_error,
    bound_backup_error,
)
from sparsemdp.bounds.shortest_path import Tolerance
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.floats import EPS, TINY

MIN_GAIN_FLOOR = 16 * TINY


def compute_gain_floor(max_abs_reward: Float64Array) -> Float64Array:
    """Return the interval width that float64 can always prove, if no state's best reward exceeds `max_abs_reward`."""
    return 16 * (EPS * max_abs_reward + TINY)


def bound_origin_error(max_row_nnz: int, max_abs_origin: Float64Array) -> Float64Array:
    """Bound the error of the advantages over an origin, excluding the part that is relative to the result."""
    return np.where(max_abs_origin > 0, bound_advantage_error(max_row_nnz, 1.0) * max_abs_origin + TINY, 0.0)


def bound_correction_error(max_row_nnz: int, max_abs_correction: Float64Array) -> Float64Array:
    """Bound the error that one backup of a correction adds to d, excluding the part that is relative to d.

    An advantage that affects the maximum is within 2·`max_abs_correction` of d, which bounds its own rounding error.
    """
    relative_error = bound_backup_error(max_row_nnz, 1.0, 1.0) + 2 * EPS
    return np.where(max_abs_correction > 0, relative_error * max_abs_correction + TINY, 0.0)


def bound_remainder_error(operator: BellmanOperator) -> float:
    """Return an `error` that makes `widen_interval` allow for rounded rewards, or 0 if the rewards are exact."""
    return 0.0 if operator.reward_remainders is None else TINY


def compute_exact_rewards(operator: BellmanOperator) -> list[Fraction]:
    """Return the reward of each pair, its remainder included."""
    rewards = list(map(Fraction, operator.rewards.tolist()))
    if operator.reward_remainders is None:
        return rewards
    remainders = map(Fraction, operator.reward_remainders.tolist())
    return [reward + remainder for reward, remainder in zip(rewards, remainders, strict=True)]


def compute_advantage_intervals(operator: BellmanOperator, values: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return r + P·values − values of each pair, and a bound on its error that depends on that pair's row only."""
    advantages, abs_values = operator.compute_advantages(values), np.abs(values)
    magnitudes = operator.with_rewards(np.abs(operator.rewards)).compute_q_values(abs_values)
    magnitudes += np.repeat(abs_values, np.diff(operator.csr.state_indptr))
    errors = bound_origin_error(operator.csr.max_row_nnz, magnitudes)
    errors += EPS * np.abs(advantages)
    return advantages, errors


def widen_interval(
    min_residual: Float64Array, max_residual: Float64Array, error: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Return bounds on the gain. Where `error` is 0, the residuals are rewards of the model, and therefore exact."""
    relative_error = np.where(error > 0, 3 * EPS, 0.0)
    lower = min_residual - (error + relative_error * np.abs(min_residual))
    upper = max_residual + (error + relative_error * np.abs(max_residual))
    is_finite = np.isfinite(lower) & np.isfinite(upper)
    return np.where(is_finite, lower, -np.inf), np.where(is_finite, upper, np.inf)


def compute_exact_advantage(
    reward: Fraction, successors: Iterable[tuple[float, Fraction]], state_value: Fraction
) -> Fraction:
    """Return r + P·h − h without rounding. `successors` holds each successor's probability and h."""
    mass = total = Fraction(0)
    for probability, value in successors:
        mass += Fraction(probability)
        total += Fraction(probability) * (value - state_value)
    return reward + total / mass


def round_outward(exact_lower: Fraction, exact_upper: Fraction) -> tuple[float, float]:
    lower, upper = float(exact_lower), float(exact_upper)
    return (
        lower if lower <= exact_lower else math.nextafter(lower, -math.inf),
        upper if upper >= exact_upper else math.nextafter(upper, math.inf),
    )


def compute_default_widths(lower: Float64Array, upper: Float64Array) -> Float64Array:
    """Return half the default tolerance for gains between `lower` and `upper`."""
    min_abs_gain = np.maximum(np.maximum(lower, -upper), 0.0)
    tolerances = np.minimum(DEFAULT_ABSOLUTE_TOLERANCE, DEFAULT_RELATIVE_TOLERANCE * min_abs_gain)
    return np.maximum(tolerances / 2, 16 * EPS * min_abs_gain)


def compute_default_mixture_tolerance(gains: Float64Array, floors: Float64Array) -> Tolerance:
    """Return the part of the default tolerance for mixtures of `gains`, which are noise below their `floors`."""
    magnitudes = np.abs(gains)
    crossover = DEFAULT_ABSOLUTE_TOLERANCE / DEFAULT_RELATIVE_TOLERANCE  # The gain at which both tolerances agree.
    absolute = DEFAULT_RELATIVE_TOLERANCE * float(magnitudes.min(where=magnitudes > floors, initial=crossover))
    relative = DEFAULT_ABSOLUTE_TOLERANCE / float(magnitudes.max(initial=crossover))
    return Tolerance(max(absolute / 10, 4 * TINY), max(relative / 10, 6 * EPS))


def bound_mixture(
    error_bounds: Float64Array, assumed_gains: Float64Array, attained_gains: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Bound the gains minus the values of a shortest-path solve whose terminal values were `assumed_gains`.

    The policy gains at least `attained_gains` in the same components.
    """
    max_loss = float((assumed_gains - attained_gains).max())
    return -(error_bounds + max(max_loss, 0.0)) * (1 + 4 * EPS), error_bounds


def bound_distance(gain: Float64Array, lower: Float64Array, upper: Float64Array) -> float:
    """Bound the distance from `gain` to any vector between `lower` and `upper`."""
    return float(np.maximum(upper - gain, gain - lower).max()) * (1 + 4 * EPS)
