"""The values of a variable, and the conversion between values, labels and indices."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsemdp.errors import ModelError
from sparsemdp.model.factored.chunks import check_table_size, unravel_indices
from sparsemdp.model.labels import UnknownLabelError
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask, make_read_only
from sparsemdp.runtime.floats import EPS

# A value is on a grid point if it is within both of these distances, which only rounding explains.
_MAX_RELATIVE_ROUNDING = 64 * EPS  # Of the largest magnitude in the grid.
_MAX_SPACING_FRACTION = 1e-6  # Of the distance between the adjacent points.


class Location(NamedTuple):
    """Where some values lie on a grid. An invalid value has an arbitrary valid index."""

    indices: Int64Array
    is_invalid: Mask | None = None
    upper_indices: Int64Array | None = None  # None if no value lies between two points.
    upper_weights: Float64Array | None = None


class Grid:
    """Distinct int64, float64, Boolean or string values, in any order. Only a float grid interpolates."""

    def __init__(self, values: NDArray[Any]) -> None:
        self.values = make_read_only(values)
        self.is_float, self.is_text = values.dtype.kind == "f", values.dtype.kind == "U"

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def _order(self) -> Int64Array:
        return np.argsort(self.values, kind="stable")

    @cached_property
    def _points(self) -> NDArray[Any]:
        return self.values[self._order].astype(np.int64 if self.values.dtype.kind == "b" else self.values.dtype)

    @cached_property
    def _is_unit_range(self) -> bool:
        return self.values.dtype.kind == "i" and bool((np.diff(self.values) == 1).all())

    def locate(self, values: NDArray[Any]) -> Location:
        if self.is_text != (values.dtype.kind == "U"):
            return Location(np.zeros(values.shape, np.int64), np.ones(values.shape, np.bool_))
        if self.is_float or values.dtype.kind == "f":
            return self._locate_floats(values.astype(np.float64, copy=False))
        if not self.is_text:
            values = values.astype(np.int64, copy=False)
        if self._is_unit_range:
            offsets = values - self.values[0] if self.values[0] else values
            if offsets.view(np.uint64).max() < len(self):  # A negative offset is large when unsigned.
                return Location(offsets)
        positions = np.minimum(np.searchsorted(self._points, values), len(self) - 1)
        is_invalid = self._points[positions] != values
        return Location(self._order[positions], is_invalid if is_invalid.any() else None)

    def _locate_floats(self, values: Float64Array) -> Location:
        points = self._points
        lower = np.clip(np.searchsorted(points, values) - 1, 0, max(len(self) - 2, 0))
        upper = np.minimum(lower + 1, len(self) - 1)
        spacing = points[upper] - points[lower] if len(self) > 1 else np.inf
        tolerance = np.minimum(_MAX_RELATIVE_ROUNDING * np.abs(points[[0, -1]]).max(), _MAX_SPACING_FRACTION * spacing)
        lower_distance, upper_distance = values - points[lower], points[upper] - values
        is_at_upper = np.abs(upper_distance) <= tolerance
        is_off_grid = ~(is_at_upper | (np.abs(lower_distance) <= tolerance))
        is_between = is_off_grid & (lower_distance > 0) & (upper_distance > 0) & self.is_float
        is_invalid = is_off_grid & ~is_between
        location = Location(self._order[np.where(is_at_upper, upper, lower)], is_invalid if is_invalid.any() else None)
        if not is_between.any():
            return location
        weights = np.where(is_between, lower_distance, 0) / spacing
        return location._replace(upper_indices=self._order[upper], upper_weights=weights)

    def find_index(self, value: object) -> int | None:
        """Return the index of the point that equals `value` up to rounding, or None."""
        if not isinstance(value, str | int | float | np.generic) or np.array(value).dtype.kind not in "biufU":
            return None
        location = self.locate(np.array([value]))
        return int(location.indices[0]) if location.is_invalid is None and location.upper_indices is None else None

    def describe(self) -> str:
        items = [repr(value) for value in self.values[: 6 if len(self) <= 6 else 3].tolist()]
        return ", ".join(items if len(self) <= 6 else [*items, "...", repr(self.values.item(-1))])


def read_vector(values: Any, name: str) -> NDArray[Any]:
    """Return a copy of `values` as a non-empty int64, finite float64, Boolean or string vector."""
    requirement = f"{name} must be a range, a vector of numbers or a list of strings"
    if isinstance(values, str | bytes | Mapping) or not (isinstance(values, Sequence) or np.ndim(values)):
        hint = f" For {values} values from 0, write range({values})." if isinstance(values, int) else ""
        raise ModelError(f"{requirement}, but has type {type(values).__name__}.{hint}")
    if isinstance(values, range):
        check_table_size(name, ["values"], {"values": max(0, (values.stop - values.start) // values.step)}, 32)
        vector = np.arange(values.start, values.stop, values.step)
    elif isinstance(values, np.ndarray) and values.dtype.kind in "biufU":
        vector = np.array(values)
    else:
        items = list(values)
        if len({isinstance(item, str) for item in items}) > 1 or not all(map(np.isscalar, items)):
            raise ModelError(f"{requirement}, but has mixed or nested items: {items[:6]}.")
        vector = np.array(items)
    if vector.ndim != 1 or not len(vector) or vector.dtype.kind not in "biufU":
        raise ModelError(
            f"{requirement} with at least one item, but has shape {vector.shape} and dtype {vector.dtype}."
        )
    if vector.dtype.kind == "f" and not np.isfinite(vector).all():
        raise ModelError(f"{name} contains {vector[~np.isfinite(vector)][0]}, expected finite values.")
    return widen_dtype(vector)


def widen_dtype(array: NDArray[Any]) -> NDArray[Any]:
    """Convert numbers to 64 bits, since arithmetic in a narrow or unsigned dtype would wrap around or round."""
    dtypes = {"i": np.int64, "u": np.int64, "f": np.float64}
    return array.astype(dtypes.get(array.dtype.kind, array.dtype), copy=False)


def read_grid(values: Any, name: str) -> Grid:
    vector = read_vector(values, name)
    points = np.sort(vector)
    if (is_repeated := points[1:] == points[:-1]).any():
        raise ModelError(f"{name} contains {points.item(is_repeated.argmax())!r} twice, expected distinct values.")
    return Grid(vector)


class ProductSpace:
    """The states or the actions: all configurations of some variables, in C order."""

    def __init__(self, kind: str, grids: Mapping[str, Grid]) -> None:
        self.kind, self.grids = kind, grids
        self.variables = tuple(grids)
        self.sizes = {name: len(grid) for name, grid in grids.items()}
        self.shape = tuple(self.sizes.values())
        self.size = math.prod(self.shape)

    def find_index(self, label: Hashable) -> int:
        values = label if isinstance(label, tuple) else (label,)
        if len(values) != len(self.grids):
            raise UnknownLabelError(
                f"there is no {self.kind} {label!r}: expected one value for each of {', '.join(self.variables)}."
            )
        flat_index = 0
        for (name, grid), value in zip(self.grids.items(), values, strict=True):
            if (index := grid.find_index(value)) is None:
                raise UnknownLabelError(
                    f"there is no {self.kind} {label!r}: the values of {name} are {grid.describe()}."
                )
            flat_index = flat_index * len(grid) + index
        return flat_index

    def get_label(self, index: int) -> Any:
        values = tuple(column.item() for column in self.get_columns([index]).values())
        return values[0] if len(values) == 1 else values

    def get_columns(self, indices: ArrayLike | None = None) -> dict[str, NDArray[Any]]:
        """Return the value of each variable at the flat `indices`, by default at all."""
        flat_indices = np.arange(self.size) if indices is None else np.asarray(indices)
        if flat_indices.size and flat_indices.dtype.kind not in "iu":
            raise TypeError(f"{self.kind} indices must be integers, but have dtype {flat_indices.dtype}.")
        if (is_outside := (flat_indices < 0) | (flat_indices >= self.size)).any():
            raise IndexError(f"{self.kind} index {flat_indices[is_outside][0]} is outside 0 to {self.size - 1}.")
        grid_indices = unravel_indices(flat_indices.astype(np.int64, copy=False), self.variables, self.sizes)
        return {name: grid.values[grid_indices[name]] for name, grid in self.grids.items()}

    def list_labels(self) -> NDArray[Any]:
        """Return every label: a tuple of grid values, or the bare value if there is one variable."""
        if len(self.grids) == 1:
            return self.grids[self.variables[0]].values
        labels = itertools.product(*(grid.values.tolist() for grid in self.grids.values()))
        return make_read_only(np.fromiter(labels, dtype=object, count=self.size))
