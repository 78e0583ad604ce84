"""Solve end components with their large penalties clipped, so that a penalty that is avoided costs no accuracy.

Clipping raises rewards, so the upper bounds hold for the original model. So does a lower bound, if the closed classes
of its policy contain no clipped pair.
"""

import logging

import numpy as np

from sparsemdp.bounds.average import compute_gain_floor
from sparsemdp.graph import Components
from sparsemdp.graph.closed_classes import find_closed_classes
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Mask
from sparsemdp.runtime.control import Control
from sparsemdp.solvers.average.gains import GainSolver, WidthFunction

logger = logging.getLogger(__name__)

_MIN_GAP_RATIO = 2.0**16  # Ratio between consecutive reward magnitudes that separates penalties from ordinary rewards.
_CLIP_RATIO = 2.0**30  # Of a clipped penalty to the ordinary rewards. Its rounding error is then 2⁻²² of them.


def narrow_with_clipped_penalties(
    operator: BellmanOperator,
    components: Components,
    internal_pairs: Mask,
    gain_solver: GainSolver,
    compute_targets: WidthFunction,
    control: Control,
) -> bool:
    """Update `search` and its floor for the components that avoid their penalties. Return whether any has a penalty."""
    is_pending = np.isfinite(compute_targets(gain_solver.lower, gain_solver.upper)) & (
        -gain_solver.lower > _MIN_GAP_RATIO * np.abs(gain_solver.upper)
    )
    if not is_pending.any():
        return False
    labels, max_penalties = components.label[operator.csr.list_pair_states()], -gain_solver.lower
    magnitudes, scales = np.abs(operator.rewards[internal_pairs]), np.abs(gain_solver.upper)
    original_floors, has_penalties = gain_solver.floor.copy(), False
    while not control.get_stop_reason():
        _extend_scales_to_gap(magnitudes, labels[internal_pairs], scales)
        is_pending &= max_penalties > scales
        if not is_pending.any():
            break
        has_penalties = True
        logger.info("Clipping penalties of up to %.3g in %d components", max_penalties.max(), is_pending.sum())
        min_rewards = np.append(np.where(is_pending, -_CLIP_RATIO * scales, -np.inf), -np.inf)[labels]
        is_clipped = internal_pairs & (operator.rewards < min_rewards)
        clipped = operator.transform_rewards(np.copy)
        clipped.rewards[is_clipped] = min_rewards[is_clipped]
        if clipped.reward_remainders is not None:
            clipped.reward_remainders[is_clipped] = 0
        relaxation = GainSolver(clipped, components, internal_pairs, control)
        np.copyto(gain_solver.floor, np.minimum(original_floors, compute_gain_floor(scales)), where=is_pending)
        _narrow_pending_components(relaxation, is_pending, compute_targets)
        recurrent_states = find_closed_classes(
            operator.csr.select_rows(relaxation.policy_pairs, threads=operator.threads)
        ).order
        recurrent_pairs = relaxation.policy_pairs[recurrent_states]
        is_attained = is_pending & (relaxation.widths <= compute_targets(relaxation.lower, relaxation.upper))
        is_attained[labels[recurrent_pairs[is_clipped[recurrent_pairs]]]] = False
        gain_solver.update_from_relaxation(relaxation, is_attained)
        is_pending &= ~is_attained
        np.copyto(gain_solver.floor, original_floors, where=is_pending)
        scales *= _MIN_GAP_RATIO
    return has_penalties


def _narrow_pending_components(relaxation: GainSolver, is_pending: Mask, compute_targets: WidthFunction) -> None:
    def compute_pending_targets(lower: Float64Array, upper: Float64Array) -> Float64Array:
        return np.where(is_pending, compute_targets(lower, upper), np.inf)

    if not (is_pending.sum() == 1 and relaxation.try_value_iteration(compute_pending_targets)):
        relaxation.narrow_intervals(compute_pending_targets)


def _extend_scales_to_gap(magnitudes: Float64Array, labels: Int32Array, scales: Float64Array) -> None:
    """Raise each component's entry of `scales` through its `magnitudes`, up to the first gap of _MIN_GAP_RATIO."""
    min_magnitudes = np.full(len(scales), np.inf)
    np.minimum.at(min_magnitudes, labels, np.where(magnitudes > 0, magnitudes, np.inf))
    np.maximum(scales, min_magnitudes, out=scales)
    while (is_next := (magnitudes > scales[labels]) & (magnitudes <= _MIN_GAP_RATIO * scales[labels])).any():
        np.maximum.at(scales, labels[is_next], magnitudes[is_next])
