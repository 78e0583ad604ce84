"""The variables, shocks and intermediates of a model, and the enumeration of their joint outcomes."""

import graphlib
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsemdp.errors import ModelError
from sparsemdp.model.construction.vectors import MAX_ID_COUNT
from sparsemdp.model.factored.chunks import Chunk, Indices, gather_entries
from sparsemdp.model.factored.factors import NEXT_SUFFIX, Factor, FactoredData, Table
from sparsemdp.model.factored.formulas import Domains, Formula
from sparsemdp.model.factored.grids import Grid, ProductSpace, read_grid
from sparsemdp.model.factored.shocks import Shock, read_support, tabulate_shock
from sparsemdp.runtime.arrays import Float64Array, Mask


class Network:
    """Everything that a transition or a reward can read, as tables. A node is a shock or an intermediate."""

    def __init__(
        self,
        states: Mapping[str, Grid],
        actions: Mapping[str, Grid],
        intermediate_grids: Mapping[str, Grid],
        shock_values: Domains,
        shocks: Mapping[str, Shock],
        intermediates: Mapping[str, Table],
    ) -> None:
        self.states, self.actions = ProductSpace("state", states), ProductSpace("action", actions)
        self.shocks, self.intermediates = shocks, intermediates  # An intermediate's table has values, not indices.
        self.grids = {**states, **actions, **intermediate_grids}
        self.domains = {name: grid.values for name, grid in self.grids.items()} | dict(shock_values)
        self.grids |= {name + NEXT_SUFFIX: grid for name, grid in states.items()}
        self.sizes = {name: len(values) for name, values in (self.domains | self.grids).items()}
        self.parents = {name: shock.parents for name, shock in shocks.items()}
        self.parents |= {name: table.variables for name, table in intermediates.items()}
        try:
            order = graphlib.TopologicalSorter(self.parents).static_order()
            self.nodes = [name for name in order if name in self.parents]
        except graphlib.CycleError as cause:
            raise ModelError(
                f"shocks and intermediates read each other in a cycle: {' → '.join(cause.args[1])}."
            ) from None

    def find_ancestors(self, names: Iterable[str]) -> set[str]:
        """Return `names` and everything that they depend on."""
        ancestors = set(names)
        for node in reversed(self.nodes):
            if node in ancestors:
                ancestors.update(self.parents[node])
        return ancestors

    def sort_variables(self, names: Collection[str]) -> tuple[str, ...]:
        return tuple(name for name in self.sizes if name in names)

    def assemble_data(
        self,
        factors: tuple[Factor, ...],
        copies: Mapping[str, str],
        rewards: tuple[Table, ...],
        available: tuple[Table, ...],
        undefined_rows: tuple[Table, ...],
    ) -> FactoredData:
        hidden = self.find_hidden_nodes(factors)
        sizes = {name: size for name, size in self.sizes.items() if name not in hidden}
        states, actions = self.states.variables, self.actions.variables
        return FactoredData(sizes, states, actions, factors, copies, rewards, available, undefined_rows)

    def find_hidden_nodes(self, factors: Iterable[Factor]) -> set[str]:
        """Return the nodes that `factors` have summed out or do not need."""
        return set(self.nodes).difference(*(factor.outputs for factor in factors))

    def describe_inputs(self, indices: Indices) -> str:
        inputs = [
            f"{name}={values.item(int(indices[name]))!r}" for name, values in self.domains.items() if name in indices
        ]
        return f" at {', '.join(inputs)}" if inputs else ""


def read_network(states: Any, actions: Any, shocks: Any, intermediates: Any) -> Network:
    """Validate and tabulate these arguments of `FactoredMDP`."""
    arguments = {"states": states, "actions": actions, "shocks": shocks, "intermediates": intermediates}
    check_names(arguments)
    state_grids, action_grids = read_grids(states, "states"), read_grids(actions, "actions")
    for name, item in intermediates.items():
        if not (isinstance(item, tuple | list) and len(item) == 2):
            raise ModelError(f"intermediates[{name!r}] must be (grid, function), but has type {type(item).__name__}.")
    grids = {name: read_grid(grid, f"the grid of intermediates[{name!r}]") for name, (grid, _) in intermediates.items()}
    supports = {name: read_support(specification, name) for name, specification in shocks.items()}
    shock_values = {name: values for name, (values, _) in supports.items()}
    domains = {name: grid.values for name, grid in (state_grids | action_grids | grids).items()} | shock_values
    shock_tables = {name: tabulate_shock(name, probabilities, domains) for name, (_, probabilities) in supports.items()}
    tables = {
        name: Formula(function, f"intermediates[{name!r}]", domains).tabulate()
        for name, (_, function) in intermediates.items()
    }
    return Network(state_grids, action_grids, grids, shock_values, shock_tables, tables)


def check_names(arguments: Mapping[str, Any]) -> None:
    argument_by_name: dict[str, str] = {}
    for argument, mapping in arguments.items():
        if not isinstance(mapping, Mapping):
            raise ModelError(f"{argument} must be a dict by variable name, but has type {type(mapping).__name__}.")
        for name in mapping:
            if not (isinstance(name, str) and name.isidentifier()):
                raise ModelError(f"{argument} has the key {name!r}, expected a valid parameter name.")
            if argument_by_name.setdefault(name, argument) != argument:
                raise ModelError(f"{name!r} is in both {argument_by_name[name]} and {argument}. Rename one of them.")


