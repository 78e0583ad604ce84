"""Thresholds of the named methods and the discounted criterion."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class DiscountedTuning:
    # Named methods.

    modified_policy_iteration_order: int = 20  # Policy backups per improvement step.
    # HiGHS ignores signals, so only a program that ends quickly runs in the caller's process.
    in_process_lp_max_states: int = 300
    in_process_lp_max_coefficients: int = 30_000

    # Discounted refinement.

    # Iterations without a smaller span that end a pass, once rounding explains the span. It doubles after each.
    initial_max_stalled_iterations: int = 8
    final_max_stalled_iterations: int = 2**14
    noise_span_ratio: float = 64  # A span within this multiple of its rounding error is nearly all noise.
    # Pairs (horizon, iterations): past that horizon, the iterations in which the span may fail to halve before the
    # rounding safeguard starts. Past 1e7, the horizon squared times the rounding error is as large as the values.
    safeguard_schedule: tuple[tuple[float, float], ...] = ((1e7, 0), (1e5, 24), (0, math.inf))

    # Discounted `auto`: the first strategy.

    exact_policy_iteration_max_states: int = 64  # Up to here, GTH policy iteration ends before sampling would.
    use_triangular_start: bool = True  # One pass along a nearly triangular model or policy is nearly exact.
    use_topological_sweeps: bool = True
    use_float32_iteration: bool = True
    use_warmup_iterations: bool = True
    use_initial_sweeps: bool = True
    # Contraction rates of the span per policy backup below which modified policy iteration beats the alternative.
    max_rate_against_sweeps: float = 0.85
    max_rate_against_krylov: float = 0.92
    max_rate_against_scattered_krylov: float = 0.965  # Without locality, ILU costs more and gains less.
    # Initial sweeps repeat while more than the first fraction of states switch, and then while the switches stay
    # above the second and shrink by the third: such a sweep costs less than an evaluation.
    repeat_sweep_min_switch_fraction: float = 0.1
    continue_sweep_min_switch_fraction: float = 0.01
    continue_sweep_max_switch_ratio: float = 0.55

    # Float32 modified policy iteration.

    use_action_elimination: bool = True
    rate_window_steps: int = 8  # Policy backups over which the contraction rate is measured.
    max_slow_iterations: int = 3  # Iterations that reduce neither span nor switches, before Krylov steps take over.
    short_horizon_max_slow_iterations: int = 15
    slow_iteration_span_ratio: float = 0.5
    slow_iteration_switch_ratio: float = 0.6
    # While this fraction of states switches, evaluation stops after about the cost of two full backups.
    unstable_policy_switch_fraction: float = 0.02
    unstable_policy_max_steps: int = 16
    max_warmup_iterations: int = 32
    warmup_min_switch_fraction: float = 0.001

    # Gauss-Seidel sweeps.

    cheap_sweep_max_pairs_per_state: float = 40  # About the policy backups that one evaluation takes.
    cheap_sweep_max_row_nnz: float = 16  # Longer rows propagate values far without sweeps.
    sweep_amortization_ratio: float = 4  # Expensive sweeps run only after this multiple of their work in other steps.
    bidirectional_sweep_min_work: float = 100_000  # Enough to amortise waking a second thread.
    prefetch_min_distant_fraction: float = 0.25  # Fraction of transitions to distant states.

    # Best-first search.

    best_first_min_discount: float = 0.98  # From here on, values propagate further than a few sweeps reach.
    best_first_max_sweep_work_per_state: float = 36  # The search's cost grows with the square of this.
    best_first_max_row_nnz: int = 32  # With longer rows, the search costs more than it saves.
    best_first_min_switch_fraction: float = 0.5  # Of the last initial sweep, to search before any evaluation.
    best_first_order_max_back_edge_ratio: float = 0.6  # The order must gain this much to repay its scattered reads.
    best_first_rtol: float = 0.03  # For evaluating the search's policy.
    slow_propagation_iterations: int = 4  # Together they cost about as much as a search.
    slow_propagation_min_span_ratio: float = 0.25  # Of the range of values, while states are still being reached.
    stall_search_min_horizon: float = 1e7  # Past it a stalled span starts a search, which loses progress at 1e5.
    immediate_search_switch_fraction: float = 0.4
    restart_max_value_loss: float = 10  # Restarting from the lower bound may lose this multiple of the value range.

    # Inexact policy iteration.

    max_forcing_term: float = 0.1
    forcing_term_horizon: float = 100  # A residual's effect grows with the horizon, so past this one `rtol` shrinks.
    forcing_term_stall_iterations: int = 6  # Iterations without a smaller span, after which `rtol` shrinks tenfold.
    use_intermediate_sweeps: bool = True
    fast_iteration_span_ratio: float = 0.1  # An iteration that reduces the span this much needs no sweeps.
    poor_iteration_ratio: float = 0.7  # Of both span and switches to those of the previous iteration.
    max_poor_iterations_with_sweeps: int = 4

    # Tie-breaking at discount 1.

    # 1 / (1 − discount) of the problem that minimises step counts. A longer horizon takes up to 3 times as long.
    step_count_horizon: float = 2**23

    # Distributed `auto`.

    distributed_float32_max_discount: float = 0.6  # Up to here, a few policy backups beat any set-up.
    distributed_stall_reduction: float = 0.9
    distributed_max_stalled_iterations: int = 8  # Before value iteration steps, which always contract, are inserted.

    # The average reward across ranks, as a sequence of discounted problems with the horizon 1 / (1 − γ).

    distributed_initial_horizon: float = 2.0**10
    distributed_horizon_growth: float = 2.0**4  # Applied after each stage that reduces the span by a smaller factor.
    distributed_max_horizon: float = 2.0**42
    distributed_stage_rtol: float = 0.25  # The residual span that ends a stage, relative to that of (1 − γ)·δ.
