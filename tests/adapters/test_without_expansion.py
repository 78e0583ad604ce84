"""Calls on a model that is too large to expand, against its sparse form."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sparsemdp as sm
from sparsemdp.model.factored import explicit_forms
from sparsemdp.runtime.tuning import use_tuning
from tests.adapters.conftest import MATRIX_FREE


@pytest.fixture(autouse=True)
def forbid_expansion(monkeypatch):
    monkeypatch.setattr(explicit_forms, "expand_model", lambda *_: pytest.fail("expanded"))
    with use_tuning(dataclasses.replace(MATRIX_FREE, factored_optional_expansion_size=0)):
        yield


@pytest.fixture
def seasons():
    """Models with different demands and available pairs."""
    return [
        sm.FactoredMDP(
            states={"stock": range(12)},
            actions={"order": range(12)},
            shocks={"demand": (range(3 * season, 3 * season + 3), [0.2, 0.5, 0.3])},
            transitions={"stock": lambda stock, order, demand: np.maximum(stock + order - demand, 0)},
            rewards=[lambda stock, order, demand: 3 * np.minimum(stock + order, demand), lambda order: -1.1 * order],
            available=lambda stock, order, season=season: (stock + order <= 11) & ((order > 0) | (stock > season)),
        )
        for season in range(3)
    ]


def assert_same_values(actual, expected):
    assert (
        np.abs(actual.state_values - expected.state_values).max() <= actual.error_bound + expected.error_bound + 1e-13
    )


@pytest.mark.parametrize("steps", [None, 0, 2, 7])
@pytest.mark.parametrize("options", [{}, {"minimize": True}, {"discount": 0.9, "terminal": np.arange(12.0)}])
def test_list_of_models_matches_sparse_forms(seasons, steps, options):
    actual = sm.solve_horizon(seasons, steps, **options)
    expected = sm.solve_horizon([mdp.to_sparse() for mdp in seasons], steps, **options)
    assert_same_values(actual, expected)
    assert (actual.lower <= expected.upper).all()
    if steps != 0:
        options = {name: value for name, value in options.items() if name != "minimize"}
        assert_same_values(sm.evaluate_horizon(seasons, actual, **options), expected)


def test_stopped_solve_of_a_list_has_a_valid_bound_and_policy(seasons):
    with pytest.raises(sm.ConvergenceError) as error:
        sm.solve_horizon(seasons, 8, max_iterations=2)
    sparse_models = [mdp.to_sparse() for mdp in seasons]
    assert_same_values(error.value.solution, sm.solve_horizon(sparse_models, 8))
    assert_same_values(error.value.solution, sm.evaluate_horizon(sparse_models, error.value.solution.policy))


def test_policy_is_validated_against_the_model_of_each_step(seasons):
    with pytest.raises(ValueError, match=r"policy \(in mdp\[1\]\) chooses state 1, action 0"):
        sm.evaluate_horizon(seasons, lambda stock: 1 * (stock == 0))
    with pytest.raises(ValueError, match=r"policy\[1\] chooses state 1, action 0"):
        sm.evaluate_horizon(seasons, [lambda stock: 1 * (stock == 0)] * 3)
    with pytest.raises(ValueError, match="actions for 2 steps, expected at least steps=3"):
        sm.evaluate_horizon(seasons[0], sm.solve_horizon(seasons[0], 2), 3)


def test_policy_by_step_is_simulated_on_its_own_pairs(seasons):
    solution = sm.solve_horizon(mdp := seasons[1], 3, terminal=lambda stock: 2 * stock)
    actual, expected = (sm.simulate(model, solution, 0, steps=3, episodes=50) for model in (mdp, mdp.to_sparse()))
    assert_array_equal(actual.actions, expected.actions)
    assert_allclose(actual.returns, expected.returns)


def test_stochastic_policy_reads_only_its_own_pairs(seasons):
    mdp, policy = seasons[0], np.zeros((12, 12))
    policy[:9, 1:3], policy[9:, 0] = [0.25, 0.75], 1
    sparse_mdp = mdp.to_sparse()
    assert_same_values(sm.evaluate(mdp, policy, discount=0.9), sm.evaluate(sparse_mdp, policy, discount=0.9))
    assert_same_values(sm.evaluate_horizon(mdp, policy, 4), sm.evaluate_horizon(sparse_mdp, policy, 4))
    assert_allclose(sm.evaluate_average(mdp, policy).bias, sm.evaluate_average(sparse_mdp, policy).bias, atol=1e-8)
    assert_allclose(sm.occupancy(mdp, policy, 0), sm.occupancy(sparse_mdp, policy, 0), atol=1e-12)
    policy[10, [0, 5]] = 0.5
    with pytest.raises(ValueError, match=r"state 10, action 5 the probability 0\.5"):
        sm.evaluate(mdp, policy, discount=0.9)


@pytest.mark.parametrize("minimize", [False, True])
def test_optimal_actions_include_ties(minimize, inventory):
    mdp = inventory.with_rewards(lambda stock, order: np.minimum(order, 2) + 0 * stock)
    actual, expected = (sm.solve(model, discount=0.0, minimize=minimize) for model in (mdp, mdp.to_sparse()))
    assert_array_equal(actual.optimal_actions, expected.optimal_actions)
    actual, expected = (
        sm.solve(model, discount=0.9, minimize=minimize) for model in (inventory, inventory.to_sparse())
    )
    assert_array_equal(actual.optimal_actions, expected.optimal_actions)
