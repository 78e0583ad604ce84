"""Thresholds of the average reward and multiprecision arithmetic."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class AverageTuning:
    # Multiplications of short decimals that one component may take: some seconds.
    max_multiprecision_work: float = 40_000_000
    # States up to which exact policy evaluation is as fast as backups, and gives every digit.
    max_small_gain_component_states: int = 64
    # Whether undiscounted backups are tried first on models that mix fast, or have many entries per state.
    use_relative_value_iteration: bool = True

    # Initial damping λ of policy evaluation. A small value makes the linear systems hard while the policy has
    # suboptimal recurrent classes, so only small components, Markov chains and warm starts begin with the second.
    initial_damping: float = 2.0**-14
    warm_start_damping: float = 2.0**-30
    min_damping: float = 2.0**-52
    # λ is multiplied by the factor when it accounts for this fraction of the residual span.
    damping_factor: float = 2.0**-6
    max_damping_residual_fraction: float = 0.1

    # Range of the relative tolerance of one policy evaluation.
    min_gain_evaluation_rtol: float = 1e-5
    max_gain_evaluation_rtol: float = 0.05
    # Width of a cubic lattice that the initial Krylov budget suffices to cross. Wider ones get a multiple of it.
    lattice_width_per_budget_factor: float = 22
    # Work of the Gauss-Seidel sweeps after an evaluation, as a fraction of the work of that evaluation.
    gain_sweep_work_ratio: float = 0.3
    # Fraction of the policy's probability on back edges below which they run in one direction only.
    max_one_way_sweep_back_edge_fraction: float = 0.3

    # Backups that locate the most promising recurrent states for the shortest-path warm start.
    local_value_iteration_count: int = 16
    # Extra cost per step in that warm start, as a fraction of the residual span.
    gain_search_step_cost: float = 0.25
    # Ratio of the back edges in its order to those by index, below which that order is adopted.
    max_gain_search_back_edge_ratio: float = 0.8
    # Entries per state above which its best-first search costs more than it saves. 0: no search.
    max_gain_search_entries_per_state: float = 64

    # Iterations that fail to halve a residual span which rounding error may explain, before a component stagnates.
    max_rounding_limited_iterations: int = 24
    # Such iterations, whatever their cause, after which ties are found, and then decided, at the accuracy reached.
    max_tie_refinement_stall_count: int = 2
    max_tie_offset_stall_count: int = 12
    # If hitting times exceed 1/λ at this λ, then after so many such iterations only the gain must meet the tolerance.
    max_disconnected_damping: float = 2.0**-32
    max_disconnected_stall_count: int = 8

    # Steps. If a simulated reference state takes longer to reach, the occupancy measure selects another.
    max_simulated_reference_hitting_time: float = 1e10
    # States up to which decimal arithmetic gives even the small biases eight digits.
    max_decimal_bias_states: int = 1000
