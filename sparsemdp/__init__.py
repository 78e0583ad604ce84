"""Solve large sparse Markov decision processes, with a proved error bound on every result."""

from sparsemdp._pickle_migration import register_moved_modules
from sparsemdp.errors import ConvergenceError, ModelError
from sparsemdp.model import MDP
from sparsemdp.model.dispatch import register_factored_handler
from sparsemdp.operators.one_step import bellman, bellman_q, greedy, policy_matrices, q_values, state_values, sweep
from sparsemdp.runtime.config import VERSION, show_config
from sparsemdp.solution import Solution
from sparsemdp.solvers.cumulative import evaluate, solve
from sparsemdp.solvers.horizon import HorizonSolution, evaluate_horizon, solve_horizon
from sparsemdp.solvers.reachability import solve_reachability
from sparsemdp.solvers.to_goal import solve_to_goal
lazy from sparsemdp import analysis as analysis
lazy from sparsemdp import compat as compat
lazy from sparsemdp import distributed as distributed
lazy from sparsemdp import examples as examples
lazy from sparsemdp import io as io
lazy from sparsemdp import plot as plot
lazy from sparsemdp.adapters.calls import call_with_factored_model
lazy from sparsemdp.analysis import OccupancySolution, evaluate_occupancy, occupancy, simulate
lazy from sparsemdp.io import from_function, from_gymnasium, from_table, load, save
lazy from sparsemdp.model import FactoredMDP, declare_inputs
lazy from sparsemdp.solvers.average import AverageSolution, evaluate_average, solve_average

__version__ = VERSION
register_moved_modules()
register_factored_handler(lambda *arguments: call_with_factored_model(*arguments))  # The lambda keeps the import lazy.

__all__ = [
    "MDP",
    "AverageSolution",
    "ConvergenceError",
    "FactoredMDP",
    "HorizonSolution",
    "ModelError",
    "OccupancySolution",
    "Solution",
    "bellman",
    "bellman_q",
    "declare_inputs",
    "evaluate",
    "evaluate_average",
    "evaluate_horizon",
    "evaluate_occupancy",
    "from_function",
    "from_gymnasium",
    "from_table",
    "greedy",
    "load",
    "occupancy",
    "policy_matrices",
    "q_values",
    "save",
    "show_config",
    "simulate",
    "solve",
    "solve_average",
    "solve_horizon",
    "solve_reachability",
    "solve_to_goal",
    "state_values",
    "sweep",
]


def __dir__() -> list[str]:
    return sorted(__all__)
