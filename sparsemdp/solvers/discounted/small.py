"""The first pass on a small model, in a compiled loop. It has the usual certificate, but no iterative refinement."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sparsemdp._kernels.backup_loops import DiscountedLoop
from sparsemdp.bounds.discounted import (
    DEFAULT_ABSOLUTE_TOLERANCE,
    DEFAULT_RELATIVE_TOLERANCE,
    OriginStats,
    compute_default_tolerance,
    compute_min_tolerance,
    compute_span_bound,
)
from sparsemdp.iteration.driver import Certificate, Criterion, run_iteration
from sparsemdp.model.dense_rows import StoredRows
from sparsemdp.operators.bellman import ResidualStats
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.tuning import get_tuning

UNFINISHED = "the compiled loop ended before it met the tolerance"
_NO_ORIGIN = OriginStats()
_DIRECT_ATOL, _DIRECT_RTOL = 1e-7, 1e-11  # The accuracy of a direct solve, as the drop-in modules define it.


class SmallResult(NamedTuple):
    values: Float64Array
    policy_pairs: Int64Array
    error_bound: float
    min_magnitude: float  # Of the values of the states that are not terminal.


def evaluate_by_elimination(
    rows: StoredRows, rewards: Float64Array, discount: float, pairs: Int64Array
) -> tuple[Float64Array, float] | None:
    """Return the values and error bound of a policy on a tiny model, if one elimination meets every default tolerance.

    This is the first iteration of `SmallCriterion`, whose set-up would cost several times as much.
    """
    if len(pairs) > get_tuning().exact_policy_iteration_max_states:
        return None
    loop = DiscountedLoop(rows, rewards, discount, None, pairs, np.empty, 1)
    stats = ResidualStats(*loop.run_policy_iteration_step(0, 0, 0, math.inf))
    bound = compute_span_bound(stats, discount, int(rows.max_row_nnz), _NO_ORIGIN)
    error, values = bound.total, np.empty(len(pairs))
    min_magnitude = loop.write_result(bound.shift, error, values, None)
    return (values, error) if error <= _DIRECT_ATOL and error < _DIRECT_RTOL * min_magnitude else None


class SmallCriterion(Criterion[SmallResult]):
    """Policy iteration, value iteration, or the evaluation of `fixed_pairs`. It fails with the reason `UNFINISHED`."""

    is_over_budget = False
    _error = math.inf

    def __init__(
        self,
        rows: StoredRows,
        rewards: Float64Array,
        discount: float,
        initial_values: Float64Array | None,
        tol: float | None,
        control: Control,
        fixed_pairs: Int64Array | None = None,
        is_value_iteration: bool = False,
    ) -> None:
        self._discount, self._tol, self._control = discount, tol, control
        self._n_states, self._max_row_nnz = rows.n_states, int(rows.max_row_nnz)
        self.loop = DiscountedLoop(
            rows, rewards, discount, initial_values, fixed_pairs, arrays.allocate_float64, control.threads
        )
        if is_value_iteration:
            self._max_work, self._step_arguments = math.inf, None
            return
        tuning = get_tuning()
        self._max_work = tuning.small_model_base_work + tuning.small_model_work_per_entry * rows.n_entries
        if fixed_pairs is not None:  # As accurate as a direct solve, for about twice the backups.
            atol = rtol = 0.0
        else:
            atol, rtol = (DEFAULT_ABSOLUTE_TOLERANCE, DEFAULT_RELATIVE_TOLERANCE) if tol is None else (tol, math.inf)
        is_exact = self._n_states <= tuning.exact_policy_iteration_max_states
        self._step_arguments = atol, rtol, 0 if is_exact else tuning.small_model_forcing_term, self._max_work

    def run(self) -> tuple[SmallResult, str | None]:
        """Do `run_iteration`. Without limits only the last result matters, and the driver would double the time."""
        if self._control.has_limits:
            return run_iteration(self, self._control)
        while True:
            is_converged, can_improve = self._run_step()
            self._control.record(self._error)
            if is_converged or not can_improve:
                return self._get_result(), None if is_converged else UNFINISHED

    def iterate(self) -> Iterator[Certificate[SmallResult]]:
        can_improve = True
        while can_improve:
            is_converged, can_improve = self._run_step()
            if self._control.has_callback:
                self._control.latest = self._get_result().values
            yield Certificate(self._error, self._error, is_converged, self._get_result)

    def shift_origin(self) -> bool:
        return False

    def format_failure(self) -> str:
        return UNFINISHED

    def _run_step(self) -> tuple[bool, bool]:
        """Do one iteration and certify it. Return whether it meets the tolerance, and whether another could help."""
        if self._step_arguments is None:
            raw_stats = self.loop.run_value_iteration_step()
        else:
            raw_stats = self.loop.run_policy_iteration_step(*self._step_arguments)
        stats = ResidualStats(*raw_stats)
        bound = compute_span_bound(stats, self._discount, self._max_row_nnz, _NO_ORIGIN)
        previous_error, self._error, self._shift = self._error, bound.total, bound.shift
        if (tol := self._tol) is None:
            scale = max(bound.magnitude - self._error, 0.0)
            tol = compute_default_tolerance(scale, compute_min_tolerance(scale, self._discount, self._max_row_nnz))
        if self._error <= tol and self._error < math.inf:
            return True, False
        if bound.is_rounding_limited or not (self._error < previous_error or self.loop.has_policy_changed):
            return False, False
        self.is_over_budget = self.loop.work > self._max_work
        return False, not self.is_over_budget

    def _get_result(self) -> SmallResult:
        values, policy_pairs = arrays.allocate_float64(self._n_states), arrays.allocate_int64(self._n_states)
        min_magnitude = self.loop.write_result(self._shift, self._error, values, policy_pairs)
        return SmallResult(values, policy_pairs, self._error, min_magnitude)
