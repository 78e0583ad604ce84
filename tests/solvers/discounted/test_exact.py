"""Tiny random models against solutions in rational arithmetic."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparsemdp as sm
from tests import exact
from tests.models import draw_policy, draw_tiny_model
from tests.solvers.discounted.trials import DISCOUNTS, EVALUATION_METHODS, METHODS, check_evaluate, check_solve

SEEDS = st.integers(0, 2**32)


@given(SEEDS, st.booleans())
def test_exact_policy_iteration_matches_enumeration(seed, minimize):
    mdp = draw_tiny_model(np.random.default_rng(seed), max_states=3)
    values_by_policy = [
        exact.compute_policy_values(mdp, mdp.actions[list(policy_pairs)], 0.9)
        for policy_pairs in exact.enumerate_policies(mdp)
    ]
    expected = [(min if minimize else max)(values) for values in zip(*values_by_policy, strict=True)]
    assert exact.compute_optimal_values(mdp, 0.9, minimize) == expected


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_solve_satisfies_error_bound(method):
    for seed in range(100):
        check_solve(np.random.default_rng(seed), method)


@pytest.mark.parametrize("method", EVALUATION_METHODS)
def test_evaluate_satisfies_error_bound(method):
    for seed in range(100):
        check_evaluate(np.random.default_rng(seed), method)


@given(SEEDS, st.sampled_from(DISCOUNTS), st.booleans())
def test_documented_min_tolerance_is_attainable(seed, discount, stochastic):
    rng = np.random.default_rng(seed)
    mdp = draw_tiny_model(rng, extreme=True)
    policy = draw_policy(rng, mdp, stochastic=stochastic)
    expected = exact.compute_policy_values(mdp, policy, discount)
    min_tolerance = exact.compute_min_tolerance(mdp, float(max(map(abs, expected))), discount, policy)
    assert (
        exact.compute_max_error(sm.evaluate(mdp, policy, discount=discount, tol=min_tolerance).values, expected)
        <= min_tolerance
    )
    expected = exact.compute_optimal_values(mdp, discount)
    min_tolerance = exact.compute_min_tolerance(mdp, float(max(map(abs, expected))), discount)
    assert (
        exact.compute_max_error(sm.solve(mdp, discount=discount, tol=min_tolerance).values, expected) <= min_tolerance
    )


@given(SEEDS, st.sampled_from([None, 1e-12, 0.1, 10]), st.booleans())
def test_optimal_actions_contains_every_optimal_pair(seed, tol, minimize):
    mdp = draw_tiny_model(np.random.default_rng(seed))
    solution = sm.solve(mdp, discount=0.75, tol=tol, minimize=minimize, method="value_iteration")
    expected = exact.compute_optimal_values(mdp, 0.75, minimize)
    for pair, row in enumerate(exact.compute_exact_rows(mdp)):
        q_value = (
            exact.Fraction(mdp.rewards[pair]) + sum(p * value for p, value in zip(row, expected, strict=True)) * 3 / 4
        )
        loss = abs(q_value - expected[mdp.states[pair]])
        assert abs(solution.q[pair] - q_value) <= solution.error_bound + 1e-13
        if loss == 0:
            assert solution.optimal_actions[pair]
        elif solution.optimal_actions[pair]:
            assert loss <= 4 * solution.error_bound + 1e-12


@given(SEEDS, st.sampled_from(METHODS))
def test_minimize_equals_maximizing_negated_rewards(seed, method):
    mdp = draw_tiny_model(np.random.default_rng(seed))
    negated = sm.MDP.from_pairs(mdp.transitions, -mdp.rewards, mdp.states, mdp.actions)
    minimized = sm.solve(mdp, discount=0.8, minimize=True, method=method)
    maximized = sm.solve(negated, discount=0.8, method=method)
    assert minimized.values.tolist() == (-maximized.values).tolist()
    assert minimized.policy.tolist() == maximized.policy.tolist()
    assert not np.signbit(minimized.values[minimized.values == 0]).any()
