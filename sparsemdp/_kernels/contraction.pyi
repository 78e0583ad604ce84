import numpy as np
from numpy.typing import NDArray

from sparsemdp.model.csr import RawResidualStats
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array

MAX_TERMS: int

class Stage:
    """Computes q = (a factor row) · (a panel column) + Σ terms, for each index tuple of the axes, action and lane.

    The operands are the output, the factor's row index, the panel, and then the terms. An operand's offset is the sum
    of those of the slice, the axes, the action and the lane. The index of `tile_axis` selects a tile of consecutive
    lanes, whose width is 1 or a multiple of 4 up to 32. In the panel, `n_inner_actions` consecutive actions times one
    tile are contiguous, and 3 more entries must be readable. A pattern is 1 if the offsets of a tile or of the inner
    actions are consecutive, 2 if they are equal, and otherwise 0. Terms from `n_action_terms` on must not depend on the
    action. Without a factor, term 0 must be an action term, and not a mask. `work` counts scalar matrix entries.
    """

    def __init__(
        self,
        sizes: Int64Array,
        strides: Int64Array,
        tile_axis: int,
        slice_offsets: Int64Array,
        lane_offsets: Int64Array,
        lane_patterns: NDArray[np.uint8],
        action_offsets: Int64Array,
        action_patterns: NDArray[np.uint8],
        n_inner_actions: int,
        n_action_terms: int,
    ) -> None: ...
    def set_factor(
        self,
        indptr: Int64Array,
        indices: Int32Array,
        probabilities: Float64Array,
        column_offsets: Int64Array,
        panel: Float64Array,
        has_scattered_actions: bool,
        has_scattered_lanes: bool,
    ) -> None:
        """Scattered inner actions or lanes have any factor row and panel offset. Such lanes need `apply_policy`."""

    def set_term(self, term: int, values: Float64Array, scale: float) -> None: ...
    def set_mask(self, term: int, mask: NDArray[np.uint8]) -> None:
        """Make q = -inf where `mask` is 0."""

    def store(self, slice_index: int, out: Float64Array, work: int, threads: int) -> None:
        """Write every q."""

    def maximize(
        self,
        slice_index: int,
        first_action: int,
        out: Float64Array,
        actions: Int32Array,
        search_radius: int,
        work: int,
        threads: int,
    ) -> None:
        """Write the largest q and its first action. If `first_action` is positive, only where that exceeds `out`.

        A positive `search_radius` limits the search to that distance from the entry in `actions`. It requires a width
        of 1, and all actions in each slice.
        """

    def apply_policy(
        self,
        slice_index: int,
        first_action: int,
        rewards: Float64Array,
        out: Float64Array,
        actions: Int32Array,
        work: int,
        threads: int,
    ) -> None:
        """Write q + `rewards` for each state whose entry in `actions` belongs to this slice. Masks are ignored."""

def extract_actions(policy_pairs: Int64Array, n_actions: int, actions: Int32Array) -> None:
    """Write pair − state · `n_actions`."""

def finish_backup(
    values: Float64Array,
    backed_up: Float64Array,
    actions: Int32Array | None,
    n_actions: int,
    policy_pairs: Int64Array,
    threads: int,
) -> RawResidualStats:
    """Write state · `n_actions` + action, or without `actions` the state, to `policy_pairs`."""
