"""Distributions and grid geometry that several generators share."""

import math
import numbers

import numpy as np
from numpy.typing import ArrayLike

from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask

MOVE_PROBABILITIES = np.array([0.8, 0.1, 0.1])  # The intended direction, a slip to the right, a slip to the left.
_MIN_SIDE_LENGTH = 4


def scale_side_length(length: int, scale: float, dimensions: int = 1) -> int:
    """Return the side length of a hypercube with `scale` times the volume of one of side `length`."""
    if not isinstance(scale, numbers.Real) or not 0 < scale < math.inf:
        raise ValueError(f"scale must be a positive number, not {scale!r}.")
    scaled_length = max(int(length * scale ** (1 / dimensions)), _MIN_SIDE_LENGTH)
    if scaled_length**dimensions >= 2**31:
        raise ValueError(f"scale {scale:g} is too large: a model must have fewer than 2^31 states.")
    return scaled_length


def compute_poisson_pmf(n_outcomes: int, mean: float) -> Float64Array:
    """Return the probabilities of the counts 0 to `n_outcomes` − 1."""
    return np.array([math.exp(count * math.log(mean) - math.lgamma(count + 1) - mean) for count in range(n_outcomes)])


def compute_binomial_pmf(n_trials: int, success_probability: ArrayLike) -> Float64Array:
    """Return the probabilities of 0 to `n_trials` successes, along a new last axis."""
    successes = np.arange(n_trials + 1)
    probability = np.asarray(success_probability, np.float64)[..., None]
    coefficients = np.array([math.comb(n_trials, count) for count in range(n_trials + 1)], np.float64)
    return np.asarray(coefficients * probability**successes * (1 - probability) ** (n_trials - successes))


def compute_grid_successors(wall: Mask) -> Int64Array:
    """Return the (cells, 4, 3) successors for up, right, down and left, with outcomes as in `MOVE_PROBABILITIES`."""
    height, width = wall.shape
    cells = np.arange(wall.size)
    row, column = np.divmod(cells, width)
    successors = []
    for row_step, column_step in (-1, 0), (0, 1), (1, 0), (0, -1):
        target = np.clip(row + row_step, 0, height - 1) * width + np.clip(column + column_step, 0, width - 1)
        successors.append(np.where(wall.ravel()[target], cells, target))
    return np.stack(successors, 1)[:, [[direction, (direction + 1) % 4, (direction + 3) % 4] for direction in range(4)]]
