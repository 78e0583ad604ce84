"""Narrow the interval for the gain of each end component to a target width."""

import logging
import math

import numpy as np

from sparsemdp.graph import Components
from sparsemdp.iteration.driver import run_iteration
from sparsemdp.operators.bellman import BellmanOperator, ResidualStats
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask
from sparsemdp.runtime.control import Control
from sparsemdp.solvers.average.gains.bias_estimates import run_relative_value_iteration
from sparsemdp.solvers.average.gains.criterion import GainCriterion, MultiprecisionGainCriterion
from sparsemdp.solvers.average.gains.evaluation import PolicyEvaluator
from sparsemdp.solvers.average.gains.intervals import GainIntervals, WidthFunction
from sparsemdp.solvers.average.gains.policy_iteration import PolicyIteration
from sparsemdp.solvers.average.gains.residuals import SplitBias

logger = logging.getLogger(__name__)


class GainSolver(GainIntervals):
    """The intervals, with the methods that narrow them. Each continues from the result of the previous call."""

    def __init__(
        self, operator: BellmanOperator, components: Components, internal_pairs: Mask | None, control: Control
    ) -> None:
        super().__init__(operator, components, internal_pairs)
        self._control = control
        self._initial_bias: Float64Array | None = None  # Until a method has started from it.
        self._iteration: PolicyIteration | None = None
        self._last_evaluator: tuple[Int64Array, PolicyEvaluator] | None = None  # With the labels of its components.

    def with_rewards(self, rewards: Float64Array) -> GainSolver:
        """Return a solver for other rewards with a similar optimal policy. It takes over the linear solver."""
        solver = GainSolver(self._operator.with_rewards(rewards), self._components, self._internal_pairs, self._control)
        solver._last_evaluator = self._last_evaluator
        return solver

    def set_initial_bias(self, bias: Float64Array, compute_targets: WidthFunction) -> None:
        """Start from `bias` in the components where it proves a narrower interval than h = 0."""
        batch, previous_spans = self.extract_batch(np.ones(len(self.lower), np.bool_)), self.min_spans.copy()
        local_bias = bias[batch.states] - batch.broadcast_to_states(batch.reduce_max(bias[batch.states]))
        result = SplitBias(batch, local_bias).compute_residual()
        is_better = batch.reduce_span(result.residual) + 2 * result.error < previous_spans
        if not is_better.any():
            return
        if not is_better.all():
            local_bias[np.repeat(~is_better, np.diff(batch.offsets))] = 0
            result = SplitBias(batch, local_bias).compute_residual()
        self.update_from_residual(batch, result, compute_targets)
        self._initial_bias = np.zeros(len(bias))
        self._initial_bias[batch.states] = local_bias

    def assume_good_policy(self) -> None:
        """Treat h = 0 as a warm start, because every policy is likely to be nearly optimal."""
        self._initial_bias = np.zeros(len(self.bias))

    def update_from_relaxation(self, relaxation: GainIntervals, is_attained: Mask) -> None:
        """Discard the initial bias, whose penalties would add the rounding error that the relaxation avoids."""
        super().update_from_relaxation(relaxation, is_attained)
        self._initial_bias = self._iteration = self._last_evaluator = None

    def try_value_iteration(self, compute_targets: WidthFunction, control: Control | None = None) -> bool:
        """Return whether relative value iteration meets the targets. It does not require communicating components."""
        is_active, control = self.find_unconverged(compute_targets), control or self._control
        if not is_active.any():
            return True
        if self._last_evaluator is not None:  # It has failed before.
            return False

        def compute_target_span(stats: ResidualStats) -> float:
            lower = np.where(is_active, np.fmax(self.lower, stats.min_residual), self.lower)
            upper = np.where(is_active, np.fmin(self.upper, stats.max_residual), self.upper)
            return float(compute_targets(lower, upper)[is_active].min()) / 2

        batch = self.extract_batch(is_active)
        initial_bias = None if self._initial_bias is None else self._initial_bias[batch.states]
        if (bias := run_relative_value_iteration(batch.operator, compute_target_span, control, initial_bias)) is None:
            return False
        self._initial_bias = None
        self.update_from_residual(batch, SplitBias(batch, bias).compute_residual(), compute_targets)
        logger.info("Relative value iteration: error bound %.3g", self.error_bound)
        control.record(self.error_bound)
        return not self.find_unconverged(compute_targets).any()

    def narrow_intervals(self, compute_targets: WidthFunction) -> str | None:
        """Meet the targets, in multiprecision arithmetic if necessary, or else return the reason for stopping."""
        if not self.find_unconverged(compute_targets).any():
            return None
        criterion = MultiprecisionGainCriterion(self, compute_targets, self._control, self._get_iteration)
        failure = self._run_criterion(criterion, self._control)
        return failure if self.find_too_wide(compute_targets).any() else None

    def refine_in_float64(self, compute_targets: WidthFunction, max_stall_count: float = math.inf) -> None:
        """Approach the targets as far as float64 and `max_stall_count` allow, without counting iterations."""
        control = self._control.create_inner_control()
        with np.errstate(over="ignore", invalid="ignore"):
            is_converged = self.try_value_iteration(compute_targets, control)
        if not is_converged:
            self._run_criterion(
                GainCriterion(self, compute_targets, control, self._get_iteration, max_stall_count), control
            )

    def _run_criterion(self, criterion: GainCriterion, control: Control) -> str | None:
        with np.errstate(over="ignore", invalid="ignore"):  # A result that overflows has infinite bounds.
            if reason := control.get_stop_reason():
                return reason
            return run_iteration(criterion, control)[1]

    def _get_iteration(self, is_active: Mask) -> PolicyIteration:
        """Continue the last policy iteration if it has the same components, or else start from the last bias."""
        previous, bias = self._iteration, self.bias.copy() if self._initial_bias is None else self._initial_bias
        if previous is not None:
            if np.array_equal(previous.batch.labels, np.flatnonzero(is_active)):
                previous.reset_progress()
                return previous
            bias[previous.batch.states] = previous.current.bias
        is_warm_start = previous is not None or self._initial_bias is not None
        batch, self._initial_bias = self.extract_batch(is_active), None
        evaluator = None
        if self._last_evaluator is not None and np.array_equal(self._last_evaluator[0], batch.labels):
            evaluator = self._last_evaluator[1]
        self._iteration = PolicyIteration(
            batch, bias[batch.states], self._control, evaluator, is_warm_start=is_warm_start
        )
        self._last_evaluator = batch.labels, self._iteration.evaluator
        return self._iteration
