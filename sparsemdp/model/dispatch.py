"""The choice between explicit and factored models, which loads no factored module for an explicit one."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate, Literal, Protocol, TypeIs

from numpy.typing import NDArray

from sparsemdp.model.labels import Labels, get_labels
from sparsemdp.model.mdp import MDP
lazy from sparsemdp.model.factored.mdp import FactoredMDP
lazy from sparsemdp.model.product_labels import ProductLabels

type Model = MDP | FactoredMDP

# Takes a public function, a factored model, and the other positional and keyword arguments. It needs the solvers, which
# lie above this layer, so the package registers it on import.
_factored_handler: Callable[..., Any]


class ModelFunction[Explicit, **Parameters, Result](Protocol):
    def __call__(
        self, mdp: Explicit | FactoredMDP | Sequence[FactoredMDP], *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Result: ...


def is_factored(mdp: object) -> TypeIs[FactoredMDP]:
    return hasattr(mdp, "factored_data")


def register_factored_handler(handler: Callable[..., Any]) -> None:
    global _factored_handler
    _factored_handler = handler


def accept_factored[Explicit, **Parameters, Result](
    function: Callable[Concatenate[Explicit, Parameters], Result],
) -> ModelFunction[Explicit, Parameters, Result]:
    """Extend a public function whose first parameter is an `MDP`, or a list of them, to `FactoredMDP`."""

    @functools.wraps(function)
    def dispatch(mdp: Any, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if isinstance(mdp, MDP) or not is_factored(mdp[0] if isinstance(mdp, list | tuple) and mdp else mdp):
            return function(mdp, *args, **kwargs)
        result: Result = _factored_handler(function, mdp, args, kwargs)
        return result

    return dispatch


def get_model_labels(mdp: Model) -> Labels:
    return ProductLabels.from_model(mdp) if is_factored(mdp) else mdp.labels


def decode_indices(mdp: Model, kind: Literal["state", "action"], indices: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Return the table columns of states or actions: one for each variable, or one of labels that is named `kind`."""
    if is_factored(mdp):
        return mdp.decode_states(indices) if kind == "state" else mdp.decode_actions(indices)
    return {kind: get_labels(mdp.labels.states if kind == "state" else mdp.labels.actions, indices)}


def decode_columns(mdp: Model, index_columns: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Replace the index columns "state" and "action" by those of `decode_indices`.

    Another column that has the name of a variable gets a trailing underscore.
    """
    states, actions = (decode_indices(mdp, kind, index_columns[kind]) for kind in ("state", "action"))
    columns: dict[str, NDArray[Any]] = {}
    for name, column in index_columns.items():
        if name in ("state", "action"):
            columns |= states if name == "state" else actions
            continue
        unique_name = name
        while unique_name in states or unique_name in actions or unique_name in columns:
            unique_name += "_"
        columns[unique_name] = column
    return columns
