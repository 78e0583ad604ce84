"""Fuzz the constructors: each must raise ModelError or build a valid model, and leave its input unchanged."""

import pickle

import numpy as np
import scipy.sparse as sp

import sparsemdp as sm
from tests.models import assert_valid_model

FORMATS = ["csr", "csc", "bsr", "coo", "dia", "lil", "dok", "dense"]
EDGE_CASE_INTEGERS = [-1, 0, 1, 2, 5, 1000, 2**31 - 1, -(2**31), 2**31, 2**32, 2**32 + 1, 2**63 - 1, -(2**63)]
EDGE_CASE_FLOATS = [np.nan, np.inf, -np.inf, -1.0, 0.0, -0.0, 0.5, 5e-324, 1e308, -1e308, 1e19]
DTYPES = [
    np.bool_,
    np.int8,
    np.uint8,
    np.int32,
    np.uint64,
    np.int64,
    np.float16,
    np.float32,
    np.complex128,
    object,
    ">i4",
]


def try_constructor(rng):
    """Call a random constructor with randomly corrupted input. Return whether it built a model."""
    generate_input = _choose_item(rng, [_generate_product_input, _generate_pair_input, _generate_transition_input])
    build, arguments = generate_input(rng, int(rng.integers(1, 7)), int(rng.integers(1, 4)))
    pickled_arguments = pickle.dumps(arguments)
    try:
        mdp = build(*arguments, normalize=rng.random() < 0.5)
    except sm.ModelError:
        mdp = None
    assert pickle.dumps(arguments) == pickled_arguments
    if mdp is not None:
        assert_valid_model(mdp)
        assert not np.isnan(sm.q_values(mdp, np.ones(mdp.n_states), discount=0.5)).any()
    return mdp is not None


def _generate_product_input(rng, n_states, n_actions):
    transitions = [_generate_matrix(rng, n_states, n_states, 1 / n_actions) for _ in range(n_actions)]
    if rng.random() < 0.3:
        rewards = [_generate_matrix(rng, n_states, n_states, 0.5 / n_actions) for _ in range(n_actions)]
    elif rng.random() < 0.3:
        rewards = _generate_matrix(rng, n_states, n_actions, 0.5)
    else:
        rewards = _corrupt_randomly(rng, rng.random(_choose_item(rng, [n_states, (n_states, n_actions)])))
    available = _corrupt_randomly(rng, rng.random((n_states, n_actions)) < 0.9) if rng.random() < 0.3 else None

    def build(transitions, rewards, available, normalize):
        return sm.MDP(transitions, rewards, available=available, normalize=normalize)

    return build, (transitions, rewards, available)


def _generate_pair_input(rng, n_states, n_actions):
    n_pairs = n_states * n_actions
    vectors = rng.random(n_pairs), *np.divmod(_choose_item(rng, [np.arange, rng.permutation])(n_pairs), n_actions)
    return sm.MDP.from_pairs, (
        _generate_matrix(rng, n_pairs, n_states, 1),
        *(_corrupt_randomly(rng, vector) for vector in vectors),
    )


def _generate_transition_input(rng, n_states, n_actions):
    entries = sp.coo_array(_generate_distributions(rng, n_states * n_actions, n_states))
    vectors = *np.divmod(entries.row, n_actions), entries.col, entries.data, rng.random(entries.nnz)
    return sm.MDP.from_transitions, tuple(_corrupt_randomly(rng, vector) for vector in vectors)


def _generate_distributions(rng, n_rows, n_columns):
    weights = rng.random((n_rows, n_columns)) * (rng.random((n_rows, n_columns)) < 0.5)
    weights[np.arange(n_rows), rng.integers(n_columns, size=n_rows)] += 1
    return weights / weights.sum(axis=1, keepdims=True)


def _generate_matrix(rng, n_rows, n_columns, corruption_rate):
    dense, matrix_format = _generate_distributions(rng, n_rows, n_columns), _choose_item(rng, FORMATS)
    if matrix_format == "dense":
        return _corrupt_randomly(rng, dense, corruption_rate)
    matrix = getattr(sp, f"{matrix_format}_{_choose_item(rng, ['array', 'matrix'])}")(dense)
    while rng.random() < 0.6 * corruption_rate:
        _corrupt_sparse_matrix(rng, matrix)
    return matrix


def _corrupt_sparse_matrix(rng, matrix):
    """Write to the attributes, as a user can, which bypasses the checks of scipy's constructors."""
    if matrix.format == "lil":
        entries = _choose_item(rng, _choose_item(rng, [matrix.rows, matrix.data]))
        entries.insert(0, _choose_item(rng, EDGE_CASE_INTEGERS + EDGE_CASE_FLOATS))
        if rng.random() < 0.8:
            entries.pop()
    elif matrix.format == "dok":  # Its keys are private.
        matrix[0, 0] = _choose_item(rng, EDGE_CASE_FLOATS)
    elif matrix.format == "coo" and "coords" in vars(matrix) and rng.random() < 0.7:
        matrix.coords = tuple(_corrupt_randomly(rng, axis, 0.6) for axis in matrix.coords)
    else:
        name = _choose_item(
            rng, [name for name in ("data", "indices", "indptr", "offsets", "row", "col") if name in vars(matrix)]
        )
        setattr(matrix, name, _corrupt_array(rng, getattr(matrix, name)))


def _corrupt_randomly(rng, array, corruption_rate=0.2):
    return _corrupt_array(rng, array) if rng.random() < corruption_rate else array


def _corrupt_array(rng, array):
    mutation = rng.integers(10)
    if array.ndim == 0 or array.size == 0 or mutation == 0:
        return np.append(array, array)
    if mutation < 5:
        return [array[:-1], array[::-1], array[None], array[:0]][mutation - 1]
    if mutation == 5:
        with np.errstate(all="ignore"):
            return array.astype(_choose_item(rng, DTYPES)) if array.dtype.kind not in "cO" else array
    value = _choose_item(rng, EDGE_CASE_FLOATS if array.dtype.kind == "f" or mutation == 6 else EDGE_CASE_INTEGERS)
    fits_int32 = array.dtype == np.int32 and isinstance(value, int) and -(2**31) <= value < 2**31
    corrupted = array.copy() if fits_int32 else array.astype(np.result_type(array.dtype, type(value)))
    corrupted.flat[rng.integers(array.size)] = value
    return corrupted


def _choose_item(rng, options):
    return options[rng.integers(len(options))]
