"""Matrix-free solves, against the explicit form and reference values."""

import dataclasses
import functools
import logging

import numpy as np
import pytest

import sparsemdp as sm
from sparsemdp.examples import factored
from sparsemdp.model.factored import expansion
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.tuning import Tuning, use_tuning
from sparsemdp.solvers.factored import submodels
from sparsemdp.solvers.factored.average import solve_factored_average
from sparsemdp.solvers.factored.discounted import evaluate_factored_discounted, solve_factored_discounted
from sparsemdp.solvers.factored.horizon import solve_factored_horizon
from sparsemdp.solvers.factored.one_step import (
    compute_factored_backup,
    compute_factored_policy_backup,
    compute_factored_q_values,
)
from tests import exact, factored_models

MATRIX_FREE = Tuning(
    factored_small_expansion_size=0, factored_max_expansion_ratio=0, factored_optional_expansion_size=0
)
MODELS = {
    "de_moor": lambda: factored.de_moor(2, 2, 4),
    "hendrix": lambda: factored.hendrix(2, (1, 1), (2, 2)),
    "mirjalili": lambda: factored.mirjalili(3, 3),
    "lost_sales": lambda: factored.lost_sales(2),
    "savings": lambda: factored.savings(20, 5),
    "queueing_network": lambda: factored.queueing_network(2, 6),
}


@pytest.fixture(autouse=True)
def force_matrix_free():
    with use_tuning(MATRIX_FREE):
        yield


@pytest.fixture
def forbid_expansion(monkeypatch):
    def raise_size_error(mdp):
        raise sm.ModelError("the sparse form of this model needs 99 GB.")

    return lambda: monkeypatch.setattr(submodels, "get_expansion", raise_size_error)


def create_walk(length, rewards, *, is_absorbing=False):
    """Return a random walk, which mixes slowly, beside a fair coin."""

    def move(position, drift, step):
        return np.where(
            is_absorbing & (position == 0), 0, np.clip(position + drift * (step == 0) + step, 0, length - 1)
        )

    return sm.FactoredMDP(
        states={"position": range(length), "coin": range(2)},
        actions={"drift": range(-1, 2)},
        shocks={"step": ([-1, 0, 1], [0.49, 0.02, 0.49])},
        transitions={"position": move, "coin": np.full((2, 2), 0.5)},
        rewards=rewards,
    )


def assert_matches_explicit_solve(result, sparse_mdp, discount, minimize=False):
    assert result.failure is None
    for expected in (
        sm.solve(sparse_mdp, discount=discount, minimize=minimize),
        sm.evaluate(sparse_mdp, result.actions, discount=discount),
    ):
        assert np.abs(result.values - expected.values).max() <= result.error_bound + expected.error_bound


@pytest.mark.parametrize("method", ["auto", "value_iteration", "policy_iteration", "modified_policy_iteration"])
@pytest.mark.parametrize("name", MODELS)
def test_discounted_solve_matches_explicit_form(name, method, forbid_expansion):
    mdp, minimize = MODELS[name](), name == "hendrix"
    sparse_mdp = mdp.to_sparse()
    forbid_expansion()
    result = solve_factored_discounted(mdp, 0.95, Control(), method=method, minimize=minimize)
    assert result.error_bound <= 1e-6
    assert_matches_explicit_solve(result, sparse_mdp, 0.95, minimize)


