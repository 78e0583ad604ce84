import logging
import math
import pickle
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

import sparsemdp as sm
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.tuning import Tuning, use_tuning
from sparsemdp.solvers.horizon import run_backward_induction
from tests.exact import compute_exact_rows, get_exact_rewards
from tests.models import build_model, build_two_state_model, draw_pairs, draw_tiny_model


def compute_exact_values(mdp, steps, terminal, discount=1, *, minimize=False, policy=None, absorbing_mask=None):
    """Run backward induction in fractions, optimally or under `policy`. With `frozen`, ignore rewards."""
    rows, table = compute_exact_rows(mdp), [[Fraction(value) for value in terminal]]
    for time in reversed(range(steps)):
        q_values = [[] for _ in terminal]
        for state, action, reward, row in zip(mdp.states, mdp.actions, get_exact_rewards(mdp), rows, strict=True):
            if policy is None or policy[time, state] == action:
                continuation = Fraction(discount) * sum(p * value for p, value in zip(row, table[0], strict=True))
                if absorbing_mask is None:
                    q_values[state].append(Fraction(reward) + continuation)
                else:
                    q_values[state].append(table[0][state] if absorbing_mask[state] else continuation)
        table.insert(0, [(min if minimize else max)(q) for q in q_values])
    return table


def assert_bounds_enclose(solution, expected_table):
    for values, lower, upper, expected_row in zip(
        solution.values, solution.lower, solution.upper, expected_table, strict=True
    ):
        for value, low, high, expected in zip(values, lower, upper, expected_row, strict=True):
            assert abs(Fraction(value) - expected) <= solution.error_bound
            assert Fraction(low) <= expected <= Fraction(high)


def solve_bounded_reachability(mdp, steps, goal, absorbing_mask, minimize=False, **options):
    operator = BellmanOperator(mdp.csr, np.zeros(mdp.n_pairs), 1.0)
    return run_backward_induction(
        mdp, operator, steps, 1.0 * goal, Control(), minimize=minimize, absorbing_mask=absorbing_mask, **options
    )


@pytest.mark.parametrize("extreme", [False, True])
@pytest.mark.slow
def test_solve_horizon_encloses_exact_values_of_tiny_models(extreme):
    rng = np.random.default_rng(extreme)
    for _ in range(400):
        mdp, steps, minimize = draw_tiny_model(rng, extreme=extreme), int(rng.integers(7)), rng.random() < 0.5
        discount, terminal = rng.choice([0, 0.5, 0.9, 1, 1]), rng.normal(size=mdp.n_states) * rng.integers(2)
        if rng.random() < 0.4:
            mdp = sm.MDP.from_pairs(mdp.transitions, np.abs(mdp.rewards), mdp.states, mdp.actions)
            terminal = np.abs(terminal)
        options = {"discount": discount, "terminal": terminal, "minimize": minimize}
        solution = sm.solve_horizon(mdp, steps, **options)
        assert solution.policy.shape == (steps, mdp.n_states)
        assert solution.error_bound <= 1e-13 * np.abs(solution.values).max() + 1e-300
        assert_bounds_enclose(solution, compute_exact_values(mdp, steps, **options))
        assert_bounds_enclose(solution, compute_exact_values(mdp, steps, policy=solution.policy, **options))
        first_step = sm.solve_horizon(mdp, steps, keep="first", **options)
        assert np.array_equal(first_step.values, solution.values[:1])
        assert np.array_equal(first_step.policy, solution.policy[:1])


def test_backward_induction_bounds_relative_error_of_probabilities():
    rng = np.random.default_rng(2)
    for _ in range(400):
        mdp, steps, minimize = (
            draw_tiny_model(rng, max_states=6, extreme=True),
            int(rng.integers(6)),
            rng.random() < 0.5,
        )
        goal = rng.random(mdp.n_states) < 0.3
        absorbing_mask = goal | (rng.random(mdp.n_states) < 0.2)
        solution = solve_bounded_reachability(mdp, steps, goal, absorbing_mask, minimize, rtol=1e-12)
        table = compute_exact_values(mdp, steps, 1.0 * goal, minimize=minimize, absorbing_mask=absorbing_mask)
        assert_bounds_enclose(solution, table)
        assert_bounds_enclose(
            solution,
            compute_exact_values(mdp, steps, 1.0 * goal, policy=solution.policy, absorbing_mask=absorbing_mask),
        )
        assert (solution.upper - solution.lower <= 1e-12 * solution.values + 1e-300).all()
        assert not solution.upper[np.array(table) == 0].any()
        assert (solution.lower[:, goal] == 1).all()
        for probability in 0, 1:
            assert (solution.values[np.array(table) == probability] == probability).all()


