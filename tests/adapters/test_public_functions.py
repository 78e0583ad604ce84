"""Every public function gives the same result on a factored model as on its independent enumeration."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sparsemdp as sm
from sparsemdp.model.factored import explicit_forms
from sparsemdp.model.factored.grids import ProductSpace
from sparsemdp.runtime.tuning import use_tuning
from tests.adapters.conftest import MATRIX_FREE
from tests.factored_models import build_reference_mdp, generate_arguments

pytestmark = pytest.mark.usefixtures("representation")


@pytest.fixture(params=range(12))
def models(request):
    arguments = generate_arguments(request.param)
    return sm.FactoredMDP(**arguments), build_reference_mdp(arguments)


def draw_policies(reference):
    """Return a deterministic and a stochastic policy."""
    weights = np.nan_to_num(reference.to_table(np.random.default_rng(0).random(reference.n_pairs) + 0.1))
    return weights.argmax(axis=1), weights / weights.sum(axis=1, keepdims=True)


def assert_same_solution(actual, expected, mdp):
    assert actual.mdp is mdp
    assert isinstance(actual, type(expected))
    tolerance = actual.error_bound + expected.error_bound + 1e-11
    assert_allclose(actual.state_values, expected.state_values, rtol=0, atol=tolerance)
    restored = pickle.loads(pickle.dumps(actual))
    assert isinstance(restored.mdp, sm.FactoredMDP)
    assert restored.to_frame().equals(actual.to_frame())
    for name in "q", "lower", "upper":
        # The bias, and with it the relative Q-values, can differ between policies of equal gain.
        if hasattr(expected, name) and (not hasattr(expected, "gain") or (actual.policy == expected.policy).all()):
            assert_allclose(getattr(restored, name), getattr(expected, name), atol=1e-5)


@pytest.mark.parametrize("minimize", [False, True])
def test_solvers_match_the_enumeration(models, minimize):
    mdp, reference = models
    goal = np.arange(mdp.n_states) == 0
    for call in (
        lambda model: sm.solve(model, discount=0.9, minimize=minimize),
        lambda model: sm.solve(model, discount=0.9, minimize=minimize, method="gauss_seidel", initial=goal * 1.0),
        lambda model: sm.solve(model, discount=0.9, minimize=minimize, initial_policy=draw_policies(reference)[0]),
        lambda model: sm.solve_average(model, minimize=minimize),
        lambda model: sm.solve_average(model, minimize=minimize, initial=sm.solve_average(model)),
        lambda model: sm.solve_horizon(model, 4, discount=0.9, terminal=goal * 3.0, minimize=minimize),
        lambda model: sm.solve_reachability(model, goal, minimize=minimize),
        lambda model: sm.solve_reachability(model, goal, steps=3, minimize=minimize),
    ):
        assert_same_solution(call(mdp), call(reference), mdp)


def test_evaluations_match_the_enumeration(models):
    mdp, reference = models
    for policy in draw_policies(reference):
        for function, options in (
            (sm.evaluate, {"discount": 0.9}),
            (sm.evaluate, {"discount": 0.9, "method": "direct"}),
            (sm.evaluate_horizon, {"steps": 3}),
            (sm.evaluate_average, {}),
        ):
            actual, expected = function(mdp, policy, **options), function(reference, policy, **options)
            assert_same_solution(actual, expected, mdp)
            assert_array_equal(actual.policy, expected.policy)
            assert actual.action(mdp.to_sparse().state_labels.item(0)) is not None
        assert_allclose(actual.bias, expected.bias, atol=1e-8)


def test_operators_match_the_enumeration(models):
    mdp, reference = models
    values = np.random.default_rng(1).normal(size=mdp.n_states)
    q = sm.q_values(reference, values, discount=0.9)
    assert_allclose(sm.q_values(mdp, values.reshape(mdp.state_shape), discount=0.9), q, atol=1e-12)
    for policy in None, *draw_policies(reference):
        for minimize in False, True:
            for function, operand, options in (
                (sm.bellman, values, {"discount": 0.9}),
                (sm.bellman_q, q, {"discount": 0.9}),
                (sm.state_values, q, {}),
            ):
                actual, expected = (function(model, operand, policy, minimize=minimize, **options) for model in models)
                assert_allclose(actual, expected, atol=1e-12)
        actual, expected = values.copy(), values.copy()
        sm.sweep(mdp, actual, policy, discount=0.9)
        sm.sweep(reference, expected, policy, discount=0.9)
        assert_allclose(actual, expected, atol=1e-12)
    greedy_values = sm.bellman(reference, values, sm.greedy(mdp, values, discount=0.9), discount=0.9)
    assert_allclose(greedy_values, sm.bellman(reference, values, discount=0.9), atol=1e-12)


def test_policy_analyses_match_the_enumeration(models):
    mdp, reference = models
    start = np.eye(mdp.n_states)[0]
    for policy in draw_policies(reference):
        (matrix, rewards), (expected_matrix, expected_rewards) = (sm.policy_matrices(model, policy) for model in models)
        assert_allclose(matrix.toarray(), expected_matrix.toarray(), atol=1e-14)
        assert_allclose(rewards, expected_rewards, atol=1e-12)
        assert_allclose(sm.occupancy(mdp, policy, start), sm.occupancy(reference, policy, start), atol=1e-9)
        episodes = sm.simulate(mdp, policy, start, steps=5, episodes=2000)
        expected_mean = sm.evaluate_horizon(reference, policy, 5).values[0, 0]
        assert episodes.mdp is mdp
        assert abs(episodes.mean - expected_mean) <= 4 * episodes.standard_error + 1e-9


def test_functions_labels_and_masks_select_the_same_states(inventory):
    sparse = inventory.to_sparse()
    expected = sm.solve_to_goal(sparse, lambda state: state[0] == 6)
    mask = np.indices(inventory.state_shape)[0] == 6
    for goal in lambda stock: stock == 6, [(6, arriving) for arriving in range(4)], mask, mask.ravel():
        assert_same_solution(sm.solve_to_goal(inventory, goal), expected, inventory)
    actual = sm.solve_reachability(inventory, (6, 0), avoid=lambda stock, arriving: stock + arriving == 0)
    expected = sm.solve_reachability(sparse, (6, 0), avoid=(0, 0))
    assert_same_solution(actual, expected, inventory)
    assert_array_equal(actual.optimal_actions, expected.optimal_actions)


def test_optimal_actions_match_the_sparse_form(inventory):
    for call in sm.solve_average, lambda model: sm.solve(model, discount=0.9):
        assert_array_equal(call(inventory).optimal_actions, call(inventory.to_sparse()).optimal_actions)


def test_policy_and_terminal_values_may_be_functions(inventory):
    labels = inventory.to_sparse().state_labels
    table = {(stock, arriving): min(max(5 - stock - arriving, 0), 3) for stock, arriving in labels}
    expected = sm.evaluate_horizon(inventory.to_sparse(), table, 3, terminal=[2 * stock for stock, _ in labels])

    def order_up_to(stock, arriving):
        return np.clip(5 - stock - arriving, 0, 3)

    for policy in order_up_to, table, [order_up_to] * 3:
        actual = sm.evaluate_horizon(inventory, policy, 3, terminal=lambda stock: 2 * stock)
        assert_same_solution(actual, expected, inventory)
    frame = sm.simulate(inventory, order_up_to, (3, 0), steps=200, until=lambda stock: stock == 0).to_frame()
    assert list(frame) == ["episode", "step", "stock", "arriving", "order", "reward", "next_stock", "next_arriving"]
    assert_array_equal(frame.order, order_up_to(frame.stock, frame.arriving))
    assert_array_equal(frame.next_stock == 0, frame.step == len(frame) - 1)


def test_policy_function_returns_one_value_per_action_variable():
    mdp = sm.examples.factored.hendrix(max_orders=(2, 3))
    solution = sm.evaluate(mdp, lambda a_1, b_2: (2 - a_1, b_2), discount=0.5)
    assert solution.action((0, 1, 0, 3)) == (2, 3)
    with pytest.raises(sm.ModelError, match="one value for each of order_a, order_b"):
        sm.evaluate(mdp, lambda a_1: a_1, discount=0.5)


def test_list_of_models_varies_with_the_step(inventory):
    models = [inventory, inventory.with_rewards(lambda stock, order: stock - 2.0 * order)]
    actual, expected = sm.solve_horizon(models, 5), sm.solve_horizon([mdp.to_sparse() for mdp in models], 5)
    assert_same_solution(actual, expected, inventory)
    assert_allclose(actual.to_frame(gap=True).gap, expected.to_frame(gap=True).gap, atol=1e-12)
    with pytest.raises(sm.ModelError, match=r"mdp\[1\] and mdp\[0\] must have the same state and action variables"):
        sm.solve_horizon([inventory, sm.examples.factored.lost_sales()])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda mdp: sm.solve_to_goal(mdp, lambda stok: stok == 0), "goal has the parameter 'stok'.*'stock'"),
        (lambda mdp: sm.solve_to_goal(mdp, (9, 0)), r"no state \(9, 0\).*stock in 0, 1, 2, ..., 6"),
        (lambda mdp: sm.evaluate(mdp, lambda: 3, discount=0.5), r"state \(5, 0\), action 3, which is not available"),
        (lambda mdp: sm.evaluate(mdp, lambda stock: stock, discount=0.5), r"order=4 in state \(4, 0\)"),
        (lambda mdp: sm.evaluate(mdp, [0, 0], discount=0.5), "2 actions, but the model has 28 states"),
        (lambda mdp: sm.solve(mdp, discount=0.5, method="newton"), "method must be one of"),
        (lambda mdp: sm.solve(mdp, discount=0.5, initial=[0]), "initial"),
        (lambda mdp: sm.solve_horizon(mdp), "steps is required"),
        (lambda mdp: sm.solve(mdp, discount=0.5).value((1, 9)), "the values of arriving are 0, 1, 2, 3"),
    ],
)
def test_invalid_argument_is_named(inventory, call, message):
    with pytest.raises(ValueError, match=message):
        call(inventory)


@pytest.mark.parametrize(("function", "options"), [(sm.solve, {"discount": 0.99}), (sm.solve_horizon, {"steps": 9})])
def test_stopped_solve_has_a_factored_solution(inventory, function, options):
    with pytest.raises(sm.ConvergenceError) as error:
        function(inventory, max_iterations=1, **options)
    max_error = np.abs(error.value.solution.values - function(inventory, **options).values).max()
    assert max_error <= error.value.solution.error_bound + 1e-6
    assert error.value.solution.mdp is inventory


def test_large_model_is_neither_expanded_nor_labelled(inventory, monkeypatch):
    monkeypatch.setattr(explicit_forms, "expand_model", lambda *_: pytest.fail("expanded"))
    monkeypatch.setattr(sm.FactoredMDP, "to_sparse", lambda _: pytest.fail("expanded"))
    list_labels = ProductSpace.list_labels
    monkeypatch.setattr(
        ProductSpace,
        "list_labels",
        lambda space: pytest.fail("labelled") if space.kind == "state" else list_labels(space),
    )
    with use_tuning(MATRIX_FREE):
        solution = sm.solve_average(inventory)
        assert list(solution.to_frame(gap=True)) == ["stock", "arriving", "order", "gain", "bias", "gap"]
        rewards = sm.policy_matrices(inventory, solution.policy)[1]
        assert sm.occupancy(inventory, solution) @ rewards == pytest.approx(solution.value((3, 2)))
        assert sm.simulate(inventory, solution, (3, 2), steps=1).actions[0, 0] == solution.action((3, 2))
        assert sm.solve(inventory, discount=0.9).to_frame(gap=True).gap.min() >= -1e-6
        horizon_solution = sm.solve_horizon(inventory, 3)
        assert (horizon_solution.lower < horizon_solution.upper).all()


def test_iteration_count_continues_after_the_switch_to_the_sparse_form():
    mdp = sm.FactoredMDP(
        states={"region": range(2), "level": range(3)},
        actions={"target": range(3)},
        transitions={"region": lambda region: region, "level": lambda target: target},
        rewards=lambda region, level: 10 * region + level,
    )
    iterations = []
    solution = sm.solve_average(mdp, callback=lambda iteration, *_: iterations.append(iteration))
    assert_allclose(solution.gain, [2, 2, 2, 12, 12, 12])
    assert iterations == list(range(1, solution.iterations + 1))
    assert len(solution.history) == solution.iterations


def test_expansion_beyond_the_memory_is_refused_with_its_size():
    mdp = sm.FactoredMDP(
        states={"x": range(1000), "y": range(1000)},
        actions={"u": range(1000), "v": range(1000)},
        transitions={"x": lambda u: u, "y": lambda v: v},
        rewards=lambda x: x,
    )
    with pytest.raises(sm.ModelError, match="1,000,000,000,000 pairs"):
        sm.solve_to_goal(mdp, (0, 0))


def test_expansion_is_cached(inventory):
    assert explicit_forms.get_expansion(inventory) is explicit_forms.get_expansion(inventory)


def test_dispatch_keeps_the_signature_and_loads_no_factored_module(inventory):
    assert next(iter(inspect.signature(sm.solve).parameters)) == "mdp"
    assert sm.solve(mdp=inventory, discount=0.5).mdp is inventory
    script = (
        "import sys, sparsemdp as sm; sm.solve(sm.MDP([[[1]]], [1]), discount=0.5).to_columns(); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, check=True).stdout
    loaded = [name for name in modules.split() if "factored" in name or ".adapters" in name]
    assert loaded == ["sparsemdp.runtime.tuning.factored"]
