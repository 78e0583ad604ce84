"""Run a solver and report its result, also after a limit or an interrupt."""

import argparse
import logging
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sparsemdp.cli.criteria import SolverCall
from sparsemdp.cli.errors import ExitCode, format_error, print_diagnostic
from sparsemdp.cli.models import LoadedModel
from sparsemdp.cli.outputs import OutputWriter
from sparsemdp.cli.report import Report
from sparsemdp.errors import ConvergenceError
from sparsemdp.model.dispatch import Model, is_factored
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.control import Interrupted, format_upper_bound
lazy from sparsemdp.adapters.solutions import attach_model
lazy from sparsemdp.cli.checkpoint import Checkpoint

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
logger = logging.getLogger(__name__)


def solve_and_report(arguments: argparse.Namespace, model: LoadedModel, call: SolverCall, mdp: Model) -> ExitCode:
    """Apply `call` to `mdp`, which is `model.mdp` or its restriction to a policy, and write the outputs."""
    writer = OutputWriter.from_arguments(arguments, model)
    if arguments.checkpoint is None:
        report, _ = _run_solver(model, call, mdp)
        return report_result(writer, report)

    checkpoint = Checkpoint(arguments.checkpoint, mdp, call)
    if checkpoint.initial_values is not None and not arguments.quiet:
        error_bound = format_upper_bound(checkpoint.error_bound)
        print_diagnostic(f"resuming from {checkpoint.path}, whose error bound is {error_bound}.")
    # Only the discounted solvers can return their values from the middle of an iteration.
    with _record_stop_signals(deferred_count=int(call.parameters["discount"] == 1)) as received_signals:
        report, latest_values = _run_solver(
            model, call, mdp, initial=checkpoint.initial_values, callback=lambda *_: received_signals
        )
    with _record_stop_signals(deferred_count=1):
        checkpoint.save(report.solution, latest_values)
    if received_signals and report.stop_reason:
        report_result(writer, replace(report, stop_reason="interrupted."))
        return ExitCode.INTERRUPTED
    return report_result(writer, report)


def report_result(writer: OutputWriter, report: Report) -> ExitCode:
    """Write the outputs and, if the solver stopped early, print the reason."""
    writer.write_report(report)
    if not report.stop_reason:
        return ExitCode.SUCCESS
    arguments = writer.arguments
    sentences = [report.stop_reason]
    if arguments.output is not None:
        sentences.append("No table was written.")
    if arguments.checkpoint is not None:
        sentences.append(f"The best values are in {arguments.checkpoint}: run the command again to resume.")
    print_diagnostic(" ".join(sentences))
    return ExitCode.LIMIT_REACHED


def _run_solver(
    model: LoadedModel, call: SolverCall, mdp: Model, **extra_arguments: Any
) -> tuple[Report, Float64Array | None]:
    """Return the report and, if the solver stopped early, its latest iterate."""
    logger.info("calling %s for %s", call.criterion.function_name, call.describe_criterion())
    stop_reason = latest_values = None
    start_time = time.perf_counter()
    try:
        solution = call.run_solver(mdp, **extra_arguments)
    except (ConvergenceError, Interrupted) as error:
        solution, latest_values = error.solution, error.latest
        stop_reason = format_error(error)
    if is_factored(model.mdp):
        solution = attach_model(solution, model.mdp)
    return Report(model, call, solution, time.perf_counter() - start_time, stop_reason), latest_values


@contextmanager
def _record_stop_signals(deferred_count: int) -> Iterator[list[int]]:
    """Yield a list that records SIGINT and SIGTERM. All but the first `deferred_count` raise KeyboardInterrupt."""
    received_signals: list[int] = []

    def handle_signal(signal_number: int, _frame: object) -> None:
        received_signals.append(signal_number)
        if len(received_signals) > deferred_count:
            raise KeyboardInterrupt

    previous_handlers = {signal_number: signal.signal(signal_number, handle_signal) for signal_number in _STOP_SIGNALS}
    try:
        yield received_signals
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
