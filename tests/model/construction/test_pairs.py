import math

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from sparsemdp import MDP, ModelError
from tests.models import assert_same_model, assert_valid_model, build_two_state_model, draw_pairs

ROWS = [[0.5, 0.5], [0, 1], [0.25, 0.75], [1, 0]]


def build_single_action_model(transitions, **options):
    n_states = transitions.shape[0]
    return MDP.from_pairs(transitions, np.zeros(n_states), np.arange(n_states), np.zeros(n_states), **options)


def generate_duplicate_row_pairs(rng):
    """40,000 pairs that share 500 rows."""
    transitions, rewards, states, actions = draw_pairs(rng, 4000, 10, 6)
    return transitions[rng.integers(500, size=len(rewards))], rewards, states, actions


LARGE_INPUT_GENERATORS = {
    "distinct rows": lambda rng: draw_pairs(rng, 8000, 5, 6),
    "duplicate rows": generate_duplicate_row_pairs,
}


@given(st.permutations(range(4)), st.sampled_from([np.int8, np.uint32, np.uint64, np.float32, object]))
def test_from_pairs_accepts_any_order_and_dtype(order, dtype):
    vectors = np.array([[1, 2, 3, 0], [0, 0, 1, 1], [0, 1, 0, 1]], dtype)[:, order]
    assert_same_model(MDP.from_pairs(np.array(ROWS)[order], *vectors), build_two_state_model())


def test_from_pairs_accepts_gaps_in_action_ids():
    mdp = MDP.from_pairs(ROWS, [1, 2, 3, 0], [0, 0, 1, 1], [7, 2, 2**31 - 2, 0])
    assert (mdp.actions.tolist(), mdp.rewards.tolist()) == ([2, 7, 0, 2**31 - 2], [2, 1, 0, 3])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"states": [0, 0, 1, 2]}, r"states\[3\] is 2, outside the range 0 to 1"),
        ({"states": [-1, 0, 1, 1]}, r"states\[0\] is -1"),
        ({"states": [0, 0, 1, 2**32 + 1]}, r"states\[3\] is 4294967297"),
        ({"states": [0, 0.5, 1, 1]}, r"states\[1\] is 0.5, but must be an integer"),
        ({"states": [0, np.nan, 1, 1]}, r"states\[1\] is nan"),
        ({"states": [[0, 0, 1, 1]]}, "must be a vector"),
        ({"states": list("aabb")}, "real numbers"),
        ({"states": [1, 1, 1, 1], "actions": [0, 1, 2, 3]}, "state 0 has no available action"),
        ({"states": [0, 0, 0, 0], "actions": [0, 1, 2, 3]}, "state 1 has no available action"),
        ({"actions": [0, 1, 1, 1]}, "state 1, action 1 is given twice, in rows 2 and 3"),
        ({"actions": [0, -1, 0, 1]}, r"actions\[1\] is -1"),
        ({"actions": [0, 2**31 - 1, 0, 1]}, r"actions\[1\] is 2147483647"),
        ({"actions": [0, 1, 0]}, "one entry for each of the 4 rows"),
        ({"rewards": [1, 2, np.nan, 0]}, "reward of state 1, action 0 is nan"),
        ({"rewards": [1, 2, -np.inf, -np.inf]}, "state 1 has no available action"),
        ({"transitions": np.ones((0, 2))}, "at least one row"),
        ({"transitions": sp.csr_array((4, 2**31))}, "the limit is 2147483647 states"),
        ({"transitions": sp.csr_array((4, 2**31 - 1))}, "state 2 has no available action"),
    ],
)
def test_from_pairs_rejects_invalid_input_with_location(overrides, message):
    arguments = {"transitions": ROWS, "rewards": [1, 2, 3, 0], "states": [0, 0, 1, 1], "actions": [0, 1, 0, 1]}
    with pytest.raises(ModelError, match=message):
        MDP.from_pairs(**arguments | overrides)


