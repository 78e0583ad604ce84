"""Edge cases with closed-form solutions."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import sparsemdp as sm
from tests.models import build_model, build_two_state_model, create_two_state_arrays
from tests.solvers.discounted.trials import METHODS

UNIFORM_ROW = {0: 0.5, 1: 0.5}

# Name -> (model, discount, values, policy or None).
CASES = {
    "two states": (build_model([(5, {0: 0.7, 1: 0.3})], [(-2, {0: 0.4, 1: 0.6})]), 0.9, [1760 / 73, 1060 / 73], None),
    "three states": (
        build_model([(10, {2: 1}), (1, {1: 1})], [(-5, {0: 0.5, 2: 0.5}), (2, {2: 1})], [(0, {2: 1})]),
        0.9,
        [10, 2, 0],
        [0, 1, 0],
    ),
    "span bound with midpoint shift": (build_two_state_model(), 0.99, [139400 / 499, 139800 / 499], [1, 0]),
    "zero span": (build_model([(1, {1: 1})], [(1, {0: 1})]), 0.9, [10, 10], None),
    "zero rewards": (build_model([(0, {1: 1})], [(0, {0: 1})]), 0.9, [0, 0], None),
    "identical rows": (build_model([(1, UNIFORM_ROW)], [(3, UNIFORM_ROW)]), 0.9, [19, 21], None),
    "zero discount": (build_two_state_model(), 0, [2, 3], [1, 0]),
    "delayed reward": (
        build_model([(500, {2: 1}), (0, {1: 1})], [(1, {1: 1})], [(0, {2: 1})]),
        0.999,
        [999, 1000, 0],
        [1, 0, 0],
    ),
    "integer arrays": (sm.MDP(np.array([[[0, 1], [1, 0]]]), np.array([1, 2])), 0.5, [8 / 3, 10 / 3], None),
    "as many actions as states": (sm.MDP([[[1, 0], [0.5, 0.5]], [[0, 1], [1, 0]]], [1, 5]), 0.5, [5.2, 8.4], [1, 0]),
    "an unavailable action with a zero row": (
        sm.MDP([[[0.5, 0.5], [0, 1]], [[0, 1], [0, 0]]], [[1, 2], [-1, -np.inf]]),
        0.9,
        [-70 / 11, -10],
        [0, 0],
    ),
    "unsorted, repeated and zero entries": (
        sm.MDP([sp.csr_array(([0.5, 0.25, 0.25, 0, 1], [1, 0, 1, 1, 0], [0, 3, 5]))], [1, 2]),
        0.5,
        [28 / 11, 36 / 11],
        None,
    ),
    "rewards by transition": (
        sm.MDP(create_two_state_arrays()[0], [[[4, -2], [0, 4]], [[99, 2], [0, 99]]]),
        0.9,
        [1340 / 49, 1380 / 49],
        [1, 0],
    ),
    "the lowest float as a penalty": (
        sm.MDP(create_two_state_arrays()[0], [[1, 2], [3, np.finfo(float).min]]),
        0.99,
        [139400 / 499, 139800 / 499],
        [1, 0],
    ),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", CASES)
def test_solve_matches_closed_form(case, method):
    mdp, discount, expected_values, expected_policy = CASES[case]
    solution = sm.solve(mdp, discount=discount, method=method)
    assert solution.error_bound <= min(1e-6, 1e-8 * np.abs(expected_values).max())
    assert np.abs(solution.values - expected_values).max() <= solution.error_bound + 1e-14 * np.abs(
        expected_values
    ).max() / (1 - discount)
    assert expected_policy is None or solution.policy.tolist() == expected_policy


@pytest.mark.parametrize("method", METHODS)
def test_solve_accepts_float32_rows(method):
    mdp = sm.MDP(np.float32([[[0.1, 0.2, 0.7]] * 3]), [1, 2, 3])
    assert sm.solve(mdp, discount=0.9, method=method).values == pytest.approx([24.4, 25.4, 26.4], abs=1e-6)


def test_policy_iteration_does_not_cycle_on_ties():
    solution = sm.solve(sm.examples.slippery_grid(), discount=0.99, method="policy_iteration")
    assert solution.values[0] == pytest.approx(-7.1556115214, abs=1e-7)
    assert solution.iterations <= 6


def test_solve_uses_linear_memory_on_large_ring():
    n_states = 10**6
    ring = sp.csr_array((np.ones(n_states), np.roll(np.arange(n_states), -1), np.arange(n_states + 1)))
    tracemalloc.start()
    try:
        solution = sm.solve(sm.MDP([ring], np.arange(n_states) == 0), discount=0.9)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.abs(solution.values - 0.9 ** (-np.arange(n_states) % n_states)).max() <= solution.error_bound + 1e-15
    assert peak_bytes < 1000 * n_states


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("reward_scale", [1e-290, 1e-9, 1e9, 1e15, 1e300])
def test_default_tolerance_adapts_to_reward_scale(reward_scale, method):
    transitions, rewards = create_two_state_arrays()
    solution = sm.solve(sm.MDP(transitions, rewards * reward_scale), discount=0.9, method=method)
    assert solution.values / reward_scale == pytest.approx([1340 / 49, 1380 / 49], rel=1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_solve_rejects_values_that_overflow_float64(method):
    transitions, rewards = create_two_state_arrays()
    with pytest.raises(sm.ModelError, match="too large for float64"):
        sm.solve(sm.MDP(transitions, rewards * 1e307), discount=0.99, method=method)
