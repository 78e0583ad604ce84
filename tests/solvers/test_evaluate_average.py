"""`evaluate_average` against rational arithmetic."""

import pickle

import numpy as np
import pytest

import sparsemdp as sm
from tests.exact import build_policy_chain, compute_max_error
from tests.exact_average import compute_gain_and_bias
from tests.models import build_two_state_model, draw_pairs, draw_policy, draw_tiny_model
from tests.variants import draw_variant


@pytest.mark.parametrize("stochastic", [False, True])
@pytest.mark.parametrize("seed", range(60))
def test_gain_and_bias_are_within_their_bounds(seed, stochastic):
    rng = np.random.default_rng(seed)
    mdp = draw_variant(draw_tiny_model(rng, extreme=seed % 3 == 0), rng)
    policy = draw_policy(rng, mdp, stochastic=stochastic)
    expected_gain, expected_bias = compute_gain_and_bias(*build_policy_chain(mdp, policy))
    result = sm.evaluate_average(mdp, policy)
    assert compute_max_error(result.gain, expected_gain) <= result.error_bound
    assert result.error_bound <= max(1e-6, 1e-13 * np.abs(mdp.rewards).max())
    assert compute_max_error(result.bias, expected_bias) <= result.bias_error_bound
    np.testing.assert_array_equal(result.policy, policy)


def test_large_stochastic_policy_matches_its_stationary_distribution():
    rng = np.random.default_rng(0)
    mdp = sm.MDP.from_pairs(*draw_pairs(rng, 3000, 3, 4))
    policy = draw_policy(rng, mdp, stochastic=True)
    transitions, rewards = sm.policy_matrices(mdp, policy)
    distribution = np.full(3000, 1 / 3000)
    for _ in range(300):
        distribution = distribution @ transitions
    result = sm.evaluate_average(mdp, policy, tol=1e-10)
    np.testing.assert_allclose(result.gain, distribution @ rewards, atol=1e-10)
    np.testing.assert_allclose(result.bias + result.gain, rewards + transitions @ result.bias, atol=1e-7)
    assert abs(distribution @ result.bias) <= 1e-7


def test_labels_solutions_and_costs():
    mdp = sm.MDP(
        [[[0, 1], [1, 0]], [[1, 0], [0, 1]]],
        [[1, 5], [3, np.inf]],
        state_labels=["a", "b"],
        action_labels=["go", "stay"],
    )
    assert sm.evaluate_average(mdp, {"a": "stay", "b": "go"}).value("b") == pytest.approx(5)
    result = pickle.loads(pickle.dumps(sm.evaluate_average(mdp, sm.solve_average(mdp, minimize=True))))
    assert (result.value("a"), result.action("a")) == (pytest.approx(2), "go")
    assert result.bias == pytest.approx([-0.5, 0.5])
    stochastic = sm.evaluate_average(mdp, [[0.5, 0.5], [1, 0]])
    assert stochastic.action("a") == {"go": 0.5, "stay": 0.5}
    assert stochastic.to_frame()["gain"].tolist() == pytest.approx([3, 3, 3])


def test_invalid_arguments():
    mdp = build_two_state_model()
    with pytest.raises(ValueError, match="state 1, action 2, which is not available"):
        sm.evaluate_average(mdp, [0, 2])
    with pytest.raises(ValueError, match="evaluate_average requires a stationary policy"):
        sm.evaluate_average(mdp, sm.solve_horizon(mdp, 3))
    with pytest.raises(ValueError, match="tol must be a positive number"):
        sm.evaluate_average(mdp, [0, 0], tol=0)
    with pytest.raises(sm.ConvergenceError, match="time_limit") as caught:
        sm.evaluate_average(mdp, [0, 0], time_limit=0)
    assert np.abs(caught.value.solution.gain - 7 / 3).max() <= caught.value.solution.error_bound
