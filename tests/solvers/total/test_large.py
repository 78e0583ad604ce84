"""Models large enough for sweeps and Krylov steps, against closed forms and a linear program."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog
from scipy.sparse.linalg import spsolve

import sparsemdp as sm
from sparsemdp import examples
from sparsemdp.runtime.tuning import Tuning, use_tuning


def build_random_walk(n_states, up_probabilities, reward=0.0):
    """The endpoints are absorbing. Action a moves up with probability up_probabilities[a], and otherwise down."""
    interior = np.arange(1, n_states - 1)
    rows, columns = np.r_[0, n_states - 1, interior, interior], np.r_[0, n_states - 1, interior + 1, interior - 1]
    transitions = [
        sp.csr_array((np.r_[1, 1, np.repeat([up, 1 - up], n_states - 2)], (rows, columns))) for up in up_probabilities
    ]
    return sm.MDP(transitions, np.r_[0, np.full(n_states - 2, reward), 0])


def build_random_graph(n_states, exit_weight, rewards, seed=0):
    """A random graph, whose LU factors are dense, with exits to two final absorbing states."""
    rng = np.random.default_rng(seed)
    states, exits = np.repeat(np.arange(n_states), 2), np.tile([n_states, n_states + 1], (2 * n_states, 1))
    weights = np.c_[rng.random((2 * n_states, 4)), exit_weight * rng.random((2 * n_states, 2))]
    weights /= weights.sum(1, keepdims=True)
    successors = np.c_[rng.integers(n_states, size=(2 * n_states, 4)), exits]
    pair_rewards = rng.uniform(*rewards, 2 * n_states)
    return sm.MDP.from_transitions(
        states.repeat(6),
        np.tile([0, 1], n_states).repeat(6),
        successors.ravel(),
        weights.ravel(),
        pair_rewards.repeat(6),
    )


def run_dense_policy_iteration(mdp, rewards):
    """Solve a model from `build_random_graph` with dense matrices."""
    n_states = mdp.n_states - 2
    rows, rewards = mdp.transitions[: 2 * n_states, :n_states].toarray(), rewards[: 2 * n_states]
    policy_pairs = 2 * np.arange(n_states)
    while True:
        values = np.linalg.solve(np.eye(n_states) - rows[policy_pairs], rewards[policy_pairs])
        greedy_pairs = 2 * np.arange(n_states) + (rewards + rows @ values).reshape(n_states, 2).argmax(1)
        if np.array_equal(greedy_pairs, policy_pairs):
            return values
        policy_pairs = greedy_pairs


@pytest.mark.parametrize("exit_weight", [0.5, 1e-4])
@pytest.mark.parametrize("rewards", [(-2, -1), (-1, 1), (0, 1e9)])
def test_solve_matches_dense_policy_iteration(exit_weight, rewards):
    mdp = build_random_graph(600, exit_weight, rewards)
    solution, expected = sm.solve(mdp, discount=1), run_dense_policy_iteration(mdp, mdp.rewards)
    scale = np.abs(expected).max()
    assert np.abs(solution.values[:600] - expected).max() <= solution.error_bound + 1e-10 * scale
    assert solution.error_bound <= max(1e-6, 1e-15 * scale)


@pytest.mark.parametrize("exit_weight", [0.5, 1e-4])
def test_solve_reachability_matches_dense_policy_iteration(exit_weight):
    mdp = build_random_graph(600, exit_weight, (0, 0))
    solution = sm.solve_reachability(mdp, [600])
    expected = run_dense_policy_iteration(mdp, mdp.transitions @ (np.arange(602) == 600))
    assert (np.abs(solution.values[:600] - expected) <= solution.errors[:600] + 1e-11).all()
    assert (solution.errors <= 1e-6 * solution.values).all()


@pytest.mark.parametrize(
    "method",
    ["auto", "value_iteration", "gauss_seidel", "policy_iteration", "modified_policy_iteration", "linear_program"],
)
@pytest.mark.slow
def test_method_matches_linear_program_on_maze(method):
    mdp = examples.maze(scale=0.004)
    solution = sm.solve(mdp, discount=1, method=method)
    is_finite = np.isfinite(solution.values) & ~mdp.sets["goal"]
    pairs = np.flatnonzero(is_finite[mdp.states] & np.isfinite(solution.q))
    incidence = sp.csr_array((np.ones(mdp.n_pairs), (np.arange(mdp.n_pairs), mdp.states)))
    constraints = (mdp.transitions - incidence)[pairs][:, is_finite]
    program = linprog(np.ones(is_finite.sum()), A_ub=constraints, b_ub=-mdp.rewards[pairs], bounds=(None, None))
    assert is_finite.mean() > 0.7
    assert solution.values[is_finite] == pytest.approx(program.x, abs=1e-5)
    assert solution.method == method


@pytest.mark.parametrize("method", ["value_iteration", "modified_policy_iteration"])
def test_named_method_continues_from_zero_values_with_default_tolerance(method, caplog):
    mdp = build_random_graph(50, 0.5, (-2, -1))
    with caplog.at_level("INFO", "sparsemdp"):
        solution = sm.solve(mdp, discount=1, method=method)
    assert "stagnated" not in caplog.text
    assert solution.values[:50] == pytest.approx(run_dense_policy_iteration(mdp, mdp.rewards), abs=1e-6)


def test_solve_returns_policy_that_attains_values_on_large_maze():
    mdp = examples.maze(scale=0.1)
    solution = sm.solve(mdp, discount=1)
    is_finite = np.isfinite(solution.values) & ~mdp.sets["goal"]
    chain, rewards = sm.policy_matrices(mdp, solution.policy)
    policy_values = spsolve(
        (sp.eye_array(is_finite.sum()) - chain[is_finite][:, is_finite]).tocsc(), rewards[is_finite]
    )
    assert np.abs(policy_values - solution.values[is_finite]).max() <= solution.error_bound + 1e-10 <= 1e-6
    assert np.array_equal(sm.solve(mdp, discount=1).values, solution.values)
    assert np.abs(sm.evaluate(mdp, solution.policy, discount=1).values[is_finite] - policy_values).max() <= 1e-6


def test_solve_reachability_has_small_relative_error_in_each_state():
    n_states = 800
    solution = sm.solve_reachability(build_random_walk(n_states, [1 / 4, 1 / 3]), [n_states - 1])
    expected = (2.0 ** np.arange(n_states) - 1) / (2.0 ** (n_states - 1) - 1)
    assert expected[1] < 1e-240
    np.testing.assert_allclose(solution.values, expected, rtol=1e-9)
    assert (solution.errors <= 1e-6 * solution.values).all()


def build_grid(width, actions, reward=0.0):
    """Each action gives the probabilities of moving down, right, up and left. A blocked move is a self-loop."""
    x, y = np.divmod(np.arange(width**2), width)
    offsets = (1, 0), (0, 1), (-1, 0), (0, -1)
    successors = np.stack(
        [np.clip(x + dx, 0, width - 1) * width + np.clip(y + dy, 0, width - 1) for dx, dy in offsets], 1
    )
    coordinates = np.arange(width**2).repeat(4), successors.ravel()
    return sm.MDP([sp.csr_array((np.tile(p, width**2), coordinates)) for p in actions], np.full(width**2, reward))


@pytest.mark.parametrize(("width", "avoid_fraction"), [(30, 0.01), (100, 0.02)])
@pytest.mark.slow
def test_solve_reachability_certifies_near_end_component(width, avoid_fraction):
    mdp, goal = build_grid(width, 0.9 * np.eye(4) + 0.025), width**2 - 1
    avoid = np.random.default_rng(0).random(width**2) < avoid_fraction
    solution = sm.solve_reachability(mdp, [goal], avoid=avoid)
    is_transient = ~solution.ended
    chain = sm.policy_matrices(mdp, solution.policy)[0][is_transient]
    policy_values = spsolve(
        (sp.eye_array(is_transient.sum()) - chain[:, is_transient]).tocsc(), chain[:, [goal]].toarray().ravel()
    )
    assert (solution.lower[is_transient] <= policy_values + 1e-11).all()
    assert (policy_values - 1e-11 <= solution.upper[is_transient]).all()
    backed_up = (mdp.transitions @ solution.upper).reshape(-1, 4).max(1)
    assert (backed_up[is_transient] <= solution.upper[is_transient] + 2 * solution.error_bound).all()
    assert solution.error_bound <= 1e-6


@pytest.mark.slow
def test_solve_reachability_falls_back_to_elimination_after_stagnation():
    """Far from the avoided states, a policy can wait for a path whose probability is below the Krylov tolerance."""
    width = 160
    mdp, goal = build_grid(width, 0.6 * np.eye(4) + 0.1), width**2 - 1
    avoid = np.random.default_rng(0).random(width**2) < 0.02
    solution = sm.solve_reachability(mdp, [goal], avoid=avoid, max_iterations=60)
    is_transient = ~solution.ended
    backed_up = (mdp.transitions @ solution.values).reshape(-1, 4).max(1)
    assert np.abs(backed_up - solution.values)[is_transient].max() <= 2 * solution.error_bound + 1e-15
    assert (solution.errors <= 1e-6 * solution.values).all()


@pytest.mark.slow
def test_solve_reachability_on_large_grid_with_rare_goal():
    """Only the first coordinate matters. Under the optimal action it is a gambler's ruin with odds of 2 to 3."""
    width, mdp = 200, build_grid(200, [[0.1, 0.3, 0.3, 0.3], [0.2, 0.4, 0.3, 0.1], [0.2, 0.1, 0.4, 0.3]])
    row = np.arange(width**2) // width
    solution = sm.solve_reachability(mdp, row == width - 1, avoid=row == 0)
    expected = (1.5**row - 1) / (1.5 ** (width - 1) - 1)
    assert (np.abs(solution.values - expected) <= solution.errors + 1e-12 * expected).all()
    assert (solution.errors <= 1e-6 * solution.values).all()


