"""`sparsemdp convert`."""

import argparse

from sparsemdp.cli.errors import ExitCode
from sparsemdp.cli.flags import Subparsers
from sparsemdp.cli.formatting import format_model_size, format_terminal_rows, get_model_size, print_rows
from sparsemdp.cli.models import add_model_arguments, list_input_paths, load_model
from sparsemdp.cli.output_paths import check_output_paths
lazy from sparsemdp.io.formats import check_writable_format, save

_EPILOG = """\
examples:
  sparsemdp convert model.csv model.npz
  sparsemdp convert robot.tra robot.csv --reward time
  sparsemdp convert example:maze maze.npz --scale 10"""


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "convert",
        help="write a model in another format",
        description="Write a model in another format. The .npz format is lossless and loads fastest.",
        usage="%(prog)s MODEL TARGET [options]",
        epilog=_EPILOG,
    )
    add_model_arguments(parser)
    parser.add_argument("target", metavar="TARGET", help="a .npz, .csv or .tsv file; a table may add .gz, .bz2 or .xz")
    parser.add_argument("-q", "--quiet", action="store_true", help="suppress the summary")
    parser.set_defaults(run_command=run_command)


def run_command(arguments: argparse.Namespace) -> ExitCode:
    check_output_paths({"TARGET": arguments.target}, list_input_paths(arguments))
    check_writable_format(arguments.target)
    mdp = load_model(arguments).mdp
    save(mdp, arguments.target)
    if not arguments.quiet:
        print_rows([(f"wrote {arguments.target}: {format_model_size(get_model_size(mdp))}",)])
        print_rows(format_terminal_rows(mdp))
    return ExitCode.SUCCESS
