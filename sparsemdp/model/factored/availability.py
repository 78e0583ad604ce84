"""Which pairs are available, and which configurations of the variables they reach."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsemdp._kernels.tables import count_by_row
from sparsemdp.errors import ModelError
from sparsemdp.model.factored.chunks import (
    Chunk,
    Sizes,
    check_table_size,
    count_configurations,
    get_shape,
    iterate_chunks,
    project_keys,
    ravel_indices,
    unravel_indices,
)
from sparsemdp.model.factored.factors import Factor, FactoredData, Table
from sparsemdp.model.factored.formulas import read_formulas, tabulate_condition
from sparsemdp.model.factored.network import Network
from sparsemdp.runtime.arrays import Int64Array, Mask


def compute_available_mask(available: Sequence[Table], chunk: Chunk) -> Mask:
    """Return whether each configuration of `chunk` satisfies all of `available`."""
    masks = [chunk.gather(table) for table in available] or [np.ones((), np.bool_)]
    return chunk.flatten(functools.reduce(np.logical_and, masks))


def find_available_pairs(data: FactoredData, states: Int64Array, actions: Int64Array) -> Mask:
    """Return whether actions[k] is an action that is available in states[k], for each k."""
    action_count = count_configurations(data.action_variables, data.sizes)
    is_available: Mask = (actions >= 0) & (actions < action_count)
    pairs = states * action_count + actions * is_available if data.available else states
    for table in data.available:
        indices = project_keys(pairs, data.state_variables + data.action_variables, table.variables, data.sizes)
        is_available &= table.values.reshape(-1).take(indices)
    return is_available


def count_actions(is_available: Mask, action_count: int) -> Int64Array:
    """Return the number of available actions of each state, given a flat mask of its `action_count` actions."""
    counts = np.empty(len(is_available) // action_count, np.int64)
    count_by_row(np.ascontiguousarray(is_available).view(np.uint8).reshape(-1, action_count), counts)
    return counts


def tabulate_conditions(network: Network, available: Any) -> tuple[Table, ...]:
    """Convert the argument `available`, which is None, a function or a list of functions."""
    domains = {name: network.domains[name] for name in network.states.variables + network.actions.variables}
    return tuple(map(tabulate_condition, read_formulas([] if available is None else available, "available", domains)))


def check_defined_transitions(network: Network, data: FactoredData) -> None:
    """Raise ModelError if an available pair reaches a factor row whose transition was invalid."""
    for rows in data.undefined_rows:
        if (row := find_reachable_row(rows, data.available, data.factors, network.sizes)) is not None:
            inputs = network.describe_inputs(unravel_indices(np.asarray(row), rows.variables, network.sizes))
            raise ModelError(
                f"available admits a pair{inputs}, whose transition is invalid. The original model excludes it.\n"
                "Keep it excluded, or build a new FactoredMDP with transitions that are valid there."
            )


def count_available_pairs(network: Network, available: Sequence[Table]) -> int:
    """Return the number of available pairs. Raise ModelError if a state has none."""
    sizes, read_names = network.sizes, {name for table in available for name in table.variables}
    states = [name for name in network.states.variables if name in read_names]
    actions = [name for name in network.actions.variables if name in read_names]
    action_count, chunks = count_configurations(actions, sizes), iterate_chunks(states, sizes, unsplit=actions)
    counts = np.concatenate([count_actions(compute_available_mask(available, chunk), action_count) for chunk in chunks])
    if not counts.all():
        inputs = network.describe_inputs(unravel_indices(np.asarray(counts.argmin()), states, sizes))
        raise ModelError(
            f"no action is available{inputs}.\n"
            "Every state of the grid needs one. If the state is terminal or unreachable, allow any action in it."
        )
    return int(counts.sum()) * (network.states.size * network.actions.size // (len(counts) * action_count))


def find_reachable_row(rows: Table, available: Sequence[Table], factors: Sequence[Factor], sizes: Sizes) -> int | None:
    """Return the first flat index in the mask `rows` that an available pair reaches with positive probability."""
    if not rows.values.any():
        return None
    tables, required = [rows, *available], set(rows.variables)
    for factor in reversed(factors):
        if outputs := tuple(name for name in factor.outputs if name in required):
            tables.append(_tabulate_support(factor, outputs, sizes))
            required.update(factor.parents)
    # Variable elimination over the Boolean semiring, with the smallest result first.
    while others := [name for table in tables for name in table.variables if name not in rows.variables]:
        scopes = {
            name: tuple(
                {
                    other: None
                    for table in tables
                    if name in table.variables
                    for other in table.variables
                    if other != name
                }
            )
            for name in others
        }
        name = min(scopes, key=lambda name: count_configurations(scopes[name], sizes))
        joined = _join_tables([table for table in tables if name in table.variables], scopes[name], sizes)
        tables = [joined, *(table for table in tables if name not in table.variables)]
    is_reached = _join_tables(tables, rows.variables, sizes).values
    return int(is_reached.argmax()) if is_reached.any() else None


def _tabulate_support(factor: Factor, outputs: tuple[str, ...], sizes: Sizes) -> Table:
    variables, matrix = factor.parents + outputs, factor.matrix
    check_table_size("the validation of the intermediates", variables, sizes, 1)
    support = np.zeros((matrix.shape[0], count_configurations(outputs, sizes)), np.bool_)
    columns = ravel_indices(unravel_indices(matrix.indices, factor.outputs, sizes), outputs, sizes)
    support[np.repeat(np.arange(len(support)), np.diff(matrix.indptr)), columns] = True
    return Table(variables, support.reshape(get_shape(variables, sizes)))


def _join_tables(tables: Sequence[Table], variables: tuple[str, ...], sizes: Sizes) -> Table:
    """Return where some values of the variables outside `variables` satisfy all `tables`."""
    check_table_size("the validation of the available pairs", variables, sizes, 1)
    axes = list({name: None for table in tables for name in table.variables})
    operands = [item for table in tables for item in (table.values, [axes.index(name) for name in table.variables])]
    return Table(variables, np.asarray(np.einsum(*operands, [axes.index(name) for name in variables])))
