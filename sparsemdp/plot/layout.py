"""Layout of the states in a plot: along a line, or in the cells of a grid."""

import math
import numbers
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.axes import Axes
lazy from matplotlib.axis import Axis

from sparsemdp.model.labels import get_labels
from sparsemdp.plot.axes import set_integer_ticks, set_label_ticks
from sparsemdp.runtime.arrays import Float64Array, Int64Array

MAX_POINTS_PER_AXIS = 1500  # More points are not distinguishable, and are downsampled.
_MAX_CELLS_PER_STATE = 4  # Labels that give a sparser grid are drawn along a line.


class LineLayout(NamedTuple):
    """States or actions along an axis: sorted by label if the labels are numeric, and otherwise by index."""

    order: Int64Array
    positions: NDArray[Any]  # Ascending: item order[k] is at positions[k].
    names: NDArray[Any] | None

    @classmethod
    def from_labels(cls, labels: NDArray[Any] | None, size: int) -> LineLayout:
        positions = np.arange(size) if labels is None else _convert_to_numeric(labels)
        if positions is None:
            return cls(np.arange(size), np.arange(size), labels)
        order = np.argsort(positions, kind="stable")
        return cls(order, positions[order], None)

    def set_ticks(self, axis: Axis) -> None:
        if self.names is not None:
            set_label_ticks(axis, self.names)
        elif self.positions.dtype.kind in "iu":
            set_integer_ticks(axis)


class GridLayout(NamedTuple):
    """cells[row, column] is the index of the vector entry that the cell shows, or -1 for an empty cell."""

    cells: Int64Array
    row_labels: NDArray[Any] | None = None
    column_labels: NDArray[Any] | None = None
    titles: tuple[str, str] = ("row", "column")
    origin: Literal["upper", "lower"] = "upper"

    def create_image(self, vector: NDArray[Any]) -> Float64Array:
        return np.asarray(np.where(self.cells >= 0, vector[self.cells], np.nan))

    def draw_image(self, ax: Axes, image: Float64Array, **options: Any) -> Any:
        height, width = image.shape
        is_square = self.titles[0] != "step" and max(height, width) <= 3 * min(height, width)
        aspect: Literal["equal", "auto"] = "equal" if is_square else "auto"
        artist = ax.imshow(image, aspect=aspect, interpolation="nearest", origin=self.origin, **options)
        for axis, labels, title in zip(
            (ax.yaxis, ax.xaxis), (self.row_labels, self.column_labels), self.titles, strict=True
        ):
            if labels is None:
                set_integer_ticks(axis)
            else:
                set_label_ticks(axis, labels, 12)
            axis.set_label_text(title)
        return artist


def choose_layout(
    labels: NDArray[Any] | None, n_states: int, grid: tuple[int, ...] | None, n_steps: int, title: str = "state"
) -> LineLayout | GridLayout:
    """Return the first that applies: `grid`, a grid of 2-tuple labels, a grid of steps by states, or a line."""
    if grid is not None:
        check_grid(grid, n_states)
        return GridLayout(np.arange(math.prod(grid)).reshape(grid[0], -1))
    if (label_grid := _create_grid_from_labels(labels)) is not None:
        return label_grid
    line = LineLayout.from_labels(labels, n_states)
    if n_steps <= 1:
        return line
    steps = np.arange(0, n_steps, math.ceil(n_steps / MAX_POINTS_PER_AXIS))
    states = line.order[:: math.ceil(n_states / MAX_POINTS_PER_AXIS)]
    shows_all_indices = labels is None and len(states) == n_states
    state_labels = None if shows_all_indices else get_labels(labels, states)
    return GridLayout(
        n_states * steps[:, None] + states,
        None if len(steps) == n_steps else steps,
        state_labels,
        ("step", title),
    )


def check_grid(grid: tuple[int, ...], n_states: int) -> None:
    if len(grid) < 2 or min(grid) < 1 or not n_states - 1 <= math.prod(grid) <= n_states:
        raise ValueError(f"the grid {grid} must have rows and columns, with a cell for each of the {n_states} states.")


def _create_grid_from_labels(labels: NDArray[Any] | None) -> GridLayout | None:
    """Use 2-tuple labels as coordinates. One state, usually the terminal one, may have another label."""
    if labels is None or labels.dtype != object:
        return None
    states = [state for state, label in enumerate(labels) if isinstance(label, tuple) and len(label) == 2]
    if len(states) < max(len(labels) - 1, 2):
        return None
    row_labels, rows = _rank_components([labels[state][0] for state in states])
    column_labels, columns = _rank_components([labels[state][1] for state in states])
    if len(row_labels) * len(column_labels) > _MAX_CELLS_PER_STATE * len(states):
        return None
    cells = np.full((len(row_labels), len(column_labels)), -1)
    cells[rows, columns] = states
    titles = getattr(labels[states[0]], "_fields", ("state[0]", "state[1]"))
    return GridLayout(cells, row_labels, column_labels, (titles[0], titles[1]))


def _rank_components(components: list[Any]) -> tuple[NDArray[Any], list[int]]:
    distinct = np.fromiter(dict.fromkeys(components), object)
    distinct = distinct[LineLayout.from_labels(distinct, len(distinct)).order]
    ranks = {component: rank for rank, component in enumerate(distinct)}
    return distinct, [ranks[component] for component in components]


def _convert_to_numeric(labels: NDArray[Any]) -> NDArray[Any] | None:
    if labels.dtype == object and all(isinstance(label, numbers.Real) for label in labels):
        labels = np.array(labels.tolist())
    return labels if labels.dtype.kind in "iuf" and np.isfinite(labels).all() else None
