"""The transition list form: (state, action, next state) triples, each with a probability and a reward."""

import numpy as np
from numpy.typing import ArrayLike

from sparsemdp.errors import ModelError
from sparsemdp.model.construction.pairs import (
    ConstructionOptions,
    ModelData,
    assemble_model_data,
    check_states_have_actions,
    decode_pair_keys,
    encode_pair_keys,
)
from sparsemdp.model.construction.source import RawCSR
from sparsemdp.model.construction.transition_rewards import TransitionRewards, find_input_epsilon
from sparsemdp.model.construction.vectors import (
    MAX_ID_COUNT,
    check_lengths,
    check_range,
    convert_to_float64,
    convert_to_int64,
)
from sparsemdp.model.labels import Labels
from sparsemdp.runtime.arrays import Int64Array


def convert_transition_list(
    states: ArrayLike,
    actions: ArrayLike,
    next_states: ArrayLike,
    probabilities: ArrayLike,
    rewards: ArrayLike,
    options: ConstructionOptions,
) -> tuple[ModelData, Int64Array]:
    """Return the model data and the implicit terminal states."""
    input_epsilon = find_input_epsilon(probabilities, rewards)
    states, actions = convert_to_int64(states, "states"), convert_to_int64(actions, "actions")
    next_states = convert_to_int64(next_states, "next_states")
    probabilities = convert_to_float64(probabilities, "probabilities")
    rewards = convert_to_float64(rewards, "rewards")
    if not len(states):
        raise ModelError("there are no transitions.")
    check_lengths(
        len(states),
        "transitions",
        actions=actions,
        next_states=next_states,
        probabilities=probabilities,
        rewards=rewards,
    )
    max_state_count = MAX_ID_COUNT if options.labels.states is None else len(options.labels.states)
    indptr = _find_run_indptr(states, actions)
    pair_states, pair_actions = states[indptr[:-1]], actions[indptr[:-1]]
    max_next_state = int(next_states.view(np.uint64).max())  # One pass: as uint64, a negative id is out of range.
    if (
        max(max_next_state, int(pair_states.view(np.uint64).max())) >= max_state_count
        or int(pair_actions.view(np.uint64).max()) >= MAX_ID_COUNT
    ):
        check_range(states, max_state_count, "states")
        check_range(next_states, max_state_count, "next_states")
        check_range(actions, MAX_ID_COUNT, "actions")

    pair_keys = encode_pair_keys(pair_states, pair_actions)
    if (pair_keys[1:] < pair_keys[:-1]).any():
        keys = encode_pair_keys(states, actions)
        order = np.argsort(keys, kind="stable")
        keys, next_states = keys[order], next_states[order]
        probabilities, rewards = probabilities[order], rewards[order]
        indptr = _find_run_indptr(keys)
        pair_states, pair_actions = decode_pair_keys(keys[indptr[:-1]])

    n_states = max(int(pair_states[-1]), max_next_state) + 1
    terminal_states = _find_implicit_terminal_states(pair_states, next_states, n_states, options.labels)
    if terminal_count := len(terminal_states):  # Each gets action 0, a self-loop with reward 0.
        indptr = np.append(indptr, indptr[-1] + 1 + np.arange(terminal_count))
        next_states = np.append(next_states, terminal_states)
        probabilities = np.append(probabilities, np.ones(terminal_count))
        rewards = np.pad(rewards, (0, terminal_count))
        pair_states = np.append(pair_states, terminal_states)
        pair_actions = np.pad(pair_actions, (0, terminal_count))
    matrix = RawCSR(indptr, next_states, probabilities, (len(pair_states), n_states))
    transition_rewards = TransitionRewards(rewards, input_epsilon)
    return assemble_model_data([matrix], None, transition_rewards, pair_states, pair_actions, options), terminal_states


def _find_run_indptr(*columns: Int64Array) -> Int64Array:
    """Return the boundaries of the maximal runs in which all `columns` are constant."""
    is_run_start = np.zeros(len(columns[0]) + 1, np.bool_)
    is_run_start[0] = is_run_start[-1] = True
    for column in columns:
        is_run_start[1:-1] |= column[1:] != column[:-1]
    return np.flatnonzero(is_run_start)


def _find_implicit_terminal_states(
    source_states: Int64Array, next_states: Int64Array, n_states: int, labels: Labels
) -> Int64Array:
    """Return the states that occur in `next_states` but not in `source_states`."""
    if n_states > len(source_states) + len(next_states):
        # Some state occurs in neither vector. Raise before allocating a mask of n_states entries.
        check_states_have_actions(np.union1d(source_states, next_states), range(n_states), labels)
    has_no_action = np.ones(n_states, np.bool_)
    has_no_action[source_states] = False
    return np.unique(next_states[has_no_action[next_states]]) if has_no_action.any() else next_states[:0]
