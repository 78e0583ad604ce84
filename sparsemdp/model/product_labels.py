"""The labels of a factored model, computed from the grids of its variables instead of stored."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self, cast, override

import numpy as np
from numpy.typing import NDArray

from sparsemdp.model.factored.grids import ProductSpace
from sparsemdp.model.factored.mdp import FactoredMDP
from sparsemdp.model.labels import Labels, UnknownLabelError


class _LabelVector:
    """The part of the interface of a numpy vector that `Labels` and its readers use."""

    dtype = np.dtype(object)

    def __init__(self, space: ProductSpace) -> None:
        self._space = space

    def __len__(self) -> int:
        return self._space.size

    def __iter__(self) -> Iterator[Any]:
        return map(self.item, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        indices = np.arange(*key.indices(len(self))) if isinstance(key, slice) else np.asarray(key)
        if not indices.ndim:
            return self.item(int(indices))
        columns = (column.tolist() for column in self._space.get_columns(indices).values())
        return np.fromiter(zip(*columns, strict=True), object, len(indices))

    def item(self, index: int) -> Any:
        return self._space.get_label(index)

    def tolist(self) -> list[Any]:
        return list(self._space.list_labels())


@dataclass(frozen=True, eq=False, kw_only=True)
class ProductLabels(Labels):
    """A label is a tuple of grid values, or the bare value of the only variable."""

    state_space: ProductSpace
    action_space: ProductSpace

    @classmethod
    def from_model(cls, mdp: FactoredMDP) -> Self:
        states, actions = mdp.network.states, mdp.network.actions
        return cls(_create_vector(states), _create_vector(actions), state_space=states, action_space=actions)

    @property
    def state_variable(self) -> str:
        """The parameter name of a predicate on the first state variable, for error messages."""
        return self.state_space.variables[0]

    @override
    def get_index(self, kind: Literal["state", "action"], label: Any) -> int | None:
        try:
            return self._get_space(kind).find_index(label)
        except UnknownLabelError:
            return None

    @override
    def format_unknown(self, kind: Literal["state", "action"], label: object, count: int) -> str:
        grids = "; ".join(f"{name} in {grid.describe()}" for name, grid in self._get_space(kind).grids.items())
        return f"there is no {kind} {label!r}: the {kind} variables are {grids}."

    @override
    def _find_index(self, kind: Literal["state", "action"], label: Hashable, count: int) -> int:
        return self._get_space(kind).find_index(label)

    def _get_space(self, kind: Literal["state", "action"]) -> ProductSpace:
        return self.state_space if kind == "state" else self.action_space


def _create_vector(space: ProductSpace) -> NDArray[Any]:
    return space.list_labels() if len(space.variables) == 1 else cast(NDArray[Any], _LabelVector(space))
