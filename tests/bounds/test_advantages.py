from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp

import sparsemdp as sm
from sparsemdp.bounds.discounted import bound_advantage_error
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.floats import EPS


@pytest.mark.parametrize("row_nnz", [2, 63, 64, 65, 1000, 20_000])
@pytest.mark.parametrize("is_uniform", [False, True])
def test_compute_advantages_is_accurate_under_cancellation(row_nnz, is_uniform):
    """Equal terms round in the same direction, so their errors accumulate."""
    rng = np.random.default_rng(row_nnz)
    weights, values = (np.full(row_nnz, 0.1) if is_uniform else rng.random(row_nnz) for _ in range(2))
    transitions = sp.vstack([weights[None], sp.eye_array(row_nnz, format="csr")[1:]])
    mdp = sm.MDP([transitions], np.zeros(row_nnz), normalize=True)
    probabilities = [Fraction(p) for p in mdp.transitions[[0]].data]
    expectation = sum(p * Fraction(value) for p, value in zip(probabilities, values, strict=True)) / sum(probabilities)
    advantage_without_reward = Fraction(0.9) * expectation - Fraction(values[0])
    rewards = np.full(row_nnz, -float(advantage_without_reward))
    expected = advantage_without_reward + Fraction(rewards[0])
    actual = BellmanOperator(mdp.csr, rewards, 0.9).compute_advantages(values)[0]
    assert abs(Fraction(actual) - expected) <= bound_advantage_error(row_nnz, values.max()) + EPS * abs(actual)
