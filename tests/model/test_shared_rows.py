"""`with_rewards` and `from_post_decision` against the same models built from one row per pair."""

import pickle

import numpy as np
import pandas as pd
import pytest

import sparsemdp as sm
from sparsemdp.io.npz import open_model_file
from sparsemdp.iteration.methods import NAMED_METHODS
from tests.models import assert_same_model, build_two_state_model, create_two_state_arrays, draw_pairs


def draw_post_decision_arguments(rng, n_states, n_actions, n_successors):
    """Draw shuffled pairs, some unavailable, that use about two thirds of `n_states` rows."""
    rows = draw_pairs(rng, n_states, 1, n_successors)[0]
    states, actions = np.divmod(rng.permutation(n_states * n_actions), n_actions)
    rewards = np.where((actions > 0) & (rng.random(len(states)) < 0.2), -np.inf, rng.normal(size=len(states)))
    return rows, rng.integers(n_states // 3, n_states, len(states)), rewards, states, actions


def assert_same_solutions(actual, expected):
    solvers = [
        *(lambda mdp, name=name: sm.solve(mdp, discount=0.9, method=name) for name in ["auto", *NAMED_METHODS]),
        lambda mdp: sm.solve_horizon(mdp, 60),
        lambda mdp: sm.solve_reachability(mdp, [mdp.n_states - 1], avoid=[0]),
        sm.solve_average,
    ]
    for solve in solvers:
        first, second = solve(actual), solve(expected)
        assert np.abs(first.state_values - second.state_values).max() <= first.error_bound + second.error_bound


@pytest.mark.parametrize("n_states", [2, 9, 200])
def test_post_decision_model_equals_its_expansion(n_states, tmp_path):
    rows, row_indices, *pairs = draw_post_decision_arguments(np.random.default_rng(n_states), n_states, 4, 3)
    mdp, expected = sm.MDP.from_post_decision(rows, row_indices, *pairs), sm.MDP.from_pairs(rows[row_indices], *pairs)
    sm.save(mdp, tmp_path / "model.npz")
    for restored in mdp, sm.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(mdp)):
        assert_same_model(restored, expected)
        assert restored.csr.n_entries <= rows.nnz
    assert_same_solutions(mdp, expected)
    with open_model_file(tmp_path / "model.npz") as model_file:
        first_pair = expected.csr.state_indptr[1]
        assert model_file.n_transitions == expected.n_transitions
        assert model_file.count_transitions_before(1) == expected.transitions.indptr[first_pair]
        assert (model_file.read_pairs(range(1, n_states)).transitions != expected.transitions[first_pair:]).nnz == 0


def test_files_and_pickles_do_not_expand_rows(tmp_path):
    mdp = sm.MDP.from_post_decision(*draw_post_decision_arguments(np.random.default_rng(0), 200, 50, 100))
    for model in mdp, pickle.loads(pickle.dumps(mdp)), mdp.with_rewards(np.where(mdp.actions == 1, -np.inf, 0)):
        sm.save(model, tmp_path / "model.npz")
        assert max(len(pickle.dumps(model)), (tmp_path / "model.npz").stat().st_size) < mdp.n_transitions


