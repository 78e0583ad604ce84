import numpy as np
import pytest

from benchmarks import criteria_sweep, slow_mixing
from benchmarks.slow_mixing_problems import PROBLEMS


@pytest.mark.parametrize("name", PROBLEMS)
def test_policy_iteration_baseline_matches_sparsemdp(name):
    criterion, build_pairs, _ = PROBLEMS[name]
    pairs = build_pairs(216)
    expected = slow_mixing.solve_with_policy_iteration(pairs, criterion)
    np.testing.assert_allclose(slow_mixing.solve_with_sparsemdp(pairs, criterion), expected, rtol=1e-4, atol=4e-6)


@pytest.mark.parametrize("name", ["maze", "garnet", "drone"])
def test_sweep_generates_the_requested_state_count(name):
    assert 1500 < criteria_sweep.generate_pairs(name, 2000)[0].n_states < 2500


@pytest.mark.parametrize("criterion", criteria_sweep.CRITERIA)
def test_sweep_case_is_solved(criterion):
    result = criteria_sweep.create_call("lake", 100, criterion)(threads=1)
    assert np.isfinite(getattr(result, "gain", getattr(result, "values", result))).all()
