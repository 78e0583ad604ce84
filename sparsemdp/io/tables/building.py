"""Build a model from a `Table` with one row per transition, and check its labels for typos."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from sparsemdp.errors import ModelError
from sparsemdp.io.episodes import TERMINATED, Transitions, redirect_terminated_transitions
from sparsemdp.io.tables.headers import SET_PREFIX
from sparsemdp.io.tables.near_duplicates import find_near_duplicate_action, find_near_duplicate_states
from sparsemdp.io.tables.table import Table
from sparsemdp.model import MDP
from sparsemdp.model.construction.typos import find_near_matches, format_terminal_typo_error
from sparsemdp.model.construction.vectors import MAX_ID_COUNT
from sparsemdp.model.labels import Labels
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask

TerminalLabels = Collection[Any] | Literal[True] | None


def select_outcome(table: Table, outcome: Any) -> Table:
    """Return the rows of one of the models that an idoutcome column distinguishes."""
    if "outcome" not in table.columns:
        if outcome is not None:
            raise ModelError(f"outcome={outcome!r} requires a column idoutcome, but the table has none.")
        return table
    (codes,), outcomes = table.factorize_labels("outcome")
    if outcome is None and len(outcomes) == 1:
        return table
    names = list(map(str, outcomes))
    if str(outcome) not in names:
        raise ModelError(
            f"the table contains {len(names)} models, distinguished by idoutcome ({names[0]} to {names[-1]})"
            f"{'' if outcome is None else f', and {outcome!r} is not among them'}.\nSelect one with outcome=."
        )
    return table.select_rows(codes == names.index(str(outcome)))


def build_model(
    table: Table,
    terminal: TerminalLabels,
    normalize: bool,
    read_rewards: Callable[[Int64Array, Int64Array, Labels], Float64Array] | None = None,
) -> MDP:
    """Return the model. `read_rewards(states, actions, labels)`, if set, supplies the reward of each row."""
    probabilities = table.read_probabilities()
    rewards = table.read_numbers("reward", probabilities != 0) if "reward" in table.columns else np.zeros(len(table))
    (states, next_states), state_labels = table.factorize_labels("state", "next_state")
    (actions,), action_labels = table.factorize_labels("action")
    if not table.has_header:
        _check_column_order(table)
    _check_state_labels(table, states, next_states, state_labels, terminal)
    if table.is_from_file and action_labels.dtype == object:
        _check_action_labels(table, states, actions, probabilities, action_labels)
    labels = Labels(_drop_identity_labels(state_labels), _drop_identity_labels(action_labels))
    if labels.states is None and labels.actions is not None and _are_valid_ids(action_labels):
        actions, labels = action_labels[actions], Labels()
    if read_rewards is not None:
        rewards = read_rewards(states, actions, labels)
    transitions = Transitions(states, actions, next_states, probabilities, rewards)
    n_states = len(state_labels)
    sets = {}
    if "terminated" in table.columns:
        is_terminated = table.read_flags("terminated")
        transitions, sets[TERMINATED] = redirect_terminated_transitions(transitions, is_terminated, n_states)
        if len(sets[TERMINATED]) > n_states:
            n_states += 1
            labels = _append_terminated_label(labels)
    return MDP.from_transitions(
        *transitions,
        terminal=True,
        normalize=normalize,
        state_labels=labels.states,
        action_labels=labels.actions,
        sets=sets | _read_sets(table, states, n_states),
    )


def _append_terminated_label(labels: Labels) -> Labels:
    if labels.states is None:
        return labels
    if TERMINATED in labels.states.tolist():
        raise ModelError(f"the state label {TERMINATED!r} is reserved for the end of an episode. Rename that state.")
    return Labels(np.append(labels.states.astype(object), TERMINATED), labels.actions)


def _are_valid_ids(sorted_labels: NDArray[Any]) -> bool:
    return sorted_labels.dtype.kind == "i" and 0 <= sorted_labels[0] <= sorted_labels[-1] < MAX_ID_COUNT


def _drop_identity_labels(labels: NDArray[Any]) -> NDArray[Any] | None:
    """Return None if each label equals its index, and otherwise `labels`."""
    return None if _are_valid_ids(labels) and labels[-1] == len(labels) - 1 else labels


def _read_sets(table: Table, states: Int64Array, n_states: int) -> dict[str, Mask]:
    sets = {}
    for field in table.columns:
        if field.startswith(SET_PREFIX):
            mask = np.zeros(n_states, np.bool_)
            mask[states[table.read_flags(field)]] = True
            sets[field.removeprefix(SET_PREFIX).strip()] = mask
    return sets


def _check_column_order(table: Table) -> None:
    """Require evidence that the first column of a headerless table, and not the second, contains the states."""
    (first_column, second_column, next_states), _ = table.factorize_labels("state", "action", "next_state")
    targets = np.unique(next_states)
    if np.isin(targets, first_column).sum() <= np.isin(targets, second_column).sum():
        raise ModelError("The values also fit another order. Add a first line that names the columns.")


def _check_state_labels(
    table: Table, states: Int64Array, next_states: Int64Array, labels: NDArray[Any], terminal: TerminalLabels
) -> None:
    """Reject a state that is never left or never entered, if its label appears to be a typo."""
    declared_terminals = _find_declared_terminals(states, next_states, labels, terminal)
    if labels.dtype != object:
        return
    # A transition that ends the episode declares its target terminal.
    targets = next_states[~table.read_flags("terminated")] if "terminated" in table.columns else next_states
    entry_counts = np.bincount(targets, minlength=len(labels))
    entry_counts[states] = entry_counts[declared_terminals] = 0
    candidates = [] if terminal is True else np.flatnonzero(entry_counts)[::-1].tolist()
    candidates.sort(key=entry_counts.__getitem__)  # Of two spellings, the rarer is the typo.
    for state, match in find_near_matches(labels, candidates):
        raise table.create_error((next_states == state).argmax(), format_terminal_typo_error(labels, state, match))
    for state, duplicate in find_near_duplicate_states(labels, next_states) if table.is_from_file else ():
        raise table.create_error(
            (states == state).argmax(),
            f"state {labels[state]!r} is never entered, and its label nearly matches {labels[duplicate]!r}.\n"
            "Use one spelling or, if they are two states, add a self-loop row with probability 0.",
        )


def _find_declared_terminals(
    states: Int64Array, next_states: Int64Array, labels: NDArray[Any], terminal: TerminalLabels
) -> list[int]:
    """Return the indices of the states that `terminal` lists by label, or by the text of the label."""
    if terminal is None or isinstance(terminal, bool):
        return []
    index_by_label = {str(label): index for index, label in enumerate(labels.tolist())}
    index_by_label.update((label, index) for index, label in enumerate(labels.tolist()))
    has_exit = np.zeros(len(labels), np.bool_)
    has_exit[states[states != next_states]] = True
    indices = []
    for label in [terminal] if isinstance(terminal, str) or not isinstance(terminal, Iterable) else terminal:
        if label not in index_by_label:
            raise ModelError(f"terminal= names {label!r}, but the table has no such state.")
        if has_exit[index_by_label[label]]:
            raise ModelError(f"terminal= names {label!r}, but that state has transitions to other states.")
        indices.append(index_by_label[label])
    return indices


def _check_action_labels(
    table: Table, states: Int64Array, actions: Int64Array, probabilities: Float64Array, labels: NDArray[Any]
) -> None:
    if duplicates := find_near_duplicate_action(labels, states, actions, probabilities):
        row, earlier_row = (int((actions == action).argmax()) for action in duplicates)
        label, earlier_label = labels[list(duplicates)]
        raise table.create_error(
            row,
            f"action {label!r} nearly matches {earlier_label!r} in {table.describe_row(earlier_row)}.\n"
            "Use one spelling or, if they are two actions, rename one.",
        )
