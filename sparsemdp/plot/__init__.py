"""Plots of solutions and models. They require matplotlib.

Each function draws on `ax`, or on a new pyplot figure, and returns the axes. `overview` returns a figure with all four.
"""

from collections.abc import Mapping, Sequence
from typing import Any

lazy from matplotlib.figure import Figure

from sparsemdp.errors import import_extra
from sparsemdp.model.dispatch import is_factored
from sparsemdp.plot.convergence_plot import convergence
from sparsemdp.plot.solution_plots import policy, values
from sparsemdp.plot.sparsity import pattern
from sparsemdp.solution import SolutionBase

__all__ = ["convergence", "overview", "pattern", "policy", "values"]


def overview(
    solution: SolutionBase,
    *,
    grid: tuple[int, ...] | None = None,
    variables: str | Sequence[str] | None = None,
    fixed: Mapping[str, Any] | None = None,
) -> Figure:
    """Return a figure of the values, policy, convergence and pattern. It needs no display: save it with `savefig`."""
    figure: Figure = import_extra("matplotlib.figure", "cli", "plotting").Figure((12, 9), layout="constrained")
    top_axes, bottom_axes = figure.subplots(2, 2)
    values(solution, grid=grid, variables=variables, fixed=fixed, ax=top_axes[0])
    policy(solution, grid=grid, variables=variables, fixed=fixed, ax=top_axes[1])
    convergence(solution, ax=bottom_axes[0])
    first_policy = None
    if is_factored(solution.mdp) and solution.policy.size:  # The matrix of all actions may not fit in memory.
        first_policy = solution.policy[0] if solution.policy.ndim == 2 + solution.is_stochastic else solution.policy
    pattern(solution.mdp, first_policy, ax=bottom_axes[1])
    return figure