@pytest.mark.parametrize("extreme", [False, True])
def test_solve_horizon_encloses_exact_values_with_sliced_ell(extreme):
    rng = np.random.default_rng(4 + extreme)
    for _ in range(12):
        mdp, minimize = draw_tiny_model(rng, max_states=20, extreme=extreme), rng.random() < 0.5
        if mdp.n_transitions > 120:
            continue
        options = {"discount": rng.choice([0.5, 1]), "terminal": rng.normal(size=mdp.n_states), "minimize": minimize}
        solution = sm.solve_horizon(mdp, 8, **options)
        assert_bounds_enclose(solution, compute_exact_values(mdp, 8, **options))
        assert_bounds_enclose(solution, compute_exact_values(mdp, 8, policy=solution.policy, **options))


@pytest.mark.parametrize("name", ["maze", "queues", "car", "pricing", "forest", "garnet", "inventory"])
@pytest.mark.parametrize("threads", [1, 2])
def test_backward_induction_matches_scipy_on_example_families(name, threads):
    mdp = sm.examples.generate(name, scale=0.047).build()
    pair_starts, rng = mdp.csr.state_indptr[:-1], np.random.default_rng(0)
    goal = rng.random(mdp.n_states) < 0.05
    absorbing_mask = goal | (rng.random(mdp.n_states) < 0.02)
    for solution, rewards, fixed_mask in [
        (sm.solve_horizon(mdp, 12, terminal=goal, threads=threads), mdp.rewards, np.zeros_like(goal)),
        (solve_bounded_reachability(mdp, 12, goal, absorbing_mask), 0, absorbing_mask),
    ]:
        for time in range(12):
            q = rewards + mdp.transitions @ solution.values[time + 1]
            policy_q = mdp.to_table(q)[np.arange(mdp.n_states), solution.policy[time]]
            for expected in np.maximum.reduceat(q, pair_starts), policy_q:
                assert np.allclose(solution.values[time], np.where(fixed_mask, goal, expected), rtol=1e-13, atol=1e-13)


def test_solve_horizon_breaks_ties_by_lowest_action_id():
    n_states = 19
    transitions = np.repeat(np.eye(n_states), 3, axis=0)
    rewards = np.tile([0.0, 1, 1], n_states) * np.repeat(np.arange(n_states) % 2, 3)
    mdp = sm.MDP.from_pairs(transitions, rewards, np.repeat(np.arange(n_states), 3), np.tile([2, 5, 9], n_states))
    assert (sm.solve_horizon(mdp, 9).policy == np.where(np.arange(n_states) % 2, 5, 2)).all()


def test_backward_induction_rejects_rtol_below_rounding_error():
    with pytest.raises(sm.ConvergenceError, match="rounding"):
        solve_bounded_reachability(
            build_two_state_model(), 5, np.array([False, True]), np.array([False, True]), True, rtol=1e-17
        )


@pytest.mark.parametrize("discount", [0.9, 1])
def test_solve_horizon_extrapolates_constant_residual(discount):
    solution = sm.solve_horizon(build_two_state_model(), 150, discount=discount)
    assert solution.iterations < 50
    assert solution.error_bound < 1e-9
    assert_bounds_enclose(solution, compute_exact_values(build_two_state_model(), 150, [0, 0], discount))
    assert_bounds_enclose(
        solution, compute_exact_values(build_two_state_model(), 150, [0, 0], discount, policy=solution.policy)
    )


def test_solve_horizon_extrapolates_a_trillion_steps():
    solution = sm.solve_horizon(build_two_state_model(), 10**12, keep="first")
    assert solution.values[0] == pytest.approx([2.8e12, 2.8e12], abs=2)
    assert solution.policy.tolist() == [[1, 0]]


def test_solve_horizon_keeps_zero_reward_absorbing_state_at_zero():
    mdp = build_model([(1, {0: 0.5, 1: 0.5})], [(0, {1: 1})])
    assert sm.solve_horizon(mdp, 10**9, keep="first").values.tolist() == [[2, 0]]


