import inspect
import pickle

import mdptoolbox.example
import mdptoolbox.mdp as original
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from sparsemdp.compat import ConvergenceWarning
from sparsemdp.compat.mdptoolbox import error, example, mdp, util
from tests.compat.models import compute_optimum, compute_policy_values, make_delayed_reward_chain, make_random_arrays

pytestmark = pytest.mark.filterwarnings("error::sparsemdp.compat.ConvergenceWarning")

DISCOUNTED_SOLVERS = [mdp.ValueIteration, mdp.ValueIterationGS, mdp.PolicyIteration, mdp.PolicyIterationModified]
FOREST_VALUES = [74.6496, 78.1056, 82.1056]


def run_solver(solver):
    assert solver.run() is None
    return solver


def make_random_model(seed, n_states=6):
    transitions, rewards = make_random_arrays(seed, n_states)
    return transitions.transpose(1, 0, 2), rewards


def to_object_array(matrices):
    array = np.empty(len(matrices), object)
    array[:] = list(matrices)
    return array


def seed_numpy(seed):
    np.random.seed(seed)  # noqa: NPY002


@pytest.mark.parametrize("name", mdp.__all__)
def test_signatures_and_attributes_match_pymdptoolbox(name):
    actual, expected = (
        [(parameter.name, parameter.default) for parameter in inspect.signature(solver_class).parameters.values()]
        for solver_class in (getattr(mdp, name), getattr(original, name))
    )
    assert actual == [*expected, ("skip_check", False)]
    if name != "MDP":
        arguments = (*example.small(), 0.9, *[3] * (name == "FiniteHorizon"))
        actual, expected = run_solver(getattr(mdp, name)(*arguments)), run_solver(getattr(original, name)(*arguments))
        for attribute, value in vars(expected).items():
            assert isinstance(getattr(actual, attribute), float if isinstance(value, float) else type(value)), attribute
        assert hasattr(actual, "iter") == hasattr(expected, "iter")
        assert repr(actual) == repr(expected)
        if name != "FiniteHorizon":
            assert (type(actual.V[0]), type(actual.policy[0])) == (float, int)


@pytest.mark.parametrize("n_states", [6, 150])
@pytest.mark.parametrize("solver_class", DISCOUNTED_SOLVERS)
@pytest.mark.slow
def test_run_returns_optimal_values_within_epsilon(solver_class, n_states):
    values, policy = compute_optimum(*make_random_arrays(1, n_states), 0.95)
    options = {} if solver_class is mdp.PolicyIteration else {"epsilon": 1e-7}
    solver = run_solver(solver_class(*make_random_model(1, n_states), 0.95, **options))
    assert_allclose(solver.V, values, rtol=0, atol=1e-7)
    assert solver.policy == tuple(policy)
    assert_allclose(run_solver(solver).V, values, rtol=0, atol=1e-7)
    assert_allclose(run_solver(solver_class(*example.forest(), 0.96)).V, FOREST_VALUES, rtol=0, atol=0.01)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", ["ValueIteration", "PolicyIteration"])
def test_iteration_counts_and_policies_match_pymdptoolbox(name, seed):
    actual, expected = (run_solver(getattr(module, name)(*make_random_model(seed), 0.9)) for module in (mdp, original))
    assert (actual.iter, actual.policy) == (expected.iter, expected.policy)


@pytest.mark.parametrize("to_container", [np.array, tuple, to_object_array, lambda matrices: dict(enumerate(matrices))])
@pytest.mark.parametrize("to_matrix", [np.array, sp.csr_matrix, sp.csr_array, sp.coo_matrix])
def test_constructor_accepts_every_container_and_matrix_type(to_container, to_matrix):
    P, _ = make_random_model(0)
    R = np.random.default_rng(0).normal(size=P.shape)
    expected = run_solver(original.PolicyIteration(P, R, 0.9))
    actual = run_solver(
        mdp.PolicyIteration(to_container([*map(to_matrix, P)]), to_container([*map(to_matrix, R)]), 0.9)
    )
    assert_allclose(actual.R, expected.R)
    assert_allclose(actual.V, expected.V)


def test_constructor_accepts_state_rewards_and_sparse_pair_rewards():
    P = np.array([[[1, 0], [0.5, 0.5]], [[0, 1], [1, 0]]])
    for R in [1, 5], np.array([1, 5]), sp.csr_matrix([[1, 1], [5, 5]]):
        solver = run_solver(mdp.PolicyIteration(P, R, 0.5))
        assert_allclose(solver.V, [26 / 5, 42 / 5])
        assert_array_equal(solver.R, [[1, 5], [1, 5]])


