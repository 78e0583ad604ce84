"""The action gap: the margin by which the Q-value of an action is better than that of every other one."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp.model.dispatch import Model, is_factored
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.threads import count_threads
lazy from sparsemdp.model.factored.explicit_forms import compute_pair_mask, get_expansion


class PairIndex:
    """Locates the pairs of an explicit or factored model."""

    def __init__(self, mdp: Model) -> None:
        self._action_count = mdp.n_actions
        if is_factored(mdp):
            self._keys = np.flatnonzero(compute_pair_mask(mdp))
        else:
            self._keys = mdp.states * np.int64(mdp.n_actions) + mdp.actions
        self.state_indptr = np.searchsorted(self._keys, np.arange(mdp.n_states + 1) * mdp.n_actions)

    def broadcast_to_pairs(self, vector: NDArray[Any]) -> NDArray[Any]:
        return np.repeat(vector, np.diff(self.state_indptr))

    def compute_gaps(self, q: Float64Array, states: Int64Array, actions: NDArray[Any]) -> Float64Array:
        """Return the gap of actions[k] in states[k], which is +inf for an only action. `q` has the maximising sign."""
        offsets = self.state_indptr[:-1]
        best = np.maximum.reduceat(q, offsets)
        is_best = q == self.broadcast_to_pairs(best)
        second_best = np.maximum.reduceat(np.where(is_best, -math.inf, q), offsets)
        is_tied = np.add.reduceat(is_best, offsets, dtype=np.int64) > 1
        pairs = np.searchsorted(self._keys, states * self._action_count + actions)
        alternatives = np.where(is_best[pairs] & ~is_tied[states], second_best[states], best[states])
        gaps = np.zeros(len(pairs))
        np.subtract(q[pairs], alternatives, out=gaps, where=q[pairs] != alternatives)
        gaps[np.diff(self.state_indptr)[states] == 1] = math.inf
        return gaps


def compute_expectations(mdp: Model, values: Float64Array) -> Float64Array:
    """Return the expectation of `values` after each pair."""
    csr = (get_expansion(mdp) if is_factored(mdp) else mdp).csr
    return BellmanOperator(csr, np.zeros(csr.n_pairs), 1.0, count_threads()).compute_q_values(values)
