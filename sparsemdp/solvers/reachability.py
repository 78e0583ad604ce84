"""`solve_reachability`: the optimal probability of reaching a goal."""

import numpy as np

from sparsemdp.bounds.shortest_path import Tolerance, clip_probabilities
from sparsemdp.graph import Graph
from sparsemdp.model import MDP
from sparsemdp.model.arguments import check_model, resolve_states, validate_rtol
from sparsemdp.model.dispatch import accept_factored
from sparsemdp.model.selection import StateSelection
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.reductions.reachability import reduce_reachability
from sparsemdp.runtime.control import Callback, Control
from sparsemdp.runtime.floats import TINY
from sparsemdp.solvers.horizon import HorizonSolution, run_backward_induction
from sparsemdp.solvers.total.criterion import solve_ssp
from sparsemdp.solvers.total.solution import GoalSolution, create_goal_solution
from sparsemdp.solvers.total.tie_breaking import reserve_rounding_margin


@accept_factored
def solve_reachability(
    mdp: MDP,
    goal: StateSelection,
    *,
    avoid: StateSelection | None = None,
    steps: int | None = None,
    rtol: float = 1e-6,
    minimize: bool = False,
    keep: str = "all",
    max_iterations: int | None = None,
    time_limit: float | None = None,
    callback: Callback | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> GoalSolution | HorizonSolution:
    """Find the optimal probability of reaching `goal` before `avoid`, and a policy that attains it.

    Parameters
    ----------
    mdp
        The model. Its rewards are ignored.
    goal, avoid
        State labels, a predicate on labels, a mask, a numpy array of state indices, or a name in `mdp.sets`.
        For a `FactoredMDP`, a predicate is a vectorised function of the state variables that it names.
        A state in both counts as a goal.
    steps
        Require that the goal be reached within this many steps. The solution is then like that of `solve_horizon`,
        and `keep` applies.
    rtol
        The error allowed in each state, relative to its value. Zeros and ones are exact.
    minimize
        Find the minimum probability.

    The other options are those of `solve`. Besides `values`, the solution has per-state `lower` and `upper` bounds.

    Examples
    --------
    >>> from sparsemdp import examples, solve_reachability
    >>> solution = solve_reachability(examples.gambler(goal=4), [4])
    >>> solution.values.round(6)
    array([0.  , 0.16, 0.4 , 0.64, 1.  ])
    >>> solve_reachability(examples.gambler(goal=4), [4], steps=1).values[0]
    array([0. , 0. , 0.4, 0.4, 1. ])
    """
    control = Control(
        threads=threads, time_limit=time_limit, max_iterations=max_iterations, callback=callback, progress=progress
    )
    check_model(mdp)
    rtol = validate_rtol(rtol)
    goal = resolve_states(mdp, goal, "goal")
    avoid_mask = None if avoid is None else resolve_states(mdp, avoid, "avoid")
    terminal_mask = goal if avoid_mask is None else goal | avoid_mask
    operator = BellmanOperator(mdp.csr, np.zeros(mdp.n_pairs), 1.0, control.threads)
    with control:
        if steps is not None:
            terminal_values = goal.astype(float)
            return run_backward_induction(
                mdp,
                operator,
                steps,
                terminal_values,
                control,
                minimize=minimize,
                keep=keep,
                absorbing_mask=terminal_mask,
                rtol=rtol,
            )
        if keep != "all":
            raise ValueError(f"keep={keep!r} applies only with steps=.")
        problem = reduce_reachability(Graph(mdp.csr), goal, avoid_mask, minimize)
        tolerance = Tolerance(TINY, rtol)
        result = solve_ssp(problem, tolerance, control)
        result = reserve_rounding_margin(operator, result, tolerance, control)
    error_bound = clip_probabilities(result.values, result.error_bounds, result.error_bound, is_negated=minimize)
    result = result._replace(error_bound=error_bound)
    return create_goal_solution(mdp, operator, result, terminal_mask, control, minimize=minimize, is_probability=True)
