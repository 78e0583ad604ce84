"""The default method for factored models, at any discount up to 1.

The bounds depend on the span of TV − V, which a constant in V does not change. So no strategy solves for the constant:
V stays small, and with it the rounding error. No choice depends on a clock.
"""

import collections
import logging
import math
from collections.abc import Iterator

from sparsemdp._kernels.vectors import compute_linear_combination
from sparsemdp.linalg.solvers import MatrixFreeSolver
from sparsemdp.operators.factored.bellman import FactoredOperator, FactoredTransitions
from sparsemdp.runtime import arrays
from sparsemdp.runtime.floats import TINY
from sparsemdp.runtime.stagnation import StagnationMonitor
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.discounted.iterate import DiscountedIterate
from sparsemdp.solvers.factored.evaluation import PolicyEvaluator, center_values
from sparsemdp.solvers.factored.exogenous import ExogenousChain
from sparsemdp.solvers.factored.expansion import is_expansion_cheap

logger = logging.getLogger(__name__)

_DAMPING = 0.5  # The weight of TV in a step of the aperiodicity transform.


def run_factored_auto(iterate: DiscountedIterate) -> Iterator[None]:
    """Return only if the explicit form should take over."""
    operator, tuning = iterate.operator, get_tuning()
    assert isinstance(operator, FactoredOperator)
    model = operator.model
    cost_ratio = model.plan.cost / model.policy_plan.cost if operator.transitions is model else 1.0
    yield
    exogenous = ExogenousChain(model.data, operator.discount, iterate.control)
    if cost_ratio < tuning.factored_krylov_backup_cost_ratio:
        step_count = round(2 * cost_ratio) if cost_ratio >= tuning.factored_min_backup_cost_ratio else 0
        logger.info("Modified policy iteration of order %d: backup cost ratio %.3g", step_count, cost_ratio)
        yield from _run_modified_policy_iteration(iterate, exogenous, step_count)
    logger.info("Policy iteration with BiCGSTAB: backup cost ratio %.3g, span %.3g", cost_ratio, iterate.stats.span)
    evaluator = PolicyEvaluator(iterate, model, exogenous)
    local_model = model if cost_ratio >= tuning.factored_krylov_backup_cost_ratio else None
    yield from _run_inexact_policy_iteration(iterate, evaluator, local_model)
    if is_expansion_cheap(model.data):
        return
    if operator.discount < 1:
        yield from _run_exact_policy_iteration(iterate, evaluator)
    else:
        logger.info("Relative value iteration with the aperiodicity transform, from a span of %.3g", iterate.stats.span)
        monitor = StagnationMonitor(0.99)
        while monitor.stalled_iteration_count < tuning.factored_max_stalled_backups:
            _apply_damped_backup(iterate)
            yield
            monitor.update(iterate.stats.span)


def _run_modified_policy_iteration(
    iterate: DiscountedIterate, exogenous: ExogenousChain, step_count: int
) -> Iterator[None]:
    """Follow each improvement by `step_count` policy backups, while the span contracts fast."""
    operator, tuning = iterate.operator, get_tuning()
    window, n_states = tuning.factored_rate_window_steps, len(iterate.policy_pairs)
    initial_span, backup_count, max_rate = iterate.stats.span, 0, tuning.factored_initial_max_contraction_rate
    spans = collections.deque([math.inf], maxlen=window + 1)  # One per backup of either kind.
    while iterate.stats.span < max_rate**window * spans[0]:
        stats = iterate.stats
        # A policy backup helps little while the policy changes, so it must then be much cheaper than a full one.
        # At first, no state may switch because the rewards of an action have not yet propagated to it.
        has_propagated = stats.span <= tuning.factored_stable_span_ratio * initial_span
        is_stable = has_propagated and stats.n_switched <= tuning.factored_stable_switch_fraction * n_states
        count = step_count if is_stable or step_count > tuning.factored_min_unstable_step_count else 0
        if count and len(spans) > window and stats.span:  # No more than the tolerance requires.
            log_rate = math.log(max(stats.span / spans[0], TINY)) / window
            remaining_ratio = min(max(iterate.compute_target_span() / stats.span, TINY), 1)
            count = min(count, math.ceil(math.log(remaining_ratio) / log_rate))
        if count or not exogenous.is_trivial:
            _apply_policy_backups(iterate, exogenous, count)
        else:
            iterate.advance()
            if stats.max_abs_value > 4 * (stats.max_value - stats.min_value):
                center_values(iterate.values, operator.threads)
        iterate.backup()
        logger.debug("%d policy backups: span %.3g, %d switches", count, iterate.stats.span, iterate.stats.n_switched)
        yield
        if is_stable and not iterate.stats.n_switched and iterate.stats.span > max_rate ** (count + 1) * stats.span:
            return  # Only a linear system remains.
        spans.extend([stats.span] * count + [iterate.stats.span])
        if (backup_count := backup_count + count + 1) >= 2 * window:
            max_rate = tuning.factored_max_contraction_rate


