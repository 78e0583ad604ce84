"""`solve` and `evaluate`: the expected sum of rewards, discounted or not."""

from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike

from sparsemdp.linalg.solvers import LINEAR_SOLVERS, choose_linear_solver
from sparsemdp.model import MDP
from sparsemdp.model.arguments import check_model, validate_discount, validate_state_vector, validate_tolerance
from sparsemdp.model.dispatch import accept_factored
from sparsemdp.model.policies import PolicyLike, convert_policy, get_action_ids, resolve_policy
from sparsemdp.operators.bellman import BellmanOperator, negate_if_minimizing
from sparsemdp.runtime.control import Callback, Control, create_stop_error
from sparsemdp.solution import Solution, SolutionBase, get_stationary_policy
from sparsemdp.solvers.discounted.criterion import DiscountedResult
from sparsemdp.solvers.discounted.solve import METHODS, evaluate_automatically, evaluate_discounted, solve_discounted
from sparsemdp.solvers.total.criterion import SSPResult
from sparsemdp.solvers.total.solve import add_state_labels_to_errors, evaluate_total, solve_total
from sparsemdp.solvers.total.tie_breaking import defer_tie_breaking


@accept_factored
def solve(
    mdp: MDP,
    *,
    discount: float,
    tol: float | None = None,
    method: str = "auto",
    minimize: bool = False,
    initial: ArrayLike | None = None,
    initial_policy: PolicyLike | SolutionBase | None = None,
    max_iterations: int | None = None,
    time_limit: float | None = None,
    callback: Callback | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Solution:
    """Find the optimal values and a policy that attains them, within a proved bound.

    Parameters
    ----------
    mdp
        An `MDP` or a `FactoredMDP`.
    discount
        From 0 to 1. At 1 the values are total rewards, which may be infinite.
        Among the optimal policies, one with the least expected number of steps until termination is then returned.
    tol
        The largest absolute error allowed. By default 1e-6, or 1e-8 of the largest value if that is less, but never
        less than float64 can prove.
    method
        "auto", "value_iteration", "gauss_seidel", "policy_iteration", "modified_policy_iteration" or "linear_program".
        At discount 1, graph analysis first fixes the zero and infinite values. "auto" then solves one strongly
        connected component at a time. A named method iterates on all remaining states, until it converges or stalls.
    minimize
        Interpret the rewards as costs.
    initial, initial_policy
        Initial values, or a policy whose values are the initial ones. Of a solution, the policy is used.
    max_iterations, time_limit
        Limits on the iterations and the seconds. There are none by default.
    callback
        Called after each iteration with its number, the error bound and the elapsed seconds. True stops the solve.
    threads
        The maximum number of threads; by default, one per core.
    progress
        Show a progress bar of the error bound.

    Raises
    ------
    ModelError
        At discount 1, if the sum of rewards has no limit or no expectation.
    ConvergenceError
        If a limit, the callback or rounding ends the solve first. Its `solution` is the best so far.

    Examples
    --------
    >>> from sparsemdp import MDP, solve
    >>> mdp = MDP([[[0.5, 0.5], [0.25, 0.75]], [[0, 1], [1, 0]]], [[1, 2], [3, 0]])
    >>> solution = solve(mdp, discount=0.99)
    >>> solution.values.round(4), solution.policy, solution.error_bound <= 1e-6
    (array([279.3587, 280.1603]), array([1, 0]), True)
    """
    control = Control(
        threads=threads, time_limit=time_limit, max_iterations=max_iterations, callback=callback, progress=progress
    )
    discount, tol = validate_discount(discount), validate_tolerance(tol)
    check_method(method, METHODS)
    operator = BellmanOperator.for_optimization(mdp, discount, minimize, control.threads)
    initial_values = (
        None if initial is None else negate_if_minimizing(validate_state_vector(mdp, initial, "initial"), minimize)
    )
    initial_pairs = None
    if initial_policy is not None:
        initial_policy = get_stationary_policy(initial_policy, "initial_policy")
        initial_pairs = resolve_policy(mdp, initial_policy, "initial_policy", control.threads)
    result: DiscountedResult | SSPResult
    with control:
        if discount < 1:
            result, failure = solve_discounted(operator, method, initial_values, initial_pairs, tol, control)
        else:
            with add_state_labels_to_errors(mdp):
                result, failure = solve_total(operator, method, initial_values, initial_pairs, tol, control)
    values = negate_if_minimizing(result.values, minimize)
    policy = get_action_ids(mdp, result.policy_pairs, control.threads)
    # At discount 1, the final bound includes a margin for tie-breaking.
    history = control.history if discount < 1 else np.maximum(control.history, result.error_bound)
    solution = Solution(
        values, policy, result.error_bound, control.iterations, method, history, mdp, discount, minimize
    )
    if failure:
        latest = None if control.latest is None else negate_if_minimizing(control.latest, minimize)
        raise create_stop_error(failure, solution, latest)
    if isinstance(result, SSPResult):
        solution._set_state_errors(result.error_bounds)
        solution._defer_policy(defer_tie_breaking(mdp, operator, result))
    return solution


@accept_factored
def evaluate(
    mdp: MDP,
    policy: PolicyLike | SolutionBase,
    *,
    discount: float,
    tol: float | None = None,
    method: str = "auto",
    initial: ArrayLike | None = None,
    max_iterations: int | None = None,
    time_limit: float | None = None,
    callback: Callback | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Solution:
    """Find the values of a policy, within a proved bound.

    `policy` is one action id per state, an (S, A) array of probabilities, a mapping or function from state labels to
    action labels, or a solution. `method` is "direct" (a sparse factorisation), "iterative" (preconditioned Krylov
    steps), or "auto", which prefers elimination on small models. At discount 1, "direct" is GTH elimination, which
    "iterative" also uses wherever it is cheap. The other options are those of `solve`.

    Examples
    --------
    >>> from sparsemdp import MDP, evaluate
    >>> mdp = MDP([[[0.7, 0.3], [0.4, 0.6]]], [5, -2])
    >>> result = evaluate(mdp, [0, 0], discount=0.9)
    >>> result.values.round(4), result.method
    (array([24.1096, 14.5205]), 'direct')
    """
    control = Control(
        threads=threads, time_limit=time_limit, max_iterations=max_iterations, callback=callback, progress=progress
    )
    discount, tol = validate_discount(discount), validate_tolerance(tol)
    check_method(method, ["auto", *LINEAR_SOLVERS])
    check_model(mdp)
    policy = convert_policy(mdp, get_stationary_policy(policy, "evaluate"))
    parsed_policy = resolve_policy(mdp, policy, threads=control.threads)
    operator = BellmanOperator.from_model(mdp, discount, control.threads)
    initial_values = None if initial is None else validate_state_vector(mdp, initial, "initial")
    result: DiscountedResult | SSPResult
    with control:
        if discount == 1:
            method = choose_linear_solver(mdp.n_states) if method == "auto" else method
            with add_state_labels_to_errors(mdp, parsed_policy):
                result, failure = evaluate_total(operator, parsed_policy, method, tol, control, initial_values)
        elif method == "auto":
            result, failure, method = evaluate_automatically(operator, parsed_policy, tol, control, initial_values)
        else:
            result, failure = evaluate_discounted(operator, parsed_policy, method, tol, control, initial_values)
    solution = Solution(
        result.values, policy.copy(), result.error_bound, control.iterations, method, control.history, mdp, discount
    )
    if failure:
        raise create_stop_error(failure, solution, control.latest)
    return solution


def check_method(method: str, valid_methods: Collection[str]) -> None:
    if not isinstance(method, str) or method not in valid_methods:
        raise ValueError(f"method must be one of {', '.join(map(repr, valid_methods))}, not {method!r}.")
