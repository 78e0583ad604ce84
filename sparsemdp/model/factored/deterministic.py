"""Factors with one entry per row, whose outputs are functions of their parents."""

import itertools
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsemdp.model.construction.vectors import MAX_ID_COUNT
from sparsemdp.model.factored.chunks import (
    Indices,
    Sizes,
    count_configurations,
    iterate_chunks,
    ravel_indices,
    unravel_indices,
)
from sparsemdp.model.factored.factors import NEXT_SUFFIX, Factor
from sparsemdp.model.factored.network import Network


def is_deterministic(factor: Factor) -> bool:
    return bool(factor.matrix.nnz == factor.matrix.shape[0])


def create_selection_matrix(columns: NDArray[np.int32], column_count: int) -> sp.csr_array:
    indptr = np.arange(len(columns) + 1, dtype=np.int32 if len(columns) < MAX_ID_COUNT else np.int64)
    return sp.csr_array((np.ones(len(columns)), columns, indptr), (len(columns), column_count))


def gather_outputs(factor: Factor, indices: Indices, sizes: Sizes) -> dict[str, NDArray[Any]]:
    """Return the outputs of a deterministic factor at the `indices` of its parents."""
    columns = factor.matrix.indices[ravel_indices(indices, factor.parents, sizes)]
    return unravel_indices(np.asarray(columns), factor.outputs, sizes)


def merge_deterministic_factors(factors: list[Factor], network: Network) -> tuple[Factor, ...]:
    """Merge each deterministic factor into another whose parents include its own, which adds no entries.

    Applied separately, the first would add its parents to the value tensor before the second removes its outputs.
    """
    sizes = network.sizes
    for source, target in itertools.permutations(range(len(factors)), 2):
        first, second = factors[source], factors[target]
        outputs = network.sort_variables(first.outputs + second.outputs)
        # An intermediate must not move behind its readers in the topological order.
        is_movable = source > target or all(name.endswith(NEXT_SUFFIX) for name in first.outputs)
        if (
            is_movable
            and all(factor.outputs and is_deterministic(factor) for factor in (first, second))
            and set(first.parents) <= set(second.parents)
            and (column_count := count_configurations(outputs, sizes)) <= MAX_ID_COUNT
        ):
            columns = np.empty(second.matrix.shape[0], np.int32)
            for chunk in iterate_chunks(second.parents, sizes):
                indices = gather_outputs(first, chunk.indices, sizes) | gather_outputs(second, chunk.indices, sizes)
                columns[chunk.rows] = chunk.flatten(ravel_indices(indices, outputs, sizes))
            factors[target] = Factor(second.parents, outputs, create_selection_matrix(columns, column_count))
            factors[source] = first._replace(outputs=())
    return tuple(factor for factor in factors if factor.outputs)
