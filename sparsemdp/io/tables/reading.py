"""Parse a delimited file into a `Table` with `pandas.read_csv`."""

import itertools
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp.errors import ModelError
from sparsemdp.io.files import FilePath, open_text, split_name
from sparsemdp.io.tables.factorization import import_pandas
from sparsemdp.io.tables.layout import MAX_COLUMN_COUNT, Layout, detect_layout, split_cells
from sparsemdp.io.tables.number_parsing import infer_decimal_mark
from sparsemdp.io.tables.table import Table
from sparsemdp.runtime.threads import count_threads

_SAMPLE_LINE_COUNT = 1000
_MAX_FIXED_WIDTH_BYTES = 96  # Longer labels need less memory as shared string objects.
_SURPLUS_CELLS_MESSAGE = "there are more cells than column headers.\nQuote any cell that contains the separator."


def read_table_file(
    path: FilePath,
    label_fields: Sequence[str],
    numeric_fields: Sequence[str] = (),
    *,
    optional: Collection[str] = (),
    custom_headers: Mapping[str, str] | None = None,
    column_orders: Sequence[Sequence[str]] = (),
    match_by_position: bool = False,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Table:
    """Read the columns of the listed fields, and any `set:` columns. Call it inside `add_path_to_errors`.

    `custom_headers` maps fields to the user's column headers. A table without a header row is read in the element of
    `column_orders` that has its column count. With `match_by_position`, unknown headers follow `column_orders[0]`.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    with open_text(path, encoding) as file:
        lines = list(itertools.islice(file, _SAMPLE_LINE_COUNT))
    fields = [*label_fields, *numeric_fields]
    layout = detect_layout(lines, fields, optional, custom_headers or {}, column_orders, match_by_position)
    sample = split_cells(lines[len(layout.preamble) :], layout.separator)
    sample_cells = {
        field: [row[index] for row in sample if index < len(row)] for field, index in layout.column_indices.items()
    }
    numeric_fields = [field for field in sample_cells if field not in label_fields]
    default_mark = None if layout.separator == ";" else "."
    decimal_mark = decimal or infer_decimal_mark(
        (cell for field in numeric_fields for cell in sample_cells[field]), default_mark
    )

    # Labels are read as text, since pandas would turn 007 into 7, and as bytes, to avoid one object per cell.
    dtypes = {
        field: _select_label_dtype(max((len(cell.encode()) for cell in cells), default=0))
        for field, cells in sample_cells.items()
        if field in label_fields
    }
    dtypes |= dict.fromkeys(numeric_fields, np.dtype(object if decimal_mark in (None, layout.separator) else float))
    column_count = max(map(len, [layout.headers, *sample]))
    if column_count >= MAX_COLUMN_COUNT:
        raise ModelError(f"the table has {MAX_COLUMN_COUNT} columns or more; expected one row per transition.")
    table = Table(
        _read_columns(path, encoding, layout, column_count, dtypes, decimal_mark),
        layout.headers,
        lambda row: f"line {len(layout.preamble) + row + 1}",
        is_from_file=True,
        decimal_mark=decimal_mark,
        has_header=layout.has_header,
    ).drop_blank_rows()

    text_columns = [table.columns[field] for field in numeric_fields if table.columns[field].dtype == object]
    if decimal or not text_columns:
        return table
    # Unless commas separate the cells, the comma in 1,250 may be a decimal mark.
    is_ambiguous = layout.separator != "," and any("," in str(cell) for column in text_columns for cell in column)
    return table.resolve_decimal_mark(numeric_fields, None if is_ambiguous else default_mark)


def _select_label_dtype(byte_count: int) -> np.dtype[Any]:
    """Return a dtype of whole 8-byte words with at least 7 bytes more than `byte_count`."""
    return np.dtype(f"S{(byte_count + 14) // 8 * 8}" if byte_count <= _MAX_FIXED_WIDTH_BYTES else object)


def _read_columns(
    path: FilePath,
    encoding: str | None,
    layout: Layout,
    column_count: int,
    dtypes: dict[str, np.dtype[Any]],
    decimal_mark: str | None,
) -> dict[str, NDArray[Any]]:
    """Return the column of each field. Repeat with wider `dtypes` if a cell beyond the sample does not fit."""
    # Unused columns keep one byte. The extra one reveals surplus cells, which pandas drops in a chunk's first row.
    column_dtypes: list[np.dtype[Any]] = [np.dtype("S1")] * (column_count + 1)
    for field, index in layout.column_indices.items():
        column_dtypes[index] = dtypes[field]
    try:
        cells = _read_csv(path, encoding, layout, column_dtypes, decimal_mark)
    except ValueError as error:
        wider_dtypes = {field: np.dtype(object) for field, dtype in dtypes.items() if dtype.kind == "f"}
        if isinstance(error, ModelError | UnicodeError) or not wider_dtypes:
            raise
    else:
        named_count = max(index for index, header in enumerate(layout.headers) if header.strip()) + 1
        for column in cells[named_count:]:
            if (is_filled := column != b"").any():
                raise ModelError(f"line {len(layout.preamble) + is_filled.argmax() + 1}: {_SURPLUS_CELLS_MESSAGE}")
        columns = {field: cells[index] for field, index in layout.column_indices.items()}
        wider_dtypes = {
            field: _select_label_dtype(2 * column.itemsize)
            for field, column in columns.items()
            if column.dtype.kind == "S" and column[:, None].view(np.uint8)[:, -1].any()
        }
        if not wider_dtypes:
            return columns
        del cells, columns
    return _read_columns(path, encoding, layout, column_count, dtypes | wider_dtypes, decimal_mark)


def _read_csv(
    path: FilePath, encoding: str | None, layout: Layout, dtypes: list[np.dtype[Any]], decimal_mark: str | None
) -> list[NDArray[Any]]:
    pandas = import_pandas()
    if tuple(map(int, pandas.__version__.split(".")[:2])) < (3, 1):  # Earlier versions drop digits of floats.
        raise ImportError(f"reading a table file requires pandas 3.1 or later, not {pandas.__version__}.")
    has_open_quote = any(len(split_cells([line, "\n"], layout.separator)) == 1 for line in layout.preamble)
    try:
        with open_text(path, encoding) as file, pandas.option_context("mode.max_threads", count_threads()):
            for _ in layout.preamble:
                file.readline()
            # pandas parallelizes only an uncompressed path, and `skiprows` miscounts after an open quote or a bare CR.
            can_use_path = not (split_name(path)[2] or has_open_quote) and file.newlines in ("\n", "\r\n")
            line_offset = 0 if can_use_path else len(layout.preamble)
            frame = pandas.read_csv(
                os.path.abspath(path) if can_use_path else file,
                encoding=file.encoding,
                compression=None,
                skiprows=len(layout.preamble) - line_offset,
                sep=layout.separator,
                decimal="," if decimal_mark == "," != layout.separator else ".",
                header=None,
                names=range(len(dtypes)),
                index_col=False,
                dtype=dict(enumerate(dtypes)),
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=not can_use_path or _contains_space(path, len(layout.preamble)),
                skip_blank_lines=False,  # Keeps row indices aligned with line numbers.
            )
    except pandas.errors.ParserError as cause:
        if match := re.search(r"fields in line (\d+)", str(cause)):
            raise ModelError(f"line {line_offset + int(match[1])}: {_SURPLUS_CELLS_MESSAGE}") from None
        if match := re.search(r"inside string starting at row (\d+)", str(cause)):
            raise ModelError(f"line {line_offset + int(match[1]) + 1}: a quote is never closed.") from None
        raise ModelError(f"the file cannot be parsed as a table ({str(cause).strip()}).") from cause
    return [np.ascontiguousarray(frame[index].to_numpy(), dtype) for index, dtype in enumerate(dtypes)]


def _contains_space(path: FilePath, skipped_line_count: int) -> bool:
    """Return whether `skipinitialspace` can have an effect. It slows parsing by a third, far more than this scan."""
    with open(path, "rb") as file:
        for _ in range(skipped_line_count):
            file.readline()
        return any(b" " in chunk for chunk in iter(lambda: file.read(1 << 18), b""))
