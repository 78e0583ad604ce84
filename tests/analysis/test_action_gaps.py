"""The gap column against Q-values from dense arrays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sparsemdp as sm
from tests.factored_models import build_reference_mdp, enumerate_model, generate_arguments


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_gap_is_the_margin_over_the_best_other_action(seed, minimize):
    arguments = generate_arguments(seed)
    transitions, rewards, available = enumerate_model(arguments)

    def compute_gaps(next_values, actions):
        q = np.where(available, (-1) ** minimize * (rewards + 0.9 * transitions @ next_values), -np.inf)
        return [
            row[action] - np.delete(row, action).max(initial=-np.inf) for row, action in zip(q, actions, strict=True)
        ]

    for mdp in sm.FactoredMDP(**arguments), build_reference_mdp(arguments):
        solution = sm.solve(mdp, discount=0.9, minimize=minimize)
        assert_allclose(solution.to_frame(gap=True).gap, compute_gaps(solution.values, solution.policy), atol=1e-10)
        solution = sm.solve_horizon(mdp, 2, discount=0.9, minimize=minimize)
        expected = np.concatenate([compute_gaps(solution.values[step + 1], solution.policy[step]) for step in (0, 1)])
        assert_allclose(solution.to_frame(gap=True).gap, expected, atol=1e-10)


def test_gap_of_an_evaluated_policy_is_negative_where_it_can_improve():
    mdp = sm.MDP([[[1]]] * 3, [[1, 5, 2]])
    assert sm.evaluate(mdp, [0], discount=0.5).to_columns(gap=True)["gap"] == pytest.approx([-4])
    assert sm.evaluate(mdp, [[0, 0.5, 0.5]], discount=0.5).to_columns(gap=True)["gap"] == pytest.approx([3, -3])


def test_average_gap_is_infinite_if_every_other_action_lowers_the_gain():
    mdp = sm.MDP([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [[3, 100], [1, 0.25]])
    assert sm.solve_average(mdp).to_columns(gap=True)["gap"] == pytest.approx([np.inf, 0.75])


@pytest.mark.parametrize("steps", [None, 1])
def test_reachability_gap_ignores_rewards_and_is_zero_in_the_goal(steps):
    mdp = sm.MDP([[[0, p, 1 - p], [0, p, 1 - p], [0, 0, 1]] for p in (0.75, 0.5)], [[0, 9]] * 3)
    assert sm.solve_reachability(mdp, [1], steps=steps).to_columns(gap=True)["gap"] == pytest.approx([0.25, 0, 0])


def test_gap_needs_the_values_of_the_next_step():
    with pytest.raises(ValueError, match='keep="all"'):
        sm.solve_horizon(sm.examples.three_state(), 3, keep="first").to_frame(gap=True)
