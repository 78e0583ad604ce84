"""Reductions over the successors of each pair, and their replacement by self-loops."""

import numpy as np
from numpy.typing import NDArray

from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array, Mask


def reduce_over_successors[T: np.generic](ufunc: np.ufunc, chain: GroupedCSR, values: NDArray[T]) -> NDArray[T]:
    """Reduce `values` over the successors of each state. `chain` has one pair per state and no deduplicated rows."""
    return ufunc.reduceat(values[chain.indices], chain.indptr[:-1])


def compute_expected_changes(
    csr: GroupedCSR, source_values: Float64Array, successor_values: Float64Array
) -> Float64Array:
    """Return for each pair the expectation of the successor's value minus the source's, with 0 for self-loops."""
    matrix = csr.to_csr()
    sources = np.repeat(csr.list_pair_states(), np.diff(matrix.indptr))
    changes = successor_values[matrix.indices] - source_values[sources]
    changes *= matrix.data * (matrix.indices != sources)
    return np.add.reduceat(changes, matrix.indptr[:-1])


def make_pairs_absorbing(csr: GroupedCSR, is_absorbing: Mask, threads: int) -> GroupedCSR:
    """Return a copy of `csr` in which the pairs of the mask `is_absorbing` lead to their own state."""
    result = csr.select_rows(np.arange(csr.n_pairs), csr.state_indptr, threads=threads)
    row_nnz = np.diff(result.indptr)
    sources = np.repeat(csr.list_pair_states()[is_absorbing], row_nnz[is_absorbing])
    result.indices[np.repeat(is_absorbing, row_nnz)] = sources
    return result
