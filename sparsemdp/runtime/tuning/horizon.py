"""Thresholds of the finite horizon and the one-step operators."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class HorizonTuning:
    # Steps whose savings amortise building the SELL-8 copy.
    min_sliced_ell_steps: float = 8
    # Pairs plus entries per state. Above this a backup is memory-bound in any layout.
    max_sliced_ell_work_per_state: float = 64
    # Size of the padded SELL-8 copy over that of the model.
    max_sliced_ell_padding_ratio: float = 3
    # Whether backups on the CSR skip the actions that provably remain suboptimal.
    use_horizon_action_elimination: bool = True
    # Whether the remaining steps are computed in closed form once the residual is constant.
    use_horizon_extrapolation: bool = True
    # Work between two tests for a constant residual, and the fixed cost of one step in the same unit.
    horizon_batch_work: int = 2**25
    horizon_step_overhead_work: int = 2**10
    # Cost of copying one row over that of evaluating it in place. `bellman` copies a policy's rows if that costs less.
    row_gather_cost_ratio: float = 4
