"""Write a model as a transition table."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp.io.files import FilePath
from sparsemdp.io.offsets import expand_offsets
from sparsemdp.io.tables.cells import format_label, parse_labels
from sparsemdp.io.tables.headers import SET_PREFIX
from sparsemdp.io.tables.near_duplicates import find_near_duplicate_action, find_near_duplicate_states
from sparsemdp.io.tables.writing import CategoricalColumn, Column, write_table
from sparsemdp.model import MDP

_UNSUPPORTED_CHARACTER = re.compile("[\0\r\ud800-\udfff]")
_REMEDY = "Save the model as .npz."


def save_table(mdp: MDP, path: FilePath) -> None:
    state_labels = _round_trip_labels(mdp.state_labels, "state")
    action_labels = _round_trip_labels(mdp.action_labels, "action")
    for name in mdp.sets:
        if not isinstance(name, str) or name != name.strip() or not name.isprintable():
            raise ValueError(f"a table cannot store the set name {name!r}. {_REMEDY}")
    transitions = mdp.csr.to_csr()
    pairs = expand_offsets(transitions.indptr.astype(np.int64))
    next_states, probabilities = transitions.indices, transitions.data
    if state_labels is not None:
        # The reader rejects a near duplicate that is never entered, so each gets a self-loop of probability 0.
        duplicates = np.array([state for state, _ in find_near_duplicate_states(state_labels, next_states)], np.int32)
        pairs = np.append(pairs, mdp.csr.state_indptr[duplicates])
        next_states = np.append(next_states, duplicates)
        probabilities = np.pad(probabilities, (0, len(duplicates)))
    states, actions = mdp.states[pairs], mdp.actions[pairs]
    if action_labels is not None and (
        duplicate_actions := find_near_duplicate_action(action_labels, states, actions, probabilities)
    ):
        label, earlier_label = action_labels[list(duplicate_actions)]
        raise ValueError(
            f"in a table, the action {label!r} would be rejected as a typo of {earlier_label!r}. {_REMEDY}"
        )
    columns: dict[str, Column] = {
        "state": CategoricalColumn(states, mdp.state_labels),
        "action": CategoricalColumn(actions, mdp.action_labels),
        "next_state": CategoricalColumn(next_states, mdp.state_labels),
        "probability": probabilities,
        "reward": mdp.rewards[pairs],
    }
    write_table(path, columns | {SET_PREFIX + name: mask[states].view(np.uint8) for name, mask in mdp.sets.items()})


def _round_trip_labels(labels: NDArray[Any] | None, field: str) -> NDArray[Any] | None:
    """Return the labels as the reader will parse them. Raise ValueError if one would be lost."""
    if labels is None:
        return None
    cells = list(map(format_label, labels))
    parsed_labels = parse_labels(cells)
    index_by_label: dict[Any, int] = {}
    for index, (cell, label) in enumerate(zip(cells, parsed_labels, strict=True)):
        if _UNSUPPORTED_CHARACTER.search(cell):
            raise ValueError(f"a table cannot store the {field} label {labels[index]!r}. {_REMEDY}")
        if index_by_label.setdefault(label, index) != index:
            raise ValueError(
                f"a table cannot distinguish {field}s {index_by_label[label]} and {index}: both are {cell}. {_REMEDY}"
            )
    return np.fromiter(parsed_labels, object, len(parsed_labels))
