"""`evaluate_horizon`: the expected sum of a fixed number of rewards under a given policy."""

from collections.abc import Sequence

from numpy.typing import ArrayLike

from sparsemdp.model import MDP
from sparsemdp.model.arguments import validate_discount
from sparsemdp.model.dispatch import accept_factored
from sparsemdp.model.policies import PolicyLike
from sparsemdp.runtime.control import Callback, Control
from sparsemdp.solution import SolutionBase
from sparsemdp.solvers.horizon.arguments import (
    is_policy_by_step,
    resolve_horizon,
    resolve_models,
    resolve_policy_by_step,
    resolve_stationary_policy,
    resolve_terminal_values,
)
from sparsemdp.solvers.horizon.induction import run_schedule
from sparsemdp.solvers.horizon.schedule import create_evaluation_schedule
from sparsemdp.solvers.horizon.solution import HorizonSolution


@accept_factored
def evaluate_horizon(
    mdp: MDP | Sequence[MDP],
    policy: PolicyLike | Sequence[PolicyLike] | SolutionBase,
    steps: int | None = None,
    *,
    discount: float = 1,
    terminal: ArrayLike | None = None,
    keep: str = "all",
    max_iterations: int | None = None,
    time_limit: float | None = None,
    callback: Callback | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> HorizonSolution:
    """Compute the values of a policy at each step, with a proved bound on the rounding error.

    `policy` has any form that `evaluate` accepts, or is a sequence of those with one entry per step, such as a
    (steps, S) array of action ids. Of a solution only the policy is used, not its discount or terminal values.
    `steps` defaults to the length of a policy by step. The other options are those of `solve_horizon`.

    Examples
    --------
    >>> from sparsemdp import MDP, evaluate_horizon
    >>> mdp = MDP([[[0.5, 0.5], [0.25, 0.75]], [[0, 1], [1, 0]]], [[1, 2], [3, 0]])
    >>> evaluate_horizon(mdp, [0, 0], 2).values.tolist()
    [[3.0, 5.5], [1.0, 3.0], [0.0, 0.0]]
    """
    control = Control(
        threads=threads, time_limit=time_limit, max_iterations=max_iterations, callback=callback, progress=progress
    )
    discount, models = validate_discount(discount), resolve_models(mdp)
    if isinstance(policy, SolutionBase):
        table = policy.policy
        is_by_step = table.ndim == (3 if policy.is_stochastic else 2)
        policy_steps = getattr(policy, "steps", None)
    else:
        table, is_by_step = policy, is_policy_by_step(models[0], policy)  # type: ignore[assignment]
        policy_steps = len(table) if is_by_step else None
    steps = resolve_horizon(mdp, policy_steps if steps is None else steps)
    if is_by_step:
        policies, probabilities = resolve_policy_by_step(models, table, steps, control.threads)
    else:
        policies, probabilities = resolve_stationary_policy(models, table, control.threads)
    schedule = create_evaluation_schedule(models, policies, probabilities, discount, control.threads)
    terminal_values = resolve_terminal_values(models[0], terminal)
    with control:
        return run_schedule(schedule, steps, terminal_values, control, minimize=False, keep=keep)
