"""GTH elimination in decimals of any precision, or in fractions."""

import decimal
import heapq
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

Number = Any  # A Decimal, in a context that the caller has set, or a Fraction; never both.


class Row(NamedTuple):
    """One row of x = reward + P·x. Its `probabilities`, keyed by state, and `exit_probability` sum to 1."""

    reward: Number
    probabilities: dict[int, Number]
    exit_probability: Number

    def compute_q_value(self, values: Sequence[Number]) -> Number:
        return sum((p * values[state] for state, p in self.probabilities.items()), self.reward)


class ImproperPolicyError(Exception):
    """The policy has a closed class that contains the state `args[0]`."""


def solve_gth(rows: Sequence[Row], charge_work: Callable[[float], None]) -> tuple[list[Number], list[Number]]:
    """Return a policy's values and its expected numbers of steps until exit.

    `charge_work` receives the work of each row, and may raise to abort the elimination.
    """
    upper_factor: list[Row] = []
    exit_times: list[Number] = []
    for state, (reward, probabilities, exit_probability) in enumerate(rows):
        entries, exit_time, work = dict(probabilities), 1, len(probabilities) + 8
        lower_columns = sorted(column for column in entries if column < state)
        while lower_columns:
            column = heapq.heappop(lower_columns)
            weight, pivot_row = entries.pop(column), upper_factor[column]
            reward += weight * pivot_row.reward
            exit_probability += weight * pivot_row.exit_probability
            exit_time += weight * exit_times[column]
            for successor, p in pivot_row.probabilities.items():
                if successor < state and successor not in entries:
                    heapq.heappush(lower_columns, successor)
                entries[successor] = entries.get(successor, 0) + weight * p
            work += len(pivot_row.probabilities) + 4
        entries.pop(state, None)
        if not (pivot := exit_probability + sum(entries.values())):
            raise ImproperPolicyError(state)
        scaled_entries = {column: p / pivot for column, p in entries.items()}
        upper_factor.append(Row(reward / pivot, scaled_entries, exit_probability / pivot))
        exit_times.append(exit_time / pivot)
        charge_work(work * estimate_operation_cost(upper_factor[-1].reward))
    values: list[Number] = [0] * len(rows)
    for state in reversed(range(len(rows))):
        values[state] = upper_factor[state].compute_q_value(values)
        exit_times[state] += sum(p * exit_times[column] for column, p in upper_factor[state].probabilities.items())
    return values, exit_times


def estimate_operation_cost(sample: Number) -> float:
    """Return the cost of arithmetic on numbers like `sample`, relative to short decimals."""
    if isinstance(sample, Fraction):
        return float(8 + (sample.denominator.bit_length() / 300) ** 1.7)
    return float(1 + (decimal.getcontext().prec / 150) ** 1.7)
