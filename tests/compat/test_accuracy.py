"""Rewards that cancel, large penalties, and policies of equal gain."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from sparsemdp.compat import mdpsolver
from sparsemdp.compat.mdptoolbox import mdp
from sparsemdp.compat.quantecon import DiscreteDP
from tests.compat.models import compute_optimum, make_random_arrays

pytestmark = pytest.mark.filterwarnings("error::sparsemdp.compat.ConvergenceWarning")

with_total_reward_solvers = pytest.mark.parametrize(
    "solver_class", [mdp.ValueIteration, mdp.ValueIterationGS, mdp.PolicyIteration, mdp.PolicyIterationModified]
)
with_penalties = pytest.mark.parametrize("penalty", [-1e15, -1e30])
N_STATES = 70


def make_penalty_model(penalty, discount):
    """Return a model whose last action enters a penalty state, and the solution for the other states."""
    base_transitions, base_rewards = make_random_arrays(0, N_STATES)
    base_transitions[0], base_rewards[0] = 0, 0
    values, policy = compute_optimum(base_transitions, base_rewards, discount)
    transitions, rewards = np.zeros((N_STATES + 1, 4, N_STATES + 1)), np.zeros((N_STATES + 1, 4))
    transitions[:-1, :3, :-1], rewards[:-1, :3] = base_transitions, base_rewards
    transitions[1:-1, 3, -1] = transitions[0, :, 0] = transitions[-1, :, 0] = 1
    rewards[-1] = penalty
    return transitions, rewards, values, policy


@with_penalties
@with_total_reward_solvers
@pytest.mark.parametrize("discount", [0.99, 1])
def test_mdptoolbox_is_accurate_with_large_penalty(solver_class, discount, penalty):
    transitions, rewards, values, policy = make_penalty_model(penalty, discount)
    solver = solver_class(transitions.transpose(1, 0, 2), rewards, discount)
    solver.run()
    assert_allclose(solver.V, [*values, penalty], rtol=1e-14, atol=getattr(solver, "epsilon", 1e-6))
    assert solver.policy[1:-1] == tuple(policy[1:])


@with_penalties
@pytest.mark.parametrize("method", ["vi", "pi", "mpi"])
def test_quantecon_and_mdpsolver_are_accurate_with_large_penalty(method, penalty):
    transitions, rewards, values, policy = make_penalty_model(penalty, 0.99)
    result, solver = DiscreteDP(rewards, transitions, 0.99).solve(method), mdpsolver.model()
    solver.mdp(0.99, rewards, tranMatWithZeros=transitions)
    solver.solve(method)
    for actual_values, actual_policy in (result.v, result.sigma), (solver.getValueVector(), solver.getPolicy()):
        assert_allclose(actual_values, [*values, penalty], rtol=1e-14, atol=1e-3)
        assert actual_policy[1:-1].tolist() == policy[1:].tolist()


@pytest.mark.parametrize("penalty", [-1, -1e15])
def test_policy_iteration_resolves_tiny_rewards_with_large_penalty(penalty):
    transitions, rewards, values, policy = make_penalty_model(penalty, 0.9)
    rewards[:-1] *= 1e-9
    result = DiscreteDP(rewards, transitions, 0.9).solve()
    assert_allclose(result.v[:-1], 1e-9 * values, rtol=0, atol=1e-15)
    assert result.sigma[1:-1].tolist() == policy[1:].tolist()


@with_total_reward_solvers
@pytest.mark.parametrize("to_matrix", [np.array, sp.csr_array])
@pytest.mark.parametrize("skip_check", [False, True])
def test_fair_bet_has_zero_expected_reward(solver_class, to_matrix, skip_check):
    transitions = np.array([[[0.4, 0.6, 0], [0.4, 0.6, 0], [0, 0, 1]], [[0, 0, 1]] * 3])
    rewards = np.array([[[3, -2, 0], [3, -2, 0], [0, 0, 0]], [[0, 0, 5], [0, 0, 5], [0, 0, 0]]])
    transitions[:, 2, 2] = not skip_check  # With skip_check, an empty row terminates.
    matrices = [*map(to_matrix, transitions)], [*map(to_matrix, rewards)]
    solver = solver_class(*matrices, 1, skip_check=skip_check)
    solver.run()
    assert_allclose(solver.V, [5, 5, 0], atol=0.005)


def test_equal_gains_are_ordered_by_bias():
    transitions = np.array([[[1, 0, 0], [1, 0, 0], [0, 0, 1]], [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]]])
    rewards = np.array([[0, 0], [0, 0.5], [0, 0]])
    relative_solver, solver = mdp.RelativeValueIteration(transitions, rewards), mdpsolver.model()
    relative_solver.run()
    solver.mdp(rewards=rewards, tranMatWithZeros=transitions.transpose(1, 0, 2))
    solver.solve(criterion="average")
    for values, policy in (relative_solver.V, relative_solver.policy), (solver.getValueVector(), solver.getPolicy()):
        assert_allclose(values, [1, 1, 0], atol=1e-3)
        assert tuple(policy[:2]) == (1, 1)
