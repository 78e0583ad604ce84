"""Preconditioning by a diagonal incomplete LU factorization (DILU), which is exact for a triangular matrix."""

from sparsemdp._kernels.ilu import BlockDILU
from sparsemdp.linalg.chain import PolicyChain
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array
from sparsemdp.runtime.communicator import SERIAL, Communicator
from sparsemdp.runtime.tuning import get_tuning


def create_block_dilu(csr: GroupedCSR, threads: int) -> BlockDILU:
    """Return an empty factorization for the policies of `csr`, with one block per thread that has enough work."""
    work = csr.n_states * (1 + csr.n_entries // csr.n_rows)
    block_count = max(1, min(threads, csr.n_states, work // get_tuning().min_dilu_block_entries))
    return BlockDILU(csr.n_states, block_count, arrays.allocate_float64)


class DILUSystem:
    """The split-preconditioned system in Eisenstat's form, whose matvec costs the same as a product with A.

    The factorization is local to each rank. In a distributed call the boundary columns are the halo, which products
    with A read; otherwise their values are zero.
    """

    def __init__(self, csr: GroupedCSR, threads: int, communicator: Communicator = SERIAL) -> None:
        self.dilu = create_block_dilu(csr, threads)
        self.halo_size = csr.n_columns - csr.n_states if communicator.is_distributed else 0
        self._communicator = communicator
        self._halo_sources: Int32Array | None = None  # Their indices in the chain's order, if it is permuted.
        self._x_with_halo = arrays.allocate_float64(csr.n_columns) if communicator.is_distributed else None

    def factor(self, chain: PolicyChain, relaxation: float = 0) -> None:
        """Factor the chain's matrix, with the MILU parameter `relaxation`."""
        has_halo = self._communicator.is_distributed
        self.dilu.factor(chain.csr, chain.policy_pairs, chain.discount, chain.column_map, relaxation, has_halo)
        self._halo_sources = None if chain.column_map is None else chain.column_map[self._communicator.halo_sources]

    def exchange_halo(self, vector: Float64Array) -> None:
        """Update the halo entries of a vector in the chain's order."""
        self._communicator.exchange_halo(vector, self._halo_sources)

    def precondition_rhs(self, rhs: Float64Array, out: Float64Array) -> None:
        self.dilu.solve_lower(rhs, out)

    def matvec(self, vector: Float64Array, direction: Float64Array, out: Float64Array) -> None:
        self.dilu.solve_upper(vector, direction)
        self.exchange_halo(direction)
        self.dilu.compute_eisenstat_product(vector, direction, out)

    def compute_residual(self, rhs: Float64Array, x: Float64Array, out: Float64Array) -> None:
        if self._x_with_halo is not None:
            self._x_with_halo[: len(x)] = x
            x = self._x_with_halo
            self.exchange_halo(x)
        self.dilu.compute_residual(rhs, x, out)

    def apply_smoother(self, residual: Float64Array, x: Float64Array) -> None:
        self.dilu.apply_smoother(residual, x)
