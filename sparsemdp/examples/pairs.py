"""A model as plain arrays in state-action pair form, which third-party solvers can also read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray

from sparsemdp.model import MDP
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array, Mask


@dataclass(frozen=True, eq=False)
class Pairs:
    """Row p of `transitions` and entry p of `rewards` belong to (states[p], actions[p]), sorted by state, then action.

    `sets` holds named masks of states. Where the states are the cells of a grid, in C order, `grid` is its shape.
    """

    transitions: sp.csr_array
    rewards: Float64Array
    states: NDArray[np.integer[Any]]
    actions: NDArray[np.integer[Any]]
    sets: Mapping[str, Mask] = field(default_factory=dict)
    grid: tuple[int, ...] | None = None

    @classmethod
    def from_model(cls, mdp: MDP) -> Pairs:
        """Return writable copies of a model's arrays."""
        states, actions = mdp.states.astype(np.int64), mdp.actions.astype(np.int64)
        return cls(mdp.transitions.copy(), mdp.rewards.copy(), states, actions, dict(mdp.sets))

    @property
    def n_states(self) -> int:
        return self.transitions.shape[1]

    def compute_state_indptr(self) -> Int64Array:
        """Return the start offset of each state's pairs, followed by the pair count."""
        return np.searchsorted(self.states, np.arange(self.n_states + 1))

    def build(self) -> MDP:
        return MDP.from_pairs(self.transitions, self.rewards, self.states, self.actions, sets=self.sets)

    def shuffled(self, seed: int = 0) -> Pairs:
        """Return the same model with randomly permuted state indices, as enumeration through a hash table yields."""
        new_index = np.random.default_rng(seed).permutation(self.n_states).astype(np.int32)
        order = np.argsort(new_index[self.states], kind="stable")
        rows = self.transitions[order]
        transitions = sp.csr_array((rows.data, new_index[rows.indices], rows.indptr), rows.shape)
        transitions.sort_indices()
        sets = {name: members[np.argsort(new_index)] for name, members in self.sets.items()}
        return Pairs(transitions, self.rewards[order], new_index[self.states][order], self.actions[order], sets)

    def with_sets(self, **members: ArrayLike) -> Pairs:
        """Return a copy with these named sets of states, each specified by indices or a mask."""
        masks = {name: np.zeros(self.n_states, bool) for name in members}
        for name, mask in masks.items():
            mask[np.asarray(members[name])] = True
        return replace(self, sets=masks)


def assemble_pairs(
    successors: ArrayLike,
    probabilities: ArrayLike,
    rewards: ArrayLike,
    available: ArrayLike = True,
    grid: tuple[int, ...] | None = None,
) -> Pairs:
    """Build pairs from dense arrays. The first two broadcast to (S, A, outcomes), and the next two to (S, A)."""
    successors, probabilities = np.broadcast_arrays(successors, probabilities)
    is_available = np.broadcast_to(np.asarray(available), successors.shape[:2])
    states, actions = map(np.ascontiguousarray, np.nonzero(is_available))
    transitions = build_transition_matrix(successors[is_available], probabilities[is_available], len(is_available))
    pair_rewards = np.broadcast_to(np.asarray(rewards, np.float64), is_available.shape)[is_available]
    return Pairs(transitions, pair_rewards, states, actions, grid=grid)


def build_transition_matrix(successors: NDArray[Any], probabilities: NDArray[Any], n_states: int) -> sp.csr_array:
    """Return a canonical CSR matrix from two (rows, outcomes) arrays, which may be overwritten."""
    n_rows, n_outcomes = successors.shape
    offset_type = np.int32 if successors.size < 2**31 else np.int64
    indptr: NDArray[Any] = np.arange(0, successors.size + 1, n_outcomes, dtype=offset_type)
    data: Float64Array = np.asarray(probabilities, np.float64).ravel()
    columns: Int32Array = np.asarray(successors, np.int32).ravel()
    matrix = sp.csr_array((data, columns, indptr), (n_rows, n_states))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix
