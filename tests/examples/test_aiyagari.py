"""The equilibrium against dense numpy code that uses nothing of the package."""

import numpy as np
import pytest

from sparsemdp.examples import aiyagari

ASSET_COUNT = 80


def compute_market(rate, productivity, chain):
    """Return the capital supply and demand, by value iteration and by iteration on the distribution."""
    assets, levels = np.linspace(0, 20, ASSET_COUNT), range(len(chain))
    capital_per_worker = ((rate + 0.05) / 0.33) ** (-1 / 0.67)
    wage = capital_per_worker**0.33 - (rate + 0.05) * capital_per_worker  # The firm earns no profit.
    consumption = (1 + rate) * assets[:, None, None] + wage * productivity[:, None] - assets
    utility = np.log(consumption, out=np.full(consumption.shape, -np.inf), where=consumption > 0)
    values = np.zeros((ASSET_COUNT, len(chain)))
    for _ in range(700):
        q = utility + 0.96 * chain @ values.T
        values = q.max(axis=2)
    choices, distribution = q.argmax(axis=2), np.zeros((ASSET_COUNT, len(chain)))
    distribution[0] = 1 / len(chain)
    for _ in range(3000):
        distribution = np.array([np.bincount(choices[:, z], distribution[:, z], ASSET_COUNT) for z in levels]).T @ chain
    return distribution.sum(axis=1) @ assets, capital_per_worker * (distribution.sum(axis=0) @ productivity)


@pytest.mark.parametrize(
    ("productivity", "chain"),
    [([0.1, 1], [[0.9, 0.1], [0.1, 0.9]]), ([0.1, 0.55, 1], [[0.9, 0.1, 0], [0.1, 0.8, 0.1], [0, 0.1, 0.9]])],
)
def test_capital_market_clears_at_the_equilibrium_rate(productivity, chain):
    process = np.array(productivity), np.array(chain)
    equilibrium = aiyagari.solve_equilibrium(ASSET_COUNT, level_count=len(chain))
    rate, interval_width = equilibrium.interest_rate, (1 / 0.96 - 1) / 2**12
    supply, demand = compute_market(rate, *process)
    assert equilibrium.capital == pytest.approx(supply, rel=1e-8)
    assert aiyagari.compute_capital_demand(rate) == pytest.approx(demand, rel=1e-10)
    assert np.subtract(*compute_market(rate - interval_width, *process)) < 0
    assert np.subtract(*compute_market(rate + interval_width, *process)) > 0
