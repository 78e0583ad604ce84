"""Tabulation of the transition functions into one factor for each group of variables that share a shock."""

import graphlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsemdp._kernels.outcomes import accumulate_outcomes
from sparsemdp.errors import ModelError
from sparsemdp.model.construction.source import convert_to_checked_csr, is_sparse
from sparsemdp.model.construction.vectors import MAX_ID_COUNT, convert_to_float64
from sparsemdp.model.factored.availability import find_reachable_row
from sparsemdp.model.factored.chunks import (
    CHUNK_SIZE,
    SAMPLE_ROW_COUNT,
    Chunk,
    check_table_size,
    count_configurations,
    get_shape,
    map_chunks,
    ravel_indices,
    select_chunk,
)
from sparsemdp.model.factored.deterministic import merge_deterministic_factors
from sparsemdp.model.factored.factors import NEXT_SUFFIX, Factor, Table
from sparsemdp.model.factored.formulas import Formula
from sparsemdp.model.factored.network import Network, Outcomes, count_outcomes
from sparsemdp.model.factored.shocks import is_unit_sum
from sparsemdp.runtime.arrays import Float64Array, Int64Array

_BYTES_PER_ROW = 16
_GROWTH_FACTOR = 1.25  # Spare capacity for entries, whose count is known only after tabulation.
_BYTES_PER_ENTRY = 16  # An index and a probability, with the spare capacity.
BYTES_PER_OUTCOME = 64  # The temporaries of one chunk.


class _Group(NamedTuple):
    nodes: tuple[str, ...]  # Shocks, intermediates and next values, in topological order.
    parents: tuple[str, ...]
    outputs: tuple[str, ...]


class TransitionPlan:
    """The validated argument `transitions`, whose factors fit in memory but are not yet tabulated."""

    def __init__(self, network: Network, transitions: Any) -> None:
        _check_keys(transitions, network.states.variables)
        formulas, chains = {}, []
        for name in network.states.variables:
            if callable(transitions[name]):
                formulas[name + NEXT_SUFFIX] = Formula(transitions[name], f"transitions[{name!r}]", network.domains)
            else:
                chains.append(_read_chain(transitions[name], name, network))
        self._network, self._chains = network, chains
        self._tabulators = [_GroupTabulator(network, formulas, group) for group in _find_groups(network, formulas)]

    def tabulate(self, available: Sequence[Table]) -> tuple[tuple[Factor, ...], dict[str, str], tuple[Table, ...]]:
        """Return the `factors`, `copies` and `undefined_rows` of `FactoredData`."""
        factors, undefined_rows = list(self._chains), []
        for tabulator in self._tabulators:
            factor, invalid_rows = tabulator.tabulate(available, factors)
            factors.append(factor)
            if invalid_rows.values.any():
                undefined_rows.append(invalid_rows)
        copies = {factor.outputs[0]: factor.parents[0] for factor in factors if _is_copy(factor)}
        factors = [factor for factor in factors if factor.outputs[0] not in copies]
        return merge_deterministic_factors(factors, self._network), copies, tuple(undefined_rows)


def _check_keys(transitions: Any, state_variables: Sequence[str]) -> None:
    if not isinstance(transitions, Mapping):
        raise ModelError(f"transitions must be a dict by state variable, but has type {type(transitions).__name__}.")
    for name in transitions:
        if name not in state_variables:
            raise ModelError(
                f"transitions has the key {name!r}, but the state variables are {', '.join(state_variables)}."
            )
    for name in state_variables:
        if name not in transitions:
            raise ModelError(f"transitions has no entry for {name!r}. If it is constant, use lambda {name}: {name}.")


