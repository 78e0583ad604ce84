"""Transition probabilities in CSR storage, with rows grouped by state."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from sparsemdp._kernels import advantage, backup
from sparsemdp._kernels.gather import combine_rows, gather_rows, list_pairs
from sparsemdp._pickle_migration import RENAMED_CSR_FIELDS
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array

type RawResidualStats = tuple[float, float, float, float, int]  # The fields of `ResidualStats`.

_PAIR_SAMPLE_COUNT = 251


@dataclass(slots=True, eq=False, repr=False)
class GroupedCSR:
    """The stored implementation of `Transitions`, and the matrix that kernels read.

    Every row sums to 1 up to rounding. Rows need not be sorted, and may repeat a column. Boundary columns stand for
    states outside, such as a goal, an earlier component or the halo of a rank.
    """

    state_indptr: Int64Array
    row_of_pair: Int32Array | None  # None if pair p has row p; otherwise identical rows are stored once.
    indptr: Int64Array
    indices: Int32Array
    data: Float64Array
    n_columns: int
    max_row_nnz: int  # An upper bound, on which the rounding terms depend.
    # `indices` itself if every row is strictly ascending. Unlike a flag, this lapses when `indices` is replaced.
    sorted_indices: Int32Array | None = None

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        self.sorted_indices = None
        for name, value in state[1].items():
            setattr(self, RENAMED_CSR_FIELDS.get(name, name), value)

    @property
    def n_states(self) -> int:
        return len(self.state_indptr) - 1

    @property
    def n_pairs(self) -> int:
        return self.n_rows if self.row_of_pair is None else len(self.row_of_pair)

    @property
    def n_rows(self) -> int:
        return len(self.indptr) - 1

    @property
    def n_entries(self) -> int:
        return len(self.data)

    @property
    def mean_row_nnz(self) -> float:
        return self.n_entries / self.n_rows

    def estimate_mean_pair_nnz(self) -> float:
        """Return the mean length of a pair's row. Long rows are shared more often, so it may exceed `mean_row_nnz`."""
        if self.row_of_pair is None:
            return self.mean_row_nnz
        rows = self.row_of_pair[np.linspace(0, self.n_pairs - 1, _PAIR_SAMPLE_COUNT).astype(np.int64)]
        return float((self.indptr[rows + 1] - self.indptr[rows]).mean())

    @property
    def is_deduplicated(self) -> bool:
        return self.row_of_pair is not None

    @property
    def csr(self) -> Self:
        return self

    def backup(
        self,
        rewards: Float64Array,
        discount: float,
        values: Float64Array,
        out: Float64Array,
        policy_pairs: Int64Array,
        threads: int,
        action_gaps: Float64Array | None = None,
        cumulative_span: float = 0,
    ) -> RawResidualStats:
        """A state whose entry in `action_gaps` exceeds `cumulative_span` keeps its pair, and reads no other."""
        scratch = self._allocate_row_scratch()
        return backup.backup(
            self, rewards, discount, values, scratch, out, policy_pairs, threads, action_gaps, cumulative_span
        )

    def compute_q_values(
        self, rewards: Float64Array, discount: float, values: Float64Array, out: Float64Array, threads: int
    ) -> None:
        backup.compute_q_values(self, rewards, discount, values, self._allocate_row_scratch(), out, threads)

    def backup_policy(
        self, rewards: Float64Array, discount: float, values: Float64Array, policy_pairs: Int64Array, threads: int
    ) -> Float64Array:
        """Return T^π V, without copying the policy's rows."""
        out = arrays.allocate_float64(len(policy_pairs))
        backup.backup_policy(self, rewards, discount, values, out, policy_pairs, threads)
        return out

    def compute_advantages(
        self,
        rewards: Float64Array,
        reward_remainders: Float64Array | None,
        discount: float,
        values: Float64Array,
        out: Float64Array,
        threads: int,
    ) -> None:
        advantage.compute_advantages(self, rewards, reward_remainders, discount, values, out, threads)

    def select_policy(self, policy_pairs: Int64Array, threads: int) -> GroupedCSR:
        return self.select_rows(policy_pairs, threads=threads)

    def list_pair_states(self) -> Int32Array:
        """Return the state of each pair."""
        return np.repeat(np.arange(self.n_states, dtype=np.int32), np.diff(self.state_indptr))

    def list_pairs(self, states: Int32Array) -> tuple[Int64Array, Int64Array]:
        return list_state_pairs(self.state_indptr, states)

    def select_rows(
        self,
        pairs: Int64Array,
        state_indptr: Int64Array | None = None,
        *,
        column_of: Int32Array | None = None,
        n_columns: int | None = None,
        threads: int = 1,
    ) -> GroupedCSR:
        """Copy the rows of `pairs`, grouped by `state_indptr` or else one per state. `column_of` renumbers columns."""
        if state_indptr is None:
            state_indptr = np.arange(len(pairs) + 1)
        indptr, indices, data = gather_rows(self, pairs, column_of, arrays.allocate_csr, threads)
        return GroupedCSR(state_indptr, None, indptr, indices, data, n_columns or self.n_columns, self.max_row_nnz)

    def combine_rows(
        self,
        pairs: Int64Array,
        state_indptr: Int64Array,
        weights: Float64Array,
        *,
        column_of: Int32Array | None = None,
        n_columns: int | None = None,
    ) -> GroupedCSR:
        """Return one row per state: the weighted sum of the rows of its group of `pairs`."""
        n_columns = n_columns or self.n_columns
        scratch = arrays.allocate_int64(n_columns)
        indptr, indices, data = combine_rows(
            self, pairs, state_indptr, weights, column_of, scratch, arrays.allocate_csr
        )
        # Each entry is rounded as in a longer sum, so the rounding terms count the combined pairs as entries.
        max_row_nnz = int(np.diff(indptr).max() + np.diff(state_indptr).max()) + self.max_row_nnz
        return GroupedCSR(np.arange(len(state_indptr)), None, indptr, indices, data, n_columns, max_row_nnz)

    def to_csr(self) -> sp.csr_array:
        """Return the pairs × columns scipy matrix, which may share memory with this one."""
        return sp.csr_array(self.expand_rows().to_arrays(), shape=(self.n_pairs, self.n_columns))

    def expand_rows(self) -> GroupedCSR:
        """Return the matrix with one row per pair, which may be this one."""
        return self.select_rows(np.arange(self.n_pairs), self.state_indptr) if self.is_deduplicated else self

    def to_arrays(self) -> tuple[Float64Array, Int32Array, Int32Array | Int64Array]:
        """Return the data, indices and indptr of the stored rows, as scipy's constructors take them."""
        # scipy requires one index dtype, and would widen the column indices to match int64 offsets.
        return self.data, self.indices, self.indptr.astype(np.int32) if self.n_entries < 2**31 else self.indptr

    def _allocate_row_scratch(self) -> Float64Array | None:
        return None if self.row_of_pair is None else arrays.allocate_float64(self.n_rows)


def list_state_pairs(state_indptr: Int64Array, states: Int32Array) -> tuple[Int64Array, Int64Array]:
    """Return all pairs of `states`, in that order, and the offset of each state's pairs among them."""
    offsets = arrays.allocate_int64(len(states) + 1)
    return list_pairs(state_indptr, states, offsets, arrays.allocate_int64), offsets
