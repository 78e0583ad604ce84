"""`sparsemdp bench`: benchmark the methods of sparsemdp against the installed baselines."""

import argparse
import errno
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

from sparsemdp.cli.errors import ExitCode, print_diagnostic
from sparsemdp.cli.flags import Subparsers, format_flag, get_specified_options
from sparsemdp.cli.formatting import format_count, format_model_size, print_rows
from sparsemdp.cli.models import FILE_OPTIONS, add_file_arguments, load_explicit_model_file
lazy from sparsemdp.bench.cases import ModelOptions, create_cases
lazy from sparsemdp.bench.chart import create_figure, plot_report
lazy from sparsemdp.bench.results import BenchmarkReport, BenchmarkResult, describe_machine
lazy from sparsemdp.bench.runner import OPTION_BY_FIELD, BenchmarkConfig, run_benchmark
lazy from sparsemdp.bench.solvers import select_solvers
lazy from sparsemdp.io.files import write_atomically

_MODEL_OPTIONS = "scale", "seed", "shuffle", "discount", "minimize"
_DESCRIPTION = """\
Time the methods of sparsemdp and the installed baselines, each in a separate process, and verify every result.
The time of sparsemdp includes model construction; that of a baseline covers only its solve."""
_EPILOG = """\
examples:
  sparsemdp bench --output results.json --plot results.png
  sparsemdp bench maze car --scale 4 --shuffle --solvers sparsemdp quantecon
  sparsemdp bench model.npz --discount 0.95 --solvers methods
  sparsemdp bench --from results.json --plot results.svg"""


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("bench", help="benchmark solvers", description=_DESCRIPTION, epilog=_EPILOG)
    add_argument = parser.add_argument_group("models").add_argument
    add_argument(
        "models",
        nargs="*",
        metavar="MODEL",
        help="a file, the name of an example, or a group of examples: applications (default) or shapes",
    )
    add_argument("--scale", type=float, help="multiply the size of the examples")
    add_argument("--seed", type=int, help="the random seed of the examples and of --shuffle (default: 0)")
    add_argument("--shuffle", action="store_true", default=None, help="permute the states randomly")
    add_argument("--discount", type=float, help="below 1; required for a file, and overrides that of an example")
    add_argument("--minimize", action="store_true", default=None, help="treat rewards as costs")
    add_file_arguments(parser.add_argument_group("file input"))

    add_argument = parser.add_argument_group("benchmark").add_argument
    add_argument(
        "--solvers",
        nargs="+",
        metavar="NAME",
        help="sparsemdp (the default method), a named method, a baseline such as quantecon, one configuration such as "
        "quantecon-pi, or a group: methods, peers (the baselines) or all (default)",
    )
    add_argument("--tol", type=float, help="the absolute tolerance (default: 1e-6)")
    add_argument("--limit", type=float, metavar="SECONDS", help="the timeout of each solve (default: 20)")
    add_argument(
        "--patience",
        type=float,
        metavar="FACTOR",
        help="the timeout as a multiple of the best time in the solver's group, methods or peers (default: 3)",
    )
    add_argument("--repeat", type=int, metavar="N", help="report the best of N runs (default: 1)")

    add_argument = parser.add_argument_group("output").add_argument
    add_argument("-o", "--output", type=Path, metavar="FILE", help="save the results as JSON, after each model")
    add_argument("--plot", type=Path, metavar="FILE", help="plot the results to a .png, .svg or .pdf file")
    add_argument("--json", action="store_true", help="print JSON instead of tables")
    add_argument("--from", dest="results_path", type=Path, metavar="FILE", help="show saved results; run no solver")
    parser.set_defaults(run_command=run_command)


def run_command(arguments: argparse.Namespace) -> ExitCode:
    _check_output_arguments(arguments)
    report, pending_results = _load_results(arguments) if arguments.results_path else _prepare_benchmarks(arguments)
    for result in pending_results:
        report.results.append(result)
        if arguments.output:
            with write_atomically(arguments.output) as file:
                file.write(report.to_json().encode())
        if not arguments.json:
            _print_result(result)
    if arguments.plot:
        with write_atomically(arguments.plot) as file:
            plot_report(report).savefig(file, format=arguments.plot.suffix[1:].lower())
    if arguments.json:
        print(report.to_json(), end="")
    else:
        _print_summary(report)
    return ExitCode.FAILURE if any(result.has_incorrect_method for result in report.results) else ExitCode.SUCCESS


