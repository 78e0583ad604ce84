import numpy as np
import pytest
import scipy.sparse as sp

from sparsemdp import MDP, ModelError, solve
from tests.models import assert_same_model, build_two_state_model, create_two_state_arrays

FORMATS = ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"]


def build_cell_array(matrices):
    cells = np.empty(len(matrices), object)
    for action, matrix in enumerate(matrices):
        cells[action] = matrix
    return cells


def copy_unaligned(array):
    copy = np.frombuffer(bytearray(array.nbytes + 1), array.dtype, offset=1).reshape(array.shape)
    copy[...] = array
    return copy


FORMS = {
    "lists": np.ndarray.tolist,
    "tuple of arrays": tuple,
    "float32": lambda tensor: tensor.astype(np.float32),
    "long double": lambda tensor: tensor.astype(np.longdouble),
    "big-endian": lambda tensor: tensor.astype(">f8"),
    "objects": lambda tensor: tensor.astype(object),
    "Fortran order": np.asfortranarray,
    "strided": lambda tensor: np.repeat(tensor, 2, axis=2)[:, :, ::2],
    "unaligned": copy_unaligned,
    "nothing masked": np.ma.array,
    "dense cells": build_cell_array,
    "sparse cells": lambda tensor: build_cell_array([sp.csc_matrix(matrix) for matrix in tensor]),
    "dense and sparse": lambda tensor: [tensor[0], sp.coo_array(tensor[1])],
    **{
        f"{name}_{kind}": lambda tensor, class_name=f"{name}_{kind}": [
            getattr(sp, class_name)(matrix) for matrix in tensor
        ]
        for name in FORMATS
        for kind in ("array", "matrix")
    },
}


def test_mdp_orders_pairs_by_state_then_action():
    mdp = build_two_state_model()
    assert mdp.transitions.toarray().tolist() == [[0.5, 0.5], [0, 1], [0.25, 0.75], [1, 0]]
    assert (mdp.states.tolist(), mdp.actions.tolist()) == ([0, 0, 1, 1], [0, 1, 0, 1])
    assert mdp.rewards.tolist() == [1, 2, 3, 0]
    assert (mdp.n_states, mdp.n_pairs, mdp.n_actions, mdp.n_transitions) == (2, 4, 2, 6)


@pytest.mark.parametrize("form", FORMS)
def test_mdp_accepts_all_transition_forms(form):
    transitions, rewards = create_two_state_arrays()
    assert_same_model(MDP(FORMS[form](transitions), rewards), build_two_state_model())


@pytest.mark.parametrize("form", FORMS)
def test_mdp_averages_all_transition_reward_forms(form):
    rewards = np.array([[[4.0, -2], [0, 4]], [[99, 2], [0, 99]]])
    assert_same_model(MDP(create_two_state_arrays()[0], FORMS[form](rewards)), build_two_state_model())


def test_mdp_accepts_three_dimensional_sparse_arrays():
    transitions, _ = create_two_state_arrays()
    try:
        tensor = sp.coo_array(transitions)
    except TypeError, ValueError:
        pytest.skip("this scipy has only sparse matrices")
    assert_same_model(MDP(tensor, tensor), MDP(transitions, transitions))


@pytest.mark.parametrize("convert", [np.ndarray.tolist, np.asfortranarray, np.int8, sp.csr_array, sp.dok_matrix])
def test_mdp_accepts_all_pair_reward_forms(convert):
    transitions, rewards = create_two_state_arrays()
    assert_same_model(MDP(transitions, convert(rewards)), build_two_state_model())


def test_mdp_accepts_sparse_reward_vector():
    rewards = sp.coo_array(np.array([0.0, 5]))
    if rewards.ndim != 1:
        pytest.skip("this scipy has only sparse matrices")
    assert MDP(create_two_state_arrays()[0], rewards).rewards.tolist() == [0, 0, 5, 5]


def test_mdp_indexes_reward_vector_by_state():
    assert MDP(create_two_state_arrays()[0], [1, 5]).rewards.tolist() == [1, 1, 5, 5]


