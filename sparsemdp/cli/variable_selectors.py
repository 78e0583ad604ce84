"""The terms of a STATES argument that refer to the variables of a factored model."""

import contextlib
import operator
import re
from typing import Any

import numpy as np

from sparsemdp.model.factored.formulas import declare_inputs
from sparsemdp.model.factored.grids import Grid
from sparsemdp.model.factored.mdp import FactoredMDP
from sparsemdp.runtime.arrays import Mask

_COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_COMPARISON_PATTERN = re.compile(rf"(\w+)\s*({'|'.join(_COMPARISONS)})\s*(.+)")


def select_by_variables(mdp: FactoredMDP, term: str, flag: str) -> Mask:
    """Return the mask of a comparison, such as stock>=3, or of a state label, such as (3,2)."""
    grids = mdp.network.states.grids
    if (match := _COMPARISON_PATTERN.fullmatch(term)) and match[1] in grids:
        name, compare = match[1], _COMPARISONS[match[2]]
        value = _parse_value(match[3], name, grids[name], flag, is_on_grid=compare in (operator.eq, operator.ne))
        return mdp.select_states(declare_inputs([name], lambda values: compare(values, value)))
    texts = term.removeprefix("(").removesuffix(")").split(",") if len(grids) > 1 else [term]
    if match or len(texts) != len(grids):
        raise ValueError(
            f"{flag}: expected a state, with one value for each of {', '.join(grids)}, "
            f"or a comparison of one of these variables with a value, but got {term!r}."
        )
    label = tuple(
        _parse_value(text.strip(), name, grid, flag, is_on_grid=True)
        for text, (name, grid) in zip(texts, grids.items(), strict=True)
    )
    mask = np.zeros(mdp.n_states, np.bool_)
    mask[mdp.state_number(label)] = True
    return mask


def _parse_value(text: str, name: str, grid: Grid, flag: str, *, is_on_grid: bool) -> Any:
    """Return the grid point that `text` denotes up to rounding or, unless `is_on_grid`, any other number."""
    value: Any = text.strip("'\"")
    if not grid.is_text:
        with contextlib.suppress(ValueError):
            value = text == "True" if text in ("True", "False") else float(text)
    if (index := grid.find_index(value)) is not None:
        return grid.values[index]
    if is_on_grid or isinstance(value, str):
        raise ValueError(f"{flag}: {name} has no value {text!r}. Its values are {grid.describe()}.")
    return value
