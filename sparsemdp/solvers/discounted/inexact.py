"""Inexact policy iteration with preconditioned Krylov evaluation, for chains that mix slowly."""

import itertools
import logging
from collections.abc import Iterator

from sparsemdp.linalg.adaptive import AdaptiveLinearSolver
from sparsemdp.operators.bellman import ResidualStats
from sparsemdp.runtime.stagnation import StagnationMonitor
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.discounted.iterate import DiscountedIterate
from sparsemdp.solvers.discounted.sweeps import Sweeper

logger = logging.getLogger(__name__)


def attach_adaptive_solver(iterate: DiscountedIterate) -> AdaptiveLinearSolver:
    if iterate.is_resumed and isinstance(iterate.linear_solver, AdaptiveLinearSolver):
        return iterate.linear_solver
    solver = AdaptiveLinearSolver(iterate.operator.csr, iterate.operator.discount, iterate.control)
    iterate.linear_solver = solver
    return solver


def run_inexact_policy_iteration(
    iterate: DiscountedIterate, solver: AdaptiveLinearSolver, sweeper: Sweeper, *, has_cheap_sweeps: bool
) -> Iterator[None]:
    """Alternate evaluation and improvement, with sweeps while they help and a search if propagation is slow."""
    operator, csr, tuning = iterate.operator, iterate.operator.csr, get_tuning()
    logger.info("Inexact policy iteration, from a residual span of %.3g", iterate.stats.span)
    propagation = _PropagationMonitor(iterate, sweeper)
    scheduler = _SweepScheduler(iterate.stats, is_sweeping=sweeper.has_proved_useful)
    backup_work = csr.n_entries + csr.n_pairs
    backup_cost_ratio = operator.communicator.allreduce_max(backup_work / (csr.n_states * (3 + csr.mean_row_nnz)))
    # Beside an expensive backup, a few more Krylov steps cost little.
    solver.min_matvec_count = min(2 + round(backup_cost_ratio / 4), 6)
    sweep_switches = 0
    for iteration in itertools.count(1):
        n_switched = iterate.stats.n_switched + (sweep_switches + 15) // 16  # A sweep's switches are often undone.
        rtol = iterate.compute_forcing_term(n_switched, scheduler.previous_span)
        rtol = min(rtol, tuning.forcing_term_horizon * (1 - operator.discount))
        iterate.evaluate_policy(rtol * 0.1**scheduler.stall_count)  # Inexact iterations can cycle; exact ones cannot.
        is_affordable = has_cheap_sweeps or sweeper.is_cost_amortized(solver.work + iteration * backup_work)
        sweep_switches = 0
        if is_affordable and n_switched and scheduler.should_sweep and iterate.request_sweep():
            # Sweeps in the policy's own order cannot reverse it, so after a failure they run by index again.
            is_by_index = scheduler.failure_count % 2 and not sweeper.has_poor_locality
            sweeper.set_order(None if is_by_index else solver.order or sweeper.order)
            sweep_switches = sweeper.sweep()
        iterate.backup()
        yield
        scheduler.update(iterate.stats)
        if propagation.is_slow(sweep_switches) and _restore_lower_bounds(iterate, solver, sweeper):
            sweep_switches = apply_best_first_search(iterate, solver, sweeper)
            iterate.backup()
            yield
            scheduler = _SweepScheduler(iterate.stats, is_sweeping=True)


def apply_best_first_search(iterate: DiscountedIterate, solver: AdaptiveLinearSolver, sweeper: Sweeper) -> int:
    """Evaluate the search's policy, sweep in its order, and return the number of switches."""
    if (order := sweeper.search_best_first()) is not None:
        solver.use_order(order)
    iterate.backup_policy()
    iterate.apply_newton_step(get_tuning().best_first_rtol)
    return sweeper.sweep()


