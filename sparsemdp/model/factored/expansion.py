"""Expansion of a factored model into the arrays of the equivalent `MDP`.

The transition matrix is a product of one sparse matrix per factor. Each maps the distinct configurations of the live
variables, which are those that a later factor or the next state reads, to those after the factor.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsemdp._kernels.outcomes import average_outcomes
from sparsemdp._kernels.tables import gather_shifted_rows
from sparsemdp.errors import ModelError, create_overflow_error
from sparsemdp.model.construction.pairs import ModelData
from sparsemdp.model.construction.rows import build_grouped_csr
from sparsemdp.model.construction.source import RowSource, convert_to_raw_csr
from sparsemdp.model.construction.vectors import MAX_ID_COUNT
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.model.factored.availability import compute_available_mask, count_actions
from sparsemdp.model.factored.chunks import (
    SAMPLE_ROW_COUNT,
    Sizes,
    check_table_size,
    count_configurations,
    format_bytes,
    gather_entries,
    get_shape,
    iterate_chunks,
    project_keys,
    ravel_indices,
    unravel_indices,
)
from sparsemdp.model.factored.deterministic import create_selection_matrix, gather_outputs, is_deterministic
from sparsemdp.model.factored.factors import NEXT_SUFFIX, Factor, FactoredData, Table
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array
from sparsemdp.runtime.memory import fits_in_memory
from sparsemdp.runtime.threads import count_threads

_BYTES_PER_STATE = 120  # Mostly the tuple label.
_BYTES_PER_PAIR = 48
_BYTES_PER_ENTRY = 64  # An entry of a matrix, with the temporaries that rank its column.
_BYTES_PER_STORED_ENTRY = 12
_MAX_KEY_RANGE_RATIO = 4  # Keys are ranked by a lookup table, not by sorting, up to this range per key.


def expand_model(data: FactoredData, pair_count: int) -> ModelData:
    sizes, threads = dict(data.sizes), count_threads()
    state_count = count_configurations(data.state_variables, sizes)
    check_expansion_size(pair_count, "pairs", pair_count * _BYTES_PER_PAIR + state_count * _BYTES_PER_STATE)
    factors = list(data.factors)
    if len(factors) + len(data.copies) > 1:  # Otherwise the rows are the factor's, and are deduplicated once, below.
        factors = [part for factor in factors for part in _split_repeated_rows(factor, sizes, threads)]
    lookups, factors = _extract_lookups(factors, data.state_variables + data.action_variables)
    next_variables = [data.copies.get(name + NEXT_SUFFIX, name + NEXT_SUFFIX) for name in data.state_variables]
    key_variables = _list_live_variables(factors, list(dict.fromkeys(next_variables)), sizes)[0]
    state_indptr, actions, rewards, keys = _list_pairs(data, pair_count, lookups, key_variables, sizes)
    distinct_keys, key_of_pair = _rank_keys(keys, count_configurations(key_variables, sizes))
    has_repeated_rows = len(distinct_keys) < pair_count
    keys = distinct_keys if has_repeated_rows else keys
    matrix = build_rows(keys, key_variables, factors, next_variables, sizes)
    csr = convert_matrix(matrix, threads)
    if has_repeated_rows:
        csr.row_of_pair = key_of_pair if csr.row_of_pair is None else csr.row_of_pair[key_of_pair]
    csr = dataclasses.replace(csr, state_indptr=state_indptr)
    return ModelData(
        csr, rewards, actions, frozenset(), count_configurations(data.action_variables, sizes), has_declared_rows=True
    )


def check_expansion_size(count: int, noun: str, byte_count: int) -> None:
    if not fits_in_memory(byte_count):
        raise ModelError(
            f"the sparse form of this model needs about {count:,} {noun} and {format_bytes(byte_count)}, which "
            "exceeds the available memory."
        )


def convert_matrix(matrix: sp.csr_array, threads: int) -> GroupedCSR:
    source = RowSource([convert_to_raw_csr(matrix, "a factor")])
    return build_grouped_csr(source, np.arange(matrix.shape[0] + 1), "row {}".format, normalize=False, threads=threads)


def _split_repeated_rows(factor: Factor, sizes: dict[str, int], threads: int) -> list[Factor]:
    """If rows recur, return a deterministic factor that selects a distinct row and a factor of those rows.

    Adds the variable between the two to `sizes`.
    """
    if is_deterministic(factor) or (csr := convert_matrix(factor.matrix, threads)).row_of_pair is None:
        return [factor]
    name = f"row of {factor.outputs[0]}"
    sizes[name] = csr.n_rows
    return [
        Factor(factor.parents, (name,), create_selection_matrix(csr.row_of_pair, csr.n_rows)),
        Factor((name,), factor.outputs, dataclasses.replace(csr, row_of_pair=None).to_csr()),
    ]


def _extract_lookups(factors: Sequence[Factor], pair_variables: Sequence[str]) -> tuple[list[Factor], list[Factor]]:
    """Return the factors whose outputs the pair determines, and the others."""
    known, lookups, others = set(pair_variables), [], []
    for factor in factors:
        if is_deterministic(factor) and known.issuperset(factor.parents):
            lookups.append(factor)
            known.update(factor.outputs)
        else:
            others.append(factor)
    return lookups, others


def _list_live_variables(factors: Sequence[Factor], next_variables: list[str], sizes: Sizes) -> list[list[str]]:
    """Return the live variables before each factor, and last `next_variables`."""
    live_variables = [next_variables]
    for factor in reversed(factors):
        names = [name for name in dict.fromkeys([*factor.parents, *live_variables[0]]) if name not in factor.outputs]
        if count_configurations(names, sizes) >= 2**63:
            raise ModelError(f"the sparse form of this model needs over 2**63 joint values of {', '.join(names)}.")
        live_variables.insert(0, names)
    return live_variables


def _list_pairs(
    data: FactoredData, pair_count: int, lookups: Sequence[Factor], key_variables: Sequence[str], sizes: Sizes
) -> tuple[Int64Array, Int32Array, Float64Array, Int64Array]:
    """Return state_indptr, and each pair's action, reward and flat index over `key_variables`."""
    state_count, action_count = (
        count_configurations(names, sizes) for names in (data.state_variables, data.action_variables)
    )
    terms = [_average_intermediates(table, data) for table in data.rewards]
    state_indptr, actions = np.zeros(state_count + 1, np.int64), arrays.allocate_int32(pair_count)
    rewards, keys, stop = arrays.allocate_float64(pair_count), arrays.allocate_int64(pair_count), 0
    for chunk in iterate_chunks(data.state_variables, sizes, unsplit=data.action_variables):
        indices = dict(chunk.indices)
        for factor in lookups:
            indices |= gather_outputs(factor, indices, sizes)
        is_available = compute_available_mask(data.available, chunk)
        counts = count_actions(is_available, action_count)
        state_indptr[1 + chunk.rows.start // action_count :][: len(counts)] = counts
        pairs, selection = (
            slice(stop, stop := stop + int(counts.sum())),
            is_available if data.available else slice(None),
        )
        actions[pairs] = np.tile(np.arange(action_count, dtype=np.int32), len(counts))[selection]
        with np.errstate(over="ignore", invalid="ignore"):
            rewards[pairs] = chunk.flatten(sum((chunk.gather(term) for term in terms), np.zeros(())))[selection]
        keys[pairs] = chunk.flatten(ravel_indices(indices, key_variables, sizes))[selection]
    np.cumsum(state_indptr, out=state_indptr)
    if not np.isfinite(rewards).all():
        raise create_overflow_error()
    return state_indptr, actions, rewards, keys


def _average_intermediates(table: Table, data: FactoredData) -> Table:
    """Return the expectation of a reward term given the state and action variables."""
    sizes = data.sizes
    for factor in reversed(data.factors):
        if set(factor.outputs).isdisjoint(table.variables):
            continue
        variables = tuple(
            name for name in sizes if name in factor.parents + table.variables and name not in factor.outputs
        )
        check_table_size("the sparse form of the rewards", variables, sizes, 8)
        matrix, means = factor.matrix, np.empty(get_shape(variables, sizes))
        offsets = np.arange(np.diff(matrix.indptr).max())
        for chunk in iterate_chunks(variables, sizes, len(offsets)):
            indices = {name: index[..., None] for name, index in chunk.indices.items()}
            rows = ravel_indices(indices, factor.parents, sizes)
            entries, stops = matrix.indptr[rows] + offsets, matrix.indptr[rows + 1]
            weights = np.where(entries < stops, matrix.data.take(entries, mode="clip"), 0)
            indices |= unravel_indices(matrix.indices.take(entries, mode="clip"), factor.outputs, sizes)
            values, weights = (
                np.broadcast_to(array, (*chunk.shape, len(offsets))).reshape(-1, len(offsets))
                for array in (gather_entries(table, indices), weights)
            )
            average_outcomes(values, weights, means.reshape(-1)[chunk.rows])
        table = Table(variables, means)
    return table


def _rank_keys(keys: NDArray[Any], key_range: int) -> tuple[Int64Array, Int32Array]:
    """Return the distinct keys in ascending order, and the index of each key among them."""
    if (keys[1:] > keys[:-1]).all():
        return keys.astype(np.int64, copy=False), np.arange(len(keys), dtype=np.int32)
    if key_range > _MAX_KEY_RANGE_RATIO * len(keys):
        distinct_keys, ranks = np.unique(keys, return_inverse=True)
        return distinct_keys, ranks.astype(np.int32)
    is_present = np.zeros(key_range, np.bool_)
    is_present[keys] = True
    return np.flatnonzero(is_present), np.cumsum(is_present, dtype=np.int32)[keys] - 1


def build_rows(
    row_keys: Int64Array,
    key_variables: Sequence[str],
    factors: Sequence[Factor],
    next_variables: Sequence[str],
    sizes: Sizes,
) -> sp.csr_array:
    """Return the distribution of the next state for each flat index over `key_variables`, which hold the live ones."""
    if all(is_deterministic(factor) or {*factor.outputs} <= {*next_variables} for factor in factors):
        return _enumerate_outcomes(row_keys, key_variables, factors, next_variables, sizes)
    # The next values that a pair determines only offset the columns, so the product of the factors omits them.
    outputs = [name for name in dict.fromkeys(next_variables) if name not in key_variables]
    live_variables = _list_live_variables(factors, outputs, sizes)
    keys = project_keys(row_keys, key_variables, live_variables[0], sizes)
    keys, product_rows = _rank_keys(keys, count_configurations(live_variables[0], sizes))
    matrices = []
    for factor, (before, after) in zip(factors, itertools.pairwise(live_variables), strict=True):
        rows, shifts = (project_keys(keys, before, targets, sizes) for targets in (factor.parents, after))
        matrix = _gather_rows(factor.matrix, rows, factor.outputs, shifts, after, sizes)
        if factor is not factors[-1]:
            keys, columns = _rank_keys(matrix.indices, matrix.shape[1])
            matrix = sp.csr_array((matrix.data, columns, matrix.indptr), (len(rows), len(keys)))
        matrices.append(matrix)
    product = _multiply_matrices(matrices)
    shifts = project_keys(row_keys, key_variables, next_variables, sizes)
    return _gather_rows(product, product_rows, outputs, shifts, next_variables, sizes)


def _enumerate_outcomes(
    row_keys: Int64Array,
    key_variables: Sequence[str],
    factors: Sequence[Factor],
    next_variables: Sequence[str],
    sizes: Sizes,
) -> sp.csr_array:
    """Do `build_rows` if no random variable is summed out, so that each joint outcome is one entry."""
    entry_count = int(len(row_keys) * math.prod(factor.matrix.nnz / factor.matrix.shape[0] for factor in factors))
    check_expansion_size(entry_count, "transitions", entry_count * _BYTES_PER_STORED_ENTRY)
    factors = list(itertools.chain(*_extract_lookups(factors, key_variables)))
    live_variables = _list_live_variables(factors, list(next_variables), sizes)
    keys, weights = project_keys(row_keys, key_variables, live_variables[0], sizes), None
    indptr: NDArray[Any] = np.arange(len(keys) + 1, dtype=np.int32 if len(keys) < MAX_ID_COUNT else np.int64)
    for factor, (before, after) in zip(factors, itertools.pairwise(live_variables), strict=True):
        rows, shifts = (project_keys(keys, before, targets, sizes) for targets in (factor.parents, after))
        matrix = _gather_rows(factor.matrix, rows, factor.outputs, shifts, after, sizes, weights)
        keys = matrix.indices
        if not (weights is None and is_deterministic(factor)):
            indptr, weights = matrix.indptr if weights is None else matrix.indptr[indptr], matrix.data
    shape = len(row_keys), count_configurations(next_variables, sizes)
    return sp.csr_array((np.ones(len(keys)) if weights is None else weights, np.ascontiguousarray(keys), indptr), shape)


def _gather_rows(
    matrix: sp.csr_array,
    rows: NDArray[Any],
    outputs: Sequence[str],
    shifts: NDArray[Any],
    variables: Sequence[str],
    sizes: Sizes,
    weights: Float64Array | None = None,
) -> sp.csr_array:
    """Return `rows` of `matrix`, whose columns index `outputs`, with columns that index `variables` instead.

    A flat index is linear in the variables, so those that are constant in a row add its entry in `shifts`. `weights`
    scale the rows. The result may share the arrays of `matrix`.
    """
    shape = len(rows), count_configurations(variables, sizes)
    if matrix.shape[1] < matrix.nnz and tuple(outputs) != tuple(variables):  # Convert each column once.
        columns = project_keys(np.arange(matrix.shape[1], dtype=np.int32), outputs, variables, sizes)[matrix.indices]
    else:
        columns = project_keys(matrix.indices, outputs, variables, sizes)
    if weights is None and len(rows) == matrix.shape[0] and (rows[1:] > rows[:-1]).all() and not shifts.any():
        return sp.csr_array((matrix.data, np.ascontiguousarray(columns), matrix.indptr), shape)
    indptr = np.zeros(len(rows) + 1, np.int64)
    np.cumsum(matrix.indptr[rows + 1] - matrix.indptr[rows], out=indptr[1:])
    entry_count = int(indptr[-1])
    check_expansion_size(entry_count, "transitions", entry_count * _BYTES_PER_ENTRY)
    dtype = np.int32 if max(entry_count, matrix.nnz, shape[1]) <= MAX_ID_COUNT else np.int64
    new_columns, data = arrays.allocate(entry_count, dtype), arrays.allocate_float64(entry_count)
    old_indptr, columns = np.ascontiguousarray(matrix.indptr, dtype), np.ascontiguousarray(columns, dtype)
    rows, shifts = rows.astype(np.int64, copy=False), shifts.astype(np.int64, copy=False)
    weights = np.broadcast_to(1.0, rows.shape) if weights is None else weights
    gather_shifted_rows(old_indptr, columns, matrix.data, rows, shifts, weights, new_columns, data)
    return sp.csr_array((data, new_columns, indptr.astype(dtype, copy=False)), shape)


def _multiply_matrices(matrices: list[sp.csr_array]) -> sp.csr_array:
    """Return the product of `matrices`, which are consumed, the cheapest adjacent pair first."""
    while len(matrices) > 1:
        costs = [int(np.diff(right.indptr)[left.indices].sum()) for left, right in itertools.pairwise(matrices)]
        index = costs.index(min(costs))
        left, right = matrices[index : index + 2]
        if not fits_in_memory(costs[index] * _BYTES_PER_ENTRY):
            sample = np.random.default_rng(0).integers(left.shape[0], size=SAMPLE_ROW_COUNT)
            entry_count = (left[sample] @ right).nnz * left.shape[0] // SAMPLE_ROW_COUNT
            check_expansion_size(entry_count, "transitions", entry_count * _BYTES_PER_ENTRY)
        matrices[index : index + 2] = [left @ right]
    return matrices[0]
