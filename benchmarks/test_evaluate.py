"""`auto` switches from the direct method to the iterative one above 1,000 states."""

import numpy as np
import pytest

import sparsemdp as sm
from sparsemdp.bench.reference import compute_optimal_values
from sparsemdp.examples import Pairs

pytestmark = pytest.mark.benchmark(max_time=0.2, min_rounds=3)

# 100, 1,000 and 2,000 states in rapidly mixing chains; 144, 961 and 1,024 in slowly mixing ones.
SMALL_CASES = ["garnet-0.001", "garnet-0.01", "garnet-0.02", "queues-0.0025", "queues-0.016", "queues-0.017"]


def benchmark_evaluate(benchmark, case, method):
    pairs = case.pairs
    policy_pairs = case.pairs.compute_state_indptr()[1:] - 1
    result = benchmark(
        sm.evaluate, case.mdp, pairs.actions[policy_pairs], discount=case.discount, tol=1e-6, method=method
    )
    chain = Pairs(
        pairs.transitions[policy_pairs],
        pairs.rewards[policy_pairs],
        pairs.states[policy_pairs],
        pairs.actions[policy_pairs],
    )
    expected = compute_optimal_values(chain, case.discount, 1e-8, result.values)
    assert np.abs(result.values - expected).max() - 1e-8 <= result.error_bound <= 1e-6
    return result.method


@pytest.mark.parametrize("case", [*SMALL_CASES, "garnet-1", "queues-1"], indirect=True)
def test_auto(benchmark, case):
    assert benchmark_evaluate(benchmark, case, "auto") == ("direct" if case.mdp.n_states <= 1000 else "iterative")


@pytest.mark.parametrize("case", SMALL_CASES, indirect=True)
@pytest.mark.parametrize("method", ["direct", "iterative"])
def test_method(benchmark, case, method):
    assert benchmark_evaluate(benchmark, case, method) == method