def test_mdp_accepts_mixed_index_dtypes():
    transitions, rewards = create_two_state_arrays()
    int32_matrix, int64_matrix = (sp.csr_array(matrix) for matrix in transitions)
    int64_matrix.indices, int64_matrix.indptr = (
        int64_matrix.indices.astype(np.int64),
        int64_matrix.indptr.astype(np.uint16),
    )
    assert_same_model(MDP([int32_matrix, int64_matrix], rewards), build_two_state_model())


@pytest.mark.parametrize("ignored_reward", [np.nan, np.inf, -np.inf])
def test_mdp_ignores_reward_of_zero_probability_transition(ignored_reward):
    transitions, _ = create_two_state_arrays()
    mdp = MDP(transitions, np.where(transitions > 0, 7, ignored_reward))
    assert mdp.rewards.tolist() == [7, 7, 7, 7]
    assert solve(mdp, discount=0.5).values == pytest.approx(solve(mdp, discount=0.5, minimize=True).values)


@pytest.mark.parametrize("row", [[0, 0], [np.nan, -3], [0.2, 0.8]])
@pytest.mark.parametrize("marker", ["mask", "ones", "-inf", "+inf", "by transition"])
@pytest.mark.parametrize("form", ["lists", "csr_array"])
def test_mdp_ignores_row_of_unavailable_pair(row, marker, form):
    transitions, rewards = create_two_state_arrays()
    transitions[1, 1], available = row, None
    rewards[1, 1] = {"-inf": -np.inf, "+inf": np.inf, "by transition": -np.inf}.get(marker, np.nan)
    if marker == "by transition":
        rewards = np.repeat(rewards.T[:, :, None], 2, axis=2)
    elif marker in ("mask", "ones"):
        available = np.array([[1, 1], [1, 0]], bool if marker == "mask" else int)
    mdp = MDP(FORMS[form](transitions), rewards, available=available)
    assert mdp.transitions.toarray().tolist() == [[0.5, 0.5], [0, 1], [0.25, 0.75]]
    np.testing.assert_array_equal(mdp.to_table(mdp.rewards), [[1, 2], [3, np.nan]])


@pytest.mark.parametrize("form", ["lists", "csr_array"])
def test_infinite_transition_reward_makes_pair_unavailable(form):
    rewards = np.ones((2, 2, 2))
    rewards[0, 1, 0] = -np.inf
    mdp = MDP(create_two_state_arrays()[0], FORMS[form](rewards))
    assert (mdp.states.tolist(), mdp.actions.tolist()) == ([0, 0, 1], [0, 1, 1])
    with pytest.raises(ModelError, match="-inf, which minimising would choose"):
        solve(mdp, discount=0.5, minimize=True)


def test_to_table_keeps_column_of_never_available_action():
    mdp = MDP(*create_two_state_arrays(), available=[[True, False], [True, False]])
    assert mdp.to_table(mdp.rewards).shape == (2, 2)


def test_solve_ignores_infinite_reward_of_masked_pair():
    mdp = MDP(create_two_state_arrays()[0], [[1, np.inf], [3, 0]], available=[[True, False], [True, True]])
    assert solve(mdp, discount=0).values.tolist() == [1, 3]


