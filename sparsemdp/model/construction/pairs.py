"""The pair form, which every other form is reduced to."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from sparsemdp._kernels.pairs import index_pairs
from sparsemdp.errors import ModelError
from sparsemdp.model.construction.rows import build_grouped_csr
from sparsemdp.model.construction.source import RawCSR, RawMatrix, RowSource, convert_to_raw_matrix
from sparsemdp.model.construction.transition_rewards import TransitionRewards
from sparsemdp.model.construction.vectors import (
    MAX_ID_COUNT,
    check_lengths,
    check_range,
    convert_to_float64,
    convert_to_int64,
)
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.model.labels import Labels
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array

_ID_BIT_COUNT = MAX_ID_COUNT.bit_length()


class ModelData(NamedTuple):
    """The validated arrays of a model, which share no memory with the input."""

    csr: GroupedCSR
    rewards: Float64Array
    actions: Int32Array
    infinities: frozenset[float]  # The infinite rewards that marked pairs as unavailable.
    min_action_count: int = 0  # The width A of the input, if its form has one.
    max_episode_steps: int | None = None  # The time limit of the environment that the model was built from.
    reward_remainders: Float64Array | None = None  # Exact minus stored expected reward, by pair.
    start_probabilities: Float64Array | None = None  # By state; None if uniform on sets["init"].
    has_declared_rows: bool = False  # The input named each pair's row, so files and pickles store every row once.


class ConstructionOptions(NamedTuple):
    normalize: bool
    labels: Labels
    threads: int


def convert_pair_form(
    transitions: Any,
    rewards: ArrayLike,
    states: ArrayLike,
    actions: ArrayLike,
    options: ConstructionOptions,
    owned_states: range | None = None,
) -> ModelData:
    """Convert a (pairs, S) matrix and three vectors. `owned_states` are those of this MPI rank, by default all."""
    matrix = convert_to_raw_matrix(transitions, "transitions")
    rewards = convert_to_float64(rewards, "rewards")
    states, actions = convert_to_int64(states, "states"), convert_to_int64(actions, "actions")
    check_lengths(matrix.shape[0], "rows of transitions", rewards=rewards, states=states, actions=actions)
    return assemble_model_data([matrix], None, rewards, states, actions, options, owned_states)


def convert_post_decision_form(
    transitions: Any,
    row_indices: ArrayLike,
    rewards: ArrayLike,
    states: ArrayLike,
    actions: ArrayLike,
    options: ConstructionOptions,
) -> ModelData:
    """Convert a (rows, S) matrix and four vectors with one entry per pair."""
    matrix = convert_to_raw_matrix(transitions, "transitions")
    row_indices, rewards = convert_to_int64(row_indices, "row_indices"), convert_to_float64(rewards, "rewards")
    states, actions = convert_to_int64(states, "states"), convert_to_int64(actions, "actions")
    check_lengths(len(row_indices), "entries of row_indices", rewards=rewards, states=states, actions=actions)
    check_range(row_indices, matrix.shape[0], "row_indices")
    return assemble_model_data([matrix], row_indices, rewards, states, actions, options, has_declared_rows=True)


def export_rows(model_data: ModelData) -> tuple[sp.csr_array, Int32Array | None]:
    """Return the matrix for a file or pickle, and the row of each pair unless the matrix has one row per pair."""
    csr = model_data.csr
    if csr.row_of_pair is None or not model_data.has_declared_rows:
        return csr.to_csr(), None
    return replace(csr, row_of_pair=None).to_csr(), csr.row_of_pair


def assemble_model_data(
    matrices: Sequence[RawMatrix],
    selection: Int64Array | None,
    rewards: Float64Array | TransitionRewards,
    states: Int64Array,
    actions: Int64Array,
    options: ConstructionOptions,
    owned_states: range | None = None,
    *,
    has_declared_rows: bool = False,
) -> ModelData:
    """Build the model data from pairs in any order. Pair p has row `selection[p]` of the stacked matrices.

    Rewards by transition require one CSR matrix and no selection. With `has_declared_rows`, a row that several pairs
    select is read and stored once.
    """
    transition_rewards = None
    if isinstance(rewards, TransitionRewards):
        assert isinstance(matrices[0], RawCSR)
        transition_rewards = rewards
        rewards = transition_rewards.estimate_means(matrices[0])
    owned_states = range(matrices[0].shape[1]) if owned_states is None else owned_states
    infinities: frozenset[float] = frozenset()
    indexed = _index_pairs(rewards, states, actions, owned_states, options.threads)
    if indexed is None:
        available_pairs, infinities = _sort_available_pairs(rewards, states, actions, owned_states, options.labels)
        selection = available_pairs if selection is None else selection[available_pairs]
        rewards, states, actions = rewards[available_pairs], states[available_pairs], actions[available_pairs]
        indexed = _index_pairs(rewards, states, actions, owned_states, options.threads)
        if indexed is None:
            raise ModelError("the arrays changed while the model was being built from them.")
    state_indptr, stored_actions, stored_rewards = indexed
    row_of_pair = None
    if has_declared_rows and selection is not None:
        selection, row_of_pair = _find_selected_rows(selection, matrices[0].shape[0])
    source = RowSource(matrices, selection)

    def describe_row(row: int) -> str:
        pair = row if row_of_pair is None else (row_of_pair == row).argmax()
        description = options.labels.describe_pair(states[pair], actions[pair])
        return f"{description} (row {selection[row]})" if has_declared_rows and selection is not None else description

    csr = build_grouped_csr(source, state_indptr, describe_row, normalize=options.normalize, threads=options.threads)
    if row_of_pair is not None:
        csr.row_of_pair = row_of_pair if csr.row_of_pair is None else csr.row_of_pair[row_of_pair]
    remainders = None
    if transition_rewards is not None:
        remainders = transition_rewards.refine_means(stored_rewards, csr, source, options.threads)
    return ModelData(
        csr,
        stored_rewards,
        stored_actions,
        infinities,
        reward_remainders=remainders,
        has_declared_rows=has_declared_rows,
    )


def _find_selected_rows(selection: Int64Array, row_count: int) -> tuple[Int64Array, Int32Array | None]:
    """Return the distinct rows of `selection` and each pair's index among them, or None if no row is shared."""
    is_selected = np.zeros(row_count, np.bool_)
    is_selected[selection] = True
    rows = np.flatnonzero(is_selected)
    if len(rows) == len(selection):
        return selection, None
    return rows, (np.cumsum(is_selected, dtype=np.int32) - 1)[selection]


