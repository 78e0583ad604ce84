from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Int32Array, Int64Array

def sample_triangularity(
    csr: GroupedCSR, policy_pairs: Int64Array | None, rank: Int32Array | None, n_samples: int
) -> tuple[float, float, float]:
    """Return the fields of sparsemdp.graph.sampling.TriangularityEstimate."""

def probe_bfs_growth(
    csr: GroupedCSR, policy_pairs: Int64Array | None, seed: int, max_depth: int, max_edges_per_state: int
) -> bool:
    """Return whether BFS from a sampled state visits min(512, n_states / 2) states within the limits.

    It follows `policy_pairs`, or all pairs if that is None.
    """
