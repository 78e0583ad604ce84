"""Backward induction steps: on one operator, on a SELL-8 copy of its matrix, and on operators that vary with time."""

import logging
import math
from typing import Protocol

import numpy as np

from sparsemdp._kernels import sliced_ell
from sparsemdp._kernels.backup_loops import BackwardInductionLoop
from sparsemdp.bounds.discounted import update_cumulative_span
from sparsemdp.bounds.horizon import bound_unit_expectation_error
from sparsemdp.operators.bellman import BellmanOperator, ResidualStats
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array, Mask
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.horizon.schedule import Schedule
from sparsemdp.solvers.horizon.table import HorizonTable

logger = logging.getLogger(__name__)


class Stepper(Protocol):
    def run_backups(self, table: HorizonTable, time: int, n_steps: int) -> tuple[ResidualStats, float]:
        """Compute the `n_steps` rows before `time`. Return the last backup's statistics, and max |V| over all."""


class OperatorStepper:
    """Backs up through the operator's methods, with temporary action elimination if the matrix is stored."""

    def __init__(self, operator: BellmanOperator, actions: Int32Array, absorbing_mask: Mask | None) -> None:
        transitions = operator.transitions
        self._operator = operator
        self._actions = actions
        self._absorbing_states = None if absorbing_mask is None else np.flatnonzero(absorbing_mask)
        self._policy_pairs, self._action_gaps = arrays.allocate_arena(
            (transitions.n_states, np.int64), (transitions.n_states, np.float64)
        )
        self._policy_pairs[:] = transitions.state_indptr[:-1]
        self._action_gaps[:] = -math.inf
        self._cumulative_span = 0.0
        self._use_action_elimination = transitions.csr is not None and get_tuning().use_horizon_action_elimination

    def run_backups(self, table: HorizonTable, time: int, n_steps: int) -> tuple[ResidualStats, float]:
        max_row_nnz = self._operator.transitions.max_row_nnz
        max_abs_value = 0.0
        for step in reversed(range(time - n_steps, time)):
            values, out = table.get_values(step + 1), table.get_values(step)
            stats = self._run_backup(values, out)
            if self._absorbing_states is not None:
                stats = self._correct_probabilities(values, out, self._absorbing_states)
            self._cumulative_span = update_cumulative_span(
                self._cumulative_span, stats.min_residual, stats.max_residual, stats, max_row_nnz
            )
            self._actions.take(self._policy_pairs, out=table.get_policy(step), mode="clip")
            max_abs_value = max(max_abs_value, stats.max_abs_value)
        return stats, max_abs_value

    def _run_backup(self, values: Float64Array, out: Float64Array) -> ResidualStats:
        if not self._use_action_elimination:
            return self._operator.backup(values, out, self._policy_pairs)
        return self._operator.backup_with_action_elimination(
            values, out, self._policy_pairs, self._action_gaps, self._cumulative_span
        )

    def _correct_probabilities(
        self, values: Float64Array, out: Float64Array, absorbing_states: Int64Array
    ) -> ResidualStats:
        """Restore the values of the absorbing states, round magnitudes near 1 to 1, and recompute the statistics."""
        transitions = self._operator.transitions
        out[absorbing_states] = values[absorbing_states]
        self._policy_pairs[absorbing_states] = transitions.state_indptr[absorbing_states]
        np.sign(out, out=out, where=np.abs(out) >= _compute_round_to_one_threshold(self._operator))
        residual = out - values
        return ResidualStats(float(residual.min()), float(residual.max()), float(out.min()), float(out.max()), 0)


class HaloStepper(OperatorStepper):
    """Backs up one rank's states. The table has no halo, so each row is copied to a vector that has one."""

    def __init__(self, operator: BellmanOperator, actions: Int32Array) -> None:
        super().__init__(operator, actions, None)
        self._extended_values = arrays.allocate_float64(operator.transitions.n_columns)

    def _run_backup(self, values: Float64Array, out: Float64Array) -> ResidualStats:
        self._extended_values[: len(values)] = values
        return super()._run_backup(self._extended_values, out)


class CompiledStepper:
    """Backs up in a compiled loop, which skips the long rows that provably remain suboptimal."""

    def __init__(self, operator: BellmanOperator, actions: Int32Array) -> None:
        self._loop = BackwardInductionLoop(
            operator.csr, operator.rewards, actions, operator.discount, arrays.allocate_float64, operator.threads
        )

    def run_backups(self, table: HorizonTable, time: int, n_steps: int) -> tuple[ResidualStats, float]:
        stats, max_abs_value = self._loop.run_backups(table.values, table.policy, time, n_steps)
        return ResidualStats(*stats), max_abs_value


class SlicedEllStepper:
    """Backs up eight states at a time with AVX2."""

    def __init__(self, operator: BellmanOperator, matrix: sliced_ell.SlicedEll, *, is_probability: bool) -> None:
        self._matrix = matrix
        self._discount = operator.discount
        self._round_to_one_threshold = _compute_round_to_one_threshold(operator) if is_probability else math.inf
        pool_size = 8 * matrix.vector_count
        matrix.pack_slices(
            *arrays.allocate_arena((matrix.stream_length, np.int32), (pool_size, np.float64), (pool_size, np.int32))
        )

    def run_backups(self, table: HorizonTable, time: int, n_steps: int) -> tuple[ResidualStats, float]:
        stats, max_abs_value = self._matrix.run_backups(
            self._discount, self._round_to_one_threshold, table.values, table.policy, time, n_steps
        )
        return ResidualStats(*stats), max_abs_value