def test_from_pairs_canonicalizes_rows_without_modifying_input():
    inputs = np.array([0.5, 0.25, 0.25, 0, 1]), np.array([1, 0, 1, 1, 0], np.int32), np.array([0, 3, 5], np.int32)
    matrix = sp.csr_array(inputs, copy=True)
    mdp = build_single_action_model(matrix)
    assert (mdp.transitions.data.tolist(), mdp.transitions.indices.tolist()) == ([0.25, 0.75, 1], [0, 1, 0])
    for before, after in zip(inputs, (matrix.data, matrix.indices, matrix.indptr), strict=True):
        np.testing.assert_array_equal(before, after)


@pytest.mark.parametrize(("dtype", "weight"), [(np.int8, 100), (np.bool_, True), (np.float32, 2.0**24)])
def test_from_pairs_sums_duplicate_entries_in_float64(dtype, weight):
    weights = np.array([weight, weight, 1, 1, 1], dtype)
    matrix = sp.coo_array((weights, ([0, 0, 0, 0, 1], [0, 0, 0, 1, 1])))
    assert build_single_action_model(matrix, normalize=True).transitions[0, 1] == 1 / (2 * weight + 2)


@pytest.mark.parametrize("row", [[0.333333] * 3, np.float32([0.1, 0.2, 0.7]), [0.5, 0.5, 1e-6]])
def test_from_pairs_rescales_row_sum_within_tolerance(row):
    stored = build_single_action_model(np.array([row] * 3)).transitions.toarray()[0]
    assert math.fsum(stored) == pytest.approx(1, abs=1e-15)
    assert stored == pytest.approx(np.float64(row) / math.fsum(row), rel=1e-15)


@pytest.mark.parametrize("scale", [5e-324, 1e-200, 7, 1e300])
def test_normalize_accepts_weights_of_any_scale(scale):
    mdp = build_single_action_model(np.array([[1, 3], [0, 2]]) * scale, normalize=True)
    assert mdp.transitions.toarray() == pytest.approx(np.array([[0.25, 0.75], [0, 1]]), rel=1e-15)


def test_normalize_drops_underflowed_weight():
    assert build_single_action_model(np.array([[1e-300, 1e300], [0, 1]]), normalize=True).n_transitions == 2


@pytest.mark.parametrize("row", [[0, 0], [-1, 2], [np.inf, 1], [1e308, 1e308]])
def test_normalize_rejects_zero_negative_and_nonfinite_rows(row):
    with pytest.raises(ModelError, match="state 1, action 0"):
        build_single_action_model(np.array([[1, 0], row]), normalize=True)


@pytest.mark.parametrize("kind", LARGE_INPUT_GENERATORS)
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_from_pairs_matches_scipy_for_any_thread_count(kind, index_type):
    rng = np.random.default_rng(1)
    transitions, rewards, states, actions = LARGE_INPUT_GENERATORS[kind](rng)
    transitions.indices, transitions.indptr = (
        array.astype(index_type) for array in (transitions.indices, transitions.indptr)
    )
    transitions.data[transitions.data < 0.02] = 0
    mdp = MDP.from_pairs(transitions, rewards, states, actions, normalize=True)
    assert_valid_model(mdp)
    assert (mdp.csr.n_rows == 500) == (kind == "duplicate rows")
    expected = transitions.multiply(1 / transitions.sum(axis=1)[:, None])
    assert abs(mdp.transitions - expected).max() < 1e-15
    assert mdp.n_transitions == mdp.transitions.nnz

    order = rng.permutation(len(rewards))
    with threadpool_limits(1):
        shuffled = MDP.from_pairs(transitions[order], rewards[order], states[order], actions[order], normalize=True)
    assert_same_model(shuffled, mdp)
    assert_same_model(MDP.from_pairs(mdp.transitions, mdp.rewards, mdp.states, mdp.actions), mdp)
    assert_same_model(
        MDP([transitions[actions == action] for action in range(mdp.n_actions)], mdp.to_table(rewards), normalize=True),
        mdp,
    )


