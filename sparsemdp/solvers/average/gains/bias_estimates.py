"""Estimates of a bias h whose residual max(r + P·h) − h is nearly constant in each component. They prove no bound."""

from collections.abc import Callable

from sparsemdp.bounds.discounted import bound_backup_error
from sparsemdp.graph.sampling import has_high_expansion
from sparsemdp.operators.bellman import BellmanOperator, ResidualStats
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.average.gains.warm_start import is_search_affordable
from sparsemdp.solvers.discounted.float32_iteration import run_float32_modified_policy_iteration
from sparsemdp.solvers.discounted.iterate import DiscountedIterate


def run_relative_value_iteration(
    operator: BellmanOperator,
    compute_target_span: Callable[[ResidualStats], float],
    control: Control,
    initial_bias: Float64Array | None = None,
) -> Float64Array | None:
    """Iterate without a discount while the span falls fast. Return None if another start is likely to be better.

    That is so for a small model, and for one that may mix slowly and allows the shortest-path warm start.
    """
    tuning = get_tuning()
    if not tuning.use_relative_value_iteration or operator.csr.n_states <= tuning.max_small_gain_component_states:
        return None
    iterate = DiscountedIterate(operator, initial_bias, control, compute_target_span)
    if is_search_affordable(operator.csr) and not has_high_expansion(operator.csr, iterate.policy_pairs):
        return None
    for _ in run_float32_modified_policy_iteration(iterate, tuning.max_rate_against_krylov):
        stats = iterate.stats
        if not stats.span > max(compute_target_span(stats), _bound_noise(operator, stats)) or control.is_timed_out():
            break
    return iterate.backed_up


def _bound_noise(operator: BellmanOperator, stats: ResidualStats) -> float:
    """Return the residual span that rounding error alone can cause."""
    return 4 * bound_backup_error(operator.csr.max_row_nnz, stats.max_abs_value, stats.max_abs_value)