def _restore_lower_bounds(iterate: DiscountedIterate, solver: AdaptiveLinearSolver, sweeper: Sweeper) -> bool:
    """Make the values lower bounds, if that loses little: a search would start from every overestimate."""
    if solver.is_nearly_direct:
        iterate.apply_newton_step(0)
        return True
    stats = iterate.stats
    max_loss = get_tuning().restart_max_value_loss * (stats.max_value - stats.min_value)
    if sweeper.search_count or stats.min_value - iterate.value_lower_bound > max_loss:
        return False
    sweeper.initialize_to_lower_bound()
    sweeper.sweep()
    return True


class _SweepScheduler:
    """Sweeps speed up propagation but can slow a moving threshold down, so poor iterations toggle them."""

    def __init__(self, stats: ResidualStats, *, is_sweeping: bool) -> None:
        self._stats, self._is_sweeping, self._tuning = stats, is_sweeping, get_tuning()
        self._monitor = StagnationMonitor(initial=stats.span)
        self._poor_iteration_count = 0
        self.previous_span = 0.0
        self.failure_count = 0  # Times that sweeps were switched off.

    @property
    def should_sweep(self) -> bool:
        is_slow = self._stats.span > self._tuning.fast_iteration_span_ratio * self.previous_span
        return self._is_sweeping and is_slow and self._tuning.use_intermediate_sweeps

    @property
    def stall_count(self) -> int:
        return self._monitor.stalled_iteration_count // self._tuning.forcing_term_stall_iterations

    def update(self, stats: ResidualStats) -> None:
        previous, ratio = self._stats, self._tuning.poor_iteration_ratio
        self._stats, self.previous_span = stats, previous.span
        self._monitor.update(stats.span)
        is_poor = stats.span > ratio * previous.span and stats.n_switched > ratio * previous.n_switched
        self._poor_iteration_count = self._poor_iteration_count + 1 if is_poor else 0
        if self._poor_iteration_count >= (self._tuning.max_poor_iterations_with_sweeps if self._is_sweeping else 1):
            self.failure_count += self._is_sweeping
            self._is_sweeping, self._poor_iteration_count = not self._is_sweeping, 0
            logger.debug("Intermediate sweeps %s", "on" if self._is_sweeping else "off")


class _PropagationMonitor:
    """Detects iterations in which values still jump, as they do when a reward first propagates to a state, or stall."""

    def __init__(self, iterate: DiscountedIterate, sweeper: Sweeper) -> None:
        self._iterate, self._sweeper, self._monitor = iterate, sweeper, StagnationMonitor(0.5)
        self._previous_span = iterate.stats.span
        self._propagating_count = self._slow_count = 0

    def is_slow(self, sweep_switches: int) -> bool:
        """Record an iteration, and return whether a best-first search would be faster."""
        stats, n_states, sweeper = self._iterate.stats, len(self._iterate.policy_pairs), self._sweeper
        tuning = get_tuning()
        is_poor = sweep_switches and stats.span > tuning.poor_iteration_ratio * self._previous_span
        self._slow_count = self._slow_count + 1 if is_poor else 0
        self._previous_span = stats.span
        if tuning.stall_search_min_horizon * (1 - self._iterate.operator.discount) < 1:
            self._monitor.update(stats.span)
        max_iterations = tuning.slow_propagation_iterations * 2**sweeper.search_count
        min_span = tuning.slow_propagation_min_span_ratio * (stats.max_value - stats.min_value)
        if self._monitor.stalled_iteration_count >= 2 * max_iterations and sweeper.can_search:
            self._monitor = StagnationMonitor(0.5)
            return True
        if sweep_switches**2 < n_states or stats.span < min_span:
            return self._slow_count >= 2 * max_iterations and sweeper.needs_search
        self._propagating_count += 1
        if self._propagating_count >= 2 * max_iterations:
            return sweeper.can_search
        is_widespread = sweep_switches > tuning.immediate_search_switch_fraction * n_states and not sweeper.search_count
        return (self._propagating_count >= max_iterations or is_widespread) and sweeper.needs_search
