"""The interface through which solvers see a model's transition probabilities."""

from typing import Protocol

from sparsemdp.model.csr import GroupedCSR, RawResidualStats
from sparsemdp.runtime.arrays import Float64Array, Int64Array


class Transitions(Protocol):
    """A pairs × columns stochastic matrix P whose rows are grouped by state. It need not be stored.

    Columns from `n_states` on are boundary columns: their values are read and never written.
    """

    @property
    def n_states(self) -> int: ...

    @property
    def n_pairs(self) -> int: ...

    @property
    def n_columns(self) -> int: ...

    @property
    def state_indptr(self) -> Int64Array:
        """State s has the pairs state_indptr[s]..state_indptr[s + 1], at least one."""

    @property
    def max_row_nnz(self) -> int:
        """The rounding error of an expectation is at most that of a dot product of this length."""

    @property
    def csr(self) -> GroupedCSR | None:
        """The stored matrix, which sweeps, factorisations and graph analysis require; None if matrix-free."""

    def backup(
        self,
        rewards: Float64Array,
        discount: float,
        values: Float64Array,
        out: Float64Array,
        policy_pairs: Int64Array,
        threads: int,
    ) -> RawResidualStats:
        """Write max(r + γ·P·V) by state to `out`, and the first maximising pair to `policy_pairs`."""

    def compute_q_values(
        self, rewards: Float64Array, discount: float, values: Float64Array, out: Float64Array, threads: int
    ) -> None:
        """Write r + γ·P·V by pair to `out`."""

    def compute_advantages(
        self,
        rewards: Float64Array,
        reward_remainders: Float64Array | None,
        discount: float,
        values: Float64Array,
        out: Float64Array,
        threads: int,
    ) -> None:
        """Write r + γ·P·V − V by pair to `out`, in double-double arithmetic and with exactly normalised rows."""

    def select_policy(self, policy_pairs: Int64Array, threads: int) -> Transitions:
        """Return the transitions of one pair per state."""
