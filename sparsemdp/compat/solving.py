"""Translation of the original libraries' methods, tolerances and iteration limits to sparsemdp's solvers."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sparsemdp.compat.fixed_iterations import (
    SMALL_VALUE_RTOL,
    back_up_small_values,
    run_policy_iteration,
    run_value_iteration,
)
from sparsemdp.compat.messages import format_stop_reason, print_progress, warn_caller
from sparsemdp.compat.termination import count_original_states, pad_vector
from sparsemdp.errors import ConvergenceError, ModelError
from sparsemdp.model import MDP
from sparsemdp.model.arguments import validate_vector
from sparsemdp.operators.one_step import state_values
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.floats import TINY
from sparsemdp.solution import Solution
from sparsemdp.solvers.cumulative import solve
lazy from sparsemdp import solve_average

_DEFAULT_TOLERANCE = 1e-6  # Of `solve`.
_MAX_REWARD_TO_MEDIAN = 1e3  # A larger reward is an outlier, such as a penalty, and must not set the tolerance.


class ConvergenceWarning(UserWarning):
    """An explicit `max_iter`, or rounding error, stopped a solve before it reached the requested tolerance."""


class Default(int):
    """An original library's default `max_iter`. It appears in signatures and attributes, but is never enforced."""


class CompatResult(NamedTuple):
    values: Float64Array
    policy: Int64Array
    iterations: int
    is_converged: bool
    error_bound: float | None = None  # Set only if the bound meets the tolerance.


def optimize_discounted(
    mdp: MDP,
    discount: float,
    method: str,
    *,
    epsilon: float | None = None,
    max_iter: int | None = None,
    initial: ArrayLike | None = None,
    initial_policy: ArrayLike | None = None,
    verbose: bool = False,
    threads: int | None = None,
) -> CompatResult:
    """Solve by "value_iteration", "gauss_seidel" or "policy_iteration", which selects method="auto".

    The values are within `epsilon` / 2, so the policy is `epsilon`-optimal. The default tolerance is that of
    `choose_tolerance`. If `max_iter` stops the solve, the result is that iterate of the textbook method.
    """
    initial_policy = pad_vector(initial_policy, mdp)
    if initial is not None:
        initial = pad_vector(validate_vector(initial, count_original_states(mdp), "the initial vector", "states"), mdp)
    limit = read_iteration_limit(max_iter)
    run_solver = partial(
        _solve_with_limit, mdp, discount, method, epsilon, limit, initial, initial_policy, verbose, threads
    )
    if limit is not None and discount == 1 and method != "policy_iteration":
        return _iterate_undiscounted(mdp, initial, limit, epsilon or 0, method == "gauss_seidel", run_solver)
    return run_solver()


def optimize_average(
    mdp: MDP, epsilon: float, *, max_iter: int | None = None, verbose: bool = False, threads: int | None = None
) -> tuple[Any, bool]:
    """Return the average-reward solution, with the gain within `epsilon` / 2, and whether the solve converged."""
    solution, stop_reason = _catch_convergence_error(
        solve_average,
        mdp,
        tol=epsilon / 2,
        max_iterations=read_iteration_limit(max_iter),
        callback=print_progress if verbose else None,
        threads=threads,
    )
    gain = solution.gain[: count_original_states(mdp)]
    if stop_reason is not None:
        warn_caller(stop_reason, ConvergenceWarning)
    elif np.ptp(gain) > 2 * solution.error_bound + epsilon:
        warn_caller(
            f"the average reward depends on the initial state, and ranges from {gain.min():g} to {gain.max():g}. "
            "Use sparsemdp.solve_average to get the gain of each state.",
            UserWarning,
        )
    return solution, stop_reason is None


def _iterate_undiscounted(
    mdp: MDP,
    initial: ArrayLike | None,
    limit: int,
    epsilon: float,
    in_place: bool,
    run_solver: Callable[[], CompatResult],
) -> CompatResult:
    """Return pymdptoolbox's iterate, unless it converges within `limit` iterations and the true values are finite.

    At discount 1 the solver finds zero and infinite values by graph search, which `limit` would not restrict.
    """
    values, policy, iteration_count, is_span_small = run_value_iteration(
        mdp, 1, initial, limit, in_place=in_place, span_tolerance=epsilon
    )
    if is_span_small:
        with suppress(ModelError):  # The total reward has no limit.
            if np.isfinite((result := run_solver()).values).all():
                return result
        warn_caller(
            f"the total reward has no finite limit, so with max_iter={limit} the values are iterate {iteration_count}.",
            ConvergenceWarning,
        )
    else:
        warn_iteration_limit(limit)
    if in_place:  # pymdptoolbox selects the policy by one more sweep, which also updates the values.
        values, policy, _, _ = run_value_iteration(mdp, 1, values, 1, in_place=True)
    return CompatResult(values, policy, iteration_count, False)


