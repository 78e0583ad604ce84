"""The reversed transition graph."""

from typing import NamedTuple

import numpy as np

from sparsemdp._kernels.reversal import fill_pair_states, transpose_pattern
from sparsemdp.errors import ModelError
from sparsemdp.model.construction.vectors import MAX_ID_COUNT
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Int32Array, Int64Array, Mask


class Predecessors(NamedTuple):
    """Pair list k is pairs[indptr[k]:indptr[k + 1]], and holds the pairs with a transition to column k.

    If rows are deduplicated, it holds the pairs of row k instead, so that no row is expanded. The rows with an entry in
    column j are then rows[row_indptr[j]:row_indptr[j + 1]].
    """

    indptr: Int64Array
    pairs: Int32Array
    state_of_pair: Int32Array
    row_indptr: Int64Array | None = None
    rows: Int32Array | None = None

    @classmethod
    def from_csr(cls, csr: GroupedCSR) -> Predecessors:
        if csr.n_pairs > MAX_ID_COUNT:
            raise ModelError(
                f"the model has {csr.n_pairs:,} state-action pairs, expected at most {MAX_ID_COUNT:,} for the graph "
                "analysis that this criterion requires."
            )
        state_of_pair = arrays.allocate_int32(csr.n_pairs)
        fill_pair_states(csr.state_indptr, state_of_pair)
        rows_by_column = _transpose_pattern(csr.indptr, csr.indices, csr.n_columns)
        if csr.row_of_pair is None:
            return cls(*rows_by_column, state_of_pair)
        pairs_by_row = _transpose_pattern(np.arange(csr.n_pairs + 1), csr.row_of_pair, csr.n_rows)
        return cls(*pairs_by_row, state_of_pair, *rows_by_column)

    def create_row_mask(self) -> Mask | None:
        """Return an empty mask of the deduplicated rows, with which a search visits each of them once."""
        return None if self.rows is None else np.zeros(len(self.indptr) - 1, np.bool_)


def _transpose_pattern(indptr: Int64Array, indices: Int32Array, n_columns: int) -> tuple[Int64Array, Int32Array]:
    transposed = arrays.allocate_int64(n_columns + 1), arrays.allocate_int32(len(indices))
    transpose_pattern(indptr, indices, *transposed, arrays.allocate(len(indices), np.bool_))
    return transposed
