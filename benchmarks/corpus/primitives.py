"""Building blocks that several generators share."""

from typing import Any

import numpy as np
from scipy.special import ndtr

from sparsemdp import FactoredMDP
from sparsemdp.examples import Pairs
from sparsemdp.runtime.arrays import Float64Array

# The three-point Gauss-Hermite quadrature of a standard normal shock.
NORMAL_SHOCK = [-(3**0.5), 0, 3**0.5], [1 / 6, 2 / 3, 1 / 6]


def expand_factored(**arguments: Any) -> Pairs:
    """Return the plain arrays of `FactoredMDP(**arguments)`."""
    return Pairs.from_model(FactoredMDP(**arguments).to_sparse())


def discretize_autoregression(point_count: int, persistence: float, sigma: float) -> tuple[Float64Array, Float64Array]:
    """Return the grid and transition matrix of an AR(1) process with innovation deviation `sigma` (Tauchen 1986)."""
    grid = np.linspace(-3, 3, point_count) * sigma / np.sqrt(1 - persistence**2)
    edges = (grid[1:] + grid[:-1]) / 2
    return grid, np.diff(ndtr((edges - persistence * grid[:, None]) / sigma), prepend=0, append=1)


def create_bernoulli_shock(probability: float) -> tuple[list[int], list[float]]:
    return [0, 1], [1 - probability, probability]


def create_event_shock(*rates: float) -> tuple[range, Float64Array]:
    """Return the index of the next event of a uniformised continuous-time chain."""
    return range(len(rates)), np.array(rates) / sum(rates)
