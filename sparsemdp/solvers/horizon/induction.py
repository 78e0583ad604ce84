"""Backward induction, for rewards and for step-bounded reachability."""

import logging
import math

import numpy as np

from sparsemdp._kernels.vectors import compute_min_max
from sparsemdp.bounds.horizon import ErrorAccumulator, sum_geometric_series
from sparsemdp.errors import create_overflow_error
from sparsemdp.model import MDP
from sparsemdp.operators.bellman import BellmanOperator, negate_if_minimizing
from sparsemdp.runtime.arrays import Float64Array, Mask
from sparsemdp.runtime.control import Control, create_stop_error, format_tolerance_error
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.horizon.arguments import validate_steps
from sparsemdp.solvers.horizon.schedule import Schedule, create_optimality_schedule
from sparsemdp.solvers.horizon.solution import HorizonSolution
from sparsemdp.solvers.horizon.steppers import ScheduleStepper, Stepper, select_stepper
from sparsemdp.solvers.horizon.table import HorizonTable

logger = logging.getLogger(__name__)


def run_backward_induction(
    mdp: MDP,
    operator: BellmanOperator,
    steps: int,
    terminal: Float64Array,
    control: Control,
    *,
    minimize: bool,
    keep: str = "all",
    absorbing_mask: Mask | None = None,
    rtol: float | None = None,
) -> HorizonSolution:
    """Apply `operator`, which has the pairs of `mdp`, `steps` times, or raise `ConvergenceError`.

    When minimising, `operator` has negated rewards, but `terminal` is not negated. With a mask of absorbing states the
    values are probabilities: rewards are 0, the discount is 1, `terminal` is in [0, 1], and those states keep it.
    """
    return run_schedule(
        create_optimality_schedule([mdp], [operator]),
        validate_steps(steps),
        terminal,
        control,
        minimize=minimize,
        keep=keep,
        absorbing_mask=absorbing_mask,
        rtol=rtol,
    )


def run_schedule(
    schedule: Schedule,
    steps: int,
    terminal: Float64Array,
    control: Control,
    *,
    minimize: bool,
    keep: str,
    absorbing_mask: Mask | None = None,
    rtol: float | None = None,
) -> HorizonSolution:
    """Do `run_backward_induction` with the operator of each step. `absorbing_mask` requires a period of 1."""
    solution, stop_reason = solve_schedule(
        schedule, steps, terminal, control, minimize=minimize, keep=keep, absorbing_mask=absorbing_mask
    )
    if not stop_reason and rtol is not None and not solution._accuracy.is_within_tolerance(rtol):
        stop_reason = format_tolerance_error(rtol)
    if stop_reason:
        raise create_stop_error(stop_reason, solution)
    return solution


def solve_schedule(
    schedule: Schedule,
    steps: int,
    terminal: Float64Array,
    control: Control,
    *,
    minimize: bool,
    keep: str,
    absorbing_mask: Mask | None = None,
) -> tuple[HorizonSolution, str | None]:
    """Return the solution, and the stop reason of a limit. Across ranks, the period must be 1."""
    operator, actions = schedule.get_step(0)
    min_reward, max_reward = control.communicator.allreduce_min_max(*schedule.reward_range)
    table = HorizonTable(operator.transitions.n_states, steps, keep)
    table.prefault_pages(control.threads)
    terminal_row = table.get_values(steps)
    terminal_row[:] = negate_if_minimizing(terminal, minimize)
    min_terminal, max_terminal = control.communicator.allreduce_min_max(*compute_min_max(control.threads, terminal_row))
    is_stationary = schedule.period == 1
    accumulator = ErrorAccumulator(
        operator.discount,
        schedule.max_row_nnz,
        max(max_terminal, -min_terminal),
        is_probability=absorbing_mask is not None,
        reward_error=schedule.reward_error,
        max_varying_reward=None if is_stationary else max(max_reward, -min_reward),
    )

    stepper = select_stepper(operator, actions, absorbing_mask, steps) if is_stationary else ScheduleStepper(schedule)
    max_batch_steps = _compute_max_batch_steps(operator, control)
    n_extrapolated, stop_reason = run_batches(stepper, table, accumulator, control, steps, max_batch_steps)
    if n_extrapolated:
        extrapolate_values(table, accumulator, n_extrapolated, operator.discount)
        if not is_stationary:
            _fill_available_actions(table, schedule, n_extrapolated)
    values = table.get_result_values()
    if minimize:
        for chunk in table.iterate_chunks(len(values)):
            np.subtract(0.0, values[chunk], out=values[chunk])

    has_uniform_sign = min(min_terminal, min_reward) >= 0 or max(max_terminal, max_reward) <= 0
    accuracy = accumulator.compute_accuracy(n_extrapolated, has_uniform_sign=has_uniform_sign)
    solution = HorizonSolution(
        values,
        table.policy if schedule.probabilities is None else schedule.probabilities,
        accuracy.bound,
        control.iterations,
        control.history,
        schedule.models[0],
        steps,
        operator.discount,
        minimize,
        accuracy,
        absorbing_mask,
        _later_models=schedule.models[1:],
        _is_evaluation=schedule.is_evaluation,
    )
    return solution, stop_reason


