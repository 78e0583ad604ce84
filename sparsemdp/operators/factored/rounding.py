"""The rounding error of a factored backup, in the form that the other bounds use. The manual's appendix derives it.

With E = `bound_contraction_error`, a computed Q errs by at most E·(γ·max|V| + the expected sum of |reward terms|).
For an exact or computed greedy pair, that is at most 1.1·E·(3γ·max|V| + ρ + 2C), where ρ is the largest
|best reward| of a state, and C bounds the cancellation between the terms.
"""

import math

import numpy as np

from sparsemdp._kernels.vectors import compute_min_max
from sparsemdp.model.factored.factors import FactoredData
from sparsemdp.runtime.floats import EPS, TINY

_HIGHER_ORDER_MARGIN = 1.1  # Covers products of errors, for any E below 0.01.


def bound_contraction_error(data: FactoredData, merged_data: FactoredData, merge_rounding_count: int) -> float:
    """Bound the relative error of one summand: a value or a reward term, times one probability of each factor."""
    error = (len(data.rewards) + 2 + merge_rounding_count) * EPS / 2  # The 2 covers the product with the discount.
    if merge_rounding_count:
        error += sum(int(np.diff(factor.matrix.indptr).max()) for factor in merged_data.factors) * EPS / 2
    for factor in data.factors:
        matrix = factor.matrix
        row_sums = np.add.reduceat(matrix.data, matrix.indptr[:-1])
        # The row's distance from its exact normalisation; the rounding of `row_sums`; that of the dot product.
        error += max(row_sums.max() - 1, 1 - row_sums.min()) + int(np.diff(matrix.indptr).max()) * EPS
    return float(error)


def count_equivalent_entries(relative_error: float) -> int:
    """Return a `max_row_nnz` for which `bound_backup_error` covers the error that grows with the values."""
    return math.ceil(3 * _HIGHER_ORDER_MARGIN * relative_error / (2 * EPS))


def _sum_reward_extremes(data: FactoredData, threads: int) -> tuple[float, float]:
    """Return the sums over the terms of the largest positive entry, and of the largest magnitude of a negative one."""
    extremes = [compute_min_max(threads, table.values.ravel()) for table in data.rewards]
    return sum(max(high, 0.0) for _, high in extremes), sum(max(-low, 0.0) for low, _ in extremes)


def bound_reward_magnitude(data: FactoredData, threads: int) -> float:
    return max(_sum_reward_extremes(data, threads)) * (1 + len(data.rewards) * EPS)


def bound_reward_error(data: FactoredData, relative_error: float, max_best_reward: float, threads: int) -> float:
    """Bound the rest of the error, given the largest computed |best reward| of a state."""
    pair_variables = {*data.state_variables, *data.action_variables}
    is_single_entry = len(data.rewards) == 1 and pair_variables.issuperset(data.rewards[0].variables)
    cancellation, has_rewards = 0.0, bool(max_best_reward)
    if not (is_single_entry and has_rewards):
        sums = _sum_reward_extremes(data, threads)
        cancellation, has_rewards = 0.0 if is_single_entry else min(sums), any(sums)
    return _HIGHER_ORDER_MARGIN * relative_error * (max_best_reward + 2 * cancellation) + has_rewards * TINY
