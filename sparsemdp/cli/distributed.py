"""`sparsemdp solve --distributed`: each rank reads and solves its partition of an .npz file, and rank 0 reports."""

import argparse
import bisect
import itertools
import logging
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from sparsemdp.cli.criteria import (
    AVERAGE_REWARD,
    FINITE_HORIZON,
    TOTAL_REWARD,
    Criterion,
    build_solver_call,
    get_keep_option,
    select_criterion,
)
from sparsemdp.cli.errors import ExitCode, format_error
from sparsemdp.cli.execution import report_result
from sparsemdp.cli.flags import format_flag, get_specified_options
from sparsemdp.cli.models import FILE_OPTIONS, LoadedModel
from sparsemdp.cli.outputs import STDOUT_PATH, OutputWriter, check_output_arguments
from sparsemdp.cli.report import Report
from sparsemdp.cli.verbosity import log_to_stderr
from sparsemdp.distributed.arguments import create_control
from sparsemdp.distributed.average import AverageOptions, solve_average_partition
from sparsemdp.distributed.communicator import MPICommunicator
from sparsemdp.distributed.horizon import HorizonOptions, solve_horizon_partition
from sparsemdp.distributed.partition import LocalPartition, read_partition
from sparsemdp.distributed.solve import SolverOptions, solve_partition
from sparsemdp.io.files import get_format_suffix, write_compressed_atomically
from sparsemdp.io.npz import ModelFile, open_model_file
from sparsemdp.io.npz.factored_file import load_factored_npz
from sparsemdp.io.tables.writing import format_table
from sparsemdp.model import MDP
from sparsemdp.model.construction.pairs import ConstructionOptions
from sparsemdp.model.dispatch import decode_columns
from sparsemdp.model.labels import Labels
from sparsemdp.runtime.arrays import Int64Array, Mask
from sparsemdp.runtime.control import create_stop_error
from sparsemdp.solution import SolutionBase

_UNSUPPORTED_OPTIONS = (
    *("plot", "grid", "checkpoint", "scale", "seed"),
    *(name for name in FILE_OPTIONS if name != "normalize"),
)
_OUTPUT_CHUNK_STATES = 1 << 17
logger = logging.getLogger(__name__)


class _Solver(NamedTuple):
    read_options: Callable[..., Any]
    solve_partition: Callable[..., tuple[SolutionBase, str | None]]


_SOLVERS = {
    TOTAL_REWARD: _Solver(SolverOptions.read, solve_partition),
    FINITE_HORIZON: _Solver(HorizonOptions.read, solve_horizon_partition),
    AVERAGE_REWARD: _Solver(AverageOptions.read, solve_average_partition),
}


def run_distributed(arguments: argparse.Namespace) -> ExitCode:
    """Only rank 0 logs, prints errors and sets an exit code, which mpiexec forwards."""
    communicator = MPICommunicator()
    try:
        with log_to_stderr(arguments.verbosity if communicator.rank == 0 else 0), communicator.propagate_errors():
            return _solve_and_report(communicator, arguments)
    except ValueError, OSError, MemoryError, KeyboardInterrupt:
        if communicator.rank == 0:
            raise
        return ExitCode.SUCCESS


def _solve_and_report(communicator: MPICommunicator, arguments: argparse.Namespace) -> ExitCode:
    criterion = _select_supported_criterion(arguments)
    if communicator.rank == 0:
        check_output_arguments(arguments)
    solver = _SOLVERS[criterion]
    options = get_specified_options(arguments, "discount", "steps", "tol", "method", "minimize")
    solver_options = solver.read_options(**options, **get_keep_option(arguments))
    limits = get_specified_options(arguments, "threads", "time_limit", "max_iterations")
    threads = create_control(communicator, **limits).threads
    with open_model_file(arguments.model) as saved_model:
        if communicator.rank == 0:
            model = LoadedModel(arguments.model, cast(MDP, _ModelMetadata.from_saved_model(saved_model)))
            writer = _ChunkedOutputWriter.from_arguments(arguments, model)
        construction_options = ConstructionOptions(bool(arguments.normalize), Labels(), threads)
        partition = _read_local_partition(communicator, saved_model, construction_options)

    control = create_control(communicator, **limits)  # Created again, since the time limit excludes loading.
    start_time = time.perf_counter()
    solution, failure = solver.solve_partition(communicator, partition, solver_options, control)
    elapsed_seconds = time.perf_counter() - start_time

    if communicator.rank > 0:
        # Serve the requests of _GatheredSolution until rank 0 broadcasts None.
        while (request := communicator.broadcast(None)) is not None:
            communicator.gather(_select_local_results(solution, partition.owned, *request))
        return ExitCode.SUCCESS
    stop_reason = None if failure is None else format_error(create_stop_error(failure, solution))
    call = build_solver_call(arguments, criterion, model)
    gathered_solution = _GatheredSolution(communicator, solution, partition.owned, cast(MDP, model.mdp))
    exit_code = report_result(writer, Report(model, call, gathered_solution, elapsed_seconds, stop_reason))
    communicator.broadcast(None)
    return exit_code


def _select_supported_criterion(arguments: argparse.Namespace) -> Criterion:
    """Also reject the files and flags that --distributed does not support."""
    if get_format_suffix(arguments.model) != ".npz":
        raise ValueError(f"--distributed requires an .npz file. Run: sparsemdp convert {arguments.model} model.npz")
    if load_factored_npz(arguments.model) is not None:
        raise ValueError(
            f"--distributed requires an explicit model, but {arguments.model} is factored. "
            "Omit --distributed, or save the result of to_sparse()."
        )
    if (criterion := select_criterion(arguments)) not in _SOLVERS:
        raise ValueError("--distributed supports only --discount, --steps and --average, not --reach or --to-goal.")
    for name in get_specified_options(arguments, *_UNSUPPORTED_OPTIONS):
        raise ValueError(f"{format_flag(name)} cannot be combined with --distributed.")
    return criterion


