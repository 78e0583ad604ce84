"""Strongly connected components and maximal end components."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsemdp._kernels.components import FRAME_BYTES, EndComponentSearch, find_components
from sparsemdp.graph.predecessors import Predecessors
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Int32Array, Mask
from sparsemdp.runtime.tuning import get_tuning


@dataclass(frozen=True, slots=True, eq=False)
class Components:
    """Disjoint sets of states: component c is order[indptr[c]:indptr[c + 1]]."""

    label: Int32Array  # Per state: its component index, or -1 if it is in none.
    order: Int32Array
    indptr: Int32Array

    @property
    def count(self) -> int:
        return len(self.indptr) - 1

    @property
    def sizes(self) -> Int32Array:
        return np.diff(self.indptr)

    def list_members(self, component: int) -> Int32Array:
        return self.order[self.indptr[component] : self.indptr[component + 1]]


class TarjanWorkspace(NamedTuple):
    """The buffers of Tarjan's algorithm."""

    lowlinks: Int32Array
    order: Int32Array
    indptr: Int32Array
    stack: Int32Array
    frames: NDArray[np.uint8]

    @classmethod
    def allocate(cls, n_states: int, n_columns: int) -> TarjanWorkspace:
        requests = [(size, np.int32) for size in (n_columns, n_states, n_states + 1, n_states)]
        return cls(*arrays.allocate_arena(*requests, (n_states * FRAME_BYTES, np.uint8)))


def find_strong_components(
    csr: GroupedCSR, enabled_pairs: Mask | None = None, state_mask: Mask | None = None
) -> Components:
    """Return the SCCs of the subgraph of `enabled_pairs` and `state_mask`, each of which defaults to all.

    Components are in reverse topological order, and the states of each are in DFS postorder. Boundary columns are
    ignored.
    """
    label = arrays.allocate_int32(csr.n_states)
    return Components(label, *sort_strong_components(csr, enabled_pairs, state_mask, label))


def sort_strong_components(
    csr: GroupedCSR, enabled_pairs: Mask | None, state_mask: Mask | None, label: Int32Array | None = None
) -> tuple[Int32Array, Int32Array]:
    """Return the `order` and `indptr` of `find_strong_components`, and write `label` if it is given."""
    workspace = TarjanWorkspace.allocate(csr.n_states, csr.n_columns)
    count = find_components(csr, enabled_pairs, state_mask, workspace, label)
    return workspace.order[: workspace.indptr[count]], workspace.indptr[: count + 1]


def find_end_components(
    csr: GroupedCSR, internal_pairs: Mask, candidate_states: Mask, get_predecessors: Callable[[], Predecessors]
) -> Components:
    """Return the maximal end components within `internal_pairs`, and clear the pairs of that mask that are in none.

    `candidate_states` marks the states that have a pair in `internal_pairs`.
    """
    n_states = csr.n_states
    state_buffers, status, order, indptr = arrays.allocate_arena(
        (5 * n_states, np.int32), (n_states, np.uint8), (n_states, np.int32), (n_states + 1, np.int32)
    )
    search = EndComponentSearch(
        csr,
        internal_pairs,
        candidate_states,
        TarjanWorkspace.allocate(csr.n_states, csr.n_columns),
        state_buffers.reshape(5, n_states),
        status,
        order,
        indptr,
    )
    is_peeling_enabled = get_tuning().is_mec_peeling_enabled
    while search.refine_components():
        search.peel_bottom_components(get_predecessors(), is_peeling_enabled)
    components = Components(state_buffers[:n_states], order[: indptr[search.count]], indptr[: search.count + 1])
    components.label.fill(-1)
    components.label[components.order] = np.repeat(np.arange(components.count, dtype=np.int32), components.sizes)
    return components
