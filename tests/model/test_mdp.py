import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp

from sparsemdp import MDP, ModelError, solve
from tests.models import assert_same_model, build_two_state_model, create_two_state_arrays, draw_pairs


def build_labelled_model():
    transitions, _ = create_two_state_arrays()
    return MDP(
        [*transitions, transitions[0]],
        [[1, 2, -np.inf], [3, -np.inf, -np.inf]],
        state_labels=[("a", 1), ("b", 2)],
        action_labels=["run", "fix", "sell"],
        sets={"goal": [1]},
    )


@pytest.mark.parametrize("name", ["rewards", "transitions", "n_states", "sets", "anything"])
def test_mdp_rejects_setting_and_deleting_attributes(name):
    with pytest.raises(AttributeError, match="immutable"):
        setattr(build_two_state_model(), name, 0)
    with pytest.raises(AttributeError, match="immutable"):
        delattr(build_two_state_model(), name)


@pytest.mark.parametrize("mdp", [build_labelled_model(), pickle.loads(pickle.dumps(build_labelled_model()))])
def test_mdp_arrays_are_read_only(mdp):
    matrix = mdp.transitions
    arrays = mdp.rewards, mdp.states, mdp.actions, matrix.data, matrix.indices, matrix.indptr
    for array in *arrays, mdp.state_labels, mdp.action_labels, mdp.sets["goal"]:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = array[1]
    with pytest.raises(TypeError):
        mdp.sets["other"] = [0]


def test_assigning_transitions_attribute_leaves_model_unchanged():
    mdp = build_two_state_model()
    matrix = mdp.transitions
    matrix.data = matrix.data * 2
    assert_same_model(mdp, build_two_state_model())


def test_from_pairs_copies_its_inputs():
    original = build_two_state_model()
    matrix, goal, labels = original.transitions.copy(), np.array([False, True]), np.array([10, 20])
    vectors = [original.rewards.copy(), original.states.astype(np.int64), original.actions.copy()]
    mdp = MDP.from_pairs(matrix, *vectors, sets={"goal": goal}, state_labels=labels)
    for array in matrix.data, matrix.indices, matrix.indptr, *vectors, goal, labels:
        array[:] = 0
    assert_same_model(mdp, original)
    assert (mdp.sets["goal"].tolist(), mdp.state_labels.tolist()) == ([False, True], [10, 20])


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_pickle_preserves_model_labels_and_sets(protocol):
    mdp = pickle.loads(pickle.dumps(build_labelled_model(), protocol))
    assert_same_model(mdp, build_labelled_model())
    assert (mdp.state_labels.tolist(), mdp.action_labels.tolist()) == ([("a", 1), ("b", 2)], ["run", "fix", "sell"])
    assert (mdp.n_actions, mdp.sets["goal"].tolist()) == (3, [False, True])
    with pytest.raises(ModelError, match="minimising would choose"):
        solve(mdp, discount=0.5, minimize=True)


def test_pickle_preserves_rescaled_and_deduplicated_rows_bitwise():
    rng = np.random.default_rng(0)
    transitions, *vectors = draw_pairs(rng, 2000, 5, 7)
    mdp = MDP.from_pairs(transitions[rng.integers(300, size=10_000)].astype(np.float32), *vectors)
    restored = pickle.loads(pickle.dumps(mdp))
    assert_same_model(restored, mdp)
    assert restored.csr.n_rows == mdp.csr.n_rows == 300


def test_setstate_accepts_state_of_first_release():
    mdp = MDP.__new__(MDP)
    mdp.__setstate__(
        {
            "transitions": (
                np.array([0.5, 0.5, 1, 0.25, 0.75]),
                np.int32([0, 1, 1, 0, 1]),
                np.int32([0, 2, 3, 5]),
                (3, 2),
            ),
            "pairs": (np.array([1.0, 2, 3]), np.int32([0, 0, 1]), np.int32([0, 1, 0])),
            "infinities": frozenset([-np.inf]),
            "n_actions": 3,
            "labels": (np.array(["a", "b"]), None),
            "sets": {"goal": np.array([False, True])},
        }
    )
    assert_same_model(mdp, build_labelled_model())
    assert (mdp.n_actions, mdp.state_labels.tolist(), list(mdp.sets)) == (3, ["a", "b"], ["goal"])


def test_copy_returns_same_instance():
    mdp = build_two_state_model()
    assert copy.copy(mdp) is copy.deepcopy(mdp) is mdp


def test_state_number_and_action_number_resolve_labels():
    assert (
        build_labelled_model().state_number(("b", 2)),
        build_labelled_model().action_number("sell"),
        build_two_state_model().state_number(1),
    ) == (1, 2, 1)
    with pytest.raises(KeyError, match="no action 'buy'"):
        build_labelled_model().action_number("buy")


def test_to_table_fills_unavailable_pairs_with_nan():
    mdp = build_labelled_model()
    np.testing.assert_array_equal(mdp.to_table([7, 8, 9]), [[7, 8, np.nan], [9, np.nan, np.nan]])
    with pytest.raises(ValueError, match="has 3 pairs"):
        mdp.to_table([1, 2])


@pytest.mark.parametrize("selection", [[2, 0], (0, 2, 2.0, 0), {0, 2}, range(0, 3, 2), [True, False, True]])
def test_sets_accept_masks_and_collections(selection):
    mdp = MDP([np.eye(3)], np.zeros(3), sets={"some": selection, "one": 1, "none": []})
    assert {name: mask.tolist() for name, mask in mdp.sets.items()} == {
        "some": [True, False, True],
        "one": [False, True, False],
        "none": [False, False, False],
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sets": {"goal": [3]}}, r"sets\['goal'\]\[0\] is 3"),
        ({"sets": {"goal": [True]}}, "mask of shape"),
        ({"sets": {"goal": [0, 1, 0]}}, "looks like a mask"),
        ({"sets": {"goal": ["a"]}}, "there is no state 'a'"),
        ({"sets": [0]}, "must map names"),
        ({"sets": {1: [0]}}, "must map names"),
        ({"state_labels": ["a"]}, "1 state labels for 3 states"),
        ({"action_labels": []}, "0 action labels"),
    ],
)
def test_mdp_rejects_invalid_sets_and_labels(options, message):
    with pytest.raises(ModelError, match=message):
        MDP([np.eye(3)], np.zeros(3), **options)


def test_read_only_transitions_support_scipy_operations():
    matrix = build_two_state_model().transitions
    assert isinstance(matrix, sp.csr_array)
    assert (matrix[[0, 2]] @ matrix.T).toarray()[0].tolist() == [0.5, 0.5, 0.5, 0.5]
    assert (matrix.max(), matrix.sum(), (matrix > 0.5).nnz) == (1, 4, 3)
