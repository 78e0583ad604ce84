"""The columns of a file or DataFrame by field, converted to numbers and labels with errors that name the row."""

import itertools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp.errors import ModelError
from sparsemdp.io.joining import join_keys
from sparsemdp.io.tables.cells import format_label, parse_labels
from sparsemdp.io.tables.factorization import factorize_cells, factorize_integers, import_pandas, parse_integer_cells
from sparsemdp.io.tables.near_duplicates import match_normalized_labels
from sparsemdp.io.tables.number_parsing import infer_decimal_mark, parse_number
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask

_INFINITY_BITS = np.float64(np.inf).view(np.uint64)


@dataclass(frozen=True)
class Table:
    columns: Mapping[str, NDArray[Any]]  # By field.
    headers: list[str]
    describe_row: Callable[[int], str]
    is_from_file: bool  # If so, its labels are text to be parsed; otherwise they are the user's objects.
    decimal_mark: str | None = None
    has_header: bool = True

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def select_rows(self, mask: Mask) -> Table:
        columns = {field: column[mask] for field, column in self.columns.items()}
        describe_row = self.describe_row  # A reference to `self` would keep the original columns in memory.
        return replace(self, columns=columns, describe_row=lambda row: describe_row(int(np.flatnonzero(mask)[row])))

    def drop_blank_rows(self) -> Table:
        blank_rows = _find_blank_rows(self.columns.values())
        if len(blank_rows) == len(self):
            raise ModelError("the table has no rows.")
        if not len(blank_rows):
            return self
        mask = np.ones(len(self), np.bool_)
        mask[blank_rows] = False
        return self.select_rows(mask)

    def create_error(self, row: int | np.integer[Any], message: str) -> ModelError:
        return ModelError(f"{self.describe_row(int(row))}: {message}")

    def resolve_decimal_mark(self, fields: Collection[str], default: str | None) -> Table:
        """Return the table with the decimal mark that the text cells of `fields` use, which disambiguates 1,250."""
        columns = [column for field, column in self.columns.items() if field in fields and column.dtype == object]
        cells = (cell for column in columns for cell in column if type(cell) is str)
        return replace(self, decimal_mark=infer_decimal_mark(cells, default))

    def read_numbers(self, field: str, is_required: Mask | bool = True) -> Float64Array:
        """Return a numeric column. An empty cell is an error where `is_required`, and NaN elsewhere."""
        column = self.columns[field]
        values = column.astype(np.float64, copy=False) if column.dtype.kind in "biuf" else self._parse_numbers(field)
        if is_required is not False and np.isnan(values.min()) and (is_missing := np.isnan(values) & is_required).any():
            raise self.create_error(is_missing.argmax(), f"the {field} is missing.")
        return values

    def read_probabilities(self) -> Float64Array:
        probabilities = self.read_numbers("probability", is_required=False)
        if not probabilities.view(np.uint64).max() < _INFINITY_BITS:  # One pass detects signs, infinities and NaN.
            probabilities = self.read_numbers("probability")
            if (is_invalid := (probabilities < 0) | (probabilities == np.inf)).any():
                row = is_invalid.argmax()
                value = probabilities[row]
                raise self.create_error(row, f"the probability {value} is {'negative' if value < 0 else 'infinite'}.")
        return probabilities

    def read_flags(self, field: str) -> Mask:
        """Return a boolean column, in which an empty cell is False."""
        return np.abs(self.read_numbers(field, is_required=False)) > 0

    def factorize_labels(self, *fields: str) -> tuple[list[Int64Array], NDArray[Any]]:
        """Return each column's indices into their joint labels: sorted if numeric, otherwise in order of appearance."""
        convert = parse_integer_cells if self.is_from_file else _convert_integral_column
        columns = [convert(self.columns[field]) for field in fields]
        if all(column.dtype.kind == "i" for column in columns):
            return factorize_integers([column.astype(np.int64, copy=False) for column in columns])
        if self.is_from_file:
            columns = [self.columns[field] for field in fields]

        # `column_codes` index each column's unique cells, and `joint_codes` map those to the cells of all columns.
        column_codes, column_uniques = zip(*map(self._factorize_column, columns, fields, strict=True), strict=True)
        joint_codes, cells = factorize_cells(np.fromiter(itertools.chain(*column_uniques), object))
        offsets = np.cumsum([0, *map(len, column_uniques)])

        def locate_cell(joint_code: int) -> tuple[int, str]:
            index = int((joint_codes == joint_code).argmax())
            column = int(np.searchsorted(offsets, index, side="right")) - 1
            return int((column_codes[column] == index - offsets[column]).argmax()), fields[column]

        labels = self._parse_labels(cells, locate_cell) if self.is_from_file else list(map(_convert_integral, cells))
        unique_labels = list(dict.fromkeys(labels))
        label_types = set(map(type, unique_labels))
        if label_types <= {int, float}:
            unique_labels.sort()
        if unique_labels != labels:
            index_by_label = {label: index for index, label in enumerate(unique_labels)}
            joint_codes = np.array([index_by_label[label] for label in labels])[joint_codes]
        is_int64 = label_types == {int} and max(-unique_labels[0], unique_labels[-1]) < 2**63
        indices = [
            mapping.take(codes, out=arrays.allocate_int64(len(codes)), mode="clip")
            for mapping, codes in zip(np.split(joint_codes, offsets[1:-1]), column_codes, strict=True)
        ]
        return indices, np.fromiter(unique_labels, np.int64 if is_int64 else object, len(unique_labels))

    def find_label_indices(self, field: str, model_labels: NDArray[Any] | None, id_count: int) -> Int64Array:
        """Return the index of each row's label in `model_labels` or, if that is None, in `range(id_count)`."""
        (codes,), labels = self.factorize_labels(field)
        if model_labels is None:
            ids = labels if labels.dtype.kind == "i" else np.array([_convert_id(label, id_count) for label in labels])
            indices = np.where(ids < id_count, ids, -1)
        elif labels.dtype.kind == model_labels.dtype.kind == "i":
            indices, is_matched, _ = join_keys(model_labels, labels)
            indices[~is_matched] = -1
        else:
            # Labels match by their cell text, or else by that text without the escaping apostrophe.
            model_cells = [format_label(_convert_integral(label)) for label in model_labels]
            index_by_cell = {cell.removeprefix("'"): index for index, cell in enumerate(model_cells)}
            index_by_cell.update((cell, index) for index, cell in enumerate(model_cells))
            cells = map(format_label, labels.tolist())
            indices = np.array(
                [index_by_cell.get(cell, index_by_cell.get(cell.removeprefix("'"), -1)) for cell in cells]
            )
            if self.is_from_file and (is_unknown := indices < 0).any():
                indices[is_unknown] = match_normalized_labels(labels[is_unknown], model_labels)
        if indices.min() < 0:
            row = (indices[codes] < 0).argmax()
            raise self.create_error(row, f"the model has no {field} {labels.item(codes[row])!r}.")
        return np.asarray(indices[codes], np.int64)

    def _parse_numbers(self, field: str) -> Float64Array:
        codes, cells = import_pandas().factorize(self.columns[field])
        values = np.full(len(cells) + 1, np.nan)  # Empty cells have the code -1.
        for code, cell in enumerate(cells):
            try:
                values[code] = parse_number(str(cell), self.decimal_mark if isinstance(cell, str) else ".")
            except ValueError as error:
                raise self.create_error((codes == code).argmax(), f"the {field} {str(cell)[:60]!r} {error}") from None
        return np.asarray(values[codes])

    def _factorize_column(self, column: NDArray[Any], field: str) -> tuple[Int64Array, list[Any]]:
        if column.dtype.kind == "S" and not self.is_from_file:
            column = column.astype(object)  # The user's bytes must not be decoded.
        try:
            codes, uniques = factorize_cells(column)
        except TypeError as cause:
            raise ModelError(f"labels in the column {field} must be hashable: {cause}.") from cause
        if codes.min() < 0:
            raise self._create_missing_label_error(int(codes.argmin()), field)
        return codes, uniques

    def _parse_labels(self, cells: list[str], locate_cell: Callable[[int], tuple[int, str]]) -> list[Any]:
        labels = parse_labels(cells)
        cell_by_float: dict[float, str] = {}
        for code, (cell, label) in enumerate(zip(cells, labels, strict=True)):
            if label == "" and cell != "'":
                raise self._create_missing_label_error(*locate_cell(code))
            if type(label) is float and cell_by_float.setdefault(label, cell.strip()) != cell.strip():
                row, field = locate_cell(code)
                raise self.create_error(
                    row,
                    f"the {field} labels {cell_by_float[label]} and {cell.strip()} are ambiguous: equal as numbers, "
                    "but different as text.\nUse one spelling, or prefix each with an apostrophe to keep it as text.",
                )
        return labels

    def _create_missing_label_error(self, row: int, field: str) -> ModelError:
        hint = "" if self.is_from_file else "\nIf its label is NA or None, read the table with keep_default_na=False."
        return self.create_error(row, f"the {field} is missing.{hint}")


