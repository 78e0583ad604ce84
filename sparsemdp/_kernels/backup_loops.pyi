from collections.abc import Callable

from sparsemdp.model.csr import RawResidualStats
from sparsemdp.model.dense_rows import StoredRows
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array

class BackwardInductionLoop:
    def __init__(
        self,
        rows: StoredRows,
        rewards: Float64Array,
        actions: Int32Array | None,
        discount: float,
        allocate: Callable[[int], Float64Array],
        threads: int,
    ) -> None:
        """`rows` has no boundary columns. Without `actions`, each state's pairs are numbered from 0."""

    def run_backups(
        self, values: Float64Array, policy: Int32Array, time: int, n_steps: int
    ) -> tuple[RawResidualStats, float]:
        """Compute the `n_steps` ≥ 1 rows before `time`, modulo the number of rows of each table.

        Return the statistics of the last backup, and the largest magnitude of all new values.
        """

class DiscountedLoop:
    """Values V, their backup TV and the greedy policy. V is defined only up to a constant."""

    @property
    def work(self) -> float:
        """The estimated work so far, in indexed matrix entries."""

    @property
    def has_policy_changed(self) -> bool:
        """Whether the last step of policy iteration evaluated or produced a new policy."""

    @property
    def has_iterative_evaluation(self) -> bool:
        """Whether any policy evaluation ended without elimination."""

    def __init__(
        self,
        rows: StoredRows,
        rewards: Float64Array,
        discount: float,
        initial_values: Float64Array | None,
        fixed_pairs: Int64Array | None,
        allocate: Callable[[int], Float64Array],
        threads: int,
    ) -> None:
        """Do the first backup; with `fixed_pairs`, every backup is that policy's. `rows` has no boundary columns."""

    def run_value_iteration_step(self) -> RawResidualStats:
        """Back up TV. The first call only reports the constructor's backup."""

    def run_policy_iteration_step(
        self, atol: float, rtol: float, forcing_term: float, max_work: float
    ) -> RawResidualStats:
        """Evaluate the policy, but not beyond a total `work` of `max_work`, and back up the values.

        The evaluation aims at an error of min(`atol`, `rtol`·max |V|) or, if the policy has just changed, at
        `forcing_term` times the residual span. A `forcing_term` of 0 selects elimination.
        """

    def write_result(
        self, shift: float, error_bound: float, values: Float64Array, policy_pairs: Int64Array | None
    ) -> float:
        """Write the policy, and TV + `shift` or in terminal states 0. Return the smallest magnitude in the others."""
