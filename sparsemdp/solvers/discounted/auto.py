"""The default method, which selects strategies from a sample of the graph and the observed convergence.

Each strategy runs while it is effective, and leaves its values to the next. No choice depends on a clock.
"""

import logging
from collections.abc import Iterator

from sparsemdp.graph.sampling import has_high_expansion, has_long_paths, sample_structure
from sparsemdp.iteration.methods import run_policy_iteration
from sparsemdp.linalg.adaptive import AdaptiveLinearSolver
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.discounted.float32_iteration import run_float32_modified_policy_iteration, run_warmup_iterations
from sparsemdp.solvers.discounted.inexact import (
    apply_best_first_search,
    attach_adaptive_solver,
    run_inexact_policy_iteration,
)
from sparsemdp.solvers.discounted.iterate import DiscountedIterate
from sparsemdp.solvers.discounted.sweeps import Sweeper

logger = logging.getLogger(__name__)


def run_auto(iterate: DiscountedIterate) -> Iterator[None]:
    transitions = iterate.operator.transitions
    if transitions.csr is None:
        logger.info("Policy iteration with unpreconditioned Krylov steps: the model is matrix-free")
        yield from run_policy_iteration(iterate, "iterative")
    elif transitions.n_states <= get_tuning().exact_policy_iteration_max_states:
        logger.info("Policy iteration with GTH elimination: %d states", transitions.n_states)
        yield from run_policy_iteration(iterate, "gth")
    else:
        yield
        solver, sweeper = attach_adaptive_solver(iterate), Sweeper(iterate)
        is_expander = not sweeper.is_triangular and has_high_expansion(transitions.csr, iterate.policy_pairs)
        has_cheap_sweeps = sweeper.is_cheap and not is_expander
        if not iterate.is_resumed:
            yield from _run_first_strategy(iterate, solver, sweeper, is_expander, has_cheap_sweeps)
        yield from run_inexact_policy_iteration(iterate, solver, sweeper, has_cheap_sweeps=has_cheap_sweeps)


def _run_first_strategy(
    iterate: DiscountedIterate,
    solver: AdaptiveLinearSolver,
    sweeper: Sweeper,
    is_expander: bool,
    has_cheap_sweeps: bool,
) -> Iterator[None]:
    """Solve an easy model outright, or else find a good initial policy."""
    csr, discount, tuning = iterate.operator.csr, iterate.operator.discount, get_tuning()
    can_start_with_sweeps = has_cheap_sweeps and iterate.is_cold_start
    if can_start_with_sweeps and sweeper.has_poor_locality:
        sweeper.try_topological_order()
    is_scattered = is_expander or sweeper.has_poor_locality
    krylov_rate = tuning.max_rate_against_scattered_krylov if is_scattered else tuning.max_rate_against_krylov
    sweep_rate = krylov_rate if sweeper.has_poor_locality else tuning.max_rate_against_sweeps

    if tuning.use_triangular_start and (
        (has_cheap_sweeps and sweeper.is_triangular)
        or (can_start_with_sweeps and sample_structure(csr, iterate.policy_pairs).is_nearly_triangular)
    ):
        logger.info("One triangular pass: the %s has few back edges", "model" if sweeper.is_triangular else "policy")
        _run_triangular_pass(iterate, sweeper)
        yield
    elif not can_start_with_sweeps or discount < sweep_rate:
        if tuning.use_float32_iteration:
            logger.info(
                "Float32 modified policy iteration: discount %g, high expansion %s, cheap sweeps %s",
                discount,
                is_expander,
                has_cheap_sweeps,
            )
            max_rate = krylov_rate if is_expander or discount < krylov_rate else tuning.max_rate_against_sweeps
            yield from run_float32_modified_policy_iteration(iterate, max_rate)
    elif tuning.use_warmup_iterations and sweeper.has_poor_locality and not has_long_paths(csr):
        logger.info("Float32 modified policy iteration with a warm-up: no locality, and a small diameter")
        yield from run_warmup_iterations(iterate)
        yield from run_float32_modified_policy_iteration(iterate, krylov_rate)
    elif tuning.use_initial_sweeps:
        logger.info("Gauss-Seidel sweeps from a lower bound: %.3g entries per sweep", sweeper.work)
        _run_initial_sweeps(iterate, solver, sweeper)
        yield


def _run_triangular_pass(iterate: DiscountedIterate, sweeper: Sweeper) -> None:
    if not sweeper.is_triangular:
        iterate.apply_newton_step(0)
    elif iterate.is_cold_start:
        sweeper.initialize_to_lower_bound()
    sweeper.sweep()
    iterate.backup()


def _run_initial_sweeps(iterate: DiscountedIterate, solver: AdaptiveLinearSolver, sweeper: Sweeper) -> None:
    """Propagate the rewards to all states, so that the first policy heads for them."""
    n_states, tuning = len(iterate.policy_pairs), get_tuning()
    sweeper.initialize_to_lower_bound()
    n_switched = sweeper.sweep()
    if n_switched > tuning.repeat_sweep_min_switch_fraction * n_states:
        needs_search = sweeper.has_poor_locality and sweeper.can_search  # Sweeps in a random order propagate slowly.
        if not needs_search:
            previous_count, n_switched = n_switched, sweeper.sweep()
            min_count = tuning.continue_sweep_min_switch_fraction * n_states
            while min_count < n_switched < tuning.continue_sweep_max_switch_ratio * previous_count:
                previous_count, n_switched = n_switched, sweeper.sweep()
            needs_search = (
                n_switched > tuning.best_first_min_switch_fraction * n_states
                and sweeper.work < tuning.best_first_max_sweep_work_per_state * n_states
                and sweeper.needs_search
            )
        if needs_search:
            apply_best_first_search(iterate, solver, sweeper)
    iterate.backup()
