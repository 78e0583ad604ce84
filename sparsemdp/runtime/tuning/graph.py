"""Thresholds of graph analysis."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class GraphTuning:
    # States sampled to estimate triangularity and locality, which takes tens of microseconds.
    structure_sample_count: int = 200
    # Probability fraction on back edges up to which a matrix is nearly triangular. Negative: none is.
    max_triangular_back_edge_fraction: float = 0.02
    # Fraction of sampled states with distant successors above which the numbering has poor locality. inf: none has.
    max_local_distant_fraction: float = 0.6

    # A policy has high expansion if BFS visits 512 states within these limits. Two random successors per state need
    # depth 9. Negative depth: no policy has.
    max_expansion_bfs_depth: int = 12
    max_expansion_edges_per_state: int = 2
    # A model has long paths unless BFS over all actions visits 512 states within these limits. A planar grid needs
    # depth 11. Negative depth: every model has.
    max_short_path_bfs_depth: int = 9
    max_short_path_edges_per_state: int = 64

    # Fraction of DFS row scans that may find a back edge before the ordering is abandoned: for one policy, and for
    # all actions. -inf: always abandoned.
    max_triangular_order_cycle_fraction: float = 0.3
    max_topological_order_cycle_fraction: float = 0.05

    # Exclude states by an attractor search before MEC decomposition, if the reversed graph is already built.
    is_mec_prefilter_enabled: bool = True
    # Remove bottom SCCs by bounded searches between refinements. Without this, a chain of MECs takes quadratic time.
    is_mec_peeling_enabled: bool = True
