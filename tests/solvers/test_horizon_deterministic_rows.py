"""Models whose rows are mostly deterministic, which SELL-8 stores in gather form."""

import math

import numpy as np
import pytest
import scipy.sparse as sp

import sparsemdp as sm
from sparsemdp.runtime.tuning import Tuning, use_tuning

STEP_COUNT = 9
SLICED_ELL = Tuning(max_sliced_ell_padding_ratio=math.inf)


def draw_model(rng, state_count, stochastic_fraction):
    """Probabilities and rewards are dyadic, so every backup is exact and ties are frequent."""
    states = np.repeat(np.arange(state_count), rng.integers(1, 5, state_count))
    successors = rng.integers(state_count, size=(len(states), 3))
    is_deterministic = rng.random(len(states)) >= stochastic_fraction
    successors[is_deterministic] = successors[is_deterministic, :1]
    pairs = np.repeat(np.arange(len(states)), 3)
    probabilities = np.tile([0.5, 0.25, 0.25], len(states))
    transitions = sp.csr_array((probabilities, (pairs, successors.ravel())), (len(states), state_count))
    actions = np.arange(len(states)) - np.searchsorted(states, states)
    return sm.MDP.from_pairs(transitions, rng.integers(-1, 2, len(states)), states, actions)


def compute_reference_tables(mdp, rewards, terminal, discount, is_absorbing):
    values, policy = [terminal], []
    for _ in range(STEP_COUNT):
        q_values = np.full((mdp.n_states, 4), -np.inf)
        q_values[mdp.states, mdp.actions] = rewards + discount * (mdp.transitions @ values[0])
        policy.insert(0, np.where(is_absorbing, 0, q_values.argmax(1)))
        values.insert(0, np.where(is_absorbing, terminal, q_values.max(1)))
    return np.array(values), np.array(policy)


@pytest.mark.parametrize("keep", ["all", "first"])
@pytest.mark.parametrize("stochastic_fraction", [0, 0.1, 0.4])
@pytest.mark.parametrize("state_count", [8, 13, 200, 20_003])
def test_backward_induction_matches_numpy(state_count, stochastic_fraction, keep):
    rng = np.random.default_rng(state_count)
    mdp = draw_model(rng, state_count, stochastic_fraction)
    terminal, goal = rng.integers(4, size=state_count).astype(float), rng.random(state_count) < 0.2
    with use_tuning(SLICED_ELL):
        reward_solution = sm.solve_horizon(mdp, STEP_COUNT, discount=0.5, terminal=terminal, keep=keep)
        probability_solution = sm.solve_reachability(mdp, goal, steps=STEP_COUNT, keep=keep)
    for actual, (expected_values, expected_policy) in (
        (reward_solution, compute_reference_tables(mdp, mdp.rewards, terminal, 0.5, False)),
        (probability_solution, compute_reference_tables(mdp, 0, 1.0 * goal, 1, goal)),
    ):
        row_count = None if keep == "all" else 1
        np.testing.assert_array_equal(actual.values, expected_values[:row_count])
        np.testing.assert_array_equal(actual.policy, expected_policy[:row_count])
