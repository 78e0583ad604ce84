"""Discounted visit counts and limiting distributions, each with a bound on the 1-norm of its error.

Each `chain` has one pair per state, no deduplicated rows and no boundary columns. Each `start` sums to 1.
"""

import dataclasses
import logging
import math
from collections.abc import Callable, Iterator

import numpy as np

from sparsemdp._kernels.elimination import GTHFactorization
from sparsemdp._kernels.occupancy import add_by_label, add_net_inflows
from sparsemdp.bounds.occupancy import (
    BoundedOccupancy,
    InputError,
    bound_a_priori,
    bound_by_residual,
    create_unbounded_occupancy,
    inflate_hitting_times,
    verify_hitting_times,
)
from sparsemdp.errors import ConvergenceError
from sparsemdp.graph import Components
from sparsemdp.graph.closed_classes import find_closed_classes, select_components
from sparsemdp.linalg.adaptive import AdaptiveLinearSolver
from sparsemdp.linalg.elimination import MAX_FACTOR_ENTRIES, create_factorization
from sparsemdp.linalg.occupancy import estimate_occupancy_measure, refine_occupancy, try_cheap_elimination
from sparsemdp.linalg.submatrix import extract_submatrix
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.floats import EPS
from sparsemdp.runtime.tuning import get_tuning

logger = logging.getLogger(__name__)

_MAX_HITTING_TIME = 1e280  # Steps. Above this, probability mass that underflows could have a significant occupancy.


def sum_accurately(values: Float64Array) -> float:
    return float(_sum_by_label(np.zeros(len(values), np.int32), values, 1)[0])


def _sum_by_label(labels: Int32Array, values: Float64Array, label_count: int) -> Float64Array:
    totals = np.zeros(label_count)
    add_by_label(labels, values, totals)
    return totals


def compute_visit_counts(
    chain: GroupedCSR, start: Float64Array, discount: float, input_error: InputError, tolerance: float, control: Control
) -> tuple[Float64Array, float]:
    """Return start·(I − γP)⁻¹ and its bound, which may exceed `tolerance`."""
    system = _OccupancySystem(chain, start, discount, input_error, control)
    result, error_bound = system.solve(lambda result: float(result.errors.sum()), tolerance)
    return np.maximum(result.values, 0), error_bound


def compute_limiting_distribution(
    chain: GroupedCSR, start: Float64Array, input_error: InputError, tolerance: float, control: Control
) -> tuple[Float64Array, float]:
    """Return the Cesàro limit of start·Pᵗ and its bound, which may exceed `tolerance`."""
    classes = find_closed_classes(chain)
    probabilities, absorption_error = np.ones(1), 0.0
    if classes.count > 1:
        probabilities, absorption_error = _absorb_start(chain, classes, start, input_error, tolerance / 2, control)
        classes, probabilities = select_components(classes, probabilities > 0), probabilities[probabilities > 0]
    distribution = np.zeros(chain.n_states)
    if not classes.count:
        return distribution, math.inf
    states = np.flatnonzero(classes.label >= 0)
    distribution[states], stationary_error = _mix_stationary_distributions(
        extract_submatrix(chain, states, control.threads),
        classes.label[states],
        probabilities,
        input_error,
        tolerance - min(absorption_error, tolerance / 2),
        control,
    )
    return distribution, absorption_error + stationary_error


def _absorb_start(
    chain: GroupedCSR,
    classes: Components,
    start: Float64Array,
    input_error: InputError,
    tolerance: float,
    control: Control,
) -> tuple[Float64Array, float]:
    """Return the probability of ending in each closed class, and the bound on their error."""
    transient_states = np.flatnonzero(classes.label < 0)
    entry_mass, error_bound = start.copy(), input_error.row
    if start[transient_states].any():
        submatrix = extract_submatrix(chain, transient_states, control.threads)
        system = _OccupancySystem(submatrix, start[transient_states], 1.0, input_error, control)
        result, exit_error = system.solve(lambda result: result.exit_error + input_error.row, tolerance)
        visits, zeros, gross_flows = np.zeros((3, chain.n_states))
        visits[transient_states], error_bound = result.values, exit_error
        add_net_inflows(chain, 1.0, visits, zeros, entry_mass, gross_flows)
    return _sum_by_label(classes.label, entry_mass, classes.count), error_bound


def _mix_stationary_distributions(
    chain: GroupedCSR,
    labels: Int32Array,
    probabilities: Float64Array,
    input_error: InputError,
    tolerance: float,
    control: Control,
) -> tuple[Float64Array, float]:
    """Weight the stationary distributions of closed classes, and bound the error that this adds.

    Each is proportional to the expected visits between two returns to a reference state. That state has approximately
    the maximum occupancy in its class, so that hitting times are short and the visits do not overflow.
    """
    factorization = create_factorization(chain.n_states, control)  # Both systems share its symbolic analysis.
    discount = get_tuning().reference_state_discount
    estimates = estimate_occupancy_measure(chain, np.ones(chain.n_states), discount, control, factorization)
    references = _find_argmax_by_label(labels, estimates, len(probabilities))
    stopped_chain, start = _stop_at_states(chain, references)

    def normalize_visits(result: BoundedOccupancy) -> tuple[Float64Array, float]:
        visits = np.maximum(result.values, 0)
        visits[references] = 1
        scales = (probabilities / _sum_by_label(labels, visits, len(probabilities)))[labels]
        # The second term is the rounding error of this function.
        return scales * visits, 2 * float((scales * result.errors).sum()) + 4 * EPS

    system = _OccupancySystem(stopped_chain, start, 1.0, input_error, control, factorization)
    result, error_bound = system.solve(lambda result: normalize_visits(result)[1], tolerance)
    return normalize_visits(result)[0], error_bound


