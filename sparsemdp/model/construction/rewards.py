"""Replacement of a model's rewards, without copying its transition rows."""

from dataclasses import replace

import numpy as np

from sparsemdp._kernels.vectors import is_finite
from sparsemdp.errors import ModelError
from sparsemdp.model.construction.pairs import ModelData, check_states_have_actions, find_infinities
from sparsemdp.model.labels import Labels
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Mask


def replace_rewards(
    model_data: ModelData, rewards: Float64Array, states: Int32Array, n_actions: int, labels: Labels
) -> ModelData:
    """Return `model_data` with `rewards` by state, by state and action, or by pair. `states` has one entry per pair."""
    csr, actions, infinities = model_data.csr, model_data.actions, frozenset[float]()
    if rewards.shape == (csr.n_pairs,):
        rewards = rewards.copy()
    elif rewards.shape == (csr.n_states,):
        rewards = rewards[states]
    elif rewards.shape == (csr.n_states, n_actions):
        if rewards.size > csr.n_pairs and model_data.infinities:
            _check_no_restored_pairs(rewards, states, actions, labels)
        infinities = find_infinities(rewards) if rewards.size > csr.n_pairs else infinities
        rewards = rewards.flatten() if rewards.size == csr.n_pairs else rewards[states, actions]
    else:
        raise ModelError(
            f"rewards has shape {rewards.shape}, but must be (S,) = {(csr.n_states,)}, "
            f"(S, A) = {csr.n_states, n_actions} or (pairs,) = {(csr.n_pairs,)}."
        )
    model_data = model_data._replace(
        rewards=rewards, reward_remainders=None, infinities=infinities, min_action_count=n_actions
    )
    if is_finite(rewards):
        return model_data
    if (is_nan := np.isnan(rewards)).any():
        pair = is_nan.argmax()
        raise ModelError(
            f"the reward of {labels.describe_pair(states[pair], actions[pair])} is nan.\n"
            "To make the action unavailable in that state, give it a reward of -inf."
        )
    return _select_pairs(
        model_data._replace(infinities=infinities | find_infinities(rewards)), np.isfinite(rewards), labels
    )


def _check_no_restored_pairs(table: Float64Array, states: Int32Array, actions: Int32Array, labels: Labels) -> None:
    """A finite reward in place of an infinite one asks for a pair whose transitions the model does not have."""
    is_restored = np.isfinite(table)
    is_restored[states, actions] = False
    if is_restored.any():
        state, action = divmod(int(is_restored.argmax()), table.shape[1])
        raise ModelError(
            f"rewards gives {labels.describe_pair(state, action)} the reward {table[state, action]}, but this model "
            "dropped the pairs with an infinite reward, and cannot restore them.\nTo vary the available pairs, call "
            "with_rewards on a model built with finite rewards. To leave this pair unavailable, give it nan."
        )


def _select_pairs(model_data: ModelData, is_selected: Mask, labels: Labels) -> ModelData:
    """The remaining pairs index the original rows."""
    csr, pairs = model_data.csr, np.flatnonzero(is_selected)
    state_indptr = np.searchsorted(pairs, csr.state_indptr)
    check_states_have_actions(np.flatnonzero(np.diff(state_indptr)), range(csr.n_states), labels)
    row_of_pair = pairs.astype(np.int32) if csr.row_of_pair is None else csr.row_of_pair[pairs]
    return model_data._replace(
        csr=replace(csr, state_indptr=state_indptr, row_of_pair=row_of_pair),
        rewards=model_data.rewards[pairs],
        actions=model_data.actions[pairs],
    )
