"""Build a model from a tabular Gymnasium environment, which exposes its transitions as `P`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sparsemdp.errors import ModelError
from sparsemdp.io.episodes import TERMINATED, Transitions, redirect_terminated_transitions
from sparsemdp.io.wrappers import apply_reward_wrappers, read_wrapper_stack
from sparsemdp.model import MDP
from sparsemdp.model.construction.vectors import check_lengths, check_range, convert_to_float64, convert_to_int64
from sparsemdp.runtime.arrays import Mask


def from_gymnasium(env: Any, *, normalize: bool = False) -> MDP:
    """Build the model of a tabular Gymnasium environment, wrapped or not, keeping its state and action indices.

    A transition that is `terminated` yields its reward and ends the episode. Unless its target is absorbing with zero
    reward, it is redirected to one added last state. ``sets["terminated"]`` contains the states that end an episode,
    and ``sets["init"]`` the possible initial states.

    Reward wrappers are applied, and a time limit becomes `max_episode_steps`. A wrapper's `P` replaces that of the
    environment inside it. Any other wrapper that may change an episode raises `ModelError`.

    Examples
    --------
    >>> import gymnasium
    >>> from_gymnasium(gymnasium.make("FrozenLake-v1"))
    MDP(16 states, 64 pairs, 148 transitions)
    """
    stack = read_wrapper_stack(env)
    table = stack.table
    transitions, is_terminated = _read_transitions(table)
    transitions = transitions._replace(rewards=apply_reward_wrappers(stack.reward_wrappers, transitions.rewards))
    transitions, terminal_mask = redirect_terminated_transitions(transitions, is_terminated, len(table))
    sets: dict[str, Mask] = {TERMINATED: terminal_mask}
    start_probabilities = None
    if stack.initial_distribution is not None:
        weights = convert_to_float64(stack.initial_distribution, "initial_state_distrib")
        check_lengths(len(table), "states of P", initial_state_distrib=weights)
        weights = np.pad(weights, (0, len(terminal_mask) - len(table)))
        sets["init"] = weights > 0
        if len(np.unique(weights[sets["init"]])) > 1:
            start_probabilities = weights / weights.sum()
    mdp = MDP.from_transitions(*transitions, normalize=normalize, sets=sets)
    model_data = mdp.model_data._replace(
        max_episode_steps=stack.max_episode_steps, start_probabilities=start_probabilities
    )
    return MDP.from_model_data(model_data, mdp.labels, mdp.sets)


def _read_transitions(table: Any) -> tuple[Transitions, Mask]:
    # Flat lists, since one tuple per transition would trigger frequent garbage collections.
    states, actions, outcome_counts = [], [], []
    cells: list[Any] = []
    for state, outcomes_by_action in _iterate_items(table):
        for action, outcomes in _iterate_items(outcomes_by_action):
            start = len(cells)
            try:
                for probability, target, reward, is_terminated in outcomes:
                    cells += probability, target, reward, bool(is_terminated)
            except (TypeError, ValueError) as cause:
                raise ModelError(
                    f"P[{state!r}][{action!r}] must list (probability, next state, reward, terminated): {cause}."
                ) from cause
            states.append(state)
            actions.append(action)
            outcome_counts.append((len(cells) - start) // 4)
    if not cells:
        raise ModelError("the table P has no transitions.")
    probabilities, targets, rewards, flags = (cells[index::4] for index in range(4))
    transitions = Transitions(
        convert_to_int64(states, "the states of P").repeat(outcome_counts),
        convert_to_int64(actions, "the actions of P").repeat(outcome_counts),
        convert_to_int64(targets, "the next states of P"),
        convert_to_float64(probabilities, "the probabilities of P"),
        convert_to_float64(rewards, "the rewards of P"),
    )
    check_range(transitions.states, len(table), "the states of P")
    check_range(transitions.next_states, len(table), "the next states of P")
    return transitions, np.array(flags, np.bool_)


def _iterate_items(container: Any) -> Iterable[tuple[Any, Any]]:
    return container.items() if isinstance(container, (dict, Mapping)) else enumerate(container)
