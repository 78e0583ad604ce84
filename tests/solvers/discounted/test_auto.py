"""Accuracy and iteration counts of the strategies of the default method."""

import numpy as np
import pytest

import sparsemdp as sm
from sparsemdp import examples
from sparsemdp.bench.reference import compute_optimal_values
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.control import Control
from sparsemdp.solvers.discounted.float32_iteration import _ActionElimination
from sparsemdp.solvers.discounted.iterate import DiscountedIterate

SCALABLE_EXAMPLES = [name for name, example in examples.EXAMPLES.items() if example.scalable]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("name", SCALABLE_EXAMPLES)
@pytest.mark.slow
def test_auto_solves_examples_in_few_iterations(name, shuffle):
    pairs, discount = examples.generate(name, scale=0.1, seed=1), examples.find(name).discount
    pairs = pairs.shuffled(0) if shuffle else pairs
    solution = sm.solve(pairs.build(), discount=discount, tol=1e-6)
    assert np.abs(solution.values - compute_optimal_values(pairs, discount, 1e-8, solution.values)).max() <= 1.01e-6
    assert solution.iterations <= 30


@pytest.mark.parametrize("shuffle", [False, True])
def test_auto_solves_acyclic_model_in_one_sweep(shuffle):
    pairs = examples.generate("pricing", scale=0.1)
    assert sm.solve((pairs.shuffled(0) if shuffle else pairs).build(), discount=0.999).iterations == 2


@pytest.mark.parametrize("name", ["garnet", "maze", "queues"])
def test_auto_is_bitwise_reproducible(name):
    mdp = examples.generate(name, scale=0.2).build()
    first_solution, second_solution = (sm.solve(mdp, discount=0.999) for _ in range(2))
    assert np.array_equal(first_solution.values, second_solution.values)
    assert np.array_equal(first_solution.history, second_solution.history)


def test_action_elimination_matches_full_backup():
    mdp, rng = examples.garnet(0.02), np.random.default_rng(0)
    operator = BellmanOperator.from_model(mdp, 0.9, 2)
    iterate = DiscountedIterate(operator, rng.random(mdp.n_states), Control(), lambda _: 0)
    action_elimination = _ActionElimination(iterate)
    for perturbation in 0.3 ** np.arange(12):
        iterate.values += perturbation * rng.normal(size=mdp.n_states) + 1
        action_elimination.backup()
        assert np.array_equal(iterate.backed_up, sm.bellman(mdp, iterate.values, discount=0.9))


@pytest.mark.parametrize("method", ["auto", "policy_iteration"])
@pytest.mark.slow
def test_solve_does_not_cycle_near_discount_one(method):
    for seed in range(12):
        rng, n_states = np.random.default_rng(seed), 3000
        states = np.repeat(np.arange(n_states), 4)
        successors = (states + rng.integers(-2, 3, 4 * n_states)) % n_states
        weights = rng.random(4 * n_states) * 10.0 ** -rng.integers(0, 10, 4 * n_states)
        rewards = np.repeat(rng.normal(size=2 * n_states), 2)
        actions = np.tile([0, 0, 1, 1], n_states)
        mdp = sm.MDP.from_transitions(states, actions, successors, weights, rewards, normalize=True)
        solution = sm.solve(mdp, discount=1 - 1e-10, method=method, max_iterations=400)
        assert solution.error_bound <= 1e-14 * np.abs(solution.values).max()
