import numpy as np
import pytest
import scipy.sparse as sp

from sparsemdp._kernels.aggregation import restrict_vector
from sparsemdp._kernels.ilu import BlockDILU
from sparsemdp.linalg.chain import PolicyChain
from sparsemdp.linalg.ilu import DILUSystem
from sparsemdp.linalg.krylov import BiCGSTAB
from sparsemdp.linalg.multilevel import MultilevelSystem
from sparsemdp.runtime import arrays
from sparsemdp.runtime.control import Control
from tests.linalg.chains import build_grid_walk, build_random_chain, compute_relative_residual, convert_to_grouped_csr


def build_chain(matrix, discount):
    return PolicyChain(convert_to_grouped_csr(matrix), np.arange(matrix.shape[0]), discount)


def build_dilu_system(matrix, discount):
    chain = build_chain(matrix, discount)
    system = DILUSystem(chain.csr, 1)
    system.factor(chain)
    return system


def run_bicgstab(system, rhs, rtol=1e-8):
    bicgstab = BiCGSTAB(len(rhs), 1)
    result = bicgstab.solve(system, rhs, rtol, 2000, lambda: False)
    assert result.is_converged
    return bicgstab.x, result.matvec_count


@pytest.mark.parametrize("n_blocks", [1, 2, 5])
@pytest.mark.parametrize("row_nnz", [2, 30])
def test_dilu_matvec_matches_permuted_matrix(n_blocks, row_nnz):
    rng = np.random.default_rng(0)
    matrix, order, x = build_random_chain(rng, 200, row_nnz), rng.permutation(200), rng.normal(size=200)
    dilu, actual = BlockDILU(200, n_blocks, arrays.allocate_float64), np.empty(200)
    dilu.factor(convert_to_grouped_csr(matrix), order, 0.9, np.argsort(order).astype(np.int32), relaxation=0.5)
    dilu.matvec(x[order], actual)
    np.testing.assert_allclose(actual, (x - 0.9 * matrix @ x)[order], atol=1e-13)


@pytest.mark.parametrize("n_blocks", [1, 3])
def test_eisenstat_product_matches_preconditioned_product(n_blocks):
    rng = np.random.default_rng(1)
    dilu, vector = BlockDILU(200, n_blocks, arrays.allocate_float64), rng.normal(size=200)
    dilu.factor(convert_to_grouped_csr(build_random_chain(rng, 200, 5)), np.arange(200), 0.99)
    x, actual, expected = np.empty((3, 200))
    dilu.solve_upper(vector, x)
    dilu.compute_eisenstat_product(vector, x, actual)
    dilu.matvec(x, expected)
    dilu.solve_lower(expected, expected)
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize("offsets", [(-1, 1), (0, 7), (-5, -1)])
def test_dilu_is_exact_for_tridiagonal_and_triangular_matrices(offsets):
    states = np.arange(300)
    columns = np.clip(states[:, None] + offsets, 0, 299).ravel()
    matrix = sp.csr_array((np.tile([0.3, 0.7], 300), (np.repeat(states, 2), columns)), shape=(300, 300))
    rhs = np.sin(states)
    x, matvec_count = run_bicgstab(build_dilu_system(matrix, 0.999), rhs)
    assert matvec_count == 1
    assert compute_relative_residual(matrix, 0.999, x, rhs) < 1e-11


@pytest.mark.parametrize("threads", [1, 2])
def test_restrict_vector_matches_sparse_product(threads):
    rng, n_states = np.random.default_rng(0), 200_000
    aggregate_indptr = np.unique([0, n_states, *rng.integers(n_states, size=n_states // 4)])
    members, weights, x = rng.permutation(n_states).astype(np.int32), rng.random(n_states), rng.random(n_states)
    actual = np.empty(len(aggregate_indptr) - 1)
    restrict_vector(aggregate_indptr, members, weights, x, actual, threads)
    np.testing.assert_allclose(actual, sp.csr_array((weights, members, aggregate_indptr)) @ x, rtol=1e-14)


def test_multilevel_needs_fewer_matvecs_than_dilu_on_grid_walk():
    matrix, rhs = build_grid_walk(100), np.random.default_rng(2).random(10_000)
    dilu_system = build_dilu_system(matrix, 0.9999)
    x, matvec_count = run_bicgstab(MultilevelSystem(build_chain(matrix, 0.9999), dilu_system, Control(threads=1)), rhs)
    assert compute_relative_residual(matrix, 0.9999, x, rhs) < 2e-8
    assert 3 * matvec_count < run_bicgstab(dilu_system, rhs)[1]


def test_bicgstab_recovers_from_breakdown():
    """On a cycle with a unit vector as right-hand side, the residual becomes orthogonal to the shadow residual."""
    order = np.random.default_rng(3).permutation(60)
    matrix = sp.csr_array((np.ones(60), (order, np.roll(order, 1))))
    rhs = np.eye(60)[0]
    x, _ = run_bicgstab(build_dilu_system(matrix, 0.9), rhs)
    assert compute_relative_residual(matrix, 0.9, x, rhs) < 1e-7
