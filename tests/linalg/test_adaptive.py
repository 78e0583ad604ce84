import logging

import numpy as np
import pytest
import scipy.sparse as sp

from sparsemdp.linalg.adaptive import AdaptiveLinearSolver
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.tuning import Tuning, use_tuning
from tests.linalg.chains import (
    build_absorbed_line_walk,
    build_cycle,
    build_grid_walk,
    build_random_chain,
    compute_relative_residual,
    convert_to_grouped_csr,
)

N_STATES = 3600


def shuffle_states(matrix, rng):
    order = rng.permutation(N_STATES)
    return matrix[order][:, order]


CHAIN_BUILDERS = {
    "random": lambda rng: build_random_chain(rng, N_STATES, 4),
    "deterministic": lambda rng: build_random_chain(rng, N_STATES, 1),
    "grid": lambda rng: build_grid_walk(60),
    "shuffled grid": lambda rng: shuffle_states(build_grid_walk(60), rng),
    "shuffled cycle": lambda rng: shuffle_states(build_cycle(N_STATES), rng),
}


def solve_adaptively(matrix, discount, rhs, rtol, threads=1):
    solver = AdaptiveLinearSolver(convert_to_grouped_csr(matrix), discount, Control(threads=threads))
    return solver.solve(np.arange(len(rhs)), rhs, rtol)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("discount", [0.5, 0.99999])
@pytest.mark.parametrize("name", CHAIN_BUILDERS)
def test_solve_reaches_rtol(name, discount, threads):
    rng = np.random.default_rng(0)
    matrix, rhs = CHAIN_BUILDERS[name](rng), rng.normal(size=N_STATES)
    x = solve_adaptively(matrix, discount, rhs, 1e-7, threads)
    assert compute_relative_residual(matrix, discount, x, rhs) < 1e-5


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_solve_is_invariant_to_rhs_scale(scale):
    rng = np.random.default_rng(1)
    matrix, rhs = CHAIN_BUILDERS["random"](rng), rng.normal(size=N_STATES)
    x = solve_adaptively(matrix, 0.99, scale * rhs, 1e-8) / scale
    assert compute_relative_residual(matrix, 0.99, x, rhs) < 1e-6


def test_solve_computes_hitting_times_at_discount_one():
    states = np.arange(N_STATES)
    actual = solve_adaptively(build_absorbed_line_walk(N_STATES), 1, np.ones(N_STATES), 1e-9)
    np.testing.assert_allclose(actual, (states + 1) * (N_STATES - states), rtol=1e-7)


@pytest.mark.usefixtures("diverging_bicgstab")
def test_solve_converges_when_bicgstab_diverges():
    rng = np.random.default_rng(2)
    matrix, rhs = CHAIN_BUILDERS["random"](rng), rng.normal(size=N_STATES)
    assert compute_relative_residual(matrix, 0.9, solve_adaptively(matrix, 0.9, rhs, 1e-6), rhs) <= 1e-6


@pytest.mark.parametrize(
    ("switch", "message"),
    [
        ("is_policy_reordering_enabled", "Reordered the states"),
        ("is_adaptive_elimination_enabled", "GTH elimination: work"),
        ("is_multilevel_enabled", "BiCGSTAB on MultilevelSystem"),
    ],
)
@pytest.mark.parametrize("is_enabled", [False, True])
def test_tuning_switch_controls_strategy(switch, message, is_enabled, caplog):
    rng = np.random.default_rng(3)
    name = "shuffled cycle" if switch == "is_policy_reordering_enabled" else "grid"
    matrix, rhs = CHAIN_BUILDERS[name](rng), rng.normal(size=N_STATES)
    tuning = Tuning(matvec_budget_per_digit=4, elimination_budget_ratio=1, **{switch: is_enabled})
    with use_tuning(tuning), caplog.at_level(logging.DEBUG, "sparsemdp.linalg"):
        x = solve_adaptively(matrix, 0.99999, rhs, 1e-7)
    assert compute_relative_residual(matrix, 0.99999, x, rhs) < 1e-5
    assert (message in caplog.text) == is_enabled


def test_slow_diffusion_selects_elimination_after_one_failure(caplog):
    rng = np.random.default_rng(4)
    matrix, rhs = CHAIN_BUILDERS["shuffled grid"](rng), rng.normal(size=N_STATES)
    with caplog.at_level(logging.DEBUG, "sparsemdp.linalg"):
        x = solve_adaptively(matrix, 1 - 1e-9, rhs, 1e-7)
    assert compute_relative_residual(matrix, 1 - 1e-9, x, rhs) < 1e-6
    assert "finished: True" in caplog.text
    assert "MULTILEVEL" not in caplog.text


def test_multilevel_aggregates_rapidly_mixing_clusters_whole(caplog):
    rng = np.random.default_rng(5)
    clusters = sp.block_diag([build_random_chain(rng, 100, 6) for _ in range(N_STATES // 100)], format="csr")
    matrix = (1 - 1e-7) * clusters + 1e-7 * build_random_chain(rng, N_STATES, 1)
    rhs = rng.normal(size=N_STATES)
    with use_tuning(Tuning(matvec_budget_per_digit=3)), caplog.at_level(logging.DEBUG, "sparsemdp.linalg"):
        x = solve_adaptively(matrix, 1 - 1e-8, rhs, 1e-6)
    assert compute_relative_residual(matrix, 1 - 1e-8, x, rhs) < 1e-5
    assert "Aggregated 3600 states into 36" in caplog.text


@pytest.mark.parametrize("name", ["random", "grid"])
def test_set_matrix_discards_factors(name):
    rng = np.random.default_rng(6)
    matrix, rhs, policy_pairs = CHAIN_BUILDERS[name](rng), rng.normal(size=N_STATES), np.arange(N_STATES)
    solver = AdaptiveLinearSolver(convert_to_grouped_csr(matrix), 0.99999, Control())
    solver.solve(policy_pairs, rhs, 1e-7)
    for next_matrix, discount in (matrix, 0.9), (shuffle_states(matrix, rng), 0.9):
        solver.set_matrix(convert_to_grouped_csr(next_matrix), discount)
        assert compute_relative_residual(next_matrix, discount, solver.solve(policy_pairs, rhs, 1e-7), rhs) < 1e-5
