"""`distributed.solve_horizon` against exact and serial backward induction."""

from fractions import Fraction

import numpy as np
import pytest

import sparsemdp as sm
from sparsemdp import ConvergenceError, ModelError, distributed, examples
from sparsemdp.solvers.horizon import table
from tests import exact, models
from tests.distributed.ranks import partition_model

pytestmark = pytest.mark.slow

GRID = examples.slippery_grid(4)


def concatenate_columns(solutions, name):
    return np.hstack([getattr(solution, name) for solution in solutions])


def compute_exact_table(mdp, steps, discount, terminal, select_value):
    """`select_value(step, state, q_by_action)` returns the value of a state."""
    rows, rewards = exact.compute_exact_rows(mdp), exact.get_exact_rewards(mdp)
    values = [[Fraction(value) for value in terminal]]
    for step in reversed(range(steps)):
        q_values = [{} for _ in range(mdp.n_states)]
        for state, action, reward, row in zip(mdp.states, mdp.actions, rewards, rows, strict=True):
            expectation = sum(p * value for p, value in zip(row, values[0], strict=True))
            q_values[state][action] = reward + Fraction(discount) * expectation
        values.insert(0, [select_value(step, state, q_by_action) for state, q_by_action in enumerate(q_values)])
    return np.array(values)


@pytest.mark.parametrize("seed", range(25))
def test_bound_encloses_the_exact_optimum_and_policy_values(rank_pool, seed):
    rng = np.random.default_rng(seed)
    mdp = models.draw_tiny_model(rng, max_states=5)
    steps, discount, minimize = int(rng.choice([0, 1, 5, 40])), rng.choice([0, 0.5, 1]), bool(seed % 2)
    boundaries = sorted(rng.integers(0, mdp.n_states + 1, rank_pool.size - 1))
    terminal = rng.normal(size=mdp.n_states) * 10.0 ** rng.integers(-3, 9, mdp.n_states)
    solutions = rank_pool.call(
        distributed.solve_horizon,
        partition_model(mdp, boundaries),
        {rank: {"terminal": part} for rank, part in enumerate(np.split(terminal, boundaries))},
        steps=steps,
        discount=discount,
        minimize=minimize,
    )
    (error_bound,) = {solution.error_bound for solution in solutions}
    assert error_bound <= 1e-12 * max(np.abs(terminal).max(), np.abs(mdp.rewards).max() * steps)
    values, policy, lower, upper = (
        concatenate_columns(solutions, name) for name in ("values", "policy", "lower", "upper")
    )
    select_best = min if minimize else max
    for select_value in lambda _, __, q: select_best(q.values()), lambda step, state, q: q[policy[step, state]]:
        expected = compute_exact_table(mdp, steps, discount, terminal, select_value)
        assert exact.compute_max_error(values.ravel(), expected.ravel()) <= error_bound
        assert ((lower <= expected) & (expected <= upper)).all()


@pytest.mark.parametrize("name", ["garnet", "queues", "inventory", "courier", "maze"])
@pytest.mark.parametrize("keep", ["all", "first"])
def test_values_match_the_serial_values(three_rank_pool, name, keep):
    mdp = examples.generate(name, scale=0.01).build()
    parts = partition_model(mdp, [3, 3])  # Unequal work, and a rank without states.
    solutions = three_rank_pool.call(distributed.solve_horizon, parts, steps=150, keep=keep)
    expected = sm.solve_horizon(mdp, 150, keep=keep)
    error = np.abs(concatenate_columns(solutions, "values") - expected.values).max()
    assert error <= solutions[0].error_bound + expected.error_bound < 1e-6
    assert solutions[2].value(4) == solutions[2].values[0, 1]
    assert solutions[2].to_frame()["state"][:2].tolist() == [3, 4]
    assert solutions[1].to_frame().empty


def test_mostly_deterministic_rows_give_the_serial_values_and_policy(rank_pool):
    rng, n_states = np.random.default_rng(0), 61

    def draw_pair():
        first, second = rng.choice(n_states, 2, replace=False)
        return rng.normal(), {first: 1} if rng.random() < 0.8 else {first: 0.25, second: 0.75}

    mdp = models.build_model(*([draw_pair(), draw_pair()] for _ in range(n_states)))
    solutions = rank_pool.call(distributed.solve_horizon, partition_model(mdp, rank_pool.size), steps=200)
    expected = sm.solve_horizon(mdp, 200)
    assert concatenate_columns(solutions, "values") == pytest.approx(expected.values, rel=0, abs=1e-10)
    assert np.array_equal(concatenate_columns(solutions, "policy"), expected.policy)


def test_all_ranks_extrapolate_a_long_horizon(rank_pool):
    parts = partition_model(models.build_two_state_model(), rank_pool.size)
    solutions = rank_pool.call(distributed.solve_horizon, parts, steps=10**12, keep="first")
    assert concatenate_columns(solutions, "values") == pytest.approx(np.full((1, 2), 2.8e12))


@pytest.mark.parametrize(
    ("options", "rank_options", "expected_message"),
    [
        ({"max_iterations": 3}, None, "max_iterations=3 was reached"),
        ({"time_limit": 0}, None, "time_limit=0 s was reached"),
        ({}, {1: {"callback": max}}, "the callback stopped"),
    ],
)
def test_limit_stops_all_ranks_with_a_valid_bound(two_rank_pool, options, rank_options, expected_message):
    arguments = distributed.solve_horizon, partition_model(GRID, 2), rank_options
    errors = two_rank_pool.assert_raises(ConvergenceError, expected_message, *arguments, steps=20, **options)
    values = concatenate_columns([error.solution for error in errors], "values")
    assert np.abs(values - sm.solve_horizon(GRID, 20).values).max() <= errors[0].solution.error_bound


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"steps": 6}, "steps is 5 on rank 0, but 6 on rank 1"),
        ({"steps": 1.5}, "steps must be an integer"),
        ({"discount": 0.5}, "discount is 1.0 on rank 0, but 0.5 on rank 1"),
        ({"keep": "first"}, "keep is 'all' on rank 0, but 'first' on rank 1"),
        ({"minimize": True}, "minimize is False on rank 0"),
        ({"terminal": np.zeros(8)}, "terminal is None on rank 0"),
        ({"max_iterations": 2}, "max_iterations is None on rank 0"),
    ],
)
def test_arguments_must_be_valid_and_match(two_rank_pool, options, expected_message):
    parts = partition_model(GRID, 2)
    two_rank_pool.assert_raises(ValueError, expected_message, distributed.solve_horizon, parts, {1: options}, steps=5)


@pytest.mark.parametrize("n_states", [2, 32])
def test_overflow_on_one_rank_raises_on_all(two_rank_pool, n_states):
    parts = partition_model(models.build_model(*([(1e308 * (s == 0), {s: 1})] for s in range(n_states))), 2)
    two_rank_pool.assert_raises(ModelError, "too large for float64", distributed.solve_horizon, parts, steps=200)


def solve_with_memory_limit(*arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "fits_in_memory", lambda n_bytes: n_bytes < 15_000)
        return distributed.solve_horizon(*arguments, 100)


def test_memory_check_adds_the_tables_of_one_machine(two_rank_pool):
    two_rank_pool.assert_raises(MemoryError, "16 states need", solve_with_memory_limit, partition_model(GRID, 2))
