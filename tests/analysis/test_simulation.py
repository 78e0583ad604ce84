import signal

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import sparsemdp as sm
from sparsemdp import examples
from tests.models import build_model, build_two_state_model, create_two_state_arrays, draw_tiny_model


def make_labeled_model():
    return sm.MDP(
        *create_two_state_arrays(), state_labels=[("a", 1), ("b", 2)], action_labels=["stay", "go"], sets={"init": [1]}
    )


def make_single_row_model(weights):
    """State 0 moves by `weights`; the others return to it."""
    n = len(weights)
    other_rows = sp.csr_array((np.ones(n - 1), np.zeros(n - 1, int), np.arange(n)), (n - 1, n))
    return sm.MDP([sp.vstack([sp.csr_array([weights]), other_rows])], np.zeros(n))


@given(st.integers(0, 2**32), st.booleans())
def test_trajectories_are_consistent_with_model_and_policy(seed, is_stochastic):
    rng = np.random.default_rng(seed)
    mdp = draw_tiny_model(rng)
    table = np.nan_to_num(mdp.to_table(rng.random(mdp.n_pairs) + 0.1))
    policy = table / table.sum(1, keepdims=True) if is_stochastic else table.argmax(1)
    result = sm.simulate(mdp, policy, 0, steps=9, episodes=40, discount=0.5, seed=seed)
    states, next_states = result.states[:, :-1], result.states[:, 1:]
    pairs = mdp.to_table(np.arange(mdp.n_pairs))[states, result.actions].astype(int)
    assert is_stochastic or (result.actions == policy[states]).all()
    assert (mdp.transitions.toarray()[pairs, next_states] > 0).all()
    assert (result.rewards == mdp.rewards[pairs]).all()
    assert result.returns == pytest.approx(result.rewards @ 0.5 ** np.arange(9))
    assert (result.states[:, 0] == 0).all()
    assert (result.last_states == result.states[:, -1]).all()


@pytest.mark.parametrize("policy", [[1, 0], [[0.3, 0.7], [0.9, 0.1]]])
def test_mean_return_estimates_policy_value(policy):
    transitions, rewards = create_two_state_arrays()
    weights = np.eye(2)[policy] if np.ndim(policy) == 1 else np.array(policy)
    expected_values = np.linalg.solve(
        np.eye(2) - 0.9 * np.einsum("sa,ast->st", weights, transitions), (weights * rewards).sum(1)
    )
    result = sm.simulate(
        build_two_state_model(), policy, [0.25, 0.75], steps=200, episodes=20_000, discount=0.9, keep="returns"
    )
    assert abs(result.mean - expected_values @ [0.25, 0.75]) < 4 * result.standard_error < 0.1


@pytest.mark.parametrize("length", [2, 5, 16, 17, 300])
def test_successors_are_drawn_with_their_probabilities(length):
    weights = np.random.default_rng(length).random(length) + 0.2
    weights /= weights.sum()
    result = sm.simulate(make_single_row_model(weights), np.zeros(length, int), 0, steps=1, episodes=100_000)
    assert chisquare(np.bincount(result.last_states, minlength=length), 100_000 * weights).pvalue > 1e-3


def test_draws_are_independent_across_steps_and_episodes():
    coin = sm.MDP([[[0.5, 0.5], [0.5, 0.5]]], [0, 0])
    flips = sm.simulate(coin, [0, 0], 0, steps=300, episodes=300).states[:, 1:]
    squares = flips[::2, ::2] + 2 * flips[1::2, ::2] + 4 * flips[::2, 1::2] + 8 * flips[1::2, 1::2]
    assert chisquare(np.bincount(squares.ravel())).pvalue > 1e-3


def test_episode_depends_only_on_seed_and_index():
    mdp = examples.inventory(scale=0.1)  # Deduplicated rows; only the larger simulations use binary search.
    policy = sm.solve(mdp, discount=0.99).policy
    single_threaded, two_threaded = (
        sm.simulate(mdp, policy, 0, steps=30, episodes=9000, seed=5, threads=n) for n in (1, 2)
    )
    two_episodes = sm.simulate(mdp, policy, 0, steps=30, episodes=2, seed=5)
    returns_only = sm.simulate(mdp, policy, 0, steps=30, episodes=9000, seed=5, keep="returns")
    assert np.array_equal(single_threaded.states, two_threaded.states)
    assert np.array_equal(single_threaded.states[:2], two_episodes.states)
    assert single_threaded.returns.tobytes() == two_threaded.returns.tobytes() == returns_only.returns.tobytes()
    assert len(np.unique(single_threaded.states, axis=0)) == 9000
    assert not np.array_equal(two_episodes.states, sm.simulate(mdp, policy, 0, steps=30, episodes=2, seed=6).states)


