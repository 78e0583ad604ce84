"""A row's missing probability is rounding error or termination, depending on the dtype."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sparsemdp.compat import mdpsolver
from sparsemdp.compat.mdptoolbox import error, mdp, util
from sparsemdp.compat.quantecon import DiscreteDP, backward_induction
from tests.compat.models import compute_optimum, make_random_arrays

pytestmark = pytest.mark.filterwarnings("error::sparsemdp.compat.ConvergenceWarning")

REWARDS = np.array([[0, 1], [2, 3], [4, 5]])
UNIFORM_VALUES = [28, 30, 32]  # For REWARDS, uniform transitions and discount 0.9.
with_low_precision = pytest.mark.parametrize("dtype", [np.float16, np.float32])


@pytest.mark.parametrize("to_matrix", [list, np.array, sp.csr_array])
@pytest.mark.parametrize("probability", [1e-3, 1e-5, 1e-6, 1e-7, 1e-10, 1e-13])
@pytest.mark.parametrize("solver_class", [mdp.PolicyIteration, mdp.PolicyIterationModified])
def test_small_termination_probability_gives_finite_value(solver_class, probability, to_matrix):
    reward = 1e5 * probability
    solver = solver_class([to_matrix([[1 - probability]])], [[reward]], 1, skip_check=True)
    solver.run()
    assert solver.V[0] == pytest.approx(reward / (1 - (1 - probability)), abs=0.01)


@pytest.mark.parametrize("solver_class", [mdp.ValueIteration, mdp.ValueIterationGS])
def test_value_iteration_keeps_small_termination_probability(solver_class):
    solver = solver_class([[[1 - 1e-5]]], [[1.0]], 1, skip_check=True)
    solver.run()
    assert solver.V[0] == pytest.approx(1e5, abs=0.01)


def test_finite_horizon_keeps_small_termination_probability():
    solver = mdp.FiniteHorizon([[[1 - 1e-7]]], [[0]], 1, 100, [1], skip_check=True)
    solver.run()
    assert solver.V[0, 0] == pytest.approx((1 - 1e-7) ** 100, abs=1e-12)


@pytest.mark.parametrize(("dtype", "probability"), [(np.float16, 2.0**-8), (np.float32, 2.0**-19)])
def test_low_precision_termination_probability(dtype, probability):
    solver = mdp.PolicyIteration(np.full((1, 2, 2), (1 - probability) / 2, dtype), [1, 1], 1, skip_check=True)
    solver.run()
    assert_allclose(solver.V, 1 / probability)


def test_termination_without_skip_check_raises_instead_of_giving_infinity():
    with pytest.raises(error.StochasticError, match=r"state 0, action 0 .* skip_check=True"):
        mdp.PolicyIteration([[[1 - 1e-7]]], [[1]], 1).run()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.integers(2, 300), st.sampled_from([np.float16, np.float32, np.float64]), st.booleans())
def test_rounding_error_is_never_termination(seed, n_states, dtype, normalize_in_dtype):
    weights = (np.random.default_rng(seed).random((1, n_states, n_states)) + 0.01) ** 4
    weights = weights.astype(dtype) if normalize_in_dtype else weights
    transitions = (weights / weights.sum(axis=2, keepdims=True)).astype(dtype)
    assert util.isStochastic(transitions[0])
    solver = mdp.PolicyIteration(transitions, np.ones(n_states), 1, skip_check=True)
    solver.run()
    assert np.isposinf(solver.V).all()


@with_low_precision
@pytest.mark.parametrize("skip_check", [False, True])
def test_mdptoolbox_rescales_low_precision_rows(dtype, skip_check):
    transitions = np.full((2, 3, 3), 1 / 3, dtype)
    util.check(transitions, REWARDS)
    average = mdp.RelativeValueIteration(transitions, REWARDS, 1e-9, skip_check=skip_check)
    discounted = mdp.PolicyIteration(list(transitions), REWARDS, 0.9, skip_check=skip_check)
    average.run()
    discounted.run()
    assert average.average_reward == pytest.approx(3)
    assert_allclose(discounted.V, UNIFORM_VALUES)


@pytest.mark.parametrize("row_sum", [1 - 1e-6, 0.999, 0.5])
def test_relative_value_iteration_reaches_fixed_point_on_substochastic_rows(row_sum):
    transitions, rewards = make_random_arrays(0)
    transitions *= row_sum
    solver = mdp.RelativeValueIteration(transitions.transpose(1, 0, 2), rewards, 1e-10, skip_check=True)
    solver.run()
    q_values = rewards + transitions @ solver.V
    assert_allclose(q_values.max(axis=1) - solver.V[-1], solver.V, rtol=0, atol=1e-9)  # pymdptoolbox's update.
    assert solver.average_reward == pytest.approx(solver.V[-1], abs=1e-9)
    assert solver.policy == tuple(q_values.argmax(axis=1))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("probability", [9e-6, 5e-7, 1e-9])
@pytest.mark.parametrize("method", ["pi", "mpi"])
def test_quantecon_keeps_small_termination_probability(method, probability, sparse):
    transitions, rewards = make_random_arrays(0)
    transitions *= 1 - probability
    problem = DiscreteDP(rewards, transitions, 0.9999)
    problem = problem.to_sa_pair_form() if sparse else problem
    result, (expected, _) = problem.solve(method, epsilon=1e-6), compute_optimum(transitions, rewards, 0.9999)
    assert_allclose(result.v, expected, rtol=0, atol=1e-6)
    assert_allclose(problem.evaluate_policy(result.sigma), expected, rtol=0, atol=1e-6)
    assert_allclose(backward_induction(problem, 50, expected)[0][0], expected, rtol=0, atol=1e-8)


@with_low_precision
@pytest.mark.parametrize("method", ["pi", "mpi", "vi", "lp"])
def test_quantecon_rescales_low_precision_rows(dtype, method):
    result = DiscreteDP(REWARDS, np.full((3, 2, 3), 1 / 3, dtype), 0.9).solve(method, epsilon=1e-8)
    assert_allclose(result.v, UNIFORM_VALUES)


@with_low_precision
def test_mdpsolver_rescales_low_precision_rows(dtype, tmp_path):
    transitions = np.full((3, 2, 3), 1 / 3, dtype)
    table = np.array([(*index, probability) for index, probability in np.ndenumerate(transitions)], dtype)
    np.save(tmp_path / "transitions.npy", table)
    for inputs in (
        {"tranMatWithZeros": transitions},
        {"tranMatWithZeros": list(transitions)},
        {"tranMatProbs": transitions, "tranMatColumns": np.indices(transitions.shape)[2]},
        {"tranMatElementwise": table},
        {"tranMatFromFile": tmp_path / "transitions.npy"},
    ):
        solver = mdpsolver.model()
        solver.mdp(0.9, REWARDS, **inputs)
        solver.solve(tolerance=1e-8)
        assert solver.checkModel() == []
        assert_allclose(solver.getValueVector(), UNIFORM_VALUES)
