"""`solve_average` and `evaluate_average`: the long-run reward per step."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sparsemdp.bounds.average import bound_distance
from sparsemdp.graph import Graph
from sparsemdp.graph.closed_classes import find_closed_classes
from sparsemdp.model import MDP
from sparsemdp.model.arguments import check_model, validate_state_vector, validate_tolerance
from sparsemdp.model.dispatch import accept_factored
from sparsemdp.model.policies import PolicyLike, convert_policy, get_action_ids, resolve_policy
from sparsemdp.operators.bellman import BellmanOperator, negate_if_minimizing
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.control import Callback, Control, create_stop_error, format_tolerance_error
from sparsemdp.solution import SolutionBase, get_stationary_policy
from sparsemdp.solvers.average.chain import build_gain_chain, expand_policy_bias
from sparsemdp.solvers.average.optimum import Optimum, estimate_chain_bias, find_optimum
from sparsemdp.solvers.average.solution import AverageSolution


@accept_factored
def solve_average(
    mdp: MDP,
    *,
    tol: float | None = None,
    minimize: bool = False,
    initial: ArrayLike | AverageSolution | None = None,
    max_iterations: int | None = None,
    time_limit: float | None = None,
    callback: Callback | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> AverageSolution:
    """Find the optimal long-run reward per step from each state, and a policy that attains it, within a proved bound.

    The model may be periodic, and its policies may have any number of closed classes.

    Parameters
    ----------
    mdp
        The model.
    tol
        The largest absolute error allowed in a gain. By default 1e-6, or 1e-8 of the gains that a state reaches if that
        is less, but never less than float64 can prove.
    initial
        An estimate of the bias, or the solution of a similar model. The tolerance does not depend on it.
    minimize, max_iterations, time_limit, callback, threads, progress
        As in `solve`.

    Raises
    ------
    ConvergenceError
        If a limit, the callback or rounding error ends the solve first. Its `solution` is the best so far.

    Examples
    --------
    >>> from sparsemdp import MDP, solve_average
    >>> mdp = MDP([[[0.5, 0.5], [0.25, 0.75]], [[0, 1], [1, 0]]], [[1, 2], [3, 0]])
    >>> solution = solve_average(mdp)
    >>> solution.gain.round(6), solution.bias.round(6), solution.policy
    (array([2.8, 2.8]), array([-0.64,  0.16]), array([1, 0]))
    """
    control = Control(
        threads=threads, time_limit=time_limit, max_iterations=max_iterations, callback=callback, progress=progress
    )
    tol = validate_tolerance(tol)
    operator = BellmanOperator.for_optimization(mdp, 1.0, minimize, control.threads)
    initial_bias = None
    if initial is not None:
        estimate = initial._estimate_bias() if isinstance(initial, AverageSolution) else initial
        initial_bias = negate_if_minimizing(validate_state_vector(mdp, estimate, "initial"), minimize)
    result = _solve_gains(operator, tol, control, initial_bias)
    solution = AverageSolution(
        negate_if_minimizing(result.gain, minimize),
        get_action_ids(mdp, result.optimum.policy_pairs, control.threads),
        result.error_bound,
        control.iterations,
        result.history,
        mdp,
        minimize,
        _initial_bias=result.optimum.bias,
        _threads=threads,
    )
    if result.failure:
        raise create_stop_error(result.failure, solution)
    return solution


@accept_factored
def evaluate_average(
    mdp: MDP,
    policy: PolicyLike | SolutionBase,
    *,
    tol: float | None = None,
    max_iterations: int | None = None,
    time_limit: float | None = None,
    callback: Callback | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> AverageSolution:
    """Find the gain and the bias of a policy in each state, within proved bounds.

    `policy` has any form that `evaluate` accepts. The other options are those of `solve_average`.

    Examples
    --------
    >>> from sparsemdp import MDP, evaluate_average
    >>> mdp = MDP([[[0.5, 0.5], [0.25, 0.75]], [[0, 1], [1, 0]]], [[1, 2], [3, 0]])
    >>> result = evaluate_average(mdp, [1, 1])
    >>> result.gain.round(6), result.bias.round(6)
    (array([1., 1.]), array([ 0.5, -0.5]))
    """
    control = Control(
        threads=threads, time_limit=time_limit, max_iterations=max_iterations, callback=callback, progress=progress
    )
    tol = validate_tolerance(tol)
    check_model(mdp)
    policy = convert_policy(mdp, get_stationary_policy(policy, "evaluate_average"))
    parsed_policy = resolve_policy(mdp, policy, threads=control.threads)
    operator = BellmanOperator.from_model(mdp, 1.0, control.threads)
    chain, initial_bias = build_gain_chain(operator, parsed_policy), None
    if parsed_policy.weights is not None:
        # The averaged rows are rounded, so they prove no bound. But `chain` is larger and periodic, and so far slower.
        with np.errstate(over="ignore", invalid="ignore"):
            gain, bias = estimate_chain_bias(operator.restrict_to_policy(parsed_policy), tol, control)
            initial_bias = expand_policy_bias(operator, parsed_policy, gain, bias)
    result = _solve_gains(chain, tol, control, initial_bias)
    solution = AverageSolution(
        result.gain[: mdp.n_states],
        policy.copy() if policy.ndim == 2 else get_action_ids(mdp, parsed_policy.pairs, control.threads),
        result.error_bound,
        control.iterations,
        result.history,
        mdp,
        minimize=False,
        _initial_bias=result.optimum.bias,
        _threads=threads,
        _is_evaluation=True,
    )
    if result.failure:
        raise create_stop_error(result.failure, solution)
    return solution


class _GainResult(NamedTuple):
    optimum: Optimum
    gain: Float64Array
    error_bound: float
    history: Float64Array
    failure: str | None


def _solve_gains(
    operator: BellmanOperator, tol: float | None, control: Control, initial_bias: Float64Array | None = None
) -> _GainResult:
    with control, np.errstate(over="ignore", invalid="ignore"):  # A bias may overflow where the gains do not.
        optimum = find_optimum(operator, tol, control, initial_bias)
        gain = _estimate_gains(operator, optimum)
        bound = bound_distance(gain - optimum.origin, optimum.lower, optimum.upper)
    # After a timeout, ties may be unresolved even if the gains are accurate.
    failure = control.get_stop_reason() if optimum.failure or control.is_timed_out() else None
    if tol is None:
        failure = failure or optimum.failure
    elif not failure and not bound <= tol:  # A step may miss its fraction of tol while the total meets it.
        failure = format_tolerance_error(tol)
    if not (control.iterations and control.get_stop_reason()):
        control.record(bound)
    return _GainResult(optimum, gain, bound, np.append(control.history[:-1], bound), failure)


def _estimate_gains(operator: BellmanOperator, optimum: Optimum) -> Float64Array:
    """Return the gain of each state, which is exactly 0 where the policy reaches only closed classes without reward."""
    gain = np.broadcast_to(optimum.gain, len(optimum.policy_pairs)).copy()
    if ((optimum.lower <= -optimum.origin) & (optimum.upper >= -optimum.origin) & (gain != 0)).any():
        chain = operator.csr.select_rows(optimum.policy_pairs, threads=operator.threads)
        has_reward = (find_closed_classes(chain).label >= 0) & (operator.rewards[optimum.policy_pairs] != 0)
        gain[~Graph(chain).find_backward_reachable(has_reward).mask] = 0
    return gain
