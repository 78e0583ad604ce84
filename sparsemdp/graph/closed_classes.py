"""The closed communicating classes (bottom SCCs) of a Markov chain."""

import numpy as np

from sparsemdp.graph.components import Components, find_strong_components
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Int64Array, Mask


def find_closed_classes(chain: GroupedCSR) -> Components:
    """Return the closed classes; transient states have label -1.

    `chain` must have one pair per state, no deduplicated rows and no boundary columns.
    """
    components = find_strong_components(chain)
    if components.count == 1:
        return components
    is_closed = np.ones(components.count, np.bool_)
    # A transition that exits a component leads to a lower label.
    has_exit = np.minimum.reduceat(components.label.take(chain.indices), chain.indptr[:-1]) < components.label
    is_closed[components.label[has_exit]] = False
    return select_components(components, is_closed)


def select_components(components: Components, is_selected: Mask) -> Components:
    """Return the selected components, renumbered consecutively."""
    sizes = components.sizes[is_selected]
    order = components.order[np.repeat(is_selected, components.sizes)]
    label = np.full(len(components.label), -1, np.int32)
    label[order] = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    return Components(label, order, np.concatenate(([0], np.cumsum(sizes))).astype(np.int32))


def create_contiguous_components(indptr: Int64Array) -> Components:
    """Return the components whose states are range(indptr[c], indptr[c + 1])."""
    label = np.repeat(np.arange(len(indptr) - 1, dtype=np.int32), np.diff(indptr))
    return Components(label, np.arange(len(label), dtype=np.int32), indptr.astype(np.int32))
