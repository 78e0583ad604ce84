"""`distributed.solve_average` against exact and serial gains."""

from fractions import Fraction

import numpy as np
import pytest

import sparsemdp as sm
from sparsemdp import ConvergenceError, ModelError, distributed, examples
from tests import exact, exact_average, models
from tests.distributed.ranks import concatenate_attribute, partition_model

pytestmark = pytest.mark.slow


def build_random_walk(n_states):
    """Return a symmetric walk whose reward is the state index, so that the gain is (n_states − 1) / 2."""
    last = n_states - 1
    return models.build_model(*([(s, {max(s - 1, 0): 0.5, min(s + 1, last): 0.5})] for s in range(n_states)))


def assert_gains_within_bound(solutions, expected):
    (error_bound,) = {solution.error_bound for solution in solutions}
    assert exact.compute_max_error(concatenate_attribute(solutions, "gain"), expected) <= error_bound


@pytest.mark.parametrize("seed", range(30))
def test_bound_encloses_the_exact_optimum_and_policy_gains(rank_pool, seed):
    rng, minimize = np.random.default_rng(seed), bool(seed % 2)
    mdp = models.draw_tiny_model(rng)
    parts = partition_model(mdp, sorted(rng.integers(0, mdp.n_states + 1, rank_pool.size - 1)))
    expected = exact_average.compute_optimal_gains(mdp, minimize)
    if max(expected) - min(expected) > 1e-12:
        message = "the optimal gain depends on the state"
        errors = rank_pool.assert_raises(ConvergenceError, message, distributed.solve_average, parts, minimize=minimize)
        solutions = [error.solution for error in errors]
    else:
        solutions = rank_pool.call(distributed.solve_average, parts, minimize=minimize)
        assert solutions[0].error_bound <= 1e-6
    assert_gains_within_bound(solutions, expected)
    policy_gains, _ = exact_average.compute_policy_gain_and_bias(mdp, concatenate_attribute(solutions, "policy"))
    assert_gains_within_bound(solutions, policy_gains)


@pytest.mark.parametrize("name", ["garnet", "queues", "reservoir", "courier"])
def test_gain_matches_the_serial_gain(two_rank_pool, name):
    mdp = examples.generate(name, scale=0.005).build()
    solutions = two_rank_pool.call(distributed.solve_average, partition_model(mdp, 2), tol=1e-9)
    expected = sm.solve_average(mdp, tol=1e-11)
    assert solutions[0].error_bound <= 1e-9
    assert concatenate_attribute(solutions, "gain") == pytest.approx(expected.gain, rel=0, abs=1.01e-9)


def test_periodic_chain_has_exact_gain_and_relative_values(rank_pool):
    mdp = models.build_model(*([(7 * (state == 0), {(state + 1) % 7: 1})] for state in range(7)))
    solutions = rank_pool.call(distributed.solve_average, partition_model(mdp, rank_pool.size))
    assert_gains_within_bound(solutions, [1] * 7)
    assert concatenate_attribute(solutions, "relative_values") == pytest.approx([0, *range(-6, 0)], abs=1e-6)
    assert solutions[-1].value(6) == pytest.approx(1)
    assert list(solutions[-1].to_frame()) == ["state", "action", "gain", "relative_value"]


def test_shifted_origin_proves_a_tolerance_below_the_rounding_error_of_the_bias(two_rank_pool):
    solutions = two_rank_pool.call(distributed.solve_average, partition_model(build_random_walk(400), 2), tol=1e-11)
    assert solutions[0].error_bound <= 1e-11 < np.spacing(solutions[1].relative_values.max())
    assert_gains_within_bound(solutions, [Fraction(399, 2)] * 400)


@pytest.mark.parametrize("reward", [0, 1e-200, 1e15])
def test_default_tolerance_is_attainable_at_any_scale(two_rank_pool, reward):
    mdp = models.build_model([(reward, {1: 1})], [(0, {0: 0.5, 1: 0.5})])
    solutions = two_rank_pool.call(distributed.solve_average, partition_model(mdp, 2))
    assert solutions[0].error_bound <= 1e-8 * reward
    assert_gains_within_bound(solutions, [Fraction(reward) / 3] * 2)


def test_rare_transition_is_not_mistaken_for_distinct_gains(two_rank_pool):
    mdp = models.build_model([(0, {0: 1 - 2**-30, 1: 2**-30})], [(1, {1: 1})])
    assert_gains_within_bound(two_rank_pool.call(distributed.solve_average, partition_model(mdp, 2)), [1, 1])


def test_distinct_gains_of_classes_that_span_ranks_stop_the_solve(three_rank_pool):
    mdp = models.build_model(*([(state % 2 + state % 3, {(state + 2) % 30: 1})] for state in range(30)))
    arguments = distributed.solve_average, partition_model(mdp, 3)
    errors = three_rank_pool.assert_raises(ConvergenceError, "the optimal gain depends on the state", *arguments)
    assert errors[0].solution.iterations < 20
    assert_gains_within_bound([error.solution for error in errors], [1, 2] * 15)


@pytest.mark.parametrize(
    ("options", "rank_options", "expected_message"),
    [
        ({"max_iterations": 3}, None, "max_iterations=3 was reached"),
        ({"time_limit": 0}, None, "time_limit=0 s was reached"),
        ({}, {1: {"callback": max}}, "the callback stopped"),
        ({"tol": 1e-30}, None, "rounding error makes the tolerance 1e-30 unattainable"),
    ],
)
def test_limit_stops_all_ranks_with_a_valid_bound(two_rank_pool, options, rank_options, expected_message):
    arguments = distributed.solve_average, partition_model(build_random_walk(40), 2), rank_options
    errors = two_rank_pool.assert_raises(ConvergenceError, expected_message, *arguments, **options)
    assert_gains_within_bound([error.solution for error in errors], [Fraction(39, 2)] * 40)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"tol": 0.1}, "tol is None on rank 0, but 0.1 on rank 1"),
        ({"tol": -1}, "tol must be"),
        ({"minimize": True}, "minimize is False on rank 0"),
        ({"time_limit": 2}, "time_limit is None on rank 0"),
    ],
)
def test_arguments_must_be_valid_and_match(two_rank_pool, options, expected_message):
    parts = partition_model(build_random_walk(4), 2)
    two_rank_pool.assert_raises(ValueError, expected_message, distributed.solve_average, parts, {1: options})


def test_overflow_raises_on_all_ranks(two_rank_pool):
    parts = partition_model(models.build_model([(-1e308, {1: 1})], [(1e308, {1: 1})]), 2)
    two_rank_pool.assert_raises(ModelError, "too large for float64", distributed.solve_average, parts)
