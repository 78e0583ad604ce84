"""Thresholds of stochastic shortest path problems."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class TotalTuning:
    # Fraction of the tolerance for each SCC in the first pass, since errors accumulate along a path of SCCs.
    initial_scc_tolerance_fraction: float = 1 / 8
    # Hitting time, in steps, that residual targets assume at least: an error is about the residual times this.
    assumed_hitting_time: float = 1024
    # Error bound, relative to the largest value, above which the first pass abandons a method of certification.
    max_useful_relative_error: float = 2**-14
    # In the second pass, skip the SCCs that already meet the tolerance, as more digits could be expensive.
    use_scc_reuse: bool = True

    # Sweeps that may build an initial proper policy, before the SCC is passed to the Krylov iteration.
    max_proper_policy_sweeps: int = 32
    # Entries per state up to which a large SCC starts from shortest paths. Denser graphs have short paths anyway.
    max_attractor_start_entries_per_state: float = 256
    # States from which Gauss-Seidel sweeps are tried before elimination. inf: never.
    min_scc_sweep_states: float = 128
    # Sweeps continue while each batch of this many reduces the total change by this factor.
    scc_sweep_batch_size: int = 4
    min_scc_sweep_reduction: float = 3
    # Consecutive batches that may fail to halve the change relative to the values.
    max_stalled_sweep_batches: int = 3
    # Multiple of the tolerance above which a sweep's change lets the next one skip the policy.
    min_value_sweep_change: float = 32
    # Policy iterations with elimination, plus one per policy backup that the work budget would cover.
    max_scc_policy_iterations: int = 200
    # Entries up to which an SCC is eliminated without returning to Python, which costs about a millisecond.
    max_compiled_elimination_entries: float = 10_000
    # Policy iterations there. An SCC that needs more has ties or a poor start, which the Python solver treats.
    max_compiled_policy_iterations: int = 16
    # Work of one such elimination. 0: none succeeds on a cyclic policy.
    scc_elimination_work: int = 1_000_000
    # Entries of the factors of any elimination that the caller did not request. 0: none succeeds.
    max_scc_factor_entries: float = math.inf

    # Iterations of the Krylov iteration that may fail to halve the residual: for values, and for their bounds.
    max_stalled_scc_iterations: int = 128
    max_stalled_bound_iterations: int = 32
    # Additional stalled iterations of a named method, per state plus 256. Values propagate one state per backup.
    stalled_backups_per_state: int = 64
    stalled_modified_iterations_per_state: int = 4
    # Largest relative tolerance of an inexact policy evaluation.
    max_scc_forcing_term: float = 0.1
    # That tolerance times the longest hitting time seen is at most this.
    scc_forcing_term_hitting_time: float = 10
    # Range of 1 − discount in a policy evaluation, where it keeps the system of an improper policy nonsingular.
    initial_scc_discount_complement: float = 2**-20
    min_scc_discount_complement: float = 2**-44
    # Hitting time × (1 − discount), about the fraction of the correction lost, above which the discount is raised.
    max_scc_discount_bias: float = 0.01

    # Elimination work allowed per unit of Krylov work, at which it takes about half as long. 0: none.
    fallback_work_ratio: float = 1 / 8
    # Elimination budgets as (work, work per entry of a policy): that before any Krylov step, that for a long hitting
    # time, and that after the Krylov iteration has failed. (0, 0) disables one.
    initial_elimination_work: tuple[int, int] = (4_000_000, 400)
    long_hitting_time_fallback_work: tuple[int, int] = (200_000_000, 3000)
    final_fallback_work: tuple[int, int] = (2_000_000_000, 20_000)
    # The initial budget if most steps have no cost: enough for a cubic lattice of about 100,000 states.
    zero_reward_elimination_work_per_state: float = 40_000
    # Hitting time from which Krylov steps may stall, so that the fallbacks start at once. inf: never.
    max_krylov_hitting_time: float = 1e7

    # Relative differences up to which neighbouring states are merged for an upper bound. Each level is tried in turn;
    # the first is just above the noise of float64.
    flat_region_rtols: tuple[float, ...] = (2.0**-44, 2.0**-64)
    # Cost per step, relative to the value, that replaces a policy whose hitting time is too long to certify.
    relative_step_cost: float = 2.0**-42
    # States up to which multiprecision arithmetic in the first pass costs less than another pass might. 0: never.
    max_first_pass_multiprecision_states: int = 200

    # Iterations of each auxiliary solve in tie-breaking. Unlike a time limit, an iteration limit is deterministic.
    max_tie_breaking_iterations: int = 200
