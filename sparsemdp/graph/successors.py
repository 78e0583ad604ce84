"""Queries that follow transitions forwards, and so need no reversed graph."""

import numpy as np
import scipy.sparse as sp
lazy from scipy.sparse import csgraph

from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Mask


def find_forward_reachable(csr: GroupedCSR, enabled_pairs: Mask, is_source: Mask) -> Mask:
    """Mark the states that the enabled pairs can reach from the sources, which are included."""
    pairs = np.flatnonzero(enabled_pairs)
    selected = csr.select_rows(pairs)
    indptr = selected.indptr[np.searchsorted(pairs, csr.state_indptr)]
    adjacency = sp.csr_array((selected.data, selected.indices, indptr), shape=(csr.n_states, csr.n_states))
    distances = csgraph.dijkstra(adjacency, indices=np.flatnonzero(is_source), unweighted=True, min_only=True)
    return np.isfinite(distances)
