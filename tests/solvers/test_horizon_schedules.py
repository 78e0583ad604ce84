"""`evaluate_horizon` and time-varying models against backward induction in rational arithmetic."""

import pickle
from fractions import Fraction

import numpy as np
import pytest

import sparsemdp as sm
from tests.exact import build_policy_chain, compute_exact_rows, compute_max_error, get_exact_rewards
from tests.exact_average import multiply_matrix_vector
from tests.models import build_two_state_model, draw_pairs, draw_policy, draw_tiny_model
from tests.variants import draw_variant


def compute_exact_policy_values(models, policies, discount, terminal):
    values = [list(map(Fraction, terminal))]
    for step in reversed(range(len(policies))):
        rows, rewards = build_policy_chain(models[step % len(models)], policies[step])
        means = multiply_matrix_vector(rows, values[0])
        values.insert(0, [reward + Fraction(discount) * mean for reward, mean in zip(rewards, means, strict=True)])
    return values


def compute_exact_optimal_values(models, steps, discount, terminal, select_best):
    values = [list(map(Fraction, terminal))]
    for step in reversed(range(steps)):
        mdp = models[step % len(models)]
        means = multiply_matrix_vector(compute_exact_rows(mdp), values[0])
        q_values = np.array(get_exact_rewards(mdp)) + Fraction(discount) * np.array(means)
        values.insert(0, [select_best(q_values[mdp.states == state]) for state in range(mdp.n_states)])
    return values


def assert_within_bounds(solution, expected):
    expected = [value for row in expected[: len(solution.values)] for value in row]
    assert compute_max_error(solution.values.ravel(), expected) <= solution.error_bound
    for lower, value, upper in zip(solution.lower.flat, expected, solution.upper.flat, strict=True):
        assert Fraction(lower) <= value <= Fraction(upper)


def draw_models(rng, count):
    models = []
    while len(models) < count:
        if (mdp := draw_tiny_model(rng, extreme=rng.random() < 0.3)).n_states == 3:
            models.append(mdp)
    return models


@pytest.mark.parametrize("stochastic", [False, True])
@pytest.mark.parametrize("is_by_step", [False, True])
@pytest.mark.parametrize("seed", range(30))
def test_policy_values_are_within_their_bounds(seed, is_by_step, stochastic):
    rng = np.random.default_rng(seed)
    mdp = draw_variant(draw_tiny_model(rng, extreme=seed % 3 == 0), rng)
    steps, discount, terminal = int(rng.choice([1, 7, 25])), rng.choice([0, 0.125, 1]), rng.normal(size=mdp.n_states)
    policies = [draw_policy(rng, mdp, stochastic=stochastic) for _ in range(steps)]
    if not is_by_step:
        policies = policies[:1] * steps
    policy = np.array(policies) if is_by_step else policies[0]
    keep = rng.choice(["all", "first"])
    result = sm.evaluate_horizon(mdp, policy, steps, discount=discount, terminal=terminal, keep=keep)
    assert_within_bounds(result, compute_exact_policy_values([mdp], policies, discount, terminal))
    assert result.error_bound <= 1e-11 * (np.abs(mdp.rewards).max() + 10)
    np.testing.assert_array_equal(result.policy, policy if stochastic else policies[: len(result.policy)])


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("seed", range(30))
def test_time_varying_optimum_is_within_its_bounds(seed, minimize):
    rng = np.random.default_rng(seed)
    models, steps = draw_models(rng, rng.integers(1, 5)), int(rng.choice([0, 2, 9]))
    options = {"discount": rng.choice([0.9, 1]), "terminal": rng.normal(size=3)}
    solution = sm.solve_horizon(models, steps, minimize=minimize, **options)
    assert_within_bounds(solution, compute_exact_optimal_values(models, steps, *options.values(), [max, min][minimize]))
    expected = compute_exact_policy_values(models, solution.policy, *options.values())
    assert_within_bounds(solution, expected)
    assert_within_bounds(sm.evaluate_horizon(models, solution, **options), expected)


