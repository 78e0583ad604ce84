"""Select the optimality criterion from the flags, and translate them into a solver call."""

import argparse
import importlib.util
import sys
from typing import Any, NamedTuple

import sparsemdp
from sparsemdp.cli.flags import format_flag, get_specified_options
from sparsemdp.cli.models import LoadedModel, is_average_reward_example, is_example
from sparsemdp.cli.state_selectors import select_states
from sparsemdp.model.dispatch import Model
from sparsemdp.solution import SolutionBase


class Criterion(NamedTuple):
    function_name: str
    objective: str
    option_names: tuple[str, ...]  # In addition to --minimize and the limits, which apply to every criterion.


TOTAL_REWARD = Criterion("solve", "total reward", ("discount", "tol", "method", "checkpoint"))
FINITE_HORIZON = Criterion("solve_horizon", "total reward", ("steps", "discount", "keep"))
AVERAGE_REWARD = Criterion("solve_average", "average reward", ("average", "tol"))
REACHABILITY = Criterion("solve_reachability", "probability", ("reach", "avoid", "steps", "keep", "rtol"))
GOAL_REWARD = Criterion("solve_to_goal", "total reward", ("to_goal", "missed", "rtol"))

# In order of precedence: the first specified option selects the criterion.
_CRITERION_BY_OPTION = {
    "average": AVERAGE_REWARD,
    "reach": REACHABILITY,
    "to_goal": GOAL_REWARD,
    "steps": FINITE_HORIZON,
    "discount": TOTAL_REWARD,
}
_PARAMETER_TEMPLATES = {
    "reach": " of reaching {}",
    "avoid": " before {}",
    "to_goal": " until {}",
    "steps": " within {:,} steps",
    "discount": " at discount {}",
}


class SolverCall(NamedTuple):
    criterion: Criterion
    parameters: dict[str, Any]  # The options that determine the exact solution, as specified.
    keyword_arguments: dict[str, Any]

    def run_solver(self, mdp: Model, **extra_arguments: Any) -> SolutionBase:
        solver = getattr(sparsemdp, self.criterion.function_name)
        solution: SolutionBase = solver(mdp, **self.keyword_arguments | extra_arguments)
        return solution

    def describe_criterion(self) -> str:
        direction = {True: "minimum", False: "maximum", None: "the policy's"}[self.parameters.get("minimize")]
        details = "".join(
            template.format(self.parameters[name])
            for name, template in _PARAMETER_TEMPLATES.items()
            if name in self.parameters
        )
        return f"{direction} {self.criterion.objective}{details}"


def add_solver_arguments(parser: argparse.ArgumentParser, *, is_optimization: bool) -> None:
    group = parser.add_argument_group(
        "criterion",
        'STATES is a set name, a state label, or for a factored model a comparison such as "stock>=3".\n'
        'Join several with "," (or) and "&" (and), and negate one with "!".',
    )
    group.add_argument(
        "--discount", type=float, metavar="G", help="the expected total reward at this discount factor, from 0 to 1"
    )
    group.add_argument("--steps", type=int, metavar="N", help="a horizon of N steps; also with --discount or --reach")
    group.add_argument("--average", action="store_true", default=None, help="the long-run average reward per step")
    group.add_argument("--reach", metavar="STATES", help="the probability of reaching these states")
    group.add_argument("--avoid", metavar="STATES", help="with --reach: without first entering any of these states")
    group.add_argument("--to-goal", metavar="STATES", help="the expected total reward until these states are reached")
    group.add_argument(
        "--missed",
        choices=["forbidden", "infinite"],
        help="with --to-goal: a policy that may miss the goal is excluded (default), or has value +inf as in PRISM",
    )
    group.add_argument(
        "--keep", choices=["all", "first"], help="with --steps: store all steps (default), or only the first"
    )
    if is_optimization:
        group.add_argument("--minimize", "--minimise", action="store_true", help="minimize: treat rewards as costs")

    group = parser.add_argument_group("accuracy and limits")
    group.add_argument("--tol", type=float, help="the absolute tolerance (default: 1e-6, smaller for small values)")
    group.add_argument("--rtol", type=float, help="the relative tolerance of --reach and --to-goal (default: 1e-6)")
    methods = "value_iteration, gauss_seidel, policy_iteration, modified_policy_iteration or linear_program"
    group.add_argument("--method", help=f"auto (default), {methods if is_optimization else 'direct or iterative'}")
    group.add_argument("--time-limit", type=float, metavar="SECONDS", help="the maximum solver time")
    group.add_argument("--max-iterations", type=int, metavar="N", help="the maximum number of iterations")
    group.add_argument("--threads", type=int, metavar="N", help="the maximum number of threads (default: one per core)")
    group.add_argument(
        "--checkpoint", metavar="FILE", help="resume from this file if it exists, and save the best values to it"
    )


def select_criterion(arguments: argparse.Namespace) -> Criterion:
    """Return the criterion and reject flags that it would ignore. This runs before the model is loaded."""
    default_option = "average" if is_average_reward_example(arguments) else "discount"
    selecting_option = next(iter(get_specified_options(arguments, *_CRITERION_BY_OPTION)), default_option)
    criterion = _CRITERION_BY_OPTION[selecting_option]
    all_option_names = [name for other in _CRITERION_BY_OPTION.values() for name in other.option_names]
    for name in get_specified_options(arguments, *all_option_names):
        if name not in criterion.option_names:
            compatible_flags = [
                format_flag(option)
                for option, other in _CRITERION_BY_OPTION.items()
                if name in other.option_names and option != name
            ]
            remedy = f" It applies to {' or '.join(compatible_flags)}." if compatible_flags else ""
            raise ValueError(f"{format_flag(name)} cannot be combined with {format_flag(selecting_option)}.{remedy}")
    if arguments.keep is not None and arguments.steps is None:
        raise ValueError("--keep requires --steps.")
    if criterion is TOTAL_REWARD and arguments.discount is None and not is_example(arguments):
        raise ValueError("expected a criterion: --discount, --steps, --average, --reach or --to-goal.")
    return criterion


def get_keep_option(arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.steps is not None and not (arguments.output or arguments.json or arguments.plot):
        return {"keep": "first"}  # The summary lists only the first step.
    return get_specified_options(arguments, "keep")


def build_solver_call(arguments: argparse.Namespace, criterion: Criterion, model: LoadedModel) -> SolverCall:
    parameters = get_specified_options(
        arguments, "discount", "steps", "reach", "avoid", "to_goal", "missed", "minimize"
    )
    if criterion is TOTAL_REWARD:
        parameters.setdefault("discount", model.default_discount)
    keyword_arguments = parameters | get_specified_options(
        arguments, "tol", "rtol", "method", "time_limit", "max_iterations", "threads"
    )
    for name, keyword in ("reach", "goal"), ("to_goal", "goal"), ("avoid", "avoid"):
        if name in parameters:
            keyword_arguments[keyword] = select_states(model.mdp, keyword_arguments.pop(name), format_flag(name))
    keyword_arguments |= get_keep_option(arguments)
    keyword_arguments["progress"] = (
        sys.stderr.isatty()
        and not arguments.quiet
        and not arguments.verbosity  # Log records would break the line of the progress bar.
        and importlib.util.find_spec("tqdm") is not None
    )
    return SolverCall(criterion, parameters, keyword_arguments)
