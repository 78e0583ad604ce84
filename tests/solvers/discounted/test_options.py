import dataclasses
import pickle

import numpy as np
import pytest

import sparsemdp as sm
from tests import exact
from tests.models import build_model, build_two_state_model, create_two_state_arrays, draw_pairs
from tests.solvers.discounted.trials import EVALUATION_METHODS, METHODS

EXPECTED_VALUES = exact.compute_optimal_values(build_two_state_model(), 0.99)


@pytest.fixture(scope="module")
def path_model():
    """A path with a large reward at the end and small rewards on self-loops, so each method takes many iterations."""
    return build_model(*([(0.001, {state: 1}), (0, {state + 1: 1})] for state in range(11)), [(1, {11: 1})])


def solve_expecting_error(mdp, **options):
    """Return the ConvergenceError of a solve, after checking the error bound of its solution."""
    with pytest.raises(sm.ConvergenceError) as exception_info:
        sm.solve(mdp, discount=0.99, **options)
    solution = exception_info.value.solution
    assert exact.compute_max_error(solution.values, exact.compute_optimal_values(mdp, 0.99)) <= solution.error_bound
    assert (
        exact.compute_max_error(solution.values, exact.compute_policy_values(mdp, solution.policy, 0.99))
        <= solution.error_bound
    )
    return exception_info.value


@pytest.mark.parametrize("method", METHODS)
def test_solution_records_problem_and_history(method):
    mdp = build_two_state_model()
    solution = sm.solve(mdp, discount=0.99, method=method)
    assert (solution.method, solution.mdp, solution.discount, solution.minimize) == (method, mdp, 0.99, False)
    assert (len(solution.history), solution.history[-1]) == (solution.iterations, solution.error_bound)
    assert (solution.values.dtype, solution.policy.dtype.kind, type(solution.error_bound)) == (np.float64, "i", float)
    assert solution.q == pytest.approx(sm.q_values(mdp, solution.values, discount=0.99))
    assert solution.optimal_actions.tolist() == [False, True, True, False]


def test_solution_is_frozen_picklable_and_has_short_repr():
    solution = sm.solve(sm.MDP.from_pairs(*draw_pairs(np.random.default_rng(0), 500, 2, 3)), discount=0.9)
    with pytest.raises(dataclasses.FrozenInstanceError):
        solution.error_bound = 0
    unpickled = pickle.loads(pickle.dumps(solution))
    assert (repr(unpickled), unpickled.q.tolist()) == (repr(solution), solution.q.tolist())
    assert len(repr(solution)) < 400


@pytest.mark.parametrize("method", METHODS[1:-1])
def test_max_iterations_raises_with_best_solution(path_model, method):
    error = solve_expecting_error(path_model, method=method, max_iterations=3)
    assert "max_iterations=3" in str(error)
    assert (error.solution.iterations, error.solution.error_bound) == (3, error.solution.history.min())


@pytest.mark.parametrize("method", METHODS)
def test_sufficient_limits_do_not_change_solution(path_model, method):
    unlimited_solution = sm.solve(path_model, discount=0.99, method=method)
    limited_solution = sm.solve(
        path_model, discount=0.99, method=method, max_iterations=unlimited_solution.iterations, time_limit=1000
    )
    assert limited_solution.values.tolist() == unlimited_solution.values.tolist()


@pytest.mark.parametrize("method", METHODS)
def test_zero_time_limit_raises_with_valid_bound(path_model, method):
    assert "time_limit=0" in str(solve_expecting_error(path_model, method=method, time_limit=0, tol=1e-300))


@pytest.mark.parametrize("method", METHODS)
def test_callback_receives_every_error_bound(path_model, method):
    calls = []
    solution = sm.solve(path_model, discount=0.99, method=method, callback=lambda *call: calls.append(call))
    iterations, bounds, seconds = map(list, zip(*calls, strict=True))
    assert (iterations, bounds) == (list(range(1, solution.iterations + 1)), solution.history.tolist())
    assert seconds == sorted(seconds)


def test_callback_can_stop_solve(path_model):
    error = solve_expecting_error(path_model, method="value_iteration", callback=lambda iteration, *_: iteration == 4)
    assert "callback" in str(error)
    assert error.solution.iterations == 4


def test_callback_exception_propagates():
    with pytest.raises(ZeroDivisionError):
        sm.solve(build_two_state_model(), discount=0.9, callback=lambda *_: 1 / 0)


@pytest.mark.parametrize("method", METHODS)
def test_unattainable_tolerance_raises_with_accurate_solution(method):
    error = solve_expecting_error(build_two_state_model(), method=method, tol=1e-30)
    assert "rounding" in str(error)
    assert error.solution.error_bound < 3e-13


