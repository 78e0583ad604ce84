import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparsemdp import examples
from sparsemdp.bench.reference import compute_optimal_values
from tests import exact, models


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.sampled_from([0, 0.5, 0.99, 0.9999]), st.sampled_from([0, 1, 1e12, np.nan]))
def test_reference_values_are_accurate_for_any_initial_values(seed, discount, initial_scale):
    rng = np.random.default_rng(seed)
    mdp = models.draw_tiny_model(rng)
    values = compute_optimal_values(
        examples.Pairs.from_model(mdp), discount, 1e-7, initial_scale * rng.normal(size=mdp.n_states)
    )
    assert exact.compute_max_error(values, exact.compute_optimal_values(mdp, discount)) <= 1e-7


def test_reference_values_match_the_published_car_rental_values():
    values = compute_optimal_values(examples.car_rental.pairs(), 0.9, 1e-8)
    assert values[[0, -1]] == pytest.approx([421.4140634, 636.9896068], abs=1e-7, rel=0)


def test_reference_solver_handles_a_long_cycle_where_bicgstab_fails():
    states = np.arange(3000)
    ring = examples.pairs.assemble_pairs(np.roll(states, -1)[:, None, None], 1, (states == 0)[:, None])
    expected = 0.9999 ** (-states % 3000) / (1 - 0.9999**3000)
    assert np.abs(compute_optimal_values(ring, 0.9999, 1e-8) - expected).max() < 1e-8
