"""Plots of values and policies, along a line or on a grid."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import ListedColormap

from sparsemdp.model.dispatch import Model, get_model_labels, is_factored
from sparsemdp.model.labels import get_label, get_labels
from sparsemdp.plot.axes import MAX_MARKED_POINTS, format_label, get_or_create_axes
from sparsemdp.plot.layout import MAX_POINTS_PER_AXIS, GridLayout, LineLayout
from sparsemdp.plot.slices import select_slice
from sparsemdp.solution import SolutionBase, check_solution, check_step

_MAX_CATEGORY_COLORS = 10
_MAX_CATEGORICAL_NUMERIC_ACTIONS = 8  # More numeric actions are usually quantities, which suit a colormap.
_MAX_ANNOTATED_GRID_CELLS = 25  # Per axis.


def values(
    solution: SolutionBase,
    *,
    grid: tuple[int, ...] | None = None,
    variables: str | Sequence[str] | None = None,
    fixed: Mapping[str, Any] | None = None,
    step: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the values or gains; the bias if all gains are equal. Infinite values are left blank and counted.

    States lie on a grid if `grid` gives its (rows, columns), filled row by row, or if their labels are 2-tuples. The
    last state may lie outside it. Otherwise they lie along a line. With a horizon, `step` selects one time step; by
    default a line layout shows all steps as an image, and a grid shows the first.

    For a `FactoredMDP`, `variables` names the horizontal axis and optionally the vertical one; by default, the first
    two state variables that are not in `fixed`. The others have their value in `fixed`, or else their first value.
    """
    check_solution(solution)
    name, data = next(iter(solution.COLUMNS)), solution.state_values
    title = f"{name.capitalize()}s"
    if "bias" in solution.COLUMNS and np.ptp(data) <= 2 * solution.error_bound:
        title = f"Bias (the gain is {data[0]:.6g} in every state)"
        name, data = "bias", getattr(solution, solution.COLUMNS["bias"])
    table = _select_step(np.atleast_2d(data), step)
    states, layout, axis_title, subtitle = select_slice(solution.mdp, len(table), grid, variables, fixed)
    table = table[:, states]
    ax = get_or_create_axes(ax)
    is_finite = np.isfinite(table)
    finite_values = np.where(is_finite, table, np.nan).ravel()
    if isinstance(layout, GridLayout):
        image = layout.create_image(finite_values)
        min_value, max_value, extend = _compute_color_range(image[~np.isnan(image)])
        artist = layout.draw_image(ax, image, vmin=min_value, vmax=max_value)
        ax.figure.colorbar(artist, ax=ax, label=name, extend=extend)
    else:
        _draw_line(ax, layout, finite_values[layout.order])
        ax.set(xlabel=axis_title, ylabel=name)
    n_infinite = is_finite[0].size - np.count_nonzero(is_finite[0])
    ax.set_title(title + f" ({n_infinite:,} infinite, left blank)" * bool(n_infinite) + subtitle)
    return ax


