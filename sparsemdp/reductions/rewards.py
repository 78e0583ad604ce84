"""Reduce total reward, and reward until a goal, to a stochastic shortest path problem over the finite values."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sparsemdp.graph import Graph
from sparsemdp.reductions.shortest_path import SSPProblem, ValueEstimates, find_zero_reward_mecs
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask


class GainSigns(NamedTuple):
    """Masks of states in end components, by the optimal gain of staying there."""

    has_positive_gain: Mask
    has_zero_gain: Mask  # Up to rounding, from rewards of both signs.


# Takes the graph, rewards, enabled pairs and a policy, in which it writes pairs that attain the positive gains.
type GainClassifier = Callable[[Graph, Float64Array, Mask | None, Int64Array], GainSigns]


class UndefinedValueError(Exception):
    """The criterion has no optimal value in `state`. The message has a {} for the state's label."""

    def __init__(self, message: str, state: int) -> None:
        super().__init__(message)
        self.state = state


UNBOUNDED_MESSAGE = (
    "a cycle through {} improves the total reward without bound and the goal remains reachable, so no policy is "
    "optimal.\nCheck the signs of the rewards and minimize=, or use solve_horizon or solve_average."
)
UNDECIDED_GAIN_MESSAGE = (
    "a cycle through {} has a mean reward that is zero only up to rounding, so the total reward may be unbounded and "
    "no error bound can be proved.\nAdd a small cost to each step, or use a discount below 1."
)
_NO_LIMIT_MESSAGE = (
    "a cycle through {} has rewards of both signs whose mean is zero up to rounding, so their sum has no limit.\n"
    "Use solve_average, or a discount below 1."
)
_NO_EXPECTATION_MESSAGE = (
    "every policy that can reach one infinite total reward from {} can also reach the opposite one, so the sum has no "
    "expectation.\nUse solve_average, or a discount below 1."
)


class RewardReduction(NamedTuple):
    """The problem holds each infinite value as 0."""

    problem: SSPProblem
    is_positive_infinite: Mask | None = None
    is_negative_infinite: Mask | None = None

    def restore_infinities(self, values: Float64Array) -> None:
        for mask, infinity in (self.is_positive_infinite, np.inf), (self.is_negative_infinite, -np.inf):
            if mask is not None:
                np.copyto(values, infinity, where=mask)


def reduce_goal_reward(graph: Graph, rewards: Float64Array, goal: Mask) -> RewardReduction:
    """Optimise over the proper policies, which reach the goal almost surely. A cycle may still have a positive gain."""
    estimates = ValueEstimates.create_zeros(graph.csr)
    almost_sure = graph.find_almost_sure_reachable(goal)
    is_unresolved = almost_sure.mask & ~goal
    enabled_pairs = graph.broadcast_to_pairs(is_unresolved)
    if almost_sure.pairs is not None:
        enabled_pairs &= almost_sure.pairs
    zero_reward_pairs = enabled_pairs & (rewards == 0)
    is_unresolved &= ~_fix_zero_values(graph, rewards, enabled_pairs, zero_reward_pairs, goal, estimates.policy_pairs)
    mecs = None
    if zero_reward_pairs.any():
        mecs = find_zero_reward_mecs(graph, zero_reward_pairs & graph.broadcast_to_pairs(is_unresolved))
    problem = SSPProblem(graph, rewards, is_unresolved, enabled_pairs, estimates, mecs)
    return RewardReduction(problem, is_negative_infinite=~almost_sure.mask)


def reduce_goal_reward_with_improper_policies(graph: Graph, rewards: Float64Array, goal: Mask) -> RewardReduction:
    """An improper policy has the value +inf, so every policy is proper in the remaining states."""
    estimates = ValueEstimates.create_zeros(graph.csr)
    attractor = graph.find_positive_attractor(goal)
    enabled_pairs = graph.broadcast_to_pairs(~goal)
    is_infinite = ~attractor.mask
    if is_infinite.any():
        assert attractor.pairs is not None
        graph.select_first_pairs(attractor.pairs, is_infinite, estimates.policy_pairs)
        may_miss = graph.find_backward_reachable(is_infinite, enabled_pairs)
        graph.build_attractor_policy(may_miss, estimates.policy_pairs)
        is_infinite = may_miss.mask
        enabled_pairs &= graph.broadcast_to_pairs(~is_infinite)
    if rewards.min() >= 0:  # Where no positive reward is reachable, every policy is then optimal.
        is_zero = ~_find_states_reaching_pairs(graph, enabled_pairs & (rewards > 0), enabled_pairs)
    else:
        zero_reward_pairs = enabled_pairs & (rewards == 0)
        is_zero = _fix_zero_values(graph, rewards, enabled_pairs, zero_reward_pairs, goal, estimates.policy_pairs)
    problem = SSPProblem(graph, rewards, ~(is_infinite | is_zero), None, estimates)
    return RewardReduction(problem, is_positive_infinite=is_infinite)


