"""`sparsemdp evaluate`."""

import argparse
from pathlib import Path

from sparsemdp.cli.criteria import (
    AVERAGE_REWARD,
    FINITE_HORIZON,
    TOTAL_REWARD,
    add_solver_arguments,
    build_solver_call,
    select_criterion,
)
from sparsemdp.cli.errors import ExitCode
from sparsemdp.cli.execution import solve_and_report
from sparsemdp.cli.flags import Subparsers, get_specified_options
from sparsemdp.cli.models import add_model_arguments, load_model
from sparsemdp.cli.outputs import add_output_arguments, check_output_arguments
from sparsemdp.cli.verbosity import log_to_stderr
from sparsemdp.model import MDP
from sparsemdp.model.construction.pairs import ModelData
from sparsemdp.model.dispatch import is_factored
from sparsemdp.model.policies import Policy, resolve_policy
from sparsemdp.operators.bellman import BellmanOperator
lazy from sparsemdp.adapters.policy_model import get_policy_model
lazy from sparsemdp.cli.policy_table import read_policy_table

_EVALUATION_FUNCTIONS = {
    TOTAL_REWARD: "evaluate",
    AVERAGE_REWARD: "evaluate_average",
    FINITE_HORIZON: "evaluate_horizon",
}
_EPILOG = """\
examples:
  sparsemdp evaluate model.csv policy.csv --discount 0.9 --output values.csv
  sparsemdp evaluate model.csv policy.csv --average
  sparsemdp evaluate robot.tra policy.csv --reach goal"""


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "evaluate",
        help="compute the values of a fixed policy",
        description="Compute the values of a fixed policy, with a proved error bound.",
        usage="%(prog)s MODEL POLICY [CRITERION] [options]",
        epilog=_EPILOG,
    )
    add_solver_arguments(parser, is_optimization=False)
    add_output_arguments(parser)
    add_model_arguments(parser)
    parser.add_argument(
        "policy",
        metavar="POLICY",
        help="a table with the columns state and action, as solve writes it, and probability for a stochastic policy",
    )
    parser.set_defaults(run_command=run_command)


def run_command(arguments: argparse.Namespace) -> ExitCode:
    criterion = select_criterion(arguments)
    check_output_arguments(arguments, [Path(arguments.policy)])
    with log_to_stderr(arguments.verbosity):
        model = load_model(arguments)
        call = build_solver_call(arguments, criterion, model)
        policy = read_policy_table(
            arguments.policy, model.mdp, **get_specified_options(arguments, "decimal", "encoding")
        )
        if criterion in _EVALUATION_FUNCTIONS:
            call = call._replace(
                criterion=criterion._replace(function_name=_EVALUATION_FUNCTIONS[criterion]),
                keyword_arguments=call.keyword_arguments | {"policy": policy},
            )
            return solve_and_report(arguments, model, call, model.mdp)
        mdp = model.mdp
        if is_factored(mdp):
            mdp = get_policy_model(mdp, policy, arguments.threads)
        return solve_and_report(arguments, model, call, _restrict_to_policy(mdp, resolve_policy(mdp, policy)))


def _restrict_to_policy(mdp: MDP, policy: Policy) -> MDP:
    """Return a model with exact copies of the policy's pairs alone, whose optimal values are the policy's values."""
    if policy.weights is not None:
        raise ValueError("a stochastic policy cannot be evaluated with --reach or --to-goal.")
    chain = BellmanOperator.from_model(mdp, 1.0, 1).restrict_to_policy(policy)
    model_data = ModelData(
        chain.csr, chain.rewards, mdp.actions[policy.pairs], frozenset(), reward_remainders=chain.reward_remainders
    )
    return MDP.from_model_data(model_data, mdp.labels, mdp.sets)
