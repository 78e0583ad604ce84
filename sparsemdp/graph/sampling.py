"""Estimates of graph structure from a sample of the states, in tens of microseconds."""

import logging
from typing import NamedTuple

from sparsemdp._kernels.sampling import probe_bfs_growth, sample_triangularity
from sparsemdp.graph.orders import StateOrder
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Int64Array
from sparsemdp.runtime.tuning import get_tuning

logger = logging.getLogger(__name__)

_PROBE_COUNT = 3


class TriangularityEstimate(NamedTuple):
    lower_fraction: float  # The fraction of off-diagonal probability that lies below the diagonal.
    upper_fraction: float
    distant_fraction: float  # The fraction of states i whose successors are far from those of state i + 1.

    @property
    def back_edge_fraction(self) -> float:
        """The probability fraction on back edges, for the better sweep direction."""
        return min(self.lower_fraction, self.upper_fraction)

    @property
    def is_nearly_triangular(self) -> bool:
        return self.back_edge_fraction <= get_tuning().max_triangular_back_edge_fraction

    @property
    def has_poor_locality(self) -> bool:
        """Whether the state numbering appears independent of the graph."""
        return self.distant_fraction > get_tuning().max_local_distant_fraction and not self.is_nearly_triangular


def sample_structure(
    csr: GroupedCSR, policy_pairs: Int64Array | None = None, order: StateOrder | None = None
) -> TriangularityEstimate:
    """Sample the rows of `policy_pairs`, or of all pairs, with the states permuted by `order`."""
    n_samples = min(get_tuning().structure_sample_count, csr.n_states)
    rank = None if order is None else order.rank
    estimate = TriangularityEstimate(*sample_triangularity(csr, policy_pairs, rank, n_samples))
    logger.debug("Sampled %d states: %s", n_samples, estimate)
    return estimate


def has_high_expansion(csr: GroupedCSR, policy_pairs: Int64Array) -> bool:
    """Return whether the reachable set grows exponentially with the depth, as in a rapidly mixing chain."""
    tuning = get_tuning()
    return _has_fast_bfs_growth(csr, policy_pairs, tuning.max_expansion_bfs_depth, tuning.max_expansion_edges_per_state)


def has_long_paths(csr: GroupedCSR) -> bool:
    """Return whether the set reachable by any actions grows no faster than on a planar grid."""
    tuning = get_tuning()
    return not _has_fast_bfs_growth(csr, None, tuning.max_short_path_bfs_depth, tuning.max_short_path_edges_per_state)


def _has_fast_bfs_growth(
    csr: GroupedCSR, policy_pairs: Int64Array | None, max_depth: int, max_edges_per_state: int
) -> bool:
    """Return whether a majority of the BFS probes reach their target size within the limits."""
    success_count = sum(
        probe_bfs_growth(csr, policy_pairs, seed, max_depth, max_edges_per_state) for seed in range(_PROBE_COUNT)
    )
    logger.debug("%d of %d BFS probes reached their target size by depth %d", success_count, _PROBE_COUNT, max_depth)
    return 2 * success_count > _PROBE_COUNT
