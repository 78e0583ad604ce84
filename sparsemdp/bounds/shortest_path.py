"""Per-state error bounds for a stochastic shortest path problem.

Let d be the advantage over V, or its absolute value for the policy's pairs. If W > d + P·W for every pair, then V* and
the policy's value lie within W of V. The kernels that verify this are in csrc/total/certificate.pxd.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparsemdp._kernels.error_bounds import clip_values, compute_max_errors
from sparsemdp.bounds.discounted import bound_advantage_error, compute_default_tolerance
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.reductions.shortest_path import SSPProblem, ValueEstimates
from sparsemdp.runtime.arrays import Float64Array, Mask
from sparsemdp.runtime.floats import EPS, TINY


class Tolerance(NamedTuple):
    """The error allowed in a state is `absolute` + `relative`·|V|."""

    absolute: float | None  # None for the default, which depends on the largest value.
    relative: float = 0.0
    n_checked_states: int | None = None  # If the tolerance applies only to a prefix of the states.

    def compute_absolute(self, max_abs_value: float) -> float:
        if self.absolute is not None:
            return self.absolute
        return compute_default_tolerance(max_abs_value, compute_min_tolerance(max_abs_value))

    def compute_allowed_errors(self, values: Float64Array, fraction: float = 1.0) -> Float64Array:
        """Return `fraction` of the error allowed in each state, assuming that `values` are exact."""
        errors = np.abs(values)
        absolute = self.compute_absolute(float(errors.max()))
        errors *= fraction * self.relative
        errors += fraction * absolute
        return errors

    def measure_errors(self, estimates: ValueEstimates) -> tuple[float, float]:
        """Return the largest error bound, and the largest ratio of an error bound to the error allowed."""
        values, error_bounds = self._select_checked_states(estimates)
        absolute = self.absolute
        if not absolute:
            max_error = float(error_bounds.max())
            if math.isinf(max_error):
                return math.inf, math.inf
            absolute = self.compute_absolute(max(values.max() - max_error, -values.min() - max_error, 0.0))
        return compute_max_errors(values, error_bounds, absolute, self.relative)

    def is_unattainable(self, estimates: ValueEstimates) -> bool:
        """Return whether the error bounds are at the resolution of float64, and some still exceed the tolerance."""
        values, error_bounds = self._select_checked_states(estimates)
        magnitudes = np.abs(values)
        is_unresolvable = (error_bounds <= 2 * EPS * magnitudes) & (error_bounds > self.compute_allowed_errors(values))
        return bool(is_unresolvable.any() and error_bounds.max() <= compute_min_tolerance(float(magnitudes.max())))

    def _select_checked_states(self, estimates: ValueEstimates) -> tuple[Float64Array, Float64Array]:
        return estimates.values[: self.n_checked_states], estimates.error_bounds[: self.n_checked_states]


def compute_min_tolerance(max_abs_value: float) -> float:
    """Return an error bound that float64 can always attain for values up to `max_abs_value`."""
    return 4 * (EPS * max_abs_value + TINY)


def shift_problem_origin(problem: SSPProblem, origin: ValueEstimates, threads: int) -> SSPProblem:
    """Return the problem for V − origin. Its rewards are the advantages over the origin, with their error bounds."""
    csr, mecs = problem.csr, problem.zero_reward_mecs
    rewards = np.zeros(csr.n_pairs) if problem.rewards is None else problem.rewards
    operator = BellmanOperator(csr, rewards, 1.0, threads, problem.reward_remainders)
    advantages = operator.compute_advantages(origin.values)
    magnitudes = np.abs(origin.values)
    with np.errstate(over="ignore"):
        errors = BellmanOperator(csr, np.abs(rewards), 1.0, threads).compute_q_values(magnitudes)
        errors += np.repeat(magnitudes, np.diff(csr.state_indptr))
    errors *= bound_advantage_error(csr.max_row_nnz, 1.0)
    errors += EPS * np.abs(advantages) + 4 * (csr.max_row_nnz + 2) * EPS * TINY
    if mecs is not None and mecs.stay_values is not None:
        mecs = mecs._replace(stay_values=mecs.stay_values - origin.values[mecs.list_representatives()])
    error_bounds = np.where(problem.is_unresolved, 0, origin.error_bounds)
    return replace(
        problem,
        rewards=advantages,
        reward_remainders=None,
        reward_errors=errors,
        estimates=ValueEstimates(np.zeros(csr.n_states), error_bounds, origin.policy_pairs.copy()),
        zero_reward_mecs=mecs,
    )


def add_origin(estimates: ValueEstimates, origin_values: Float64Array) -> None:
    """Convert the solution of a shifted problem, in place, to that of the original problem."""
    values, error_bounds, _ = estimates
    is_rounded = (values != 0) & (origin_values != 0)
    with np.errstate(over="ignore"):
        values += origin_values
        np.add(error_bounds, EPS / 2 * np.abs(values), out=error_bounds, where=is_rounded)
        error_bounds *= 1 + 2 * EPS


def compute_interval_endpoints(values: Float64Array, error_bounds: Float64Array, direction: float) -> Float64Array:
    """Return the lower (`direction` -1) or upper (+1) bounds, rounded outwards."""
    with np.errstate(over="ignore"):
        return np.where(error_bounds > 0, np.nextafter(values + direction * error_bounds, direction * np.inf), values)


def clip_probabilities(
    values: Float64Array, error_bounds: Float64Array, max_error: float, *, is_negated: bool
) -> float:
    """Clip the values and error bounds to the range of probabilities, and return the new largest error bound."""
    clip_values(values, -1 if is_negated else 0, 0 if is_negated else 1)
    if max_error > 1:
        clip_values(error_bounds, 0, 1)
    return min(max_error, 1.0)


def find_possibly_optimal_pairs(
    csr: GroupedCSR, q_values: Float64Array, values: Float64Array, error_bounds: Float64Array
) -> Mask:
    """Mark the pairs that the error bounds do not prove suboptimal. `q_values` must be computed from `values`."""
    magnitudes = np.abs(np.where(np.isinf(values), 0, values))
    errors = error_bounds + (2 * csr.max_row_nnz + 8) * EPS * (magnitudes + error_bounds + TINY)
    q_errors = BellmanOperator(csr, np.zeros(csr.n_pairs), 1.0).compute_q_values(errors)
    with np.errstate(invalid="ignore"):  # inf − inf excludes no pair.
        return ~(q_values + q_errors < np.repeat(values - errors, np.diff(csr.state_indptr)))
