"""`solve_horizon`: the optimal expected sum of a fixed number of rewards."""

from collections.abc import Sequence

from numpy.typing import ArrayLike

from sparsemdp.model import MDP
from sparsemdp.model.arguments import validate_discount
from sparsemdp.model.dispatch import accept_factored
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.control import Callback, Control
from sparsemdp.solvers.horizon.arguments import resolve_horizon, resolve_models, resolve_terminal_values
from sparsemdp.solvers.horizon.induction import run_schedule
from sparsemdp.solvers.horizon.schedule import create_optimality_schedule
from sparsemdp.solvers.horizon.solution import HorizonSolution


@accept_factored
def solve_horizon(
    mdp: MDP | Sequence[MDP],
    steps: int | None = None,
    *,
    discount: float = 1,
    terminal: ArrayLike | None = None,
    keep: str = "all",
    minimize: bool = False,
    max_iterations: int | None = None,
    time_limit: float | None = None,
    callback: Callback | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> HorizonSolution:
    """Compute the optimal values and policy for a fixed number of steps, with a proved bound on the rounding error.

    Parameters
    ----------
    mdp
        The model, or a list of models with the same states and labels, one for each decision. A list shorter than
        `steps` repeats.
    steps
        The number of decisions. By default, the length of the list or `mdp.max_episode_steps`.
    discount
        From 0 to 1.
    terminal
        The value of each state after the last decision; 0 by default.
    keep
        "all" for a row at every time, or "first" for row 0 alone, in memory that does not grow with `steps`.
    minimize, max_iterations, time_limit, callback, threads, progress
        As in `solve`. Under a limit or callback, an iteration is one step.

    Raises
    ------
    MemoryError
        Before solving, if the values and policy exceed the available memory.
    ConvergenceError
        If a limit or the callback ends the solve first. Its `solution` extrapolates the remaining steps.

    Examples
    --------
    >>> from sparsemdp import MDP, solve_horizon
    >>> mdp = MDP([[[0.5, 0.5], [0.25, 0.75]], [[0, 1], [1, 0]]], [[1, 2], [3, 0]])
    >>> solution = solve_horizon(mdp, 2, terminal=[10, 0])
    >>> solution.values.tolist(), solution.policy.tolist()
    ([[12.0, 12.0], [6.0, 10.0], [10.0, 0.0]], [[1, 0], [0, 1]])
    """
    control = Control(
        threads=threads, time_limit=time_limit, max_iterations=max_iterations, callback=callback, progress=progress
    )
    discount, models = validate_discount(discount), resolve_models(mdp)
    operators = [BellmanOperator.for_optimization(model, discount, minimize, control.threads) for model in models]
    schedule = create_optimality_schedule(models, operators)
    terminal_values = resolve_terminal_values(models[0], terminal)
    with control:
        return run_schedule(
            schedule, resolve_horizon(mdp, steps), terminal_values, control, minimize=minimize, keep=keep
        )
