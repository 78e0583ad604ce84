"""Tabulation of the reward terms, as expectations over the shocks and the intermediates that no factor outputs."""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp._kernels.outcomes import average_outcomes
from sparsemdp._kernels.tables import store_available
from sparsemdp.errors import ModelError
from sparsemdp.model.factored.availability import compute_available_mask, find_reachable_row
from sparsemdp.model.factored.chunks import (
    Chunk,
    Indices,
    check_table_size,
    count_configurations,
    gather_entries,
    get_shape,
    map_chunks,
    select_chunk,
)
from sparsemdp.model.factored.factors import Factor, Table
from sparsemdp.model.factored.formulas import Formula, read_formulas
from sparsemdp.model.factored.network import Network, Outcomes, count_outcomes
from sparsemdp.model.factored.transitions import BYTES_PER_OUTCOME
from sparsemdp.runtime import arrays


def read_rewards(network: Network, rewards: Any) -> list[Formula]:
    """Convert the argument `rewards`, and check the sizes of its tables before any of them is computed."""
    formulas = read_formulas(rewards, "rewards", network.domains)
    for formula in formulas:
        _, parents = _find_scope(network, formula.variables, network.shocks)
        check_table_size(formula.description, parents, network.sizes, 10)
    return formulas


def tabulate_reward(network: Network, formula: Formula, available: Sequence[Table], factors: Sequence[Factor]) -> Table:
    hidden = network.find_hidden_nodes(factors)
    average = functools.partial(_average_term, network, formula.description, available)
    table, is_finite = average(formula.variables, formula.evaluate, network.shocks)
    # One intermediate at a time, so that the cost is the sum of the sizes of their tables and not the product.
    while names := [name for name in network.nodes if name in hidden and name in table.variables]:
        evaluate = functools.partial(gather_entries, table)
        table, is_finite = average(table.variables, evaluate, {names[-1], *network.shocks})
    if is_finite:
        return table
    is_invalid = np.asarray(~np.isfinite(table.values))
    if (row := find_reachable_row(Table(table.variables, is_invalid), available, factors, network.sizes)) is not None:
        raise ModelError(_describe_failure(network, formula, table.variables, row))
    table.values[is_invalid] = 0
    return table


def _find_scope(
    network: Network, inputs: Collection[str], summed: Collection[str]
) -> tuple[list[str], tuple[str, ...]]:
    """Return the nodes to enumerate for the expectation of a function of `inputs` over `summed`, and their parents.

    A descendant of an enumerated node is correlated with it, so it is enumerated too and cannot be a parent.
    """
    nodes: set[str] = set()
    while True:
        parents = set(inputs).union(*(network.parents[name] for name in nodes)) - nodes
        added = {name for name in parents if name in summed or network.find_ancestors([name]) & nodes}
        if not added:
            return [name for name in network.nodes if name in nodes], network.sort_variables(parents)
        nodes |= added


def _average_term(
    network: Network,
    description: str,
    available: Sequence[Table],
    inputs: Collection[str],
    evaluate: Callable[[Indices], NDArray[Any]],
    summed: Collection[str],
) -> tuple[Table, bool]:
    """Return the expectation of `evaluate` over `summed`, and whether it is finite: not where an outcome is invalid."""
    nodes, parents = _find_scope(network, inputs, summed)
    outcome_sizes = count_outcomes(network, nodes)
    check_table_size(description, nodes, outcome_sizes, BYTES_PER_OUTCOME)
    check_table_size(description, parents, network.sizes, 10)
    conditions = [table for table in available if set(table.variables) <= set(parents)]
    # Unavailable pairs get 0, since a large reward would inflate the rounding terms of the error bounds.
    entries = arrays.allocate_float64(count_configurations(parents, network.sizes))

    def tabulate_chunk(chunk: Chunk) -> bool:
        out, start = entries[chunk.rows].reshape(-1, chunk.shape[-1]), 0
        is_available = np.ascontiguousarray(compute_available_mask(conditions, chunk)).reshape(out.shape)
        if conditions and chunk.trailing:  # A budget constraint leaves a short range of the last variable.
            columns = np.flatnonzero(is_available.any(axis=0))
            start, stop = (columns[0], columns[-1] + 1) if len(columns) else (0, 1)
            chunk = chunk.slice_last_axis(slice(start, stop))
        outcomes = Outcomes(network, nodes, {}, chunk)
        means = evaluate(outcomes.indices)
        if means.dtype.kind == "U":
            raise ModelError(f"{description} returned strings, expected numbers.")
        if nodes:
            values, means = means.astype(np.float64, copy=False), np.empty(chunk.shape)
            average_outcomes(*outcomes.flatten(values), means.reshape(-1))
            for mask in outcomes.find_invalid_rows():
                means.reshape(-1)[mask] = np.nan
        means = np.ascontiguousarray(chunk.flatten(means), np.float64).reshape(len(out), -1)
        return store_available(means.view(np.uint64), is_available.view(np.uint8), start, out.view(np.uint64))

    is_finite = min(map_chunks(tabulate_chunk, parents, network.sizes, math.prod(outcome_sizes.values())))
    return Table(parents, entries.reshape(get_shape(parents, network.sizes))), is_finite


def _describe_failure(network: Network, formula: Formula, parents: tuple[str, ...], row: int) -> str:
    nodes, _ = _find_scope(network, formula.variables, set(network.nodes).difference(parents))
    outcomes = Outcomes(network, nodes, {}, select_chunk(np.array([row]), parents, network.sizes))
    values = formula.evaluate(outcomes.indices)
    advice = "Rewards must be finite. If the action is unavailable in that state, exclude it with available=."
    outcomes.add_failure(
        ~np.isfinite(values), formula.variables, values, lambda value: f"{formula.description} gives {value}\n{advice}"
    )
    return outcomes.describe_failure()
