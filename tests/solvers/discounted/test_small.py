"""The compiled loops and the backups of long rows, against dense linear algebra."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sparsemdp as sm
from sparsemdp.compat import ConvergenceWarning
from sparsemdp.compat.quantecon import DiscreteDP, backward_induction
from sparsemdp.runtime.tuning import Tuning, use_tuning
from tests import exact

PATTERNS = ["full", "band", "scattered", "slow"]
SEEDED = settings(max_examples=40, derandomize=True, deadline=None)
seeds, patterns = st.integers(0, 2**32), st.sampled_from(PATTERNS)


def draw_arrays(rng, n_states, pattern):
    """Return transitions (S, A, S) and rewards (S, A), with some unavailable pairs and some exact ties."""
    n_actions = int(rng.integers(2, 7))
    weights = rng.random((n_states, n_actions, n_states))
    distances = np.abs(np.arange(n_states) - np.arange(n_states)[:, None, None])
    if pattern == "band":
        weights *= distances <= 12
    elif pattern == "scattered":
        weights *= (rng.random(weights.shape) < 0.5) | (distances == 0)
    elif pattern == "slow":
        weights /= 1 + distances**6
    rewards = rng.choice([1e-6, 1, 30]) * (rng.random((n_states, n_actions)) + rng.choice([-1, -0.5, 0, 5]))
    rewards[:, 1:][rng.random((n_states, n_actions - 1)) < 0.2] = -np.inf
    weights[::3, 1], rewards[::3, 1] = weights[::3, 0], rewards[::3, 0]
    return weights / weights.sum(axis=2, keepdims=True), rewards


def compute_policy_values(transitions, rewards, policy, discount):
    """Solve the linear system, and refine the solution with residuals in long double."""
    states = np.arange(len(policy))
    chain = transitions[states, policy].astype(np.longdouble)
    system = np.eye(len(policy)) - discount * chain / chain.sum(axis=1, keepdims=True)
    values = np.zeros(len(policy), np.longdouble)
    for _ in range(3):
        values += np.linalg.solve(system.astype(float), (rewards[states, policy] - system @ values).astype(float))
    return values.astype(float)


def compute_optimal_values(transitions, rewards, discount):
    policy = rewards.argmax(axis=1)
    for _ in range(30):
        values = compute_policy_values(transitions, rewards, policy, discount)
        previous_policy, policy = policy, (rewards + discount * transitions @ values).argmax(axis=1)
        if np.array_equal(policy, previous_policy):
            break
    return values


@SEEDED
@given(seeds, st.sampled_from([3, 17, 64, 65, 130]), patterns, st.sampled_from([0, 0.5, 0.95, 0.999]))
def test_solve_and_evaluate_are_within_their_bounds(seed, n_states, pattern, discount):
    rng = np.random.default_rng(seed)
    transitions, rewards = draw_arrays(rng, n_states, pattern)
    mdp = sm.MDP(transitions.transpose(1, 0, 2), rewards)
    expected = compute_optimal_values(transitions, rewards, discount)
    scale = np.abs(expected).max()
    solution = sm.solve(mdp, discount=discount, initial=rng.normal(size=n_states) if seed % 2 else None)
    assert solution.error_bound <= min(1e-6, 1e-8 * scale)
    for values in expected, compute_policy_values(transitions, rewards, solution.policy, discount):
        assert np.abs(solution.values - values).max() <= solution.error_bound + 4e-16 * scale
    first_actions = np.zeros(n_states, int)
    evaluation = sm.evaluate(mdp, first_actions, discount=discount)
    expected = compute_policy_values(transitions, rewards, first_actions, discount)
    assert np.abs(evaluation.values - expected).max() <= evaluation.error_bound + 4e-16 * np.abs(expected).max()


@SEEDED
@given(
    seeds,
    st.sampled_from([3, 17, 130]),
    patterns,
    st.sampled_from([0.5, 0.95, 0.999]),
    st.sampled_from([None, False, True]),
)
def test_drop_in_solvers_are_accurate_in_every_formulation(seed, n_states, pattern, discount, is_sparse):
    transitions, rewards = draw_arrays(np.random.default_rng(seed), n_states, pattern)
    expected = compute_optimal_values(transitions, rewards, discount)
    problem = DiscreteDP(rewards, transitions, discount)
    problem = problem if is_sparse is None else problem.to_sa_pair_form(sparse=is_sparse)
    result = problem.solve()
    tolerance = 1e-11 * np.abs(rewards.max(axis=1)).max() / (1 - discount)
    assert np.abs(result.v - expected).max() <= tolerance
    assert np.abs(problem.evaluate_policy(result.sigma) - expected).max() <= 3 * tolerance
    for method in "vi", "mpi":
        assert np.abs(problem.solve(method, epsilon=1e-4).v - expected).max() <= 5e-5


@SEEDED
@given(seeds, st.sampled_from([12, 17, 70]), patterns, st.sampled_from([0.5, 1]), st.sampled_from([0, 1, 1e12]))
@pytest.mark.filterwarnings("ignore:infinite horizon")
def test_skipping_rows_does_not_change_backups(seed, n_states, pattern, discount, value_scale):
    rng = np.random.default_rng(seed)
    transitions, rewards = draw_arrays(rng, n_states, pattern)
    mdp, terminal = sm.MDP(transitions.transpose(1, 0, 2), rewards), value_scale * rng.normal(size=n_states)
    with use_tuning(Tuning(use_horizon_extrapolation=False, compiled_horizon_min_row_nnz=0)):
        solution = sm.solve_horizon(mdp, 12, discount=discount, terminal=terminal)
    for step, values in enumerate(solution.values[1:]):
        q_table = mdp.to_table(sm.q_values(mdp, values, discount=discount))
        np.testing.assert_array_equal(solution.values[step], np.nanmax(q_table, axis=1))
        np.testing.assert_array_equal(solution.policy[step], np.nanargmax(q_table, axis=1))
        np.testing.assert_array_equal(sm.bellman(mdp, values, discount=discount), solution.values[step])
        np.testing.assert_array_equal(sm.greedy(mdp, values, discount=discount), solution.policy[step])
    expected = [terminal]
    for _ in range(12):
        expected.insert(0, (rewards + discount * transitions @ expected[0]).max(axis=1))
    drop_in_values = backward_induction(DiscreteDP(rewards, transitions, discount), 12, terminal)[0]
    for actual in solution.values, drop_in_values:
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-13 * np.abs(expected).max())


@pytest.mark.parametrize("discount", [0.9, 1 - 1e-6, 1 - 1e-12])
@pytest.mark.parametrize("seed", range(5))
def test_error_bound_holds_in_exact_arithmetic(seed, discount):
    transitions, rewards = draw_arrays(np.random.default_rng(seed), 12, "full")
    mdp = sm.MDP(transitions.transpose(1, 0, 2), rewards)
    solution = sm.solve(mdp, discount=discount)
    assert exact.compute_max_error(solution.values, exact.compute_optimal_values(mdp, discount)) <= solution.error_bound


def test_terminal_and_unrewarded_states_have_value_exactly_zero():
    transitions, rewards = draw_arrays(np.random.default_rng(0), 20, "full")
    transitions[:3], rewards[:3] = np.eye(20)[[0, 2, 1], None], 0
    for values in (
        sm.solve(sm.MDP(transitions.transpose(1, 0, 2), rewards), discount=0.97).values,
        DiscreteDP(rewards, transitions, 0.97).solve().v,
        DiscreteDP(rewards, transitions, 0.97).evaluate_policy(np.zeros(20, int)),
    ):
        assert np.flatnonzero(values == 0).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("entry", "message"), [(-0.1, "probability -0.1"), (math.nan, "nan"), (0.9, "sum to")])
def test_drop_in_reports_invalid_entry_written_after_construction(entry, message):
    transitions, rewards = draw_arrays(np.random.default_rng(0), 20, "full")
    problem = DiscreteDP(rewards, transitions, 0.9)
    problem.solve()
    transitions[7, 0, 3] = entry
    for call in problem.solve, lambda: backward_induction(problem, 3), lambda: problem.evaluate_policy([0] * 20):
        with pytest.raises(ValueError, match=rf"state 7, action 0.*{message}"):
            call()


@pytest.mark.parametrize(("name", "value"), [("indices", 20), ("indices", -1), ("indptr", 10**6), ("data", -1)])
def test_drop_in_reports_sparse_matrix_corrupted_after_construction(name, value):
    transitions, rewards = draw_arrays(np.random.default_rng(0), 20, "scattered")
    problem = DiscreteDP(rewards, transitions, 0.9).to_sa_pair_form()
    problem.solve()
    getattr(problem.Q, name)[1] = value
    for call in problem.solve, lambda: backward_induction(problem, 3), lambda: problem.evaluate_policy([0] * 20):
        with pytest.raises(ValueError, match=r"state 0, action [01]|malformed"):
            call()


def test_result_does_not_depend_on_thread_count():
    transitions, rewards = draw_arrays(np.random.default_rng(0), 400, "slow")
    mdp = sm.MDP(transitions.transpose(1, 0, 2), rewards)
    serial, parallel = (sm.solve(mdp, discount=0.99, threads=threads) for threads in (1, 2))
    np.testing.assert_array_equal(serial.values, parallel.values)


@pytest.mark.parametrize("max_iter", [1, 4, 7])
def test_drop_in_value_iteration_returns_textbook_iterate_at_limit(max_iter):
    transitions, rewards = draw_arrays(np.random.default_rng(1), 20, "slow")
    expected = initial = np.linspace(-100, 100, 20)
    for _ in range(max_iter):
        expected = (rewards + 0.9 * transitions @ expected).max(axis=1)
    with pytest.warns(ConvergenceWarning, match=f"max_iter={max_iter}"):
        result = DiscreteDP(rewards, transitions, 0.9).solve("vi", initial, epsilon=1e-12, max_iter=max_iter)
    np.testing.assert_allclose(result.v, expected, rtol=1e-12)
    np.testing.assert_array_equal(result.sigma, (rewards + 0.9 * transitions @ expected).argmax(axis=1))
    assert result.num_iter == max_iter
