"""The strategies of `auto` are logged, and disabling one does not change the solution."""

import dataclasses
import functools
import logging
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

import sparsemdp as sm
from sparsemdp import examples
from sparsemdp.runtime.tuning import Tuning, get_tuning, use_tuning
from tests.solvers.discounted.topologies import assert_within_bound, compute_optimal_values

DISCOUNT = 0.99


def build_small_world_model(n_states=3000):
    """Return a randomly numbered ring. Action 0 moves to a neighbour; action 1 costs more and jumps at random."""
    rng = np.random.default_rng(0)
    states, actions = np.divmod(np.arange(2 * n_states), 2)
    neighbours = (states[:, None] + [-1, 1]) % n_states
    successors = np.where(actions[:, None] == 0, neighbours, rng.integers(n_states, size=neighbours.shape))
    permutation = rng.permutation(n_states)
    indptr = 2 * np.arange(len(states) + 1)
    transitions = sp.csr_array((np.full(successors.size, 0.5), permutation[successors].ravel(), indptr))
    return sm.MDP.from_pairs(transitions, rng.random(len(states)) - actions, permutation[states], actions)


MODEL_BUILDERS = {
    "small_grid": lambda: examples.slippery_grid(4),
    "garnet": lambda: examples.garnet(0.006),
    "maze": lambda: examples.maze(0.03),
    "queues": lambda: examples.queues(0.03),
    "shuffled_pricing": lambda: examples.generate("pricing", 0.03).shuffled(0).build(),
    "small_world": build_small_world_model,
}
DISABLED_STRATEGIES = {
    **{field.name: False for field in dataclasses.fields(Tuning) if field.name.startswith("use_")},
    "exact_policy_iteration_max_states": 0,
    "best_first_min_discount": 1,
    "cheap_sweep_max_pairs_per_state": 0,
    "sweep_amortization_ratio": math.inf,
    "bidirectional_sweep_min_work": math.inf,
    "prefetch_min_distant_fraction": math.inf,
    "safeguard_schedule": ((0, math.inf),),
}


@functools.cache
def build_model_and_reference(model_name):
    """Return the model and its optimal values. The solver supplies only the initial policy of the reference."""
    mdp = MODEL_BUILDERS[model_name]()
    initial_policy = sm.solve(mdp, discount=DISCOUNT, method="value_iteration").policy
    return mdp, compute_optimal_values(mdp, initial_policy, DISCOUNT, minimize=False)


def check_solve_with_tuning(model_name, **fields):
    mdp, expected = build_model_and_reference(model_name)
    with use_tuning(Tuning(**{"small_model_max_states": 0} | fields)):
        solution = sm.solve(mdp, discount=DISCOUNT)
    assert solution.error_bound <= 1e-6
    assert_within_bound(solution, expected)


@pytest.mark.parametrize("model_name", MODEL_BUILDERS)
@pytest.mark.parametrize("field_name", DISABLED_STRATEGIES)
@pytest.mark.slow
def test_auto_matches_reference_with_one_strategy_disabled(field_name, model_name):
    check_solve_with_tuning(model_name, **{field_name: DISABLED_STRATEGIES[field_name]})


@pytest.mark.parametrize("model_name", MODEL_BUILDERS)
def test_auto_matches_reference_with_all_strategies_disabled(model_name):
    check_solve_with_tuning(model_name, **DISABLED_STRATEGIES)


@pytest.mark.parametrize(
    ("model_name", "field_name", "expected_message"),
    [
        ("small_grid", "exact_policy_iteration_max_states", "GTH elimination: 16 states"),
        ("garnet", "use_float32_iteration", "Float32 modified policy iteration: discount 0.99"),
        ("queues", "use_initial_sweeps", "Gauss-Seidel sweeps from a lower bound"),
        ("maze", "best_first_min_discount", "Best-first search"),
        ("shuffled_pricing", "use_topological_sweeps", "topological order"),
        ("shuffled_pricing", "use_triangular_start", "One triangular pass"),
        ("small_world", "use_warmup_iterations", "with a warm-up"),
    ],
)
def test_auto_logs_strategy_unless_disabled(caplog, model_name, field_name, expected_message):
    caplog.set_level(logging.INFO, logger="sparsemdp.solvers.discounted")
    check_solve_with_tuning(model_name)
    assert expected_message in caplog.text
    caplog.clear()
    check_solve_with_tuning(model_name, **{field_name: DISABLED_STRATEGIES[field_name]})
    assert expected_message not in caplog.text


@pytest.mark.parametrize("model_name", MODEL_BUILDERS)
@pytest.mark.parametrize("base_work", [0, math.inf])
def test_compiled_loop_matches_reference_with_any_budget(model_name, base_work):
    check_solve_with_tuning(
        model_name, small_model_max_states=10_000, small_model_base_work=base_work, small_model_work_per_entry=1
    )


def test_tuning_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        get_tuning().use_initial_sweeps = False


def test_use_tuning_restores_previous_tuning_after_exception():
    default_tuning, outer_tuning = get_tuning(), Tuning(use_initial_sweeps=False)
    with use_tuning(outer_tuning):
        with pytest.raises(KeyboardInterrupt), use_tuning(Tuning(use_triangular_start=False)):
            raise KeyboardInterrupt
        assert get_tuning() is outer_tuning
    assert get_tuning() is default_tuning


def test_use_tuning_does_not_affect_other_threads():
    with ThreadPoolExecutor(max_workers=1) as executor:
        default_tuning = executor.submit(get_tuning).result()  # Starts the thread, which could inherit the context.
        with use_tuning(Tuning(use_initial_sweeps=False)):
            assert executor.submit(get_tuning).result() is default_tuning
