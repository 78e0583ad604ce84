"""The states that a plot shows: all those of an explicit model, or a slice through the variables of a factored one."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sparsemdp.model.dispatch import Model, is_factored
from sparsemdp.plot.axes import format_label
from sparsemdp.plot.layout import GridLayout, LineLayout, choose_layout
from sparsemdp.runtime.arrays import Int64Array
lazy from sparsemdp.model.factored.mdp import FactoredMDP


class StateSlice(NamedTuple):
    states: Int64Array | slice
    layout: LineLayout | GridLayout  # Its indices refer to `states`.
    axis_title: str = "state"
    subtitle: str = ""


def select_slice(
    mdp: Model,
    step_count: int,
    grid: tuple[int, ...] | None,
    variables: str | Sequence[str] | None,
    fixed: Mapping[str, Any] | None,
) -> StateSlice:
    if is_factored(mdp) and grid is None:
        return _select_variables(mdp, step_count, variables, fixed or {})
    if variables is not None or fixed is not None:
        raise ValueError("variables and fixed require a FactoredMDP, and cannot be combined with grid.")
    labels = None if is_factored(mdp) else mdp.state_labels
    return StateSlice(slice(None), choose_layout(labels, mdp.n_states, grid, step_count))


def _select_variables(
    mdp: FactoredMDP, step_count: int, variables: str | Sequence[str] | None, fixed: Mapping[str, Any]
) -> StateSlice:
    grids = mdp.network.states.grids
    if variables is None:
        free_names = [name for name in grids if name not in fixed]
        variables = [name for name in free_names if len(grids[name]) > 1][:2] or free_names[:1]
    names = [variables] if isinstance(variables, str) else list(variables)
    for name in [*names, *fixed]:
        if name not in grids:
            raise ValueError(f"there is no state variable {name!r}. Expected one of: {', '.join(grids)}.")
    if len(names) not in (1, 2) or len({*names, *fixed}) < len(names) + len(fixed):
        raise ValueError(f"variables must be one or two distinct state variables that are not in fixed, not {names}.")
    indices: dict[str, Any] = {name: 0 for name in grids if name not in names}
    for name, value in fixed.items():
        if (index := grids[name].find_index(value)) is None:
            raise ValueError(f"fixed has {name}={value!r}, but the values of {name} are {grids[name].describe()}.")
        indices[name] = index
    settings = ", ".join(f"{name} = {format_label(grids[name].values.item(index))}" for name, index in indices.items())
    orders = {name: LineLayout.from_labels(grids[name].values, len(grids[name])).order for name in reversed(names)}
    indices |= zip(orders, np.ix_(*orders.values()), strict=True)
    states = np.ravel_multi_index([indices[name] for name in grids], mdp.state_shape)
    labels = [grids[name].values[order] for name, order in orders.items()]
    layout: LineLayout | GridLayout
    if len(names) == 1:
        layout = choose_layout(labels[0], len(labels[0]), None, step_count, names[0])
    else:
        cells = np.arange(np.size(states)).reshape(np.shape(states))
        layout = GridLayout(cells, labels[0], labels[1], (names[1], names[0]), origin="lower")
    return StateSlice(np.ravel(states), layout, names[0], settings and f"\n{settings}")
