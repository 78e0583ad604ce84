"""`sparsemdp solve`."""

import argparse

from sparsemdp.cli.criteria import add_solver_arguments, build_solver_call, select_criterion
from sparsemdp.cli.errors import ExitCode
from sparsemdp.cli.execution import solve_and_report
from sparsemdp.cli.flags import Subparsers
from sparsemdp.cli.models import add_model_arguments, load_model
from sparsemdp.cli.outputs import add_output_arguments, check_output_arguments
from sparsemdp.cli.verbosity import log_to_stderr
lazy from sparsemdp.cli.distributed import run_distributed

_EPILOG = """\
examples:
  sparsemdp solve example:maze --plot maze.png
  sparsemdp solve model.csv --discount 0.9 --output out.csv
  sparsemdp solve model.csv --steps 12 --json
  sparsemdp solve model.csv --reward cost --minimize --average
  sparsemdp solve robot.tra --reach goal --avoid hazard --show init
  sparsemdp solve big.npz --discount 0.9999 --time-limit 600 --checkpoint big.ckpt
  mpiexec -n 4 sparsemdp solve big.npz --discount 0.99 --distributed"""


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "solve",
        help="compute the optimal values and policy",
        description="Compute the optimal values and policy, with a proved error bound.",
        usage="%(prog)s MODEL [CRITERION] [options]",
        epilog=_EPILOG,
    )
    add_solver_arguments(parser, is_optimization=True)
    add_output_arguments(parser)
    add_model_arguments(parser)
    parser.add_argument("--distributed", action="store_true", help="partition an .npz model across the MPI ranks")
    parser.set_defaults(run_command=run_command)


def run_command(arguments: argparse.Namespace) -> ExitCode:
    if arguments.distributed:
        return run_distributed(arguments)
    criterion = select_criterion(arguments)
    check_output_arguments(arguments)
    with log_to_stderr(arguments.verbosity):
        model = load_model(arguments)
        return solve_and_report(arguments, model, build_solver_call(arguments, criterion, model), model.mdp)
