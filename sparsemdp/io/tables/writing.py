"""Write a delimited table whose floats round-trip exactly and whose text labels stay text. Does not need pandas."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsemdp.io.files import FilePath, get_format_suffix, write_compressed_atomically
from sparsemdp.io.tables.cells import format_label

_CHUNK_ROWS = 1 << 15
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')  # A spreadsheet may split at any of the separators.


class CategoricalColumn(NamedTuple):
    """A column of state or action indices, which are written as their labels unless `labels` is None."""

    indices: NDArray[np.integer[Any]]
    labels: NDArray[Any] | None


Column = CategoricalColumn | NDArray[Any]


def write_table(path: FilePath, columns: Mapping[str, Column]) -> None:
    """Replace the file atomically. Its suffixes select the separator (comma or tab) and the compression."""
    with write_compressed_atomically(path) as file:
        for text in format_table(columns, "\t" if get_format_suffix(path) in (".tsv", ".tab") else ","):
            file.write(text.encode())


def format_table(columns: Mapping[str, Column], separator: str = ",") -> Iterator[str]:
    """Yield the header row, and then the data rows in chunks. A non-numeric array is a column of labels."""
    cells_by_labels_id: dict[int, NDArray[Any]] = {}
    encoded_columns = []
    for column in columns.values():
        values, labels = column if isinstance(column, CategoricalColumn) else (column, None)
        if labels is None and values.dtype.kind not in "biuf":
            values, labels = np.arange(len(values)), values
        if labels is not None and id(labels) not in cells_by_labels_id:
            cells_by_labels_id[id(labels)] = np.fromiter(map(_format_cell, labels), object, len(labels))
        encoded_columns.append((values, cells_by_labels_id.get(id(labels))))
    yield separator.join(map(_format_cell, columns)) + "\n"
    for start in range(0, len(encoded_columns[0][0]), _CHUNK_ROWS):
        chunks = [_format_cells(values[start : start + _CHUNK_ROWS], cells) for values, cells in encoded_columns]
        yield "\n".join(map(separator.join, zip(*chunks, strict=True))) + "\n"


def _format_cells(values: NDArray[Any], label_cells: NDArray[Any] | None) -> list[str]:
    if label_cells is not None:
        return list(label_cells[values].tolist())
    uniques, inverse = np.unique(values, return_inverse=True)  # Values repeat, and sorting is faster than repr.
    return list(np.fromiter(map(repr, uniques.tolist()), object, len(uniques))[inverse].tolist())


def _format_cell(label: Any) -> str:
    text = format_label(label)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
