"""The public functions that do not expand a large factored model.

Each takes the arguments of the function of the same name, and returns None if they require a stored matrix.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from sparsemdp.adapters.arguments import create_label_view, resolve_actions, resolve_actions_by_step
from sparsemdp.errors import ConvergenceError
from sparsemdp.model.arguments import (
    resolve_steps,
    validate_discount,
    validate_state_vector,
    validate_tolerance,
    validate_vector,
)
from sparsemdp.model.factored.explicit_forms import compute_pair_mask
from sparsemdp.model.factored.mdp import FactoredMDP
from sparsemdp.model.mdp import MDP
from sparsemdp.operators.bellman import negate_if_minimizing
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.control import Control, Interrupted, create_stop_error
from sparsemdp.runtime.threads import count_threads
from sparsemdp.solution import Solution
from sparsemdp.solvers import average
from sparsemdp.solvers.average.solution import AverageSolution
from sparsemdp.solvers.cumulative import check_method
from sparsemdp.solvers.discounted.solve import METHODS
from sparsemdp.solvers.factored import one_step
from sparsemdp.solvers.factored.average import solve_factored_average
from sparsemdp.solvers.factored.discounted import (
    FactoredResult,
    evaluate_factored_discounted,
    solve_factored_discounted,
)
from sparsemdp.solvers.factored.horizon import solve_factored_horizon
from sparsemdp.solvers.horizon.arguments import resolve_terminal_values, validate_steps
from sparsemdp.solvers.horizon.solution import HorizonSolution


def solve(
    mdp: FactoredMDP,
    *,
    discount: float,
    tol: float | None,
    method: str,
    minimize: bool,
    initial: Any,
    initial_policy: Any,
    **limits: Any,
) -> Solution | None:
    control = Control(**limits)
    discount, tol = validate_discount(discount), validate_tolerance(tol)
    check_method(method, METHODS)
    initial_actions = None if initial_policy is None else resolve_actions(mdp, initial_policy, "initial_policy")
    if discount == 1 or (initial_actions is None and initial_policy is not None):
        return None
    with control:
        result = solve_factored_discounted(
            mdp,
            discount,
            control,
            method=method,
            tol=tol,
            minimize=minimize,
            initial_values=_read_vector(mdp, initial, "initial"),
            initial_actions=initial_actions,
        )
    return _create_solution(mdp, result, method, discount, minimize, control)


def evaluate(
    mdp: FactoredMDP, policy: Any, *, discount: float, tol: float | None, method: str, initial: Any, **limits: Any
) -> Solution | None:
    control = Control(**limits)
    discount, tol = validate_discount(discount), validate_tolerance(tol)
    if discount == 1 or method not in ("auto", "iterative") or (actions := resolve_actions(mdp, policy)) is None:
        return None
    initial_values = _read_vector(mdp, initial, "initial")
    with control:
        result = evaluate_factored_discounted(mdp, actions, discount, control, tol=tol, initial_values=initial_values)
    return _create_solution(mdp, result._replace(actions=actions.copy()), "iterative", discount, False, control)


def solve_average(
    mdp: FactoredMDP, *, tol: float | None, minimize: bool, initial: Any, **limits: Any
) -> AverageSolution:
    estimate = initial._estimate_bias() if isinstance(initial, AverageSolution) else initial
    return _run_average(mdp, None, _read_vector(mdp, estimate, "initial"), tol, minimize, limits)


def evaluate_average(mdp: FactoredMDP, policy: Any, *, tol: float | None, **limits: Any) -> AverageSolution | None:
    actions = resolve_actions(mdp, policy)
    return None if actions is None else _run_average(mdp, actions, None, tol, False, limits)


def evaluate_horizon(
    mdp: FactoredMDP | Sequence[FactoredMDP], policy: Any, steps: int | None, **options: Any
) -> HorizonSolution | None:
    models = [mdp] if isinstance(mdp, FactoredMDP) else mdp
    if (actions := resolve_actions_by_step(models, policy)) is not None:
        steps = getattr(policy, "steps", len(actions)) if steps is None else steps
        if len(actions) < validate_steps(steps):
            raise ValueError(f"policy has actions for {len(actions)} steps, expected at least steps={steps}.")
    elif (actions := resolve_actions(models[0], policy)) is None:
        return None
    else:
        for index, model in enumerate(models[1:], 1):
            resolve_actions(model, actions, f"policy (in mdp[{index}])")
        actions = actions[None]
    return solve_horizon(mdp, steps, actions=actions, minimize=False, **options)


def solve_horizon(
    mdp: FactoredMDP | Sequence[FactoredMDP],
    steps: int | None,
    *,
    discount: float,
    terminal: Any,
    keep: str,
    minimize: bool,
    actions: Int64Array | None = None,
    **limits: Any,
) -> HorizonSolution:
    """With `actions`, which has one row per step of a period, evaluate that policy."""
    models = [mdp] if isinstance(mdp, FactoredMDP) else mdp
    control, discount, view = Control(**limits), validate_discount(discount), create_label_view(models[0])
    if steps is None and not isinstance(mdp, FactoredMDP):
        steps = len(mdp)
    steps, terminal = validate_steps(resolve_steps(view, steps)), resolve_terminal_values(view, terminal)
    with control:
        values, policy, accuracy, failure = solve_factored_horizon(
            models, steps, discount, terminal, control, minimize=minimize, keep=keep, actions=actions
        )
    solution = HorizonSolution(
        *(values, policy, accuracy.bound, control.iterations, control.history, cast(MDP, models[0])),
        *(steps, discount, minimize, accuracy, None),
        _is_evaluation=actions is not None,
    )
    if failure:
        raise create_stop_error(failure, solution)
    return solution


def bellman(mdp: FactoredMDP, values: Any, policy: Any, *, discount: float, minimize: bool) -> Float64Array | None:
    if (operand := _read_finite_operand(mdp, values)) is None:
        return None
    discount, threads = validate_discount(discount), count_threads()
    if policy is None:
        return one_step.compute_factored_backup(mdp, operand, discount, threads, minimize=minimize)[0]
    if (actions := resolve_actions(mdp, policy)) is None:
        return None
    return one_step.compute_factored_policy_backup(mdp, operand, actions, discount, threads)


def greedy(mdp: FactoredMDP, values: Any, *, discount: float, minimize: bool) -> Int64Array | None:
    if (operand := _read_finite_operand(mdp, values)) is None:
        return None
    discount = validate_discount(discount)
    return one_step.compute_factored_backup(mdp, operand, discount, count_threads(), minimize=minimize)[1]


def q_values(mdp: FactoredMDP, values: Any, *, discount: float) -> Float64Array | None:
    if (operand := _read_finite_operand(mdp, values)) is None:
        return None
    table = one_step.compute_factored_q_values(mdp, operand, validate_discount(discount), count_threads())
    return table.ravel() if table.size == mdp.n_pairs else table[compute_pair_mask(mdp)]


def state_values(mdp: FactoredMDP, q: Any, policy: Any, *, minimize: bool) -> Float64Array | None:
    pair_values = validate_vector(q, mdp.n_pairs, "q", "pairs", finite=False)
    actions = None if policy is None else resolve_actions(mdp, policy)
    if not np.isfinite(pair_values).all() or (actions is None and policy is not None):
        return None
    mask = compute_pair_mask(mdp)
    if actions is not None:
        return pair_values[np.searchsorted(np.flatnonzero(mask), np.arange(0, mask.size, mdp.n_actions) + actions)]
    pair_counts = mask.sum(axis=1)
    return (np.minimum if minimize else np.maximum).reduceat(pair_values, np.cumsum(pair_counts) - pair_counts)


def bellman_q(mdp: FactoredMDP, q: Any, policy: Any, *, discount: float, minimize: bool) -> Float64Array | None:
    values = state_values(mdp, q, policy, minimize=minimize)
    return None if values is None else q_values(mdp, values, discount=discount)


def _read_vector(mdp: FactoredMDP, values: Any, name: str) -> Float64Array | None:
    return None if values is None else validate_state_vector(create_label_view(mdp), values, name)


def _read_finite_operand(mdp: FactoredMDP, values: Any) -> Float64Array | None:
    vector = validate_state_vector(create_label_view(mdp), values, "values", finite=False)
    return vector if np.isfinite(vector).all() else None


def _create_solution(
    mdp: FactoredMDP, result: FactoredResult, method: str, discount: float, minimize: bool, control: Control
) -> Solution:
    values, actions, error_bound, failure = result
    solution = Solution(
        values, actions, error_bound, control.iterations, method, control.history, cast(MDP, mdp), discount, minimize
    )
    if failure:
        latest = None if control.latest is None else negate_if_minimizing(control.latest, minimize)
        raise create_stop_error(failure, solution, latest)
    return solution


def _run_average(
    mdp: FactoredMDP,
    actions: Int64Array | None,
    initial_bias: Float64Array | None,
    tol: float | None,
    minimize: bool,
    limits: dict[str, Any],
) -> AverageSolution:
    control, tol = Control(**limits), validate_tolerance(tol)
    with control:
        result = solve_factored_average(
            mdp, control, tol=tol, minimize=minimize, actions=actions, initial_values=initial_bias
        )
    if isinstance(result, MDP):
        options: dict[str, Any] = _get_remaining_limits(limits, control) | {"tol": tol}
        try:
            if actions is None:
                solution = average.solve_average(result, minimize=minimize, initial=initial_bias, **options)
            else:
                solution = average.evaluate_average(result, actions, **options)
        except (ConvergenceError, Interrupted) as error:
            error.solution = _prepend_history(error.solution, control)
            raise
        return _prepend_history(solution, control)
    solution = AverageSolution(
        np.full(mdp.n_states, result.gain),
        result.actions,
        result.error_bound,
        control.iterations,
        control.history,
        cast(MDP, mdp),
        minimize,
        _initial_bias=negate_if_minimizing(result.relative_values, minimize),
        _threads=limits["threads"],
        _is_evaluation=actions is not None,
    )
    if result.failure:
        raise create_stop_error(result.failure, solution)
    return solution


def _prepend_history(solution: AverageSolution, control: Control) -> AverageSolution:
    history = np.concatenate([control.history, solution.history])
    return dataclasses.replace(solution, iterations=control.iterations + solution.iterations, history=history)


def _get_remaining_limits(limits: dict[str, Any], control: Control) -> dict[str, Any]:
    """Return the options of a second call that continues the iteration count and the clock of `control`."""
    remaining, iteration_count, seconds = dict(limits), control.iterations, control.elapsed_seconds
    if limits["time_limit"] is not None:
        remaining["time_limit"] = max(control.remaining_seconds, 0)
    if limits["max_iterations"] is not None:
        remaining["max_iterations"] -= iteration_count
    if (callback := limits["callback"]) is not None:
        remaining["callback"] = lambda iteration, bound, elapsed: callback(
            iteration_count + iteration, bound, seconds + elapsed
        )
    return remaining
