"""The average-reward criterion for a gain that is the same in every state."""

import math
from collections.abc import Iterator
from functools import partial
from typing import override

from sparsemdp.bounds.constant_gain import GainBound, compute_gain_bound
from sparsemdp.errors import create_overflow_error
from sparsemdp.iteration.driver import Certificate, Criterion
from sparsemdp.operators.bellman import ResidualStats
from sparsemdp.runtime.control import format_tolerance_error


class ConstantGainCriterion[Result](Criterion[Result]):
    """Certifies the undiscounted backups of the method that a subclass supplies."""

    def __init__(self, max_row_nnz: int, reward_error: float, tol: float | None) -> None:
        self._max_row_nnz, self._reward_error, self._tol = max_row_nnz, reward_error, tol

    def _run_method(self) -> Iterator[ResidualStats]:
        """Yield the statistics of each backup, and return if the method stalls."""
        raise NotImplementedError

    def _get_result(self, bound: GainBound) -> Result:
        raise NotImplementedError

    @override
    def iterate(self) -> Iterator[Certificate[Result]]:
        for stats in self._run_method():
            bound = self._bound = self._certify(stats)
            is_converged = bound.total <= self._compute_tolerance(bound)
            get_result = partial(self._get_result, bound)
            yield Certificate(bound.total, bound.total, is_converged, get_result, bound.is_rounding_limited)
            if bound.is_rounding_limited:
                return

    @override
    def shift_origin(self) -> bool:
        return False

    @override
    def format_failure(self) -> str:
        if self._bound.is_rounding_limited:
            return format_tolerance_error(self._compute_tolerance(self._bound))
        return "the gain depends on the state, or the chain mixes too slowly, so the iteration stalled"

    def _certify(self, stats: ResidualStats) -> GainBound:
        if not math.isfinite(stats.span):
            raise create_overflow_error()
        return compute_gain_bound(stats, self._max_row_nnz, self._reward_error)

    def _compute_tolerance(self, bound: GainBound) -> float:
        return bound.compute_default_tolerance() if self._tol is None else self._tol

    def _compute_target_span(self, stats: ResidualStats) -> float:
        bound = self._certify(stats)
        return 2 * max(self._compute_tolerance(bound) - bound.rounding_error, bound.rounding_error)
