"""Near end components and rare events, solved in float64 alone, against 400-digit references."""

import decimal
import logging
from decimal import Decimal

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import sparsemdp as sm
from sparsemdp.runtime.tuning import Tuning, use_tuning

FLOAT64_ONLY = {"max_multiprecision_work": 0, "max_compiled_elimination_entries": 0}
CONTEXT = decimal.Context(prec=400)


def list_neighbors(shape):
    """Return each cell's neighbours in both directions of each axis. The edges reflect."""
    positions = np.indices(shape).reshape(len(shape), -1, 1)
    moves = np.kron(np.eye(len(shape), dtype=int), [-1, 1])[:, None]
    return np.ravel_multi_index(tuple(np.clip(positions + moves, 0, np.reshape(shape, (-1, 1, 1)) - 1)), shape)


def build_lattice(shape, weights, reward=-1.0):
    """`weights` broadcasts to (states, actions, directions)."""
    neighbors = list_neighbors(shape)
    weights = np.broadcast_to(weights, (len(neighbors), np.shape(weights)[-2], neighbors.shape[1]))
    state_count, action_count, degree = weights.shape
    rows = np.arange(state_count * action_count).repeat(degree)
    transitions = sp.csr_array((weights.ravel(), (rows, neighbors.repeat(action_count, axis=0).ravel())))
    states, actions = np.divmod(np.arange(state_count * action_count), action_count)
    return sm.MDP.from_pairs(transitions, np.full(len(states), reward), states, actions, normalize=True)


def build_slippery_lattice(shape, odds):
    """Each action makes one direction `odds` times as likely as each other."""
    return build_lattice(shape, 1 + (odds - 1) * np.eye(2 * len(shape)))


def build_metastable_lattice(shape, odds, rng, well_count=1):
    """Steps towards the nearest of some random cells are `odds` times as likely. The actions matter only a little."""
    neighbors = list_neighbors(shape)
    positions = np.indices(shape).reshape(len(shape), -1).T
    centres = np.array(shape) * rng.uniform(0.2, 0.8, (well_count, len(shape)))
    distances = np.abs(positions[:, None] - centres).sum(2).min(1)
    drift = np.where(distances[neighbors] < distances[:, None], odds, 1.0)
    return build_lattice(shape, drift[:, None] * rng.uniform(1, 1.5, (len(neighbors), 2, neighbors.shape[1])))


def read_rows(mdp):
    transitions, rows = mdp.transitions, []
    for start, stop in zip(transitions.indptr[:-1], transitions.indptr[1:], strict=True):
        weights = [Decimal(p) for p in transitions.data[start:stop]]
        rows.append({int(j): p / sum(weights) for j, p in zip(transitions.indices[start:stop], weights, strict=True)})
    return rows


def evaluate_rows(rows, reward, exit_values):
    """Solve V = reward + P·V outside `exit_values` by banded Gaussian elimination."""
    reduced = []
    for state, row in enumerate(rows):
        row, constant = ({}, Decimal(exit_values[state])) if state in exit_values else (dict(row), Decimal(reward))
        while row and (column := min(row)) < state:
            weight = row.pop(column)
            constant += weight * reduced[column][1]
            for successor, p in reduced[column][0].items():
                row[successor] = row.get(successor, 0) + weight * p
        pivot = 1 - row.pop(state, Decimal(0))
        reduced.append(({j: p / pivot for j, p in row.items()}, constant / pivot))
    values = {}
    for state, (row, constant) in reversed(list(enumerate(reduced))):
        values[state] = constant + sum(p * values[j] for j, p in row.items())
    return [values[state] for state in range(len(rows))]


def compute_reference_values(mdp, policy, reward, exit_values, sign):
    """Return the values of `policy`, and the optimal values by policy iteration from it."""
    with decimal.localcontext(CONTEXT):
        rows, action_count, policy, policy_values = read_rows(mdp), mdp.n_actions, policy.tolist(), None
        while True:
            values = evaluate_rows([rows[s * action_count + a] for s, a in enumerate(policy)], reward, exit_values)
            policy_values, previous_policy = policy_values or values, policy.copy()
            for state in set(range(mdp.n_states)) - set(exit_values):
                state_rows = rows[state * action_count : (state + 1) * action_count]
                q_values = [sign * sum(p * values[j] for j, p in row.items()) for row in state_rows]
                if max(q_values) - q_values[policy[state]] > abs(values[state]) * Decimal("1e-200"):
                    policy[state] = q_values.index(max(q_values))
            if policy == previous_policy:
                return policy_values, values


def check_criterion(mdp, criterion, avoided_state, rtol=1e-6, **tuning):
    goal, minimize = mdp.n_states - 1, criterion in ("pmin", "longest")
    with use_tuning(Tuning(**(FLOAT64_ONLY | tuning))):
        if criterion in ("pmax", "pmin"):
            solution = sm.solve_reachability(mdp, [goal], avoid=[avoided_state], minimize=minimize, rtol=rtol)
            reward, exit_values = 0, {goal: 1, avoided_state: 0}
        else:
            solution = sm.solve_to_goal(mdp, [goal], minimize=minimize, rtol=rtol)
            reward, exit_values = -1, {goal: 0}
    assert (solution.errors <= rtol * np.abs(solution.values) + 2.3e-308).all()
    for expected in compute_reference_values(mdp, solution.policy, reward, exit_values, -1 if minimize else 1):
        for value, error, expected_value in zip(solution.values, solution.errors, expected, strict=True):
            assert abs(CONTEXT.subtract(Decimal(value), expected_value)) <= Decimal(error) + Decimal("1e-330")