def policy(
    solution: SolutionBase,
    *,
    grid: tuple[int, ...] | None = None,
    variables: str | Sequence[str] | None = None,
    fixed: Mapping[str, Any] | None = None,
    action: str | None = None,
    step: int | None = None,
    symbols: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the action in each state, laid out as in `values`. For a stochastic policy, draw the most probable one.

    `symbols` has one short text for each action id, such as "↑→↓←", to write in the cells of a small grid.
    For a `FactoredMDP`, `action` names the action variable to draw; by default the first, or with `symbols` all.
    """
    check_solution(solution)
    mdp = solution.mdp
    selected_actions = np.nanargmax(solution.policy, -1) if solution.is_stochastic else solution.policy
    table = _select_step(np.atleast_2d(selected_actions), step)
    states, layout, axis_title, subtitle = select_slice(mdp, len(table), grid, variables, fixed)
    table, action_labels, action_title = _select_action_variable(mdp, table[:, states], action, symbols is not None)
    action_count = mdp.n_actions if action is None or action_labels is None else len(action_labels)
    if symbols is not None and len(symbols) < action_count:
        raise ValueError(f"symbols has {len(symbols)} entries, expected one for each of the {action_count} actions.")
    ax = get_or_create_axes(ax)
    ax.set_title("Policy" + " (most probable action)" * solution.is_stochastic + subtitle)
    if table.size == 0:
        return ax
    used_actions = np.unique(table)
    actions = LineLayout.from_labels(get_labels(action_labels, used_actions), len(used_actions))
    action_ranks = np.argsort(actions.order)[np.searchsorted(used_actions, table.ravel())]
    is_categorical = actions.names is not None or symbols is not None
    max_categories = _MAX_CATEGORY_COLORS if is_categorical else _MAX_CATEGORICAL_NUMERIC_ACTIONS
    if isinstance(layout, LineLayout):
        _draw_scatter(ax, layout, actions, action_ranks[layout.order])
        ax.set(xlabel=axis_title, ylabel=action_title)
    elif len(used_actions) > max_categories:
        artist = layout.draw_image(ax, layout.create_image(actions.positions[action_ranks]))
        colorbar = ax.figure.colorbar(artist, ax=ax, label=action_title)
        actions.set_ticks(colorbar.ax.yaxis)
    else:
        action_ids = used_actions[actions.order]
        names = [format_label(get_label(action_labels, action_id)) for action_id in action_ids]
        cell_texts = names if symbols is None else [format_label(symbols[action_id]) for action_id in action_ids]
        _draw_cells(ax, layout, action_ranks, names, cell_texts, action_title)
    return ax


def _select_action_variable(
    mdp: Model, actions: NDArray[Any], name: str | None, has_symbols: bool
) -> tuple[NDArray[Any], NDArray[Any] | None, str]:
    """Return the indices to draw for `actions`, their labels, and the title of their axis."""
    grids = mdp.action_grids if is_factored(mdp) else {}
    if name is not None and name not in grids:
        raise ValueError(f"there is no action variable {name!r}. The model has {', '.join(grids) or 'none'}.")
    if not is_factored(mdp) or (name is None and has_symbols):
        return actions, get_model_labels(mdp).actions, "action"
    name = name or next(iter(grids))
    return np.unravel_index(actions, mdp.action_shape)[list(grids).index(name)], grids[name], name


def _select_step(table: NDArray[Any], step: int | None) -> NDArray[Any]:
    if step is None:
        return table
    check_step(step, len(table))
    return table[step : step + 1]


def _compute_color_range(data: NDArray[Any]) -> tuple[float | None, float | None, str]:
    """Return vmin, vmax and the colorbar's `extend`, excluding outliers that would compress the color scale."""
    if len(data) < 100:
        return None, None, "neither"
    min_value, low_quantile, high_quantile, max_value = np.quantile(data, [0, 0.02, 0.98, 1])
    has_low_outliers = bool(low_quantile - min_value > 2 * (high_quantile - low_quantile) > 0)
    has_high_outliers = bool(max_value - high_quantile > 2 * (high_quantile - low_quantile) > 0)
    extend = ["neither", "min", "max", "both"][has_low_outliers + 2 * has_high_outliers]
    return low_quantile if has_low_outliers else min_value, high_quantile if has_high_outliers else max_value, extend


def _draw_line(ax: Axes, line: LineLayout, heights: NDArray[Any]) -> None:
    if len(heights) > 2 * MAX_POINTS_PER_AXIS:
        starts = np.linspace(0, len(heights), MAX_POINTS_PER_AXIS, endpoint=False).astype(np.int64)
        minima, maxima = np.fmin.reduceat(heights, starts), np.fmax.reduceat(heights, starts)
        ax.fill_between(line.positions[starts], minima, maxima, edgecolor="face", linewidth=1.5)
    else:
        has_few_points = len(heights) <= MAX_MARKED_POINTS
        # Non-numeric labels have no order to connect, and a value between two NaNs is visible only with a marker.
        is_connected = line.names is None
        ax.plot(
            line.positions,
            heights,
            marker="o" if has_few_points else "." if not is_connected or np.isnan(heights).any() else "",
            linestyle="-" if is_connected else "",
            markersize=5 if has_few_points else 3,
        )
    line.set_ticks(ax.xaxis)
    ax.grid(alpha=0.3)


def _draw_scatter(ax: Axes, states: LineLayout, actions: LineLayout, ranks: NDArray[Any]) -> None:
    n_actions = len(actions.order)
    column = np.arange(len(ranks)) * MAX_POINTS_PER_AXIS // len(ranks)
    _, distinct = np.unique(column * MAX_POINTS_PER_AXIS + ranks * MAX_POINTS_PER_AXIS // n_actions, return_index=True)
    size = 5 if len(ranks) <= MAX_MARKED_POINTS else 2
    ax.plot(states.positions[distinct], actions.positions[ranks[distinct]], "o", markersize=size, color="C1")
    states.set_ticks(ax.xaxis)
    actions.set_ticks(ax.yaxis)
    ax.grid(alpha=0.3)


def _draw_cells(
    ax: Axes, grid: GridLayout, ranks: NDArray[Any], names: list[str], symbols: list[str], title: str
) -> None:
    colors = ListedColormap([f"C{index}" for index in range(len(names))])
    image = grid.create_image(ranks)
    artist = grid.draw_image(ax, image, cmap=colors, vmin=-0.5, vmax=len(names) - 0.5, alpha=0.75)
    ax.figure.colorbar(artist, ax=ax, label=title).set_ticks(range(len(names)), labels=names)
    if max(len(image), image.shape[1] * (max(map(len, symbols)) + 1) // 2) <= _MAX_ANNOTATED_GRID_CELLS:
        size = 13 if max(image.shape) <= 10 else 8
        for row, column in np.argwhere(~np.isnan(image)).tolist():
            ax.text(column, row, symbols[int(image[row, column])], ha="center", va="center", fontsize=size)
