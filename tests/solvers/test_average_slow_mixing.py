"""The average reward on slowly mixing models, against closed forms and scipy's LU, without decimal arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.linalg import splu

import sparsemdp as sm
from sparsemdp.runtime.tuning import Tuning, use_tuning
from tests.exact import compute_max_error


@pytest.fixture(autouse=True)
def disable_decimal_arithmetic():
    with use_tuning(Tuning(max_multiprecision_work=0)):
        yield


def assemble_model(successors, probabilities, rewards, permutation=None):
    """The arguments broadcast to (state, action, successor), and `rewards` to (state, action)."""
    successors, probabilities = np.broadcast_arrays(successors, probabilities)
    state_count, action_count, row_nnz = successors.shape
    permutation = np.arange(state_count) if permutation is None else permutation
    states, actions = np.divmod(np.arange(state_count * action_count), action_count)
    indptr = np.arange(len(states) + 1) * row_nnz
    transitions = sp.csr_array(
        (probabilities.flatten(), permutation[successors].ravel(), indptr), (len(states), state_count)
    )
    rewards = np.broadcast_to(rewards, (state_count, action_count)).ravel()
    return sm.MDP.from_pairs(transitions, rewards, permutation[states], actions)


def compute_grid_neighbors(width):
    row, column = np.divmod(np.arange(width * width)[:, None], width)
    row_steps, column_steps = np.array([[-1, 1, 0, 0], [0, 0, -1, 1]])
    return np.clip(row + row_steps, 0, width - 1) * width + np.clip(column + column_steps, 0, width - 1)


def define_grid(width, rewards):
    return compute_grid_neighbors(width)[:, None], np.where(np.eye(4), 0.7, 0.1), rewards


def define_lake(width):
    successors = compute_grid_neighbors(width)[:, [[0, 2, 3], [1, 2, 3], [2, 0, 1], [3, 0, 1]]]
    return successors, 1 / 3, -1.0 * (np.arange(width * width) > 0)[:, None]


def define_gambler(state_count):
    capital, last = np.arange(state_count)[:, None], state_count - 1
    stake = np.maximum(np.minimum([1, 2, 5, 10], np.minimum(capital, last - capital)), 1)
    return np.clip(np.stack([capital + stake, capital - stake], -1), 0, last), 0.5, -1.0 * (capital > 0)


def define_queue(state_count):
    length = np.arange(state_count)[:, None]
    probabilities = np.array([[0.495, 0.49, 0.015], [0.495, 0.5, 0.005], [0.495, 0.505, 0]])
    return (
        np.clip(length + np.array([1, -1, 0]), 0, state_count - 1)[:, None],
        probabilities,
        -0.01 * length - [0, 1, 3],
    )


DEFINITIONS = {
    "grid": lambda: define_grid(40, -1.0 * (np.arange(1600) > 0)[:, None]),
    "random grid": lambda: define_grid(40, np.random.default_rng(0).random((1600, 4))),
    "lake": lambda: define_lake(40),
    "gambler": lambda: define_gambler(5000),
    "queue": lambda: define_queue(5000),
}


def assert_optimal(mdp, solution):
    """Evaluate the unichain policy by LU. The residual of that bias bounds the optimal gain from above."""
    chain, rewards = sm.policy_matrices(mdp, solution.policy)
    system = sp.csc_array(sp.eye_array(mdp.n_states) - chain)
    bias = splu(sp.hstack([np.ones((mdp.n_states, 1)), system[:, 1:]], format="csc")).solve(rewards)
    gain, bias[0] = bias[0], 0
    assert np.abs(solution.gain - gain).max() <= solution.error_bound + 1e-10
    assert solution.error_bound <= 1e-8 * abs(gain)
    assert np.ptp(solution.bias - bias) <= 1e-7 * np.ptp(bias)
    assert (sm.bellman(mdp, solution.bias, discount=1) - solution.bias).max() <= gain + 1e-9 * np.ptp(bias)


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("name", DEFINITIONS)
def test_solve_average_matches_sparse_lu(name, is_shuffled):
    definition = DEFINITIONS[name]()
    permutation = np.random.default_rng(1).permutation(len(definition[0])) if is_shuffled else None
    mdp = assemble_model(*definition, permutation)
    assert_optimal(mdp, sm.solve_average(mdp))


@settings(max_examples=15, deadline=None, derandomize=True, suppress_health_check=["function_scoped_fixture"])
@given(width=st.integers(9, 24), seed=st.integers(0, 1000), action_count=st.sampled_from([1, 4]))
def test_solve_average_on_grid_with_random_rewards_matches_sparse_lu(width, seed, action_count):
    mdp = assemble_model(*define_grid(width, np.random.default_rng(seed).random((width * width, action_count))))
    assert_optimal(mdp, sm.solve_average(mdp))


def test_solve_average_solves_end_components_of_different_scales_together():
    successors, probabilities, rewards = define_lake(12)
    scales, state_count = np.array([1e-6, 1, 1e3]), len(successors)
    expected = sm.solve_average(assemble_model(successors, probabilities, rewards)).gain[0] * scales
    all_successors = np.concatenate([successors + index * state_count for index in range(len(scales))])
    solution = sm.solve_average(assemble_model(all_successors, probabilities, np.kron(scales[:, None], rewards)))
    assert solution.gain == pytest.approx(np.repeat(expected, state_count), rel=2e-8, abs=0)


def test_tied_actions_on_a_slowly_mixing_grid_are_resolved_by_bias():
    """With r = 1 + h − P·h for every action, all policies have gain 1, and the best bias minimises the mean of h."""
    potential = np.random.default_rng(0).random(400)
    grid = assemble_model(*define_grid(20, potential[:, None]))
    rewards = 1 + grid.rewards - grid.transitions @ potential
    solution = sm.solve_average(sm.MDP.from_pairs(grid.transitions, rewards, grid.states, grid.actions))
    assert solution.bias == pytest.approx(potential - sm.solve_average(grid, minimize=True).gain, abs=1e-7)


def compute_birth_death_solution(up_probabilities, down_probabilities, rewards):
    """Return the exact gain and bias, from detailed balance. The probabilities must be short binary fractions."""
    up, down, rewards = ([Fraction(x) for x in vector] for vector in (up_probabilities, down_probabilities, rewards))
    weights = [Fraction(1)]
    for state in range(1, len(rewards)):
        weights.append(weights[-1] * up[state - 1] / down[state])
    gain, excess, bias = math.sumprod(weights, rewards) / sum(weights), 0, [0]
    for state in range(len(rewards) - 1):
        excess += weights[state] * (rewards[state] - gain)
        bias.append(bias[-1] - excess / (weights[state] * up[state]))
    mean = math.sumprod(weights, bias) / sum(weights)
    return gain, [value - mean for value in bias]


@pytest.mark.parametrize(("lower_count", "upper_count"), [(0, 400), (60, 60), (150, 100), (100, 150)])
@pytest.mark.parametrize("reward_offset", [0, -0.25, -3])
def test_chain_with_two_metastable_regions_matches_detailed_balance(lower_count, upper_count, reward_offset):
    """The chain drifts down in the lower states and up in the others, and crosses once in up to 1e45 steps."""
    state_count = lower_count + upper_count
    states = np.arange(state_count)[:, None]
    up, down = np.where(states < lower_count, [0.25, 0.5], [0.5, 0.25]).T
    rewards = reward_offset + states / 512
    successors = np.clip(states + np.array([1, -1, 0]), 0, state_count - 1)[:, None]
    mdp = assemble_model(successors, np.column_stack([up, down, 1 - up - down])[:, None], rewards)
    gain, bias = compute_birth_death_solution(up, down, rewards[:, 0])
    solution = sm.solve_average(mdp)
    assert compute_max_error(solution.gain, [gain] * state_count) <= solution.error_bound <= 1e-8 * abs(gain)
    assert compute_max_error(solution.bias, bias) <= solution.bias_error_bound <= 1e-7 * max(map(abs, bias))


def test_bias_of_unstable_queue_satisfies_poisson_equation():
    """A simulation from the empty queue is too short to reach the full one, where the chain stays."""
    mdp = assemble_model(*define_queue(10_000))
    policy = np.zeros(mdp.n_states, int)
    solution, (chain, rewards) = sm.evaluate_average(mdp, policy), sm.policy_matrices(mdp, policy)
    assert solution.gain == pytest.approx(-0.01 * (9999 - 0.49 / 0.005), rel=1e-8)
    assert np.abs(rewards + chain @ solution.bias - solution.bias - solution.gain).max() < 1e-5
    assert solution.bias_error_bound <= 1e-8 * np.abs(solution.bias).max()
