"""Seeded tiny models against exact enumeration: both the reported values and those of the returned policy."""

import math
import os
from fractions import Fraction

import numpy as np
import pytest

import sparsemdp as sm
from sparsemdp.runtime.tuning import Tuning, use_tuning
from tests import exact_undiscounted as exact
from tests.exact import EXACT_REWARDS, build_policy_chain
from tests.variants import draw_variant, select_states

MODEL_COUNT = int(os.environ.get("SPARSEMDP_TEST_MODELS", 400))
parametrize_scaling = pytest.mark.parametrize("extreme", [False, True], ids=["plain", "extreme"])


def generate_tiny_models(seed, extreme, count=MODEL_COUNT):
    """Yield models with many ties, zero-reward cycles and closed classes. The last state is usually absorbing."""
    for index in range(count):
        rng = np.random.default_rng([seed, extreme, index])
        n_states = rng.integers(2, 6)
        action_counts = rng.integers(1, 4 if n_states < 5 else 3, n_states)
        states = np.repeat(np.arange(n_states), action_counts)
        n_pairs = len(states)
        weights = (
            rng.choice([1.0, 2.0, 3.0], (n_pairs, n_states)) if rng.random() < 0.6 else rng.random((n_pairs, n_states))
        )
        weights *= rng.random((n_pairs, n_states)) < 0.7 * rng.random()
        low, high = [(-2, 0), (0, 2), (-2, 2), (-3, 1)][rng.integers(4)]
        rewards = rng.integers(low, high + 1, n_pairs) * 1.0 if rng.random() < 0.6 else rng.uniform(low, high, n_pairs)
        rewards *= rng.random(n_pairs) < rng.choice([0.5, 1])
        if extreme:
            weights *= 10.0 ** -(rng.integers(0, 16, weights.shape) * (rng.random(weights.shape) < 0.7))
            rewards *= 10.0 ** rng.integers(-12, 13, n_pairs if rng.random() < 0.4 else None)
        weights[np.arange(n_pairs), rng.integers(n_states, size=n_pairs)] += 1
        for absorbing in range(n_states - rng.choice([0, 1, 1, 1, 2]), n_states):
            weights[states == absorbing], rewards[states == absorbing] = np.arange(n_states) == absorbing, 0
        actions = np.arange(n_pairs) - (np.cumsum(action_counts) - action_counts)[states]
        yield draw_variant(sm.MDP.from_pairs(weights, rewards, states, actions, normalize=True), rng), rng


def assert_within_bounds(values, expected, errors):
    for value, exact_value, error in zip(values, expected, np.broadcast_to(errors, len(values)), strict=True):
        if isinstance(exact_value, float):
            assert value == exact_value
        else:
            assert abs(Fraction(value) - exact_value) <= error


def assert_bounds_enclose(solution, expected):
    assert_within_bounds(solution.values, expected, solution.errors)
    assert all(
        lower <= exact_value <= upper
        for lower, exact_value, upper in zip(solution.lower, expected, solution.upper, strict=True)
    )


def compute_default_tolerance(values):
    scale = np.abs(values[np.isfinite(values)]).max(initial=0)
    return max(min(1e-6, 1e-8 * scale), 9e-16 * scale, 1e-307)


def check_total_reward(mdp, sign, **options):
    expected = exact.compute_optimal_total_rewards(mdp, sign)
    if expected is None:
        with pytest.raises(sm.ModelError, match="solve_average"):
            sm.solve(mdp, discount=1, minimize=sign < 0, **options)
        return
    try:
        solution = sm.solve(mdp, discount=1, minimize=sign < 0, **options)
    except sm.ModelError:
        assert has_gain_near_zero(mdp)
        return
    assert solution.error_bound <= compute_default_tolerance(solution.values)
    assert_within_bounds(sign * solution.values, expected, solution.error_bound)
    assert_within_bounds(
        solution.values, exact.compute_total_rewards(*build_policy_chain(mdp, solution.policy)), solution.error_bound
    )


def has_gain_near_zero(mdp):
    return any(
        abs(exact.compute_class_gain(rows, rewards, members)) < 1e-14 * np.abs(mdp.rewards).max()
        for rows, rewards in exact.enumerate_chains(mdp)
        for members in exact.find_recurrent_classes(rows)
        if any(rewards[i] for i in members)
    )


@parametrize_scaling
@pytest.mark.slow
def test_solve_matches_enumeration(extreme):
    for mdp, rng in generate_tiny_models(0, extreme):
        check_total_reward(mdp, int(rng.choice([1, 1, -1])))


