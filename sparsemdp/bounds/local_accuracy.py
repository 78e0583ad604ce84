"""The default accuracy of small values beside large ones, such as those of a penalty state.

An error that is acceptable for the largest value can exceed all others. By default, a state's tolerance therefore
depends only on the values that its policy reaches.
"""

import math
from collections.abc import Callable

import numpy as np

from sparsemdp._kernels.vectors import compute_min_max
from sparsemdp.bounds.discounted import DEFAULT_ABSOLUTE_TOLERANCE, DEFAULT_RELATIVE_TOLERANCE, compute_min_tolerance
from sparsemdp.graph import Graph
from sparsemdp.model.csr import GroupedCSR, list_state_pairs
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array, Mask

# A state's error may exceed its own default tolerance by this factor, so that ordinary models need no second solve.
TOLERANCE_SLACK = 100
MAX_RELATIVE_ERROR = TOLERANCE_SLACK * DEFAULT_RELATIVE_TOLERANCE


def choose_discounted_local_tolerance(
    operator: BellmanOperator,
    get_policy_operator: Callable[[], BellmanOperator],
    values: Float64Array,
    policy_pairs: Int64Array,
    error: float,
) -> float:
    """Return the tolerance that the smallest values need, or inf if `error` is acceptable in every state.

    `get_policy_operator` returns the operator that `policy_pairs` refers to.
    """
    low, high = compute_min_max(operator.threads, values)
    min_magnitude = float(np.abs(values).min()) if low < 0 < high else min(abs(low), abs(high))
    min_magnitude = max(operator.communicator.allreduce_min_max(min_magnitude, 0)[0] - error, 0.0)
    if error > DEFAULT_ABSOLUTE_TOLERANCE:
        min_tolerance = compute_min_tolerance(min_magnitude, operator.discount, operator.transitions.max_row_nnz)
        return math.inf if error <= TOLERANCE_SLACK * min_tolerance else max(min_tolerance, DEFAULT_ABSOLUTE_TOLERANCE)
    if error <= MAX_RELATIVE_ERROR * min_magnitude:
        return math.inf
    return compute_local_tolerance(get_policy_operator(), values, policy_pairs, error)


def compute_local_tolerance(
    operator: BellmanOperator,
    values: Float64Array,
    policy_pairs: Int64Array,
    error: float,
    is_inexact: Mask | None = None,
) -> float:
    """Return the default tolerance of the smallest rewards that `error` obscures, or inf if it obscures none.

    Rewards do not count in a state from which the policy reaches a value that is large beside `error`.
    `is_inexact` restricts the test to some states.
    """
    transitions, threshold = operator.transitions, error / MAX_RELATIVE_ERROR
    magnitudes = np.abs(operator.append_halo(values))
    is_large = magnitudes >= threshold
    is_small = ~is_large[: transitions.n_states]
    states = (is_small if is_inexact is None else is_small & is_inexact).nonzero()[0].astype(np.int32)
    pairs, state_indptr = list_state_pairs(transitions.state_indptr, states)
    rewards, scale = operator.rewards[pairs], math.inf
    if np.count_nonzero(rewards):
        is_chosen = pairs == np.repeat(policy_pairs[states], np.diff(state_indptr))
        # A pair that is not chosen matters only if the error may have hidden its reward from the policy.
        is_relevant = (rewards != 0) & (np.abs(rewards) <= np.where(is_chosen, threshold, 4 * error))
        min_rewards = np.minimum.reduceat(np.where(is_relevant, np.abs(rewards), math.inf), state_indptr[:-1])
        # Since r = V − γ·P·V, a state that collects r reaches a value of at least |r| / 2.
        scales = np.maximum(min_rewards / 2, magnitudes[states] - error)
        if scales.min() < threshold and transitions.csr is not None:
            scales[_find_reaching_states(transitions.csr, states, policy_pairs[states], is_large)] = math.inf
        scale = float(scales.min())
    scale = operator.communicator.allreduce_min_max(scale, 0)[0]
    return min(DEFAULT_ABSOLUTE_TOLERANCE, DEFAULT_RELATIVE_TOLERANCE * scale) if scale < threshold else math.inf


def _find_reaching_states(csr: GroupedCSR, states: Int32Array, chosen_pairs: Int64Array, is_target: Mask) -> Mask:
    """Mark those of `states` from which the chosen pairs reach a target, by paths within `states`."""
    count = len(states)
    column_of = np.where(is_target, count, count + 1).astype(np.int32)  # Two boundary columns.
    column_of[states] = np.arange(count, dtype=np.int32)
    chain = csr.select_rows(chosen_pairs, column_of=column_of, n_columns=count + 2)
    return Graph(chain).find_backward_reachable(np.arange(count + 2) == count).mask[:count]
