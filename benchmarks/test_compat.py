"""The drop-in modules, construction included. benchmarks/drop_in.py compares them with the originals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparsemdp.bench.baselines import convert_to_mdpsolver_lists, tabulate_pair_indices
from sparsemdp.compat import mdpsolver, mdptoolbox
from sparsemdp.compat.quantecon import DiscreteDP

parametrize_models = pytest.mark.parametrize("case", ["garnet-0.1", "savings-0.1", "forest-0.1"], indirect=True)


def create_discrete_dp(case):
    pairs = case.pairs
    return DiscreteDP(pairs.rewards, pairs.transitions, case.discount, pairs.states, pairs.actions)


@parametrize_models
@pytest.mark.parametrize("method", ["pi", "mpi", "vi"])
def test_quantecon(benchmark, case, method):
    result = benchmark(lambda: create_discrete_dp(case).solve(method, epsilon=1e-6))
    assert_allclose(result.v, case.expected_values, rtol=0, atol=1e-6)


@parametrize_models
def test_quantecon_backup(benchmark, case):
    actual_values = benchmark(create_discrete_dp(case).bellman_operator, case.expected_values)
    assert_allclose(actual_values, case.expected_values, rtol=0, atol=1e-6)


@parametrize_models
def test_pymdptoolbox(benchmark, case):
    pair_indices = tabulate_pair_indices(case.pairs)
    transitions, rewards = [case.pairs.transitions[rows] for rows in pair_indices], case.pairs.rewards[pair_indices.T]

    def run_solver():
        solver = mdptoolbox.mdp.PolicyIteration(transitions, rewards, case.discount)
        solver.run()
        return solver.V

    assert_allclose(benchmark(run_solver), case.expected_values, rtol=0, atol=1e-6)


@parametrize_models
def test_mdpsolver_construction(benchmark, case):
    solver = mdpsolver.model()
    benchmark(solver.mdp, case.discount, **convert_to_mdpsolver_lists(case.pairs))
    solver.solve(tolerance=1e-7)
    assert_allclose(solver.getValueVector(), case.expected_values, rtol=0, atol=1e-6)


def test_q_learning_million_steps(benchmark):
    def run_solver():
        np.random.seed(0)  # noqa: NPY002
        learner = mdptoolbox.mdp.QLearning(*mdptoolbox.example.forest(), 0.96, n_iter=10**6)
        learner.run()
        return learner.V

    assert_allclose(benchmark(run_solver), [74.6496, 78.1056, 82.1056], rtol=0.01)
