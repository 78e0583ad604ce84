"""A safeguard against policy iteration that cycles on rounding error, which happens at discounts very near 1.

An evaluation multiplies the rounding error of its residual by up to 1 / (1 − γ). If that error decides a tie, the new
action may close a cycle that multiplies it again, so the values collapse and recover repeatedly. The safeguard computes
residuals in double-double arithmetic, and keeps each action unless another is better by more than rounding error.
"""

import logging

import numpy as np

from sparsemdp.bounds.discounted import bound_backup_error
from sparsemdp.model.policies import Policy
from sparsemdp.runtime.arrays import Int64Array
from sparsemdp.runtime.stagnation import StagnationMonitor
from sparsemdp.runtime.tuning import get_tuning
lazy from sparsemdp.solvers.discounted.iterate import DiscountedIterate

logger = logging.getLogger(__name__)


class RoundingSafeguard:
    def __init__(self, discount: float) -> None:
        schedule = get_tuning().safeguard_schedule
        self._max_stalled_iterations = next(count for horizon, count in schedule if horizon * (1 - discount) < 1)
        self._monitor = StagnationMonitor(0.5)
        self._policy_pairs: Int64Array | None = None  # As last evaluated. None until the safeguard starts.
        self._is_origin_new = False
        self._noisy_sweep_count = 0

    def update(self, span: float) -> bool:
        """Record the span of an iteration, and return whether the safeguard applies from now on."""
        self._monitor.update(span)
        return self._policy_pairs is not None or self._monitor.stalled_iteration_count >= self._max_stalled_iterations

    def shift_origin(self) -> None:
        """The rounding error of the new origin would decide ties, so the next evaluation keeps the whole policy."""
        self._is_origin_new, self._monitor = True, StagnationMonitor(0.5)

    def evaluate_policy(self, iterate: DiscountedIterate, rtol: float) -> None:
        """Undo the switches of the greedy policy that gain too little, and evaluate the result."""
        operator, policy_pairs = iterate.operator, iterate.policy_pairs
        if self._policy_pairs is None:
            logger.info("Rounding safeguard: discount 1 - %.3g", 1 - operator.discount)
        elif self._is_origin_new:
            policy_pairs[:] = self._policy_pairs
        else:
            q_values = operator.restrict_to_policy(Policy(self._policy_pairs)).compute_q_values(iterate.values)
            min_improvement = max(_bound_q_error(iterate), iterate.compute_target_span() / 4)
            is_tied = iterate.backed_up[: len(policy_pairs)] - q_values <= min_improvement
            np.copyto(policy_pairs, self._policy_pairs, where=is_tied)
        self._policy_pairs, self._is_origin_new = policy_pairs.copy(), False
        if operator.transitions.csr is None:  # Matrix-free transitions may have no higher precision.
            iterate.backup_policy()
            residual = iterate.extract_residual()
        else:
            chain = operator.restrict_to_policy(Policy(policy_pairs))
            residual = chain.compute_advantages(iterate.values[: len(policy_pairs)])
        iterate.add_correction(iterate.linear_solver.solve(policy_pairs, residual, rtol))

    def request_sweep(self, iterate: DiscountedIterate) -> bool:
        """Return whether a sweep may follow this evaluation.

        After a sweep has raised the values of a cycle, staying in it is tied with leaving it, and may lose a horizon's
        rounding error. Once that explains the span, phases of doubling length alternate with and without sweeps.
        """
        if self._policy_pairs is None or iterate.stats.span * (1 - iterate.operator.discount) > _bound_q_error(iterate):
            return True
        self._noisy_sweep_count += 1
        return (self._noisy_sweep_count // 4).bit_length() % 2 == 0


def _bound_q_error(iterate: DiscountedIterate) -> float:
    return bound_backup_error(iterate.operator.transitions.max_row_nnz, iterate.stats.max_abs_value, 0)
