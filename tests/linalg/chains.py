"""Transition matrices for the tests of the linear solvers."""

import numpy as np
import scipy.sparse as sp

import sparsemdp as sm
from sparsemdp.model.csr import GroupedCSR


def convert_to_grouped_csr(matrix):
    """Return one row per state. Columns beyond the square part are boundary columns."""
    matrix = sp.csr_array(matrix)
    indptr, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
    return GroupedCSR(np.arange(len(indptr)), None, indptr, indices, matrix.data, matrix.shape[1], matrix.shape[1])


def build_grid_walk(width):
    """Return a lazy random walk on a square grid, which diffuses slowly."""
    line = sp.diags_array([np.ones(width - 1), np.ones(width), np.ones(width - 1)], offsets=[-1, 0, 1])
    weights = sp.kron(line, sp.eye_array(width)) + sp.kron(sp.eye_array(width), line)
    return sm.MDP([weights], np.zeros(width**2), normalize=True).transitions


def build_random_chain(rng, n_states, row_nnz):
    data = rng.random(n_states * row_nnz)
    indices = rng.integers(n_states, size=n_states * row_nnz)
    weights = sp.csr_array((data, indices, np.arange(n_states + 1) * row_nnz), shape=(n_states, n_states))
    return sm.MDP([weights], np.zeros(n_states), normalize=True).transitions


def build_cycle(n_states):
    states = np.arange(n_states)
    return sp.csr_array((np.ones(n_states), (states, (states - 1) % n_states)))


def build_absorbed_line_walk(n_states):
    """Return a symmetric random walk on a line whose two ends lead to the boundary column."""
    states = np.arange(n_states)
    columns = np.stack([np.where(states > 0, states - 1, n_states), states + 1], axis=1).ravel()
    return sp.csr_array((np.full(2 * n_states, 0.5), (np.repeat(states, 2), columns)))


def compute_relative_residual(matrix, discount, x, rhs):
    return np.linalg.norm(rhs - x + discount * (matrix[:, : len(x)] @ x)) / np.linalg.norm(rhs)
