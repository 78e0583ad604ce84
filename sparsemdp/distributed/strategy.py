"""The default method across ranks. It selects from the serial strategies by collective measurements only."""

import logging
from collections.abc import Iterator

from sparsemdp.graph.sampling import has_high_expansion, sample_structure
from sparsemdp.runtime.stagnation import StagnationMonitor
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.discounted.float32_iteration import run_float32_modified_policy_iteration
from sparsemdp.solvers.discounted.inexact import attach_adaptive_solver, run_inexact_policy_iteration
from sparsemdp.solvers.discounted.iterate import DiscountedIterate
from sparsemdp.solvers.discounted.sweeps import Sweeper

logger = logging.getLogger(__name__)


def run_distributed_auto(iterate: DiscountedIterate) -> Iterator[None]:
    operator, communicator, tuning = iterate.operator, iterate.operator.communicator, get_tuning()
    yield
    may_mix_fast = communicator.has_wide_halo or has_high_expansion(operator.csr, iterate.policy_pairs)
    uses_float32 = operator.discount <= tuning.distributed_float32_max_discount or communicator.allreduce_max(
        may_mix_fast
    )
    if uses_float32:
        logger.info("Float32 modified policy iteration: a low discount, a wide halo or high expansion")
        yield from run_float32_modified_policy_iteration(iterate, tuning.max_rate_against_krylov)
    solver, sweeper = attach_adaptive_solver(iterate), Sweeper(iterate)
    expensive_rank_count, n_pairs = communicator.allreduce_sum(not sweeper.is_cheap, operator.csr.n_pairs)
    has_cheap_sweeps = not expensive_rank_count and n_pairs > operator.n_global_states
    max_magnitude = iterate.stats.max_abs_value + iterate.stats.max_abs_residual / (1 - operator.discount)
    if has_cheap_sweeps and iterate.is_cold_start and not uses_float32:
        logger.info("Gauss-Seidel sweeps first: they are cheap on every rank")
        _run_initial_sweeps(iterate, sweeper)
        yield
    iterations = run_inexact_policy_iteration(iterate, solver, sweeper, has_cheap_sweeps=has_cheap_sweeps)
    yield from _safeguard_with_value_iteration(iterations, iterate, max_magnitude)


def _run_initial_sweeps(iterate: DiscountedIterate, sweeper: Sweeper) -> None:
    communicator = iterate.operator.communicator
    if sweeper.has_poor_locality:
        sweeper.try_topological_order()
    is_policy_triangular = sample_structure(iterate.operator.csr, iterate.policy_pairs).is_nearly_triangular
    cyclic_model_count, cyclic_policy_count = communicator.allreduce_sum(
        not sweeper.is_triangular, not is_policy_triangular
    )
    if cyclic_model_count and not cyclic_policy_count and not communicator.has_wide_halo:
        iterate.apply_newton_step(0)  # Nearly a triangular solve.
    else:
        sweeper.initialize_to_lower_bound()
    sweeper.sweep()
    iterate.backup()


def _safeguard_with_value_iteration(
    iterations: Iterator[None], iterate: DiscountedIterate, max_magnitude: float
) -> Iterator[None]:
    """No evaluation is exact across ranks, so each stall inserts one more backup, which always contracts.

    No optimal value exceeds `max_magnitude`.
    """
    tuning = get_tuning()
    monitor, stall_count = StagnationMonitor(tuning.distributed_stall_reduction), 0
    for _ in iterations:
        monitor.update(iterate.stats.span)
        has_diverged = iterate.stats.max_abs_value > 2 * max_magnitude
        if has_diverged:
            iterate.values.clip(-max_magnitude, max_magnitude, out=iterate.values)
            iterate.backup()
        yield
        if has_diverged or monitor.stalled_iteration_count == tuning.distributed_max_stalled_iterations:
            monitor.stalled_iteration_count = 0
            stall_count += 1
            for _ in range(stall_count):
                iterate.advance()
                iterate.backup()
                yield