@pytest.mark.parametrize("solver_class", DISCOUNTED_SOLVERS)
def test_run_solves_models_on_which_pymdptoolbox_fails(solver_class):
    P, R = example.forest()
    assert_allclose(run_solver(solver_class(P, np.ones((3, 2)), 0.9)).V, 10, atol=0.01)
    assert_allclose(run_solver(solver_class(np.full((1, 2, 2), 0.5), [1, 3], 0.9)).V, [19, 21], atol=0.01)
    R[0, 1] = -np.inf
    assert_allclose(run_solver(solver_class(P * (1 + 1e-14), R, 0.96)).V, FOREST_VALUES, atol=0.01)


@pytest.mark.parametrize("solver_class", DISCOUNTED_SOLVERS)
def test_default_max_iter_is_not_enforced(solver_class):
    transitions, rewards = make_delayed_reward_chain(40)
    solver = run_solver(pickle.loads(pickle.dumps(solver_class(transitions.transpose(1, 0, 2), rewards, 0.999))))
    assert solver.V[0] == pytest.approx(1000 * 0.999**39, abs=0.01)


@pytest.mark.parametrize("solver_class", DISCOUNTED_SOLVERS)
def test_discount_one_gives_total_reward(solver_class):
    solver = run_solver(solver_class(np.array([[[0.999, 0.001], [0, 1]]]), [-1, 0], 1))
    assert_allclose(solver.V, [-1000, 0], atol=0.01)
    divergent = run_solver(solver_class(*example.small(), 1))
    assert (divergent.V, divergent.policy) == ((np.inf, np.inf), (1, 0))


def test_explicit_max_iter_returns_iterate_and_warns():
    P, R = example.forest()
    with pytest.warns(ConvergenceWarning, match="max_iter=2") as caught:
        solver = run_solver(mdp.ValueIteration(P, R, 0.96, max_iter=2))
    assert caught[0].filename == __file__
    assert solver.iter == 2
    assert_allclose(solver.V, run_solver(original.FiniteHorizon(P, R, 0.96, 2)).V[:, 0])
    solver = mdp.ValueIterationGS(P, R, 0.5, initial_value=[0, 0, 10])
    solver.max_iter = 1
    with pytest.warns(ConvergenceWarning):
        assert_allclose(run_solver(solver).V, [0, 4.5, 8.5])


def test_one_step_of_policy_iteration_evaluates_policy0():
    with pytest.warns(ConvergenceWarning):
        solver = run_solver(mdp.PolicyIteration(*make_random_model(0), 0.9, policy0=[2] * 6, max_iter=1))
    assert solver.policy == (2,) * 6
    assert_allclose(solver.V, compute_policy_values(*make_random_arrays(0), [2] * 6, 0.9))
    more_actions_than_states = mdp.PolicyIteration(np.ones((3, 1, 1)), [[3, 1, 2]], 0.5, policy0=[2])
    assert run_solver(more_actions_than_states).policy == (0,)


def test_unattainable_epsilon_warns():
    with pytest.warns(ConvergenceWarning, match="rounding") as caught:
        assert_allclose(run_solver(mdp.ValueIteration(*example.forest(), 0.96, epsilon=1e-20)).V, FOREST_VALUES)
    assert ".solution" not in str(caught[0].message)


@pytest.mark.parametrize("solver_class", [mdp.ValueIteration, mdp.ValueIterationGS])
def test_value_iteration_starts_from_initial_value(solver_class):
    assert run_solver(solver_class(*example.forest(), 0.96, initial_value=np.array(FOREST_VALUES))).iter == 1
    assert_allclose(
        run_solver(solver_class(*example.forest(), 0.96, initial_value=[1, 0, 0])).V, FOREST_VALUES, atol=0.01
    )


def test_replaced_attributes_take_effect():
    solver = mdp.PolicyIteration(*example.forest(), 0.5)
    solver.discount, solver.R = 0.96, tuple(2 * rewards for rewards in solver.R)
    assert_allclose(run_solver(solver).V, 2 * np.array(FOREST_VALUES))


def test_finite_horizon_matches_pymdptoolbox():
    arguments = (*make_random_model(0), 0.9, 7, np.arange(6))
    actual, expected = run_solver(mdp.FiniteHorizon(*arguments)), run_solver(original.FiniteHorizon(*arguments))
    assert_allclose(actual.V, expected.V)
    assert_array_equal(actual.policy, expected.policy, strict=True)


