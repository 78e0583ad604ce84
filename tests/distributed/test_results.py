"""Distributed solutions against serial and exact ones."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsemdp as sm
from sparsemdp import distributed, examples
from sparsemdp.linalg.adaptive import AdaptiveLinearSolver
from sparsemdp.linalg.krylov import BiCGSTAB, KrylovResult
from sparsemdp.runtime.tuning import Tuning, use_tuning
from tests import exact, models
from tests.distributed.ranks import ROOT, concatenate_attribute, partition_model
from tests.solvers import test_penalties

pytestmark = pytest.mark.slow


def assert_solutions_match(solutions, serial_solution, mdp):
    """Compare the ranks' values with the serial solution, and with the value of the ranks' policy."""
    bound = solutions[0].error_bound
    assert all(np.array_equal(part.history, solutions[0].history) and part.error_bound == bound for part in solutions)
    values, policy = concatenate_attribute(solutions, "values"), concatenate_attribute(solutions, "policy")
    assert np.abs(values - serial_solution.values).max() <= bound + serial_solution.error_bound
    evaluation = sm.evaluate(mdp, policy, discount=serial_solution.discount)
    assert np.abs(values - evaluation.values).max() <= bound + evaluation.error_bound


@pytest.mark.parametrize("name", ["garnet", "maze", "queues", "inventory", "savings", "car", "pricing", "forest"])
def test_solve_matches_serial_solution_on_examples(rank_pool, name):
    mdp, discount = examples.generate(name, 0.03).build(), examples.find(name).discount
    parts = rank_pool.call(distributed.solve, partition_model(mdp, rank_pool.size), discount=discount, tol=1e-6)
    assert parts[0].error_bound <= 1e-6
    assert parts[0].iterations < 40
    assert_solutions_match(parts, sm.solve(mdp, discount=discount), mdp)


@pytest.mark.parametrize("name", ["queues", "car", "pricing"])
def test_solve_matches_serial_solution_on_shuffled_states(two_rank_pool, name):
    mdp, discount = examples.generate(name, 0.03).shuffled().build(), examples.find(name).discount
    solutions = two_rank_pool.call(distributed.solve, partition_model(mdp, 2), discount=discount)
    assert_solutions_match(solutions, sm.solve(mdp, discount=discount), mdp)


@pytest.mark.parametrize("method", ["auto", "value_iteration", "modified_policy_iteration"])
def test_solve_minimizes_from_initial_values(two_rank_pool, method):
    mdp = examples.queues(0.01)
    parts, initial_values = partition_model(mdp, [100]), np.linspace(-5, 5, mdp.n_states)
    initial_options = {0: {"initial": initial_values[:100]}, 1: {"initial": initial_values[100:]}}
    solutions = two_rank_pool.call(
        distributed.solve, parts, rank_options=initial_options, discount=0.9, minimize=True, method=method
    )
    assert_solutions_match(solutions, sm.solve(mdp, discount=0.9, minimize=True), mdp)
    warm_start_options = {rank: {"initial": part.values} for rank, part in enumerate(solutions)}
    solutions = two_rank_pool.call(
        distributed.solve, parts, rank_options=warm_start_options, discount=0.9, minimize=True, tol=1e-5
    )
    assert solutions[0].iterations == 1


def draw_tiny_cases(size, count):
    """Yield models with a discount and partition boundaries, which leave some ranks without states."""
    rng = np.random.default_rng(size)
    for _ in range(count):
        mdp = models.draw_tiny_model(rng, max_states=6, extreme=rng.random() < 0.4)
        boundaries = np.sort(rng.integers(mdp.n_states + 1, size=size - 1)).tolist()
        yield rng, mdp, float(rng.choice([0, 0.5, 0.9, 0.999, 1 - 1e-7])), boundaries


def test_solve_satisfies_error_bound(rank_pool):
    for rng, mdp, discount, boundaries in draw_tiny_cases(rank_pool.size, 40):
        parts, minimize = partition_model(mdp, boundaries), rng.random() < 0.5
        parts = [parts[index] for index in rng.permutation(rank_pool.size)]
        solutions = rank_pool.call(distributed.solve, parts, discount=discount, minimize=minimize)
        values, bound = concatenate_attribute(solutions, "values"), solutions[0].error_bound
        assert exact.compute_max_error(values, exact.compute_optimal_values(mdp, discount, minimize)) <= bound
        policy = concatenate_attribute(solutions, "policy")
        assert exact.compute_max_error(values, exact.compute_policy_values(mdp, policy, discount)) <= bound


def test_evaluate_satisfies_error_bound(rank_pool):
    for rng, mdp, discount, boundaries in draw_tiny_cases(rank_pool.size, 40):
        policy = models.draw_policy(rng, mdp, stochastic=rng.random() < 0.6)
        parts = [
            [*part, local_policy]
            for part, local_policy in zip(partition_model(mdp, boundaries), np.split(policy, boundaries), strict=True)
        ]
        solutions = rank_pool.call(distributed.evaluate, parts, discount=discount)
        expected = exact.compute_policy_values(mdp, policy, discount)
        assert exact.compute_max_error(concatenate_attribute(solutions, "values"), expected) <= solutions[0].error_bound
        assert np.array_equal(concatenate_attribute(solutions, "policy"), policy)


def test_evaluate_matches_serial_solution_for_stochastic_policy(two_rank_pool):
    mdp = examples.queues(0.1)
    policy = models.draw_policy(np.random.default_rng(0), mdp, stochastic=True)
    parts = [
        [*part, local_policy]
        for part, local_policy in zip(partition_model(mdp, [3000]), np.split(policy, [3000]), strict=True)
    ]
    solutions = two_rank_pool.call(distributed.evaluate, parts, discount=0.9999)
    assert_solutions_match(solutions, sm.evaluate(mdp, policy, discount=0.9999), mdp)


def test_solve_matches_closed_form_on_cycle_across_ranks(rank_pool):
    n_states, discount = 3000, 1 - 1e-6
    states = np.arange(n_states)
    cycle = sp.csr_array((np.ones(n_states), (states, (states + 1) % n_states)))
    mdp = sm.MDP.from_pairs(cycle, states == 0, states, np.zeros(n_states))
    solutions = rank_pool.call(distributed.solve, partition_model(mdp, rank_pool.size), discount=discount)
    expected = discount ** (-states % n_states) / (1 - discount**n_states)
    assert concatenate_attribute(solutions, "values") == pytest.approx(expected, abs=2e-6)


def solve_with_patch(owner, name, replacement, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, replacement)
        return distributed.solve(*arguments, **options)


def simulate_divergence(krylov, *_):
    krylov.x.fill(np.nan)
    return KrylovResult(False, 1)


def return_zero_correction(_solver, _policy_pairs, rhs, _rtol):
    return 0 * rhs


@pytest.mark.parametrize(
    "fault", [(BiCGSTAB, "solve", simulate_divergence), (AdaptiveLinearSolver, "solve", return_zero_correction)]
)
def test_solve_converges_when_linear_solver_fails(two_rank_pool, fault):
    states = np.arange(200)
    ring = sp.csr_array((np.ones(200), (states, (states + 1) % 200)))
    mdp = sm.MDP.from_pairs(ring, np.sin(states), states, np.zeros(200))
    solutions = two_rank_pool.call(
        solve_with_patch, [[*fault, *part] for part in partition_model(mdp, 2)], discount=0.9
    )
    assert_solutions_match(solutions, sm.solve(mdp, discount=0.9), mdp)


def solve_with_rounding_safeguard(*arguments, **options):
    with use_tuning(Tuning(safeguard_schedule=((0, 0),))):
        return distributed.solve(*arguments, **options)


def test_rounding_safeguard_keeps_ranks_synchronized(two_rank_pool):
    mdp = examples.queues(0.03)
    solutions = two_rank_pool.call(solve_with_rounding_safeguard, partition_model(mdp, 2), discount=0.999)
    assert_solutions_match(solutions, sm.solve(mdp, discount=0.999), mdp)


def test_solve_is_bitwise_reproducible(two_rank_pool):
    runs = [
        two_rank_pool.call(distributed.solve, partition_model(examples.car(0.03), 2), discount=0.99) for _ in range(2)
    ]
    assert np.array_equal(concatenate_attribute(runs[0], "values"), concatenate_attribute(runs[1], "values"))


def test_rank_solution_uses_global_state_indices(three_rank_pool):
    mdp = examples.slippery_grid(4)
    serial_solution = sm.solve(mdp, discount=0.9, tol=1e-10)
    first_part, empty_part, last_part = parts = three_rank_pool.call(
        distributed.solve, partition_model(mdp, [5, 5]), discount=0.9, tol=1e-10
    )
    assert [part.owned for part in parts] == [range(5), range(0), range(5, 16)]
    assert isinstance(last_part, sm.Solution)
    assert (last_part.value(7), last_part.action(7)) == (last_part.values[2], last_part.policy[2])
    assert last_part.to_frame()["state"].tolist() == list(range(5, 16))
    assert np.array_equal(np.concatenate([part.mdp.states for part in parts]), mdp.states)
    assert concatenate_attribute(parts, "q") == pytest.approx(serial_solution.q, abs=1e-9)
    assert np.array_equal(concatenate_attribute(parts, "optimal_actions"), serial_solution.optimal_actions)
    assert len(empty_part.values) == len(empty_part.policy) == len(empty_part.to_frame()) == 0
    with pytest.raises(KeyError, match="no state 7"):
        first_part.value(7)
    with pytest.raises(TypeError, match="must be an MDP"):
        sm.solve(last_part.mdp, discount=0.9)


def test_boundary_values_hold_only_referenced_states(two_rank_pool):
    for mdp in examples.queues(0.1), examples.garnet(0.01):
        parts = partition_model(mdp, 2)
        solutions = two_rank_pool.call(distributed.solve, parts, discount=0.9)
        for (transitions, *_), part in zip(parts, solutions, strict=True):
            halo_states = np.setdiff1d(transitions.indices, part.owned)
            assert part.boundary_values == pytest.approx(sm.solve(mdp, discount=0.9).values[halo_states], abs=2e-6)


def solve_on_split_communicator(*arguments):
    from mpi4py import MPI

    comm = MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank == 1)
    try:
        return distributed.solve(*arguments, discount=0.99, comm=comm)
    finally:
        comm.Free()


def test_solve_accepts_split_communicators(three_rank_pool):
    mdp = examples.slippery_grid(4)
    first_part, second_part = partition_model(mdp, 2)
    (whole_model,) = partition_model(models.build_two_state_model(), 1)
    solutions = three_rank_pool.call(solve_on_split_communicator, [first_part, whole_model, second_part])
    assert_solutions_match(solutions[::2], sm.solve(mdp, discount=0.99), mdp)
    assert solutions[1].values == pytest.approx([139400 / 499, 139800 / 499], abs=1e-6)


def test_solve_returns_exact_zero_for_absorbing_state(two_rank_pool):
    mdp = examples.car(0.03)
    values = concatenate_attribute(
        two_rank_pool.call(distributed.solve, partition_model(mdp, 2), discount=0.99), "values"
    )
    assert np.array_equal(values == 0, mdp.sets["goal"])


def test_solve_converges_from_extreme_initial_values(two_rank_pool):
    initial_options = {0: {"initial": [1e308]}, 1: {"initial": [-1e308]}}
    solutions = two_rank_pool.call(
        distributed.solve,
        partition_model(models.build_two_state_model(), 2),
        rank_options=initial_options,
        discount=0.99,
    )
    assert concatenate_attribute(solutions, "values") == pytest.approx([139400 / 499, 139800 / 499], abs=1e-6)


@pytest.mark.parametrize("name", ["garnet", "queues", "savings"])
def test_solve_accepts_unbalanced_partition(three_rank_pool, name):
    mdp = examples.generate(name, 0.02).build()
    solutions = three_rank_pool.call(distributed.solve, partition_model(mdp, [1, 20]), discount=0.99)
    assert_solutions_match(solutions, sm.solve(mdp, discount=0.99), mdp)


@pytest.mark.parametrize("seed", [112, 1007])
def test_solve_converges_near_discount_one(two_rank_pool, seed):
    mdp, discount = examples.maze(0.02, seed), 1 - 1e-8
    solutions = two_rank_pool.call(distributed.solve, partition_model(mdp, 2), discount=discount, max_iterations=200)
    assert_solutions_match(solutions, sm.solve(mdp, discount=discount), mdp)


def run_documented_script():
    namespace = {}
    exec((ROOT / "docs/distributed.md").read_text("utf-8").split("```python")[1].split("```")[0], namespace)
    return namespace["best"], namespace["mine"]


def test_documented_script_matches_closed_form(two_rank_pool):
    solutions, evaluations = zip(*two_rank_pool.call(run_documented_script, [[], []]), strict=True)
    ages = np.arange(1000)
    cumulative_rewards = np.cumsum(0.99**ages * (1 - ages / 1000))
    # The value of a new machine, maximized over the replacement age.
    expected = ((cumulative_rewards - 5 * 0.99 ** (ages + 1)) / (1 - 0.99 ** (ages + 2))).max()
    assert [solutions[0].values[0], evaluations[0].values[0]] == pytest.approx([expected] * 2, abs=1e-6)


@pytest.mark.parametrize(("reward_scale", "penalty"), test_penalties.CASES)
def test_solve_ignores_avoidable_penalty(rank_pool, reward_scale, penalty):
    policy, expected = test_penalties.compute_reference_solution(
        test_penalties.build_grid(15, reward_scale), 0.9, reward_scale
    )
    mdp = test_penalties.build_grid(15, reward_scale, penalty, is_reachable=True)
    parts = rank_pool.call(distributed.solve, partition_model(mdp, rank_pool.size), discount=0.9)
    np.testing.assert_allclose(concatenate_attribute(parts, "values")[:-1], expected, rtol=0, atol=1e-6 * reward_scale)
    np.testing.assert_array_equal(concatenate_attribute(parts, "policy")[:-1], policy)
