"""Substochastic rows, whose deficit the original libraries treat as a termination probability.

Here the deficit is a transition to an added terminal state, which has the last index, is absorbing and has reward 0.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray

from sparsemdp.compat.row_sums import compute_row_sums, find_substochastic_rows, get_float_dtype, rescale_rounded_rows
from sparsemdp.model import MDP
from sparsemdp.model.construction.source import RawCSR, convert_to_checked_csr, is_sparse
from sparsemdp.model.construction.vectors import convert_to_float64

CHAIN_SUM_TOLERANCE = 1.001e-5  # QuantEcon's MarkovChain accepts a row sum this close to 1.
_TERMINAL_SET_NAME = "exit"  # Pickled models contain this key.


def add_terminal_state(transitions: Any, *, restart: bool = False) -> sp.csr_array:
    """Append a row and a column for the terminal state. Row sums well above 1 are left for `MDP` to reject.

    With `restart`, the added state leads to the last original state instead of being absorbing.
    """
    matrix: Any = copy_rescaled(transitions, max_excess=CHAIN_SUM_TOLERANCE)
    n_rows, n_states = matrix.shape
    rows = np.flatnonzero(find_substochastic_rows(transitions))
    probabilities = np.append(1 - compute_row_sums(matrix.indptr, matrix.data)[rows], 1)
    columns = np.append(np.full(len(rows), n_states), n_states - restart)
    matrix.resize((n_rows + 1, n_states + 1))
    return sp.csr_array(matrix + sp.csr_array((probabilities, (np.append(rows, n_rows), columns)), shape=matrix.shape))


def copy_rescaled(transitions: Any, max_excess: float = 0) -> sp.csr_array:
    """Return a float64 CSR copy, normalised as by `rescale_rounded_rows`."""
    matrix = _copy_to_csr(transitions)
    view = RawCSR(matrix.indptr, matrix.indices, matrix.data, matrix.shape)
    matrix.data = rescale_rounded_rows(view, get_float_dtype(transitions), max_excess).data
    return matrix


def pad_matrix(matrix: Any) -> sp.csr_array:
    """Return a sparse copy with an empty row and column for the terminal state."""
    padded: Any = _copy_to_csr(matrix)
    padded.resize((padded.shape[0] + 1, padded.shape[1] + 1))
    return sp.csr_array(padded)


def pad_vector(vector: ArrayLike | None, mdp: MDP) -> NDArray[Any] | None:
    """Append a 0 to values or a policy, if the model has the added terminal state."""
    if vector is None:
        return None
    return np.pad(np.ravel(vector), (0, 1)) if has_terminal_state(mdp) else np.asarray(vector)


def create_terminal_sets(n_original_states: int) -> dict[str, ArrayLike]:
    """Return the `sets` argument that marks a model as having the added terminal state."""
    return {_TERMINAL_SET_NAME: [n_original_states]}


def has_terminal_state(mdp: MDP) -> bool:
    return _TERMINAL_SET_NAME in mdp.sets


def count_original_states(mdp: MDP) -> int:
    return mdp.n_states - has_terminal_state(mdp)


def _copy_to_csr(matrix: Any) -> sp.csr_array:
    if is_sparse(matrix):
        return convert_to_checked_csr(matrix, "a matrix").copy()
    return sp.csr_array(convert_to_float64(matrix, "a matrix"))