@parametrize_scaling
@pytest.mark.parametrize(
    "method", ["value_iteration", "gauss_seidel", "policy_iteration", "modified_policy_iteration", "linear_program"]
)
@pytest.mark.slow
def test_named_method_matches_enumeration(method, extreme):
    for mdp, _ in generate_tiny_models(1, extreme, MODEL_COUNT // (50 if extreme else 10)):
        check_total_reward(mdp, 1, method=method)


@parametrize_scaling
@pytest.mark.slow
def test_solve_with_initial_values_or_policy_matches_enumeration(extreme):
    for mdp, rng in generate_tiny_models(2, extreme, MODEL_COUNT // 4):
        policy = rng.integers(np.diff(mdp.csr.state_indptr))
        starts = {"initial": rng.normal(size=mdp.n_states)}, {"initial_policy": policy}
        check_total_reward(mdp, 1, **starts[rng.integers(2)])


@parametrize_scaling
@pytest.mark.slow
def test_evaluate_matches_exact_policy_values(extreme):
    for mdp, rng in generate_tiny_models(3, extreme):
        first_policy, second_policy = (rng.integers(np.diff(mdp.csr.state_indptr)) for _ in range(2))
        one_hot = np.eye(mdp.n_actions)
        policy = first_policy if rng.random() < 0.5 else one_hot[first_policy] / 4 + 3 * one_hot[second_policy] / 4
        expected = exact.compute_total_rewards(*build_policy_chain(mdp, policy))
        try:
            solution = sm.evaluate(mdp, policy, discount=1, method=rng.choice(["direct", "iterative"]))
        except sm.ModelError:
            # Rewards whose mean under a stochastic policy is zero still leave the sum without a limit.
            assert policy.ndim == 2 or any(v is exact.NO_LIMIT or v != v for v in expected) or has_gain_near_zero(mdp)
            continue
        assert_within_bounds(solution.values, expected, solution.error_bound)


@parametrize_scaling
@pytest.mark.slow
def test_solve_reachability_matches_enumeration(extreme):
    for mdp, rng in generate_tiny_models(4, extreme):
        goal, minimize = {mdp.n_states - 1}, rng.random() < 0.5
        avoid = {int(rng.integers(mdp.n_states))} if rng.random() < 0.6 else set()
        values_by_state = zip(
            *(exact.compute_reachability(rows, goal, avoid) for rows, _ in exact.enumerate_chains(mdp)), strict=True
        )
        expected = [(min if minimize else max)(column) for column in values_by_state]
        solution = sm.solve_reachability(
            mdp, select_states(mdp, goal), avoid=select_states(mdp, avoid) or None, minimize=minimize
        )
        assert_bounds_enclose(solution, expected)
        assert_bounds_enclose(
            solution, exact.compute_reachability(build_policy_chain(mdp, solution.policy)[0], goal, avoid)
        )
        assert (solution.errors <= 1e-6 * solution.values).all()
        assert all(
            error == 0 for error, exact_value in zip(solution.errors, expected, strict=True) if exact_value in (0, 1)
        )
        assert solution.optimal_actions[mdp.csr.state_indptr[:-1] + solution.policy].all()


@parametrize_scaling
@pytest.mark.slow
def test_solve_to_goal_matches_enumeration(extreme):
    for mdp, rng in generate_tiny_models(5, extreme):
        goal = {mdp.n_states - 1}
        sign = int(rng.choice([1, -1]))
        missed = rng.choice(["forbidden", "infinite"])
        improper_value = math.inf if missed == "infinite" else -sign * math.inf
        expected = exact.compute_optimal_goal_rewards(mdp, goal, sign, sign * improper_value)
        if expected is None:
            with pytest.raises(sm.ModelError, match="without bound"):
                sm.solve_to_goal(mdp, select_states(mdp, goal), minimize=sign < 0, missed=missed)
            continue
        try:
            solution = sm.solve_to_goal(mdp, select_states(mdp, goal), minimize=sign < 0, missed=missed)
        except sm.ModelError:
            assert mdp in EXACT_REWARDS  # Rounded means of rewards by transition leave the sign of a zero gain open.
            assert has_gain_near_zero(mdp)
            continue
        assert_bounds_enclose(solution, [sign * exact_value for exact_value in expected])
        assert_bounds_enclose(
            solution, exact.compute_goal_rewards(*build_policy_chain(mdp, solution.policy), goal, improper_value)
        )
        atol = compute_default_tolerance(solution.values) if mdp.rewards.min() < 0 < mdp.rewards.max() else 0
        assert (solution.errors <= atol + 1e-6 * np.abs(solution.values)).all()


@parametrize_scaling
@pytest.mark.parametrize(
    "check",
    [
        test_solve_matches_enumeration,
        test_solve_reachability_matches_enumeration,
        test_solve_to_goal_matches_enumeration,
    ],
)
@pytest.mark.parametrize("max_factor_entries", [0, math.inf], ids=["krylov", "elimination"])
@pytest.mark.slow
def test_methods_for_large_components_match_enumeration(max_factor_entries, check, extreme):
    with use_tuning(Tuning(max_compiled_elimination_entries=0, max_scc_factor_entries=max_factor_entries)):
        check(extreme)