def test_deduplication_distinguishes_one_bit_or_one_column():
    transitions, rewards, states, actions = generate_duplicate_row_pairs(np.random.default_rng(2))
    transitions.sum_duplicates()
    transitions.data[-1] = np.nextafter(transitions.data[-1], 0)
    transitions.indices[0] -= 1
    mdp = MDP.from_pairs(transitions, rewards, states, actions)
    assert mdp.csr.n_rows == 502
    assert (mdp.transitions != transitions).nnz == 0


@pytest.mark.parametrize("kind", LARGE_INPUT_GENERATORS)
@pytest.mark.parametrize("pair", [0, 20_000, 39_999])
@pytest.mark.parametrize(
    ("array", "value", "message"),
    [("data", 2.0, "sum to"), ("data", np.nan, "nan"), ("indices", 8000, "leads to"), ("indices", -1, "leads to")],
)
def test_from_pairs_detects_invalid_row_in_any_block(kind, pair, array, value, message):
    transitions, rewards, states, actions = LARGE_INPUT_GENERATORS[kind](np.random.default_rng(3))
    getattr(transitions, array)[transitions.indptr[[pair, -2]]] = value
    with pytest.raises(ModelError, match=f"state {states[pair]}, action {actions[pair]} .*{message}"):
        MDP.from_pairs(transitions, rewards, states, actions)


def test_from_pairs_detects_duplicate_pair_at_block_boundary():
    transitions, rewards, states, actions = draw_pairs(np.random.default_rng(4), 1, 40_000, 1)
    actions[20_000] = actions[19_999]
    with pytest.raises(ModelError, match="in rows 19999 and 20000"):
        MDP.from_pairs(transitions, rewards, states, actions)


@pytest.mark.parametrize("size", [1, 15, 16, 17, 100])
def test_from_pairs_compresses_banded_and_scattered_dense_rows(size):
    rng, columns = np.random.default_rng(size), np.arange(size)
    first, last = np.sort(rng.integers(size, size=(2, size, 1)), axis=0)
    dense = np.where((first <= columns) & (columns <= last), 1 + rng.random((size, size)), -0.0)
    dense[::2] *= ((columns == first) | (columns == last) | (rng.random((size, size)) < 0.05))[::2]
    np.testing.assert_allclose(
        build_single_action_model(dense, normalize=True).transitions.toarray(),
        dense / dense.sum(axis=1, keepdims=True),
        rtol=1e-14,
    )


def test_from_pairs_compresses_large_dense_matrix():
    rng = np.random.default_rng(5)
    dense = rng.random((400, 400)) * (rng.random((400, 400)) < 0.3)
    assert_same_model(
        build_single_action_model(dense, normalize=True), build_single_action_model(sp.csr_array(dense), normalize=True)
    )


def test_from_transitions_sums_duplicates_and_adds_terminal_states():
    mdp = MDP.from_transitions(
        [1, 0, 0, 0, 0], [3, 0, 0, 0, 0], [2, 1, 2, 1, 0], [1, 0.25, 0.5, 0.25, 0], [7, 4, 0, 8, np.nan]
    )
    assert mdp.transitions.toarray().tolist() == [[0, 0.5, 0.5], [0, 0, 1], [0, 0, 1]]
    assert (mdp.actions.tolist(), mdp.rewards.tolist()) == ([0, 3, 0], [3, 7, 0])


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        (([], [], [], [], []), "no transitions"),
        (([1], [0], [2], [1], [0]), "state 0 has no available action"),
        (([0], [0], [2_000_000_000], [1], [0]), "state 1 has no available action"),
        (([0], [0], [-1], [1], [0]), r"next_states\[0\] is -1"),
        (([0], [0], [0], [0.5], [0]), "state 0, action 0 sum to 0.5"),
        (([0, 0], [0, 0], [0, 0], [1.5, -0.5], [0, 0]), "probability -0.5"),
        (([0], [0], [0], [1], [np.nan]), "state 0, action 0 is nan"),
        (([0], [0], [0], [1, 1], [0]), "probabilities has shape"),
    ],
)
def test_from_transitions_rejects_invalid_input(vectors, message):
    with pytest.raises(ModelError, match=message):
        MDP.from_transitions(*vectors)
