"""Simulation against QuantEcon's compiled `MarkovChain`, and occupancy against scipy's sparse LU."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import sparsemdp as sm

pytestmark = pytest.mark.benchmark(max_time=0.2, min_rounds=2)

parametrize_models = pytest.mark.parametrize(
    "case", ["garnet-0.001", "garnet-1", "queues-1", "inventory-1"], indirect=True
)
parametrize_lengths = pytest.mark.parametrize(("episodes", "steps"), [(10_000, 500), (1, 5_000_000)])


def solve_case(case):
    solution = sm.solve(case.mdp, discount=case.discount)
    return solution, *sm.policy_matrices(case.mdp, solution.policy)


def assert_valid_trajectories(chain, trajectories):
    assert (chain[trajectories[0, :499], trajectories[0, 1:500]] > 0).all()


@parametrize_models
@parametrize_lengths
def test_simulate(benchmark, case, episodes, steps):
    solution, chain, _ = solve_case(case)
    assert_valid_trajectories(
        chain, benchmark(sm.simulate, case.mdp, solution, 0, steps=steps, episodes=episodes).states
    )


@parametrize_models
@parametrize_lengths
def test_simulate_with_quantecon(benchmark, case, episodes, steps):
    _, chain, _ = solve_case(case)
    markov_chain = pytest.importorskip("quantecon").MarkovChain(sp.csr_matrix(chain))
    markov_chain.simulate_indices(2, init=0)  # Triggers JIT compilation.
    assert_valid_trajectories(
        chain, benchmark(markov_chain.simulate_indices, steps + 1, init=0, num_reps=episodes, random_state=0)
    )


@parametrize_models
def test_discounted_occupancy(benchmark, case):
    solution, _, rewards = solve_case(case)
    occupancy = benchmark(sm.occupancy, case.mdp, solution, 0, discount=case.discount)
    assert occupancy @ rewards == pytest.approx(solution.values[0], rel=1e-6)


@pytest.mark.parametrize("case", ["garnet-0.001", "queues-1", "inventory-1"], indirect=True)
def test_discounted_occupancy_with_spsolve(benchmark, case):
    """The large garnet is omitted: its LU factors would be dense."""
    solution, chain, rewards = solve_case(case)
    matrix = sp.eye_array(case.mdp.n_states, format="csc") - case.discount * chain.T
    occupancy = benchmark(spsolve, matrix, 1.0 * (np.arange(case.mdp.n_states) == 0))
    assert occupancy @ rewards == pytest.approx(solution.values[0], rel=1e-6)


@parametrize_models
def test_long_run_occupancy(benchmark, case):
    solution, chain, _ = solve_case(case)
    distribution = benchmark(sm.occupancy, case.mdp, solution, 0)
    assert np.abs(distribution @ chain - distribution).sum() + abs(distribution.sum() - 1) < 1e-9
