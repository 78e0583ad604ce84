"""User-defined labels of states and actions."""

import numbers
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from sparsemdp.errors import ModelError
from sparsemdp.runtime.arrays import make_read_only


class UnknownLabelError(KeyError, ValueError):
    """No state or action has this label."""

    def __str__(self) -> str:
        return str(self.args[0])  # A KeyError would quote the whole message.


@dataclass(frozen=True, eq=False)
class Labels:
    """One label per state and per action id; None where the indices serve as labels."""

    states: NDArray[Any] | None = None
    actions: NDArray[Any] | None = None

    @classmethod
    def create(cls, states: Iterable[Any] | None, actions: Iterable[Any] | None) -> Labels:
        return cls(_copy_labels(states, "state"), _copy_labels(actions, "action"))

    def describe_state(self, state: SupportsIndex) -> str:
        return f"state {format_label(self.states, int(state))}"

    def describe_action(self, action: SupportsIndex) -> str:
        return f"action {format_label(self.actions, int(action))}"

    def describe_pair(self, state: SupportsIndex, action: SupportsIndex) -> str:
        return f"{self.describe_state(state)}, {self.describe_action(action)}"

    def find_state(self, label: Hashable, n_states: int) -> int:
        """Return the index of the state with this label."""
        return self._find_index("state", label, n_states)

    def find_action(self, label: Hashable, n_actions: int) -> int:
        """Return the id of the action with this label."""
        return self._find_index("action", label, n_actions)

    def list_states(self, state_count: int) -> Sequence[Any]:
        """Return the label of every state, as Python objects."""
        return range(state_count) if self.states is None else self.states.tolist()

    def get_index(self, kind: Literal["state", "action"], label: Any) -> int | None:
        """Return the index that has this explicit label, or None. `label` may be unhashable."""
        try:
            hash(label)
        except TypeError:
            return None
        index_by_label = self._get_index_map(kind)
        return None if index_by_label is None else index_by_label.get(label)

    def format_unknown(self, kind: Literal["state", "action"], label: object, count: int) -> str:
        """Return the error message for a label that none of the `count` states or actions has."""
        labels = self.states if kind == "state" else self.actions
        if labels is None:
            return f"there is no {kind} {label!r}: the {kind}s are numbered from 0 to {count - 1}."
        examples = ", ".join(map(repr, labels[:3].tolist()))
        return f"there is no {kind} {label!r}: the {kind}s are {examples}{', ...' * (len(labels) > 3)}"

    def _find_index(self, kind: Literal["state", "action"], label: Hashable, count: int) -> int:
        index_by_label = self._get_index_map(kind)
        if index_by_label is None:
            if isinstance(label, numbers.Integral) and 0 <= int(label) < count:
                return int(label)
        elif (index := index_by_label.get(label)) is not None:
            return index
        raise UnknownLabelError(self.format_unknown(kind, label, count))

    def _get_index_map(self, kind: Literal["state", "action"]) -> dict[Hashable, int] | None:
        return self._state_index_map if kind == "state" else self._action_index_map

    @cached_property
    def _state_index_map(self) -> dict[Hashable, int] | None:
        return _build_index_map(self.states)

    @cached_property
    def _action_index_map(self) -> dict[Hashable, int] | None:
        return _build_index_map(self.actions)


def get_label(labels: NDArray[Any] | None, index: int) -> Any:
    return int(index) if labels is None else labels.item(index)


def get_labels(labels: NDArray[Any] | None, indices: NDArray[Any]) -> NDArray[Any]:
    return indices if labels is None else labels[indices]


def _build_index_map(labels: NDArray[Any] | None) -> dict[Hashable, int] | None:
    return None if labels is None else dict(zip(labels.tolist(), range(len(labels)), strict=True))


def _copy_labels(labels: Iterable[Any] | None, kind: str) -> NDArray[Any] | None:
    """Return the labels as a read-only vector. The rows of a matrix become tuples."""
    if labels is None:
        return None
    if isinstance(labels, str | bytes | set | frozenset) or not isinstance(labels, Iterable):
        raise ModelError(
            f"{kind}_labels must list one label for each {kind}, in order, not be a {type(labels).__name__}."
        )
    if not isinstance(labels, np.ndarray):
        vector = np.fromiter(labels, dtype=object)  # np.array would unpack tuples.
    elif labels.ndim == 2:
        vector = np.fromiter(map(tuple, labels.tolist()), dtype=object)
    else:
        vector = labels.flatten()
    _check_unique_labels(vector, kind)
    return make_read_only(vector)


def _check_unique_labels(labels: NDArray[Any], kind: str) -> None:
    if labels.dtype.kind in "iuf":
        sorted_labels = np.sort(labels)
        if (sorted_labels[1:] != sorted_labels[:-1]).all():
            return
    label_list = labels.tolist()
    try:
        if len(set(label_list)) == len(label_list):
            return
    except TypeError as cause:
        raise ModelError(f"{kind} labels must be hashable, such as numbers, text or tuples ({cause}).") from cause
    first_index_by_label: dict[Hashable, int] = {}
    for index, label in enumerate(label_list):
        if first_index_by_label.setdefault(label, index) != index:
            raise ModelError(f"{kind}s {first_index_by_label[label]} and {index} have the same label, {label!r}.")


def format_label(labels: NDArray[Any] | None, index: int) -> str:
    return str(index) if labels is None or not 0 <= index < len(labels) else repr(labels.item(index))
