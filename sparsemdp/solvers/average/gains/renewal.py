"""The gain of a closed class as a ratio of sums of one sign, which stay accurate however rarely it mixes.

By the renewal-reward theorem, the gain is the expected reward of a cycle through a reference state, divided by the
expected length of that cycle. docs/proofs.md derives the bounds.
"""

import math
from typing import NamedTuple

import numpy as np

from sparsemdp.bounds.average import bound_correction_error
from sparsemdp.bounds.shortest_path import Tolerance
from sparsemdp.errors import ModelError
from sparsemdp.graph import Graph
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.arrays import Float64Array, Int32Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.floats import EPS, ROUND_UP, TINY
from sparsemdp.solvers.average.gains.batch import ComponentBatch
from sparsemdp.solvers.average.total_reward import solve_total_reward
lazy from sparsemdp.solvers.average.gains.multiprecision import GainInterval

_ABSOLUTE_TOLERANCE = 1e-270
_RTOL_PER_STATE = 1024 * EPS  # The shortest-path solver attains this in float64, whatever the hitting times are.


class _Sums(NamedTuple):
    """Per state: the expected sum until the next visit to the reference state, and its error bound."""

    values: Float64Array
    errors: Float64Array


class RenewalSolution(NamedTuple):
    gains: Float64Array  # Per class.
    gain_errors: Float64Array
    bias: Float64Array  # Per state, relative to the reference state.
    bias_errors: Float64Array


class RenewalCycles:
    """Each component of `batch` must be a closed class. The methods raise ModelError if a sum overflows."""

    def __init__(self, batch: ComponentBatch, references: Int32Array, control: Control) -> None:
        self._batch, self._references, self._control = batch, references, control
        csr = batch.operator.csr
        self._graph, self._is_unresolved = Graph(csr), np.ones(csr.n_states, np.bool_)
        self._is_unresolved[references] = False
        self._tolerance = Tolerance(_ABSOLUTE_TOLERANCE, _RTOL_PER_STATE * int(batch.sizes.max()))
        self._lengths = self._compute_sums(batch.operator.with_rewards(np.ones(csr.n_states)))

    def evaluate(self, chain: BellmanOperator) -> RenewalSolution:
        """`chain` has the transitions of the batch, and any rewards."""
        batch, references, lengths = self._batch, self._references, self._lengths
        positive = self._compute_sums(chain.transform_rewards(lambda rewards: rewards * (chain.rewards > 0)))
        negative = self._compute_sums(chain.transform_rewards(lambda rewards: -rewards * (chain.rewards < 0)))
        sums = positive.values - negative.values
        errors = positive.errors + negative.errors + EPS * np.abs(sums)
        gains = sums[references] / lengths.values[references]
        errors += batch.broadcast_to_states(np.abs(gains)) * (lengths.errors + 2 * EPS * lengths.values)
        gain_errors = errors[references] / np.maximum(lengths.values - lengths.errors, 1)[references]
        gain_errors = gain_errors * ROUND_UP + TINY
        bias = sums - batch.broadcast_to_states(gains) * lengths.values
        errors += batch.broadcast_to_states(gain_errors) * (lengths.values + lengths.errors) + EPS * np.abs(bias)
        return RenewalSolution(gains, gain_errors, bias, errors * ROUND_UP)

    def _compute_sums(self, chain: BellmanOperator) -> _Sums:
        zeros, references = np.zeros(len(chain.rewards)), self._references
        values, errors = solve_total_reward(
            self._graph, chain, self._is_unresolved, zeros, self._tolerance, self._control
        )
        # One more step gives the sum over a cycle. Its terms are nonnegative, so its rounding error is relative.
        cycle_sums = chain.compute_q_values(np.maximum(values, 0))[references]
        cycle_errors = chain.with_rewards(zeros).compute_q_values(errors)[references]
        cycle_errors += bound_correction_error(chain.csr.max_row_nnz, cycle_sums + cycle_errors)
        values[references], errors[references] = cycle_sums, cycle_errors * ROUND_UP
        return _Sums(values, errors)


def bound_gain_by_renewal(batch: ComponentBatch, bias: Float64Array, control: Control) -> GainInterval | None:
    """Bound the gain of one end component. Return None if it has a choice of actions, or if a sum overflows."""
    csr = batch.operator.csr
    if csr.n_pairs > csr.n_states:
        return None
    policy_pairs = csr.state_indptr[:-1]
    try:
        solution = RenewalCycles(batch, batch.select_references(policy_pairs, bias), control).evaluate(batch.operator)
    except ModelError:
        return None
    gain, error = float(solution.gains[0]), float(solution.gain_errors[0])
    if not math.isfinite(gain + error):
        return None
    lower, upper = math.nextafter(gain - error, -math.inf), math.nextafter(gain + error, math.inf)
    return GainInterval(lower, upper, policy_pairs, solution.bias)
