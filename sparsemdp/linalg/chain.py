"""The Markov chain of one policy, as a view of the model's rows."""

from typing import NamedTuple

import numpy as np

from sparsemdp.graph.orders import StateOrder
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array


class PolicyChain(NamedTuple):
    """State k has the row of pair policy_pairs[k], in which column j denotes state column_map[j]."""

    csr: GroupedCSR
    policy_pairs: Int64Array
    discount: float
    column_map: Int32Array | None = None
    # Only for a transposed system: the weights with which a sum of rows conserves probability mass.
    state_weights: Float64Array | None = None

    def permute_states(self, order: StateOrder | None) -> PolicyChain:
        """Return a view of the chain in `order`. It must have no `column_map` yet, and uniform `state_weights`."""
        if order is None:
            return self
        policy_pairs = arrays.allocate_int64(len(self.policy_pairs))
        np.take(self.policy_pairs, order.states, out=policy_pairs, mode="clip")
        return self._replace(policy_pairs=policy_pairs, column_map=order.rank)

    def apply_column_map(self, threads: int) -> PolicyChain:
        """Return the same chain without a `column_map`, copying its rows if necessary."""
        if self.column_map is None:
            return self
        csr = self.csr.select_rows(self.policy_pairs, column_of=self.column_map, threads=threads)
        return self._replace(csr=csr, policy_pairs=csr.state_indptr[:-1], column_map=None)

    def copy_policy(self) -> PolicyChain:
        """Return a chain that later in-place updates of `policy_pairs` do not affect."""
        return self._replace(policy_pairs=self.policy_pairs.copy())

    def count_changed_states(self, previous: PolicyChain) -> int:
        """Count the states whose row differs from that in `previous`: all if the order or the matrix differs."""
        is_same_matrix = previous.csr is self.csr and previous.discount == self.discount
        if not is_same_matrix or previous.column_map is not self.column_map:
            return len(self.policy_pairs)
        return int(np.count_nonzero(previous.policy_pairs != self.policy_pairs))
