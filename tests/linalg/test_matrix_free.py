import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparsemdp.linalg.adaptive import AdaptiveLinearSolver
from sparsemdp.linalg.solvers import MatrixFreeSolver, SuperLUSolver, create_linear_solver
from sparsemdp.runtime.control import Control
from tests.linalg.chains import (
    build_absorbed_line_walk,
    build_cycle,
    build_grid_walk,
    compute_relative_residual,
    convert_to_grouped_csr,
)


class DenseTransitions:
    """The part of `Transitions` that the linear solvers use, on a dense pairs × columns array."""

    csr = None

    def __init__(self, matrix, n_states):
        self.matrix = matrix
        self.n_states = n_states
        self.n_columns = matrix.shape[1]

    def select_policy(self, policy_pairs, threads):
        return DenseTransitions(self.matrix[policy_pairs], self.n_states)

    def compute_q_values(self, rewards, discount, values, out, threads):
        out[:] = rewards + discount * (self.matrix @ values)


def solve_matrix_free(matrix, discount, rhs, rtol, **limits):
    solver = MatrixFreeSolver(DenseTransitions(matrix.toarray(), len(rhs)), discount, Control(**limits))
    return solver.solve(np.arange(len(rhs)), rhs, rtol)


@given(
    seed=st.integers(0, 2**32),
    n_states=st.integers(1, 30),
    n_boundary_columns=st.integers(0, 2),
    discount=st.sampled_from([0, 0.5, 0.99, 0.9999]),
    exponent=st.sampled_from([1, 50]),  # The larger one makes rows nearly deterministic.
)
def test_solve_matches_dense_solve_for_successive_policies(seed, n_states, n_boundary_columns, discount, exponent):
    rng = np.random.default_rng(seed)
    matrix = rng.uniform(0.01, 1, (3 * n_states, n_states + n_boundary_columns)) ** exponent
    matrix /= matrix.sum(axis=1, keepdims=True)
    solver = MatrixFreeSolver(DenseTransitions(matrix, n_states), discount, Control())
    for _ in range(3):
        policy_pairs = 3 * np.arange(n_states) + rng.integers(3, size=n_states)
        rhs = rng.normal(size=n_states)
        expected = np.linalg.solve(np.eye(n_states) - discount * matrix[policy_pairs, :n_states], rhs)
        max_error = 2e-8 * np.linalg.norm(rhs) / (1 - discount)
        np.testing.assert_allclose(solver.solve(policy_pairs, rhs, 1e-8), expected, rtol=0, atol=max_error)


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
def test_solve_converges_on_cycle_where_bicgstab_breaks_down(scale):
    states = np.arange(200)
    actual = solve_matrix_free(build_cycle(200), 0.99, scale * (states == 0), 1e-9) / scale
    np.testing.assert_allclose(actual, 0.99**states / (1 - 0.99**200), rtol=1e-6)


def test_solve_computes_hitting_times_at_discount_one():
    states = np.arange(100)
    actual = solve_matrix_free(build_absorbed_line_walk(100), 1, np.ones(100), 1e-9)
    np.testing.assert_allclose(actual, (states + 1) * (100 - states), rtol=1e-7)


@pytest.mark.usefixtures("diverging_bicgstab")
@pytest.mark.parametrize(("matrix", "discount"), [(build_grid_walk(5), 0.999), (build_absorbed_line_walk(25), 1)])
def test_richardson_fallback_converges_when_bicgstab_diverges(matrix, discount):
    rhs = np.random.default_rng(0).random(25)
    assert compute_relative_residual(matrix, discount, solve_matrix_free(matrix, discount, rhs, 1e-6), rhs) <= 1e-6


def test_solve_returns_zero_for_zero_rhs():
    assert not solve_matrix_free(build_cycle(5), 0.9, np.zeros(5), 1e-6).any()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_solve_returns_nan_for_nonfinite_rhs(value):
    assert np.isnan(solve_matrix_free(build_cycle(3), 0.9, np.array([1, value, 0]), 1e-6)).all()


def test_solve_stops_at_time_limit_on_singular_system():
    assert np.isfinite(solve_matrix_free(build_cycle(5), 1, np.ones(5), 1e-6, time_limit=0.01)).all()


@pytest.mark.parametrize(("name", "csr_solver"), [("direct", SuperLUSolver), ("iterative", AdaptiveLinearSolver)])
def test_create_linear_solver_selects_by_storage(name, csr_solver):
    matrix, rhs = build_grid_walk(5), np.arange(25.0)
    for transitions, expected_type in [
        (convert_to_grouped_csr(matrix), csr_solver),
        (DenseTransitions(matrix.toarray(), 25), MatrixFreeSolver),
    ]:
        solver = create_linear_solver(name, transitions, 0.9, Control())
        assert type(solver) is expected_type
        assert compute_relative_residual(matrix, 0.9, solver.solve(np.arange(25), rhs, 1e-8), rhs) < 2e-8