class SlicedEllHaloStepper(SlicedEllStepper):
    """Backs up one rank's states with AVX2. It calls the collectives of `HaloStepper`, which other ranks may use."""

    def __init__(self, operator: BellmanOperator, matrix: sliced_ell.SlicedEll) -> None:
        super().__init__(operator, matrix, is_probability=False)
        self._operator, n_states = operator, operator.transitions.n_states
        buffer = arrays.allocate_float64(n_states + operator.transitions.n_columns)
        # A table for one step, whose input row is followed in memory by the halo.
        self._rows, self._extended_values = buffer[: 2 * n_states].reshape(2, n_states), buffer[n_states:]

    def run_backups(self, table: HorizonTable, time: int, n_steps: int) -> tuple[ResidualStats, float]:
        max_abs_value = 0.0
        for step in reversed(range(time - n_steps, time)):
            self._rows[1] = table.get_values(step + 1)
            self._operator.communicator.exchange_halo(self._extended_values)
            local_stats, _ = self._matrix.run_backups(
                self._discount, self._round_to_one_threshold, self._rows, table.get_policy(step)[None], 1, 1
            )
            table.get_values(step)[:] = self._rows[0]
            stats = self._operator.allreduce_stats(local_stats)
            max_abs_value = max(max_abs_value, stats.max_abs_value)
        return stats, max_abs_value


class ScheduleStepper:
    """Backs up through the operator of each step. Action gaps do not carry over between different operators."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._policy_pairs = np.zeros(schedule.models[0].n_states, np.int64)

    def run_backups(self, table: HorizonTable, time: int, n_steps: int) -> tuple[ResidualStats, float]:
        max_abs_value = 0.0
        for step in reversed(range(time - n_steps, time)):
            operator, actions = self._schedule.get_step(step)
            stats = operator.backup(table.get_values(step + 1), table.get_values(step), self._policy_pairs)
            actions.take(self._policy_pairs, out=table.get_policy(step), mode="clip")
            max_abs_value = max(max_abs_value, stats.max_abs_value)
        return stats, max_abs_value


def select_stepper(operator: BellmanOperator, actions: Int32Array, absorbing_mask: Mask | None, steps: int) -> Stepper:
    if operator.communicator.is_distributed:
        matrix = _plan_sliced_ell(operator, actions, None, steps)
        return HaloStepper(operator, actions) if matrix is None else SlicedEllHaloStepper(operator, matrix)
    csr, tuning = operator.transitions.csr, get_tuning()
    if csr is None or absorbing_mask is not None or csr.n_columns > csr.n_states:
        step_work, has_long_rows = math.inf, False
    else:
        step_work, has_long_rows = csr.n_pairs + csr.n_entries, csr.mean_row_nnz >= tuning.compiled_horizon_min_row_nnz
    is_tiny = step_work * max(steps, 1) < tuning.small_horizon_max_work
    if not is_tiny and (matrix := _plan_sliced_ell(operator, actions, absorbing_mask, steps)) is not None:
        return SlicedEllStepper(operator, matrix, is_probability=absorbing_mask is not None)
    if is_tiny or has_long_rows or step_work < tuning.compiled_horizon_max_step_work:
        logger.info("Compiled backups: %d steps, %d pairs and entries", steps, step_work)
        return CompiledStepper(operator, actions)
    return OperatorStepper(operator, actions, absorbing_mask)


def _plan_sliced_ell(
    operator: BellmanOperator, actions: Int32Array, absorbing_mask: Mask | None, steps: int
) -> sliced_ell.SlicedEll | None:
    """Return a SELL-8 matrix that is sized but not yet packed, or None if it is unsupported or would be slower."""
    csr, tuning = operator.transitions.csr, get_tuning()
    if csr is None or not sliced_ell.is_supported(csr.n_states):
        logger.info("No SELL-8 copy: SELL-8 requires AVX2, a stored matrix and at least 8 states")
        return None
    work = csr.n_pairs + csr.n_entries
    if steps < tuning.min_sliced_ell_steps or work > tuning.max_sliced_ell_work_per_state * csr.n_states:
        logger.info("No SELL-8 copy: %d steps, %.1f pairs and entries per state", steps, work / csr.n_states)
        return None
    matrix = sliced_ell.SlicedEll(csr, operator.rewards, actions, absorbing_mask, operator.threads)
    padded_work = 8 * matrix.vector_count
    if matrix.stream_length >= 2**31 or padded_work > tuning.max_sliced_ell_padding_ratio * work:
        logger.info("No SELL-8 copy: SELL-8 padding ratio %.2f, %d indices", padded_work / work, matrix.stream_length)
        return None
    logger.info("SELL-8 backups: %d steps, padding ratio %.2f", steps, padded_work / work)
    return matrix


def _compute_round_to_one_threshold(operator: BellmanOperator) -> float:
    return 1 - bound_unit_expectation_error(operator.transitions.max_row_nnz)
