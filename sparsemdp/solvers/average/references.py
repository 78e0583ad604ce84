"""A reference state in each closed class of a chain, with a proved bound on the expected time to reach it."""

from typing import NamedTuple

import numpy as np

from sparsemdp.bounds.average import compute_advantage_intervals
from sparsemdp.graph.closed_classes import create_contiguous_components
from sparsemdp.linalg.occupancy import estimate_occupancy_measure
from sparsemdp.runtime.arrays import Float64Array, Int32Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.floats import ROUND_UP
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.average.gains import GainSolver
from sparsemdp.solvers.average.gains.batch import ComponentBatch

_VISIT_DISCOUNT = 1 - 2.0**-30


class References(NamedTuple):
    states: Int32Array  # Per class, as an index into the batch.
    max_hitting_times: Float64Array  # Per class, from any of its states. Infinite if float64 proves no bound.
    gain_solver: GainSolver  # Its linear solver serves for other rewards.


def select_references(batch: ComponentBatch, bias: Float64Array, control: Control) -> References:
    """Select frequently visited states, because error bounds grow with the time to reach them.

    `bias` is an estimate for the states of the whole chain.
    """
    csr = batch.operator.csr
    result = _bound_hitting_times(batch, batch.select_references(csr.state_indptr[:-1], bias[batch.states]), control)
    if result.max_hitting_times.max() <= get_tuning().max_simulated_reference_hitting_time:
        return result
    # The simulation may have been too short to reach the states that are visited most.
    visits = np.nan_to_num(estimate_occupancy_measure(csr, np.ones(csr.n_states), _VISIT_DISCOUNT, control))
    is_most_visited = visits == batch.broadcast_to_states(batch.reduce_max(visits))
    candidates = np.where(is_most_visited, np.arange(csr.n_states, dtype=np.int32), -1)
    return _bound_hitting_times(batch, np.maximum.reduceat(candidates, batch.offsets[:-1]), control)


def _bound_hitting_times(batch: ComponentBatch, states: Int32Array, control: Control) -> References:
    """If u rises by c or more at each step before `states`, that takes at most span(u) / c steps.

    The bias of the indicator of `states` is such a u.
    """
    indicator = np.zeros(batch.operator.csr.n_states)
    indicator[states] = 1
    chain = batch.operator.with_rewards(indicator)
    gain_solver = GainSolver(chain, create_contiguous_components(batch.offsets), None, control)
    gain_solver.refine_in_float64(lambda lower, _: np.maximum(lower / 2, gain_solver.floor))
    increments, errors = compute_advantage_intervals(chain, gain_solver.bias)
    min_increments = batch.reduce_min(increments - 2 * errors)
    max_hitting_times = np.full(len(states), np.inf)
    np.divide(batch.reduce_span(gain_solver.bias), min_increments, out=max_hitting_times, where=min_increments > 0)
    return References(states, max_hitting_times * ROUND_UP, gain_solver)
