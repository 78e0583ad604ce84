"""Several end components as one operator, so that many small ones take no more calls than a large one."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sparsemdp._kernels.references import update_references
from sparsemdp.graph import Components
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array, Mask


@dataclass(slots=True, eq=False, repr=False)
class ComponentBatch:
    """Component labels[k] has the states from offsets[k] to offsets[k + 1] of `operator`, with its internal pairs."""

    operator: BellmanOperator
    labels: Int64Array
    offsets: Int64Array
    states: Int32Array | slice  # Their indices in the original model.
    pairs: Int64Array | None  # Likewise; None if the batch is the whole model.

    @classmethod
    def extract(
        cls, operator: BellmanOperator, components: Components, internal_pairs: Mask | None, is_selected: Mask
    ) -> Self:
        csr, labels = operator.csr, np.flatnonzero(is_selected)
        offsets = np.concatenate(([0], np.cumsum(components.sizes[labels], dtype=np.int64)))
        if offsets[1] == csr.n_states and (internal_pairs is None or internal_pairs.all()):
            return cls(operator, labels, offsets, slice(None), None)
        states = np.flatnonzero(np.append(is_selected, False)[components.label]).astype(np.int32)
        if len(labels) > 1:
            states = states[np.argsort(components.label[states], kind="stable")]
        pairs, state_indptr = csr.list_pairs(states)
        if internal_pairs is not None:
            retained = np.flatnonzero(internal_pairs[pairs])
            pairs, state_indptr = pairs[retained], np.searchsorted(retained, state_indptr)
        local_index = arrays.allocate_int32(csr.n_columns)
        local_index[states] = np.arange(len(states), dtype=np.int32)
        submatrix = csr.select_rows(
            pairs, state_indptr, column_of=local_index, n_columns=len(states), threads=operator.threads
        )
        restricted = operator.transform_rewards(lambda rewards: rewards[pairs], submatrix)
        return cls(restricted, labels, offsets, states, pairs)

    @property
    def sizes(self) -> Int64Array:
        return np.diff(self.offsets)

    def select_references(self, policy_pairs: Int64Array, priorities: Float64Array) -> Int32Array:
        """Return a state of each component that the policy visits often after starting at the maximal `priorities`."""
        references = self.offsets[:-1].astype(np.int32)
        self.update_references(policy_pairs, priorities, np.zeros(len(references), np.bool_), references)
        return references

    def update_references(
        self, policy_pairs: Int64Array, priorities: Float64Array, is_recurrent: Mask, references: Int32Array
    ) -> bool:
        """Select `references` again, preferring those that are recurrent. Return whether one changed its class."""
        csr, visit_counts = self.operator.csr, np.zeros(len(priorities), np.int32)
        return update_references(csr, policy_pairs, self.offsets, priorities, is_recurrent, references, visit_counts)

    def reduce_min(self, values: Float64Array) -> Float64Array:
        return np.minimum.reduceat(values, self.offsets[:-1])

    def reduce_max(self, values: Float64Array) -> Float64Array:
        return np.maximum.reduceat(values, self.offsets[:-1])

    def reduce_max_abs(self, values: Float64Array) -> Float64Array:
        return np.maximum(self.reduce_max(values), -self.reduce_min(values))

    def reduce_span(self, values: Float64Array) -> Float64Array:
        return self.reduce_max(values) - self.reduce_min(values)

    def broadcast_to_states(self, by_component: Float64Array) -> Float64Array:
        """Return each state's entry of `by_component`. A single entry is left to numpy's broadcasting."""
        return by_component if len(by_component) == 1 else np.repeat(by_component, self.sizes)

    def broadcast_to_pairs(self, by_component: Float64Array) -> Float64Array:
        if len(by_component) == 1:
            return by_component
        return np.repeat(by_component, np.diff(self.operator.csr.state_indptr[self.offsets]))

    def to_original_pairs(self, local_pairs: Int64Array) -> Int64Array:
        return local_pairs if self.pairs is None else self.pairs[local_pairs]
