"""pymdptoolbox's three example models, each as (P, R)."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsemdp.compat.mdptoolbox.base import check_argument
from sparsemdp.model.construction.source import is_sparse as is_sparse_matrix
from sparsemdp.runtime.arrays import Float64Array, Mask


def forest(
    S: int = 3, r1: float = 4, r2: float = 2, p: float = 0.1, is_sparse: bool = False
) -> tuple[Any, Float64Array]:
    """A forest with S age classes and a fire probability `p` per year. Action 0 waits and action 1 cuts.

    In the last state their rewards are `r1` and `r2`. In the others, cutting has reward 1, except in state 0.
    """
    check_argument(S > 1, f"S must be at least 2, not {S}.")
    check_argument(r1 > 0 and r2 > 0, f"r1 and r2 must be positive, not {r1} and {r2}.")
    check_argument(0 <= p <= 1, f"p must be in [0, 1], not {p}.")
    successors = np.zeros((S, 2), np.int64)
    successors[:, 1] = np.minimum(np.arange(1, S + 1), S - 1)
    wait = sp.csr_matrix((np.tile([p, 1.0 - p], S), successors.ravel(), np.arange(0, 2 * S + 1, 2)), shape=(S, S))
    cut = sp.csr_matrix((np.ones(S), np.zeros(S, np.int64), np.arange(S + 1)), shape=(S, S))
    rewards = np.zeros((S, 2))
    rewards[1:, 1] = 1
    rewards[-1] = r1, r2
    return [wait, cut] if is_sparse else np.stack([wait.toarray(), cut.toarray()]), rewards


def rand(S: int, A: int, is_sparse: bool = False, mask: Any = None) -> tuple[Any, Any]:
    """A random model with per-transition rewards in [-1, 1]. `mask`, (S, S) or (A, S, S), marks the transitions.

    It draws from numpy's global generator in pymdptoolbox's order, so that a seed gives the same model.
    """
    check_argument(S > 1 and A > 1, f"S and A must be at least 2, not {S} and {A}.")
    if mask is not None:
        if not hasattr(mask, "shape"):
            raise TypeError(f"mask must be an array or a sparse matrix, not {type(mask).__name__}.")
        check_argument(
            mask.shape in ((S, S), (A, S, S)), f"mask must have shape {S, S} or {A, S, S}, not {mask.shape}."
        )
        mask = (mask.toarray() if is_sparse_matrix(mask) else np.asarray(mask)) != 0
    transitions, rewards = [], []
    for action in range(A):
        successor_mask = mask if mask is None or mask.ndim == 2 else mask[action]
        rows = [
            _draw_row(S, None if successor_mask is None else successor_mask[state], is_sparse) for state in range(S)
        ]
        columns, probabilities, reward_data = (np.concatenate(part) for part in zip(*rows, strict=True))
        indptr = np.cumsum([0, *(len(row[0]) for row in rows)])
        transitions.append(sp.csr_matrix((probabilities, columns, indptr), shape=(S, S)))
        rewards.append(sp.csr_matrix((reward_data, columns, indptr), shape=(S, S)))
    if is_sparse:
        return transitions, rewards
    return np.stack([matrix.toarray() for matrix in transitions]), np.stack([matrix.toarray() for matrix in rewards])


def small() -> tuple[Float64Array, NDArray[Any]]:
    """Two states and two actions."""
    return np.array([[[0.5, 0.5], [0.8, 0.2]], [[0, 1], [0.1, 0.9]]]), np.array([[5, 10], [-1, 2]])


def _draw_row(
    n_states: int, successor_mask: Mask | None, is_sparse: bool
) -> tuple[NDArray[np.intp], Float64Array, Float64Array]:
    """Return the successors, probabilities and rewards. An empty `successor_mask` gets one entry set, in place."""
    draw_uniform = np.random.random
    if successor_mask is None:
        successor_mask = draw_uniform(n_states) > (2 / 3 if is_sparse else draw_uniform())
    if not successor_mask.any():
        successor_mask[np.random.randint(n_states)] = True  # noqa: NPY002
    columns = np.flatnonzero(successor_mask)
    if is_sparse:
        weights = draw_uniform(len(columns))
        return columns, weights / weights.sum(), 2 * draw_uniform(len(columns)) - 1
    weights = successor_mask * draw_uniform(n_states)
    return columns, weights[columns] / weights.sum(), 2 * draw_uniform(n_states)[columns] - 1
