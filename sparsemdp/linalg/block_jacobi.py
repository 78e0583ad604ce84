"""Block Jacobi preconditioning across ranks, with an exact factorization of each rank's diagonal block."""

from sparsemdp._kernels.elimination import GTHFactorization
from sparsemdp._kernels.vectors import compute_linear_combination
from sparsemdp.linalg.ilu import DILUSystem
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array


class BlockJacobiSystem:
    """The left-preconditioned system (I + B⁻¹·C) x = B⁻¹·b, where A = B + C and C holds the halo columns.

    −B⁻¹·C·x is the discounted expectation of x at the first state outside the rank. No term of the product grows with
    the horizon, so it stays accurate where a product with A cancels.
    """

    cost = 3.0  # Of one `matvec`, in products with A, approximately.

    def __init__(self, matrix: DILUSystem, block_factorization: GTHFactorization, threads: int) -> None:
        self._matrix = matrix
        self._block_factorization = block_factorization
        self._threads = threads
        self._halo_product = arrays.allocate_float64(matrix.dilu.n_states)

    def precondition_rhs(self, rhs: Float64Array, out: Float64Array) -> None:
        self._block_factorization.solve(rhs, out)

    def matvec(self, vector: Float64Array, direction: Float64Array, out: Float64Array) -> None:
        local_direction = direction[: len(vector)]
        local_direction[:] = vector
        self._matrix.exchange_halo(direction)
        local_direction[:] = 0  # The product with A is then the product with C.
        self._matrix.dilu.matvec(direction, self._halo_product)
        self._block_factorization.solve(self._halo_product, out)
        local_direction[:] = vector
        compute_linear_combination(out, self._threads, 1, out, 1, vector)
