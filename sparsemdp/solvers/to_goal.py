"""`solve_to_goal`: the optimal expected reward until a goal is reached (stochastic shortest path)."""

from sparsemdp.model import MDP
from sparsemdp.model.arguments import resolve_states, validate_rtol
from sparsemdp.model.dispatch import accept_factored
from sparsemdp.model.selection import StateSelection
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.control import Callback, Control
from sparsemdp.solvers.total.solution import GoalSolution, create_goal_solution
from sparsemdp.solvers.total.solve import add_state_labels_to_errors, solve_goal_reward


@accept_factored
def solve_to_goal(
    mdp: MDP,
    goal: StateSelection,
    *,
    rtol: float = 1e-6,
    missed: str = "forbidden",
    minimize: bool = False,
    max_iterations: int | None = None,
    time_limit: float | None = None,
    callback: Callback | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> GoalSolution:
    """Find the optimal expected sum of rewards until `goal` is reached, and a policy that attains it.

    Parameters
    ----------
    mdp
        The model. The actions of goal states are ignored.
    goal
        State labels, a predicate on labels, a mask, a numpy array of state indices, or a name in `mdp.sets`.
        For a `FactoredMDP`, a predicate is a vectorised function of the state variables that it names.
    rtol
        The error allowed in each state, relative to its value. If the rewards before the goal have both signs, the
        default `tol` of `solve` is added.
    missed
        The treatment of improper policies, which may never reach the goal. "forbidden": they are excluded, and a state
        without a proper policy has the value -inf, or +inf when minimising. "infinite": their value is +inf, whether
        minimising or maximising.
    minimize
        Interpret the rewards as costs.

    The other options are those of `solve`. Besides `values`, the solution has per-state `lower` and `upper` bounds.

    Raises
    ------
    ModelError
        If a cycle before the goal improves the sum without bound, so that no policy is optimal.

    Examples
    --------
    >>> from sparsemdp import MDP, solve_to_goal
    >>> mdp = MDP([[[1, 0], [0, 1]], [[0.75, 0.25], [0, 1]]], [[0, 2], [0, 0]])
    >>> solution = solve_to_goal(mdp, [1], minimize=True)
    >>> solution.values, solution.policy
    (array([8., 0.]), array([1, 0]))
    """
    control = Control(
        threads=threads, time_limit=time_limit, max_iterations=max_iterations, callback=callback, progress=progress
    )
    operator = BellmanOperator.for_optimization(mdp, 1.0, minimize, control.threads)
    rtol = validate_rtol(rtol)
    goal = resolve_states(mdp, goal, "goal")
    if missed not in ("forbidden", "infinite"):
        raise ValueError(f"missed must be 'forbidden' or 'infinite', not {missed!r}.")
    with control, add_state_labels_to_errors(mdp):
        result = solve_goal_reward(operator, goal, rtol, missed == "infinite" and not minimize, control)
    return create_goal_solution(mdp, operator, result, goal, control, minimize=minimize, is_probability=False)
