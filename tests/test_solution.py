import pickle

import numpy as np
import pytest

import sparsemdp as sm
from tests.models import build_two_state_model, create_two_state_arrays


def build_labeled_model(states=("low", (1, 2)), actions=("stay", "go")):
    return sm.MDP(*create_two_state_arrays(), state_labels=states, action_labels=actions)


def test_solution_looks_up_states_and_actions_by_label():
    solution = sm.solve(build_labeled_model(), discount=0.99)
    assert (solution.action("low"), solution.action((1, 2))) == ("go", "stay")
    assert solution.value((1, 2)) == pytest.approx(139800 / 499)
    assert pickle.loads(pickle.dumps(solution)).action("low") == "go"


def test_solution_of_unlabeled_model_uses_indices():
    solution = sm.solve(build_two_state_model(), discount=0)
    assert (solution.value(np.int64(1)), solution.action(0)) == (pytest.approx(3), 1)
    assert solution.to_frame().round(9).to_dict("list") == {"state": [0, 1], "action": [1, 0], "value": [2, 3]}


def test_solution_does_not_read_integer_labels_as_indices():
    solution = sm.solve(build_labeled_model(np.array([1, 2]), np.array([1, 2])), discount=0)
    assert (solution.value(1), solution.action(1)) == (pytest.approx(2), 2)
    with pytest.raises(KeyError, match=r"^there is no state 0: the states are 1, 2$"):
        solution.value(0)


@pytest.mark.parametrize("state", [-1, 2, 0.5, "0"])
def test_value_rejects_unknown_state(state):
    with pytest.raises(KeyError, match="numbered from 0 to 1"):
        sm.solve(build_two_state_model(), discount=0).value(state)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["same", "same"], "states 0 and 1 have the same label, 'same'"),
        (np.array([3, 3]), "the same label, 3"),
        ("ab", "not be a str"),
        ({1, 2}, "in order"),
        ([[0], [1]], "hashable"),
    ],
)
def test_mdp_rejects_invalid_state_labels(labels, message):
    with pytest.raises(sm.ModelError, match=message):
        build_labeled_model(labels)


def test_mdp_converts_label_array_rows_to_tuples():
    assert sm.solve(build_labeled_model(np.array([[0, 1], [0, 2]])), discount=0).action((0, 1)) == "go"


def test_to_frame_preserves_tuple_and_integer_labels():
    frame = sm.solve(build_labeled_model(actions=[10, 20]), discount=0).to_frame()
    assert list(frame) == ["state", "action", "value"]
    assert frame.state.tolist() == ["low", (1, 2)]
    assert (frame.action.tolist(), frame.action.dtype.kind) == ([20, 10], "i")


def test_to_frame_returns_a_copy():
    solution = sm.solve(build_two_state_model(), discount=0)
    frame = solution.to_frame()
    frame.loc[0, ["action", "value"]] = 9
    assert (solution.action(0), solution.value(0)) == (1, pytest.approx(2))


def test_stochastic_solution_lists_action_probabilities():
    result = sm.evaluate(build_labeled_model(), [[0.25, 0.75], [1, 0]], discount=0)
    assert (result.action("low"), result.action((1, 2))) == ({"stay": 0.25, "go": 0.75}, {"stay": 1})
    assert result.to_frame().round(9).to_numpy().tolist() == [
        ["low", "stay", 1.75, 0.25],
        ["low", "go", 1.75, 0.75],
        [(1, 2), "stay", 3, 1],
    ]


def test_horizon_solution_is_indexed_by_step():
    solution = sm.solve_horizon(build_labeled_model(["a", "b"]), 2, terminal=[10, 0])
    assert solution.to_frame()[["step", "state", "action", "value"]].to_numpy().tolist() == [
        [0, "a", "go", 12],
        [0, "b", "stay", 12],
        [1, "a", "stay", 6],
        [1, "b", "go", 10],
    ]
    assert (solution.action("a"), solution.action("a", step=1), solution.value("a", step=2)) == ("go", "stay", 10)
    with pytest.raises(IndexError, match="step=2 is out of range"):
        solution.action("a", step=2)


@pytest.mark.parametrize("action_labels", [("stay", "go"), (1, 0), (1, 2)])
def test_evaluate_and_solve_accept_solution_as_policy(action_labels):
    mdp = build_labeled_model(actions=action_labels)
    solution = sm.solve(mdp, discount=0.99)
    for result in sm.evaluate(mdp, solution, discount=0.99), sm.solve(mdp, discount=0.99, initial_policy=solution):
        assert result.policy.tolist() == [1, 0]
        assert result.values[1] == pytest.approx(139800 / 499)


def test_evaluate_accepts_stochastic_solution_as_policy():
    evaluation = sm.evaluate(build_two_state_model(), [[0.25, 0.75], [1, 0]], discount=0.9)
    assert sm.evaluate(build_two_state_model(), evaluation, discount=0).values == pytest.approx([1.75, 3])


def test_evaluate_and_solve_reject_horizon_solution_as_policy():
    solution = sm.solve_horizon(build_two_state_model(), 2)
    with pytest.raises(ValueError, match=r"evaluate requires a stationary policy .* does not change with time"):
        sm.evaluate(build_two_state_model(), solution, discount=0.9)
    with pytest.raises(ValueError, match="initial_policy requires a stationary policy"):
        sm.solve(build_two_state_model(), discount=0.9, initial_policy=solution)


def test_evaluate_reads_tuple_labels_as_deterministic_policy():
    result = sm.evaluate(build_labeled_model(actions=[("a", 1), ("b", 0)]), [("b", 0), ("a", 1)], discount=0)
    assert (result.policy.tolist(), result.values.tolist()) == ([1, 0], pytest.approx([2, 3]))