def test_post_decision_errors(tmp_path):
    pairs = [0, 0, 0], [0, 0, 1], [0, 1, 0]
    with pytest.raises(sm.ModelError, match=r"row_indices\[1\] is -1, outside the range 0 to 1"):
        sm.MDP.from_post_decision(np.eye(2), [0, -1, 1], *pairs)
    with pytest.raises(sm.ModelError, match="each of the 2 entries of row_indices"):
        sm.MDP.from_post_decision(np.eye(2), [0, 1], *pairs)
    with pytest.raises(sm.ModelError, match=r"state 1, action 0 \(row 2\) sum to 0\.5"):
        sm.MDP.from_post_decision([[1, 0], [0, 0], [0.5, 0]], [0, 0, 2], *pairs)
    sm.save(sm.MDP.from_post_decision(np.eye(2), [0, 0, 1], *pairs), tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as archive:
        np.savez(tmp_path / "corrupt.npz", **dict(archive) | {"row_indices": np.array([0, 2, 1], np.int32)})
    with pytest.raises(sm.ModelError, match=r"row_indices\[1\] is 2"):
        sm.load(tmp_path / "corrupt.npz")


@pytest.mark.parametrize("rewards", [[5.0, 6], [[5.0, 6], [7, 8]], [[5, -np.inf], [7, 8]], [[5, 6], [np.inf, 8]]])
def test_with_rewards_equals_a_new_model(rewards):
    mdp, rewards = build_two_state_model(), np.array(rewards)
    actual, expected = mdp.with_rewards(rewards), sm.MDP(create_two_state_arrays()[0], rewards)
    rewards[:] = 0
    assert_same_model(actual, expected)
    assert actual.model_data.infinities == expected.model_data.infinities
    assert actual.csr.data is mdp.csr.data
    assert mdp.rewards.tolist() == [1, 2, 3, 0]
    assert not actual.rewards.flags.writeable


@pytest.mark.parametrize("n_states", [2, 9, 200])
def test_infinite_rewards_remove_pairs_for_every_solver(n_states, tmp_path):
    rng = np.random.default_rng(n_states)
    mdp = sm.MDP.from_pairs(*draw_pairs(rng, n_states, 4, 3))
    for _ in range(2):
        rewards = np.where((mdp.actions > 0) & (rng.random(mdp.n_pairs) < 0.5), -np.inf, rng.normal(size=mdp.n_pairs))
        expected, mdp = sm.MDP.from_pairs(mdp.transitions, rewards, mdp.states, mdp.actions), mdp.with_rewards(rewards)
        assert (mdp.n_actions, mdp.n_transitions) == (4, expected.n_transitions)
        assert_same_solutions(mdp, expected)
    sm.save(mdp, tmp_path / "model.npz")
    assert_same_model(sm.load(tmp_path / "model.npz"), mdp)


def test_with_rewards_keeps_labels_and_drops_remainders():
    labels = {"state_labels": ["a", "b"], "sets": {"goal": ["b"]}}
    mdp = sm.MDP.from_transitions([0, 0, 1], [0, 0, 0], [0, 1, 1], [0.1, 0.9, 1], [0.3, 0.7, 0], **labels)
    assert mdp.model_data.reward_remainders is not None
    changed = mdp.with_rewards(pd.Series({"b": 2, "a": 1}))
    assert (changed.rewards.tolist(), changed.sets["goal"].tolist()) == ([1, 2], [False, True])
    assert changed.model_data.reward_remainders is None


def test_with_rewards_errors():
    transitions, rewards = create_two_state_arrays()
    mdp = sm.MDP(transitions, rewards)
    with pytest.raises(sm.ModelError, match=r"shape \(3,\), but must be \(S,\) = \(2,\)"):
        mdp.with_rewards([1, 2, 3])
    with pytest.raises(sm.ModelError, match="state 1, action 0 is nan"):
        mdp.with_rewards([0, 0, np.nan, 0])
    with pytest.raises(sm.ModelError, match="state 1 has no available action"):
        mdp.with_rewards([0, -np.inf])
    reduced = mdp.with_rewards([0, -np.inf, 0, 0])
    with pytest.raises(sm.ModelError, match=r"state 0, action 1 the reward 2\.0, .* cannot restore"):
        reduced.with_rewards(rewards)
    assert reduced.with_rewards(reduced.to_table([1, 2, 3])).rewards.tolist() == [1, 2, 3]
    masked = sm.MDP(transitions, rewards, available=[[True, False], [True, True]])
    assert masked.with_rewards(rewards).rewards.tolist() == [1, 3, 0]
