"""The pairs that may be optimal under a discount, with a separate error bound for states that avoid large errors."""

import numpy as np

from sparsemdp.bounds.discounted import bound_backup_error, find_possibly_optimal_pairs
from sparsemdp.graph import Graph
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array, Mask
from sparsemdp.runtime.floats import EPS, TINY

_BOUND_REDUCTION = 2.0**-10  # Each round looks for states whose bound is at most this fraction of the last.


def find_locally_optimal_pairs(
    csr: GroupedCSR, discount: float, values: Float64Array, q_values: Float64Array, error_bound: float
) -> Mask:
    """Mark the pairs that may be optimal, given `q_values` computed from `values`, which have this `error_bound`.

    The remaining pairs include all optimal ones. A set of states that they never leave is therefore a model of its own,
    in which the error is at most max |TV − V| / (1 − γ), whatever a penalty state outside it is worth.
    """
    magnitudes = np.abs(values)
    is_candidate = find_possibly_optimal_pairs(csr, q_values, error_bound, float(magnitudes.max()))
    graph, is_included = Graph(csr), np.ones(csr.n_states, np.bool_)
    rounding_rate = bound_backup_error(csr.max_row_nnz, 1.0, 1.0) + 2 * EPS
    with np.errstate(over="ignore", invalid="ignore"):  # An infinite or undefined bound excludes its state.
        residuals = np.abs(np.maximum.reduceat(q_values, csr.state_indptr[:-1]) - values)
        state_bounds = 2 * (residuals + rounding_rate * (magnitudes + residuals) + TINY) / (1 - discount)
    while is_candidate.sum() > csr.n_states:
        is_included &= state_bounds < _BOUND_REDUCTION * error_bound
        if is_included.any():
            is_included &= ~graph.find_backward_reachable(~is_included, is_candidate).mask
        if not is_included.any():
            break
        error_bound, included_pairs = float(state_bounds[is_included].max()), graph.broadcast_to_pairs(is_included)
        # An eliminated pair may lead outside the set, where this bound does not hold.
        candidate_q_values = np.where(is_candidate, q_values, -np.inf)
        remaining = find_possibly_optimal_pairs(
            csr, candidate_q_values, error_bound, float(magnitudes[is_included].max())
        )
        is_candidate &= remaining | ~included_pairs
    return is_candidate
