"""Damped, inexact policy iteration for the gains of end components. It proves no bound.

A step solves x + c = d − g + (1 − λ)·P·x for the greedy policy, where d is the residual of h, and adds x to h and c to
g. The damping λ affects only the step, so the fixed point is that of the undiscounted problem. A step leaves the
residual λ·P·x, so λ is reduced whenever that, not the policy, limits convergence.
"""

import logging
from functools import cached_property

import numpy as np

from sparsemdp.graph.sampling import sample_structure
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.floats import TINY
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.average.gains.batch import ComponentBatch
from sparsemdp.solvers.average.gains.evaluation import PolicyEvaluator
from sparsemdp.solvers.average.gains.progress import ProgressMonitor
from sparsemdp.solvers.average.gains.residuals import SplitBias
from sparsemdp.solvers.average.gains.sweeps import BudgetedSweeper
from sparsemdp.solvers.average.gains.warm_start import ShortestPathStart, is_search_affordable, propagate_improvements

logger = logging.getLogger(__name__)

_SWEEP_SWITCH_WEIGHT = 1 / 8  # The switches of sweeps are often undone.
_MIN_STALL_COUNT = 3  # With a direct solver. Inexact steps get twice as many.
_MAX_FAST_SPAN_RATIO = 0.25
_MIN_NOISE_FACTOR = 8  # Ratio of a residual span to its rounding error below which the origin is shifted.


