"""Convert transitions with a `terminated` flag, which yield their reward and end the episode, to ordinary ones."""

from typing import NamedTuple

import numpy as np

from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask

TERMINATED = "terminated"  # The name of the set of states that end an episode, and the label of an added state.


class Transitions(NamedTuple):
    states: Int64Array
    actions: Int64Array
    next_states: Int64Array
    probabilities: Float64Array
    rewards: Float64Array


def redirect_terminated_transitions(
    transitions: Transitions, is_terminated: Mask, n_states: int
) -> tuple[Transitions, Mask]:
    """Return equivalent transitions without the flag, and the mask of the states that end an episode.

    A terminated transition keeps a target that is absorbing with zero reward, so that the target can be a goal. The
    others lead to one added state, in which case the mask has length `n_states + 1`.
    """
    states, _, next_states, probabilities, rewards = transitions
    is_active = np.zeros(n_states, np.bool_)
    is_active[states[(probabilities != 0) & ((next_states != states) | (rewards != 0))]] = True
    is_terminated = is_terminated & (probabilities != 0)
    is_redirected = is_terminated & is_active[next_states]
    next_states = np.where(is_redirected, n_states, next_states)
    terminal_mask = np.zeros(n_states + int(is_redirected.any()), np.bool_)
    terminal_mask[next_states[is_terminated]] = True
    return transitions._replace(next_states=next_states), terminal_mask