def test_refinement_reuses_certified_near_end_component():
    """On each side of the goal it is optimal to drift towards it, which gives two gambler's ruin problems."""
    n_states, goal = 2000, 135
    with use_tuning(Tuning(max_multiprecision_work=0)):
        solution = sm.solve_reachability(build_random_walk(n_states, [0.4, 0.6]), [goal], avoid=[0, n_states - 1])
    avoid_distance = np.r_[np.arange(goal), np.arange(n_states - goal)[::-1]]
    expected = (1 - (2 / 3) ** avoid_distance) / (
        1 - (2 / 3) ** np.where(np.arange(n_states) < goal, goal, n_states - 1 - goal)
    )
    assert solution.iterations == 2
    assert (np.abs(solution.values - expected) <= solution.errors + 1e-14).all()


def test_solve_to_goal_certifies_rare_exit_with_gth_bound():
    """The coordinates are independent, so the hitting time of the last row is that of a one-dimensional walk."""
    width = 60
    solution = sm.solve_to_goal(
        build_grid(width, [[0.125, 0.125, 0.375, 0.375]], 1), np.arange(width**2) // width == width - 1
    )
    expected = sum(4 * (3 ** (row + 1) - 1) for row in range(width - 1))
    assert int(solution.lower[0]) <= expected <= int(solution.upper[0]) < 1.000002 * expected