@pytest.mark.parametrize("seed", range(3))
def test_relative_value_iteration_matches_pymdptoolbox(seed):
    actual, expected = (
        run_solver(module.RelativeValueIteration(*make_random_model(seed), 1e-9)) for module in (mdp, original)
    )
    assert actual.policy == expected.policy
    assert_allclose(
        [actual.average_reward, actual.gain, *actual.V], [expected.average_reward, expected.gain, *expected.V], 1e-6
    )


def test_relative_value_iteration_handles_periodic_and_multichain_models():
    assert run_solver(mdp.RelativeValueIteration(np.array([[[0, 1], [1, 0]]]), [1, 0])).average_reward == pytest.approx(
        0.5
    )
    with pytest.warns(UserWarning, match="from 1 to 3"):
        assert run_solver(mdp.RelativeValueIteration(np.eye(2)[None], [1, 3])).average_reward == pytest.approx(1)


def test_relative_value_iteration_breaks_ties_by_lowest_action():
    P = np.array([[[0, 1], [0, 1]], [[1, 0], [0, 1]]])
    assert run_solver(mdp.RelativeValueIteration(P, np.zeros((2, 2)))).policy == (0, 0)


@pytest.mark.parametrize("seed", range(5))
def test_q_learning_finds_optimal_forest_policy(seed):
    seed_numpy(seed)
    learner = run_solver(mdp.QLearning(*example.forest(), 0.96))
    assert learner.policy == (0, 0, 0)
    assert_allclose(learner.V, FOREST_VALUES, rtol=0.05)
    assert len(learner.mean_discrepancy) == 100
    seed_numpy(seed)
    assert_array_equal(run_solver(mdp.QLearning(*example.forest(), 0.96)).Q, learner.Q)


def test_q_learning_converges_to_optimal_q_values():
    transitions, rewards = make_random_arrays(0)
    rewards[0, 0] = -np.inf
    seed_numpy(0)
    learner = run_solver(mdp.QLearning(transitions.transpose(1, 0, 2), rewards, 0.8, n_iter=10**6))
    assert_allclose(learner.Q, rewards + 0.8 * transitions @ compute_optimum(transitions, rewards, 0.8)[0], atol=0.05)


@pytest.mark.parametrize("is_per_transition", [False, True])
def test_skip_check_treats_row_deficit_as_termination(is_per_transition):
    P, R = make_random_model(0)
    P, R = P * np.linspace(0, 1, 6)[:, None], P if is_per_transition else R
    with pytest.raises(error.StochasticError):
        mdp.PolicyIteration(P, R, 0.9)
    table = (P * R).sum(axis=2).T if is_per_transition else R
    values, policy = compute_optimum(P.transpose(1, 0, 2), table, 0.9)
    for solver_class in DISCOUNTED_SOLVERS:
        assert_allclose(run_solver(solver_class(P, R, 0.9, skip_check=True)).V, values, atol=0.01)
    assert run_solver(mdp.PolicyIteration(P, R, 0.9, policy0=[0] * 6, skip_check=True)).policy == tuple(policy)
    assert_allclose(run_solver(mdp.FiniteHorizon(P, R, 0.9, 300, skip_check=True)).V[:, 0], values, atol=1e-9)
    assert_allclose(run_solver(mdp.QLearning(P, R, 0.9, 10**6, skip_check=True)).V, values, atol=0.1)
    with pytest.raises(error.StochasticError):
        mdp.PolicyIteration(2 * P, R, 0.9, skip_check=True)


@pytest.mark.parametrize(
    ("P", "R", "error_type", "message"),
    [
        ([[[0.9, 0.9], [0, 1]]], [0, 0], error.StochasticError, "state 0, action 0 sum to 1.8"),
        ([[[0, 1], [-0.5, 1.5]]], [0, 0], error.NonNegativeError, "state 1, action 0"),
        ([[[0, 1]]], [0], error.SquareError, "shape"),
        ([[0, 1], [1, 0]], [0, 0], error.InvalidError, "shape"),
        ([[[0, 1], [1, 0]]], [0, 0, 0], error.InvalidError, "rewards"),
        ([[[0, 1], [1, 0]]], [0, np.nan], error.InvalidError, "state 1, action 0 is nan"),
    ],
)
def test_invalid_model_raises_pymdptoolbox_error_type(P, R, error_type, message):
    for function in util.check, mdp.RelativeValueIteration:
        with pytest.raises(error_type, match=message) as caught:
            function(np.array(P), np.array(R))
        assert pickle.loads(pickle.dumps(caught.value)).message == str(caught.value)


