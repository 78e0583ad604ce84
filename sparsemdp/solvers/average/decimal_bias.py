"""The bias in decimal arithmetic, for chains that mix too slowly for float64. docs/proofs.md derives the bound."""

from contextlib import suppress
from decimal import Decimal

import numpy as np

from sparsemdp.bounds.average import compute_exact_rewards
from sparsemdp.iteration.multiprecision import (
    CONVERSION_WORK,
    WorkBudget,
    WorkLimitError,
    create_decimal_row,
    read_entries,
    use_precision,
)
from sparsemdp.linalg.multiprecision import Row, solve_gth
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.floats import EPS, TINY

_INITIAL_DIGITS = 30
_RESULT_DIGITS = 30  # Relative to the smallest nonzero reward.
_GUARD_DIGITS = 16  # Cover _GUARDED_WORK operations, and the constant of the bound.
_GUARDED_WORK = 40_000_000
_MIN_WORK_PER_ENTRY = 9 * CONVERSION_WORK  # Charged in advance, so that a large chain is rejected at once.


def compute_decimal_bias(
    chain: BellmanOperator, references: Int64Array, control: Control
) -> tuple[Float64Array, Float64Array] | None:
    """Return the bias, infinite where it overflows, and its error bounds; or None if that exceeds the work limit."""
    with suppress(WorkLimitError):
        return _DecimalChain(chain, references, WorkBudget(control)).compute_bias()
    return None


class _DecimalChain:
    """A chain that terminates at one reference state of each closed class."""

    def __init__(self, chain: BellmanOperator, references: Int64Array, budget: WorkBudget) -> None:
        budget.charge_work(_MIN_WORK_PER_ENTRY * chain.csr.n_entries)
        self._budget, self._entries = budget, read_entries(chain.csr, budget)
        self._references, self._rewards = references.tolist(), compute_exact_rewards(chain)
        self._zeros = [Decimal(0)] * len(self._rewards)

    def compute_bias(self) -> tuple[Float64Array, Float64Array]:
        zeros = self._zeros
        with use_precision(_INITIAL_DIGITS) as context:
            magnitudes = [abs(Decimal(float(reward))) for reward in self._rewards if reward] or [Decimal(1)]
            max_hitting_time = 2 * max(self._solve_total_reward(self._create_rows(), zeros, zeros)[1])
            amplification = max(magnitudes) * max_hitting_time**3
            context.prec = (amplification / min(magnitudes)).adjusted() + 1 + _GUARD_DIGITS + _RESULT_DIGITS
            rows = self._create_rows()
            gains = self._compute_gains(rows, [row.reward for row in rows])
            excess_rewards = [row.reward - gain for row, gain in zip(rows, gains, strict=True)]
            relative_values, _ = self._solve_total_reward(rows, excess_rewards, zeros)
            means = self._compute_gains(rows, relative_values)
            bias = np.array([float(value - mean) for value, mean in zip(relative_values, means, strict=True)])
            error = 2 * float(amplification.scaleb(_GUARD_DIGITS - context.prec)) + TINY
        return bias, EPS * np.abs(bias) + error * max(self._budget.work / _GUARDED_WORK, 1)

    def _create_rows(self) -> list[Row]:
        return [create_decimal_row(*pair, Decimal(0)) for pair in zip(self._rewards, self._entries, strict=True)]

    def _compute_gains(self, rows: list[Row], rewards: list[Decimal]) -> list[Decimal]:
        """A class's gain is the reward of a cycle through its reference state divided by the cycle's length."""
        totals, hitting_times = self._solve_total_reward(rows, rewards, self._zeros)
        gains = self._zeros.copy()
        for state in self._references:
            # The hitting times count the terminal step.
            cycle_length = rows[state]._replace(reward=0).compute_q_value(hitting_times)
            gains[state] = rows[state]._replace(reward=rewards[state]).compute_q_value(totals) / cycle_length
        return self._solve_total_reward(rows, self._zeros, gains)[0]

    def _solve_total_reward(
        self, rows: list[Row], rewards: list[Decimal], terminal_values: list[Decimal]
    ) -> tuple[list[Decimal], list[Decimal]]:
        system = [row._replace(reward=reward) for row, reward in zip(rows, rewards, strict=True)]
        for state in self._references:
            system[state] = Row(terminal_values[state], {}, Decimal(1))
        return solve_gth(system, self._budget.charge_work)
