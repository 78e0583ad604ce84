import dataclasses
import itertools
import signal
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.linalg import splu

import sparsemdp as sm
from sparsemdp._kernels.elimination import GTHFactorization
from sparsemdp.linalg.elimination import UNLIMITED_BUDGET, factor_gth
from sparsemdp.runtime.control import Control
from tests.linalg.chains import build_grid_walk, build_random_chain, compute_relative_residual, convert_to_grouped_csr


@given(st.integers(0, 2**32), st.integers(1, 60), st.integers(1, 60), st.sampled_from([0.05, 0.3, 0.7, 1]))
def test_gth_matches_dense_solve_on_sparse_bands(seed, n_states, bandwidth, density):
    rng, shape = np.random.default_rng(seed), (n_states, n_states)
    weights = rng.random(shape) * (rng.random(shape) < density)
    weights = np.triu(np.tril(weights, bandwidth), -bandwidth) + 1e-3 * np.eye(n_states)
    matrix = weights / weights.sum(axis=1, keepdims=True)
    rhs, actual = rng.random(n_states), np.empty(n_states)
    factor_gth(convert_to_grouped_csr(matrix), np.arange(n_states), 0.99, Control()).solve(rhs, actual)
    np.testing.assert_allclose(actual, np.linalg.solve(np.eye(n_states) - 0.99 * matrix, rhs), rtol=1e-11)


def build_irregular_grid(rng, width, n_dense_columns):
    """Return a shuffled grid walk with random edges removed, so that it is asymmetric and may be disconnected."""
    weights = build_grid_walk(width).tolil()
    weights[:, rng.integers(width**2, size=n_dense_columns)] = 0.01
    weights, order = sp.csr_array(weights), rng.permutation(width**2)
    weights.data *= rng.random(weights.nnz) < rng.choice([0.6, 0.9, 1])
    weights = (weights + 0.01 * sp.eye_array(width**2))[order][:, order]
    return sm.MDP([weights], np.zeros(width**2), normalize=True).transitions


