"""Conversion of mdpsolver's reward and transition formats to one row per state-action pair."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from sparsemdp.compat.mdpsolver.flattening import (
    Path,
    RaggedArray,
    flatten_nested,
    get_file_dtype,
    load_table,
    read_table,
)
from sparsemdp.compat.row_sums import compute_row_sums, get_float_dtype, rescale_rounded_rows
from sparsemdp.errors import ModelError
from sparsemdp.model import MDP
from sparsemdp.model.construction.pairs import ConstructionOptions, assemble_model_data, check_states_have_actions
from sparsemdp.model.construction.source import RawCSR
from sparsemdp.model.construction.vectors import MAX_ID_COUNT, check_range, convert_to_int64
from sparsemdp.model.labels import Labels
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.threads import count_threads


class PairRewards(NamedTuple):
    """The pairs that have rewards, sorted by state and action."""

    states: Int64Array
    actions: Int64Array
    rewards: Float64Array
    state_indptr: Int64Array

    @property
    def n_states(self) -> int:
        return len(self.state_indptr) - 1

    def describe_pair(self, pair: int) -> str:
        return Labels().describe_pair(self.states[pair], self.actions[pair])


def read_rewards(nested: Any, elementwise: Any, path: Path) -> PairRewards:
    if len(nested):
        return _convert_nested_rewards(flatten_nested(nested, "rewards", 2))
    table = read_table(elementwise, "rewardsElementwise", 3) if len(elementwise) else load_table(path, 3)
    return _convert_elementwise_rewards(table)


def read_transitions(
    pairs: PairRewards, with_zeros: Any, elementwise: Any, probabilities: Any, columns: Any, path: Path
) -> RawCSR:
    if len(with_zeros):
        matrix = _convert_dense_transitions(flatten_nested(with_zeros, "tranMatWithZeros", 3), pairs)
        dtype = get_float_dtype(with_zeros)
    elif len(elementwise):
        matrix = _convert_elementwise_transitions(read_table(elementwise, "tranMatElementwise", 4), pairs)
        dtype = get_float_dtype(elementwise)
    elif len(probabilities):
        matrix = _convert_sparse_transitions(
            flatten_nested(probabilities, "tranMatProbs", 3),
            flatten_nested(columns, "tranMatColumns", 3, indices=True),
            pairs,
        )
        dtype = get_float_dtype(probabilities)
    else:
        matrix, dtype = _convert_elementwise_transitions(load_table(path, 4), pairs), get_file_dtype(path)
    return matrix if dtype == np.float64 else rescale_rounded_rows(matrix, dtype)


def find_worst_row_sum(matrix: RawCSR, pairs: PairRewards) -> tuple[float, str]:
    """Return the row sum farthest from 1, and a description of its pair. The model stores only rescaled rows."""
    sums = compute_row_sums(matrix.indptr, matrix.data)
    sums[np.isinf(pairs.rewards)] = 1  # Unavailable pairs.
    pair = int(np.abs(sums - 1).argmax())
    return float(sums[pair]), pairs.describe_pair(pair)


def build_model(matrix: RawCSR, pairs: PairRewards) -> MDP:
    options = ConstructionOptions(False, Labels(), count_threads())
    model_data = assemble_model_data([matrix], None, pairs.rewards, pairs.states, pairs.actions, options)
    return MDP.from_model_data(model_data, options.labels, None)


def _convert_nested_rewards(rewards: RaggedArray) -> PairRewards:
    action_counts = np.diff(rewards.row_indptr)
    if not action_counts.all():
        raise ModelError(f"state {action_counts.argmin()} has no action.")
    states = np.repeat(np.arange(len(action_counts)), action_counts)
    actions = np.arange(len(states))
    actions -= np.repeat(rewards.row_indptr[:-1], action_counts)
    return PairRewards(states, actions, rewards.entries, rewards.row_indptr)


def _convert_elementwise_rewards(table: Float64Array) -> PairRewards:
    """Read rows of (state, action, reward)."""
    keys = _encode_pair_keys(table, "the rewards")
    order = np.argsort(keys, kind="stable")
    states, actions = keys[order] >> 31, keys[order] & MAX_ID_COUNT
    state_indptr = np.flatnonzero(np.diff(states, prepend=-1, append=-1))
    check_states_have_actions(states[state_indptr[:-1]], range(states[-1] + 1), Labels())
    return PairRewards(states, actions, table[order, 2], state_indptr)


def _convert_dense_transitions(probabilities: RaggedArray, pairs: PairRewards) -> RawCSR:
    _check_action_counts(probabilities, "tranMatWithZeros", pairs)
    nonzero_indices = np.flatnonzero(probabilities.entries != 0)
    indptr = np.searchsorted(nonzero_indices, probabilities.row_indptr)
    columns = nonzero_indices - np.repeat(probabilities.row_indptr[:-1], np.diff(indptr))
    return RawCSR(indptr, columns, probabilities.entries[nonzero_indices], (len(pairs.states), pairs.n_states))


def _convert_sparse_transitions(probabilities: RaggedArray, columns: RaggedArray, pairs: PairRewards) -> RawCSR:
    _check_action_counts(probabilities, "tranMatProbs", pairs)
    _check_action_counts(columns, "tranMatColumns", pairs)
    if (is_mismatch := probabilities.row_indptr != columns.row_indptr).any():
        location = pairs.describe_pair(int(is_mismatch.argmax()) - 1)
        raise ModelError(f"tranMatProbs and tranMatColumns differ in length at {location}.")
    return RawCSR(columns.row_indptr, columns.entries, probabilities.entries, (len(pairs.states), pairs.n_states))


def _convert_elementwise_transitions(table: Float64Array, pairs: PairRewards) -> RawCSR:
    """Read rows of (state, action, next state, probability)."""
    keys = _encode_pair_keys(table, "the transitions")
    reward_keys = pairs.states << 31 | pairs.actions
    rows = np.minimum(np.searchsorted(reward_keys, keys), len(reward_keys) - 1)
    if (has_no_reward := reward_keys[rows] != keys).any():
        state, action = divmod(keys[has_no_reward.argmax()], 2**31)
        raise ModelError(f"{Labels().describe_pair(state, action)} has transitions but no reward.")
    columns = convert_to_int64(table[:, 2], "the transitions' next states")
    check_range(columns, pairs.n_states, "the transitions' next states")
    matrix = sp.csr_array((table[:, 3], (rows, columns)), shape=(len(reward_keys), pairs.n_states))
    return RawCSR(matrix.indptr, matrix.indices, matrix.data, matrix.shape)


def _encode_pair_keys(table: Float64Array, name: str) -> Int64Array:
    """Pack the state and the action of each row into one sortable integer."""
    states = convert_to_int64(table[:, 0], f"{name}' states")
    actions = convert_to_int64(table[:, 1], f"{name}' actions")
    check_range(states, MAX_ID_COUNT, f"{name}' states")
    check_range(actions, MAX_ID_COUNT, f"{name}' actions")
    return states << 31 | actions


def _check_action_counts(nested: RaggedArray, name: str, pairs: PairRewards) -> None:
    """Check that each state has a row for each of its actions, which are numbered from 0."""
    action_counts = np.diff(nested.group_indptr)
    if len(action_counts) != pairs.n_states:
        raise ModelError(f"{name} has {len(action_counts)} states, but the rewards have {pairs.n_states}.")
    state_indptr = pairs.state_indptr
    is_mismatch = (np.diff(state_indptr) != action_counts) | (pairs.actions[state_indptr[1:] - 1] != action_counts - 1)
    if is_mismatch.any():
        state = is_mismatch.argmax()
        reward_actions = pairs.actions[state_indptr[state] : state_indptr[state + 1]].tolist()
        raise ModelError(
            f"state {state} has {action_counts[state]} actions in {name}, "
            f"but rewards for actions {reward_actions!r:.80}."
        )
