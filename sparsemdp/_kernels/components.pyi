import numpy as np
from numpy.typing import NDArray

from sparsemdp.graph.components import TarjanWorkspace
from sparsemdp.graph.predecessors import Predecessors
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Int32Array, Mask

FRAME_BYTES: int

def find_components(
    csr: GroupedCSR,
    enabled_pairs: Mask | None,
    state_mask: Mask | None,
    workspace: TarjanWorkspace,
    label: Int32Array | None,
) -> int:
    """Write the SCCs to `label` and `workspace`, and return their count."""

class EndComponentSearch:
    """Restricts `internal_pairs` to the pairs of maximal end components. `state_buffers` has shape (5, n_states)."""

    @property
    def count(self) -> int: ...
    def __init__(
        self,
        csr: GroupedCSR,
        internal_pairs: Mask,
        candidates: Mask,
        workspace: TarjanWorkspace,
        state_buffers: Int32Array,
        status: NDArray[np.uint8],
        members: Int32Array,
        indptr: Int32Array,
    ) -> None: ...
    def refine_components(self) -> bool:
        """Return whether active states remain. If so, call `peel_bottom_components` and then this method again."""

    def peel_bottom_components(self, predecessors: Predecessors, is_search_enabled: bool) -> None:
        """Disable the pairs that enter finalized states; if `is_search_enabled`, also finalize small bottom SCCs."""
