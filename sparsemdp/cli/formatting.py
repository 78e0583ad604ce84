"""Format model properties, aligned tables and JSON."""

import json
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp.model.dispatch import Model, is_factored
from sparsemdp.model.labels import get_labels

MAX_PREVIEW_LABELS = 5


def get_model_size(mdp: Model) -> dict[str, int]:
    size = {"states": mdp.n_states, "pairs": mdp.n_pairs}
    return size if is_factored(mdp) else size | {"transitions": mdp.n_transitions}


def format_model_size(size: Mapping[str, int]) -> str:
    return ", ".join(format_count(count, name.removesuffix("s")) for name, count in size.items())


def get_terminal_labels(mdp: Model) -> NDArray[Any]:
    """Return the labels of the states in `mdp.sets["terminal"]`, where constructors list implicit terminal states."""
    if is_factored(mdp):
        return np.zeros(0)
    return get_labels(mdp.state_labels, np.flatnonzero(mdp.sets.get("terminal", False)))


def format_terminal_rows(mdp: Model) -> list[tuple[str, str]]:
    """Return the summary row of the terminal states, or no row if there are none."""
    labels = get_terminal_labels(mdp)
    if len(labels) == 0:
        return []
    preview = format_label_preview(labels[:MAX_PREVIEW_LABELS].tolist(), len(labels))
    return [("terminal", f"{format_count(len(labels), 'state')}: {preview}")]


def format_label_preview(first_labels: Sequence[Any], total_count: int) -> str:
    return ", ".join(map(str, first_labels)) + ", ..." * (total_count > len(first_labels))


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def print_rows(rows: Sequence[Sequence[str]], is_right_aligned: Sequence[bool] = ()) -> None:
    """Print a table with aligned columns. `is_right_aligned` has one entry per column; the default is left."""
    escaped_rows = [[_escape_cell(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*escaped_rows, strict=True)]
    is_right_aligned = is_right_aligned or [False] * len(widths)
    for row in escaped_rows:
        padded_cells = (
            cell.rjust(width) if is_right else cell.ljust(width)
            for cell, width, is_right in zip(row, widths, is_right_aligned, strict=True)
        )
        print("  ".join(padded_cells).rstrip())


def print_json(document: Mapping[str, Any]) -> None:
    """Print strict JSON, in which non-finite numbers are strings such as "inf" and "-inf"."""
    print(json.dumps(_convert_to_json_types(document), allow_nan=False, default=str))


def _escape_cell(cell: str) -> str:
    """Escape control characters and those that stdout cannot encode."""
    encoding = sys.stdout.encoding or "utf-8"
    return (cell if cell.isprintable() else repr(cell)).encode(encoding, "backslashreplace").decode(encoding)


def _convert_to_json_types(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _convert_to_json_types(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and _has_json_elements(value):
        return value.tolist()
    if isinstance(value, np.ndarray | np.generic):
        return _convert_to_json_types(value.tolist())
    if isinstance(value, list | tuple):
        return [item if type(item) in (str, int) else _convert_to_json_types(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _has_json_elements(vector: NDArray[Any]) -> bool:
    return vector.dtype.kind in "biuU" or (vector.dtype.kind == "f" and bool(np.isfinite(vector).all()))
