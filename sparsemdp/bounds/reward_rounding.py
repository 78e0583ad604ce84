"""The rounding error that rewards may have had before they were stored, as after potential-based shaping."""

import sys

import numpy as np

from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.floats import EPS, TINY

MAX_RELATIVE_ROUNDING = 2.0**-20  # A greater part of a typical reward is never attributed to rounding.
_SIGNIFICAND_BITS = 53


def compute_lowest_bits(numbers: Float64Array) -> Float64Array:
    """Return the largest power of two that divides each number, or 0 for 0."""
    fractions, exponents = np.frexp(numbers)
    significands = (fractions * 2.0**_SIGNIFICAND_BITS).astype(np.int64)
    return np.asarray(np.ldexp((significands & -significands).astype(np.float64), exponents - _SIGNIFICAND_BITS))


def bound_shaping_error(max_row_nnz: int, max_abs_potential: float) -> float:
    """Bound the error of r + P·h − h in float64, with a margin of a factor 2."""
    return (2 * max_row_nnz + 4) * EPS * max_abs_potential + TINY


def bound_cancellation_errors(rewards: Float64Array, max_row_nnz: int, max_error: float) -> Float64Array:
    """Return the part of each reward, up to `max_error`, that may be the rounding error of some potential.

    If large terms have cancelled, a reward has few significant bits, and only the last of them are rounding error.
    """
    magnitudes = np.abs(rewards)
    with np.errstate(over="ignore"):
        errors = bound_shaping_error(max_row_nnz, 1 / EPS) * compute_lowest_bits(magnitudes)
    return errors.clip(MAX_RELATIVE_ROUNDING * magnitudes, max_error)


def estimate_offset_error(rewards: Float64Array, max_row_nnz: int, max_error: float) -> float:
    """Return the rounding error of a potential with a large constant part, which the values do not reveal.

    Most rewards then end in the potential's last bit. Coarser rewards, such as integers of any size, count as exact.
    """
    error = bound_shaping_error(max_row_nnz, float(np.median(compute_lowest_bits(rewards[rewards != 0]))) / EPS)
    return error if error <= min(max_error, MAX_RELATIVE_ROUNDING) else 0.0


def add_saturating(rewards: Float64Array, changes: Float64Array | float) -> Float64Array:
    with np.errstate(over="ignore"):
        return np.clip(rewards + changes, -sys.float_info.max, sys.float_info.max)