class PolicyIteration:
    """The iterate of one batch. `current` is its residual; masks, targets and bounds have one entry per component."""

    def __init__(
        self,
        batch: ComponentBatch,
        initial_bias: Float64Array,
        control: Control,
        evaluator: PolicyEvaluator | None,
        *,
        is_warm_start: bool,
    ) -> None:
        """`evaluator` is that of an earlier iteration with the same transitions and a similar policy, if any."""
        self.batch, self._tuning, self._monitor = batch, get_tuning(), ProgressMonitor(batch.sizes)
        csr = batch.operator.csr
        self._is_small = batch.sizes.max() <= self._tuning.max_small_gain_component_states
        self._has_decisions = csr.n_pairs > csr.n_states
        self._can_search = not self._is_small and is_search_affordable(csr)
        self._iteration_count = self._last_search_iteration = 0
        self._sweeper, self._switch_count, self._span_ratio = BudgetedSweeper(batch), float(csr.n_states), 1.0
        self._is_reference_new = evaluator is None  # No search has led to it.
        self._bias = SplitBias(batch, initial_bias)
        if initial_bias.any():
            self._bias.shift_origin()
        self._update_residual()
        if evaluator is None:
            self._create_evaluator(control, is_zero_start=not initial_bias.any(), is_warm_start=is_warm_start)
        else:
            self.evaluator, self._gains = evaluator, self.current.residual[evaluator.references]
            evaluator.set_damping(min(evaluator.damping, self._tuning.warm_start_damping))

    def _create_evaluator(self, control: Control, *, is_zero_start: bool, is_warm_start: bool) -> None:
        batch, tuning, csr = self.batch, self._tuning, self.batch.operator.csr
        needs_search = self._can_search and is_zero_start
        needs_search = needs_search and not sample_structure(csr, self.current.policy_pairs).is_nearly_triangular
        start = self._shortest_path_start.local if needs_search else self.current
        references = batch.select_references(start.policy_pairs, start.residual if is_zero_start else start.bias)
        has_good_policy = self._is_small or is_warm_start or not self._has_decisions
        damping = tuning.warm_start_damping if has_good_policy else tuning.initial_damping
        if self._is_small and not self._has_decisions:  # One exact step then gives every digit.
            damping = tuning.min_damping
        self.evaluator, self._gains = PolicyEvaluator(batch, references, damping, control), start.residual[references]
        if not (self._is_small or sample_structure(csr).has_poor_locality):
            self.evaluator.set_order(None)
        if needs_search:
            self._restart_from_search()

    @property
    def stall_counts(self) -> Int64Array:
        return self._monitor.stall_counts

    @property
    def has_stagnated(self) -> Mask:
        return np.asarray(self._monitor.has_stagnated | ~np.isfinite(self._spans))

    @property
    def is_nearly_disconnected(self) -> Mask:
        """Whether the span has stalled while the hitting times exceed even a very long horizon."""
        tuning, damping = self._tuning, self.evaluator.damping
        if damping == tuning.min_damping:
            return self.stall_counts > 0
        is_horizon_long = damping <= tuning.max_disconnected_damping and self._has_distant_states
        return (self.stall_counts > tuning.max_disconnected_stall_count) & is_horizon_long

    def reset_progress(self) -> None:
        self._monitor.reset()

    def advance(self, is_active: Mask, targets: Float64Array, lower: Float64Array, upper: Float64Array) -> None:
        """Evaluate and improve the policy of the components `is_active`, whose gains are in [`lower`, `upper`]."""
        evaluator, tuning = self.evaluator, self._tuning
        has_moved = self._iteration_count > 0 and self._follow_best_class()
        self._iteration_count += 1
        previous_spans, previous_work = self._spans, evaluator.work
        np.clip(self._gains, lower, upper, out=self._gains)
        damping_residuals = evaluator.damping * self.batch.reduce_span(self._evaluate_policy(is_active, targets))
        np.clip(self._gains, lower, upper, out=self._gains)
        self._improve_policy(evaluator.work - previous_work)
        span_ratios = np.fmin(self._spans / np.maximum(previous_spans, TINY), 1)
        self._span_ratio = float(span_ratios[is_active].max())
        logger.debug("Policy iteration with damping %.2g: residual span %.3g", evaluator.damping, self._spans.max())

        # An error in the residual changes h by up to that error times the hitting time, which can stall convergence.
        amplification = _MIN_NOISE_FACTOR + self.batch.reduce_max(evaluator.hitting_times)
        noise = self._bias.bound_correction_error()
        noise *= np.where(span_ratios > _MAX_FAST_SPAN_RATIO, amplification, _MIN_NOISE_FACTOR)
        if (is_active & (noise > self._spans) & (self._spans + noise > targets)).any():
            self._bias.shift_origin()
            self._update_residual()

        is_overdamped = is_active & (damping_residuals > tuning.max_damping_residual_fraction * self._spans)
        is_limited = ~(self._spans > amplification * self.current.error)
        is_limited |= is_overdamped & (evaluator.damping == tuning.min_damping)
        self._monitor.update(is_active, self._spans, is_limited, has_switched=self._switch_count > 0)
        # A smaller λ would make the linear systems harder while several recurrent classes compete.
        if not (has_moved and self._should_search):
            self._update_damping(is_overdamped=bool(is_overdamped.any()))

    def _improve_policy(self, evaluation_work: float) -> None:
        sweep_switch_count = 0
        # Sweeps can restore a policy that only ties at the current g, so they pause at a stall.
        if self._has_decisions and self._switch_count and not (self._is_small or self._is_stalled):
            work = self._tuning.gain_sweep_work_ratio * evaluation_work
            sweep_switch_count = self._sweeper.run_sweeps(self._bias, self._gains, self.evaluator.order, work)
        self._update_residual()
        self._switch_count = self._bias.switch_count + _SWEEP_SWITCH_WEIGHT * sweep_switch_count

    def _update_damping(self, *, is_overdamped: bool) -> None:
        evaluator, tuning, factor = self.evaluator, self._tuning, self._tuning.damping_factor
        if evaluator.is_nearly_direct:  # Then a more exact step costs nothing.
            factor *= factor
            is_inexact = evaluator.damping * float(evaluator.hitting_times.max()) > tuning.min_gain_evaluation_rtol
            is_overdamped |= is_inexact and not self._has_distant_states
        if is_overdamped and evaluator.damping > tuning.min_damping:
            evaluator.set_damping(max(evaluator.damping * factor, tuning.min_damping))
            self._monitor.reset()

    @cached_property
    def _shortest_path_start(self) -> ShortestPathStart:
        return ShortestPathStart(self.batch)

    @property
    def _should_search(self) -> bool:
        """A search discards h, so the intervals between searches double."""
        is_due = self._iteration_count > 2 * self._last_search_iteration
        is_applicable = self._can_search and self._has_decisions and self._is_reference_new
        return is_applicable and is_due and self._has_distant_states

    @property
    def _has_distant_states(self) -> bool:
        return bool(self.evaluator.hitting_times.max() > self.evaluator.horizon)

    @property
    def _is_stalled(self) -> bool:
        """True at doubling intervals while the policy changes and the span does not fall."""
        count = int(self.stall_counts.max())
        min_count = _MIN_STALL_COUNT * (1 if self.evaluator.is_nearly_direct else 2)
        return count >= min_count and (count + 1).bit_count() == 1 and self._switch_count > 0

    def _update_residual(self) -> None:
        self.current = self._bias.compute_residual()
        self._spans = self.batch.reduce_span(self.current.residual)

    def _follow_best_class(self) -> bool:
        """Move the reference states to the best recurrent classes, and return whether a class has changed.

        Once they no longer move, lead the states that do not reach them there.
        """
        evaluator, current = self.evaluator, self.current
        references = evaluator.references.copy()
        is_recurrent = evaluator.hitting_times[references] < evaluator.horizon
        if is_recurrent.all() and not self._has_decisions:
            return False
        has_moved = self.batch.update_references(current.policy_pairs, current.bias, is_recurrent, references)
        if has_moved:
            self._gains, self._is_reference_new = current.residual[references], True
        needs_search = not has_moved and self._should_search
        if not np.array_equal(references, evaluator.references):
            evaluator.set_references(references)
        if needs_search:
            self._restart_from_search()
        return has_moved

    def _restart_from_search(self) -> None:
        bias, order = self._shortest_path_start.compute_bias(self.evaluator.references)
        if order is not None:
            self.evaluator.set_order(order)
        self._bias, self._switch_count, self._span_ratio = SplitBias(self.batch, bias), len(bias), 1.0
        self._is_reference_new, self._last_search_iteration = False, self._iteration_count
        self._update_residual()
        self._monitor.reset()

    def _evaluate_policy(self, is_active: Mask, targets: Float64Array) -> Float64Array:
        """Apply one damped step, and return its x."""
        batch = self.batch
        scales = np.maximum(self._spans, targets)  # So that `rtol` applies to each component.
        residual = self.current.residual
        if self._is_stalled and self._can_search and self._has_decisions and not self._has_distant_states:
            residual = propagate_improvements(batch, self._bias, self._gains)
        rhs = residual - batch.broadcast_to_states(self._gains)
        rhs /= batch.broadcast_to_states(scales)
        if not is_active.all():
            rhs[np.repeat(~is_active, batch.sizes)] = 0
        rtol = self._compute_forcing_term(float((targets / scales)[is_active].min()) / 8)
        step, gain_changes = self.evaluator.solve(self._bias.policy_pairs, rhs, rtol)
        scales = np.where(is_active, scales, 0.0)
        step *= batch.broadcast_to_states(scales)
        self._bias.correction += step
        self._gains += gain_changes * scales
        return step

    def _compute_forcing_term(self, final_rtol: float) -> float:
        """Return the `rtol` of an evaluation (Eisenstat-Walker). `final_rtol` would end the iteration.

        It tightens as the switches become few or the span falls fast, and in a stall, since inexact steps can cycle.
        """
        if self.evaluator.is_nearly_direct:
            return self._tuning.min_gain_evaluation_rtol
        tuning, switch_fraction = self._tuning, self._switch_count / len(self.current.bias)
        rtol = max(min(switch_fraction**0.5 / 3, self._span_ratio**2), final_rtol)
        rtol = min(rtol, tuning.max_gain_evaluation_rtol) * 0.5 ** int(self.stall_counts.max() // 2)
        return max(rtol, tuning.min_gain_evaluation_rtol)
