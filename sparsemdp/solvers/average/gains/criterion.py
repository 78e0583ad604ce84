"""The gains of end components as a criterion of the shared driver."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from sparsemdp.bounds.average import compute_gain_floor
from sparsemdp.iteration.driver import Certificate, Criterion
from sparsemdp.runtime.arrays import Float64Array, Mask
from sparsemdp.runtime.control import Control, format_tolerance_error
from sparsemdp.solvers.average.gains.intervals import GainIntervals, WidthFunction
from sparsemdp.solvers.average.gains.policy_iteration import PolicyIteration
lazy from sparsemdp.solvers.average.gains.multiprecision import GainInterval, generate_gain_intervals
lazy from sparsemdp.solvers.average.gains.renewal import bound_gain_by_renewal

_REPORTING_RATIO = 2.0**-10  # By which the widest interval shrinks between two certificates of one pass.
_MIN_ACTIVE_FRACTION = 0.25  # Of the states of a batch. Below it, the active components are extracted again.


class GainCriterion(Criterion[GainIntervals]):
    """A pass is policy iteration on one batch, and updates `intervals` in place. Some component must be unconverged.

    Components stagnate independently, so the policy iteration, not the driver, counts their stalled iterations.
    """

    has_result_on_interrupt = False  # The bounds and the policy are not updated atomically.

    def __init__(
        self,
        intervals: GainIntervals,
        compute_targets: WidthFunction,
        control: Control,
        get_iteration: Callable[[Mask], PolicyIteration],
        max_stall_count: float = math.inf,
    ) -> None:
        """`get_iteration` returns the policy iteration of the components in a mask."""
        self._intervals, self._compute_targets, self._control = intervals, compute_targets, control
        self._get_iteration, self._max_stall_count = get_iteration, max_stall_count
        self._is_active = intervals.find_unconverged(compute_targets)

    def iterate(self) -> Iterator[Certificate[GainIntervals]]:
        intervals, iteration = self._intervals, self._get_iteration(self._is_active)
        labels, sizes = iteration.batch.labels, iteration.batch.sizes
        reported_width = intervals.widths[labels].max()
        while True:
            targets = self._update_intervals(iteration)
            is_active = self._is_active[labels]
            if sizes[is_active].sum() < _MIN_ACTIVE_FRACTION * sizes.sum() or self._control.is_timed_out():
                break
            if (width := intervals.widths[labels[is_active]].max()) < _REPORTING_RATIO * reported_width:
                reported_width = width
                yield self._create_certificate()
            iteration.advance(is_active, targets, intervals.lower[labels], intervals.upper[labels])
        yield self._create_certificate()

    def _update_intervals(self, iteration: PolicyIteration) -> Float64Array:
        """Apply the iteration's residual, deactivate the components that are finished, and return the targets."""
        intervals, batch, labels = self._intervals, iteration.batch, iteration.batch.labels
        intervals.update_from_residual(batch, iteration.current, self._compute_targets)
        has_stagnated = iteration.has_stagnated | (iteration.stall_counts > self._max_stall_count)
        # After a stall, only the interval must meet the target: h may remain inaccurate in transient states.
        has_stalled = self._is_active[labels] & (has_stagnated | iteration.is_nearly_disconnected)
        if has_stalled.any():
            intervals.update_from_closed_classes(batch, iteration.current)
        targets = self._compute_targets(intervals.lower, intervals.upper)[labels]
        widths = np.where(has_stalled, intervals.widths[labels], intervals.min_spans[labels])
        self._is_active[labels] &= (widths > targets) & ~has_stagnated
        return targets

    def shift_origin(self) -> bool:
        """The next pass starts from the last bias, on the components that still make progress."""
        return bool(self._is_active.any())

    def _create_certificate(self) -> Certificate[GainIntervals]:
        intervals = self._intervals
        is_converged = not (self._is_active.any() or intervals.find_too_wide(self._compute_targets).any())
        return Certificate(intervals.error_bound, intervals.error_bound, is_converged, lambda: intervals)


class MultiprecisionGainCriterion(GainCriterion):
    """After policy iteration has stagnated, each pass solves one remaining component more accurately."""

    _precise_passes: Iterator[GainInterval] | None = None

    def iterate(self) -> Iterator[Certificate[GainIntervals]]:
        if self._precise_passes is None:
            yield from super().iterate()
        else:
            yield self._create_certificate()

    def increase_precision(self) -> bool:
        """Run the next solve here, because it may exceed the work limit without a result."""
        self._precise_passes = self._precise_passes or self._run_precise_passes()
        return next(self._precise_passes, None) is not None

    def format_failure(self) -> str:
        intervals = self._intervals
        targets = self._compute_targets(intervals.lower, intervals.upper)
        return self._control.get_stop_reason() or format_tolerance_error(targets[intervals.widths > targets][0])

    def _run_precise_passes(self) -> Iterator[GainInterval]:
        """Apply and yield each result. Return at the first component that cannot meet its target."""
        intervals = self._intervals
        for label in np.flatnonzero(intervals.find_too_wide(self._compute_targets)):
            batch = intervals.extract_batch(np.arange(len(intervals.lower)) == label)
            if (interval := bound_gain_by_renewal(batch, intervals.bias[batch.states], self._control)) is not None:
                intervals.update_from_interval(batch, interval)
                yield interval
                if not intervals.find_too_wide(self._compute_targets)[label]:
                    continue
            initial_pairs = intervals.policy_pairs[batch.states]
            if batch.pairs is not None:
                initial_pairs = np.searchsorted(batch.pairs, initial_pairs)
            for interval in generate_gain_intervals(batch.operator, initial_pairs, self._control):
                intervals.update_from_interval(batch, interval)
                yield interval
                if not intervals.find_too_wide(self._compute_targets)[label]:
                    break
                if _is_rounding_limited(interval):
                    return
            else:
                return


def _is_rounding_limited(interval: GainInterval) -> bool:
    """Return whether the float64 endpoints, not the decimal precision, limit the width."""
    return bool(interval.upper - interval.lower <= compute_gain_floor(np.abs([interval.lower]))[0] / 8)
