"""At discount 1, the policy has the least expected step count among the optimal policies."""

import copy
import dataclasses
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest

import sparsemdp as sm
from sparsemdp.runtime.tuning import Tuning, use_tuning
from sparsemdp.solvers.discounted.solve import METHODS
from sparsemdp.solvers.total import tie_breaking
from tests import exact_undiscounted as exact
from tests.exact import build_policy_chain
from tests.solvers.total.test_enumeration import MODEL_COUNT, assert_within_bounds, generate_tiny_models
from tests.variants import select_states


def round_chain(rows, rewards):
    """Recover the rational numbers that the floats approximate, in which the ties are exact."""
    return [[p.limit_denominator(10**5) for p in row] for row in rows], [r.limit_denominator(10**5) for r in rewards]


def count_steps(rows, terminal_states):
    return exact.compute_goal_rewards(rows, [Fraction(1)] * len(rows), terminal_states, math.inf)


def assert_minimal_step_counts(solution, evaluate_chain, terminal_states=frozenset()):
    """`evaluate_chain` returns the exact values of one policy."""
    mdp, sign = solution.mdp, -1 if solution.minimize else 1
    error_bounds = getattr(solution, "errors", solution.error_bound)
    assert_within_bounds(solution.values, evaluate_chain(*build_policy_chain(mdp, solution.policy)), error_bounds)
    chains = [round_chain(*chain) for chain in exact.enumerate_chains(mdp)]
    terminal_states = terminal_states | {i for i in range(mdp.n_states) if all(rows[i][i] == 1 for rows, _ in chains)}
    finite_states = np.flatnonzero(np.isfinite(solution.values))
    values = [evaluate_chain(*chain) for chain in chains]
    step_counts = [count_steps(rows, terminal_states) for rows, _ in chains]
    actual = count_steps(build_policy_chain(mdp, solution.policy)[0], terminal_states)
    for i in finite_states:
        scores = [-math.inf if v[i] is exact.NO_LIMIT or v[i] != v[i] else sign * v[i] for v in values]
        optimum = max(scores)
        expected = min(counts[i] for counts, score in zip(step_counts, scores, strict=True) if score == optimum)
        assert actual[i] <= expected * (1 + 1e-9)


def generate_tied_models(seed, count):
    """Yield models whose rewards are differences of a potential, less a loss in some pairs, with an absorbing state."""
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        state_count = rng.integers(2, 5)
        states = np.append(np.repeat(np.arange(state_count), 2 + (state_count < 4)), state_count)
        weights = rng.integers(1, 4, (len(states), state_count + 1)) * (
            rng.random((len(states), state_count + 1)) < 0.4
        )
        weights[:, -1] += 1
        weights[-1, :-1] = 0
        potential = np.append(rng.integers(-9, 10, state_count), 0)
        totals = weights.sum(axis=1)
        losses = (rng.random(len(states)) < 0.2) & (states < state_count)
        rewards = ((potential[states] - losses) * totals - weights @ potential) / (10 * totals)
        sign = int(rng.choice([1, -1]))
        actions = np.arange(len(states)) - np.searchsorted(states, states)
        yield sm.MDP.from_pairs(weights / totals[:, None], sign * rewards, states, actions), sign < 0


def generate_rational_models(seed):
    for mdp, rng in generate_tiny_models(seed, False):
        numbers = np.concatenate([mdp.csr.data, mdp.rewards])
        if all(abs(Fraction(x).limit_denominator(100) - x) < 1e-15 for x in numbers):
            yield mdp, bool(rng.integers(2))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("tol", [None, 1e-2])