def read_grids(specifications: Mapping[str, Any], argument: str) -> dict[str, Grid]:
    if not specifications:
        raise ModelError(f"{argument} is empty, expected at least one variable.")
    grids = {name: read_grid(values, f"{argument}[{name!r}]") for name, values in specifications.items()}
    if (count := math.prod(map(len, grids.values()))) > MAX_ID_COUNT:
        axes = " × ".join(f"{name} ({len(grid):,})" for name, grid in grids.items())
        raise ModelError(f"{axes} gives {count:,} {argument}; the limit is {MAX_ID_COUNT:,}.")
    return grids


class _Failure(NamedTuple):
    mask: Mask  # The outcomes of positive probability with an invalid result.
    inputs: tuple[str, ...]
    describe: Callable[[Indices, tuple[int, ...]], str]  # Takes the inputs and the index of one such outcome.


class Outcomes:
    """The joint outcomes of `nodes`, in topological order, for each configuration in a chunk of their parents.

    Every array has the axes of the chunk and one axis per node. A node may be a next value with its formula in
    `transitions`.
    """

    def __init__(
        self, network: Network, nodes: Sequence[str], transitions: Mapping[str, Formula], chunk: Chunk
    ) -> None:
        self._network, self._chunk = network, chunk
        self._failures: list[_Failure] = []
        self._rank = len(chunk.shape) + len(nodes)
        self.indices = {name: index.reshape(index.shape + (1,) * len(nodes)) for name, index in chunk.indices.items()}
        self.weights: Float64Array = np.ones((1,) * self._rank)
        for axis, name in enumerate(nodes, len(chunk.shape)):
            if name in network.shocks:
                self._add_shock(network.shocks[name], axis)
            elif name in transitions:
                formula = transitions[name]
                self._add_variable(name, formula.description, formula.variables, formula.evaluate(self.indices), axis)
            else:
                table = network.intermediates[name]
                values = gather_entries(table, self.indices)
                self._add_variable(name, f"intermediates[{name!r}]", table.variables, values, axis)

    def flatten(self, array: NDArray[Any]) -> tuple[NDArray[Any], Float64Array]:
        """Return the broadcastable `array` and the weights as configurations × outcomes matrices."""
        shape = self._get_shape()
        row_count = math.prod(self._chunk.shape)
        return np.broadcast_to(array, shape).reshape(row_count, -1), np.broadcast_to(self.weights, shape).reshape(
            row_count, -1
        )

    def add_failure(
        self, is_invalid: Mask, inputs: tuple[str, ...], values: NDArray[Any], template: Callable[[Any], str]
    ) -> None:
        """Record the invalid `values`. `template` converts one of them to a message."""
        self._record(
            is_invalid, inputs, lambda _, index: template(np.broadcast_to(values, self._get_shape()).item(index))
        )

    def find_invalid_rows(self) -> Iterator[Mask]:
        """Yield masks of the configurations that have an invalid outcome."""
        for failure in self._failures:
            yield self._chunk.flatten(failure.mask.any(axis=tuple(range(len(self._chunk.shape), self._rank))))

    def describe_failure(self) -> str:
        """Return the cause and the inputs of the first invalid outcome."""
        shape, failure = self._get_shape(), self._failures[0]
        index = tuple(map(int, np.unravel_index(np.broadcast_to(failure.mask, shape).argmax(), shape)))
        names = self._network.find_ancestors(failure.inputs) & self.indices.keys()
        inputs = {name: np.broadcast_to(self.indices[name], shape)[index] for name in names}
        cause, _, advice = failure.describe(inputs, index).partition("\n")
        return f"{cause}{self._network.describe_inputs(inputs)}.\n{advice}".rstrip()

    def _get_shape(self) -> tuple[int, ...]:
        return self._chunk.shape + self.weights.shape[len(self._chunk.shape) :]

    def _record(
        self, is_invalid: Mask, inputs: tuple[str, ...], describe: Callable[[Indices, tuple[int, ...]], str]
    ) -> None:
        if is_invalid.any() and (mask := is_invalid & (self.weights > 0)).any():
            self._failures.append(_Failure(mask, inputs, describe))

    def _add_shock(self, shock: Shock, axis: int) -> None:
        is_invalid = gather_entries(shock.is_invalid, self.indices)
        self._record(is_invalid, shock.parents, lambda inputs, _: shock.describe_row(inputs, self._network.domains))
        shape = [-1 if other == axis else 1 for other in range(self._rank)]
        self.indices[shock.name] = np.arange(self._network.sizes[shock.name]).reshape(shape)
        self.weights = self.weights * gather_entries(shock.probabilities, self.indices)

    def _add_variable(
        self, name: str, description: str, inputs: tuple[str, ...], values: NDArray[Any], axis: int
    ) -> None:
        grid = self._network.grids[name]
        values = values.reshape((1,) * (self._rank - values.ndim) + values.shape)
        indices, is_invalid, upper_indices, upper_weights = grid.locate(values)
        if is_invalid is not None:
            advice = (
                f"That is {'outside' if grid.is_float else 'not on'} the grid of {name.removesuffix(NEXT_SUFFIX)}: "
                f"{grid.describe()}. Clip the result, extend the grid, or exclude the pair with available=."
            )
            if values.dtype.kind == "f" and not grid.is_float:
                advice += " Only a grid of floats interpolates."
            self.add_failure(is_invalid, inputs, values, lambda value: f"{description} gives {value!r}\n{advice}")
        if upper_indices is not None and upper_weights is not None:
            indices = np.concatenate([indices, upper_indices], axis)
            self.weights = self.weights * np.concatenate([1 - upper_weights, upper_weights], axis)
        self.indices[name] = indices


def count_outcomes(network: Network, nodes: Iterable[str]) -> dict[str, int]:
    """Return the maximum length of the axis of each node in `Outcomes`."""
    return {name: network.sizes[name] if name in network.shocks else 1 + network.grids[name].is_float for name in nodes}