@pytest.mark.parametrize(
    "limit", [{"max_iterations": 2}, {"time_limit": 0}, {"callback": lambda iteration, *_: iteration == 3}]
)
def test_solve_horizon_returns_valid_bounds_when_stopped_by_limit(limit):
    rng, n_stopped = np.random.default_rng(3), 0
    for _ in range(60):
        mdp, discount = draw_tiny_model(rng), rng.choice([0.7, 1])
        try:
            solution = sm.solve_horizon(mdp, 8, discount=discount, **limit)
        except sm.ConvergenceError as error:
            solution, n_stopped = error.solution, n_stopped + 1
        assert solution.history[-1] == solution.error_bound
        assert_bounds_enclose(solution, compute_exact_values(mdp, 8, np.zeros(mdp.n_states), discount))
        assert_bounds_enclose(
            solution, compute_exact_values(mdp, 8, np.zeros(mdp.n_states), discount, policy=solution.policy)
        )
    assert n_stopped > 10


@pytest.mark.parametrize("steps", [10**13, 10**18])
def test_solve_horizon_rejects_table_exceeding_memory(steps):
    with pytest.raises(MemoryError, match='keep="first"'):
        sm.solve_horizon(build_two_state_model(), steps)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": -1}, "steps"),
        ({"steps": 2.5}, "steps"),
        ({"steps": 2, "keep": "last"}, "keep"),
        ({"steps": 2, "discount": 1.1}, "discount"),
        ({"steps": 2, "terminal": [1, 2, 3]}, "terminal has shape"),
        ({"steps": 2, "terminal": [1, np.nan]}, r"terminal\[1\]"),
    ],
)
def test_solve_horizon_rejects_invalid_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        sm.solve_horizon(build_two_state_model(), **options)


def test_solve_horizon_raises_on_overflow():
    with pytest.raises(sm.ModelError, match="too large"):
        sm.solve_horizon(build_model([(1e308, {1: 1})], [(9e307, {0: 1})]), 5)


def test_horizon_solution_pickles_and_has_three_line_repr():
    for steps in 0, 1000:
        solution = pickle.loads(pickle.dumps(sm.solve_horizon(build_two_state_model(), steps)))
        assert len(repr(solution).splitlines()) == 3
        assert solution.values.shape == (steps + 1, 2)


def test_solve_reachability_keeps_relative_accuracy_of_probabilities_converging_to_one():
    for loop_probability in np.linspace(0.3, 0.85, 12):
        mdp = build_model([(0, {0: loop_probability, 1: 1 - loop_probability})], [(0, {1: 1})])
        solution = sm.solve_reachability(mdp, [1], steps=300, max_iterations=300)
        assert solution.upper[-1, 0] == 0
        np.testing.assert_allclose(solution.values[:, 0], 1 - loop_probability ** np.arange(300, -1, -1), rtol=1e-12)


@pytest.mark.parametrize("penalty", [-1e15, -1e300, 1e300])
@pytest.mark.parametrize("keep", ["all", "first"])
def test_solve_horizon_discounts_rounding_error_of_terminal_penalty(penalty, keep):
    solution = sm.solve_horizon(build_two_state_model(), 3000, discount=0.5, terminal=[penalty, penalty], keep=keep)
    assert solution.values[0] == pytest.approx([44 / 9, 52 / 9], rel=1e-11)
    assert solution.policy[0].tolist() == [1, 0]


@pytest.mark.parametrize("discount", [0.9, 1])
@pytest.mark.parametrize("state_count", [3, 20])
@pytest.mark.parametrize(("reward", "terminal"), [(-1e15, 0), (-1e300, 0), (0, -1e15), (0, -1e300)])
def test_solve_horizon_is_accurate_where_penalty_is_unreachable(discount, state_count, reward, terminal):
    rng = np.random.default_rng(state_count)
    transitions, rewards = np.zeros((2, state_count + 1, state_count + 1)), rng.normal(size=(state_count + 1, 2))
    transitions[:, :-1, :-1] = rng.dirichlet(np.ones(state_count), (2, state_count))
    transitions[:, -1, -1], rewards[-1] = 1, reward
    expected = np.zeros(state_count)
    for _ in range(500):
        q = rewards[:-1].T + discount * transitions[:, :-1, :-1] @ expected
        expected = q.max(axis=0)
    options = {"discount": discount, "terminal": [0] * state_count + [terminal]}
    solution = sm.solve_horizon(sm.MDP(transitions, rewards), 500, **options)
    assert solution.values[0, :-1] == pytest.approx(expected, rel=1e-11)
    assert solution.policy[0, :-1].tolist() == q.argmax(axis=0).tolist()
    assert (solution.upper - solution.lower)[:, :-1].max() < 1e-8


