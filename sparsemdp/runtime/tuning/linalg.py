"""Thresholds of the linear solvers."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class LinalgTuning:
    # States. Above this, fill can make SuperLU thousands of times slower than iteration.
    max_superlu_states: int = 1000
    # Estimated norm of the inverse. Above this, few digits of SuperLU's solution are correct, so GTH replaces it.
    max_superlu_inverse_norm: float = 1e11

    # States. Up to this, the adaptive solver tries a small GTH elimination before any iterative method.
    max_small_elimination_states: int = 2000
    # Work. An elimination this small takes less time than the setup of any other method.
    small_elimination_work: int = 150_000

    # Relative residual. Below this, BiCGSTAB's recursive residual drifts from the true one, so the caller refines.
    min_linear_solver_rtol: float = 1e-9
    # Relative residual. Only solves with a larger rtol continue to the caller's `min_matvec_count`.
    min_oversolve_rtol: float = 1e-4
    # Matvecs per decimal digit of rtol: each method's initial budget.
    matvec_budget_per_digit: int = 14
    # Multiple of the initial budget. Elimination on a transposed system subtracts, so no method is certain to converge.
    max_transposed_budget_factor: int = 256

    # Whether the adaptive solver permutes the states to make a policy's matrix more nearly triangular.
    is_policy_reordering_enabled: bool = True
    # Fraction of the probability on back edges. Below this, DILU is nearly exact.
    max_dilu_back_edge_fraction: float = 0.1
    # An order is recomputed when its back-edge fraction exceeds ratio × its initial value + margin.
    stale_order_ratio: float = 1.5
    stale_order_margin: float = 0.005
    # Fraction of the dropped fill that is subtracted from the pivots (MILU) when the caller supplies the order.
    milu_relaxation: float = 0.9
    # Entries. A smaller DILU block does not amortize a thread.
    min_dilu_block_entries: int = 25_000

    # Whether the adaptive solver tries GTH elimination after DILU has exhausted its budget.
    is_adaptive_elimination_enabled: bool = True
    # Elimination work per entry, as a multiple of the matvec budget. It then takes about as long as the multilevel
    # method's budget, and the first budget covers a planar grid of 300,000 states.
    elimination_budget_ratio: float = 10
    # On a graph of high expansion, which usually fills in completely, the multiple is at most budget / ramp.
    expander_elimination_budget_ramp: float = 64
    # Multiple of the matvec budget for block Jacobi across ranks.
    block_jacobi_budget_ratio: int = 3

    # Whether the adaptive solver tries the multilevel preconditioner.
    is_multilevel_enabled: bool = True
    # Multiples of the matvec budget. Across ranks, iterations must also resolve the coupling between partitions.
    multilevel_budget_ratio: int = 3
    distributed_multilevel_budget_ratio: int = 12
    # Fraction of the states that may change action before the hierarchy is rebuilt.
    max_stale_hierarchy_fraction: float = 0.02
    # Fraction of its row's largest off-diagonal entry from which an entry is a strong connection.
    aggregation_strength_threshold: float = 0.25
    # Mean states from which rapidly mixing clusters are aggregated whole. inf: never.
    min_mean_cluster_states: float = 16
    # States and work up to which a coarse level is solved by elimination.
    max_coarsest_level_states: int = 1200
    max_coarsest_level_work: int = 2_000_000
    # Coarse states per fine state. Above this, another level does not help.
    max_coarsening_ratio: float = 0.8
    # Coarse entries per fine entry. Below this, the coarse level is visited twice (a W-cycle).
    max_w_cycle_entry_ratio: float = 0.4

    # Work of the elimination that precedes iteration for an occupancy measure: some milliseconds.
    occupancy_elimination_work: int = 5_000_000
    # Additional work per entry: enough for a planar grid of millions of states, where iteration is slow; and on graphs
    # of high expansion, enough for a matrix with little fill.
    occupancy_elimination_work_per_entry: int = 1000
    expander_occupancy_elimination_work_per_entry: int = 64
    # Residual norm relative to the total probability flow: from which a bound is computed, and for a mere estimate.
    certified_occupancy_rtol: float = 1e-14
    estimated_occupancy_rtol: float = 1e-8
    # Discount of the occupancy measure that selects a frequently visited state in each recurrent class.
    reference_state_discount: float = 1 - 2.0**-17
    # Work of the elimination that follows an inaccurate iteration: tens of seconds.
    max_occupancy_elimination_work: int = 20_000_000_000