def _apply_policy_backups(iterate: DiscountedIterate, exogenous: ExogenousChain, step_count: int) -> None:
    """Add to V the first terms of the Neumann series of the residual, and the exogenous part of the others."""
    operator, previous = iterate.operator, None
    chain = operator.transitions.select_policy(iterate.policy_pairs, operator.threads)
    residual = correction = iterate.extract_residual()
    center_values(residual, operator.threads)
    buffers = [arrays.allocate_float64(len(residual)) for _ in range(min(step_count, 2))]
    for step in range(step_count):
        chain.compute_q_values(residual, operator.discount, correction, buffers[step % 2], operator.threads)
        previous, correction = correction, buffers[step % 2]
    iterate.add_correction(correction)
    if not exogenous.is_trivial:
        last_term = exogenous.compute_means(correction) - (0 if previous is None else exogenous.compute_means(previous))
        exogenous.add_later_steps(iterate.values, last_term)
        center_values(iterate.values, operator.threads)


def _apply_damped_backup(iterate: DiscountedIterate) -> None:
    values, threads = iterate.values, iterate.operator.threads
    compute_linear_combination(values, threads, 1 - _DAMPING, values, _DAMPING, iterate.backed_up)
    center_values(values, threads)
    iterate.backup()


def _improve_locally(iterate: DiscountedIterate, model: FactoredTransitions) -> bool:
    """Improve the policy among nearby actions. Return False if a full backup should follow instead of an evaluation."""
    operator = iterate.operator
    stats = model.backup_locally(
        operator.discount, iterate.values, iterate.backed_up, iterate.policy_pairs, operator.threads
    )
    if stats is None:
        return False
    iterate.stats = stats
    return stats.span > iterate.compute_target_span()


def _run_inexact_policy_iteration(
    iterate: DiscountedIterate, evaluator: PolicyEvaluator, local_model: FactoredTransitions | None
) -> Iterator[None]:
    """Run while the evaluations converge and the span falls.

    With `local_model`, local improvements precede each full one, which alone is certified.
    """
    tuning, monitor, failure_count = get_tuning(), StagnationMonitor(0.5), 0
    while (
        failure_count < tuning.factored_max_krylov_failures
        and monitor.stalled_iteration_count < tuning.factored_max_stalled_iterations
    ):
        is_converged = evaluator.evaluate_policy()
        for _ in range(tuning.factored_max_local_improvements):
            if not (is_converged and local_model and _improve_locally(iterate, local_model)):
                break
            is_converged = evaluator.evaluate_policy()
        iterate.backup()
        logger.debug("Full backup: span %.3g", iterate.stats.span)
        yield
        monitor.update(iterate.stats.span)
        if not is_converged:
            failure_count += 1
            for _ in range(tuning.factored_rate_window_steps):  # The next policy may be easier.
                _apply_damped_backup(iterate)
                yield


def _run_exact_policy_iteration(iterate: DiscountedIterate, evaluator: PolicyEvaluator) -> Iterator[None]:
    """Evaluate each policy accurately, on its stored matrix if that fits. Exact iterations cannot cycle."""
    operator, control, fallback_solver = iterate.operator, iterate.control, None
    evaluator.store_policies()
    while True:
        if iterate.stats.max_abs_residual:
            rtol = iterate.compute_final_rtol()
            if evaluator.is_stored:
                evaluator.evaluate_policy(rtol)
            else:
                center_values(residual := iterate.extract_residual(), operator.threads)
                fallback_solver = fallback_solver or MatrixFreeSolver(operator.transitions, operator.discount, control)
                iterate.add_correction(fallback_solver.solve(iterate.policy_pairs, residual, rtol))
                center_values(iterate.values, operator.threads)
            iterate.backup()
        yield
