"""Total reward, reachability and reward to a goal."""

import numpy as np
import pytest

import sparsemdp as sm
from sparsemdp import examples

pytestmark = pytest.mark.benchmark(max_time=0.2, min_rounds=3)


def assert_fixed_point(solution, rewards, is_checked):
    """Check with scipy that the Bellman residual of each finite value is consistent with the error bound."""
    mdp, values = solution.mdp, solution.values
    updated_values = np.maximum.reduceat(rewards + mdp.transitions @ values, mdp.csr.state_indptr[:-1])
    is_checked = is_checked & np.isfinite(values)
    assert np.abs(updated_values[is_checked] - values[is_checked]).max() <= 2 * solution.error_bound + 1e-11


@pytest.mark.parametrize("case", ["maze-1"], indirect=True)
@pytest.mark.parametrize("discount", [0.999, 1])
def test_maze_with_and_without_a_discount(benchmark, case, discount):
    assert benchmark(sm.solve, case.mdp, discount=discount).error_bound <= 1e-6


@pytest.mark.parametrize("case", ["maze-0.1", "car-1", "pricing-1"], indirect=True)
def test_total_reward(benchmark, case):
    assert_fixed_point(benchmark(sm.solve, case.mdp, discount=1), case.mdp.rewards, True)


@pytest.mark.parametrize("case", ["maze-0.1", "car-1"], indirect=True)
def test_reward_to_a_goal(benchmark, case):
    solution = benchmark(sm.solve_to_goal, case.mdp, "goal")
    assert_fixed_point(solution, case.mdp.rewards, ~solution.ended)


@pytest.mark.parametrize("case", ["maze-0.1", "car-1"], indirect=True)
def test_reachability_with_avoided_states(benchmark, case):
    avoid_mask = np.random.default_rng(0).random(case.mdp.n_states) < 0.1
    solution = benchmark(sm.solve_reachability, case.mdp, "goal", avoid=avoid_mask)
    assert_fixed_point(solution, 0, ~solution.ended)


@pytest.mark.parametrize("length", [25, 100])
def test_rare_event(benchmark, length):
    assert benchmark(sm.solve_reachability, examples.rare_event(length), [length]).values[0] == pytest.approx(0.5)
