import numpy as np
import pytest

import sparsemdp as sm
from sparsemdp.solvers.discounted.solve import METHODS

pytestmark = pytest.mark.benchmark(max_time=0.2, min_rounds=1)


def benchmark_solve(benchmark, case, method):
    solution = benchmark(sm.solve, case.mdp, discount=case.discount, tol=1e-6, method=method)
    benchmark.extra_info["iterations"] = solution.iterations
    assert np.abs(solution.values - case.expected_values).max() - 1e-8 <= solution.error_bound <= 1e-6


@pytest.mark.parametrize("case", ["garnet-0.002", "maze-0.003", "car-0.01", "forest-0.001"], indirect=True)
@pytest.mark.parametrize("method", METHODS)
def test_small(benchmark, case, method):
    benchmark_solve(benchmark, case, method)


@pytest.mark.parametrize("case", ["garnet-0.05", "maze-0.03", "car-0.1", "forest-0.1"], indirect=True)
@pytest.mark.parametrize("method", [method for method in METHODS if method != "linear_program"])
def test_medium(benchmark, case, method):
    benchmark_solve(benchmark, case, method)


@pytest.mark.parametrize("case", ["garnet-1", "car-1", "forest-1"], indirect=True)
@pytest.mark.parametrize("method", ["auto", "policy_iteration", "modified_policy_iteration"])
def test_large(benchmark, case, method):
    benchmark_solve(benchmark, case, method)
