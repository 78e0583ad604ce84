"""Warm starts, Q-values and optimal actions of the average-reward criterion."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsemdp as sm
from tests.exact import compute_exact_rows, compute_max_error
from tests.exact_average import (
    compute_optimal_bias,
    compute_optimal_gains,
    compute_policy_gain_and_bias,
    get_exact_rewards,
    multiply_matrix_vector,
)
from tests.models import build_model, build_two_state_model, draw_pairs, draw_tiny_model
from tests.variants import draw_variant


def build_queue(n_states):
    """A birth-death chain with three service rates, whose costs rise with the rate and the queue length."""
    states, actions = np.divmod(np.arange(3 * n_states), 3)
    service = 0.3 + 0.15 * actions
    columns = np.clip(states[:, None] + [-1, 1], 0, n_states - 1).ravel()
    transitions = sp.csr_array((np.c_[service, 1 - service].ravel(), columns, 2 * np.arange(3 * n_states + 1)))
    return sm.MDP.from_pairs(transitions, -0.01 * states - actions**2, states, actions)


@pytest.mark.parametrize("seed", range(150))
def test_optimal_actions_include_all_solutions_of_the_optimality_equations(seed):
    rng, minimize = np.random.default_rng(seed), seed % 2 == 1
    mdp = draw_variant(draw_tiny_model(rng, extreme=seed % 3 == 0), rng)
    rows, rewards = compute_exact_rows(mdp), np.array(get_exact_rewards(mdp, range(mdp.n_pairs)))
    gain, bias = np.array(compute_optimal_gains(mdp, minimize)), np.array(compute_optimal_bias(mdp, minimize))
    expected = multiply_matrix_vector(rows, gain) == gain[mdp.states]
    expected &= rewards + multiply_matrix_vector(rows, bias) == (gain + bias)[mdp.states]
    solution = sm.solve_average(mdp, minimize=minimize, tol=1e-2 * np.abs(mdp.rewards).max() + 1 if seed % 5 else None)
    assert solution.optimal_actions[expected].all()


@pytest.mark.parametrize(
    "mdp", [build_queue(300), sm.MDP.from_pairs(*draw_pairs(np.random.default_rng(0), 500, 4, 3))], ids=repr
)
def test_unique_optimal_actions_are_identified(mdp):
    solution = sm.solve_average(mdp)
    np.testing.assert_array_equal(mdp.actions[solution.optimal_actions], solution.policy)
    np.testing.assert_allclose(mdp.to_table(solution.q).max(axis=1), solution.bias, atol=1e-5)


def test_optimal_actions_keep_ties_between_absorbing_states_and_drop_lower_gains():
    start = [(3, {1: 1}), (3, {2: 1}), (2, {1: 1}), (100, {3: 1})]
    mdp = build_model(start, [(1, {1: 1})], [(1, {2: 1}), (0, {2: 1})], [(0, {3: 1})])
    assert sm.solve_average(mdp).optimal_actions.tolist() == [True, True, False, False, True, True, False, True]


@pytest.mark.parametrize("minimize", [False, True])
def test_q_values(minimize):
    sign, mdp = -1 if minimize else 1, build_two_state_model()
    solution = sm.solve_average(mdp.with_rewards(sign * mdp.rewards), minimize=minimize)
    assert sign * solution.q == pytest.approx([-2.04, -0.64, 0.16, -3.44])
    evaluation = sm.evaluate_average(mdp, [1, 1])
    assert evaluation.q == pytest.approx([0, 0.5, 1.75, -0.5])
    with pytest.raises(ValueError, match="requires a solution of solve_average"):
        _ = evaluation.optimal_actions


@pytest.mark.parametrize("seed", range(60))
def test_tolerance_is_met_from_any_initial_bias(seed):
    rng, minimize = np.random.default_rng(seed), seed % 2 == 1
    mdp = draw_variant(draw_tiny_model(rng, extreme=seed % 3 == 0), rng)
    expected, cold = compute_optimal_gains(mdp, minimize), sm.solve_average(mdp, minimize=minimize)
    noise = rng.uniform(-1, 1, mdp.n_states)
    tol = max(1e-9, 1e-14 * float(max(map(abs, expected))))
    for initial in cold, cold.bias, cold.bias + 1e-3 * noise, noise, 1.7e308 * noise:
        solution = sm.solve_average(mdp, tol=tol, minimize=minimize, initial=initial)
        assert compute_max_error(solution.gain, expected) <= solution.error_bound <= tol
        policy_gain, _ = compute_policy_gain_and_bias(mdp, solution.policy)
        assert compute_max_error(solution.gain, policy_gain) <= solution.error_bound
        if seed % 3:
            np.testing.assert_allclose(solution.bias, cold.bias, rtol=1e-6, atol=1e-6)


def test_warm_start_saves_iterations():
    mdp = build_queue(1000)
    changed = mdp.with_rewards(mdp.rewards - 0.001 * mdp.actions)
    cold, warm = sm.solve_average(changed), sm.solve_average(changed, initial=sm.solve_average(mdp).bias)
    assert warm.iterations < cold.iterations
    assert np.abs(warm.gain - cold.gain).max() <= warm.error_bound + cold.error_bound


def test_invalid_initial_bias():
    with pytest.raises(ValueError, match=r"initial has shape \(3,\), but the model has 2 states"):
        sm.solve_average(build_two_state_model(), initial=[0, 0, 0])
    with pytest.raises(ValueError, match=r"initial\[1\] is nan"):
        sm.solve_average(build_two_state_model(), initial=[0, np.nan])
