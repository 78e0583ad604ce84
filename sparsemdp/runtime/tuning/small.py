"""Thresholds of the compiled loops for small models."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class SmallModelTuning:
    # States up to which discounted policy iteration starts in the compiled loop. 0 disables it.
    small_model_max_states: int = 1024
    # Work after which that loop yields to the general strategies: about their fixed cost, plus this much per entry.
    small_model_base_work: float = 2e6
    small_model_work_per_entry: float = 100
    # Reduction of the residual span in one evaluation, while the policy is changing.
    small_model_forcing_term: float = 0.003
    # Steps times pairs and entries up to which backward induction uses the compiled loop, which needs no set-up.
    small_horizon_max_work: float = 100_000
    # Pairs plus entries below which it does if SELL-8 is unsuitable: a step in Python would cost as much.
    compiled_horizon_max_step_work: float = 30_000
    # Mean row length from which it then does at any size, because it reads few of those rows. inf: never.
    compiled_horizon_min_row_nnz: float = 48
    # Work of backward induction that one batch may spend after the residual is constant: about the cost of four tests.
    min_horizon_batch_work: int = 2**18