def reduce_total_reward(graph: Graph, rewards: Float64Array, classify_gains: GainClassifier) -> RewardReduction:
    """A policy either terminates in a zero-reward end component, or has an infinite total reward."""
    estimates = ValueEstimates.create_zeros(graph.csr)
    policy_pairs = estimates.policy_pairs
    no_states = np.zeros(graph.csr.n_states, np.bool_)
    zero_reward_pairs = rewards == 0
    mecs = find_zero_reward_mecs(graph, zero_reward_pairs, can_stay=True)
    is_in_mec = no_states if mecs is None else mecs.components.label >= 0
    if mecs is not None:
        graph.select_first_pairs(mecs.internal_pairs, is_in_mec, policy_pairs)
    signs = classify_gains(graph, rewards, None, policy_pairs) if rewards.max() > 0 else GainSigns(no_states, no_states)

    is_bounded_below = graph.find_almost_sure_reachable(is_in_mec | signs.has_positive_gain).mask
    enabled_pairs = graph.broadcast_to_pairs(is_bounded_below)
    if not is_bounded_below.all():
        # The search does not examine the pairs of its targets, which may also leave the region.
        enabled_pairs &= ~graph.find_entering_pairs(~is_bounded_below)
    is_unbounded = no_states
    if signs.has_positive_gain.any():
        region = graph.find_backward_reachable(signs.has_positive_gain, enabled_pairs)
        is_unbounded = region.mask
        graph.build_attractor_policy(region, policy_pairs)
    if (is_undefined := signs.has_zero_gain & ~is_unbounded).any():
        raise UndefinedValueError(_NO_LIMIT_MESSAGE, int(is_undefined.argmax()))
    if is_unbounded.any() and (is_undefined := graph.find_backward_reachable(is_unbounded).mask & ~is_unbounded).any():
        raise UndefinedValueError(_NO_EXPECTATION_MESSAGE, int(is_undefined.argmax()))

    is_unresolved = is_bounded_below & ~is_unbounded
    enabled_pairs &= graph.broadcast_to_pairs(is_unresolved)
    is_unresolved &= ~_fix_zero_values(
        graph, rewards, enabled_pairs, enabled_pairs & zero_reward_pairs, is_in_mec & is_unresolved, policy_pairs
    )
    problem = SSPProblem(graph, rewards, is_unresolved, enabled_pairs, estimates, mecs)
    return RewardReduction(problem, is_unbounded, ~is_bounded_below)


def has_both_signs(problem: SSPProblem, rewards: Float64Array) -> bool:
    """Return whether the pairs that a policy may use in unresolved states have positive and negative rewards."""
    if not rewards.max() > 0 > rewards.min():
        return False
    pairs = find_active_pairs(problem)
    return bool(rewards.min(where=pairs, initial=0) < 0 < rewards.max(where=pairs, initial=0))


def find_active_pairs(problem: SSPProblem) -> Mask:
    """Mark the enabled pairs of the unresolved states."""
    pairs = problem.graph.broadcast_to_pairs(problem.is_unresolved)
    return pairs if problem.enabled_pairs is None else pairs & problem.enabled_pairs


def _fix_zero_values(
    graph: Graph,
    rewards: Float64Array,
    enabled_pairs: Mask,
    zero_reward_pairs: Mask,
    is_terminal: Mask,
    policy_pairs: Int64Array,
) -> Mask:
    """Mark the states that reach no positive reward and can terminate at no cost, and write their optimal pairs."""
    positive_pairs = enabled_pairs & (rewards > 0)
    if positive_pairs.any():
        cannot_reach_reward = ~_find_states_reaching_pairs(graph, positive_pairs, enabled_pairs)
        is_terminal = is_terminal & cannot_reach_reward
        zero_reward_pairs = zero_reward_pairs & graph.broadcast_to_pairs(cannot_reach_reward)
    region = graph.find_almost_sure_reachable(is_terminal, zero_reward_pairs)
    graph.build_attractor_policy(region, policy_pairs)
    return region.mask


def _find_states_reaching_pairs(graph: Graph, target_pairs: Mask, enabled_pairs: Mask) -> Mask:
    return graph.find_backward_reachable(graph.reduce_to_states(target_pairs), enabled_pairs).mask
