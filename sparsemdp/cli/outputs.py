"""The output flags of `solve` and `evaluate`, and the files and text that they produce."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sparsemdp.cli.flags import format_flag, get_specified_options
from sparsemdp.cli.models import LoadedModel, list_input_paths
from sparsemdp.cli.output_paths import check_output_paths
from sparsemdp.cli.report import Report
from sparsemdp.cli.state_selectors import select_states
from sparsemdp.cli.verbosity import add_verbose_argument
from sparsemdp.errors import import_extra
from sparsemdp.model.dispatch import is_factored
from sparsemdp.runtime.arrays import Int64Array
from sparsemdp.solution import SolutionBase
lazy from sparsemdp.io.files import get_format_suffix, write_atomically
lazy from sparsemdp.io.tables import writing
lazy from sparsemdp.plot import overview
lazy from sparsemdp.plot.layout import check_grid

STDOUT_PATH = "-"
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", "")
_IMAGE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output")
    group.add_argument(
        "-o", "--output", metavar="FILE", help="write state,action,value to a .csv or .tsv file, or to stdout with -"
    )
    group.add_argument("--json", action="store_true", help="print the summary and all values as JSON")
    group.add_argument("--show", metavar="STATES", help="the states to list in the summary or JSON")
    group.add_argument(
        "--plot", metavar="FILE", help="plot values, policy, convergence and sparsity to a .png, .svg or .pdf file"
    )
    group.add_argument(
        "--grid", type=_parse_grid, metavar="ROWSxCOLUMNS", help="arrange the states of --plot in a grid"
    )
    group.add_argument("-q", "--quiet", action="store_true", help="suppress the summary and the progress bar")
    add_verbose_argument(group)


def check_output_arguments(arguments: argparse.Namespace, extra_input_paths: Sequence[Path] = ()) -> None:
    """Before the model is loaded, reject outputs that would fail or overwrite data after the solve."""
    paths = get_specified_options(arguments, "output", "plot", "checkpoint")
    if arguments.output == STDOUT_PATH:
        del paths["output"]
        if arguments.json:
            raise ValueError("--json and --output - cannot both write to stdout.")
    if arguments.grid is not None and arguments.plot is None:
        raise ValueError("--grid requires --plot.")
    if not paths:
        return
    paths_by_flag = {format_flag(name): path for name, path in paths.items()}
    check_output_paths(paths_by_flag, [*list_input_paths(arguments), *extra_input_paths])
    if "output" in paths and get_format_suffix(arguments.output) not in _TABLE_SUFFIXES:
        raise ValueError(f"--output {arguments.output}: the name must end in .csv or .tsv. For JSON, pass --json.")
    if "plot" in paths:
        if Path(arguments.plot).suffix.lower() not in _IMAGE_SUFFIXES:
            raise ValueError(f"--plot {arguments.plot}: the name must end in one of {', '.join(_IMAGE_SUFFIXES)}.")
        import_extra("matplotlib", "cli", "--plot")


class OutputWriter(NamedTuple):
    arguments: argparse.Namespace
    selected_states: Int64Array | None
    grid: tuple[int, ...] | None

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace, model: LoadedModel) -> OutputWriter:
        """Validate the output flags that depend on the model."""
        if arguments.grid is not None:
            check_grid(arguments.grid, model.mdp.n_states)
        selected_states = None
        if arguments.show is not None:
            selected_states = np.flatnonzero(select_states(model.mdp, arguments.show, "--show"))
        return cls(arguments, selected_states, arguments.grid or model.grid)

    def write_report(self, report: Report) -> None:
        """Write the files, then print. Values that did not meet the tolerance are never written to --output."""
        arguments = self.arguments
        if arguments.output is not None and not report.stop_reason:
            _write_table(report.solution, arguments.output)
        if arguments.plot is not None:
            _write_plot(report.solution, arguments.plot, self.grid)
        if arguments.json:
            report.print_json(self.selected_states)
        elif not (arguments.quiet or arguments.output == STDOUT_PATH):
            report.print_summary(self.selected_states)


def _write_table(solution: SolutionBase, path: str) -> None:
    columns: dict[str, writing.Column]
    if is_factored(solution.mdp):
        columns = {**solution.to_columns()}
    else:
        index_columns, labels = solution.to_index_columns(), solution.mdp.labels
        columns = {
            **index_columns,
            "state": writing.CategoricalColumn(index_columns["state"], labels.states),
            "action": writing.CategoricalColumn(index_columns["action"], labels.actions),
        }
    if path == STDOUT_PATH:
        sys.stdout.buffer.writelines(text.encode() for text in writing.format_table(columns))
    else:
        writing.write_table(path, columns)


def _write_plot(solution: SolutionBase, path: str, grid: tuple[int, ...] | None) -> None:
    with write_atomically(path) as file:
        overview(solution, grid=grid).savefig(file, format=Path(path).suffix[1:].lower())


def _parse_grid(text: str) -> tuple[int, int]:
    row_count, _, column_count = text.lower().partition("x")
    if not (row_count.isdecimal() and column_count.isdecimal()):
        raise argparse.ArgumentTypeError(f"expected ROWSxCOLUMNS, such as 4x12, got {text!r}")
    return int(row_count), int(column_count)
