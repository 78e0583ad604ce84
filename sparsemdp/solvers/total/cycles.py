"""Classify end components by the sign of their optimal gain, which decides whether the total reward is infinite."""

import logging

import numpy as np

from sparsemdp.bounds.reward_rounding import add_saturating, bound_cancellation_errors, bound_shaping_error
from sparsemdp.graph import Graph
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.reductions.quotient import Quotient, build_quotient
from sparsemdp.reductions.rewards import UNBOUNDED_MESSAGE, GainSigns, UndefinedValueError, find_active_pairs
from sparsemdp.reductions.shortest_path import SSPProblem, find_zero_reward_mecs
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.floats import EPS
lazy from sparsemdp.solvers.average.gains import GainSolver
lazy from sparsemdp.solvers.average.signs import determine_gain_signs

logger = logging.getLogger(__name__)


class UndecidedGainError(Exception):
    """The sign of a gain is undecided. The message names the limit or rounding error that is the cause."""


def reject_positive_gains(problem: SSPProblem, control: Control, rewards: Float64Array) -> bool:
    """Raise UndefinedValueError if an end component has a positive gain. Return whether one may have a gain of zero."""
    if not rewards.max() > 0:
        return False
    scratch_pairs = problem.estimates.policy_pairs.copy()
    signs = classify_gains(problem.graph, rewards, find_active_pairs(problem), scratch_pairs, control=control)
    if signs.has_positive_gain.any():
        raise UndefinedValueError(UNBOUNDED_MESSAGE, int(signs.has_positive_gain.argmax()))
    return bool(signs.has_zero_gain.any())


def classify_gains(
    graph: Graph,
    rewards: Float64Array,
    enabled_pairs: Mask | None,
    policy_pairs: Int64Array,
    *,
    control: Control,
    may_be_shaped: bool = False,
) -> GainSigns:
    """Mark at least one state of each MEC with a positive gain, and write pairs that attain a positive gain there.

    A gain within the rounding error of the rewards, or if `may_be_shaped` of a potential, is not positive.
    """
    signs = GainSigns(*np.zeros((2, graph.csr.n_states), np.bool_))
    mecs, internal_pairs = graph.find_end_components(enabled_pairs)
    positive_pairs = internal_pairs & (rewards > 0)
    if not positive_pairs.any():
        return signs

    errors = 2 * EPS * np.abs(rewards)
    if may_be_shaped and rewards.min() < 0:
        max_row_nnz, max_potential = graph.csr.max_row_nnz, graph.csr.n_states * float(rewards[positive_pairs].max())
        max_potential = max(max_potential, float(np.median(np.abs(rewards))))
        shaping_errors = bound_cancellation_errors(
            rewards, max_row_nnz, bound_shaping_error(max_row_nnz, max_potential)
        )
        np.maximum(errors, shaping_errors, out=errors)

    # An end component with a positive reward and no negative one needs no arithmetic.
    _, nonnegative_pairs = graph.find_end_components(internal_pairs & (rewards >= 0))
    if (target_pairs := nonnegative_pairs & (rewards > errors)).any():
        is_target = graph.reduce_to_states(target_pairs)
        graph.select_first_pairs(target_pairs, is_target, policy_pairs)
        region = graph.find_backward_reachable(is_target, nonnegative_pairs)
        graph.build_attractor_policy(region, policy_pairs)
        signs.has_positive_gain[region.order] = True

    is_undecided = np.zeros(mecs.count + 1, np.bool_)  # The last entry is for label -1: the states in no MEC.
    is_undecided[mecs.label[graph.reduce_to_states(positive_pairs)]] = True
    is_undecided[mecs.label[signs.has_positive_gain]] = False
    if is_undecided.any():
        logger.info("Bounding gains: %d end components have rewards of both signs", is_undecided.sum())
        undecided_pairs = internal_pairs & graph.broadcast_to_pairs(is_undecided[mecs.label])
        _classify_mixed_components(graph, rewards, errors, undecided_pairs, signs, policy_pairs, control)
    return signs


def _classify_mixed_components(
    graph: Graph,
    rewards: Float64Array,
    errors: Float64Array,
    internal_pairs: Mask,
    signs: GainSigns,
    policy_pairs: Int64Array,
    control: Control,
) -> None:
    """Decide the MECs with rewards of both signs by their optimal gain, excluding zero-reward cycles."""
    mecs, _ = graph.find_end_components(internal_pairs)
    zero_reward_mecs = find_zero_reward_mecs(graph, internal_pairs & (rewards == 0))
    quotient = build_quotient(graph.csr, mecs, internal_pairs, zero_reward_mecs)
    quotient_rewards = rewards[quotient.original_pairs]
    has_negative_gain = _bound_gains(quotient, quotient_rewards, 2 * EPS * np.abs(quotient_rewards), control).upper < 0
    if has_negative_gain.all():
        return
    gains = _bound_gains(quotient, quotient_rewards, -errors[quotient.original_pairs], control)
    signs.has_zero_gain[mecs.order] = np.repeat((gains.lower <= 0) & ~has_negative_gain, mecs.sizes)
    positive_states = mecs.order[np.repeat(gains.lower > 0, mecs.sizes)]
    signs.has_positive_gain[positive_states] = True
    optimal_pairs = np.full(graph.csr.n_states, -1)
    optimal_pairs[quotient.original_states[gains.policy_pairs]] = quotient.original_pairs[gains.policy_pairs]
    if zero_reward_mecs is not None:
        zero_reward_mecs.complete_policy(graph, optimal_pairs)
    policy_pairs[positive_states] = optimal_pairs[positive_states]


def _bound_gains(
    quotient: Quotient, rewards: Float64Array, perturbations: Float64Array, control: Control
) -> GainSolver:
    """Perturb each reward by its input rounding, so that 0.1 + 0.2 − 0.3 has neither sign."""
    operator = BellmanOperator(quotient.csr, add_saturating(rewards, perturbations), 1.0, control.threads)
    gains, failure = determine_gain_signs(operator, quotient.components, np.ones(len(rewards), np.bool_), control)
    if failure:
        raise UndecidedGainError(control.get_stop_reason() or failure)
    return gains
