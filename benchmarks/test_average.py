"""`solve_average`: gains, policy and bias."""

import numpy as np
import pytest

import sparsemdp as sm
from benchmarks.common import APPLICATION_NAMES

pytestmark = pytest.mark.benchmark(max_time=0.2, min_rounds=2)


@pytest.mark.parametrize("case", [f"{name}-0.1" for name in APPLICATION_NAMES], indirect=True)
def test_average_with_bias(benchmark, case):
    assert benchmark(lambda: sm.solve_average(case.mdp, tol=1e-6).bias_error_bound) <= 1e-4


@pytest.mark.parametrize("case", ["garnet-0.0001", *(f"{name}-0.1" for name in APPLICATION_NAMES)], indirect=True)
def test_average(benchmark, case):
    result = benchmark(sm.solve_average, case.mdp, tol=1e-6)
    assert result.error_bound <= 1e-6
    # The optimality equations: no action improves the gain, and none that attains it improves the bias.
    pairs, gain, bias = case.pairs, result.gain, result.bias
    successor_gains = pairs.transitions @ gain
    assert np.abs(np.maximum.reduceat(successor_gains, pairs.compute_state_indptr()[:-1]) - gain).max() <= 2e-6
    advantages = pairs.rewards + pairs.transitions @ bias - (gain + bias)[pairs.states]
    assert abs(advantages[successor_gains > gain.max() - 1e-12].max()) <= 1e-4