@pytest.mark.parametrize(
    ("solver_class", "options", "error_type"),
    [
        (mdp.ValueIteration, {"discount": 0}, AssertionError),
        (mdp.ValueIteration, {"epsilon": 0}, AssertionError),
        (mdp.ValueIteration, {"max_iter": 0}, AssertionError),
        (mdp.ValueIteration, {"initial_value": [1]}, AssertionError),
        (mdp.ValueIterationGS, {"initial_value": [1]}, ValueError),
        (mdp.PolicyIteration, {"policy0": [0, 0]}, AssertionError),
        (mdp.PolicyIteration, {"policy0": [0, 0, 2]}, AssertionError),
        (mdp.PolicyIteration, {"eval_type": 2}, ValueError),
        (mdp.FiniteHorizon, {"N": 0}, AssertionError),
        (mdp.QLearning, {"n_iter": 10}, AssertionError),
    ],
)
def test_constructor_names_invalid_option(solver_class, options, error_type):
    with pytest.raises(error_type, match=next(iter(options))):
        solver_class(*example.forest(), **{"discount": 0.9, **options})


def test_util_predicates_accept_dense_and_sparse_matrices():
    assert util.isSquare(sp.eye(3))
    assert not util.isSquare([[1, 0]])
    assert util.isStochastic(sp.eye(10**6))
    assert not util.isStochastic([[0.5]])
    assert util.isNonNegative(np.eye(2))
    assert not util.isNonNegative(-sp.eye(2))
    assert util.getSpan(np.array([1, 4, 2])) == 3


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("mask", [None, np.eye(5, k=1), np.ones((3, 5, 5))])
def test_examples_match_pymdptoolbox(is_sparse, mask):
    def generate_matrices(module):
        seed_numpy(0)
        random_matrices = module.rand(5, 3, is_sparse, None if mask is None else mask.copy())
        parts = [*random_matrices, *module.forest(5, 3, 1, 0.2, is_sparse), *module.small()]
        return [row for part in parts for row in part]

    for actual, expected in zip(generate_matrices(example), generate_matrices(mdptoolbox.example), strict=True):
        assert type(actual) is type(expected)
        assert_array_equal(*(row.toarray() if sp.issparse(row) else row for row in (actual, expected)))


def test_verbose_prints_each_iteration(capsys):
    solver = mdp.ValueIteration(*example.forest(), 0.96)
    solver.setVerbose()
    assert run_solver(solver).iter + 1 == len(capsys.readouterr().out.splitlines())


def test_subclass_can_call_bellman_operator():
    class OneStep(mdp.MDP):
        def run(self):
            self._startRun()
            self.policy, self.V = self._bellmanOperator(np.ones(self.S))
            self._endRun()

    assert_allclose(run_solver(OneStep(*example.forest(), 0.5, None, None)).V, [0.5, 1.5, 4.5])


@pytest.mark.parametrize("max_iter", [1, 2, 5, 1000])
@pytest.mark.parametrize("name", ["ValueIteration", "ValueIterationGS"])
@pytest.mark.parametrize(
    "model",
    [
        example.forest(),
        example.small(),
        *map(make_random_model, range(4)),
        (np.array([[[0.0, 1], [1, 0]]]), np.array([[1.0], [-1]])),
        (np.eye(2)[None], np.array([[1.0], [-1]])),
    ],
)
def test_undiscounted_max_iter_gives_pymdptoolbox_iterate(model, name, max_iter):
    with pytest.warns(ConvergenceWarning, match=f"max_iter={max_iter}"):
        actual = run_solver(getattr(mdp, name)(*model, 1, max_iter=max_iter))
    expected = run_solver(getattr(original, name)(*model, 1, max_iter=max_iter))
    assert (actual.iter, actual.policy) == (expected.iter, expected.policy)
    assert_allclose(actual.V, expected.V, atol=1e-12)


def test_undiscounted_max_iter_on_terminating_model():
    transitions, rewards = np.array([[[0, 1, 0], [0, 0, 1], [0, 0, 1]]]), [1, 2, 0]
    with pytest.warns(ConvergenceWarning):
        assert run_solver(mdp.ValueIteration(transitions, rewards, 1, max_iter=1, initial_value=[0, 0, 7])).V == (
            1,
            9,
            7,
        )
    assert_allclose(run_solver(mdp.ValueIteration(transitions, rewards, 1, max_iter=100)).V, [3, 2, 0], atol=0.005)
