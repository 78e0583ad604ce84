import numpy as np
import pytest

import sparsemdp as sm
from sparsemdp.solvers.discounted.solve import METHODS
from tests.models import build_model


@pytest.mark.parametrize("method", METHODS)
def test_solve_returns_exact_zeros_where_negative_rewards_are_avoidable(method):
    mdp = build_model(
        [(0, {0: 1})],
        [(0, {0: 0.3, 2: 0.7})],
        [(0, {1: 1}), (0, {3: 1})],  # The action to state 3 is suboptimal.
        [(-1, {3: 0.9, 4: 0.1})],
        [(0.1, {4: 0.5, 3: 0.5})],
        [(3, {5: 0.9, 0: 0.1})],
    )
    values = sm.solve(mdp, discount=0.9, method=method, initial=np.arange(6), tol=1e-3).values
    assert values[:3].tolist() == [0, 0, 0]
    assert values[3:].all()


def test_solve_preserves_tiny_nonzero_values():
    mdp = build_model([(0, {1: 1})], [(1e-9, {2: 1})], [(0, {2: 1})])
    values = sm.solve(mdp, discount=0.5, method="gauss_seidel", tol=1e-20).values
    np.testing.assert_allclose(values, [5e-10, 1e-9, 0], rtol=1e-10, atol=0)


def test_evaluate_returns_exact_zero_where_stochastic_policy_reaches_no_reward():
    mdp = build_model([(0, {0: 1}), (0, {0: 1}), (5, {1: 1})], [(1, {0: 0.1, 1: 0.9})])
    assert sm.evaluate(mdp, [[0.5, 0.5, 0], [1, 0, 0]], discount=0.99, tol=1e-2).values[0] == 0