def _read_local_partition(
    communicator: MPICommunicator, saved_model: ModelFile, options: ConstructionOptions
) -> LocalPartition:
    """Partition the states into contiguous ranges with about equal numbers of transitions, and read this rank's."""

    def find_first_state(rank: int) -> int:
        transition_count = saved_model.n_transitions * rank / communicator.size
        return bisect.bisect_left(
            range(saved_model.n_states), transition_count, key=saved_model.count_transitions_before
        )

    states = range(find_first_state(communicator.rank), find_first_state(communicator.rank + 1))
    logger.info("rank %d of %d reads %d states", communicator.rank, communicator.size, len(states))
    partition = read_partition(communicator, *saved_model.read_pairs(states), options)
    model_data = partition.mdp.model_data._replace(
        infinities=saved_model.infinities | partition.mdp.model_data.infinities,
        reward_remainders=saved_model.read_reward_remainders(states),
    )
    return partition._replace(mdp=MDP.from_model_data(model_data, partition.mdp.labels, None))


class _ModelMetadata(NamedTuple):
    """The attributes of an MDP that a report reads."""

    n_states: int
    n_pairs: int
    n_transitions: int
    sets: dict[str, Mask]
    labels: Labels
    state_labels: NDArray[Any] | None

    @classmethod
    def from_saved_model(cls, model: ModelFile) -> _ModelMetadata:
        labels = model.read_labels()
        return cls(model.n_states, model.n_pairs, model.n_transitions, model.read_sets(), labels, labels.states)


def _select_local_results(
    solution: SolutionBase, owned: range, states: Int64Array, rows: range
) -> tuple[Int64Array, dict[str, NDArray[Any]]]:
    """Return the indices of this rank's states within `states`, and each column as a (rows, states) array."""
    indices = np.flatnonzero((states >= owned.start) & (states < owned.stop))
    selection = slice(rows.start, rows.stop), states[indices] - owned.start
    attributes = {"action": "policy", **solution.COLUMNS}
    return indices, {column: np.atleast_2d(getattr(solution, name))[selection] for column, name in attributes.items()}


class _GatheredSolution(SolutionBase):
    """The global solution on rank 0, which gathers the requested states from all ranks on demand."""

    def __init__(
        self, communicator: MPICommunicator, local_solution: SolutionBase, owned: range, metadata: MDP
    ) -> None:
        self._communicator, self._local_solution, self._owned = communicator, local_solution, owned
        self.mdp = metadata
        self.method = local_solution.method
        self.iterations = local_solution.iterations
        self._rows = range(len(np.atleast_2d(local_solution.policy)))  # The stored steps, or one row without a horizon.

    @property
    def error_bound(self) -> float:
        return self._local_solution.error_bound

    def to_index_columns(self, states: Int64Array | None = None, steps: int | None = None) -> dict[str, NDArray[Any]]:
        return self._gather_columns(np.arange(self.mdp.n_states) if states is None else states, self._rows[:steps])

    def iterate_chunks(self) -> Iterator[dict[str, NDArray[Any]]]:
        """Yield the table of `to_columns` in at least one chunk."""
        n_states = self.mdp.n_states
        row_count = max(_OUTPUT_CHUNK_STATES // n_states, 1)
        for row in range(0, max(len(self._rows), 1), row_count):
            for start in range(0, n_states if self._rows else 1, _OUTPUT_CHUNK_STATES):
                states = np.arange(start, min(start + _OUTPUT_CHUNK_STATES, n_states))
                yield decode_columns(self.mdp, self._gather_columns(states, self._rows[row : row + row_count]))

    def _gather_columns(self, states: Int64Array, rows: range) -> dict[str, NDArray[Any]]:
        self._communicator.broadcast((states, rows))
        local_results = _select_local_results(self._local_solution, self._owned, states, rows)
        tables = {name: np.empty((len(rows), len(states)), part.dtype) for name, part in local_results[1].items()}
        for indices, rank_tables in self._communicator.gather(local_results):
            for name, table in tables.items():
                table[:, indices] = rank_tables[name]
        columns = {"state": np.tile(states, len(rows))} | {name: table.ravel() for name, table in tables.items()}
        if self._local_solution.policy.ndim == 1:
            return columns
        return {"step": np.repeat(np.arange(rows.start, rows.stop), len(states))} | columns


class _ChunkedOutputWriter(OutputWriter):
    """Writes the table in chunks, since it may not fit in the memory of rank 0."""

    def write_report(self, report: Report) -> None:
        path = self.arguments.output
        if path == STDOUT_PATH and not report.stop_reason:
            sys.stdout.buffer.writelines(_format_chunks(report.solution, ","))
        elif path is not None and not report.stop_reason:
            separator = "\t" if get_format_suffix(path) in (".tsv", ".tab") else ","
            with write_compressed_atomically(path) as file:
                file.writelines(_format_chunks(report.solution, separator))
        other_options = vars(self.arguments) | {"output": None, "quiet": self.arguments.quiet or path == STDOUT_PATH}
        OutputWriter(argparse.Namespace(**other_options), self.selected_states, self.grid).write_report(report)


def _format_chunks(solution: SolutionBase, separator: str) -> Iterator[bytes]:
    assert isinstance(solution, _GatheredSolution)
    for index, columns in enumerate(solution.iterate_chunks()):
        # Only the first chunk keeps its header.
        yield from (text.encode() for text in itertools.islice(format_table(columns, separator), index > 0, None))
