"""Conversion of nested lists, arrays and files to flat numeric arrays."""

import os
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsemdp._kernels.nested import compute_row_indptr, flatten_floats, flatten_indices
from sparsemdp.compat.row_sums import get_float_dtype
from sparsemdp.model.construction.vectors import convert_to_float64, convert_to_int64
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int64Array

Path = str | os.PathLike[str]


class RaggedArray(NamedTuple):
    """Entries in rows, and rows in groups. Three levels of nesting give one group per state; two give one group."""

    entries: NDArray[Any]
    row_indptr: Int64Array
    group_indptr: Int64Array


def flatten_nested(data: Any, name: str, depth: int, *, indices: bool = False) -> RaggedArray:
    """Flatten an array or possibly ragged lists, nested `depth` (2 or 3) levels. With `indices`, require integers."""
    if not isinstance(data, list | tuple):
        return _flatten_array(data, name, depth, indices)
    groups: Any = [data]
    group_indptr = np.array([0, len(data)])
    try:
        if depth == 3:
            groups, group_indptr = data, _compute_indptr(groups, group_indptr)
        row_indptr = _compute_indptr(groups, group_indptr)
    except TypeError as error:
        raise TypeError(f"{name} must be lists nested {depth} deep: {error}.") from None
    n_entries = int(row_indptr[-1])
    entries: Any = arrays.allocate_int32(n_entries) if indices else arrays.allocate_float64(n_entries)
    row = (flatten_indices if indices else flatten_floats)(groups, group_indptr, row_indptr, entries)
    if row < group_indptr[-1]:
        group = int(np.searchsorted(group_indptr, row, side="right")) - 1
        row -= int(group_indptr[group])
        location = f"{name}[{group}][{row}]" if depth == 3 else f"{name}[{row}]"
        expected = "state indices" if indices else "numbers"
        raise TypeError(f"{location} must contain {expected}, not {groups[group][row]!r:.80}.")
    return RaggedArray(entries, row_indptr, group_indptr)


def read_table(data: Any, name: str, n_columns: int) -> Float64Array:
    """Read rows of `n_columns` numbers."""
    entries, row_indptr, _ = flatten_nested(data, name, 2)
    if (has_wrong_length := np.diff(row_indptr) != n_columns).any():
        row = has_wrong_length.argmax()
        raise ValueError(
            f"row {row} of {name} has {row_indptr[row + 1] - row_indptr[row]} entries, expected {n_columns}."
        )
    return entries.reshape(-1, n_columns)


def load_table(path: Path, n_columns: int) -> Float64Array:
    """Read an .npy file, or comma-separated rows after one header line."""
    if is_npy(path):
        return read_table(np.load(path), str(path), n_columns)
    try:
        # Latin-1 decodes any header, and numbers are ASCII.
        table = np.loadtxt(
            path, delimiter=",", quotechar='"', skiprows=1, usecols=range(n_columns), ndmin=2, encoding="latin-1"
        )
    except ValueError as error:
        raise ValueError(
            f"{path} must have a header, then {n_columns} comma-separated numbers per line: {error}"
        ) from None
    if not len(table):
        raise ValueError(f"{path} has no rows after its header.")
    return table


def get_file_dtype(path: Path) -> np.dtype[Any]:
    """Return the precision of a table file, as `get_float_dtype` does for an array."""
    return get_float_dtype(np.load(path, mmap_mode="r") if is_npy(path) else None)


def is_npy(path: Path) -> bool:
    return os.fspath(path).lower().endswith(".npy")


def _compute_indptr(groups: Any, group_indptr: Int64Array) -> Int64Array:
    row_indptr = arrays.allocate_int64(int(group_indptr[-1]) + 1)
    compute_row_indptr(groups, group_indptr, row_indptr)
    return row_indptr


def _flatten_array(data: Any, name: str, depth: int, indices: bool) -> RaggedArray:
    array = np.asarray(data)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a list or an array of numbers, not of {array.dtype}.")
    if array.ndim != depth:
        raise ValueError(f"{name} must have {depth} dimensions, but has shape {array.shape}.")
    entries: NDArray[Any] = array.ravel()
    if not (indices and entries.dtype == np.int32):
        entries = (
            convert_to_int64(entries, name, ValueError) if indices else convert_to_float64(entries, name, ValueError)
        )
    n_groups, n_rows, length = array.shape if depth == 3 else (1, *array.shape)
    return RaggedArray(entries, np.arange(n_groups * n_rows + 1) * length, np.arange(n_groups + 1) * n_rows)