@pytest.mark.parametrize("method", ["auto", "gauss_seidel", "linear_program"])
@pytest.mark.parametrize(("discount", "tol"), [(0, None), (0.9, None), (0.9999, None), (0.99, 1e-12)])
def test_discounted_bound_encloses_exact_values(discount, tol, method):
    mdp = create_walk(4, [lambda position, coin: position * coin / 8, lambda drift: -abs(drift) / 64])
    result = solve_factored_discounted(mdp, discount, Control(), method=method, tol=tol)
    assert result.failure is None
    expected = exact.compute_optimal_values(mdp.to_sparse(), discount)
    assert exact.compute_max_error(result.values, expected) <= result.error_bound <= (tol or 1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_other_criteria_match_explicit_form(name, forbid_expansion):
    mdp = MODELS[name]()
    sparse_mdp, values = mdp.to_sparse(), np.random.default_rng(0).normal(size=mdp.n_states)
    forbid_expansion()
    backed_up, actions = compute_factored_backup(mdp, values, 0.9, 1, minimize=True)
    expected = sm.bellman(sparse_mdp, values, discount=0.9, minimize=True)
    np.testing.assert_allclose(backed_up, expected, rtol=1e-11)
    np.testing.assert_allclose(compute_factored_policy_backup(mdp, values, actions, 0.9, 1), expected, rtol=1e-11)
    q_values = compute_factored_q_values(mdp, values, 0.9, 1)
    np.testing.assert_allclose(q_values[q_values > -np.inf], sm.q_values(sparse_mdp, values, discount=0.9), rtol=1e-11)

    for steps in 0, 3, 400:
        result = solve_factored_horizon([mdp], steps, 0.9, values, Control())
        expected = sm.solve_horizon(sparse_mdp, steps, discount=0.9, terminal=values)
        assert np.abs(result.values - expected.values).max() <= result.accuracy.bound + expected.error_bound < 1e-8

    result, expected = solve_factored_average(mdp, Control()), sm.solve_average(sparse_mdp)
    assert result.failure is None
    assert np.abs(result.gain - expected.gain).max() <= result.error_bound + expected.error_bound < 2e-6

    result, expected = (
        evaluate_factored_discounted(mdp, expected.policy, 0.99, Control()),
        sm.evaluate(sparse_mdp, expected.policy, discount=0.99),
    )
    assert np.abs(result.values - expected.values).max() <= result.error_bound + expected.error_bound < 2e-6


@pytest.mark.parametrize("max_policy_entries", [0, 1e9])
def test_slow_mixing_uses_exact_policy_iteration(max_policy_entries, caplog, forbid_expansion):
    mdp = create_walk(600, [lambda position: np.cos(position / 90) / 10, lambda drift: -abs(drift) / 100])
    sparse_mdp = mdp.to_sparse()
    forbid_expansion()
    tuning = dataclasses.replace(
        MATRIX_FREE, factored_max_policy_entries=max_policy_entries, factored_max_matvec_count=9
    )
    with use_tuning(tuning), caplog.at_level(logging.INFO, "sparsemdp"):
        result = solve_factored_discounted(mdp, 0.999, Control())
    assert f"stored {bool(max_policy_entries)}" in caplog.text
    assert_matches_explicit_solve(result, sparse_mdp, 0.999)


def test_warm_starts_reach_the_same_values():
    mdp = MODELS["savings"]()
    expected = solve_factored_discounted(mdp, 0.98, Control())
    for start in (
        {"initial_values": expected.values},
        {"initial_values": expected.values + 1e3},
        {"initial_actions": expected.actions},
    ):
        result = solve_factored_discounted(mdp, 0.98, control := Control(), tol=1e-5, **start)
        assert np.abs(result.values - expected.values).max() <= result.error_bound + expected.error_bound
        assert control.iterations <= 2


def test_unavailable_action_in_policy_is_rejected():
    mdp = MODELS["savings"]()
    with pytest.raises(ValueError, match="action 19 in state 0, which is not available"):
        evaluate_factored_discounted(mdp, np.full(mdp.n_states, 19), 0.9, Control())


def test_huge_penalty_on_unchosen_action_needs_no_expansion(forbid_expansion):
    mdp = create_walk(5, [lambda position: 1.0 + position, lambda drift: -1e30 * (drift == 1)])
    sparse_mdp = mdp.to_sparse()
    forbid_expansion()
    assert_matches_explicit_solve(solve_factored_discounted(mdp, 0.9, Control()), sparse_mdp, 0.9)


@pytest.mark.parametrize("optional_expansion_size", [0, 1e9])
def test_small_values_keep_their_relative_accuracy(optional_expansion_size):
    mdp = create_walk(30, lambda position: np.where(position == 0, 1e-4, 10.0), is_absorbing=True)
    with use_tuning(dataclasses.replace(MATRIX_FREE, factored_optional_expansion_size=optional_expansion_size)):
        result = solve_factored_discounted(mdp, 0.9, Control())
    assert result.failure is None
    assert result.values[0] == pytest.approx(1e-3, rel=1e-6)


def test_tolerance_below_rounding_floor_reports_size_of_explicit_form(monkeypatch):
    monkeypatch.setattr(expansion, "fits_in_memory", lambda _: False)
    result = solve_factored_discounted(MODELS["lost_sales"](), 0.99, Control(), tol=1e-12)
    assert "rounding" in result.failure
    assert "1,216 pairs" in result.failure


@pytest.mark.parametrize("minimize", [False, True])
def test_tolerance_below_rounding_floor_needs_only_candidate_pairs(minimize, forbid_expansion):
    mdp = MODELS["lost_sales"]()
    expected = sm.solve(mdp.to_sparse(), discount=0.99, tol=1e-11, minimize=minimize)
    forbid_expansion()
    for result in (
        solve_factored_discounted(mdp, 0.99, Control(), tol=1e-11, minimize=minimize),
        evaluate_factored_discounted(mdp, expected.policy, 0.99, Control(), tol=1e-11),
    ):
        assert result.failure is None
        assert np.abs(result.values - expected.values).max() <= result.error_bound + expected.error_bound <= 2e-11


@pytest.mark.parametrize("discount", [0.999, 1])
def test_slow_mixing_switches_to_stored_policies(discount, caplog, forbid_expansion):
    mdp = create_walk(300, [lambda position: np.cos(position / 90) / 10, lambda drift: -abs(drift) / 100])
    sparse_mdp = mdp.to_sparse()
    forbid_expansion()
    tuning = dataclasses.replace(MATRIX_FREE, factored_stored_entry_cost=0)
    solve = sm.solve_average if discount == 1 else functools.partial(sm.solve, discount=discount)
    with use_tuning(tuning), caplog.at_level(logging.INFO, "sparsemdp"):
        actual, expected = solve(mdp), solve(sparse_mdp)
    assert "stored True" in caplog.text
    assert np.abs(actual.state_values - expected.state_values).max() <= actual.error_bound + expected.error_bound


@pytest.mark.parametrize("roughness", [0, 1])
def test_local_improvement_reaches_the_global_optimum(roughness, caplog, forbid_expansion):
    noise, grid = roughness * np.random.default_rng(0).random((90, 90)), np.arange(90)
    mdp = sm.FactoredMDP(
        states={"wealth": grid, "income": [4, 9]},
        actions={"saved": grid},
        transitions={"wealth": lambda saved: saved, "income": [[0.8, 0.2], [0.3, 0.7]]},
        rewards=lambda wealth, income, saved: np.log(1.03 * wealth + income - saved) + noise[wealth, saved],
        available=lambda wealth, income, saved: saved < 1.03 * wealth + income,
    )
    sparse_mdp = mdp.to_sparse()
    forbid_expansion()
    tuning = dataclasses.replace(MATRIX_FREE, factored_krylov_backup_cost_ratio=0, factored_min_local_search_cost=0)
    with use_tuning(tuning), caplog.at_level(logging.DEBUG, "sparsemdp"):
        result = solve_factored_discounted(mdp, 0.96, Control())
    assert caplog.text.count("Evaluation to rtol") > caplog.text.count("Full backup")
    assert_matches_explicit_solve(result, sparse_mdp, 0.96)


def test_iteration_limit_returns_valid_bound():
    mdp = MODELS["lost_sales"]()
    result = solve_factored_discounted(mdp, 0.99, Control(max_iterations=3))
    assert result.failure == "max_iterations=3 was reached"
    assert np.abs(result.values - sm.solve(mdp.to_sparse(), discount=0.99).values).max() <= result.error_bound


def test_periodic_model_has_constant_gain_and_multichain_model_expands(forbid_expansion):
    def create_model(next_phase):
        return sm.FactoredMDP(
            states={"phase": range(4)},
            actions={"bonus": range(2)},
            transitions={"phase": next_phase},
            rewards=lambda phase, bonus: phase + bonus,
        )

    multichain_mdp = create_model(lambda phase: phase)
    assert isinstance(solve_factored_average(multichain_mdp, Control()), sm.MDP)
    forbid_expansion()
    assert "depends on the state" in solve_factored_average(multichain_mdp, Control()).failure
    for minimize, expected in (False, 2.5), (True, 1.5):
        result = solve_factored_average(create_model(lambda phase: (phase + 1) % 4), Control(), minimize=minimize)
        assert abs(result.gain - expected) <= result.error_bound <= 1e-7


def test_reference_values():
    assert solve_factored_average(factored.lost_sales(4), Control()).gain == pytest.approx(-4.728526, abs=1e-6)
    assert solve_factored_average(factored.hendrix(), Control()).gain == pytest.approx(4.503, abs=1e-3)
    values = solve_factored_discounted(factored.de_moor(4, 2), 0.99, Control(), tol=1e-5).values
    assert values[0] == pytest.approx(-1501.9648, abs=1e-4)
    assert solve_factored_discounted(factored.savings(), 0.98, Control()).values[0] == pytest.approx(
        -57.73219, abs=2e-6
    )


@pytest.mark.parametrize("seed", range(40))
def test_random_model_matches_independent_enumeration(seed):
    arguments, discount, minimize = factored_models.generate_arguments(seed), [0.5, 0.99][seed % 2], seed % 3 == 0
    mdp, reference_mdp = sm.FactoredMDP(**arguments), factored_models.build_reference_mdp(arguments)
    result = solve_factored_discounted(mdp, discount, Control(), minimize=minimize)
    expected = sm.solve(reference_mdp, discount=discount, minimize=minimize)
    assert result.failure is None
    # The enumeration rounds each probability and reward, so it is a slightly different model.
    assert np.abs(result.values - expected.values).max() <= result.error_bound + expected.error_bound + 1e-10
    result, expected = solve_factored_average(mdp, Control()), sm.solve_average(reference_mdp)
    actual = sm.solve_average(result) if isinstance(result, sm.MDP) else result
    assert np.abs(actual.gain - expected.gain).max() <= actual.error_bound + expected.error_bound + 1e-12 < 3e-6


@pytest.mark.parametrize("discount", [0.9999, 1])
@pytest.mark.parametrize("krylov_cost_ratio", [0, 1e9])
def test_slow_exogenous_chain_does_not_delay_the_iteration(discount, krylov_cost_ratio, forbid_expansion):
    mdp = sm.FactoredMDP(
        states={"stock": range(30), "week": range(26), "regime": range(2)},
        actions={"target": range(30)},
        transitions={
            "stock": lambda target: target,
            "week": lambda week: (week + 1) % 26,
            "regime": [[0.999, 0.001], [0.002, 0.998]],
        },
        rewards=lambda stock, week, regime, target: week * regime - (target - week) ** 2 - 0.1 * (target - stock) ** 2,
    )
    solve = sm.solve_average if discount == 1 else functools.partial(sm.solve, discount=discount)
    expected = solve(mdp.to_sparse(), tol=1e-4)
    forbid_expansion()
    tuning = dataclasses.replace(
        MATRIX_FREE, factored_krylov_backup_cost_ratio=krylov_cost_ratio, factored_max_policy_entries=0
    )
    with use_tuning(tuning):
        actual = solve(mdp, tol=1e-4)
    assert np.abs(actual.state_values - expected.state_values).max() <= actual.error_bound + expected.error_bound
    assert actual.iterations <= 8


def test_multichain_policy_is_not_evaluated_at_a_nearby_discount(forbid_expansion):
    """Staying is greedy at first, which makes every level a recurrent class."""
    mdp = sm.FactoredMDP(
        states={"level": range(20)},
        actions={"step": range(2)},
        transitions={"level": lambda level, step: np.minimum(level + step, 19)},
        rewards=lambda level, step: level - 3 * step,
    )
    forbid_expansion()
    with use_tuning(dataclasses.replace(MATRIX_FREE, factored_krylov_backup_cost_ratio=0, factored_max_matvec_count=2)):
        solution = sm.solve_average(mdp)
    assert np.abs(solution.gain - 19).max() <= solution.error_bound
    assert solution.history.max() < 100
