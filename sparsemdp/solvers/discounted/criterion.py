"""The discounted criterion: certification by the span of the residual, and the choice of each new origin."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from sparsemdp._kernels.vectors import add_scalar
from sparsemdp.bounds.discounted import (
    OriginStats,
    SpanBound,
    bound_shift_error,
    compute_default_tolerance,
    compute_min_tolerance,
    compute_span_bound,
)
from sparsemdp.bounds.local_accuracy import choose_discounted_local_tolerance
from sparsemdp.errors import create_overflow_error
from sparsemdp.iteration.driver import Certificate, Criterion
from sparsemdp.iteration.iterate import Method
from sparsemdp.operators.bellman import BellmanOperator, ResidualStats
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.control import Control, format_tolerance_error
from sparsemdp.runtime.floats import EPS
from sparsemdp.runtime.stagnation import StagnationMonitor
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.discounted.iterate import DiscountedIterate
from sparsemdp.solvers.discounted.problem import DiscountedProblem

_SIGNIFICANCE = 4  # A value within this multiple of its error bound may be all noise.


class DiscountedResult(NamedTuple):
    values: Float64Array
    policy_pairs: Int64Array
    error_bound: float
    # The same result for the problem being solved, which differs once small values are refined.
    correction: Float64Array
    correction_error: float


class DiscountedCriterion(Criterion[DiscountedResult]):
    """The values are offset + origin + the iterate's.

    Each pass replaces the origin. The offset is folded into the problem for good, which only `tighten_tolerance` does.
    """

    def __init__(
        self,
        problem: DiscountedProblem,
        method: Method[DiscountedIterate],
        initial_values: Float64Array | None,
        tol: float | None,
        control: Control,
    ) -> None:
        self._original_problem, self._method, self._control = problem, method, control
        self._is_default_tolerance = tol is None
        self._offset: Float64Array | None = None
        self._offset_error = 0.0
        self._start_problem(problem, initial_values, tol)

    def _start_problem(
        self, problem: DiscountedProblem, initial_values: Float64Array | None, tol: float | None
    ) -> None:
        self._problem, self._initial_values, self._tol = problem, initial_values, tol
        self._origin: Float64Array | None = None
        self._max_stalled_iterations = get_tuning().initial_max_stalled_iterations

    def iterate(self) -> Iterator[Certificate[DiscountedResult]]:
        operator, origin_stats = self._problem.shift_origin(self._origin)
        certifier = self._certifier = _Certifier(operator, origin_stats, self._origin is not None, self._tol)
        iterate = DiscountedIterate(operator, self._initial_values, self._control, certifier.compute_target_span)
        if self._origin is not None or self._offset is not None:
            iterate.resume(self._iterate)
        self._iterate: DiscountedIterate = iterate
        monitor = StagnationMonitor()
        for _ in self._method(iterate):
            bound = self._bound = certifier.certify(iterate.stats, iterate.is_swept)
            error, is_rounding_limited = bound.total, bound.is_rounding_limited
            if self._control.has_callback:
                self._control.latest = self._get_result(bound._replace(shift=0)).values
            yield Certificate(
                self._add_offset_error(error),
                error,
                error <= certifier.compute_tolerance(bound),
                partial(self._get_result, bound),
                is_rounding_limited,
                iterate.is_contracting,
            )
            if is_rounding_limited:
                return
            if not monitor.update(bound.span_error) and self._has_stalled(monitor.stalled_iteration_count):
                self._max_stalled_iterations *= 2
                return

    def _has_stalled(self, stalled_iteration_count: int) -> bool:
        """Return whether the span has stopped falling at a size that accumulated rounding error explains."""
        bound, discount = self._bound, self._problem.operator.discount
        is_nearly_noise = bound.span_error <= get_tuning().noise_span_ratio * bound.rounding_error
        if is_nearly_noise and bound.rounding_error > self._certifier.compute_tolerance(bound):
            return True  # This origin cannot meet the tolerance anyway.
        is_explained = bound.span_error * (1 - discount) <= 4 * bound.rounding_error
        return is_explained and stalled_iteration_count >= self._max_stalled_iterations

    def shift_origin(self) -> bool:
        bound = self._bound
        if abs(bound.shift) <= bound.total:  # The shift may be all noise.
            bound = bound._replace(shift=0)
        self._origin = self._get_result(bound).correction
        self._initial_values = np.zeros(len(self._origin))  # Unlike None, this makes the method keep the start.
        return self._max_stalled_iterations <= get_tuning().final_max_stalled_iterations

    def tighten_tolerance(self, result: DiscountedResult) -> float | None:
        """Fold the significant values into the problem, and solve for the rest, which is as small as the last error.

        That perturbs a reward only in proportion to the values that its own pair reads.
        """
        if not self._is_default_tolerance:
            return None
        original, error = self._original_problem, result.correction_error
        tolerance = choose_discounted_local_tolerance(
            original.operator, lambda: original.shift_origin(None)[0], result.values, result.policy_pairs, error
        )
        if tolerance >= error:
            return None
        significant = np.where(np.abs(result.correction) > _SIGNIFICANCE * error, result.correction, 0.0)
        operator, stats = self._problem.shift_origin(significant)
        scale, max_row_nnz = (_SIGNIFICANCE + 1) * error, operator.transitions.max_row_nnz
        tolerance = max(min(tolerance, error / 4), compute_min_tolerance(scale, operator.discount, max_row_nnz))
        if tolerance > error / 2:
            return None
        addition_error = min(EPS * original.compute_magnitude(result.values), stats.magnitude) / 2
        self._offset_error += bound_shift_error(operator.discount, max_row_nnz, stats, scale) + addition_error
        self._offset = significant if self._offset is None else self._offset + significant
        self._start_problem(DiscountedProblem(operator), None, tolerance)
        return error / 2

    def format_failure(self) -> str:
        return format_tolerance_error(self._certifier.compute_tolerance(self._bound))

    def _add_offset_error(self, error: float) -> float:
        return error if self._offset is None else (error + self._offset_error) * (1 + EPS)

    def _get_result(self, bound: SpanBound) -> DiscountedResult:
        iterate, n_states = self._iterate, len(self._iterate.policy_pairs)
        correction, policy_pairs = arrays.allocate_float64(n_states), arrays.allocate_int64(n_states)
        add_scalar(correction, iterate.operator.threads, bound.shift, iterate.get_certified_values())
        if self._origin is not None:
            correction += self._origin
        policy_pairs[:] = iterate.policy_pairs
        values = correction if self._offset is None else self._offset + correction
        return DiscountedResult(values, policy_pairs, self._add_offset_error(bound.total), correction, bound.total)


class _Certifier:
    """The error bound and the tolerance of one pass."""

    def __init__(
        self, operator: BellmanOperator, origin_stats: OriginStats, has_origin: bool, tol: float | None
    ) -> None:
        self._discount, self._max_row_nnz = operator.discount, operator.transitions.max_row_nnz
        self._origin_stats, self._tol = origin_stats, tol
        # Before the first shift, the error of the rewards is not yet the smallest possible.
        self._min_reward_error = origin_stats.reward_error if has_origin else 0.0

    def certify(self, stats: ResidualStats, is_swept: bool = False) -> SpanBound:
        bound = compute_span_bound(stats, self._discount, self._max_row_nnz, self._origin_stats, is_swept=is_swept)
        if not math.isfinite(bound.total):
            raise create_overflow_error()
        return bound

    def compute_tolerance(self, bound: SpanBound) -> float:
        if self._tol is not None:
            return self._tol
        scale = max(abs(bound.magnitude - self._origin_stats.magnitude) - bound.total, 0.0)
        min_tolerance = compute_min_tolerance(scale, self._discount, self._max_row_nnz, self._min_reward_error)
        return compute_default_tolerance(scale, min_tolerance)

    def compute_target_span(self, stats: ResidualStats) -> float:
        bound = self.certify(stats)
        noise = bound.rounding_error + bound.irreducible_error
        # While the bound is wide the scale is unknown, so the tolerance is that of the estimate.
        span_error = max(self.compute_tolerance(bound._replace(span_error=0)) - noise, noise)
        return 2 * span_error * (1 - self._discount)
