"""Small edge cases, with expected values from enumeration or a closed form."""

import pickle

import numpy as np
import pytest

import sparsemdp as sm
from sparsemdp import examples
from tests.models import build_model

INF = np.inf
ABSORBING_PAIR = 0, {1: 1}  # A zero-reward self-loop of state 1.


def assert_solves(mdp, expected_values, expected_policy=None, **options):
    solution = sm.solve(mdp, discount=1, **options)
    np.testing.assert_allclose(solution.values, expected_values, rtol=1e-15, atol=solution.error_bound)
    evaluation = sm.evaluate(mdp, solution.policy, discount=1)
    np.testing.assert_allclose(
        evaluation.values, expected_values, rtol=1e-15, atol=solution.error_bound + evaluation.error_bound
    )
    assert solution.error_bound <= 1e-8
    assert expected_policy is None or solution.policy.tolist() == expected_policy


def test_solve_recovers_from_improper_initial_policy():
    mdp = build_model([(-1, {0: 1}), (-1, {0: 0.5, 1: 0.5})], [(-1, {0: 1}), (-1, {2: 1})], [(0, {2: 1})])
    assert_solves(mdp, [-3, -1, 0], [1, 1, 0])
    assert_solves(mdp, [-3, -1, 0], [1, 1, 0], initial_policy=[0, 0, 0], method="policy_iteration")


def test_solve_does_not_select_tied_self_loop():
    assert_solves(examples.gambler(goal=4), [0, 4 / 25, 2 / 5, 16 / 25, 0], [0, 1, 2, 1, 0])


def test_zero_reward_self_loop_is_terminal_only_without_goal():
    mdp = build_model([(0, {0: 1}), (-1, {1: 1})], [ABSORBING_PAIR])
    assert_solves(mdp, [0, 0], [0, 0])
    assert sm.solve_to_goal(mdp, [1]).values.tolist() == [-1, 0]
    assert sm.solve_to_goal(mdp, [1], missed="infinite").values.tolist() == [INF, 0]


def test_solve_avoids_state_with_negative_infinite_value():
    mdp = build_model([(-1, {1: 0.1, 2: 0.9}), (-5, {2: 1})], [(-1, {1: 1})], [(0, {2: 1})])
    assert_solves(mdp, [-5, -INF, 0], [1, 0, 0])


def test_positive_gain_cycle_is_unbounded():
    mdp = build_model([(1, {1: 1}), (1, {0: 1})], [ABSORBING_PAIR])
    assert_solves(mdp, [INF, 0], [1, 0])
    with pytest.raises(sm.ModelError, match="state 0 improves the total reward without bound"):
        sm.solve_to_goal(mdp, [1])


def test_solve_with_negative_rewards():
    mdp = build_model([(-2, {0: 0.5, 1: 0.25, 2: 0.25})], [(-1, {0: 0.5, 2: 0.5})], [(0, {2: 1})])
    assert_solves(mdp, [-6, -4, 0])


def test_solve_with_mixed_sign_rewards():
    assert sm.solve(examples.four_by_three(), discount=1).values[8] == pytest.approx(0.705308219, abs=1e-9)


def build_mixed_sign_cycle(return_reward):
    return build_model([(1, {1: 1}), (5, {2: 1})], [(return_reward, {0: 1})], [(0, {2: 1})])


def test_solve_classifies_mixed_sign_cycle_by_gain():
    assert_solves(build_mixed_sign_cycle(-1.5), [5, 3.5, 0], [1, 0, 0])
    assert_solves(build_mixed_sign_cycle(-0.5), [INF, INF, 0], [0, 0, 0])
    with pytest.raises(sm.ModelError, match=r"(?s)state 0 .* no limit.*solve_average"):
        sm.solve(build_mixed_sign_cycle(-1), discount=1)
    assert sm.solve_to_goal(build_mixed_sign_cycle(-1), [2]).values.tolist() == [5, 4, 0]


def test_solve_to_goal_handles_cycle_with_exactly_zero_gain():
    mdp = build_model([(-0.1, {1: 1})], [(-0.1, {2: 1})], [(0.2, {0: 1}), (0.2, {2: 1e-8, 3: 1 - 1e-8})], [(0, {3: 1})])
    solution = sm.solve_to_goal(mdp, [3], minimize=True)
    assert solution.values == pytest.approx([2e-9, 0.1 + 2e-9, 0.2 + 2e-9, 0], rel=1e-7)
    assert solution.policy[2] == 1


def test_solve_finds_gain_sign_despite_zero_reward_cycle():
    mdp = build_model([(0, {0: 1}), (1, {1: 1})], [(-2, {0: 1})])
    assert_solves(mdp, [0, -2], [0, 0])