def _find_blank_rows(columns: Collection[NDArray[Any]]) -> Int64Array:
    if any(column.dtype.kind in "biu" for column in columns):
        return np.empty(0, np.int64)
    fastest_column, *other_columns = sorted(columns, key=lambda column: column.dtype.kind != "f")
    rows = np.flatnonzero(_is_blank(fastest_column))
    for column in other_columns:
        rows = rows[_is_blank(column[rows])]
    return rows


def _is_blank(cells: NDArray[Any]) -> Mask:
    if cells.dtype.kind == "S":
        return np.asarray(np.strings.strip(cells) == b"")
    if cells.dtype != object:
        return np.asarray(cells != cells)
    is_whitespace = np.fromiter((type(cell) is str and cell.isspace() for cell in cells), np.bool_, len(cells))
    return np.asarray(import_pandas().isna(cells) | is_whitespace)


def _convert_id(label: Any, id_count: int) -> int:
    return label if type(label) is int and 0 <= label < id_count else -1


def _convert_integral_column(column: NDArray[Any]) -> NDArray[Any]:
    """Return a float or unsigned column as int64 if that is exact, and otherwise `column`."""
    if column.dtype.kind in "uf" and -(2.0**53) <= float(column.min()) <= float(column.max()) <= 2.0**53:
        integers = column.astype(np.int64)
        return integers if (integers == column).all() else column
    return column


def _convert_integral(label: Any) -> Any:
    if isinstance(label, np.integer) or (isinstance(label, float) and label.is_integer() and abs(label) <= 2**53):
        return int(label)
    return label
