"""Error bounds per step and state from backward induction in interval arithmetic.

The rounding error of a large value then affects only the states that can reach it.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from sparsemdp.model import MDP
from sparsemdp.model.policies import resolve_policy
from sparsemdp.operators.bellman import BellmanOperator, negate_if_minimizing
from sparsemdp.runtime.arrays import Float64Array, Int32Array
from sparsemdp.runtime.floats import EPS, TINY
from sparsemdp.runtime.threads import count_threads


def compute_interval_bounds(
    models: Sequence[MDP], policy: Int32Array, terminal: Float64Array, discount: float, minimize: bool
) -> tuple[Float64Array, Float64Array]:
    """Return (steps + 1, S) tables that enclose both the optimum and the value of `policy`; NaN after an overflow."""

    @cache
    def create_operators(mdp: MDP) -> tuple[BellmanOperator, BellmanOperator]:
        operator = BellmanOperator.for_optimization(mdp, discount, minimize, count_threads())
        return operator, operator.with_rewards(np.abs(operator.rewards))

    def bound_q_values(mdp: MDP, values: Float64Array, direction: int) -> Float64Array:
        operator, magnitude_operator = create_operators(mdp)
        relative_error = (2 * operator.transitions.max_row_nnz + 8) * EPS
        errors = relative_error * magnitude_operator.compute_q_values(np.abs(values)) + TINY
        return operator.compute_q_values(values) + direction * errors

    lower, upper = np.empty((2, len(policy) + 1, len(terminal)))
    lower[-1] = upper[-1] = negate_if_minimizing(terminal, minimize)
    with np.errstate(over="ignore", invalid="ignore"):
        for step in reversed(range(len(policy))):
            mdp = models[step % len(models)]
            lower[step] = bound_q_values(mdp, lower[step + 1], -1)[resolve_policy(mdp, policy[step]).pairs]
            upper[step] = np.maximum.reduceat(bound_q_values(mdp, upper[step + 1], 1), mdp.csr.state_indptr[:-1])
    return (-upper, -lower) if minimize else (lower, upper)