def test_solve_meets_default_tolerance_on_long_random_walk():
    n_states = 100_001
    solution, state = sm.solve(build_random_walk(n_states, [0.5], reward=1), discount=1), np.arange(n_states)
    assert np.abs(solution.values - state * (n_states - 1 - state)).max() <= solution.error_bound <= 3e-6


def test_solve_on_path_of_million_states():
    n_states = 1_000_000
    state = np.arange(n_states)
    mdp = sm.MDP.from_transitions(state, 0 * state, state + 1, np.ones(n_states), np.full(n_states, 0.1))
    solution = sm.solve(mdp, discount=1)
    assert np.abs(solution.values[:n_states] - 0.1 * (n_states - state)).max() <= solution.error_bound + 1e-11 <= 1e-6


def test_solve_to_goal_with_many_actions_and_long_row():
    n_states = 200_000
    leaves = np.arange(2, n_states + 2)
    mdp = sm.MDP.from_transitions(
        np.r_[np.zeros(n_states), np.ones(n_states), leaves, leaves],
        np.r_[np.arange(n_states), np.zeros(3 * n_states)],
        np.r_[leaves, leaves, np.zeros(n_states), np.full(n_states, n_states + 2)],
        np.r_[np.ones(n_states), np.full(n_states, 1 / n_states), np.full(2 * n_states, 0.5)],
        np.r_[np.arange(n_states) + 1.0, np.zeros(3 * n_states)],
    )
    assert sm.solve_to_goal(mdp, [n_states + 2], minimize=True).values[:2] == pytest.approx([2, 1], rel=1e-6)


@pytest.mark.parametrize(
    "limit", [{"max_iterations": 2}, {"time_limit": 0}, {"callback": lambda n_states, *_: n_states == 3}]
)
def test_solve_stopped_by_limit_has_valid_error_bound(limit):
    mdp = build_random_graph(2000, 1e-3, (-2, -1))
    with pytest.raises(sm.ConvergenceError, match=next(iter(limit))) as exc_info:
        sm.solve(mdp, discount=1, **limit)
    partial_solution, solution = exc_info.value.solution, sm.solve(mdp, discount=1)
    assert (
        np.abs(partial_solution.values - solution.values).max() <= partial_solution.error_bound + solution.error_bound
    )
    assert partial_solution.iterations == len(partial_solution.history) <= 3


def test_solve_interrupted_in_callback_returns_latest_values():
    def raise_interrupt(iteration, bound, seconds):
        if iteration == 2:
            raise KeyboardInterrupt

    mdp = build_random_graph(2000, 1e-3, (-2, -1))
    with pytest.raises(KeyboardInterrupt) as exc_info:
        sm.solve(mdp, discount=1, callback=raise_interrupt)
    partial_values = exc_info.value.solution.values
    assert partial_values[:2000].max() < -100
    assert sm.solve(mdp, discount=1, initial=partial_values).values == pytest.approx(
        sm.solve(mdp, discount=1).values, abs=2e-6
    )
