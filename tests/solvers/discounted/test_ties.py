"""Models with many tied actions, at discounts so near 1 that rounding error can decide every tie."""

import numpy as np
import pytest

import sparsemdp as sm
from benchmarks.slow_mixing_problems import SHAPES
from sparsemdp.examples.pairs import assemble_pairs
from tests.solvers.discounted import topologies

DISCOUNT = 1 - 1e-10
MAX_ITERATIONS = 300  # Policy iteration that cycles on rounding error takes many thousands.


@pytest.mark.parametrize("seed", [3, 6, 53, 86, 113, 115, 179, 234, 245, 262])
@pytest.mark.parametrize("method", ["auto", "policy_iteration"])
def test_solve_converges_on_integer_rewards(seed, method):
    rng = np.random.default_rng(seed)
    mdp = topologies.draw_model(rng, topologies.TOPOLOGIES[seed % len(topologies.TOPOLOGIES)])
    options = {"minimize": rng.random() < 0.5, "max_iterations": MAX_ITERATIONS * (1 if method == "auto" else 10)}
    solution = sm.solve(mdp, discount=DISCOUNT, method=method, **options)
    evaluation = sm.evaluate(mdp, solution.policy, discount=DISCOUNT)
    assert solution.error_bound <= 1e-5
    assert np.abs(solution.values - evaluation.values).max() <= solution.error_bound + evaluation.error_bound


@pytest.mark.parametrize("shape", ["grid", "lake", "gambler"])
def test_solve_finds_constant_values_if_all_actions_are_tied(shape):
    pairs = SHAPES[shape](2500)
    mdp = sm.MDP.from_pairs(pairs.transitions, np.ones(len(pairs.states)), pairs.states, pairs.actions)
    initial = np.random.default_rng(0).random(mdp.n_states) / (1 - DISCOUNT)
    solution = sm.solve(mdp, discount=DISCOUNT, initial=initial, max_iterations=MAX_ITERATIONS)
    assert np.abs(solution.values - 1 / (1 - np.longdouble(DISCOUNT))).max() <= solution.error_bound <= 1e-5


def test_solve_matches_closed_form_on_plateau_with_idle_action():
    """Each state may idle or step either way at no cost. Only idling in state 0 earns a reward."""
    state = np.arange(3000)[:, None]
    successors = np.clip(state + np.array([0, -1, 1]), 0, len(state) - 1)
    mdp = assemble_pairs(successors[..., None], 1, (state == 0) & (successors == 0)).shuffled().build()
    solution = sm.solve(mdp, discount=DISCOUNT, max_iterations=MAX_ITERATIONS)
    expected = np.longdouble(DISCOUNT) ** state[::-1, 0] / (1 - np.longdouble(DISCOUNT))
    assert np.abs(np.sort(solution.values) - expected).max() <= solution.error_bound <= 1e-5