@given(st.integers(0, 2**32), st.integers(20, 45), st.integers(0, 3))
@pytest.mark.slow
def test_dissected_gth_matches_superlu_on_system_and_transpose(seed, width, n_dense_columns):
    rng, n_states = np.random.default_rng(seed), width**2
    matrix = build_irregular_grid(rng, width, n_dense_columns)
    csr, rhs, actual = convert_to_grouped_csr(matrix), rng.random(n_states), np.empty(n_states)
    superlu = splu(sp.csc_array(sp.eye_array(n_states) - 0.99 * matrix))
    factorization = factor_gth(csr, np.arange(n_states), 0.99, Control())
    factorization.solve(rhs, actual)
    np.testing.assert_allclose(actual, superlu.solve(rhs), rtol=1e-11, atol=1e-11)
    occupancy = rhs.copy()
    factorization.solve_transposed(occupancy)
    np.testing.assert_allclose(occupancy, superlu.solve(rhs, "T"), rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("n_dense_columns", [0, 2])
@pytest.mark.slow
def test_nested_dissection_limits_fill_on_shuffled_grid(n_dense_columns):
    matrix = build_irregular_grid(np.random.default_rng(1), 150, n_dense_columns)
    csr = convert_to_grouped_csr(matrix)
    assert GTHFactorization(150**2).factor(csr, np.arange(150**2), 0.99, 1000 * matrix.nnz, 40 * matrix.nnz)


@pytest.mark.parametrize("is_timed_out", [False, True])
def test_factor_checks_timeout(is_timed_out):
    csr = convert_to_grouped_csr(build_random_chain(np.random.default_rng(0), 1000, 8))
    factorization = GTHFactorization(1000, lambda: is_timed_out)
    assert factorization.factor(csr, np.arange(1000), 0.9, UNLIMITED_BUDGET, UNLIMITED_BUDGET) != is_timed_out


@pytest.mark.slow
def test_time_limit_stops_elimination_at_discount_one():
    """A complete elimination of this chain would take hours and exhaust the memory."""
    n_states, exit_probability = 100_000, 2.0**-12
    random_chain = build_random_chain(np.random.default_rng(0), n_states, 8)
    transitions = (1 - exit_probability) * sp.block_diag([random_chain, [[1]]], format="csr")
    exits = sp.csr_array(
        (np.full(n_states + 1, exit_probability), np.full(n_states + 1, n_states), np.arange(n_states + 2))
    )
    mdp = sm.MDP([transitions + exits], np.append(np.arange(n_states) % 7, 0))
    policy = np.zeros(n_states + 1)
    with pytest.raises(sm.ConvergenceError, match="time_limit") as error_info:
        sm.evaluate(mdp, policy, discount=1, method="direct", time_limit=0.5)
    actual, expected = error_info.value.solution, sm.evaluate(mdp, policy, discount=1)
    assert np.abs(actual.values - expected.values).max() <= actual.error_bound + expected.error_bound


def build_lake_model(rng, width):
    """Return a grid model in which each of four actions moves in three directions, as a CSR array and grouped."""
    position = np.indices((width, width)).reshape(2, -1, 1)
    moves = np.array([[-1, 1, 0, 0], [0, 0, -1, 1]])[:, None]
    neighbours = np.ravel_multi_index(tuple(np.clip(position + moves, 0, width - 1)), (width, width))
    successors = neighbours[:, [[0, 2, 3], [1, 2, 3], [2, 0, 1], [3, 0, 1]]].ravel()
    probabilities = rng.dirichlet(np.ones(3), 4 * width**2).ravel()
    matrix = sp.csr_array((probabilities, (np.arange(len(successors)) // 3, successors)))
    csr = dataclasses.replace(convert_to_grouped_csr(matrix), state_indptr=np.arange(0, 4 * width**2 + 1, 4))
    return matrix, csr


def test_factor_reuses_analysis_across_policies():
    rng, n_states = np.random.default_rng(0), 50**2
    matrix, csr = build_lake_model(rng, 50)
    factorization, rhs, actual, works = GTHFactorization(n_states), rng.random(n_states), np.empty(n_states), []
    for _ in range(4):
        policy_pairs = 4 * np.arange(n_states) + rng.integers(4, size=n_states)
        assert factorization.factor(csr, policy_pairs, 0.999, UNLIMITED_BUDGET, UNLIMITED_BUDGET)
        factorization.solve(rhs, actual)
        assert compute_relative_residual(matrix[policy_pairs], 0.999, actual, rhs) < 1e-11
        works.append(factorization.work)
    assert max(works[1:]) < works[0] / 2


def test_factors_do_not_depend_on_threads():
    csr, solutions = convert_to_grouped_csr(build_grid_walk(120)), []
    for threads in 1, 2, 5:
        factorization, solution = GTHFactorization(120**2, None, threads), np.arange(120.0**2)
        assert factorization.factor(csr, np.arange(120**2), 0.9999, UNLIMITED_BUDGET, UNLIMITED_BUDGET)
        factorization.solve(solution, solution)
        solutions.append(solution)
    np.testing.assert_array_equal(solutions[0], solutions[1])
    np.testing.assert_array_equal(solutions[0], solutions[2])


def count_timeout_checks(csr, stop_at):
    """Factor with a deadline that passes at check number `stop_at`. Also return the outcome and the check count."""
    counter = itertools.count(1)
    factorization = GTHFactorization(csr.n_states, lambda: next(counter) == stop_at, 2)
    is_factored = factorization.factor(csr, np.arange(csr.n_states), 0.99, UNLIMITED_BUDGET, UNLIMITED_BUDGET)
    return factorization, is_factored, next(counter) - 1


HEAVY_FILL_BUILDERS = {
    "grid": lambda: build_grid_walk(200),
    "random": lambda: build_random_chain(np.random.default_rng(0), 2000, 4),
    "dense": lambda: np.full((700, 700), 1 / 700),
}


@pytest.mark.parametrize("name", HEAVY_FILL_BUILDERS)
@pytest.mark.slow
def test_factor_stops_at_every_timeout_check(name):
    matrix = HEAVY_FILL_BUILDERS[name]()
    csr, rhs = convert_to_grouped_csr(matrix), np.arange(float(matrix.shape[0]))
    _, is_factored, check_count = count_timeout_checks(csr, 0)
    assert is_factored
    assert check_count >= 3
    for stop_at in range(1, check_count + 1):
        factorization, is_factored, actual_count = count_timeout_checks(csr, stop_at)
        assert (is_factored, factorization.is_singular, actual_count) == (False, False, stop_at)
        assert factorization.factor(csr, np.arange(len(rhs)), 0.99, UNLIMITED_BUDGET, UNLIMITED_BUDGET)
        actual = np.empty(len(rhs))
        factorization.solve(rhs, actual)
        assert compute_relative_residual(matrix, 0.99, actual, rhs) < 1e-12


@pytest.mark.parametrize("name", HEAVY_FILL_BUILDERS)
def test_factor_propagates_interrupt_and_restores_subnormals(name):
    csr = convert_to_grouped_csr(HEAVY_FILL_BUILDERS[name]())
    factorization = GTHFactorization(csr.n_states, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        factorization.factor(csr, np.arange(csr.n_states), 0.99, UNLIMITED_BUDGET, UNLIMITED_BUDGET)
    assert sys.float_info.min / csr.n_states > 0


def test_time_limit_stops_large_direct_evaluation():
    mdp = sm.MDP([build_random_chain(np.random.default_rng(0), 100_000, 8)], np.arange(100_000) % 7)
    with pytest.raises(sm.ConvergenceError, match="time_limit"):
        sm.evaluate(mdp, np.zeros(100_000, int), discount=0.9, method="direct", time_limit=0.2)


def test_required_work_is_sufficient_budget():
    csr, policy_pairs = convert_to_grouped_csr(build_grid_walk(100)), np.arange(100**2)
    factorization = factor_gth(csr, policy_pairs, 0.99, Control())
    limited = GTHFactorization(100**2)
    assert not limited.factor(csr, policy_pairs, 0.99, factorization.work * 3 // 4, UNLIMITED_BUDGET)
    assert limited.factor(csr, policy_pairs, 0.99, int(limited.required_work), UNLIMITED_BUDGET)


def test_unchanged_matrix_is_not_factored_again():
    matrix, factorization, works = build_grid_walk(100), GTHFactorization(100**2), []
    csr, rhs, actual = convert_to_grouped_csr(matrix), np.arange(100.0**2), np.empty(100**2)
    for discount in 0.9, 0.99, 0.99, 0.99, 0.9:
        assert factorization.factor(csr, np.arange(100**2), discount, UNLIMITED_BUDGET, UNLIMITED_BUDGET)
        factorization.solve(rhs, actual)
        assert compute_relative_residual(matrix, discount, actual, rhs) < 1e-12
        works.append(factorization.work)
    assert max(works[2:4]) < works[1] / 4


def test_minimum_degree_avoids_fill_in_tree():
    rng, n_states = np.random.default_rng(0), 20_000
    parents = (rng.random(n_states) * np.arange(n_states)).astype(int)
    edges = sp.csr_array((np.ones(n_states), (np.arange(n_states), parents)), (n_states, n_states))
    csr = sm.MDP([edges + edges.T], np.zeros(n_states), normalize=True).csr
    assert factor_gth(csr, np.arange(n_states), 0.99, Control()).n_entries < 16 * n_states


@pytest.mark.parametrize("width", [6, 60])
@pytest.mark.parametrize("exit_probability", [0, 1e-30, 1e-200])
def test_factor_is_accurate_for_rare_exits(width, exit_probability):
    """Every state exits with the same probability, so all hitting times are its reciprocal."""
    exits = np.full((width**2, 1), exit_probability)
    csr, actual = convert_to_grouped_csr(sp.hstack([build_grid_walk(width), exits])), np.ones(width**2)
    factorization = GTHFactorization(width**2)
    is_factored = factorization.factor(csr, np.arange(width**2), 1, UNLIMITED_BUDGET, UNLIMITED_BUDGET)
    assert (is_factored, factorization.is_singular) == (exit_probability > 0, exit_probability == 0)
    if is_factored:
        factorization.solve(actual, actual)
        np.testing.assert_allclose(actual, 1 / exit_probability, rtol=1e-13)