@pytest.mark.slow
def test_solve_minimizes_steps_among_ties_up_to_rounding(method, tol):
    for mdp, minimize in generate_tied_models(0, MODEL_COUNT // 20):
        solution = sm.solve(mdp, discount=1, minimize=minimize, method=method, tol=tol)
        assert_minimal_step_counts(solution, exact.compute_total_rewards)


@pytest.mark.slow
def test_solve_minimizes_steps_with_zero_reward_cycles_and_infinite_values():
    for mdp, minimize in generate_rational_models(10):
        try:
            solution = sm.solve(mdp, discount=1, minimize=minimize)
        except sm.ModelError:
            continue
        assert_minimal_step_counts(solution, exact.compute_total_rewards)


@pytest.mark.slow
def test_solve_reachability_minimizes_steps():
    for mdp, minimize in generate_rational_models(11):
        goal, avoid = {mdp.n_states - 1}, {0} if mdp.n_states > 3 else set()
        solution = sm.solve_reachability(
            mdp, select_states(mdp, goal), avoid=select_states(mdp, avoid) or None, minimize=minimize
        )
        assert_minimal_step_counts(
            solution, lambda rows, _, g=goal, a=avoid: exact.compute_reachability(rows, g, a), goal | avoid
        )


@pytest.mark.parametrize("missed", ["forbidden", "infinite"])
@pytest.mark.slow
def test_solve_to_goal_minimizes_steps(missed):
    for mdp, minimize in (*generate_rational_models(12), *generate_tied_models(1, MODEL_COUNT // 20)):
        goal, missed_value = {mdp.n_states - 1}, math.inf if minimize or missed == "infinite" else -math.inf
        try:
            solution = sm.solve_to_goal(mdp, select_states(mdp, goal), minimize=minimize, missed=missed)
        except sm.ModelError:
            continue
        assert_minimal_step_counts(
            solution, lambda *chain, g=goal, v=missed_value: exact.compute_goal_rewards(*chain, g, v), goal
        )


def compute_lake_step_count(mdp, policy):
    """Solve the dense linear system for the expected steps from state 0 to an absorbing state."""
    chain = sm.policy_matrices(mdp, policy)[0].toarray()
    is_transient = chain.diagonal() < 1
    system = np.eye(is_transient.sum()) - chain[np.ix_(is_transient, is_transient)]
    return np.linalg.solve(system, np.ones(len(system)))[0]


def compute_min_lake_step_count(mdp):
    """Run dense value iteration for the values, and again for the step counts of the tied actions."""
    transitions = mdp.csr.to_csr().toarray()
    is_transient = np.minimum.reduceat(transitions[np.arange(mdp.n_pairs), mdp.states], mdp.csr.state_indptr[:-1]) < 1
    values, step_counts = np.zeros((2, mdp.n_states))
    for _ in range(5000):
        values = np.maximum.reduceat(mdp.rewards + transitions @ values, mdp.csr.state_indptr[:-1])
    costs = np.where(mdp.rewards + transitions @ values > values[mdp.states] - 1e-9, 1, np.inf)
    for _ in range(5000):
        step_counts = is_transient * np.minimum.reduceat(costs + transitions @ step_counts, mdp.csr.state_indptr[:-1])
    return step_counts[0]


@pytest.mark.parametrize(("name", "max_step_count"), [("FrozenLake-v1", 49), ("FrozenLake8x8-v1", 117)])
def test_solvers_minimize_steps_on_frozen_lake(name, max_step_count):
    environment = pytest.importorskip("gymnasium").make(name)
    mdp = sm.from_gymnasium(environment)
    expected = compute_min_lake_step_count(mdp)
    assert expected < max_step_count
    solutions = [sm.solve(mdp, discount=1, method=method) for method in METHODS]
    solutions.append(sm.solve_reachability(mdp, np.array([environment.observation_space.n - 1])))
    for solution in solutions:
        assert compute_lake_step_count(mdp, solution.policy) == pytest.approx(expected, rel=1e-6)
        assert sm.evaluate(mdp, solution, discount=1).values[:-1] == pytest.approx(solution.values[:-1], abs=1e-8)


def build_slow_or_fast_model(fast_reward=1.0):
    """In state 0, action 0 earns 1 in two steps, and action 1 earns `fast_reward` in one."""
    return sm.MDP.from_transitions([0, 0, 1, 2], [0, 1, 0, 0], [1, 2, 2, 2], [1, 1, 1, 1], [0, fast_reward, 1, 0])


@pytest.mark.parametrize("loss", [10.0**-exponent for exponent in range(8, 18)])
def test_tie_breaking_selects_faster_action_only_within_error_bound(loss):
    solution = sm.solve_to_goal(build_slow_or_fast_model(1 - loss), [2])
    assert_within_bounds(solution.values[:1], [Fraction([1, 1 - loss][solution.policy[0]])], solution.errors[0])
    assert solution.policy[0] == 1 or loss > 1e-15


def test_tie_breaking_rejects_accumulating_loss_and_keeps_exact_tie():
    # In each corridor state, action 1 skips one state and loses 2e-13; only in state 0 it loses nothing.
    length = 400
    sources = np.repeat(np.arange(length), 2)
    actions = np.tile([0, 1], length)
    targets = np.minimum(sources + 1 + actions, length)
    rewards = (targets == length) - 2e-13 * actions * (sources > 0)
    columns = np.append(sources, length), np.append(actions, 0), np.append(targets, length)
    mdp = sm.MDP.from_transitions(*columns, np.ones(2 * length + 1), np.append(rewards, 0))
    solution = sm.solve_to_goal(mdp, [length])
    values = [Fraction(0)] * (length + 1)
    for state in reversed(range(length)):
        pair = 2 * state + solution.policy[state]
        values[state] = Fraction(rewards[pair]) + values[targets[pair]]
    assert_within_bounds(solution.values, values, solution.errors)
    assert solution.policy[0] == 1


def test_tie_breaking_ignores_unreachable_large_penalty():
    columns = [0, 0, 1, 2, 3], [0, 1, 0, 0, 0], [1, 2, 2, 2, 2], np.ones(5), [0, 0.999, 1, 0, -1e15]
    assert sm.solve(sm.MDP.from_transitions(*columns), discount=1).policy[0] == 0


def test_tie_breaking_selects_action_if_step_count_overflows():
    columns = [0, 0, 0, 0, 1], [0, 0, 1, 1, 0], [0, 1, 0, 1, 1], [1, 1e-320, 1, 2e-320, 1], np.zeros(5)
    solution = sm.solve_reachability(sm.MDP.from_transitions(*columns), [1])
    assert (solution.value(0), solution.action(0) in (0, 1)) == (1, True)


def test_policy_is_computed_once_on_first_access(monkeypatch):
    calls, compute_actions = [], tie_breaking._compute_actions
    monkeypatch.setattr(tie_breaking, "_compute_actions", lambda *args: calls.append(1) or compute_actions(*args))
    solution = sm.solve(build_slow_or_fast_model(), discount=1)
    assert (solution.value(0), solution.q[0], calls) == (1, 1, [])
    solution.values[:] = 7
    assert (solution.policy[0], solution.action(0), calls) == (1, 1, [1])
    with pytest.raises(AttributeError, match="polcy"):
        _ = solution.polcy


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, dataclasses.replace, lambda s: pickle.loads(pickle.dumps(s))]
)
def test_solution_copy_stores_computed_policy(duplicate):
    mdp = build_slow_or_fast_model()
    for solution in sm.solve(mdp, discount=1), sm.solve_to_goal(mdp, [2]), sm.solve_reachability(mdp, [2]):
        result = duplicate(solution)
        assert vars(result).keys() - {"_state_errors"} == {field.name for field in dataclasses.fields(solution)}
        assert result.to_frame().action.tolist() == [1, 0, 0]
        assert "policy=[1, 0, 0]" in repr(result)


def test_tie_breaking_on_many_components_with_huge_step_counts():
    # Each group of 150 states is a walk that drifts away from the next group, under both actions.
    state_count = 30_000
    states = np.repeat(np.arange(state_count), 4)
    actions, moves_up = np.tile([0, 0, 1, 1], state_count), np.tile([1, 0, 1, 0], state_count)
    targets = np.where(moves_up, states + 1, states - (states % 150 > 0))
    probabilities = np.tile([0.2, 0.8, 0.3, 0.7], state_count)
    columns = zip((states, actions, targets, probabilities), (state_count, 0, state_count, 1), strict=True)
    mdp = sm.MDP.from_transitions(*(np.append(*column) for column in columns), np.zeros(len(states) + 1))
    assert (sm.solve_reachability(mdp, [state_count]).policy[:-1] == 1).all()


@pytest.mark.parametrize("name", ["garnet", "savings", "maze", "server"])
@pytest.mark.parametrize("horizon", [2**23, 2**10])
def test_almost_sure_reachability_minimizes_steps(name, horizon):
    """The short horizon makes the undiscounted solver finish. The rows of `savings` are deduplicated."""
    mdp = sm.examples.find(name)(scale=0.02)
    goal = mdp.sets.get("goal", np.arange(mdp.n_states) % 200 == 0)
    unit_costs = mdp.with_rewards(np.ones(mdp.n_pairs))
    expected = sm.solve_to_goal(unit_costs, goal, minimize=True).values
    with use_tuning(Tuning(step_count_horizon=horizon)):
        policy = sm.solve_reachability(mdp, goal).policy
    chain = sm.MDP([sm.policy_matrices(mdp, policy)[0]], np.ones(mdp.n_states))
    assert sm.solve_to_goal(chain, goal, minimize=True).values == pytest.approx(expected, rel=1e-4)
