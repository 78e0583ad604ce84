import numpy as np
import pandas as pd
import pytest

import sparsemdp as sm
from sparsemdp.cli.policy_table import read_policy_table

SPARSE_ACTION_MODEL = sm.MDP.from_pairs(
    [[1, 0], [0, 1], [0, 1]], [1, 5, 7], [0, 0, 1], [0, 2, 1], state_labels=["a", "b"]
)


@pytest.mark.parametrize(
    ("policy", "expected_rewards"),
    [
        ([2, 1], [5, 7]),
        (np.float32([2, 1]), [5, 7]),
        (np.uint8([2, 1]), [5, 7]),
        ({"b": 1, "a": 2}, [5, 7]),
        (lambda label: 2 if label == "a" else 1, [5, 7]),
        (pd.Series([2, 1]), [5, 7]),
        (np.eye(3, dtype=bool)[[2, 1]], [5, 7]),
        ([[0.25, 0, 0.75], [0, 1, 0]], [4, 7]),
        (SPARSE_ACTION_MODEL.to_table([0.25, 0.75, 1]), [4, 7]),
        (np.array([[0.25, 0, 0.75], [0, 1, 0]]) * (1 + 5e-7), [4, 7]),
    ],
)
def test_policy_matrices_accepts_all_policy_forms(policy, expected_rewards):
    assert sm.policy_matrices(SPARSE_ACTION_MODEL, policy)[1] == pytest.approx(expected_rewards, rel=1e-15)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([1, 1], "chooses state 'a', action 1, which is not available"),
        ([0, -1], "state 'b', action -1"),
        ([0, 2**32 + 1], "state 'b', action 4294967297"),
        ([0.5, 1], "must be an integer"),
        ([0], "has 1 actions, but the model has 2 states"),
        (0, "must be a vector"),
        (None, "not NoneType"),
        (["go", "go"], "there is no action 'go'"),
        (sm.solve(SPARSE_ACTION_MODEL, discount=0), r"Pass its \.policy"),
        ({"a": 0}, "no action for state 'b'"),
        ({"a": 0, "b": "go"}, "chooses 'go' in state 'b', but there is no action 'go'"),
        (lambda label: 0, "state 'b', action 0, which is not available"),
        ([[1, 0], [0, 1]], "must not depend on the step"),
        ([[1.0, 0], [0, 1]], r"must be \(S,\) or \(S, A\) = \(2, 3\)"),
        ([[0.5, 0.5, 0], [0, 1, 0]], "state 'a', action 1 the probability 0.5"),
        ([[-0.5, 0, 1.5], [0, 1, 0]], "state 'a', action 0 the probability -0.5"),
        ([[1, 0, np.nan], [0, 1, 0]], "state 'a', action 2 the probability nan"),
        ([[1, 0, 0], [0, 0.9, 0]], "in state 'b' sum to 0.9"),
    ],
)
def test_policy_matrices_rejects_invalid_policy_with_location(policy, message):
    with pytest.raises(ValueError, match=message):
        sm.policy_matrices(SPARSE_ACTION_MODEL, policy)


@pytest.mark.parametrize("row", [[np.nan, 1], [-1, 2], [np.inf, 0]])
def test_policy_matrices_validates_probabilities_when_all_pairs_are_available(row):
    with pytest.raises(ValueError, match="state 0, action 0 the probability"):
        sm.policy_matrices(sm.MDP([np.eye(1)] * 2, [0]), [row])


@pytest.mark.parametrize("policy", [[[0, 1], [1, 0]], np.array([[0, 1], [1, 0]]), pd.DataFrame([[0, 1], [1, 0]])])
@pytest.mark.parametrize(
    "function",
    [
        lambda mdp, policy: sm.evaluate(mdp, policy, discount=0.5),
        lambda mdp, policy: sm.solve(mdp, discount=0.5, initial_policy=policy),
        lambda mdp, policy: sm.simulate(mdp, policy, 0, steps=2),
        lambda mdp, policy: sm.bellman(mdp, [0, 0], policy, discount=0.5),
        sm.occupancy,
        sm.policy_matrices,
        sm.plot.pattern,
    ],
)
def test_square_integer_policy_is_ambiguous(function, policy):
    with pytest.raises(ValueError, match="by step and state, or by state and action"):
        function(sm.MDP([np.eye(2)] * 2, [[1, 2], [3, 4]]), policy)


def test_square_integer_frame_with_action_columns_holds_probabilities():
    mdp = sm.MDP([np.eye(2)] * 2, [[1, 2], [3, 4]], action_labels=["x", "y"])
    assert sm.policy_matrices(mdp, pd.DataFrame({"y": [1, 0], "x": [0, 1]}))[1].tolist() == [2, 3]


def build_episodic_model(terminal_rewards=(0, 0)):
    """State 0 enters state 1, whose actions all enter the absorbing state 2."""
    return sm.MDP([np.eye(3)[[1, 2, 2]]] * 2, [[1, 3], [0, 0], terminal_rewards])


def test_policy_may_have_zero_rows_in_terminal_states():
    mdp, policy = build_episodic_model(), np.array([[0.5, 0.5], [0, 0], [0, 0]])
    for discount in 0.9, 1:
        assert sm.evaluate(mdp, policy, discount=discount).values == pytest.approx([2, 0, 0])
    assert sm.occupancy(mdp, policy, start=0).tolist() == [0, 0, 1]
    assert sm.simulate(mdp, policy, 0, steps=3).states.tolist() == [[0, 1, 2, 2]]
    assert not policy[1:].any()


@pytest.mark.parametrize(
    ("mdp", "state"),
    [
        (build_episodic_model(), 0),
        (build_episodic_model((0, 1)), 2),
        (build_episodic_model((0, 1)), 1),
        (sm.MDP([np.eye(3), np.eye(3)[[1, 1, 2]]], np.zeros(3)), 0),
    ],
)
def test_evaluate_rejects_zero_rows_in_nonterminal_states(mdp, state):
    policy = np.full((3, 2), 0.5)
    policy[state] = 0
    with pytest.raises(ValueError, match=f"in state {state} sum to 0.0"):
        sm.evaluate(mdp, policy, discount=0.9)


@pytest.mark.parametrize("terminal_rows", ["", "1,0,0\n1,1,0\n2,1,0\n"])
def test_policy_table_needs_no_probability_in_terminal_states(tmp_path, terminal_rows):
    path = tmp_path / "policy.csv"
    path.write_text("state,action,probability\n0,0,0.25\n0,1,0.75\n" + terminal_rows)
    assert read_policy_table(str(path), build_episodic_model()).tolist() == [[0.25, 0.75], [1, 0], [1, 0]]
    path.write_text("state,action,probability\n0,0,0\n0,1,0\n" + terminal_rows)
    with pytest.raises(sm.ModelError, match="state 0 sum to 0"):
        read_policy_table(str(path), build_episodic_model())
