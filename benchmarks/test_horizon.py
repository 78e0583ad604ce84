"""`solve_horizon`, storing all steps or only the first."""

import numpy as np
import pytest

import sparsemdp as sm
from benchmarks.common import APPLICATION_NAMES

pytestmark = pytest.mark.benchmark(max_time=0.2, min_rounds=3)

STEPS = 100


@pytest.mark.parametrize("case", ["garnet-0.0001", *(f"{name}-0.1" for name in APPLICATION_NAMES)], indirect=True)
@pytest.mark.parametrize("keep", ["all", "first"])
def test_horizon(benchmark, case, keep):
    result = benchmark(sm.solve_horizon, case.mdp, STEPS, keep=keep)
    pairs = case.pairs
    state_starts = pairs.compute_state_indptr()[:-1]
    expected = np.zeros(case.mdp.n_states)
    for _ in range(STEPS):
        expected = np.maximum.reduceat(pairs.rewards + pairs.transitions @ expected, state_starts)
    assert np.abs(result.values[0] - expected).max() <= 2 * result.error_bound < 1e-6
