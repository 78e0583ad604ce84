"""Bounds on the values of a shortest-path subproblem, in decimals or in fractions.

The values for rewards raised by a margin are an upper bound if no advantage exceeds a quarter of that margin, and the
rounding error is below another quarter. Lowering the rewards gives a lower bound in the same way.
"""

import decimal
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from sparsemdp.linalg.multiprecision import Number, Row
from sparsemdp.runtime.floats import EPS, TINY


class PairData(NamedTuple):
    """A pair as the model stores it, with its transitions split by destination."""

    reward: float
    self_loops: list[float]  # Probabilities.
    internal: list[tuple[int, float]]  # State and probability.
    exits: list[tuple[float, float, float, float]]  # Probability; the successor's origin, correction and error bound.
    reward_remainder: float = 0.0  # The exact reward is within 4 ε |remainder| of reward + remainder.
    reward_error: float = 0.0  # A further bound on that distance.


class BoundingProblem:
    """The subproblem with exit values at their lower (`sign` -1) or upper (+1) bounds; exact if `digits` is None."""

    def __init__(self, pairs_by_state: list[list[PairData]], sign: int, digits: int | None) -> None:
        self.to_number: Callable[[float], Number] = Fraction if digits is None else decimal.Decimal
        self._sign, self._digits = sign, digits
        self._reward_scale = self.to_number(TINY)
        self._max_row_nnz = 0
        rows_by_state = [[self._create_row(pair) for pair in pairs] for pairs in pairs_by_state]
        self.margin = Fraction(0) if digits is None else self._reward_scale / 10 ** (digits // 2)
        shift = sign * self.margin
        self.rows_by_state = [[row._replace(reward=row.reward + shift) for row in rows] for rows in rows_by_state]

    def _create_row(self, pair: PairData) -> Row:
        """Eliminate the self-loops, and add the exit values to the reward."""
        to_number, probabilities = self.to_number, dict[int, Number]()
        for state, p in pair.internal:
            probabilities[state] = probabilities.get(state, 0) + to_number(p)
        exit_mass = sum((to_number(p) for p, *_ in pair.exits), to_number(0))
        outgoing_mass = exit_mass + sum(probabilities.values())
        remainder = to_number(pair.reward_remainder)
        reward_error = to_number(4 * EPS) * abs(remainder) + to_number(pair.reward_error)
        reward = to_number(pair.reward) + remainder + self._sign * reward_error
        reward = reward * (outgoing_mass + sum(map(to_number, pair.self_loops))) / outgoing_mass
        magnitude = abs(reward)
        for p, origin, correction, error_bound in pair.exits:
            terms = to_number(origin), to_number(correction), self._sign * to_number(error_bound)
            reward += to_number(p) / outgoing_mass * sum(terms)
            magnitude += sum(map(abs, terms))
        self._reward_scale = max(self._reward_scale, magnitude)
        self._max_row_nnz = max(self._max_row_nnz, len(pair.self_loops) + len(pair.internal) + len(pair.exits))
        return Row(reward, {state: p / outgoing_mass for state, p in probabilities.items()}, exit_mass / outgoing_mass)

    def has_sufficient_precision(self, values: Sequence[Number]) -> bool:
        """Return whether the rounding error of an advantage over `values` is at most a quarter of the margin."""
        if self._digits is None:
            return True
        magnitude = self._reward_scale + 2 * max(map(abs, values))
        return bool((8 * self._max_row_nnz + 16) * magnitude / 10 ** (self._digits - 1) <= self.margin / 4)

    def verify_bound(self, values: Sequence[Number], policy: Sequence[int]) -> bool:
        """Return whether `values` bound every proper policy from above (sign +1), or a proper `policy` from below."""
        states = zip(values, self.rows_by_state, policy, strict=True)
        if self._sign > 0:
            violations = (row.compute_q_value(values) - value for value, rows, _ in states for row in rows)
        else:
            violations = (value - rows[action].compute_q_value(values) for value, rows, action in states)
        return self.has_sufficient_precision(values) and max(violations) <= self.margin / 4


def round_interval(lower: Number, upper: Number, origin: float) -> tuple[float, float]:
    """Return a float64 midpoint and radius that enclose `lower` − `origin` and `upper` − `origin`."""
    lower, upper = Fraction(lower) - Fraction(origin), Fraction(upper) - Fraction(origin)
    try:
        midpoint = float((lower + upper) / 2)
        radius = max(upper - Fraction(midpoint), Fraction(midpoint) - lower)
        return midpoint, float(radius) * (1 + 2 * EPS) + EPS * TINY if radius else 0.0
    except OverflowError:
        return math.inf, math.inf