def test_solve_reports_state_label_if_both_infinities_are_reachable():
    rows = [[0, 0.5, 0.5], [0, 1, 0], [0, 0, 1]]
    with pytest.raises(sm.ModelError, match=r"state 'bet' can also reach the opposite one"):
        sm.solve(sm.MDP([rows], [0, 1, -1], state_labels=["bet", "won", "lost"]), discount=1)


@pytest.mark.parametrize("length", [25, 100, 1500])
@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.slow
def test_solve_reachability_does_not_stop_on_small_residual(length, minimize):
    solution = sm.solve_reachability(examples.rare_event(length), [length], minimize=minimize)
    assert solution.lower[0] <= 0.5 <= solution.upper[0] <= solution.lower[0] + 1e-6


def test_solve_to_goal_computes_hitting_time_of_rare_event():
    solution = sm.solve_to_goal(sm.MDP([examples.rare_event(100).transitions], np.ones(201)), [100, 200])
    assert solution.values[0] == pytest.approx(3 * 2**99 - 2, rel=1e-12)


@pytest.mark.slow
def test_solve_to_goal_rejects_values_that_overflow():
    with pytest.raises(sm.ModelError, match="too large for float64"):
        sm.solve_to_goal(sm.MDP([examples.rare_event(1100).transitions], np.ones(2201)), [1100, 2200])


def test_solve_reachability_accepts_avoid_steps_and_named_sets():
    mdp = examples.gambler(goal=4)
    assert sm.solve_reachability(mdp, [4], avoid=[2]).values == pytest.approx([0, 0, 0, 0.4, 1])
    assert sm.solve_reachability(mdp, [4], avoid=[4]).values[4] == 1
    assert sm.solve_reachability(mdp, [4], steps=2).values[:, 1] == pytest.approx([0.16, 0, 0])
    assert sm.solve_reachability(mdp, [4], avoid=[2], steps=9, keep="first").values[0, 3] == pytest.approx(0.4)
    assert np.array_equal(
        sm.solve_reachability(mdp, "goal").values, sm.solve_reachability(mdp, mdp.sets["goal"]).values
    )
    assert not sm.solve_reachability(mdp, np.zeros(5, bool)).values.any()


def test_goal_solution_supports_solution_interface_after_pickling():
    solution = pickle.loads(pickle.dumps(sm.solve_reachability(examples.gambler(goal=4), [4])))
    assert solution.mdp.to_table(solution.q)[2] == pytest.approx([0.4, 0.352, 0.4])
    assert solution.mdp.to_table(solution.optimal_actions)[2].tolist() == [1, 0, 1]
    assert list(solution.to_columns()) == ["state", "action", "value", "lower", "upper"]
    assert solution.error_bound == solution.errors.max() == solution.history[-1]


@pytest.mark.parametrize(
    ("solver", "options", "message"),
    [
        (sm.solve_reachability, {"goal": [9]}, r"goal\[0\] is 9"),
        (sm.solve_reachability, {"goal": "home"}, "no set of that name"),
        (sm.solve_reachability, {"goal": [4], "avoid": [True]}, "avoid is a mask of shape"),
        (sm.solve_reachability, {"goal": [4], "keep": "first"}, "only with steps"),
        (sm.solve_to_goal, {"goal": [4], "rtol": 0}, "rtol must be a positive"),
        (sm.solve_to_goal, {"goal": [4], "missed": "zero"}, "missed must be"),
    ],
)
def test_goal_solvers_report_invalid_argument(solver, options, message):
    with pytest.raises(ValueError, match=message):
        solver(examples.gambler(goal=4), **options)


def test_unattainable_tolerance_raises_with_best_solution():
    mdp = build_model([(1, {0: 0.3, 1: 0.7})], [ABSORBING_PAIR])
    for run_solver in lambda: sm.solve(mdp, discount=1, tol=1e-30), lambda: sm.solve_to_goal(mdp, [1], rtol=1e-30):
        with pytest.raises(sm.ConvergenceError, match="rounding") as exc_info:
            run_solver()
        assert 0 < exc_info.value.solution.error_bound < 1e-15
        assert exc_info.value.solution.values[0] == pytest.approx(1 / 0.7, rel=1e-15)


def test_evaluate_stochastic_policy_whose_rewards_cancel():
    mdp = build_model([(1, {0: 0.25, 1: 0.75}), (-1, {1: 1}), (0, {0: 0.3, 1: 0.7})], [(0, {1: 1})])
    solution = sm.evaluate(mdp, [[1 / 3, 1 / 3, 1 / 3], [1, 0, 0]], discount=1)
    assert abs(solution.values[0]) <= solution.error_bound <= 1e-15
