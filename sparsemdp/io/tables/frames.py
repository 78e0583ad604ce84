"""Build a model from a transition table in a DataFrame."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp.io.reward_selection import RewardSelector
from sparsemdp.io.tables.building import TerminalLabels, build_model, select_outcome
from sparsemdp.io.tables.factorization import import_pandas
from sparsemdp.io.tables.headers import (
    DEFAULT_COLUMN_ORDER,
    LABEL_FIELDS,
    OPTIONAL_FIELDS,
    collect_custom_headers,
    create_missing_column_error,
    find_field_columns,
    find_set_columns,
    list_numeric_fields,
)
from sparsemdp.io.tables.table import Table
from sparsemdp.model import MDP


def from_table(
    frame: Any,
    *,
    reward: RewardSelector = None,
    columns: Mapping[str, str] | None = None,
    outcome: Any = None,
    terminal: TerminalLabels = None,
    normalize: bool = False,
) -> MDP:
    """Build a model from a table with the columns state, action, next_state, probability and reward.

    Common header aliases are recognized, in any case and spacing. States and actions may be numbers or any hashable
    labels. Repeated triples add up, and a state that is only ever entered is terminal, and is in ``sets["terminal"]``.

    Parameters
    ----------
    frame
        A pandas DataFrame, or an input of its constructor: a dict of columns or a list of dicts. Plain tuples
        are read as (state, action, next state, probability, reward).
    reward
        The header of the column to read as the reward, or False for a model without rewards.
    columns
        Custom column headers, such as ``{"state": "stock", "next_state": "stock tomorrow"}``.
    outcome
        The model to read from a table that holds several, distinguished by an ``idoutcome`` column.
    terminal
        The labels of terminal states, or True for all that are only ever entered. Needed only for a label that
        nearly matches another, which is otherwise rejected as a typo.
    normalize
        Rescale each pair's probabilities to sum to 1.

    Examples
    --------
    >>> mdp = from_table({"state": ["on", "on"], "action": ["run", "run"], "next_state": ["on", "off"],
    ...                   "probability": [0.9, 0.1], "reward": [10, 0]})
    >>> mdp.state_labels.tolist(), mdp.rewards.tolist()
    (['on', 'off'], [9.0, 0.0])
    """
    if isinstance(frame, str | Path):
        raise TypeError(f"frame must be a DataFrame, not the path {frame!r}. Read a file with sparsemdp.load.")
    frame = _convert_to_frame(frame)
    custom_headers = collect_custom_headers(columns, reward)
    numeric_fields = list_numeric_fields(has_reward=reward is not False)
    fields = [*LABEL_FIELDS, *numeric_fields]
    headers = list(map(str, frame.columns))
    column_indices = find_field_columns(headers, fields, custom_headers) | find_set_columns(headers)
    for field in fields:
        if field not in column_indices and (field in custom_headers or field not in OPTIONAL_FIELDS):
            raise create_missing_column_error(field, headers, custom_headers)
    cells = {field: _convert_to_array(frame.iloc[:, index]) for field, index in column_indices.items()}
    table = Table(cells, headers, lambda row: f"row {frame.index[row]}", is_from_file=False)
    table = table.resolve_decimal_mark(numeric_fields, ".").drop_blank_rows()
    return build_model(select_outcome(table, outcome), terminal, normalize)


def _convert_to_frame(data: Any) -> Any:
    frame = import_pandas().DataFrame(data)
    if not hasattr(data, "columns") and list(frame.columns) == list(range(len(DEFAULT_COLUMN_ORDER))):
        return frame.set_axis(DEFAULT_COLUMN_ORDER, axis=1)
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame


def _convert_to_array(series: Any) -> NDArray[Any]:
    # pandas converts nullable integers to floats if one is missing, which would merge large ids.
    cells = series.to_numpy()
    if cells.dtype.kind == "f" and series.dtype.kind != "f" and (np.abs(cells) >= 2**53).any():
        cells = np.full(len(cells), None)
        cells[series.notna().to_numpy()] = series.dropna().to_numpy(object)
    return np.asarray(cells)