@pytest.mark.parametrize("minimize", [False, True])
def test_solve_horizon_encloses_exact_values_with_terminal_penalties(minimize):
    rng = np.random.default_rng(7)
    for _ in range(60):
        mdp = draw_tiny_model(rng)
        terminal = rng.choice([0, 1, -1e15, 1e15, -1e300], mdp.n_states)
        options = {"discount": rng.choice([0.5, 1]), "terminal": terminal, "minimize": minimize}
        solution = sm.solve_horizon(mdp, 6, **options)
        assert_bounds_enclose(solution, compute_exact_values(mdp, 6, **options))
        assert_bounds_enclose(solution, compute_exact_values(mdp, 6, policy=solution.policy, **options))


@pytest.mark.parametrize(
    "tuning",
    [
        Tuning(
            small_horizon_max_work=0,
            min_sliced_ell_steps=0,
            max_sliced_ell_work_per_state=math.inf,
            max_sliced_ell_padding_ratio=math.inf,
        ),
        Tuning(small_horizon_max_work=0, compiled_horizon_max_step_work=0, min_sliced_ell_steps=math.inf),
        Tuning(
            small_horizon_max_work=0,
            compiled_horizon_max_step_work=0,
            min_sliced_ell_steps=math.inf,
            use_horizon_action_elimination=False,
        ),
        Tuning(horizon_batch_work=0),
        Tuning(small_horizon_max_work=math.inf),
    ],
    ids=["sliced_ell", "action_elimination", "full_backups", "single_step_batches", "compiled_loop"],
)
def test_backward_induction_encloses_exact_values_under_each_tuning(tuning):
    rng = np.random.default_rng(8)
    for _ in range(4):
        mdp = sm.MDP.from_pairs(*draw_pairs(rng, 11, 3, 2))
        terminal, goal = rng.normal(size=11), rng.random(11) < 0.3
        with use_tuning(tuning):
            rewards = sm.solve_horizon(mdp, 10, terminal=terminal)
            probabilities = solve_bounded_reachability(mdp, 10, goal, goal)
        assert_bounds_enclose(rewards, compute_exact_values(mdp, 10, terminal))
        assert_bounds_enclose(rewards, compute_exact_values(mdp, 10, terminal, policy=rewards.policy))
        assert_bounds_enclose(probabilities, compute_exact_values(mdp, 10, 1.0 * goal, absorbing_mask=goal))


@pytest.mark.parametrize("use_extrapolation", [False, True])
def test_solve_horizon_extrapolates_only_if_enabled(use_extrapolation, caplog):
    with caplog.at_level(logging.INFO, "sparsemdp"), use_tuning(Tuning(use_horizon_extrapolation=use_extrapolation)):
        solution = sm.solve_horizon(build_two_state_model(), 150, max_iterations=150)
    assert ("Extrapolating" in caplog.text) == (solution.iterations < 150) == use_extrapolation
    assert_bounds_enclose(solution, compute_exact_values(build_two_state_model(), 150, [0, 0]))


@pytest.mark.parametrize("is_probability", [False, True])
def test_backward_induction_accepts_matrix_free_transitions(is_probability):
    rng = np.random.default_rng(9)
    mdp = sm.MDP.from_pairs(*draw_pairs(rng, 11, 3, 2))
    names = "n_states", "n_pairs", "n_columns", "state_indptr", "max_row_nnz", "backup"
    transitions = SimpleNamespace(csr=None, **{name: getattr(mdp.csr, name) for name in names})
    goal = np.arange(11) < 2
    absorbing_mask = goal if is_probability else None
    operator = BellmanOperator(transitions, np.zeros(mdp.n_pairs) if is_probability else mdp.rewards, 1.0)
    solution = run_backward_induction(
        mdp, operator, 10, 1.0 * goal, Control(), minimize=False, absorbing_mask=absorbing_mask
    )
    assert_bounds_enclose(solution, compute_exact_values(mdp, 10, 1.0 * goal, absorbing_mask=absorbing_mask))
    assert_bounds_enclose(
        solution, compute_exact_values(mdp, 10, 1.0 * goal, policy=solution.policy, absorbing_mask=absorbing_mask)
    )
