"""Conversion of the arguments that refer to the variables of a factored model into vectors by state index."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp.model.factored.chunks import gather_entries
from sparsemdp.model.factored.formulas import Formula, Function, declare_inputs
from sparsemdp.model.factored.mdp import FactoredMDP
from sparsemdp.model.product_labels import ProductLabels
from sparsemdp.runtime.arrays import Int64Array

_SELECTION_PARAMETERS = ("goal", "avoid", "until", "start", "states")
_VECTOR_PARAMETERS = ("values", "initial", "terminal")
_POLICY_PARAMETERS = ("policy", "initial_policy")


def convert_argument(mdp: FactoredMDP, name: str, value: Any) -> Any:
    """Tabulate a function of the state variables, and flatten an array of shape `mdp.state_shape`."""
    if name not in _SELECTION_PARAMETERS + _VECTOR_PARAMETERS + _POLICY_PARAMETERS:
        return value
    if name in _POLICY_PARAMETERS and isinstance(value, np.ndarray) and value.shape == (mdp.n_states, mdp.n_actions):
        return value
    if isinstance(value, np.ndarray) and value.ndim > 1 and value.shape == mdp.state_shape:
        return value.ravel()
    if name == "policy" and isinstance(value, list | tuple) and value and callable(value[0]):
        return np.array([_tabulate_policy(mdp, rule, f"policy[{step}]") for step, rule in enumerate(value)])
    if not callable(value):
        return value
    if name in _SELECTION_PARAMETERS:
        return mdp.select_states(value, name)
    if name in _VECTOR_PARAMETERS:
        return _tabulate_function(mdp, value, name)
    return _tabulate_policy(mdp, value, name)


def _tabulate_function(mdp: FactoredMDP, function: Function, name: str) -> NDArray[Any]:
    table = Formula(function, name, mdp.state_grids).tabulate()
    indices = dict(zip(mdp.state_grids, np.indices(mdp.state_shape, sparse=True), strict=True))
    return np.broadcast_to(gather_entries(table, indices), mdp.state_shape).flatten()


def _tabulate_policy(mdp: FactoredMDP, rule: Function, name: str) -> Int64Array:
    """`rule` returns the value of the action variable, or a tuple of values if there are several."""
    grids, labels = mdp.network.actions.grids, ProductLabels.from_model(mdp)
    actions = np.zeros(mdp.n_states, np.int64)
    for position, (variable, grid) in enumerate(grids.items()):
        component = rule if len(grids) == 1 else _select_component(rule, position, tuple(grids), name)
        values = _tabulate_function(mdp, component, name)
        location = grid.locate(values)
        is_invalid = np.zeros(mdp.n_states, np.bool_) if location.is_invalid is None else location.is_invalid
        if location.upper_weights is not None:
            is_invalid |= location.upper_weights > 0
        if is_invalid.any():
            state = int(is_invalid.argmax())
            raise ValueError(
                f"{name} chooses {variable}={values.item(state)!r} in {labels.describe_state(state)}, "
                f"but the values of {variable} are {grid.describe()}."
            )
        actions = actions * len(grid) + location.indices
    return actions


def _select_component(rule: Function, position: int, variables: tuple[str, ...], name: str) -> Function:
    def compute_component(*args: Any, **kwargs: Any) -> Any:
        result = rule(*args, **kwargs)
        if not isinstance(result, tuple | list) or len(result) != len(variables):
            raise ValueError(f"{name} must return a tuple with one value for each of {', '.join(variables)}")
        return result[position]

    if hasattr(rule, "inputs"):
        return declare_inputs(rule.inputs, compute_component)
    return functools.wraps(rule)(compute_component)