def _compute_max_batch_steps(operator: BellmanOperator, control: Control) -> int:
    if control.has_limits:  # Limits and callbacks apply after every step.
        return 1
    transitions, tuning = operator.transitions, get_tuning()
    n_entries = transitions.n_pairs * transitions.max_row_nnz if transitions.csr is None else transitions.csr.n_entries
    step_work = n_entries + transitions.n_pairs + tuning.horizon_step_overhead_work
    return 1 + tuning.horizon_batch_work // int(control.communicator.allreduce_max(step_work))


def run_batches(
    stepper: Stepper,
    table: HorizonTable,
    accumulator: ErrorAccumulator,
    control: Control,
    steps: int,
    max_batch_steps: int,
) -> tuple[int, str | None]:
    """Back up until time 0, a constant residual or a limit. Return the time reached, and the stop reason of a limit."""
    tuning = get_tuning()
    use_extrapolation = tuning.use_horizon_extrapolation
    min_batch_steps = 1 + max_batch_steps * tuning.min_horizon_batch_work // (1 + tuning.horizon_batch_work)
    time = steps
    while time:
        # Batches grow geometrically, so at most a fifth of the backups, plus one short batch, follow convergence.
        n_steps = min(time, max_batch_steps, min_batch_steps + (steps - time) // 4)
        stats, max_abs_value = stepper.run_backups(table, time, n_steps)
        if not math.isfinite(stats.span + max_abs_value):
            raise create_overflow_error()
        time -= n_steps
        accumulator.record_backups(stats, max_abs_value, n_steps)
        control.record(accumulator.bound_error(time))
        if time and use_extrapolation and accumulator.has_converged(time):
            logger.info("Extrapolating %d of %d steps: residual span %.3g", time, steps, stats.span)
            break
        if time and (stop_reason := control.get_stop_reason()):
            return time, stop_reason
    return time, None


def extrapolate_values(table: HorizonTable, accumulator: ErrorAccumulator, time: int, discount: float) -> None:
    """Compute the rows before `time` from row `time` in closed form."""
    if not math.isfinite(accumulator.bound_error(time)):
        raise create_overflow_error()
    increment = accumulator.compute_extrapolation().increment
    for chunk in table.iterate_chunks(time if table.has_all_rows else 1):
        discount_sums = sum_geometric_series(discount, time - np.arange(chunk.start, chunk.stop, dtype=np.float64))
        np.add(table.get_values(time), increment * discount_sums[:, None], out=table.values[chunk])
        table.policy[chunk] = table.get_policy(time)


def _fill_available_actions(table: HorizonTable, schedule: Schedule, time: int) -> None:
    """Select the first pair of each state before `time`, where the actions of row `time` may be unavailable."""
    row_count = time if table.has_all_rows else 1
    for step in range(min(row_count, schedule.period)):
        table.policy[step : row_count : schedule.period] = schedule.select_first_actions(step)
