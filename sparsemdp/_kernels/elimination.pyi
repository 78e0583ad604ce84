from collections.abc import Callable

from sparsemdp.graph.orders import StateOrder
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array, Int64Array

class GTHFactorization:
    """The LU factors of I − γP for one policy: by rows in index order or, if that causes fill, multifrontal.

    Successive calls of `factor` reuse the fill-reducing order and the symbolic analysis where the pattern allows.
    """

    @property
    def work(self) -> int:
        """The cost of the last `factor`, in multiplications on scattered columns."""

    @property
    def required_work(self) -> float:
        """After `factor` has exceeded a limit: a `max_work` that the symbolic analysis found sufficient, or 0."""

    @property
    def n_operations(self) -> int:
        """A bound on the summed relative changes of rows by rounding, in units of ε/2."""

    @property
    def is_singular(self) -> bool:
        """Whether `factor` failed because of a zero pivot."""

    @property
    def n_entries(self) -> int:
        """The number of entries in the factors."""

    def __init__(self, n_states: int, is_timed_out: Callable[[], bool] | None = None, threads: int = 1) -> None: ...
    def factor(
        self,
        csr: GroupedCSR,
        policy_pairs: Int64Array,
        discount: float,
        max_work: int,
        max_entries: int,
        order: StateOrder | None = None,
    ) -> bool:
        """Return False, leaving the factors invalid, above either limit, on timeout, or if the matrix is singular.

        With `order`, the vectors of the solves are in that order. `policy_pairs` is by state in either case.
        """

    def solve(self, rhs: Float64Array, out: Float64Array) -> None:
        """Solve with zero boundary values. `out` may be `rhs`."""

    def solve_transposed(self, x: Float64Array) -> None:
        """Replace x by x·(I − γP)⁻¹."""
