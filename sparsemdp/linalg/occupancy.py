"""Solvers of the transposed system x·(I − γP) = start, whose solution is an occupancy measure.

Each `chain` has one pair per state and no deduplicated rows. At discount 1 it must reach its boundary almost surely.
"""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparsemdp._kernels.elimination import GTHFactorization
from sparsemdp._kernels.occupancy import add_corrections, add_net_inflows
from sparsemdp.graph.sampling import has_high_expansion
from sparsemdp.linalg.adaptive import AdaptiveLinearSolver
from sparsemdp.linalg.elimination import MAX_FACTOR_ENTRIES, create_factorization
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.stagnation import StagnationMonitor
from sparsemdp.runtime.tuning import get_tuning

logger = logging.getLogger(__name__)


class OccupancyIterate(NamedTuple):
    values: Float64Array  # Rounded from the double-double vector to which the residual belongs.
    residual: Float64Array
    gross_flows: Float64Array  # Each state's start, inflow and outflow, summed in absolute value.


def try_cheap_elimination(factorization: GTHFactorization, chain: GroupedCSR, discount: float) -> bool:
    """Factor the chain if that is likely to be faster than iteration."""
    tuning, policy_pairs = get_tuning(), chain.state_indptr[:-1]
    work_per_entry = tuning.occupancy_elimination_work_per_entry
    if has_high_expansion(chain, policy_pairs):
        work_per_entry = tuning.expander_occupancy_elimination_work_per_entry
    max_work = tuning.occupancy_elimination_work + work_per_entry * chain.n_entries
    is_factored = factorization.factor(chain, policy_pairs, discount, max_work, MAX_FACTOR_ENTRIES)
    if not is_factored:
        logger.info("GTH elimination for the occupancy measure failed within work %d; iterating", max_work)
    return is_factored


def refine_occupancy(
    chain: GroupedCSR,
    start: Float64Array,
    discount: float,
    factorization: GTHFactorization | None,
    residual_rtol: float,
    control: Control,
) -> Iterator[OccupancyIterate]:
    """Refine with the factorization, or else by iteration, until the residual stagnates or the time is up.

    Yield each iterate whose residual is below `residual_rtol` times the total flow, and the last one.
    """
    if factorization is None:
        transposed = _transpose_chain(chain)
        solver = AdaptiveLinearSolver(transposed, discount, control, is_transposed=True)
    high, low = np.zeros((2, len(start)))
    residual, norm, target_norm = start, float(np.abs(start).sum()), 0.0
    monitor = StagnationMonitor(reduction=0.5)
    is_progressing = True
    while is_progressing:
        if factorization is None:
            rtol = max(target_norm / norm if norm > target_norm else 0, residual_rtol**0.5)
            correction = solver.solve(transposed.state_indptr[:-1], residual, rtol)
        else:
            correction = residual.copy()
            factorization.solve_transposed(correction)
        add_corrections(high, low, correction)
        residual, gross_flows = start.copy(), np.abs(start)
        add_net_inflows(chain, discount, high, low, residual, gross_flows)
        norm, target_norm = float(np.abs(residual).sum()), residual_rtol * float(gross_flows.sum())
        is_progressing = norm > 0 and monitor.update(norm) and not control.is_timed_out()
        if norm <= target_norm or not is_progressing:
            yield OccupancyIterate(high.copy(), residual, gross_flows)


def estimate_occupancy_measure(
    chain: GroupedCSR,
    start: Float64Array,
    discount: float,
    control: Control,
    factorization: GTHFactorization | None = None,
) -> Float64Array:
    """Return an approximate occupancy measure, with no error bound. `factorization` retains the symbolic analysis."""
    factorization = factorization or create_factorization(chain.n_states, control)
    if try_cheap_elimination(factorization, chain, discount):
        values = start.copy()
        factorization.solve_transposed(values)
        return values
    with np.errstate(all="ignore"):
        iterate = next(refine_occupancy(chain, start, discount, None, get_tuning().estimated_occupancy_rtol, control))
    return np.fmax(iterate.values, 0)


def _transpose_chain(chain: GroupedCSR) -> GroupedCSR:
    """Return the rows of the transposed system.

    The solvers compute a row's diagonal from the sum of its other entries. So each transposed row gets a boundary
    entry, of either sign, that makes this sum equal to that of the original row.
    """
    n_states = chain.n_states
    sources = np.repeat(np.arange(n_states, dtype=np.int32), np.diff(chain.indptr))
    entry_mask = chain.indices != sources
    off_diagonal_sums = np.add.reduceat(chain.data * entry_mask, chain.indptr[:-1])
    entry_mask &= chain.indices < n_states
    inflow_matrix = sp.csr_array(
        (chain.data[entry_mask], (chain.indices[entry_mask], sources[entry_mask])), shape=(n_states, n_states)
    )
    row_ends = inflow_matrix.indptr[1:]
    indices = np.insert(inflow_matrix.indices, row_ends, n_states).astype(np.int32, copy=False)
    data = np.insert(inflow_matrix.data, row_ends, off_diagonal_sums - inflow_matrix.sum(axis=1))
    indptr = inflow_matrix.indptr + np.arange(n_states + 1)
    max_row_nnz = int(np.diff(indptr).max())
    return GroupedCSR(np.arange(n_states + 1), None, indptr, indices, data, n_states + 1, max_row_nnz)