@pytest.mark.parametrize(
    ("rewards", "minimize", "message"),
    [
        ([[1, -np.inf], [3, 0]], True, "Pass minimize=False"),
        ([[1, np.inf], [3, 0]], False, "Pass minimize=True"),
        ([[1, np.inf], [3, -np.inf]], False, "\nMark them with -inf"),
    ],
)
def test_solve_rejects_direction_that_selects_infinite_reward(rewards, minimize, message):
    with pytest.raises(ModelError, match=message):
        solve(MDP(create_two_state_arrays()[0], rewards), discount=0.9, minimize=minimize)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([0.9, 0.9], "sum to 1.8, not 1.*normalize=True"),
        ([0, 0.5], "sum to 0.5, not 1"),
        ([0, 0], "sum to 0, not 1.*available="),
        ([0.5, 0.500002], "sum to 1.000002, not 1"),
        ([-0.5, 1.5], "probability -0.5 in column 0"),
        ([1, -1e-300], "probability -1e-300 in column 1"),
        ([1, np.nan], "probability nan in column 1"),
        ([np.inf, 0], "probability inf in column 0"),
    ],
)
@pytest.mark.parametrize("form", ["lists", "csr_array", "coo_matrix"])
def test_mdp_rejects_invalid_distribution_with_location(row, message, form):
    transitions, rewards = create_two_state_arrays()
    transitions[0, 1] = row
    with pytest.raises(ModelError, match=f"(?s)state 1, action 0 .*{message}"):
        MDP(FORMS[form](transitions), rewards)


def test_model_error_uses_labels():
    with pytest.raises(ModelError, match="reward of state 'worn', action 'run' is nan"):
        MDP(
            create_two_state_arrays()[0],
            [[1, 2], [np.nan, 0]],
            state_labels=["new", "worn"],
            action_labels=["run", "fix"],
        )


@pytest.mark.parametrize(
    ("transitions", "message"),
    [
        (np.eye(2), r"pass \[matrix\]"),
        (sp.csr_array(np.eye(2)), "from_pairs"),
        (np.ones((3, 3, 2)), r"transpose\(2, 0, 1\)"),
        (np.ones((3, 2, 3)), r"transpose\(1, 0, 2\)"),
        (np.ones((0, 2, 2)), "has shape"),
        ([], "has shape"),
        (None, "not NoneType"),
        ({0: np.eye(2)}, "not dict"),
        ([np.eye(2), np.eye(3)], "not a regular array"),
        ([sp.csr_array(np.eye(2)), np.eye(3)], r"transitions\[1\] has shape \(3, 3\)"),
        ([sp.csr_array(np.ones((2, 3)))], r"transitions\[0\] has shape \(2, 3\)"),
        ([np.eye(2) + 0j], "real numbers"),
        ([sp.coo_array(np.eye(2) + 1j)], "real numbers"),
        ([[["1", "0"], ["0", "1"]]], "real numbers"),
        (np.ma.masked_equal([np.eye(2)], 0), "masked entries"),
    ],
)
def test_mdp_rejects_transitions_of_invalid_type_or_shape(transitions, message):
    with pytest.raises(ModelError, match=message):
        MDP(transitions, [1, 2])


@pytest.mark.parametrize(
    ("rewards", "message"),
    [
        (np.ones((3, 2)), "pass its transpose"),
        (np.ones(3), r"has shape \(3,\)"),
        (np.ones((2, 1)), r"has shape \(2, 1\)"),
        (1.0, r"has shape \(\)"),
        (sp.csr_array((2, 2)), r"has shape \(2, 2\)"),
        ([sp.csr_array((2, 2))] * 2, "must be 3 matrices"),
        ([1, None], "state 1, action 0 is nan"),
        ([1, 10**400], "fit in float64"),
        ([1, -np.inf], "state 1 has no available action"),
        (np.full((3, 2, 2), np.nan), "state 0, action 0 is nan"),
    ],
)
def test_mdp_rejects_invalid_rewards(rewards, message):
    with pytest.raises(ModelError, match=message):
        MDP([np.eye(2)] * 3, rewards)


@pytest.mark.parametrize(
    ("available", "message"),
    [
        ([True, True], "must be .S, A."),
        (np.ones((2, 3), bool), "must be .S, A."),
        ([[1, 2], [1, 1]], r"available\[0, 1\] is 2"),
        (np.zeros((2, 2), bool), "state 0 has no available action"),
        (sp.csr_array(np.eye(2)), "toarray"),
    ],
)
def test_mdp_rejects_invalid_available_mask(available, message):
    with pytest.raises(ModelError, match=message):
        MDP(*create_two_state_arrays(), available=available)
