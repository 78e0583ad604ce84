"""Modified policy iteration on a float32 residual, for chains that mix fast or have a small diameter."""

import math
from collections.abc import Iterator

import numpy as np

from sparsemdp._kernels.float32_policy import Float32SlicedEll
from sparsemdp._kernels.vectors import add_scalar, compute_linear_combination, compute_min_max
from sparsemdp.bounds.discounted import update_cumulative_span
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime import arrays
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.discounted.iterate import DiscountedIterate

_MIN_FLOAT32_RTOL = 1e-6


def run_float32_modified_policy_iteration(iterate: DiscountedIterate, max_rate: float) -> Iterator[None]:
    """Iterate while each policy backup contracts the span by `max_rate`. On return, the iterate holds a backup."""
    operator, tuning = iterate.operator, get_tuning()
    richardson, elimination = _RichardsonIteration(operator, max_rate), _ActionElimination(iterate)
    is_horizon_short = operator.discount < max_rate
    max_slow_count = tuning.short_horizon_max_slow_iterations if is_horizon_short else tuning.max_slow_iterations
    previous_span, slow_count = 0.0, 0
    while slow_count < max_slow_count:
        before = iterate.stats
        rtol = max(iterate.compute_forcing_term(before.n_switched, previous_span), _MIN_FLOAT32_RTOL)
        if is_horizon_short and before.n_switched > tuning.unstable_policy_switch_fraction * operator.n_global_states:
            rtol = max(rtol, operator.discount**tuning.unstable_policy_max_steps)
        if not richardson.evaluate_policy(iterate, rtol):
            iterate.backup()
            return
        elimination.backup()
        yield
        # If neither the span nor the switches fall, improvements have far to propagate.
        previous_span, after = before.span, iterate.stats
        slow_count += not (
            after.span < tuning.slow_iteration_span_ratio * before.span
            or after.n_switched < tuning.slow_iteration_switch_ratio * before.n_switched
        )


def run_warmup_iterations(iterate: DiscountedIterate) -> Iterator[None]:
    """Run short iterations, whatever the span does, until few states switch. Intended for graphs of small diameter."""
    tuning = get_tuning()
    richardson, elimination = _RichardsonIteration(iterate.operator, math.inf), _ActionElimination(iterate)
    for _ in range(tuning.max_warmup_iterations):
        richardson.evaluate_policy(iterate, tuning.max_forcing_term, tuning.unstable_policy_max_steps)
        elimination.backup()
        yield
        if iterate.stats.n_switched < tuning.warmup_min_switch_fraction * iterate.operator.n_global_states:
            return


class _RichardsonIteration:
    """Repeats residual ← γ·P^π·residual and adds it to the values. The centred residual needs only float32."""

    def __init__(self, operator: BellmanOperator, max_rate: float) -> None:
        self._max_rate = max_rate
        self._residuals = arrays.allocate_arena(*[(operator.csr.n_columns, np.float32)] * 2)
        self._matrix = Float32SlicedEll(operator.csr, operator.discount, arrays.allocate_float64, operator.threads)

    def evaluate_policy(self, iterate: DiscountedIterate, rtol: float, max_steps: float = math.inf) -> bool:
        """Reduce the span of the residual by `rtol`. Return False if it contracts too slowly."""
        communicator, stats, window = iterate.operator.communicator, iterate.stats, get_tuning().rate_window_steps
        if not stats.span > 0:
            return False
        self._matrix.load_policy(iterate.policy_pairs)
        residual, next_residual = self._residuals
        centered = iterate.extract_residual()
        centered -= (stats.min_residual + stats.max_residual) / 2
        np.divide(centered, stats.span, out=residual[: len(centered)], casting="same_kind")
        center, spans = 0.0, [1.0]
        while spans[-1] > rtol and len(spans) <= max_steps:
            if len(spans) > window and spans[-1] > self._max_rate**window * spans[-1 - window]:
                return False
            communicator.exchange_halo(residual)
            extremes = self._matrix.apply_richardson_step(center, stats.span, residual, next_residual, iterate.values)
            minimum, maximum = communicator.allreduce_min_max(*extremes)
            residual, next_residual, center = next_residual, residual, (minimum + maximum) / 2
            spans.append(maximum - minimum)
        return True


class _ActionElimination:
    """Temporary action elimination: a backup skips the other pairs of a state until its gap may have closed."""

    def __init__(self, iterate: DiscountedIterate) -> None:
        self._iterate, self._cumulative_span = iterate, 0.0
        self._action_gaps, self._previous_values = arrays.allocate_arena(*[(len(iterate.policy_pairs), np.float64)] * 2)
        self._has_gaps = False

    def backup(self) -> None:
        iterate, operator = self._iterate, self._iterate.operator
        if not get_tuning().use_action_elimination:
            iterate.backup()
            return
        if self._has_gaps:
            values = iterate.values[: len(self._action_gaps)]
            changes = compute_min_max(operator.threads, values, self._previous_values)
            self._cumulative_span = update_cumulative_span(
                self._cumulative_span,
                *operator.communicator.allreduce_min_max(*changes),
                iterate.stats,
                operator.transitions.max_row_nnz,
            )
        else:
            add_scalar(self._action_gaps, operator.threads, -math.inf)
            self._has_gaps = True
        compute_linear_combination(self._previous_values, operator.threads, 1, iterate.values)
        iterate.stats = operator.backup_with_action_elimination(
            iterate.values, iterate.backed_up, iterate.policy_pairs, self._action_gaps, self._cumulative_span
        )
