"""Detect the separator, the header row and the column of each field from the first lines of a delimited file."""

import csv
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from sparsemdp.errors import ModelError
from sparsemdp.io.tables.headers import create_missing_column_error, find_field_columns, find_set_columns

MAX_COLUMN_COUNT = 1000
_MAX_PREAMBLE_LINES = 50
_SEPARATORS = ",;\t| "
_NUMERIC_CELL = re.compile(r"\s*[-+−(]?[.,]?\d[\d\s.,/%)]*(?:[eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class Layout:
    separator: str
    preamble: list[str]  # The lines above the data, including the header row.
    headers: list[str]
    column_indices: dict[str, int]  # By field.
    has_header: bool = True


def split_cells(lines: Iterable[str], separator: str) -> list[list[str]]:
    try:
        return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error as cause:
        raise ModelError(f"the file is not a table, or a quote in it is never closed ({cause}).") from cause


def detect_layout(
    lines: list[str],
    fields: list[str],
    optional_fields: Collection[str],
    custom_headers: Mapping[str, str],
    column_orders: Sequence[Sequence[str]],
    match_by_position: bool,
) -> Layout:
    """Return the layout of the table that starts with `lines`. See `read_table_file` for the options."""
    required_fields = [field for field in fields if field not in optional_fields]
    layout = _find_header_row(lines, fields, required_fields, custom_headers)
    missing_fields = [field for field in required_fields if field not in layout.column_indices]
    # A line that names over half of the required fields is the header row, regardless of the lines above it.
    if 2 * len(missing_fields) >= len(required_fields) and (
        headerless_layout := _detect_headerless_layout(lines, fields, required_fields, column_orders)
    ):
        for header in custom_headers.values():
            raise ModelError(f"the table has no header row, so there is no column {header!r}.")
        return headerless_layout
    layout = _align_header_with_data(layout, lines)
    positional_indices = {field: index for index, field in enumerate(column_orders[0])} if match_by_position else {}
    if (
        len(layout.headers) == len(positional_indices)
        and layout.column_indices.items() <= positional_indices.items()
        and not any(re.fullmatch(r"[\d\s.,+-]*", header) for header in layout.headers)
    ):
        return replace(layout, column_indices=positional_indices)
    if missing_fields:
        raise create_missing_column_error(missing_fields[0], layout.headers, custom_headers)
    return layout


def _find_header_row(
    lines: list[str], fields: list[str], required_fields: list[str], custom_headers: Mapping[str, str]
) -> Layout:
    """Return the line and separator that match the most required fields; ties go to the most columns."""
    best_layout: Layout | None = None
    best_match_count, best_column_count = -1, 0
    for line_index, line in enumerate(lines[:_MAX_PREAMBLE_LINES]):
        for separator in _SEPARATORS if line.strip() else "":
            headers = split_cells([line], separator)[0][:MAX_COLUMN_COUNT]
            try:
                column_indices = find_field_columns(headers, fields, custom_headers)
            except ModelError:
                if separator == " ":  # The words of a title, or of headers with another separator.
                    continue
                raise
            match_count = len(column_indices.keys() & required_fields)
            if separator == " " and (match_count < len(required_fields) or match_count == best_match_count):
                continue
            # Without any match, the first nonblank line is the one to report.
            is_candidate = match_count or best_layout is None or len(best_layout.preamble) > line_index
            if is_candidate and (match_count, len(headers)) > (best_match_count, best_column_count):
                best_match_count, best_column_count = match_count, len(headers)
                column_indices |= find_set_columns(headers)
                best_layout = Layout(separator, lines[: line_index + 1], headers, column_indices)
        if best_match_count == len(required_fields) and best_layout is not None and best_layout.separator != " ":
            break
    if best_layout is None:
        raise ModelError("the file is empty.")
    return best_layout


def _align_header_with_data(layout: Layout, lines: list[str]) -> Layout:
    """Take the separator from the data if the header row was written separately, as the comment of np.savetxt is."""
    data_line = next(filter(str.strip, lines[len(layout.preamble) :]), "").strip(" \r\n")
    first_header = layout.headers[0].strip()
    if not first_header.startswith("#") and len(split_cells([data_line], layout.separator)[0]) != 1:
        return layout
    for offset in (0, 1) if first_header == "#" else (0,):
        for separator in _SEPARATORS:
            if len(split_cells([data_line], separator)[0]) == len(layout.headers) - offset:
                indices = {field: index - offset for field, index in layout.column_indices.items()}
                return Layout(separator, layout.preamble, layout.headers[offset:], indices)
    return layout


def _detect_headerless_layout(
    lines: list[str], fields: list[str], required_fields: list[str], column_orders: Sequence[Sequence[str]]
) -> Layout | None:
    """Return the layout of a table whose first line is data, or None if that line may be a header row or a title."""
    line_index, line = next((index, line) for index, line in enumerate(lines) if line.strip())
    is_data = False
    # The comma comes after the other separators, since it may be a decimal mark.
    for separator in ";\t|, ":
        cells = split_cells([line.strip()], separator)[0]
        is_numeric = [bool(_NUMERIC_CELL.fullmatch(cell)) for cell in cells]
        if len(cells) < min(3, len(required_fields)) or not is_numeric[-1]:
            continue
        if separator == " " and sum(is_numeric) < 2:
            continue
        for order in column_orders:
            if len(order) == len(cells) and set(required_fields) <= set(order):
                indices = {field: index for index, field in enumerate(order) if field in fields}
                return Layout(separator, lines[:line_index], list(order), indices, has_header=False)
        is_data = True
    if is_data:
        raise ModelError(
            f"the table has no header row: line {line_index + 1} contains data.\n"
            f"Add a first line that names the columns, which must include {', '.join(required_fields)}."
        )
    return None