def _find_argmax_by_label(labels: Int32Array, values: Float64Array, label_count: int) -> Int64Array:
    """`values` must be nonnegative."""
    maxima, indices = np.zeros(label_count), np.zeros(label_count, np.int64)
    np.maximum.at(maxima, labels, values)
    candidates = np.flatnonzero(values == maxima[labels])
    np.maximum.at(indices, labels[candidates], candidates)
    return indices


def _stop_at_states(chain: GroupedCSR, states: Int64Array) -> tuple[GroupedCSR, Float64Array]:
    """Redirect the rows of `states`, which share no successor, to the first boundary column. Also return their sum."""
    is_stopped = np.zeros(chain.n_states, np.bool_)
    is_stopped[states] = True
    entries = np.flatnonzero(np.repeat(is_stopped, np.diff(chain.indptr)))
    row_sum, indices = np.zeros(chain.n_states), chain.indices.copy()
    np.add.at(row_sum, indices[entries], chain.data[entries])
    indices[entries] = chain.n_states
    return dataclasses.replace(chain, indices=indices), row_sum


class _OccupancySystem:
    """The system x·(I − γP) = start. At discount 1, the chain must reach its boundary columns almost surely."""

    def __init__(
        self,
        chain: GroupedCSR,
        start: Float64Array,
        discount: float,
        input_error: InputError,
        control: Control,
        factorization: GTHFactorization | None = None,
    ) -> None:
        self._chain, self._start, self._discount = chain, start, discount
        self._input_error, self._control = input_error, control
        self._factorization = factorization or create_factorization(chain.n_states, control)

    def solve(
        self, compute_bound: Callable[[BoundedOccupancy], float], tolerance: float
    ) -> tuple[BoundedOccupancy, float]:
        """Return the first result for which `compute_bound` meets `tolerance`, or else the best, with that bound."""
        best, best_bound = create_unbounded_occupancy(self._start), math.inf
        for result in self._generate_results():
            if (bound := compute_bound(result)) < best_bound:
                best, best_bound = result, bound
            if best_bound <= tolerance:
                break
        return best, best_bound

    def _generate_results(self) -> Iterator[BoundedOccupancy]:
        """Yield results in order of increasing cost."""
        chain, factorization = self._chain, self._factorization
        is_factored = try_cheap_elimination(factorization, chain, self._discount)
        if not (is_factored or factorization.is_singular or self._control.is_timed_out()):
            if (hitting_times := self._iterate_hitting_times()) is not None:
                yield from self._refine_results(None, hitting_times)
            if self._control.is_timed_out():
                return
            logger.info("Iteration did not certify the occupancy measure; using GTH elimination")
            max_work = get_tuning().max_occupancy_elimination_work
            policy_pairs = chain.state_indptr[:-1]
            is_factored = factorization.factor(chain, policy_pairs, self._discount, max_work, MAX_FACTOR_ENTRIES)
        if is_factored:
            yield from self._substitute_results()
        elif factorization.is_singular:
            raise _create_overflow_error()

    def _substitute_results(self) -> Iterator[BoundedOccupancy]:
        factorization, n_states = self._factorization, self._chain.n_states
        hitting_times = np.ones(n_states)
        factorization.solve(hitting_times, hitting_times)
        if not hitting_times.max() <= _MAX_HITTING_TIME:
            raise _create_overflow_error()
        hitting_times = inflate_hitting_times(hitting_times, factorization.n_operations)
        results = self._refine_results(factorization, hitting_times)
        first = next(results)
        a_priori = bound_a_priori(first.values, factorization.n_operations, hitting_times, self._input_error)
        yield from sorted([first, a_priori], key=lambda result: np.nan_to_num(result.errors.sum(), nan=math.inf))
        yield from results

    def _refine_results(
        self, factorization: GTHFactorization | None, hitting_times: Float64Array
    ) -> Iterator[BoundedOccupancy]:
        chain, rtol = self._chain, get_tuning().certified_occupancy_rtol
        for iterate in refine_occupancy(chain, self._start, self._discount, factorization, rtol, self._control):
            yield bound_by_residual(chain, *iterate, hitting_times, self._input_error)

    def _iterate_hitting_times(self) -> Float64Array | None:
        """Return upper bounds on the expected discounted times to reach the boundary, if iteration finds some."""
        chain = self._chain
        if self._discount < 1:
            return np.full(chain.n_states, 1 / (1 - self._discount))
        solver = AdaptiveLinearSolver(chain, 1.0, self._control)
        estimates = solver.solve(chain.state_indptr[:-1], np.ones(chain.n_states), 0.1 / math.sqrt(chain.n_states))
        return verify_hitting_times(chain, estimates)


def _create_overflow_error() -> ConvergenceError:
    return ConvergenceError(
        "the Markov chain is too nearly decomposable for float64: "
        f"an expected hitting time exceeds {_MAX_HITTING_TIME:g} steps.\nUse a discount further below 1.",
        None,
    )
