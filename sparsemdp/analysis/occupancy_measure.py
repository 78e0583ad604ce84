"""The limiting distribution and the discounted occupancy measure of a policy."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsemdp.analysis.certified_occupancy import compute_limiting_distribution, compute_visit_counts, sum_accurately
from sparsemdp.analysis.initial_distribution import read_initial_distribution
from sparsemdp.bounds.occupancy import InputError
from sparsemdp.graph import Graph
from sparsemdp.model import MDP
from sparsemdp.model.arguments import check_model, validate_discount, validate_tolerance
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.model.dispatch import accept_factored
from sparsemdp.model.policies import PolicyLike, resolve_policy
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.control import Control, create_stop_error, format_tolerance_error
from sparsemdp.solution import SolutionBase, get_stationary_policy

_DEFAULT_RELATIVE_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class OccupancySolution:
    """An occupancy measure and its proved error bound.

    Attributes
    ----------
    values
        The array that `occupancy` returns.
    error_bound
        A bound on the sum over all states of the absolute error, rounding included. The error of `values @ rewards`
        is therefore at most `error_bound` times the largest absolute reward.
    """

    values: Float64Array
    error_bound: float


@accept_factored
def occupancy(
    mdp: MDP,
    policy: PolicyLike | SolutionBase,
    start: Any = None,
    *,
    discount: float | None = None,
    tol: float | None = None,
    time_limit: float | None = None,
    threads: int | None = None,
) -> Float64Array:
    """Return the long-run fraction of steps in each state or, with `discount`, the expected discounted visit counts.

    Parameters
    ----------
    policy
        One action id per state, an (S, A) array of probabilities, a solution, or a dict or function on labels.
    start
        As in `simulate`. Without `discount`, it is optional if the policy has a single recurrent class.
    discount
        In [0, 1). The visit counts sum to 1 / (1 − discount), and their dot product with R^π is the value of `start`.
    tol
        The sum over all states of the absolute error is proved to be at most this, or `ConvergenceError` is raised.
        The default is 1e-6 times the sum of the result. `evaluate_occupancy` also returns the bound that was proved.
    time_limit
        Seconds after which `ConvergenceError` is raised.

    Examples
    --------
    >>> from sparsemdp import MDP, occupancy
    >>> mdp = MDP([[[0.7, 0.3], [0.4, 0.6]]], [5, -2])
    >>> (7 * occupancy(mdp, [0, 0])).round(9)
    array([4., 3.])
    >>> (73 * occupancy(mdp, [0, 0], start=0, discount=0.9)).round(7)
    array([460., 270.])
    """
    return evaluate_occupancy(
        mdp, policy, start, discount=discount, tol=tol, time_limit=time_limit, threads=threads
    ).values


@accept_factored
def evaluate_occupancy(
    mdp: MDP,
    policy: PolicyLike | SolutionBase,
    start: Any = None,
    *,
    discount: float | None = None,
    tol: float | None = None,
    time_limit: float | None = None,
    threads: int | None = None,
) -> OccupancySolution:
    """Return the result of `occupancy`, which has the same parameters, with its proved error bound.

    Examples
    --------
    >>> from sparsemdp import MDP, evaluate_occupancy
    >>> solution = evaluate_occupancy(MDP([[[0.75, 0.25], [0.5, 0.5]]], [5, -2]), [0, 0])
    >>> float(abs(solution.values - [2 / 3, 1 / 3]).sum()) <= solution.error_bound < 1e-13
    True
    """
    check_model(mdp)
    control = Control(threads=threads, time_limit=time_limit)
    if discount is not None and (discount := validate_discount(discount)) == 1:
        raise ValueError("discount=1 makes the visit counts infinite. Omit discount to get the long-run distribution.")
    tolerance = validate_tolerance(tol) or _DEFAULT_RELATIVE_TOLERANCE / (1 - (discount or 0))
    parsed_policy = resolve_policy(mdp, get_stationary_policy(policy, "occupancy"), threads=control.threads)
    chain = parsed_policy.build_chain(mdp.csr, control.threads)
    input_error = InputError.from_chain(chain, is_mixture=parsed_policy.weights is not None)
    initial_distribution = np.zeros(mdp.n_states)
    if start is None and discount is None and "init" not in mdp.sets:
        initial_distribution[_find_recurrent_state(mdp, chain)] = 1
    else:
        np.add.at(initial_distribution, *read_initial_distribution(mdp, start))
        initial_distribution /= sum_accurately(initial_distribution)
    with np.errstate(all="ignore"):  # A result that overflows gets an infinite bound.
        if discount is None:
            result = compute_limiting_distribution(chain, initial_distribution, input_error, tolerance, control)
        else:
            result = compute_visit_counts(chain, initial_distribution, discount, input_error, tolerance, control)
    solution = OccupancySolution(*result)
    if solution.error_bound <= tolerance:
        return solution
    reason = format_tolerance_error(tolerance)
    if tol is None:
        reason = "the Markov chain is too nearly decomposable for float64 (use a discount further below 1): " + reason
    raise create_stop_error(control.get_stop_reason() or reason, solution)


def _find_recurrent_state(mdp: MDP, chain: GroupedCSR) -> int:
    """Return a state of the only recurrent class; the limiting distribution is then independent of the start."""
    classes, _ = Graph(chain).find_end_components()
    if classes.count > 1:
        state, other_state = (mdp.labels.describe_state(int(classes.list_members(k).min())) for k in (0, 1))
        raise ValueError(f"start is required, because {state} and {other_state} are in different recurrent classes.")
    return int(classes.order[0])
