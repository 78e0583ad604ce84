"""The stationary equilibrium of Aiyagari (1994): households save against income risk, and a firm rents their capital.

Examples
--------
>>> from sparsemdp.examples import aiyagari
>>> equilibrium = aiyagari.solve_equilibrium(asset_count=100)
>>> 0 < equilibrium.interest_rate < 1 / aiyagari.DISCOUNT - 1
True
"""

from typing import Any, NamedTuple

import numpy as np

from sparsemdp.analysis import occupancy
from sparsemdp.model.factored.mdp import FactoredMDP
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.solution import Solution
from sparsemdp.solvers.cumulative import solve

DISCOUNT = 0.96
CAPITAL_SHARE = 0.33
DEPRECIATION = 0.05
MAX_ASSETS = 20.0
MIN_PRODUCTIVITY, MAX_PRODUCTIVITY = 0.1, 1.0
LEVEL_CHANGE_PROBABILITY = 0.1  # Per period, of moving to each adjacent productivity level.
LABOR_SUPPLY = (MIN_PRODUCTIVITY + MAX_PRODUCTIVITY) / 2  # The symmetric chain has a uniform stationary distribution.


class Equilibrium(NamedTuple):
    interest_rate: float
    wage: float
    capital: float  # The mean assets of the households.
    solution: Solution  # Of the household problem at these prices.
    distribution: Float64Array  # The stationary probability of each state.


def compute_capital_demand(interest_rate: float) -> float:
    """Return the capital whose marginal product, under Cobb-Douglas production, covers interest and depreciation."""
    return float(LABOR_SUPPLY * (CAPITAL_SHARE / (interest_rate + DEPRECIATION)) ** (1 / (1 - CAPITAL_SHARE)))


def compute_wage(interest_rate: float) -> float:
    return float((1 - CAPITAL_SHARE) * (compute_capital_demand(interest_rate) / LABOR_SUPPLY) ** CAPITAL_SHARE)


def create_productivity_process(level_count: int) -> tuple[Float64Array, Float64Array]:
    """Return equally spaced productivity levels, and the transition matrix of a random walk on them."""
    if level_count < 2:
        raise ValueError(f"level_count must be at least 2, not {level_count}.")
    changes = LEVEL_CHANGE_PROBABILITY * (np.eye(level_count, k=1) + np.eye(level_count, k=-1))
    return np.linspace(MIN_PRODUCTIVITY, MAX_PRODUCTIVITY, level_count), changes + np.diag(1 - changes.sum(axis=1))


def build_household(interest_rate: float, asset_count: int = 200, level_count: int = 2) -> FactoredMDP:
    levels, chain = create_productivity_process(level_count)
    asset_grid = np.linspace(0, MAX_ASSETS, asset_count)
    wage = compute_wage(interest_rate)

    def compute_budget(assets: Any, productivity: Any) -> Any:
        return (1 + interest_rate) * assets + wage * productivity

    return FactoredMDP(
        states={"assets": asset_grid, "productivity": levels},
        actions={"savings": asset_grid},
        transitions={"assets": lambda savings: savings, "productivity": chain},
        rewards=lambda assets, productivity, savings: np.log(compute_budget(assets, productivity) - savings),
        available=lambda assets, productivity, savings: savings < compute_budget(assets, productivity),
    )


def solve_equilibrium(asset_count: int = 200, bisection_count: int = 12, level_count: int = 2) -> Equilibrium:
    """Bisect for the interest rate at which the assets of the households cross the capital demand of the firm."""
    if bisection_count < 1:
        raise ValueError(f"bisection_count must be at least 1, not {bisection_count}.")
    lower_rate, upper_rate = 0.0, 1 / DISCOUNT - 1
    values = None
    for _ in range(bisection_count):
        interest_rate = (lower_rate + upper_rate) / 2
        household = build_household(interest_rate, asset_count, level_count)
        solution = solve(household, discount=DISCOUNT, initial=values)
        values = solution.values
        distribution = occupancy(household, solution, start=lambda assets: assets == 0)
        # Not `@`, after which the threads of BLAS would spin during the next iteration.
        capital = float((distribution * household.decode_states()["assets"]).sum())
        if capital > compute_capital_demand(interest_rate):
            upper_rate = interest_rate
        else:
            lower_rate = interest_rate
    return Equilibrium(interest_rate, compute_wage(interest_rate), capital, solution, distribution)