def _read_chain(matrix_like: Any, name: str, network: Network) -> Factor:
    description, size = f"transitions[{name!r}]", network.sizes[name]
    entries = matrix_like if is_sparse(matrix_like) else convert_to_float64(matrix_like, description)
    if entries.shape != (size, size) or np.isscalar(matrix_like):
        raise ModelError(
            f"{description} must be a function or a {size} × {size} stochastic matrix, but has shape "
            f"{np.shape(matrix_like)}."
        )
    matrix = convert_to_checked_csr(entries, description) if is_sparse(entries) else sp.csr_array(entries)
    matrix = sp.csr_array(
        (convert_to_float64(matrix.data, description), matrix.indices, matrix.indptr), (size, size), copy=True
    )
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    rows = np.repeat(np.arange(size), np.diff(matrix.indptr))
    if (is_invalid := ~(np.isfinite(matrix.data) & (matrix.data >= 0))).any():
        entry = is_invalid.argmax()
        raise ModelError(
            f"{description} has the invalid probability {matrix.data[entry]} in row {rows[entry]}, "
            f"column {matrix.indices[entry]}."
        )
    row_sums = matrix.sum(axis=1)
    if (is_invalid := ~is_unit_sum(row_sums)).any():
        row = is_invalid.argmax()
        hint = " Its columns sum to 1: transpose it." if is_unit_sum(matrix.sum(axis=0)).all() else ""
        raise ModelError(
            f"row {row} of {description} sums to {row_sums[row]:.10g} instead of 1"
            f"{network.describe_inputs({name: np.asarray(row)})}.{hint}"
        )
    matrix.data /= row_sums[rows]
    return Factor((name,), (name + NEXT_SUFFIX,), matrix)


def _find_groups(network: Network, formulas: Mapping[str, Formula]) -> list[_Group]:
    """Return the smallest groups that contain each shock with its readers and have a topological order."""
    required = network.find_ancestors(name for formula in formulas.values() for name in formula.variables)
    parents = {name: network.parents[name] for name in network.nodes if name in required}
    parents |= {name: formula.variables for name, formula in formulas.items()}
    # The groups are the strongly connected components, once each shock also depends on its readers.
    closure = {name: {name, *(parent for parent in parents[name] if parent in parents)} for name in parents}
    for name in parents:
        for shock in network.shocks.keys() & parents[name]:
            closure[shock].add(name)
    for pivot in parents:
        for ancestors in closure.values():
            if pivot in ancestors:
                ancestors |= closure[pivot]
    members = {
        name: tuple(other for other in parents if other in closure[name] and name in closure[other]) for name in parents
    }
    inputs = {nodes: {parent for name in nodes for parent in parents[name]} - set(nodes) for nodes in members.values()}
    outputs = set(formulas).union(*inputs.values())
    graph = {nodes: [members[name] for name in parents if name in inputs[nodes]] for nodes in inputs}
    return [
        _Group(nodes, network.sort_variables(inputs[nodes]), network.sort_variables(outputs.intersection(nodes)))
        for nodes in graphlib.TopologicalSorter(graph).static_order()
    ]


