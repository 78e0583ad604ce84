"""Policy iteration in decimals of increasing precision, or in fractions, for events too rare for float64.

Nothing here proves a bound: each criterion builds its rows and certifies the resulting values.
"""

import decimal
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from decimal import Decimal
from fractions import Fraction

import numpy as np

from sparsemdp.linalg.multiprecision import Number, Row, estimate_operation_cost, solve_gth
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Int64Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.tuning import get_tuning

type Entries = list[tuple[int, float]]  # The columns and probabilities of one stored row.

CONVERSION_WORK = 40  # For converting one entry to a decimal.


class WorkLimitError(Exception):
    """`max_multiprecision_work` or the time limit was exceeded."""


class WorkBudget:
    """Counts work in multiplications of short decimals."""

    def __init__(self, control: Control) -> None:
        self._control, self._max_work = control, get_tuning().max_multiprecision_work
        self.work = 0.0

    def charge_work(self, work: float) -> None:
        self.work += work
        if self.work > self._max_work or self._control.is_timed_out():
            raise WorkLimitError


def read_entries(csr: GroupedCSR, budget: WorkBudget, pairs: Int64Array | None = None) -> list[Entries]:
    """Return the entries of `pairs`, by default all. The work is charged first, so that no large model is copied."""
    pairs = np.arange(csr.n_pairs) if pairs is None else pairs
    row_indices = pairs if csr.row_of_pair is None else csr.row_of_pair[pairs]
    starts, stops = csr.indptr[row_indices], csr.indptr[row_indices + 1]
    budget.charge_work(CONVERSION_WORK * int((stops - starts).sum()))
    return [
        list(zip(csr.indices[start:stop].tolist(), csr.data[start:stop].tolist(), strict=True))
        for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)
    ]


def create_decimal_row(reward: Fraction, entries: Entries, exit_probability: Decimal) -> Row:
    """Round to the current precision, and scale the probabilities to the sum 1 − `exit_probability`."""
    total = sum(Decimal(probability) for _, probability in entries) / (1 - exit_probability)
    probabilities: dict[int, Decimal] = {}
    for column, probability in entries:
        probabilities[column] = probabilities.get(column, 0) + Decimal(probability) / total
    return Row(Decimal(reward.numerator) / reward.denominator, probabilities, exit_probability)


def use_precision(digits: int) -> AbstractContextManager[decimal.Context]:
    """Return a context without exponent limits, which does not depend on the application's decimal settings."""
    context = decimal.Context(digits, decimal.ROUND_HALF_EVEN, decimal.MIN_EMIN, decimal.MAX_EMAX, traps=[])
    return decimal.localcontext(context)


def solve_with_doubling_precision[Result](
    solve: Callable[[int], Result], digits: int, max_digits: float = math.inf
) -> Iterator[Result]:
    """Yield `solve(digits)`, evaluated at that precision, and double `digits` each time."""
    while digits <= max_digits:
        with use_precision(digits):
            result = solve(digits)
        yield result
        digits *= 2


def run_policy_iteration(
    rows_by_state: Sequence[Sequence[Row]],
    policy: list[int],
    compute_threshold: Callable[[list[Number]], Number | None],
    budget: WorkBudget,
) -> tuple[list[Number], list[Number]] | None:
    """Optimise `policy`, which indexes each state's rows, and return its values and expected exit times.

    `compute_threshold` returns the smallest advantage that changes an action, or None to abort because the precision
    is too low for these values. If ImproperPolicyError is raised, `policy` is the last proper one.
    """
    candidate = policy.copy()
    sweep_work = sum(2 + len(row.probabilities) for rows in rows_by_state for row in rows)
    while True:
        policy_rows = [rows[action] for rows, action in zip(rows_by_state, candidate, strict=True)]
        values, exit_times = solve_gth(policy_rows, budget.charge_work)
        policy[:] = candidate
        if (threshold := compute_threshold(values)) is None:
            return None
        budget.charge_work(2 * estimate_operation_cost(values[0]) * sweep_work)
        if not _improve_policy(rows_by_state, values.copy(), candidate, threshold):
            return values, exit_times


def _improve_policy(
    rows_by_state: Sequence[Sequence[Row]], values: list[Number], policy: list[int], threshold: Number
) -> bool:
    """Run a symmetric Gauss-Seidel sweep on `values` and `policy`, and return whether an action changed."""
    has_changed = False
    for states in range(len(values)), reversed(range(len(values))):
        for state in states:
            for action, row in enumerate(rows_by_state[state]):
                if action == policy[state] and not has_changed:
                    continue
                if (q_value := row.compute_q_value(values)) > values[state] + threshold:
                    values[state], policy[state], has_changed = q_value, action, True
        if not has_changed:
            break
    return has_changed
