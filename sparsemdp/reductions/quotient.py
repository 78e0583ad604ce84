"""End components as a separate model, with each zero-reward MEC collapsed to one state."""

from typing import NamedTuple

import numpy as np

from sparsemdp.graph import Components
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.reductions.shortest_path import ZeroRewardMECs
from sparsemdp.runtime.arrays import Int32Array, Int64Array, Mask


class Quotient(NamedTuple):
    csr: GroupedCSR
    components: Components
    original_pairs: Int64Array  # Per pair of the quotient.
    original_states: Int32Array  # The state of each original pair.


def build_quotient(
    csr: GroupedCSR, end_components: Components, internal_pairs: Mask, mecs: ZeroRewardMECs | None
) -> Quotient:
    """`internal_pairs` are those of `end_components`. Each of `mecs` must be a proper part of an end component."""
    representative_of = np.arange(csr.n_states)
    if mecs is not None:
        representative_of[mecs.components.order] = np.repeat(mecs.list_representatives(), mecs.components.sizes)
        internal_pairs = internal_pairs & ~mecs.internal_pairs
    members = end_components.order
    representatives = members[representative_of[members] == members]
    n_states = len(representatives)
    local_indices = np.zeros(csr.n_states, np.int32)
    local_indices[representatives] = np.arange(n_states)
    local_indices = local_indices[representative_of]

    pairs = np.flatnonzero(internal_pairs)
    states = csr.list_pair_states()[pairs]
    order = np.argsort(local_indices[states], kind="stable")
    pairs, states = pairs[order], states[order]
    state_indptr = np.searchsorted(local_indices[states], np.arange(n_states + 1))
    quotient_csr = csr.select_rows(pairs, state_indptr, column_of=local_indices, n_columns=n_states)

    labels = end_components.label[representatives]
    component_indptr = np.searchsorted(labels, np.arange(end_components.count + 1)).astype(np.int32)
    components = Components(labels, np.arange(n_states, dtype=np.int32), component_indptr)
    return Quotient(quotient_csr, components, pairs, states)
