"""Find near-duplicate labels: those that are equal after normalizing case, character width and spacing."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp.model.construction.rows import ROW_SUM_TOLERANCE
from sparsemdp.model.construction.typos import normalize_label
from sparsemdp.runtime.arrays import Float64Array


def find_near_duplicate_states(
    labels: NDArray[Any], next_states: NDArray[np.integer[Any]]
) -> Iterator[tuple[int, int]]:
    """Yield each state that is not in `next_states` and has a near duplicate, together with that duplicate."""
    is_never_entered = np.ones(len(labels), np.bool_)
    is_never_entered[next_states] = False
    if not is_never_entered.any():
        return
    keys = list(map(normalize_label, labels))
    last_state_by_key = {key: state for state, key in enumerate(keys)}
    if len(last_state_by_key) == len(keys):
        return
    first_state_by_key = {key: state for state, key in reversed(list(enumerate(keys)))}
    for state in np.flatnonzero(is_never_entered).tolist():
        if duplicates := {first_state_by_key[keys[state]], last_state_by_key[keys[state]]} - {state}:
            yield state, min(duplicates)


def find_near_duplicate_action(
    labels: NDArray[Any], states: NDArray[Any], actions: NDArray[Any], probabilities: Float64Array
) -> tuple[int, int] | None:
    """Return an action and an earlier near duplicate, unless some state has both, each with a row sum of 1."""
    first_action_by_key: dict[str, int] = {}
    groups = np.array(
        [first_action_by_key.setdefault(normalize_label(label), action) for action, label in enumerate(labels)]
    )
    action_count = len(labels)
    if len(first_action_by_key) == action_count:
        return None
    row_mask = (np.bincount(groups)[groups] > 1)[actions]
    pair_keys, pair_indices = np.unique(
        states[row_mask].astype(np.int64) * action_count + actions[row_mask], return_inverse=True
    )
    is_stochastic = np.abs(np.bincount(pair_indices, probabilities[row_mask]) - 1) <= ROW_SUM_TOLERANCE
    pair_states, pair_actions = np.divmod(pair_keys[is_stochastic], action_count)
    _, inverse, counts = np.unique(
        pair_states * action_count + groups[pair_actions], return_inverse=True, return_counts=True
    )
    distinguished_actions = pair_actions[counts[inverse] > 1]
    candidates = np.unique(actions[row_mask])
    for action in np.setdiff1d(candidates, distinguished_actions)[::-1].tolist():
        for duplicate in candidates[(groups[candidates] == groups[action]) & (candidates != action)].tolist():
            return max(action, duplicate), min(action, duplicate)
    return None


def match_normalized_labels(queries: NDArray[Any], labels: NDArray[Any]) -> list[int]:
    """Return the index in `labels` of each query's near duplicate, or -1 unless there is exactly one."""
    index_by_key: dict[str, int] = {}
    for index, key in enumerate(map(normalize_label, labels)):
        index_by_key[key] = -1 if key in index_by_key else index
    return [index_by_key.get(normalize_label(query), -1) for query in queries]