@pytest.mark.parametrize(
    ("shape", "odds", "criterion"),
    [((60,), 4, "pmax"), ((9, 9), 3000, "pmax"), ((9, 9), 3000, "pmin"), ((6, 3, 3), 1e6, "pmax")],
    ids=str,
)
def test_near_end_component_is_certified_by_merging(shape, odds, criterion, caplog):
    with caplog.at_level(logging.INFO, "sparsemdp"):
        mdp = build_slippery_lattice(shape, odds)
        check_criterion(mdp, criterion, 0 if len(shape) == 1 else mdp.n_states // 2 + 1)
    assert "Merged flat regions" in caplog.text


@pytest.mark.parametrize("criterion", ["pmax", "pmin", "shortest", "longest"])
@pytest.mark.parametrize(("shape", "odds", "well_count"), [((90,), 20, 1), ((120,), 30, 3), ((7, 8), 1e8, 2)], ids=str)
def test_rare_events_with_a_choice_of_actions(shape, odds, well_count, criterion):
    check_criterion(build_metastable_lattice(shape, odds, np.random.default_rng(1), well_count), criterion, 0)


@pytest.mark.slow
@settings(max_examples=40)
@given(
    shape=st.sampled_from([(30,), (70,), (4, 9), (6, 6)]),
    log_odds=st.integers(1, 5),
    well_count=st.integers(0, 3),
    criterion=st.sampled_from(["pmax", "pmin", "shortest", "longest"]),
    seed=st.integers(0, 2**16),
)
def test_random_lattice_matches_reference(shape, log_odds, well_count, criterion, seed):
    rng, odds = np.random.default_rng(seed), 10.0 ** (log_odds * len(shape) / 2)
    mdp = build_metastable_lattice(shape, odds, rng, well_count) if well_count else build_slippery_lattice(shape, odds)
    check_criterion(mdp, criterion, int(rng.integers(mdp.n_states - 1)) if len(shape) > 1 else 0)


@pytest.mark.parametrize("criterion", ["pmax", "pmin"])
def test_merging_unequal_values_keeps_the_bounds_valid(criterion, caplog):
    with caplog.at_level(logging.INFO, "sparsemdp"):
        check_criterion(build_slippery_lattice((9, 9), 30), criterion, 40, rtol=0.01, flat_region_rtols=(1e-4,))
    assert "Merged flat regions" in caplog.text


def test_tolerance_near_rounding_error_on_near_end_component():
    check_criterion(build_slippery_lattice((9, 9), 3000), "pmin", 41, rtol=1e-12)


@pytest.mark.parametrize("minimize", [False, True])
def test_probabilities_that_underflow_match_closed_form(minimize):
    """The minimum is that of the gambler's ruin with the worse odds, and so is the maximum if both odds are bad."""
    state_count, ratio = 1500, 4 if minimize else 2
    mdp = build_lattice((state_count,), [[4, 1], [1, 4] if minimize else [2, 1]])
    with use_tuning(Tuning(**FLOAT64_ONLY)):
        solution = sm.solve_reachability(mdp, [state_count - 1], avoid=[0], minimize=minimize)
    expected = np.array([(ratio**state - 1) / (ratio ** (state_count - 1) - 1) for state in range(state_count)])
    assert expected[1] == 0
    assert (np.abs(solution.values - expected) <= solution.errors + 5e-324).all()
    assert (solution.errors <= 1e-6 * expected + 2.3e-308).all()


def test_hitting_time_that_overflows_raises_without_multiprecision():
    with use_tuning(Tuning(**FLOAT64_ONLY)), pytest.raises(sm.ModelError, match="too large for float64"):
        sm.solve_to_goal(build_lattice((3000,), [[4, 1], [1, 4]]), [2999], minimize=True)


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("well_count", [0, 2])
def test_total_reward_with_terminal_rewards_of_both_signs(well_count, minimize):
    shape, rng = (7, 8), np.random.default_rng(3)
    lattice = (
        build_metastable_lattice(shape, 1e6, rng, well_count) if well_count else build_slippery_lattice(shape, 1e4)
    )
    exit_values = {lattice.n_states - 1: 1, 0: -2}
    terminal_rewards = np.array([exit_values.get(state, 0) for state in range(lattice.n_states)])
    is_terminal_pair = terminal_rewards[lattice.states] != 0
    transitions = np.where(is_terminal_pair[:, None], np.eye(56)[lattice.states], lattice.transitions.toarray())
    rewards = np.where(is_terminal_pair, 0, transitions @ terminal_rewards)
    mdp = sm.MDP.from_pairs(transitions, rewards, lattice.states, lattice.actions)
    with use_tuning(Tuning(**FLOAT64_ONLY)):
        solution = sm.solve(mdp, discount=1, minimize=minimize)
    assert solution.error_bound <= 2e-8
    for expected in compute_reference_values(lattice, solution.policy, 0, exit_values, -1 if minimize else 1):
        errors = np.abs(solution.values - np.array(expected, float))[terminal_rewards == 0]
        assert errors.max() <= solution.error_bound + 1e-15