def check_states_have_actions(present_states: Int64Array, owned_states: range, labels: Labels) -> None:
    """Raise for the first state that is not in `present_states`, which is sorted and unique."""
    if len(present_states) < len(owned_states):
        gaps = np.flatnonzero(present_states != np.arange(owned_states.start, owned_states.start + len(present_states)))
        state = owned_states.start + (gaps[0] if len(gaps) else len(present_states))
        raise ModelError(
            f"{labels.describe_state(state)} has no available action.\n"
            "If it is terminal, give it a self-loop with reward 0. State indices start at 0."
        )


def encode_pair_keys(states: Int64Array, actions: Int64Array) -> Int64Array:
    """Return one integer per pair that sorts by state, then by action. Both ids must be below MAX_ID_COUNT."""
    return states << _ID_BIT_COUNT | actions


def decode_pair_keys(keys: Int64Array) -> tuple[Int64Array, Int64Array]:
    """Return the states and actions of the `keys` from `encode_pair_keys`."""
    return keys >> _ID_BIT_COUNT, keys & MAX_ID_COUNT


def _index_pairs(
    rewards: Float64Array, states: Int64Array, actions: Int64Array, owned_states: range, threads: int
) -> tuple[Int64Array, Int32Array, Float64Array] | None:
    """Return state_indptr and copies of actions and rewards; None unless sorted, unique, complete and finite."""
    if len(owned_states) > len(states):
        return None
    state_indptr, stored_actions, stored_rewards = arrays.allocate_arena(
        (len(owned_states) + 1, np.int64), (len(states), np.int32), (len(states), np.float64)
    )
    is_canonical = index_pairs(
        states, actions, rewards, owned_states.start, state_indptr, stored_actions, stored_rewards, threads
    )
    return (state_indptr, stored_actions, stored_rewards) if is_canonical else None


def _sort_available_pairs(
    rewards: Float64Array, states: Int64Array, actions: Int64Array, owned_states: range, labels: Labels
) -> tuple[Int64Array, frozenset[float]]:
    """Validate the pairs. Return the available ones by state and action, and the infinities that mark the others."""
    check_range(states, owned_states.stop, "states", start=owned_states.start)
    check_range(actions, MAX_ID_COUNT, "actions")
    keys = encode_pair_keys(states, actions)
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    duplicates = np.flatnonzero(keys[1:] == keys[:-1])
    if len(duplicates):
        first, second = order[duplicates[0] : duplicates[0] + 2]
        raise ModelError(
            f"{labels.describe_pair(states[first], actions[first])} is given twice, in rows {first} and {second}.\n"
            "Expected one row per pair. To sum duplicates, use from_transitions."
        )
    is_nan = np.isnan(rewards)
    if is_nan.any():
        pair = is_nan.argmax()
        raise ModelError(
            f"the reward of {labels.describe_pair(states[pair], actions[pair])} is nan.\n"
            "If the action is unavailable in that state, mark it with available= or a reward of -inf."
        )
    available_pairs = order[np.isfinite(rewards)[order]]
    available_states = states[available_pairs]
    check_states_have_actions(available_states[np.diff(available_states, prepend=-1) != 0], owned_states, labels)
    return available_pairs, find_infinities(rewards)


def find_infinities(rewards: Float64Array) -> frozenset[float]:
    return frozenset(infinity for infinity in (-np.inf, np.inf) if (rewards == infinity).any())
