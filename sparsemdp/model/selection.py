"""The rule by which an argument refers to states or actions.

Masks and numpy integer arrays are positional. Any other entry is a label or, if it is an integer that is no label, an
index. An integer that is the index of one item and the label of another is an error.
"""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsemdp.model.construction.vectors import check_range, convert_to_int64
from sparsemdp.model.labels import Labels, format_label
from sparsemdp.runtime.arrays import Int64Array, Mask

# A mask, an index array, one label or index, a collection of those, or a predicate on labels.
type StateSelection = ArrayLike | Iterable[Any] | Callable[[Any], object]


def resolve_state_mask(
    selection: StateSelection, labels: Labels, state_count: int, name: str, error_type: type[ValueError] = ValueError
) -> Mask:
    """Return a new mask of the selected states. `name` is the parameter name for messages of `error_type`."""
    resolved = _resolve_selection(selection, labels, state_count, name, error_type)
    if resolved.dtype == np.bool_:
        return resolved.copy()
    mask = np.zeros(state_count, np.bool_)
    mask[resolved] = True
    return mask


def resolve_state_indices(
    selection: StateSelection, labels: Labels, state_count: int, name: str, error_type: type[ValueError] = ValueError
) -> Int64Array:
    """Return the indices of the selected states, in the order in which `selection` lists them."""
    resolved = _resolve_selection(selection, labels, state_count, name, error_type)
    return np.flatnonzero(resolved) if resolved.dtype == np.bool_ else resolved


def resolve_entries(
    entries: Sequence[Any],
    labels: Labels,
    kind: Literal["state", "action"],
    count: int,
    name: str,
    error_type: type[ValueError] = ValueError,
) -> Int64Array:
    """Return the index of each entry among `count` states or actions. The entries are all labels or all indices."""
    try:
        distinct_entries = dict.fromkeys(entries)
    except TypeError as cause:
        raise error_type(f"the entries of {name} must be {kind} labels or indices ({cause}).") from None
    label_only_entries, index_only_entries = [], []
    for entry in distinct_entries:
        index_by_label = labels.get_index(kind, entry)
        is_index = isinstance(entry, int | float | np.integer | np.floating) and 0 <= entry < count and entry % 1 == 0
        if index_by_label is None:
            if not is_index:
                raise error_type(f"{name}: {labels.format_unknown(kind, entry, count)}")
            index_only_entries.append(entry)
        elif not is_index:
            label_only_entries.append(entry)
        elif index_by_label != entry:
            raise error_type(_format_ambiguity(labels, kind, int(entry), index_by_label, name))
        distinct_entries[entry] = int(entry) if index_by_label is None else index_by_label
    if label_only_entries and index_only_entries:
        raise error_type(
            f"{name} mixes labels and indices: {label_only_entries[0]!r} is a label, "
            f"but there is no {kind} with the label {index_only_entries[0]!r}."
        )
    return np.fromiter(map(distinct_entries.__getitem__, entries), np.int64, len(entries))


def is_index_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "iu"


def convert_to_list(collection: Any) -> list[Any]:
    """Return the entries of a collection; those of an array as Python objects."""
    return collection.tolist() if hasattr(collection, "tolist") else list(collection)


def _resolve_selection(
    selection: Any, labels: Labels, state_count: int, name: str, error_type: type[ValueError]
) -> NDArray[Any]:
    """Return a mask or an index vector, which may alias `selection`."""
    if isinstance(selection, np.ndarray) and selection.dtype.kind in "biu":
        if selection.dtype == np.bool_:
            return _check_mask(selection, state_count, name, error_type)
        indices = convert_to_int64(np.atleast_1d(selection), name, error_type)
        check_range(indices, state_count, name, error_type)
        _reject_integer_mask(indices, state_count, name, error_type)
        return indices
    if isinstance(selection, Mapping):
        raise error_type(f"{name} must be a mask, a list of states or a predicate, not {type(selection).__name__}.")
    if _is_single_state(selection, labels):
        entries = [selection]
    elif callable(selection):
        return _apply_predicate(selection, labels, state_count, name, error_type)
    else:
        entries = convert_to_list(np.atleast_1d(selection) if hasattr(selection, "__array__") else selection)
        if labels.states is None and set(map(type, entries)) == {int}:  # Indices need no look-up by entry.
            return _resolve_selection(
                convert_to_int64(entries, name, error_type), labels, state_count, name, error_type
            )
    if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
        is_boolean_label = labels.states is not None and isinstance(labels.states.item(0), bool)
        if len(entries) == state_count or not is_boolean_label:
            return _check_mask(np.array(entries), state_count, name, error_type)
    _reject_integer_mask(entries, state_count, name, error_type)
    return resolve_entries(entries, labels, "state", state_count, name, error_type)


def _is_single_state(selection: Any, labels: Labels) -> bool:
    if isinstance(selection, str | bytes) or labels.get_index("state", selection) is not None:
        return True
    if isinstance(selection, tuple) and labels.states is not None:
        # Among tuple labels, (9, 9) is an unknown label and not a pair of indices.
        has_only_labels = all(labels.get_index("state", entry) is not None for entry in selection)
        is_nested = any(isinstance(entry, tuple) for entry in selection)
        return not (has_only_labels or is_nested) and any(isinstance(label, tuple) for label in labels.states)
    return not (isinstance(selection, Iterable) or callable(selection))


def _apply_predicate(
    predicate: Callable[[Any], object], labels: Labels, state_count: int, name: str, error_type: type[ValueError]
) -> Mask:
    mask = np.zeros(state_count, np.bool_)
    for state, label in enumerate(labels.list_states(state_count)):
        try:
            result = predicate(label)
        except Exception as cause:
            cause.add_note(f"The predicate {name} was called with the state label {label!r}.")
            raise
        if isinstance(result, float | np.floating):
            raise error_type(
                f"the predicate {name} returned {result} for {labels.describe_state(state)}, expected a boolean."
            )
        mask[state] = bool(result)
    return mask


def _check_mask(mask: Mask, state_count: int, name: str, error_type: type[ValueError]) -> Mask:
    if mask.shape != (state_count,):
        raise error_type(f"{name} is a mask of shape {mask.shape}, but the model has {state_count} states.")
    return mask


def _reject_integer_mask(entries: Any, state_count: int, name: str, error_type: type[ValueError]) -> None:
    if len(entries) == state_count > 2 and all(
        isinstance(entry, numbers.Real) and entry in (0, 1) for entry in entries
    ):
        raise error_type(f"{name} looks like a mask of zeros and ones. Pass booleans, or list the states.")


def _format_ambiguity(labels: Labels, kind: str, value: int, index_by_label: int, name: str) -> str:
    if kind == "state":
        label_at_index = format_label(labels.states, value)
        variable = getattr(labels, "state_variable", "state")
        remedy = (
            f"For the label, pass lambda {variable}: {variable} == {value}. For the index, pass np.array([{value}])."
        )
    else:
        label_at_index = format_label(labels.actions, value)
        remedy = (
            f"For labels, pass a dict from state to action, as in {{state: {value}}}. "
            f"For indices, pass a numpy integer array, as in np.array([{value}, ...])."
        )
    return (
        f"{value} in {name} is ambiguous: it could be the {kind} with label {value} (index {index_by_label}) "
        f"or the {kind} with index {value} (label {label_at_index}).\n{remedy}"
    )