def test_convergence_error_is_picklable():
    error = solve_expecting_error(build_two_state_model(), method="value_iteration", max_iterations=1)
    unpickled = pickle.loads(pickle.dumps(error))
    assert (str(unpickled), unpickled.solution.values.tolist()) == (str(error), error.solution.values.tolist())


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("parameter", ["initial", "initial_policy"])
def test_optimal_warm_start_takes_one_iteration(path_model, method, minimize, parameter):
    solution = sm.solve(path_model, discount=0.99, minimize=minimize, tol=1e-12)
    initial_array = (solution.values if parameter == "initial" else solution.policy).copy()
    initial_array.flags.writeable = False
    warm_solution = sm.solve(path_model, discount=0.99, minimize=minimize, method=method, **{parameter: initial_array})
    assert warm_solution.iterations == 1
    assert warm_solution.values == pytest.approx(solution.values, abs=warm_solution.error_bound + solution.error_bound)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "initial_options", [{"initial": [1e200, -1e200]}, {"initial": [1e308, -1e308]}, {"initial_policy": [1, 1]}], ids=str
)
def test_extreme_warm_start_does_not_change_solution(method, initial_options):
    mdp = sm.MDP(create_two_state_arrays()[0], [[1, 2], [3, np.finfo(float).min]])
    solution = sm.solve(mdp, discount=0.99, method=method, **initial_options)
    assert exact.compute_max_error(solution.values, EXPECTED_VALUES) <= solution.error_bound <= 1e-6


@pytest.mark.parametrize("method", METHODS)
def test_solve_returns_exact_zeros_from_nonzero_initial_values(method):
    solution = sm.solve(
        sm.MDP(create_two_state_arrays()[0], [[0, -1], [-1, 0]]), discount=0.99, method=method, initial=[1, 5]
    )
    assert (solution.values.tolist(), solution.policy.tolist()) == ([0, 0], [0, 1])


@pytest.mark.parametrize("method", METHODS)
def test_solve_returns_exact_zeros_in_zero_reward_end_components(method):
    mdp = build_model([(1, {0: 0.9, 1: 0.1})], [(0, {2: 1}), (-1, {1: 1})], [(0, {1: 0.3, 2: 0.7})], [(0, {3: 1})])
    assert sm.solve(mdp, discount=0.9, method=method).values[1:].tolist() == [0, 0, 0]


@pytest.mark.parametrize("method", EVALUATION_METHODS)
@pytest.mark.parametrize("policy", [[0, 0], [[0.5, 0.5], [1, 0]]])
def test_evaluate_returns_exact_zero_for_absorbing_state(method, policy):
    mdp = build_model([(1, {0: 0.9, 1: 0.1}), (3, {0: 1})], [(0, {1: 1}), (5, {0: 1})])
    assert sm.evaluate(mdp, policy, discount=0.9, method=method).values[1] == 0


@pytest.mark.parametrize(("n_states", "method"), [(64, "direct"), (1000, "iterative"), (2000, "iterative")])
def test_evaluate_reports_selected_method(n_states, method):
    mdp = sm.MDP.from_pairs(*draw_pairs(np.random.default_rng(0), n_states, 1, 2))
    assert sm.evaluate(mdp, np.zeros(n_states), discount=0.9).method == method


@pytest.mark.parametrize("policy", [np.array([1, 0]), np.array([[0.5, 0.5], [1, 0]])])
def test_evaluate_copies_policy(policy):
    stored_policy = sm.evaluate(build_two_state_model(), policy, discount=0.9).policy
    np.testing.assert_array_equal(stored_policy, policy)
    assert not np.shares_memory(stored_policy, policy)


def test_progress_writes_to_stderr(capsys):
    sm.solve(build_two_state_model(), discount=0.9, progress=True)
    output = capsys.readouterr()
    assert (output.out, "solving" in output.err) == ("", True)


@pytest.mark.parametrize("discount", [np.float32(0.5), np.array(0.5), exact.Fraction(1, 2)])
def test_solve_accepts_any_real_discount_type(discount):
    assert (
        sm.solve(build_two_state_model(), discount=discount).values.tolist()
        == sm.solve(build_two_state_model(), discount=0.5).values.tolist()
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("discount", value) for value in (-0.1, 1.1, np.nan, "0.9", None, [0.9], np.array([0.9]))),
        *(("tol", value) for value in (0, -1, np.nan, "1e-6")),
        *(("method", value) for value in ("vi", None, ["auto"])),
        *(("threads", value) for value in (0, -1, 1.5)),
        *(("time_limit", value) for value in (-1, np.nan, "1")),
        *(("initial", value) for value in ([1], [1, np.nan], [1, np.inf])),
        ("initial_policy", [0, 2]),
        ("max_iterations", 0),
        ("callback", 3),
    ],
)
def test_solve_names_invalid_option(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        sm.solve(build_two_state_model(), **{"discount": 0.9, name: value})
