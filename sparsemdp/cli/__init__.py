"""The `sparsemdp` command. Each subcommand is a module with `add_parser` and `run_command`."""

import os
import sys
from collections.abc import Sequence

from sparsemdp.cli import bench, convert, evaluate, info, solve
from sparsemdp.cli.errors import CommandParser, ExitCode, format_error, get_exit_code, print_diagnostic
from sparsemdp.runtime.config import VERSION

_EPILOG = """\
examples:
  sparsemdp solve example:maze
  sparsemdp solve model.csv --discount 0.9 --output out.csv
  sparsemdp evaluate model.csv policy.csv --discount 0.9
  sparsemdp info model.umb
  sparsemdp convert model.tra model.npz
  sparsemdp bench --help

exit codes:
  0 success, 1 out of memory or disk space or a missing package,
  2 invalid input, 3 a limit was reached, 130 interrupted"""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit code."""
    parser = CommandParser(
        prog="sparsemdp",
        description="Solve large sparse Markov decision processes, with a proved error bound.",
        epilog=_EPILOG,
    )
    parser.add_argument("--version", action="version", version=f"sparsemdp {VERSION}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", prog="sparsemdp")
    for command in solve, evaluate, info, convert, bench:
        command.add_parser(subparsers)
    try:
        arguments = parser.parse_args(argv)
        if "run_command" in arguments:
            exit_code = arguments.run_command(arguments)
        else:
            parser.print_help(sys.stderr)
            exit_code = ExitCode.INVALID_INPUT
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Redirect stdout, which Python flushes again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        exit_code = ExitCode.BROKEN_PIPE
    except KeyboardInterrupt:
        print_diagnostic("interrupted.")
        exit_code = ExitCode.INTERRUPTED
    except (ValueError, OSError, MemoryError, ModuleNotFoundError) as error:
        print_diagnostic(f"error: {format_error(error)}")
        exit_code = get_exit_code(error)
    return int(exit_code)
