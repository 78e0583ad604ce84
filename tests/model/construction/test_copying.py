"""The copy of short, long and dense rows, which take different paths and must give the same model."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from sparsemdp import MDP, ModelError

N_STATES = 400


def draw_chain(rng, max_row_nnz, n_states=N_STATES):
    table = np.zeros((n_states, n_states))
    for row in table:
        columns = rng.choice(n_states, rng.integers(1, max_row_nnz + 1), replace=False)
        row[columns] = rng.dirichlet(np.ones(len(columns)))
    return table


def build_chain_model(matrix, **options):
    zeros = np.zeros(matrix.shape[0], int)
    return MDP.from_pairs(matrix, zeros, np.arange(len(zeros)), zeros, **options)


def convert_to_csr(table, index_dtype):
    matrix = sp.csr_array(table)
    matrix.indices, matrix.indptr = matrix.indices.astype(index_dtype), matrix.indptr.astype(index_dtype)
    return matrix


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from([1, 3, 20, 60, N_STATES]), st.sampled_from([np.int32, np.int64]))
def test_all_input_forms_give_identical_rows(seed, max_row_nnz, index_dtype):
    rng = np.random.default_rng(seed)
    table = draw_chain(rng, max_row_nnz)
    table[rng.integers(N_STATES, size=3)] *= 1 + rng.choice([1e-7, 4e-16, -1e-15])
    matrix = convert_to_csr(table, index_dtype)
    start, stop = matrix.indptr[rng.integers(N_STATES) + np.arange(2)]
    for array in matrix.indices, matrix.data:
        array[start:stop] = array[start:stop][::-1].copy()
    expected = build_chain_model(table)
    np.testing.assert_allclose(expected.transitions.toarray(), table / table.sum(axis=1, keepdims=True), rtol=1e-13)
    for actual in build_chain_model(matrix), MDP([matrix], np.zeros(N_STATES)), pickle.loads(pickle.dumps(expected)):
        for name in "indptr", "indices", "data":
            np.testing.assert_array_equal(getattr(actual.transitions, name), getattr(expected.transitions, name))


@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
@pytest.mark.parametrize("state", [0, 127, 128, N_STATES - 1])
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("indices", N_STATES, "leads to state 400"),
        ("indices", -1, "leads to state -1"),
        ("data", np.nan, "probability nan"),
        ("data", -0.5, "probability -0.5"),
        ("data", 2.0, "sum to"),
        ("data", 1e-9, "sum to"),
    ],
)
def test_from_pairs_reports_invalid_entry_among_short_rows(index_dtype, state, name, value, message):
    matrix = convert_to_csr(draw_chain(np.random.default_rng(0), 3), index_dtype)
    getattr(matrix, name)[matrix.indptr[state]] = value
    with pytest.raises(ModelError, match=rf"state {state}, action 0.*{message}"):
        build_chain_model(matrix)


def test_from_pairs_rejects_row_sum_that_overflows_fixed_point():
    matrix = sp.lil_array(sp.eye_array(4097))
    matrix[5] = 1  # The sum is 1 modulo 4096.
    with pytest.raises(ModelError, match="state 5, action 0 sum to 4097"):
        build_chain_model(matrix.tocsr())


def test_from_pairs_indexes_states_that_span_several_blocks():
    action_counts = np.array([1, 70_000, 3, 50_000, 1, 1, 20_000])
    states = np.repeat(np.arange(7), action_counts)
    actions = np.concatenate([np.arange(count) for count in action_counts])
    matrix = sp.csr_array((np.ones(len(states)), states, np.arange(len(states) + 1)))
    np.testing.assert_array_equal(MDP.from_pairs(matrix, np.zeros(len(states)), states, actions).states, states)
