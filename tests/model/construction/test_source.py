import numpy as np
import pytest
import scipy.sparse as sp

from sparsemdp import MDP, ModelError
from sparsemdp.compat import mdptoolbox
from sparsemdp.compat.quantecon import DiscreteDP
from tests.model.construction.damage import try_constructor

CHAIN = np.array([[0.5, 0.5, 0], [0, 0.25, 0.75], [1, 0, 0]])


def corrupt_entry(matrix_format, name, index, value):
    matrix = sp.csr_array(CHAIN).asformat(matrix_format)
    getattr(matrix, name)[index] = value
    return matrix


def truncate_attribute(matrix_format, name):
    matrix = sp.csr_array(CHAIN).asformat(matrix_format)
    setattr(matrix, name, getattr(matrix, name)[:-1])
    return matrix


MALFORMED_MATRICES = [
    *(
        corrupt_entry(matrix_format, *change)
        for matrix_format in ("csr", "csc", "bsr")
        for change in [
            ("indices", 0, 3),
            ("indices", 0, -1),
            ("indices", 0, 2**31 - 1),
            ("indptr", 1, -5),
            ("indptr", 1, 2**31 - 1),
            ("indptr", -1, 1000),
            ("indptr", -1, -(2**31)),
        ]
    ),
    *(corrupt_entry("coo", axis, 0, index) for axis in ("row", "col") for index in (-1, 3, 2**31 - 1)),
    *(corrupt_entry("lil", "rows", 0, columns) for columns in ([0, 3], [-1, 0], [0], [0, 1, 2], [0, 2**40])),
    *(truncate_attribute(matrix_format, "data") for matrix_format in ("csr", "csc", "bsr", "coo", "dia", "lil")),
    *(
        truncate_attribute(matrix_format, name)
        for matrix_format in ("csr", "csc", "bsr")
        for name in ("indices", "indptr")
    ),
]


@pytest.mark.parametrize("matrix", MALFORMED_MATRICES, ids=lambda matrix: matrix.format)
def test_mdp_rejects_malformed_transitions_and_rewards(matrix):
    with pytest.raises(ModelError, match=r"malformed|leads to state"):
        MDP([matrix], np.zeros(3))
    with pytest.raises(ModelError, match="malformed"):
        MDP([CHAIN], [matrix])


@pytest.mark.parametrize("matrix", MALFORMED_MATRICES, ids=lambda matrix: matrix.format)
def test_compat_modules_reject_malformed_matrix(matrix):
    with pytest.raises(mdptoolbox.error.InvalidError, match=r"malformed|leads to state"):
        mdptoolbox.mdp.ValueIteration([matrix], np.zeros(3), 0.9)
    for method in DiscreteDP.bellman_operator, DiscreteDP.T_sigma, lambda problem, _: problem.solve():
        with pytest.raises(ValueError, match="malformed"):
            method(DiscreteDP(np.zeros(3), matrix, 0.9, [0, 1, 2], [0, 0, 0]), np.zeros(3, int))


def test_mdp_rejects_column_index_beyond_int32():
    matrix = sp.csr_array(CHAIN)
    matrix.indices = matrix.indices.astype(np.int64)
    matrix.indices[1] += 2**32
    with pytest.raises(ModelError, match="leads to state 4294967297"):
        MDP([matrix], np.zeros(3))


@pytest.mark.slow
def test_constructors_raise_or_build_valid_model_from_corrupted_input():
    is_built = [try_constructor(np.random.default_rng(seed)) for seed in range(1500)]
    assert 0.1 < np.mean(is_built) < 0.9
