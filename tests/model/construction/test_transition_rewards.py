"""Expected rewards from rewards by transition, against rational arithmetic."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import sparsemdp as sm
from tests.exact import normalize_exactly
from tests.models import assert_same_model, build_two_state_model, create_two_state_arrays

EPS = np.finfo(float).eps


def build_corridor(length):
    """Every path to the last state has total reward `length - 1`, but a policy that walks left takes 9^length steps."""

    def generate_transitions(state, move):
        for probability, target in (0.9, state + move), (0.1, state - move):
            next_state = min(max(target, 0), length - 1)
            yield probability, next_state, next_state - state

    return sm.from_function(generate_transitions, lambda _: [-1, 1], 0)


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize(
    ("probabilities", "bet_rewards"),
    [
        ([0.4, 0.6], [3, -2]),
        ([0.6, 0.4], [2, -3]),
        ([0.1, 0.2, 0.7], [0.3, 0.2, -0.1]),
        ([1 - 0.99999, 0.99999], [99999, -1]),
        (np.float32([0.4, 0.6]), [3, -2]),
    ],
)
def test_from_transitions_rounds_cancelling_rewards_to_zero(probabilities, bet_rewards, minimize):
    zeros, exit_reward = [0] * len(bet_rewards), -5 if minimize else 5
    probabilities = np.append(probabilities, np.float32(1))
    mdp = sm.MDP.from_transitions([*zeros, 0], [*zeros, 1], [*zeros, 1], probabilities, [*bet_rewards, exit_reward])
    assert sm.solve(mdp, discount=1, minimize=minimize).value(0) == exit_reward


@pytest.mark.parametrize("convert", [np.array, lambda matrices: [sp.csr_array(matrix) for matrix in matrices]])
def test_mdp_rounds_cancelling_rewards_to_zero(convert):
    mdp = sm.MDP(convert([[[0.4, 0.6], [0.4, 0.6]]]), convert([[[3.0, -2], [3, -2]]]))
    assert sm.solve(mdp, discount=1).values.tolist() == [0, 0]


def test_from_transitions_preserves_small_mean_without_cancellation():
    assert sm.MDP.from_transitions([0, 0], [0, 0], [0, 1], [1, 1e-30], [0, 1]).rewards[0] == 1e-30


@pytest.mark.parametrize("length", [10, 20, 25, 30, 60])
def test_telescoping_rewards_sum_to_the_distance(length):
    solution = sm.solve_to_goal(build_corridor(length), [length - 1], minimize=True)
    assert np.all(np.abs(solution.values - np.arange(length)[::-1]) <= solution.errors)


def test_save_and_pickle_preserve_reward_remainders(tmp_path):
    mdp = build_corridor(20)
    sm.save(mdp, tmp_path / "corridor.npz")
    for restored in sm.load(tmp_path / "corridor.npz"), pickle.loads(pickle.dumps(mdp)):
        assert sm.solve_to_goal(restored, [19], minimize=True).value(0) == pytest.approx(19, rel=1e-6)


@pytest.mark.parametrize("rewards", [(0.1, 0.2, -0.3), (-0.1, -0.2, 0.3)])
def test_solve_rejects_cycle_whose_rewards_cancel_up_to_rounding(rewards):
    with pytest.raises(sm.ModelError, match="no limit"):
        sm.solve(sm.MDP([np.roll(np.eye(3), 1, axis=1)], rewards), discount=1)


@given(
    st.lists(
        st.tuples(
            st.integers(0, 5), st.floats(1e-20, 1), st.floats(-1e100, 1e100).filter(lambda reward: abs(reward) > 1e-100)
        ),
        min_size=1,
        max_size=6,
        unique_by=lambda transition: transition[0],
    )
)
def test_from_transitions_rounds_mean_correctly_and_stores_remainder(transitions):
    targets, weights, rewards = map(np.array, zip(*transitions, strict=True))
    zeros = np.zeros(len(targets), int)
    columns = np.argsort(np.argsort(targets))
    mdp = sm.MDP.from_transitions(zeros, zeros, columns, weights, rewards, normalize=True)
    row = normalize_exactly(mdp.transitions.toarray()[0])
    expected = sum(row[column] * Fraction(reward) for column, reward in zip(columns, rewards, strict=True))
    remainder = 0.0 if mdp.model_data.reward_remainders is None else mdp.model_data.reward_remainders[0]
    if mdp.rewards[0] == 0:
        assert abs(expected) <= 3 * EPS * np.abs(rewards).max()
    else:
        assert abs(remainder) <= 0.51 * np.spacing(abs(mdp.rewards[0]))
        assert abs(Fraction(mdp.rewards[0]) + Fraction(remainder) - expected) <= 4 * EPS * abs(remainder)


def test_from_transitions_averages_duplicate_successor_with_rare_large_reward():
    mdp = sm.MDP.from_transitions([0, 0, 0], [0, 0, 0], [1, 1, 0], [0.3, 1e-20, 0.7], [1, 1e18, 2])
    assert mdp.rewards[0] == pytest.approx(1.71, rel=1e-15)


def test_terminal_set_contains_states_without_actions():
    from_vectors = sm.MDP.from_transitions([0, 0], [0, 0], [0, 1], [0.5, 0.5], [0, 10])
    from_function = sm.from_function(lambda state, _: [(1, state + 1, 1)], lambda state: ["go"] * (state < 1), 0)
    assert from_vectors.sets["terminal"].tolist() == from_function.sets["terminal"].tolist() == [False, True]


@pytest.mark.parametrize("shape", [(1, 2), (2, 1)])
@pytest.mark.parametrize("convert", [np.array, sp.csc_matrix])
def test_mdp_accepts_cell_array_from_loadmat(tmp_path, shape, convert):
    transitions, rewards = create_two_state_arrays()
    cells = np.empty(2, object)
    cells[0], cells[1] = map(convert, transitions)
    scipy.io.savemat(tmp_path / "model.mat", {"P": cells.reshape(shape), "R": rewards})
    stored = scipy.io.loadmat(tmp_path / "model.mat", spmatrix=False)
    assert_same_model(sm.MDP(stored["P"], stored["R"]), build_two_state_model())


def test_from_transitions_rejects_undeclared_near_duplicate_terminal_label():
    vectors, labels = ([0, 0, 1], [0, 0, 0], [1, 2, 1], [0.5, 0.5, 1], [0, 0, -1]), ["new", "failed", "faild"]
    with pytest.raises(sm.ModelError, match=r"'faild'.*'failed'"):
        sm.MDP.from_transitions(*vectors, state_labels=labels)
    assert sm.MDP.from_transitions(*vectors, state_labels=labels, terminal=["faild"]).sets["terminal"][2]


def test_sets_resolve_labels_and_reject_ambiguous_integers():
    assert sm.MDP(*create_two_state_arrays(), state_labels=["a", "b"], sets={"goal": ["b"]}).sets["goal"].tolist() == [
        False,
        True,
    ]
    with pytest.raises(sm.ModelError, match="ambiguous"):
        sm.MDP(*create_two_state_arrays(), state_labels=[1, 0], sets={"goal": [0]})


def test_load_prism_rounds_cancelling_rewards_to_zero(tmp_path):
    (tmp_path / "bet.tra").write_text("2 4\n0 0 0.4\n0 1 0.6\n1 0 0.4\n1 1 0.6\n")
    (tmp_path / "bet.trew").write_text("2 4\n0 0 3\n0 1 -2\n1 0 3\n1 1 -2\n")
    assert sm.solve(sm.load(tmp_path / "bet.tra"), discount=1).values.tolist() == [0, 0]


@pytest.mark.parametrize("convert", [np.array, lambda matrices: [sp.coo_array(matrix) for matrix in matrices]])
@pytest.mark.parametrize("exponent", [1, 40])
def test_mdp_rounds_means_of_many_rows_of_different_lengths_correctly(convert, exponent):
    rng = np.random.default_rng(exponent)
    weights = rng.random((3, 23, 23)) ** exponent * (rng.random((3, 23, 23)) < rng.random((3, 23, 1))) + np.eye(23)
    rewards = rng.normal(size=weights.shape) * (rng.random(weights.shape) < 0.8)
    mdp = sm.MDP(convert(weights), convert(rewards), normalize=True)
    for pair, row in enumerate(mdp.transitions.toarray()):
        pair_rewards = map(Fraction, rewards[mdp.actions[pair], mdp.states[pair]])
        expected = sum(p * reward for p, reward in zip(normalize_exactly(row), pair_rewards, strict=True))
        remainder = mdp.model_data.reward_remainders[pair]
        assert mdp.rewards[pair] == float(expected)
        assert abs(Fraction(mdp.rewards[pair]) + Fraction(remainder) - expected) <= 4 * EPS * abs(remainder)
