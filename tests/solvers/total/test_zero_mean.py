"""Cycles with rewards of both signs and a mean of zero, exactly or up to rounding, on the way to a goal."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sparsemdp as sm
from benchmarks.slow_mixing_problems import SHAPES, build_lattice
from sparsemdp.bounds.exact_solution import is_exact_solution
from sparsemdp.bounds.reward_rounding import compute_lowest_bits
from sparsemdp.examples.pairs import assemble_pairs
from sparsemdp.operators.bellman import BellmanOperator
from tests import exact_undiscounted as exact
from tests.models import build_model


def shape_rewards(pairs, potential, base_rewards=0.0):
    return replace(pairs, rewards=base_rewards + (pairs.transitions @ potential - potential[pairs.states]))


def compute_corner_distances(width):
    return np.add(*np.divmod(np.arange(width * width), width)).astype(float)


def make_goal_absorbing(pairs):
    is_goal_pair, transitions = pairs.sets["goal"][pairs.states], pairs.transitions.tolil()
    transitions[is_goal_pair] = 0
    transitions[np.flatnonzero(is_goal_pair), pairs.states[is_goal_pair]] = 1
    return replace(pairs, transitions=transitions.tocsr(), rewards=np.where(is_goal_pair, 0, pairs.rewards))


def assert_solution_matches(solution, expected, expected_errors=0.0):
    """Check the values, and those of the policy by a dense linear solve."""
    assert (np.abs(solution.values - expected) <= solution.errors + expected_errors).all()
    assert (solution.errors <= 1e-6 * np.abs(solution.values) + 1e-6).all()
    chain, rewards = sm.policy_matrices(solution.mdp, solution.policy)
    states = np.flatnonzero(~solution.ended)
    policy_values = np.linalg.solve(np.eye(len(states)) - chain[states][:, states].toarray(), rewards[states])
    assert (np.abs(policy_values - solution.values[states]) <= solution.errors[states] + 1e-9).all()


@pytest.mark.parametrize("options", [{}, {"minimize": True}, {"missed": "infinite"}])
def test_exactly_shaped_grid_has_exact_values(options):
    distances = compute_corner_distances(30)
    solution = sm.solve_to_goal(shape_rewards(build_lattice(900, success=0.625), distances).build(), "goal", **options)
    assert solution.values.tolist() == (58 - distances).tolist()
    assert solution.error_bound < 1e-13


@pytest.mark.parametrize("width", [5, 8, 30])
@pytest.mark.parametrize("minimize", [False, True])
def test_grid_shaped_up_to_rounding_has_potential_differences_as_values(width, minimize):
    distances = compute_corner_distances(width)
    mdp = shape_rewards(build_lattice(width * width), distances).build()
    assert_solution_matches(sm.solve_to_goal(mdp, "goal", minimize=minimize), distances[-1] - distances)


@pytest.mark.parametrize("shape", ["grid", "cube", "lake", "queue", "gambler", "criss_cross"])
@pytest.mark.parametrize("cost_fraction", [0, 0.2, 1])
def test_shaping_adds_potential_differences_to_values(shape, cost_fraction):
    pairs, rng = SHAPES[shape](216), np.random.default_rng(0)
    potential = rng.normal(scale=10, size=pairs.n_states)
    base_rewards = -1.0 * (rng.random(len(pairs.rewards)) < cost_fraction)
    unshaped = sm.solve_to_goal(replace(pairs, rewards=base_rewards).build(), "goal")
    solution = sm.solve_to_goal(shape_rewards(pairs, potential, base_rewards).build(), "goal")
    assert_solution_matches(
        solution, unshaped.values + potential[pairs.sets["goal"]] - potential, unshaped.errors + 1e-8
    )


@pytest.mark.parametrize("shape", ["grid", "lake"])
@pytest.mark.parametrize("offset", [1e3, 1e6])
def test_constant_in_potential_does_not_change_values(shape, offset):
    distances = compute_corner_distances(20)
    mdp = shape_rewards(SHAPES[shape](400), offset + 0.1 * distances).build()
    assert_solution_matches(sm.solve_to_goal(mdp, "goal"), 0.1 * (38 - distances), 1e-12 * offset)


@pytest.mark.parametrize("success", [0.625, 0.8])
@pytest.mark.parametrize("method", ["auto", "policy_iteration"])
def test_total_reward_of_shaped_grid_with_absorbing_goal(success, method):
    distances = compute_corner_distances(20)
    mdp = make_goal_absorbing(shape_rewards(build_lattice(400, success=success), distances)).build()
    solution = sm.solve(mdp, discount=1, method=method)
    assert np.abs(solution.values - (38 - distances)).max() <= solution.error_bound <= 38e-8
    assert sm.evaluate(mdp, solution, discount=1).values == pytest.approx(38 - distances, abs=1e-6)


def test_total_reward_of_shaped_grid_stays_in_zero_reward_loop():
    pairs, distances = build_lattice(100), compute_corner_distances(10)
    pairs = make_goal_absorbing(shape_rewards(pairs, -distances))
    transitions = pairs.transitions.tolil()
    transitions[0] = np.eye(100)[0]  # Waiting in the first corner is better than reaching the goal.
    mdp = replace(pairs, transitions=transitions.tocsr(), rewards=np.append(0, pairs.rewards[1:])).build()
    solution = sm.solve(mdp, discount=1)
    reach_probabilities = sm.solve_reachability(mdp, [0], rtol=1e-9).values
    expected = distances - 18 * (1 - reach_probabilities)
    assert np.abs(solution.values - expected).max() <= solution.error_bound + 1e-7


@pytest.mark.parametrize("cycle", [(1, -1), (0.1, 0.2, -0.3), (-0.1, -0.2, 0.3), (0.1, 0.7, -0.7, -0.1)])
@pytest.mark.parametrize("repeat_count", [1, 20])
@pytest.mark.parametrize("sign", [1, -1])
def test_ring_with_zero_mean_collects_best_partial_sum(cycle, repeat_count, sign):
    """Each state moves on, moves on at an extra cost, or enters the goal with reward 5."""
    rewards = np.tile(cycle, repeat_count)
    length = len(rewards)
    pairs_by_state = [
        [
            (sign * reward, {(state + 1) % length: 1}),
            (sign * (reward - 1), {(state + 1) % length: 1}),
            (sign * 5, {length: 1}),
        ]
        for state, reward in enumerate(rewards)
    ]
    solution = sm.solve_to_goal(build_model(*pairs_by_state, [(0, {length: 1})]), [length], minimize=sign < 0)
    expected = [5 + max(0, *np.cumsum(np.roll(cycle, -state))) for state in range(length)]
    assert_solution_matches(solution, sign * np.append(expected, 0), 1e-15)


@pytest.mark.parametrize("gain", [1e-3, 1e-8, 1e-11])
@pytest.mark.parametrize("width", [3, 12])
def test_positive_cycle_beyond_rounding_is_unbounded(gain, width):
    pairs = build_lattice(width * width, success=1)
    base_rewards = gain * (np.arange(len(pairs.rewards)) == 3)  # From state 0 to state 1.
    mdp = shape_rewards(pairs, np.random.default_rng(0).normal(size=pairs.n_states), base_rewards).build()
    with pytest.raises(sm.ModelError, match="without bound"):
        sm.solve_to_goal(mdp, "goal")


@pytest.mark.parametrize("pairs", [SHAPES["lake"](216), build_lattice(100, success=1)])
def test_total_reward_is_not_infinite_through_rounding_error(pairs):
    pairs = make_goal_absorbing(shape_rewards(pairs, np.random.default_rng(0).normal(size=pairs.n_states).cumsum()))
    with pytest.raises(sm.ModelError, match="no limit"):
        sm.solve(pairs.build(), discount=1)


def test_large_penalty_does_not_hide_positive_cycle():
    pairs = build_lattice(100, success=1)
    base_rewards = np.where(pairs.states == 50, -1e200, 1e-3 * (pairs.states == 0))
    with pytest.raises(sm.ModelError, match="without bound"):
        sm.solve_to_goal(shape_rewards(pairs, compute_corner_distances(10), base_rewards).build(), "goal")


def test_large_integer_rewards_do_not_hide_positive_cycle():
    pairs = build_lattice(100, success=1)
    potential = np.random.default_rng(0).integers(10**10, size=100).astype(float)
    with pytest.raises(sm.ModelError, match="without bound"):
        sm.solve_to_goal(shape_rewards(pairs, potential, 1.0 * (pairs.states == 0)).build(), "goal")


@pytest.mark.parametrize("final_reward", [1e250, -1e250, 1e15])
@pytest.mark.parametrize("loop_reward", [1.5, 0.5])
def test_huge_final_reward_does_not_change_sign_of_cycle(final_reward, loop_reward):
    """Neighbours on a ring form cycles with rewards `loop_reward` and -1. Only state 0 enters the goal."""
    length = 40
    pairs_by_state = [
        [(loop_reward if state % 2 else -1, {(state + 1) % length: 1}), (-1, {(state - 1) % length: 1})]
        for state in range(length)
    ]
    pairs_by_state[0].append((final_reward, {length: 1}))
    mdp = build_model(*pairs_by_state, [(0, {length: 1})])
    if loop_reward > 1:
        with pytest.raises(sm.ModelError, match="without bound"):
            sm.solve_to_goal(mdp, [length])
    else:
        assert sm.solve_to_goal(mdp, [length]).values[:length] == pytest.approx(final_reward, rel=1e-6)


def test_many_small_zero_mean_cycles_in_series():
    state = np.arange(2001)[:, None]
    successors = np.minimum(np.hstack([state ^ 1, state + 2]), 2000)
    pairs = assemble_pairs(successors[..., None], 1, 0).with_sets(goal=2000)
    potential = np.random.default_rng(0).normal(size=2001)
    solution = sm.solve_to_goal(shape_rewards(pairs, potential).build(), "goal")
    assert (np.abs(solution.values - (potential[-1] - potential)) <= solution.errors).all()


def test_time_limit_raises_convergence_error():
    mdp = shape_rewards(build_lattice(10_000), compute_corner_distances(100)).build()
    with pytest.raises(sm.ConvergenceError, match="time_limit"):
        sm.solve_to_goal(mdp, "goal", time_limit=0)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_shaped_tiny_model_matches_enumeration_of_unshaped_model(seed):
    rng, state_count = np.random.default_rng(seed), 4
    successors, weights = rng.integers(state_count, size=(state_count, 2, 2)), rng.random((state_count, 2, 2))
    successors[:, 0, 0] = np.minimum(np.arange(state_count) + 1, state_count - 1)
    pairs = assemble_pairs(successors, weights / weights.sum(-1, keepdims=True), -1.0 * (rng.random((4, 2)) < 0.3))
    expected = exact.compute_optimal_goal_rewards(pairs.build(), {state_count - 1}, 1, -np.inf)
    potential = np.append(rng.normal(size=state_count - 1), 0)
    solution = sm.solve_to_goal(shape_rewards(pairs, potential, pairs.rewards).build(), [state_count - 1])
    assert_solution_matches(solution, np.array(expected, float) - potential, 1e-9)


@given(st.floats(allow_nan=False, allow_infinity=False).filter(bool))
def test_compute_lowest_bits_leaves_odd_quotient(number):
    assert (Fraction(number) / Fraction(compute_lowest_bits(np.array([number]))[0])) % 2 == 1


@pytest.mark.parametrize(("loop_reward", "expected"), [(-1.0, True), (-2.0, True), (-1 + 2**-53, False)])
def test_is_exact_solution_detects_one_unit_of_rounding(loop_reward, expected):
    mdp = build_model([(1, {1: 1})], [(4, {2: 1}), (loop_reward, {0: 1})], [(0, {2: 1})])
    operator, values = BellmanOperator.from_model(mdp, 1.0, 1), np.array([5.0, 4, 0])
    assert is_exact_solution(operator, values, np.ones(4, bool), np.array([0, 1])) is expected
