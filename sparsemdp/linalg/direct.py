"""SciPy's sparse LU solver (SuperLU), for small systems."""

import warnings

import numpy as np
import scipy.sparse as sp
lazy from scipy.sparse.linalg import MatrixRankWarning, spsolve

from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array, Int64Array


def solve_superlu(csr: GroupedCSR, policy_pairs: Int64Array, discount: float, rhs: Float64Array) -> Float64Array | None:
    """Return the solution, or None if the matrix is numerically singular. This call cannot be interrupted."""
    transitions = csr.select_rows(policy_pairs).to_csr()
    if csr.n_columns > csr.n_states:
        transitions = transitions[:, : csr.n_states]
    matrix = sp.eye_array(csr.n_states, format="csr") - discount * transitions
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", MatrixRankWarning)
        solution = np.atleast_1d(spsolve(matrix, rhs, use_umfpack=False))
    return np.asarray(solution, np.float64) if np.isfinite(solution).all() else None
