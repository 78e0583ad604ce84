import numpy as np
import pytest

from sparsemdp import MDP

pytestmark = [
    pytest.mark.benchmark(max_time=0.2, min_rounds=3),
    pytest.mark.parametrize(
        "case", ["garnet-0.001", "garnet-0.03", "garnet-1", "queues-1", "forest-1", "savings-1"], indirect=True
    ),
]


def assert_model_matches(mdp, pairs):
    assert abs(mdp.transitions - pairs.transitions).max() < 1e-14
    assert np.allclose(mdp.rewards, pairs.rewards, rtol=1e-13, atol=0)
    assert np.array_equal(mdp.actions, pairs.actions)


def test_from_pairs(benchmark, case):
    pairs = case.pairs
    assert_model_matches(
        benchmark(MDP.from_pairs, pairs.transitions, pairs.rewards, pairs.states, pairs.actions), pairs
    )


def test_from_pairs_in_any_order(benchmark, case):
    pairs = case.pairs
    order = np.random.default_rng(0).permutation(len(pairs.rewards))
    arrays = (array[order] for array in (pairs.transitions, pairs.rewards, pairs.states, pairs.actions))
    assert_model_matches(benchmark(MDP.from_pairs, *arrays), pairs)


def test_from_one_matrix_per_action(benchmark, case):
    pairs, rewards = case.pairs, case.mdp.to_table(case.mdp.rewards)
    rows = np.nan_to_num(case.mdp.to_table(np.arange(len(pairs.rewards)))).astype(int)
    matrices = [pairs.transitions[action_rows] for action_rows in rows.T]
    assert_model_matches(benchmark(MDP, matrices, rewards, available=~np.isnan(rewards)), pairs)


def test_from_transitions(benchmark, case):
    pairs, entries = case.pairs, case.pairs.transitions.tocoo()
    states, actions, rewards = (array[entries.row] for array in (pairs.states, pairs.actions, pairs.rewards))
    assert_model_matches(benchmark(MDP.from_transitions, states, actions, entries.col, entries.data, rewards), pairs)
