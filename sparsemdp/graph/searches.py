"""Qualitative reachability: the states that reach a target set with positive probability, or almost surely."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparsemdp._kernels import masks
from sparsemdp._kernels.attractors import (
    extend_backward_reachable,
    extend_positive_attractor,
    mark_predecessors,
    select_attractor_pairs,
)
from sparsemdp.graph.components import Components, find_end_components
from sparsemdp.graph.predecessors import Predecessors
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Int32Array, Int64Array, Mask
from sparsemdp.runtime.tuning import get_tuning


class Region(NamedTuple):
    """A target set, and the states that a backward search added to it."""

    mask: Mask  # Per column.
    order: Int32Array  # The targets, then the added states in discovery order.
    n_targets: int
    pairs: Mask | None  # A pair mask that each search defines; None means all pairs.

    @property
    def added_states(self) -> Int32Array:
        return self.order[self.n_targets :]


class Graph:
    """Graph searches on one matrix. `targets` is a column mask; `enabled_pairs` is a pair mask, or None for all."""

    def __init__(self, csr: GroupedCSR) -> None:
        self.csr = csr

    @cached_property
    def predecessors(self) -> Predecessors:
        return Predecessors.from_csr(self.csr)

    def broadcast_to_pairs(self, state_mask: Mask) -> Mask:
        """Return the mask of the pairs whose state is in `state_mask`."""
        pair_mask = arrays.allocate(self.csr.n_pairs, np.bool_)
        masks.broadcast_to_pairs(self.csr.state_indptr, state_mask, pair_mask)
        return pair_mask

    def reduce_to_states(self, pairs: Mask) -> Mask:
        """Return the column mask of the states that have a pair in the mask `pairs`."""
        state_mask = _create_mask(self.csr.n_columns, False)
        masks.reduce_to_states(self.csr.state_indptr, pairs, state_mask)
        return state_mask

    def select_first_pairs(self, pairs: Mask, state_mask: Mask, policy_pairs: Int64Array) -> None:
        """Write to `policy_pairs` the first pair in the mask `pairs` of each state in `state_mask` that has one."""
        masks.select_first_pairs(self.csr.state_indptr, pairs, state_mask, policy_pairs)

    def find_entering_pairs(self, columns: Mask) -> Mask:
        """Return the mask of the pairs with a transition into the mask `columns`."""
        entering_pairs = _create_mask(self.csr.n_pairs, False)
        mark_predecessors(
            self.predecessors, _create_mask(len(columns), columns), self._allocate_queue(), entering_pairs
        )
        return entering_pairs

    def find_end_components(self, enabled_pairs: Mask | None = None) -> tuple[Components, Mask]:
        """Return the maximal end components of the enabled pairs, and the mask of their internal pairs."""
        internal_pairs = self._copy_pair_mask(enabled_pairs)
        candidate_states = self.reduce_to_states(internal_pairs)
        if enabled_pairs is not None and "predecessors" in vars(self) and get_tuning().is_mec_prefilter_enabled:
            # With the reversed graph cached, an attractor search excludes most states faster than an SCC pass.
            candidate_states = ~self._compute_attractor(~candidate_states, internal_pairs, None).mask
        components = find_end_components(self.csr, internal_pairs, candidate_states, lambda: self.predecessors)
        return components, internal_pairs

    def find_backward_reachable(self, targets: Mask, enabled_pairs: Mask | None = None) -> Region:
        """Find the states where some policy reaches a target with positive probability (the complement of Prob0A).

        The region's pairs are the enabled pairs.
        """
        is_reached, queue = _create_mask(len(targets), targets), self._allocate_queue()
        n_targets, n_reached = extend_backward_reachable(self.predecessors, enabled_pairs, is_reached, queue)
        return Region(is_reached, queue[:n_reached], n_targets, enabled_pairs)

    def find_positive_attractor(self, targets: Mask, enabled_pairs: Mask | None = None) -> Region:
        """Find the states where every policy reaches a target with positive probability (the complement of Prob0E).

        The region's pairs are the enabled pairs that cannot enter it. A state with no enabled pair is not added.
        """
        return self._compute_attractor(targets, self._copy_pair_mask(enabled_pairs), None)

    def find_almost_sure_reachable(self, targets: Mask, enabled_pairs: Mask | None = None) -> Region:
        """Find the states where some policy reaches a target with probability 1 (Prob1E).

        In the added states, the region's pairs are the enabled pairs that cannot exit it.
        """
        return self.restrict_to_almost_sure(targets, self.find_backward_reachable(targets, enabled_pairs))[0]

    def restrict_to_almost_sure(self, targets: Mask, region: Region) -> tuple[Region, tuple[Components, Mask] | None]:
        """Return `find_almost_sure_reachable`, given the `region` of `find_backward_reachable`.

        Also return `find_end_components` of the added states of `region`, or None if no end component is removed.
        """
        if len(region.order) in (region.n_targets, self.csr.n_columns):
            return region, None
        safe_pairs = self.broadcast_to_pairs(region.mask ^ targets)
        if region.pairs is not None:
            safe_pairs &= region.pairs
        losing_region = self._compute_attractor(~region.mask, safe_pairs, None)
        region = self.find_backward_reachable(targets, safe_pairs)
        if len(region.order) + len(losing_region.order) == self.csr.n_columns:
            return region, None  # No end component is in the attractor, since a policy could stay in it.
        # Some states avoid the losing region only by staying in an end component. Iterating the two searches above
        # could remove them one at a time, so treat each end component as a single state.
        end_components, internal_pairs = self.find_end_components(safe_pairs)
        exiting_pairs = safe_pairs & ~internal_pairs
        self._compute_attractor(~region.mask, exiting_pairs, end_components)
        return self.find_backward_reachable(targets, exiting_pairs | internal_pairs), (end_components, internal_pairs)

    def build_attractor_policy(self, region: Region, policy_pairs: Int64Array) -> None:
        """Write to `policy_pairs` a pair that approaches the targets, for each added state of `region`.

        `region` is a result of `find_backward_reachable` or `find_almost_sure_reachable`.
        """
        if len(region.added_states):
            select_attractor_pairs(self.csr, region, arrays.allocate_int32(self.csr.n_columns), policy_pairs)

    def _compute_attractor(self, targets: Mask, avoiding_pairs: Mask, groups: Components | None) -> Region:
        is_reached, queue = _create_mask(len(targets), targets), self._allocate_queue()
        scratch = arrays.allocate_int32(self.csr.n_states)
        n_targets, n_reached = extend_positive_attractor(
            self.csr, self.predecessors, avoiding_pairs, is_reached, queue, scratch, groups
        )
        return Region(is_reached, queue[:n_reached], n_targets, avoiding_pairs)

    def _allocate_queue(self) -> Int32Array:
        return arrays.allocate_int32(self.csr.n_columns + 1)

    def _copy_pair_mask(self, enabled_pairs: Mask | None) -> Mask:
        return _create_mask(self.csr.n_pairs, True if enabled_pairs is None else enabled_pairs)


def _create_mask(size: int, contents: Mask | bool) -> Mask:
    """Use pooled memory, which has no page faults."""
    mask = arrays.allocate(size, np.bool_)
    mask[:] = contents
    return mask