def _check_output_arguments(arguments: argparse.Namespace) -> None:
    """Reject invalid output paths before the benchmarks run."""
    if arguments.output and arguments.output.suffix.lower() != ".json":
        raise ValueError(f"--output must name a .json file, got {arguments.output}.")
    if arguments.plot:
        image_formats = create_figure().canvas.get_supported_filetypes()
        if arguments.plot.suffix[1:].lower() not in image_formats:
            raise ValueError(f"--plot must name an image file, such as .png or .svg, got {arguments.plot}.")
    for path in get_specified_options(arguments, "output", "plot").values():
        if not path.parent.is_dir():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path.parent))


def _load_results(arguments: argparse.Namespace) -> tuple[BenchmarkReport, Iterator[BenchmarkResult]]:
    """Return a report without results, and the saved results."""
    option_names = *_MODEL_OPTIONS, *FILE_OPTIONS, *OPTION_BY_FIELD.values(), "solvers", "output"
    ignored_arguments = [*arguments.models, *map(format_flag, get_specified_options(arguments, *option_names))]
    if ignored_arguments:
        raise ValueError(f"--from shows saved results, so {ignored_arguments[0]} has no effect.")
    saved_report = BenchmarkReport.from_file(arguments.results_path)
    return BenchmarkReport(saved_report.settings, saved_report.machine), iter(saved_report.results)


def _prepare_benchmarks(arguments: argparse.Namespace) -> tuple[BenchmarkReport, Iterator[BenchmarkResult]]:
    """Validate the arguments. Return a report without results, and an iterator that runs the benchmarks."""
    options = get_specified_options(arguments, *OPTION_BY_FIELD.values())
    config = BenchmarkConfig(**{field: options[name] for field, name in OPTION_BY_FIELD.items() if name in options})
    model_options = ModelOptions(**get_specified_options(arguments, *_MODEL_OPTIONS))
    solver_names = select_solvers(arguments.solvers or ["all"])
    if not arguments.solvers and solver_names == select_solvers(["methods"]):
        print_diagnostic('no baseline is installed. In the sparsemdp checkout, run: pip install -e ".[bench]"')
    load_file = partial(load_explicit_model_file, arguments=arguments)
    cases = create_cases(arguments.models or ["applications"], model_options, load_file)

    def run_cases() -> Iterator[BenchmarkResult]:
        for name, discount, create_pairs in cases:
            try:
                result = run_benchmark(
                    name, create_pairs(), discount, solver_names, config, partial(_show_status, name)
                )
            finally:
                _show_status()
            yield result

    settings = asdict(model_options) | {name: getattr(config, field) for field, name in OPTION_BY_FIELD.items()}
    return BenchmarkReport(settings, describe_machine(solver_names)), run_cases()


def _show_status(*fields: str) -> None:
    """Overwrite the status line of a terminal."""
    if sys.stderr.isatty():
        print("\r\x1b[K" + ": ".join(filter(str.isprintable, fields)), end="", file=sys.stderr, flush=True)


def _print_result(result: BenchmarkResult) -> None:
    size = format_model_size({"states": result.states, "transitions": result.transitions})
    print_rows([[f"{result.model}: {size}, discount {result.discount}"]])
    rows = [["  solver", "seconds", "error", "memory", ""]]
    for entry in result.entries:
        error = "" if entry.error is None else f"{entry.error:.0e}"
        memory = "" if entry.memory is None else f"{entry.memory / 1e6:,.0f} MB"
        rows.append([f"  {entry.solver}", entry.format_time(), error, memory, entry.format_outcome()])
    print_rows(rows, [False, True, True, True, False])
    print(flush=True)


def _print_summary(report: BenchmarkReport) -> None:
    rows = []
    for result in report.results:
        entry, baseline, speedup = result.default_method_entry, result.fastest_baseline, result.speedup
        if entry and baseline:
            time_or_status = entry.format_time() if speedup and speedup.factor else entry.status
            rows.append([result.model, time_or_status, baseline.solver, baseline.format_time(), str(speedup)])
    if len(rows) > 1:
        rows.append([f"geometric mean of {format_count(len(rows), 'model')}", "", "", "", str(report.mean_speedup)])
    if rows:
        header = ["model", "sparsemdp", "fastest baseline", "seconds", "speedup"]
        print_rows([header, *rows], [False, True, False, True, True])
        print()
    print_rows([[", ".join(f"{name} {value}" for name, value in report.machine.items())]])