@pytest.mark.parametrize("keep", ["all", "first"])
@pytest.mark.parametrize("seed", range(10))
def test_stopped_time_varying_solve_has_a_valid_bound_and_policy(seed, keep):
    models = draw_models(np.random.default_rng(seed), 3)
    with pytest.raises(sm.ConvergenceError, match="max_iterations=2") as caught:
        sm.solve_horizon(models, 8, max_iterations=2, keep=keep)
    solution = caught.value.solution
    assert_within_bounds(solution, compute_exact_optimal_values(models, 8, 1, [0] * 3, max))
    for step, actions in enumerate(solution.policy):
        assert not np.isnan(models[step % 3].to_table(models[step % 3].rewards)[range(3), actions]).any()


def test_constant_residual_is_not_extrapolated_across_models():
    idle, paying = (sm.MDP([[[1.0]]], [reward]) for reward in (0, 1))
    assert sm.solve_horizon([paying] + [idle] * 50).values[0, 0] == 1
    assert sm.solve_horizon([paying, idle, idle], 100).values[0, 0] == 34
    assert sm.evaluate_horizon([paying, idle, idle], [0], 100).values[0, 0] == 34


def test_evaluating_an_optimal_policy_of_a_large_model_returns_its_values():
    mdp = sm.MDP.from_pairs(*draw_pairs(np.random.default_rng(0), 2000, 3, 3))
    solution = sm.solve_horizon(mdp, 200)
    for result in sm.evaluate_horizon(mdp, solution), sm.solve_horizon([mdp, mdp], 200):
        assert np.abs(result.values - solution.values).max() <= result.error_bound + solution.error_bound < 1e-8


def test_labelled_policies_lookups_and_tables():
    mdp = sm.MDP(
        [[[0, 1], [1, 0]], [[1, 0], [0, 1]]], [[1, 5], [3, 0]], state_labels=["a", "b"], action_labels=["go", "stay"]
    )
    for policy in [{"a": "go", "b": "go"}, lambda _: "stay"], [["go", "go"], ["stay", "stay"]]:
        result = sm.evaluate_horizon(mdp, policy)
        assert (result.values[0].tolist(), result.action("a", 1)) == ([1, 8], "stay")
    result = pickle.loads(pickle.dumps(sm.evaluate_horizon(mdp, [[0.5, 0.5], [1, 0]], 2)))
    assert (result.value("a", 1), result.action("a", 1)) == (3, {"go": 0.5, "stay": 0.5})
    assert result.to_frame().to_numpy()[2:4].tolist() == [[0, "b", "go", 6, 1], [1, "a", "go", 3, 0.5]]
    assert sm.evaluate_horizon(mdp, result).values.tolist() == result.values.tolist()
    assert "policy=<array of shape (2, 2)>" in repr(result)


def test_invalid_arguments():
    mdp = build_two_state_model()
    with pytest.raises(ValueError, match="empty list"):
        sm.solve_horizon([])
    with pytest.raises(TypeError, match=r"mdp\[1\] must be an MDP, not int"):
        sm.solve_horizon([mdp, 3])
    with pytest.raises(sm.ModelError, match=r"mdp\[1\] has 1 states, but mdp\[0\] has 2"):
        sm.solve_horizon([mdp, sm.MDP([[[1.0]]], [0])])
    with pytest.raises(sm.ModelError, match="different state_labels"):
        sm.solve_horizon([sm.MDP([np.eye(2)], [0, 1], state_labels=list(labels)) for labels in ("ab", "ba")])
    with pytest.raises(ValueError, match="steps is required"):
        sm.evaluate_horizon(mdp, [0, 0])
    with pytest.raises(ValueError, match="actions for 1 steps, expected at least steps=3"):
        sm.evaluate_horizon(mdp, sm.solve_horizon(mdp, 3, keep="first"))
    with pytest.raises(ValueError, match=r"policy\[2\] chooses state 1, action 5"):
        sm.evaluate_horizon(mdp, [[0, 0], [0, 0], [0, 5]])
    with pytest.raises(ValueError, match=r"policy \(in mdp\[1\]\) chooses state 0, action 1"):
        sm.evaluate_horizon([mdp, sm.MDP([np.eye(2)], [0, 1])], [1, 1])
    with pytest.raises(ValueError, match="must both hold actions"):
        sm.evaluate_horizon(mdp, [{0: 0, 1: 0}, np.full((2, 2), 0.5)])