class _GroupTabulator:
    def __init__(self, network: Network, formulas: Mapping[str, Formula], group: _Group) -> None:
        self._network, self._formulas, self._group = network, formulas, group
        self._description = f"the transition of {', '.join(name.removesuffix(NEXT_SUFFIX) for name in group.outputs)}"
        outcome_sizes = count_outcomes(network, group.nodes)
        check_table_size(self._description, group.nodes, outcome_sizes, BYTES_PER_OUTCOME)
        self._outcome_count = math.prod(outcome_sizes.values())
        self._row_count = count_configurations(group.parents, network.sizes)
        column_count = count_configurations(group.outputs, network.sizes)
        if column_count > MAX_ID_COUNT:
            raise ModelError(f"{self._description} has {column_count:,} joint values; the limit is {MAX_ID_COUNT:,}.")
        self._accumulator = np.zeros(column_count)
        check_table_size(self._description, group.parents, network.sizes, _BYTES_PER_ROW + _BYTES_PER_ENTRY)
        self._mean_row_nnz = self._estimate_mean_row_nnz()
        bytes_per_row = _BYTES_PER_ROW + _BYTES_PER_ENTRY * self._mean_row_nnz
        check_table_size(self._description, group.parents, network.sizes, bytes_per_row)

    def tabulate(self, available: Sequence[Table], earlier_factors: Sequence[Factor]) -> tuple[Factor, Table]:
        """Return the factor, and the mask of its invalid rows, which no available pair reaches."""
        parents, sizes = self._group.parents, self._network.sizes
        is_invalid, offsets = np.zeros(self._row_count, np.bool_), np.zeros(self._row_count + 1, np.int64)
        capacity = int(_GROWTH_FACTOR * self._row_count * self._mean_row_nnz) + CHUNK_SIZE
        indices, data, entry_count = np.empty(capacity, np.int32), np.empty(capacity), 0

        def enumerate_chunk(chunk: Chunk) -> tuple[Chunk, Int64Array, Float64Array]:
            outcomes = self._enumerate(chunk)
            for mask in outcomes.find_invalid_rows():
                is_invalid[chunk.rows] |= mask
            return chunk, *self._list_columns(outcomes)

        for chunk, columns, weights in map_chunks(enumerate_chunk, parents, sizes, self._outcome_count):
            if entry_count + columns.size > len(data):
                _resize_vectors(int(_GROWTH_FACTOR * (entry_count + columns.size)), indices, data)
            entry_count += accumulate_outcomes(
                columns, weights, self._accumulator, offsets[1:][chunk.rows], indices[entry_count:], data[entry_count:]
            )
        invalid_rows = Table(parents, is_invalid.reshape(get_shape(parents, sizes)))
        if (row := find_reachable_row(invalid_rows, available, earlier_factors, sizes)) is not None:
            raise ModelError(self._enumerate(select_chunk(np.array([row]), parents, sizes)).describe_failure())
        _resize_vectors(entry_count, indices, data)
        np.cumsum(offsets, out=offsets)
        indptr: NDArray[Any] = offsets.astype(np.int32) if entry_count <= MAX_ID_COUNT else offsets
        matrix = sp.csr_array((data, indices, indptr), shape=(self._row_count, len(self._accumulator)))
        matrix.sort_indices()
        return Factor(parents, self._group.outputs, matrix), invalid_rows

    def _estimate_mean_row_nnz(self) -> float:
        if self._row_count * self._outcome_count <= CHUNK_SIZE:
            return self._outcome_count
        sample_count = max(1, min(SAMPLE_ROW_COUNT, CHUNK_SIZE // self._outcome_count))
        rows = np.random.default_rng(0).integers(self._row_count, size=sample_count)
        columns, weights = self._list_columns(
            self._enumerate(select_chunk(rows, self._group.parents, self._network.sizes))
        )
        row_lengths, indices = np.empty(sample_count, np.int64), np.empty(columns.size, np.int32)
        return (
            accumulate_outcomes(columns, weights, self._accumulator, row_lengths, indices, np.empty(columns.size))
            / sample_count
        )

    def _enumerate(self, chunk: Chunk) -> Outcomes:
        return Outcomes(self._network, self._group.nodes, self._formulas, chunk)

    def _list_columns(self, outcomes: Outcomes) -> tuple[Int64Array, Float64Array]:
        return outcomes.flatten(ravel_indices(outcomes.indices, self._group.outputs, self._network.sizes))


def _resize_vectors(size: int, *vectors: NDArray[Any]) -> None:
    """Reallocate `vectors`, of which no view may exist."""
    for vector in vectors:
        vector.resize(size, refcheck=False)


def _is_copy(factor: Factor) -> bool:
    matrix = factor.matrix
    return (
        len(factor.parents) == len(factor.outputs) == 1
        and factor.outputs[0].endswith(NEXT_SUFFIX)
        and matrix.shape[0] == matrix.shape[1]
        and np.array_equal(matrix.indices, np.arange(matrix.shape[0]))
    )
