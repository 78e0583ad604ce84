"""Error bounds for an occupancy measure x = start·(I − γP)⁻¹. docs/proofs.md derives them."""

import math
from typing import NamedTuple

import numpy as np

from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.floats import EPS, TINY

# The bounds are first-order terms times a margin, which covers the higher orders up to this relative error.
_MAX_RELATIVE_ERROR = 2.0**-4
_MARGIN = 1.25
_OPERATION_ERROR = 2 * EPS  # Of a GTH factorization and one solve, per counted operation.


class InputError(NamedTuple):
    """The relative errors of a stored chain and its start, with respect to the exact ones."""

    row: float  # Of a factor common to a row, and of each entry of the start.
    entry: float  # Of each transition probability on its own.

    @classmethod
    def from_chain(cls, chain: GroupedCSR, *, is_mixture: bool) -> InputError:
        error = 2 * (chain.max_row_nnz + 2) * EPS
        return cls(error, error if is_mixture else 0.0)


class BoundedOccupancy(NamedTuple):
    values: Float64Array
    # Their sum bounds the 1-norm of the error, in every set of states that no transition enters or leaves.
    errors: Float64Array
    exit_error: float  # Bounds the 1-norm of the error of the flows into the boundary, at discount 1.


def create_unbounded_occupancy(values: Float64Array) -> BoundedOccupancy:
    return BoundedOccupancy(np.where(np.isfinite(values), values, 0), np.full(len(values), math.inf), math.inf)


def _bound_underflow_error(operation_count: int, hitting_times: Float64Array) -> float:
    """Each underflow misdirects at most TINY of probability per visit, which then stays for a hitting time."""
    return 8 * operation_count * TINY * float(hitting_times.max())


def inflate_hitting_times(hitting_times: Float64Array, operation_count: int) -> Float64Array:
    """Return upper bounds on the hitting times that a GTH solve has computed."""
    underflow_error = _bound_underflow_error(operation_count, hitting_times)
    if not _OPERATION_ERROR * operation_count + underflow_error <= _MAX_RELATIVE_ERROR:
        return np.full(len(hitting_times), math.inf)
    return _MARGIN * (hitting_times + underflow_error * float(hitting_times.max()))


def bound_a_priori(
    values: Float64Array, operation_count: int, hitting_times: Float64Array, input_error: InputError
) -> BoundedOccupancy:
    """Bound the result of one GTH solve. `hitting_times` must be upper bounds, but matter only for underflow."""
    underflow_error = _bound_underflow_error(operation_count, hitting_times)
    error = _OPERATION_ERROR * operation_count + underflow_error
    error += 3 * input_error.row + 2 * len(values) * input_error.entry
    if not error <= _MAX_RELATIVE_ERROR:
        return create_unbounded_occupancy(values)
    return BoundedOccupancy(values, _MARGIN * (error * values + underflow_error), _MARGIN * (error + underflow_error))


def bound_by_residual(
    chain: GroupedCSR,
    values: Float64Array,
    residual: Float64Array,
    gross_flows: Float64Array,
    hitting_times: Float64Array,
    input_error: InputError,
) -> BoundedOccupancy:
    """Bound `values`, rounded from a double-double vector with the given residual and flows, start included.

    A state's residual is probability mass that is missing or spurious, and stays for its hitting time on average.
    `hitting_times` must be upper bounds.
    """
    n_states = len(values)
    entry_error = 2 * n_states * input_error.entry
    if not entry_error <= _MAX_RELATIVE_ERROR:
        return create_unbounded_occupancy(values)
    term_count = n_states + chain.max_row_nnz
    underflow_error = chain.max_row_nnz * TINY * (1 + float(np.abs(values).max()))
    residual_bounds = np.abs(residual) + 4 * term_count * (EPS**2 * gross_flows + underflow_error)
    errors = residual_bounds * hitting_times + (3 * input_error.row + EPS) * np.abs(values)
    exit_error = float(residual_bounds.sum()) + 3 * input_error.row + EPS
    if input_error.entry:  # The errors of the entries also act as a residual, which is often the smaller bound.
        flow_errors = input_error.entry * gross_flows
        errors += min(flow_errors * hitting_times, entry_error * np.abs(values), key=np.sum)
        exit_error += min(float(flow_errors.sum()), entry_error)
    return BoundedOccupancy(values, _MARGIN * errors, _MARGIN * exit_error)


def verify_hitting_times(chain: GroupedCSR, estimates: Float64Array) -> Float64Array | None:
    """Return upper bounds on the expected times to reach the boundary, or None if `estimates` are too poor.

    If each step reduces the estimates by at least c in expectation, the true times are at most 1/c times as large.
    """
    padded_estimates = np.zeros(chain.n_columns)
    padded_estimates[: chain.n_states] = estimates
    expectations = chain.to_csr() @ padded_estimates
    rounding_errors = 3 * (chain.max_row_nnz + 2) * EPS * (estimates + expectations)
    min_decrement = (estimates - expectations - rounding_errors).min()
    return estimates / min_decrement if estimates.min() >= 0 and min_decrement > 0 else None