def test_discounting_continues_across_step_chunks():
    result = sm.simulate(build_model([(1, {0: 1})]), [0], 0, steps=5000, episodes=2, discount=0.999)
    assert result.returns == pytest.approx((1 - 0.999**5000) / 0.001, rel=1e-12)


@pytest.mark.parametrize("steps", [6, 3000])
def test_episode_terminates_in_until_states(steps):
    line = build_model([(1, {1: 1})], [(2, {2: 1})], [(4, {0: 1})])
    result = sm.simulate(line, [0, 0, 0], {0: 0.5, 2: 0.5}, steps=steps, episodes=50, until=[2])
    is_started = result.states[:, 0] == 0
    assert 0 < is_started.sum() < 50
    assert (result.lengths == 2 * is_started).all()
    assert (result.returns == 3 * is_started).all()
    assert (result.states[:, 2:] == 2).all()
    assert (result.actions[:, 2:] == -1).all()
    assert (result.rewards.sum(1) == result.returns).all()
    assert len(result.to_frame()) == result.lengths.sum()


def test_simulate_stops_when_all_episodes_have_terminated():
    result = sm.simulate(build_two_state_model(), [0, 0], 0, steps=10**15, episodes=10_000, until=[1], keep="returns")
    assert result.lengths.mean() == pytest.approx(2, abs=0.06)


def test_simulate_accepts_zero_steps():
    result = sm.simulate(build_two_state_model(), [0, 0], 1, steps=0, episodes=3)
    assert (result.states.tolist(), result.actions.shape, result.mean) == ([[1]] * 3, (3, 0), 0)


def test_simulate_accepts_time_varying_policy():
    result = sm.simulate(build_two_state_model(), np.array([[1, 0], [0, 1], [1, 0]]), 0, steps=3)
    assert result.actions.tolist() == [[1, 1, 1]]
    solution = sm.solve_horizon(build_two_state_model(), 2, terminal=[10, 0])
    result = sm.simulate(build_two_state_model(), solution, 0, steps=2)
    assert result.returns + 10 * (result.last_states == 0) == solution.values[0, 0] == 12


def test_frame_and_start_use_labels():
    frame = sm.simulate(make_labeled_model(), lambda _: "go", ("a", 1), steps=2).to_frame()
    assert frame.to_numpy().tolist() == [[0, 0, ("a", 1), "go", 2, ("b", 2)], [0, 1, ("b", 2), "go", 0, ("a", 1)]]
    assert sm.simulate(make_labeled_model(), [1, 1], steps=0).last_states.tolist() == [1]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"start": None}, "start is required"),
        ({"start": 2}, "no state 2"),
        ({"start": [0.5, 0.6]}, "sum to 1.1"),
        ({"start": [-1, 2]}, "state 0 the probability -1"),
        ({"start": {0: np.nan}}, "state 0 the probability nan"),
        ({"start": [False, False]}, "selects no state"),
        ({"start": [1.0]}, "2 states"),
        ({"start": [1, 0, 0]}, "state 0 more than once"),
        ({"steps": None}, "steps is required"),
        ({"steps": -1}, "steps must be"),
        ({"steps": 1.5}, "steps must be"),
        ({"episodes": 0}, "episodes must be"),
        ({"keep": "some"}, "keep must be"),
        ({"until": [5]}, "until"),
        ({"policy": [0, 7]}, "state 1, action 7"),
        ({"policy": np.eye(2, dtype=int)}, "could be by step and state"),
        ({"policy": np.zeros((3, 2), int)}, "for 3 steps"),
    ],
)
def test_simulate_names_invalid_argument(overrides, message):
    with pytest.raises(ValueError, match=message):
        sm.simulate(build_two_state_model(), **{"policy": [0, 0], "start": 0, "steps": 5} | overrides)


def test_simulate_rejects_trajectories_exceeding_memory():
    with pytest.raises(MemoryError, match='keep="returns"'):
        sm.simulate(build_two_state_model(), [0, 0], 0, steps=10**8, episodes=10**6)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_simulate_can_be_interrupted():
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            sm.simulate(build_two_state_model(), [0, 0], 0, steps=10**15, keep="returns")
    finally:
        signal.signal(signal.SIGALRM, previous_handler)


@pytest.mark.parametrize("seed", [-1, 0.5, "one"])
def test_simulate_rejects_invalid_seed(seed):
    with pytest.raises(ValueError, match="seed must be"):
        sm.simulate(build_two_state_model(), [0, 0], 0, steps=1, seed=seed)
