"""A proof that float64 values solve the undiscounted optimality equation with no error at all."""

import numpy as np

from sparsemdp.bounds.discounted import bound_advantage_error
from sparsemdp.bounds.reward_rounding import compute_lowest_bits
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask


def is_exact_solution(
    operator: BellmanOperator, values: Float64Array, enabled_pairs: Mask, policy_pairs: Int64Array
) -> bool:
    """Return whether the advantages are proved to be exactly 0 in `policy_pairs`, and at most 0 in `enabled_pairs`.

    An advantage times its row sum is a multiple of a power of two, the resolution. If it is smaller, it is 0.
    """
    advantages = operator.compute_advantages(values)
    error = bound_advantage_error(operator.csr.max_row_nnz, 2 * float(np.abs(values).max()))
    is_tight = enabled_pairs & ~(advantages < -2 * error)
    if not (is_tight[policy_pairs].all() and (advantages[is_tight] <= 2 * error).all()):
        return False
    terms = [values, operator.rewards[is_tight]]
    if operator.reward_remainders is not None:
        terms.append(operator.reward_remainders[is_tight])
    resolution = _find_lowest_bit(operator.csr.data) * min(map(_find_lowest_bit, terms))
    return resolution > 8 * error


def _find_lowest_bit(numbers: Float64Array) -> float:
    return float(compute_lowest_bits(numbers).min(where=numbers != 0, initial=np.inf))
