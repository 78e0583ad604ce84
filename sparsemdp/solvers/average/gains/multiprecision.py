"""Multiprecision bounds on the gain of one end component.

If parts of a component exchange mass once in 1e30 steps, h is 1e30 times the rewards, and no float64 vector holds both
that and the differences within a part.
"""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from sparsemdp.bounds.average import compute_exact_advantage, compute_exact_rewards, round_outward
from sparsemdp.iteration.multiprecision import (
    CONVERSION_WORK,
    WorkBudget,
    WorkLimitError,
    create_decimal_row,
    read_entries,
    run_policy_iteration,
    solve_with_doubling_precision,
)
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.control import Control

_INITIAL_DIGITS = 120
_MAX_DIGITS = 12_000


class GainInterval(NamedTuple):
    """`policy_pairs` gains at least `lower`, and no policy more than `upper`."""

    lower: float
    upper: float
    policy_pairs: Int64Array
    bias: Float64Array


def generate_gain_intervals(
    operator: BellmanOperator, initial_pairs: Int64Array, control: Control
) -> Iterator[GainInterval]:
    """Yield bounds on the gain of a communicating model at doubling precision, until the work limit is exceeded."""
    with suppress(WorkLimitError):
        solver = _DecimalGainSolver(operator, initial_pairs, WorkBudget(control))
        yield from solve_with_doubling_precision(solver.bound_gain, _INITIAL_DIGITS, _MAX_DIGITS)


class _DecimalGainSolver:
    def __init__(self, operator: BellmanOperator, initial_pairs: Int64Array, budget: WorkBudget) -> None:
        self._budget, self._entries = budget, read_entries(operator.csr, budget)
        self._rewards = compute_exact_rewards(operator)
        self._first_pairs = operator.csr.state_indptr[:-1]
        self._pair_ranges = list(itertools.starmap(range, itertools.pairwise(operator.csr.state_indptr.tolist())))
        self._policy: list[int] = (initial_pairs - self._first_pairs).tolist()

    def bound_gain(self, digits: int) -> GainInterval:
        """Solve with a discount as close to 1 as `digits` allows, and certify the resulting relative values."""
        discount_complement = Decimal(10) ** -(digits // 3)
        rows_by_state = [
            [create_decimal_row(self._rewards[pair], self._entries[pair], discount_complement) for pair in pairs]
            for pairs in self._pair_ranges
        ]
        result = run_policy_iteration(
            rows_by_state, self._policy, lambda values: max(map(abs, values)) * discount_complement**2, self._budget
        )
        assert result is not None
        max_value = max(result[0])
        return self._certify_bias([value - max_value for value in result[0]])

    def _certify_bias(self, bias: list[Decimal]) -> GainInterval:
        exact_bias = list(map(Fraction, bias))
        advantages = []
        for state, pairs in enumerate(self._pair_ranges):
            for pair in pairs:
                successors = [(p, exact_bias[column]) for column, p in self._entries[pair]]
                advantages.append(compute_exact_advantage(self._rewards[pair], successors, exact_bias[state]))
                self._budget.charge_work(CONVERSION_WORK * len(successors))
        policy_pairs = self._first_pairs + self._policy
        lower, upper = round_outward(min(advantages[pair] for pair in policy_pairs), max(advantages))
        return GainInterval(lower, upper, policy_pairs, np.array(list(map(float, bias))))
