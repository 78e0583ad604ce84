"""Alignment of pandas objects with one row per state, whose index may hold the state labels in any order."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from sparsemdp.model.labels import UnknownLabelError
from sparsemdp.model.mdp import MDP
from sparsemdp.runtime.arrays import Int64Array


def is_pandas(value: object) -> bool:
    return hasattr(value, "iloc")


def align_to_states(mdp: MDP, data: Any, name: str, fill_value: float | None = None) -> Any:
    """Return a Series, or a DataFrame by state and action, as an array in model order. Other types pass unchanged.

    States missing from the index get the value `fill_value`; if that is None, they raise ValueError.
    """
    if not is_pandas(data):
        return data
    entries = data.to_numpy()
    if entries.ndim == 2:
        actions = _resolve_axis_labels(data.columns, mdp.action_number, mdp.n_actions, name)
        if actions is not None:
            entries = _scatter_rows(entries.T, actions, mdp.n_actions, 0).T
    states = _resolve_axis_labels(data.index, mdp.state_number, mdp.n_states, name)
    if states is None:
        return entries
    if fill_value is None and len(states) < mdp.n_states:
        missing_state = np.bincount(states, minlength=mdp.n_states).argmin()
        raise ValueError(f"{name} has no entry for {mdp.labels.describe_state(missing_state)}.")
    return _scatter_rows(entries, states, mdp.n_states, fill_value or 0)


def is_indexed_by_state(mdp: MDP, series: Any, name: str) -> bool:
    """Return whether the index of `series` holds state labels, like the keys of a dict."""
    return _resolve_axis_labels(series.index, mdp.state_number, mdp.n_states, name) is not None


def _resolve_axis_labels(axis: Any, find_index: Callable[[Hashable], int], count: int, name: str) -> Int64Array | None:
    """Return the model index of each label in the pandas Index `axis`, or None if it holds only row numbers."""
    may_be_positional = axis.name is None and axis.dtype.kind in "iu" and len(axis) == count
    try:
        indices = np.fromiter(map(find_index, axis), np.int64, len(axis))
    except UnknownLabelError as error:
        if may_be_positional:
            return None
        raise ValueError(
            f"{name} is aligned by its labels, but {error}\nTo align by position, pass .to_numpy()."
        ) from None
    if not axis.is_unique:
        raise ValueError(f"{name} has the label {axis[axis.duplicated()].tolist()[0]!r} twice.")
    if may_be_positional and (axis.min(), axis.max()) == (0, count - 1):
        if (indices != np.arange(count)).any():
            raise ValueError(
                f"the index of {name} could hold labels or row numbers, which here give different orders.\n"
                'To align by label, name it, as with .rename_axis("state"). To align by position, pass .to_numpy().'
            )
        return None
    return indices


def _scatter_rows(rows: Any, indices: Int64Array, row_count: int, fill_value: float) -> Any:
    result = np.full((row_count, *rows.shape[1:]), fill_value, rows.dtype)
    result[indices] = rows
    return result
