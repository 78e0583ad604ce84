"""The optimal gain across ranks, by a sequence of discounted problems. docs/proofs.md derives the bounds.

A stage solves δ = max(A + γ·P·δ) for the advantages A of the relative values h over the gain estimate g, and adds γ·δ
to h. The new residual Th − h is g + (1 − γ)·δ, a discounted mean of the old one, so periodic chains converge too.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, override

import numpy as np

from sparsemdp._kernels.vectors import add_scalar, compute_linear_combination
from sparsemdp.bounds.constant_gain import GainBound
from sparsemdp.distributed.reachability import has_closed_subset
from sparsemdp.distributed.strategy import run_distributed_auto
from sparsemdp.graph import Graph
from sparsemdp.iteration.constant_gain import ConstantGainCriterion
from sparsemdp.operators.bellman import BellmanOperator, ResidualStats
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.stagnation import StagnationMonitor
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.discounted.iterate import DiscountedIterate
from sparsemdp.solvers.discounted.problem import DiscountedProblem

logger = logging.getLogger(__name__)


class GainResult(NamedTuple):
    gain: float
    relative_values: Float64Array
    policy_pairs: Int64Array
    error_bound: float


class DistributedGainCriterion(ConstantGainCriterion[GainResult]):
    """The relative values are origin + correction. The rewards of `_operator` are the advantages over the origin."""

    def __init__(self, operator: BellmanOperator, tol: float | None, control: Control) -> None:
        super().__init__(operator.transitions.max_row_nnz, 0.0, tol)
        self._problem, self._operator, self._control = DiscountedProblem(operator), operator, control
        n_states = self._n_states = operator.transitions.n_states
        self._origin, self._correction = np.zeros(n_states), np.zeros(operator.transitions.n_columns)
        self._backed_up, self._policy_pairs = arrays.allocate_arena((n_states, np.float64), (n_states, np.int64))
        self._horizon = get_tuning().distributed_initial_horizon  # 1 / (1 − γ)
        self._is_cold_start, self._is_shifted, self._has_distinct_gains = True, False, False

    @override
    def _run_method(self) -> Iterator[ResidualStats]:
        tuning = get_tuning()
        self._stats = self._operator.backup_zero_values(self._backed_up, self._policy_pairs)
        yield self._stats
        while True:
            previous_span = self._stats.span
            yield from self._run_stage()
            logger.info("Horizon %.3g: residual span %.3g, from %.3g", self._horizon, self._stats.span, previous_span)
            if self._stats.span > previous_span / 2:
                self._has_distinct_gains = self._prove_distinct_gains()
                if self._has_distinct_gains or self._horizon == tuning.distributed_max_horizon:
                    return
            if self._stats.span * tuning.distributed_horizon_growth > previous_span:
                self._horizon = min(self._horizon * tuning.distributed_horizon_growth, tuning.distributed_max_horizon)

    def _run_stage(self) -> Iterator[ResidualStats]:
        """Solve one discounted problem, and back up the relative values that each of its iterates implies."""
        threads, discount = self._operator.threads, 1 - 1 / self._horizon
        correction = self._correction[: self._n_states]
        initial_correction = correction.copy()
        advantages = self._operator.compute_advantages(correction)
        advantages -= self._bound.gain
        iterate = DiscountedIterate(
            replace(self._operator.with_rewards(advantages), discount=discount),
            None if self._is_cold_start else np.zeros(self._n_states),
            self._control,
            partial(self._compute_stage_target, self._compute_target_span(self._stats) / 2),
        )
        self._is_cold_start = False
        iterations, monitor = run_distributed_auto(iterate), StagnationMonitor()
        next(iterations)  # The first backup repeats the last one.
        for _ in iterations:
            stats = iterate.stats
            add_scalar(correction, threads, -stats.min_value / 2 - stats.max_value / 2, iterate.get_certified_values())
            compute_linear_combination(correction, threads, discount, correction, 1, initial_correction)
            self._stats = self._operator.backup(self._correction, self._backed_up, self._policy_pairs)
            yield self._stats
            monitor.update(stats.span)
            may_be_noise = stats.span <= self._horizon * self._certify(stats).rounding_error
            has_stalled = monitor.stalled_iteration_count >= get_tuning().initial_max_stalled_iterations
            if stats.span <= iterate.compute_target_span() or (may_be_noise and has_stalled):
                return

    def _compute_stage_target(self, min_span: float, stats: ResidualStats) -> float:
        """Return a span of the discounted residual that is small beside that of (1 − γ)·δ, which the stage leaves."""
        remaining_span = (stats.max_value - stats.min_value) / self._horizon
        rounding_error = self._certify(stats).rounding_error
        return max(get_tuning().distributed_stage_rtol * remaining_span, min_span, 2 * rounding_error)

    def _prove_distinct_gains(self) -> bool:
        """Return whether two optimal gains provably differ by more than twice the tolerance.

        The largest residual of a set that no action leaves is an upper bound on its gains. The smallest residual of a
        set that the greedy policy does not leave is a lower bound.
        """
        bound, graph = self._bound, Graph(self._operator.csr)
        margin = self._compute_tolerance(bound) + 2 * bound.rounding_error
        deviations = self._backed_up - self._correction[: self._n_states] - bound.gain
        is_greedy = np.zeros(graph.csr.n_pairs, np.bool_)
        is_greedy[self._policy_pairs] = True
        has_lower_gain = has_closed_subset(graph, deviations < -margin, None, self._control)
        return has_lower_gain and has_closed_subset(graph, deviations > margin, is_greedy, self._control)

    @override
    def shift_origin(self) -> bool:
        if not self._bound.is_rounding_limited:
            return False
        self._origin = self._origin + self._correction[: self._n_states]
        self._correction.fill(0)
        self._operator, origin_stats = self._problem.shift_origin(self._origin)
        self._reward_error, self._is_shifted = origin_stats.reward_error, True
        return True

    @override
    def format_failure(self) -> str:
        if self._has_distinct_gains:
            return "the optimal gain depends on the state, which only the serial solver supports, so the solve stopped"
        return super().format_failure()

    @override
    def _compute_tolerance(self, bound: GainBound) -> float:
        """After a shift of the origin, the rounding error is the least possible, and the default allows for it."""
        tolerance = super()._compute_tolerance(bound)
        return max(tolerance, 3 * bound.rounding_error) if self._tol is None and self._is_shifted else tolerance

    @override
    def _get_result(self, bound: GainBound) -> GainResult:
        relative_values = self._origin + self._correction[: self._n_states]
        return GainResult(bound.gain, relative_values, self._policy_pairs.copy(), bound.total)
