"""A huge penalty must not reduce the accuracy of states that avoid it."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import sparsemdp as sm
from tests import exact, exact_undiscounted
from tests.models import draw_policy, draw_tiny_model
from tests.solvers.discounted.trials import METHODS
from tests.variants import add_penalty_state

CASES = [(1, -1e15), (1, -1e300), (1e-9, -1e3)]  # (reward_scale, penalty)
DIRECTIONS = (0, 1), (1, 0), (0, -1), (-1, 0)


def build_grid(side, reward_scale, penalty=None, *, is_reachable=False):
    """Return a slippery grid whose last cell is absorbing, followed by a penalty state that leads back to cell 0."""
    cell_count = side * side
    state_count, cells = cell_count + (penalty is not None), np.arange(cell_count - 1)
    row, column = np.divmod(cells, side)
    successors = [
        np.clip(row + row_offset, 0, side - 1) * side + np.clip(column + column_offset, 0, side - 1)
        for row_offset, column_offset in DIRECTIONS
    ]
    costs = reward_scale * np.random.default_rng(0).uniform(0.5, 1.5, (4, len(cells)))
    columns = [
        np.broadcast_arrays(cells, action, successors[(action + rotation) % 4], probability, -costs[action])
        for action in range(4)
        for probability, rotation in ((0.8, 0), (0.1, 1), (0.1, 3))
    ]
    if penalty is not None:
        columns.append([[state_count - 1], [0], [0], [1], [penalty]])
    if is_reachable:
        columns.append(np.broadcast_arrays(cells, 4, state_count - 1, 1, 0))
    return sm.MDP.from_transitions(*map(np.concatenate, zip(*columns, strict=True)))


def compute_reference_solution(grid, discount, reward_scale):
    """Return the optimal policy of a grid without a penalty, and its values by LU."""
    policy = sm.solve(grid, discount=discount, tol=1e-10 * reward_scale).policy
    chain, rewards = sm.policy_matrices(grid, policy)
    system = sp.csc_array(sp.eye_array(grid.n_states - 1) - discount * chain[:-1, :-1])
    return policy, np.append(spsolve(system, rewards[:-1]), 0)


@pytest.mark.parametrize("is_reachable", [False, True])
@pytest.mark.parametrize(("reward_scale", "penalty"), CASES)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("discount", [0.9, 1])
@pytest.mark.slow
def test_solve_ignores_an_avoidable_penalty(discount, method, reward_scale, penalty, is_reachable):
    side = 8 if method == "linear_program" else 15
    policy, expected = compute_reference_solution(build_grid(side, reward_scale), discount, reward_scale)
    solution = sm.solve(
        build_grid(side, reward_scale, penalty, is_reachable=is_reachable), discount=discount, method=method
    )
    np.testing.assert_allclose(solution.values[:-1], expected, rtol=0, atol=1e-6 * reward_scale)
    np.testing.assert_array_equal(solution.policy[:-1], policy)
    assert solution.history[-1] >= solution.error_bound / 2


@pytest.mark.parametrize("criterion", ["discounted", "goal"])
def test_solvers_ignore_avoidable_penalty_on_large_grid(criterion):
    mdp = build_grid(50, 1, -1e15, is_reachable=True)
    policy, expected = compute_reference_solution(build_grid(50, 1), 0.99 if criterion == "discounted" else 1, 1)
    solution = sm.solve(mdp, discount=0.99) if criterion == "discounted" else sm.solve_to_goal(mdp, "terminal")
    np.testing.assert_allclose(solution.values[:-1], expected, rtol=1e-6)
    np.testing.assert_array_equal(solution.policy[:-1], policy)


@pytest.mark.parametrize(("reward_scale", "penalty"), CASES)
@pytest.mark.parametrize("method", ["direct", "iterative"])
@pytest.mark.parametrize("discount", [0.99, 1])
def test_evaluate_of_a_stochastic_policy_ignores_an_unreachable_penalty(discount, method, reward_scale, penalty):
    grid, uniform = build_grid(12, reward_scale), np.full((145, 4), 0.25)
    uniform[-2:] = [1, 0, 0, 0]
    chain, rewards = sm.policy_matrices(grid, uniform[:-1])
    expected = spsolve(sp.csc_array(sp.eye_array(143) - discount * chain[:-1, :-1]), rewards[:-1])
    solution = sm.evaluate(build_grid(12, reward_scale, penalty), uniform, discount=discount, method=method)
    np.testing.assert_allclose(solution.values[:-2], expected, rtol=1e-6)


@pytest.mark.parametrize("penalty", [-1e15, -1e300])
def test_solve_finds_sign_of_gain_in_end_component_with_penalty(penalty):
    states, actions, targets = [0, 0, 0, 1, 2], [0, 1, 2, 0, 0], [1, 2, 3, 0, 0]
    negative_gain_mdp, positive_gain_mdp = (
        sm.MDP.from_transitions(states, actions, targets, [1] * 5, [reward, 0, 5, -2, penalty]) for reward in (1, 3)
    )
    assert sm.solve(negative_gain_mdp, discount=1).values[:2] == pytest.approx([5, 3])
    assert sm.solve(positive_gain_mdp, discount=1).value(0) == np.inf


def check_local_accuracy(rng):
    """Check each state against the documented tolerance of the largest value that its optimal policy reaches."""
    minimize, discount = rng.random() < 0.5, rng.choice([0.5, 0.99, 1 - 1e-6])
    mdp = add_penalty_state(draw_tiny_model(rng, extreme=rng.random() < 0.5), rng, 1 if minimize else -1)
    if rng.random() < 0.7:
        solution = sm.solve(mdp, discount=discount, minimize=minimize)
        expected = exact.compute_optimal_values(mdp, discount, minimize)
        for pair, (row, reward) in enumerate(
            zip(exact.compute_exact_rows(mdp), exact.get_exact_rewards(mdp), strict=True)
        ):
            q_value = reward + Fraction(discount) * sum(p * value for p, value in zip(row, expected, strict=True))
            assert solution.optimal_actions[pair] or q_value != expected[mdp.states[pair]]
    else:
        policy = draw_policy(rng, mdp)
        solution, expected = (
            sm.evaluate(mdp, policy, discount=discount),
            exact.compute_policy_values(mdp, policy, discount),
        )
    assert exact.compute_max_error(solution.values, expected) <= solution.error_bound
    attained_values = exact.compute_policy_values(mdp, solution.policy, discount)
    for state, reached in enumerate(
        exact_undiscounted.find_reachable_sets(exact.build_policy_chain(mdp, solution.policy)[0])
    ):
        scale = float(max(abs(expected[other]) for other in reached))
        tolerance = max(
            min(1e-6, 2e-6 * scale),
            100 * exact.compute_min_tolerance(mdp, scale, discount),
            1e-15 * scale / (1 - discount),
        )
        assert abs(Fraction(solution.values[state]) - expected[state]) <= tolerance
        assert abs(attained_values[state] - expected[state]) <= 2 * tolerance


def test_error_of_each_state_scales_with_reachable_values():
    for seed in [*range(150), 100747, 110735, 121493, 203971]:
        check_local_accuracy(np.random.default_rng(seed))


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize(("unit", "penalty"), CASES)
@pytest.mark.parametrize("discount", [0.9, 1])
def test_optimal_actions_exclude_suboptimal_pairs_beside_a_penalty(discount, unit, penalty, minimize):
    sign = -1 if minimize else 1
    policy, _ = compute_reference_solution(build_grid(6, unit), discount, unit)
    mdp = build_grid(6, sign * unit, sign * penalty, is_reachable=True)
    is_optimal = mdp.to_table(sm.solve(mdp, discount=discount, minimize=minimize).optimal_actions)[:-1] == 1
    np.testing.assert_array_equal(is_optimal, np.eye(5, dtype=bool)[policy])
