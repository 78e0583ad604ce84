from collections.abc import Callable

from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array

class BlockDILU:
    """A = I − γP as D·(Δ − L − U − C), with pivots D. With `has_halo`, each input `x` must include the halo entries."""

    @property
    def n_states(self) -> int: ...
    @property
    def n_entries(self) -> int: ...
    def __init__(self, n_states: int, n_blocks: int, allocate: Callable[[int], Float64Array]) -> None: ...
    def factor(
        self,
        csr: GroupedCSR,
        policy_pairs: Int64Array,
        discount: float,
        column_map: Int32Array | None = None,
        relaxation: float = 0,
        has_halo: bool = False,
    ) -> None:
        """Factor the matrix whose row k is that of pair policy_pairs[k], with column j renumbered to column_map[j].

        `relaxation`, from 0 to 1, is the fraction of the dropped fill that is subtracted from the pivots (MILU).
        """

    def solve_lower(self, rhs: Float64Array, out: Float64Array) -> None:
        """Write (I − L)⁻¹·D⁻¹·rhs."""

    def solve_upper(self, rhs: Float64Array, out: Float64Array) -> None:
        """Write (I − U)⁻¹·rhs."""

    def compute_eisenstat_product(self, vector: Float64Array, x: Float64Array, out: Float64Array) -> None:
        """Write (I − L)⁻¹·D⁻¹·A·x without reading U, where x = (I − U)⁻¹·vector."""

    def apply_smoother(self, residual: Float64Array, x: Float64Array) -> None:
        """Add the preconditioned residual to x. This overwrites `residual`."""

    def matvec(self, x: Float64Array, out: Float64Array) -> None:
        """Write A·x."""

    def compute_residual(self, rhs: Float64Array, x: Float64Array, out: Float64Array) -> None:
        """Write rhs − A·x."""