def _solve_with_limit(
    mdp: MDP,
    discount: float,
    method: str,
    epsilon: float | None,
    limit: int | None,
    initial: ArrayLike | None,
    initial_policy: ArrayLike | None,
    verbose: bool,
    threads: int | None,
) -> CompatResult:
    is_policy_iteration = method == "policy_iteration"
    # Zero initial values (or constant ones, in policy iteration) would only disable the solver's initialisation.
    is_warm_start = initial is not None and (np.ptp(np.asarray(initial)) if is_policy_iteration else np.any(initial))
    # The original libraries count the evaluation of the initial policy as an iteration.
    iteration_offset = int(is_policy_iteration and initial_policy is not None)
    if limit is None or limit > iteration_offset:
        tol = choose_tolerance(epsilon, lambda: state_values(mdp, mdp.rewards), discount)
        solution, stop_reason = _catch_convergence_error(
            solve,
            mdp,
            discount=discount,
            tol=tol,
            method="auto" if is_policy_iteration else method,
            initial=initial if is_warm_start else None,
            initial_policy=initial_policy,
            max_iterations=None if limit is None else limit - iteration_offset,
            callback=print_progress if verbose else None,
            threads=threads,
        )
        iterations = solution.iterations + iteration_offset
        if stop_reason is None:
            return CompatResult(solution.values, solution.policy, iterations, True, solution.error_bound)
        if limit is None or iterations < limit:  # Rounding error stopped the solve.
            values, policy, is_accurate = _refine_small_values(solution, tol, threads)
            is_converged = is_accurate or epsilon is None  # Without epsilon, working precision is sufficient.
            if not is_converged:
                warn_caller(stop_reason, ConvergenceWarning)
            return CompatResult(values, policy, iterations, is_converged)
    assert limit is not None
    if is_policy_iteration:
        result = CompatResult(*run_policy_iteration(mdp, discount, initial, initial_policy, limit))
    else:
        result = CompatResult(*run_value_iteration(mdp, discount, initial, limit, in_place=method == "gauss_seidel"))
    if not result.is_converged:
        warn_iteration_limit(limit)
    return result


def _refine_small_values(
    solution: Solution, tol: float | None, threads: int | None
) -> tuple[Float64Array, Int64Array, bool]:
    """Refine a solution whose largest values have a rounding error above `tol`.

    Return the values, the policy, and whether the smallest values now meet `tol`.
    """
    if tol is None:
        return *back_up_small_values(solution, 0), False
    is_accurate = True
    if solution.discount == 1:  # Backups do not contract, but the default tolerance adapts to each state's value.
        solution, stop_reason = _catch_convergence_error(solve, solution.mdp, discount=1, threads=threads)
        is_accurate = stop_reason is None and tol >= _DEFAULT_TOLERANCE
    values, policy = back_up_small_values(solution, tol)
    min_magnitude = np.abs(values[values != 0]).min(initial=np.inf)
    return values, policy, is_accurate and bool(SMALL_VALUE_RTOL * min_magnitude <= tol)


def _catch_convergence_error[Result](
    solver: Callable[..., Result], *arguments: Any, **options: Any
) -> tuple[Result, str | None]:
    """Return the solution and None or, after a ConvergenceError, its best solution and the stop reason."""
    try:
        return solver(*arguments, **options), None
    except ConvergenceError as error:
        return error.solution, format_stop_reason(error)


def choose_tolerance(
    epsilon: float | None, get_max_rewards: Callable[[], Float64Array], discount: float
) -> float | None:
    """Return `epsilon` / 2, or by default that of a direct solve: 1e-11 of the largest possible value, at most 1e-7."""
    if epsilon is not None:
        return epsilon / 2 or TINY
    magnitudes = np.abs(get_max_rewards())
    nonzero_count = np.count_nonzero(magnitudes)
    if discount == 1 or not nonzero_count:
        return None
    magnitudes.sort()
    median = magnitudes.item(len(magnitudes) - (int(nonzero_count) + 1) // 2)
    reward_scale = min(magnitudes.item(-1), _MAX_REWARD_TO_MEDIAN * median)
    return min(reward_scale * min(1e-11 / (1 - discount), 1e-8), 1e-7) or None


def read_iteration_limit(max_iter: int | None) -> int | None:
    """Return `max_iter` if the caller set it to a finite number, and otherwise None."""
    return None if max_iter is None or isinstance(max_iter, Default) or max_iter == np.inf else int(max_iter)


def warn_iteration_limit(limit: int) -> None:
    message = f"max_iter={limit} ended the solve before it converged. Leave it out to get the true values."
    warn_caller(message, ConvergenceWarning)
