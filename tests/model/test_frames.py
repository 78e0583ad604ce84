"""A Series or DataFrame indexed by state labels gives the same result in any row order."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sparsemdp as sm

TRANSITIONS = [[[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]], [[1, 0, 0], [1, 0, 0], [0, 1, 0]]]
REWARDS = [[3, 0], [2, -1], [0, -4]]
STATE_LABELS = ["new", "worn", "broken"]
REVERSED_LABELS = STATE_LABELS[::-1]
MACHINE = sm.MDP(TRANSITIONS, REWARDS, state_labels=STATE_LABELS, action_labels=["run", "service"])

READERS = {
    "values": lambda series: sm.bellman(MACHINE, series, discount=0.9),
    "terminal": lambda series: sm.solve_horizon(MACHINE, 2, terminal=series).values,
    "initial": lambda series: sm.solve(MACHINE, discount=0.9, method="value_iteration", initial=series).history,
    "start": lambda series: sm.occupancy(MACHINE, [0, 0, 1], series, discount=0.9),
    "goal": lambda series: sm.solve_reachability(MACHINE, series > 0.5, steps=1).values,
    "until": lambda series: sm.simulate(MACHINE, [0, 0, 1], "new", steps=9, until=series > 0.5).states,
    "policy": lambda series: sm.evaluate(MACHINE, (series > 0.5) * 1, discount=0.9).values,
    "simulated policy": lambda series: sm.simulate(MACHINE, (series > 0.5) * 1, "new", steps=30).states,
}


@pytest.mark.parametrize("name", READERS)
def test_series_arguments_are_aligned_by_label(name):
    vector, read_series = np.array([0.1, 0.2, 0.7]), READERS[name]
    assert_array_equal(read_series(pd.Series(vector[::-1], REVERSED_LABELS)), read_series(vector))
    assert_array_equal(read_series(pd.Series(vector)), read_series(vector))
    assert not np.array_equal(read_series(vector[::-1]), read_series(vector))


def test_occupancy_fills_missing_start_states_with_zero():
    start = pd.Series(["worn", "broken", "worn", "worn"]).value_counts(normalize=True)
    assert_allclose(sm.occupancy(MACHINE, [0, 0, 1], start, discount=0), [0, 0.75, 0.25])


@pytest.mark.parametrize("actions", [["run", "service"], [1, 0]])
def test_evaluate_accepts_action_column_of_solution_frame(actions):
    mdp = sm.MDP(TRANSITIONS, REWARDS, state_labels=[30, 10, 20], action_labels=actions)
    solution = sm.solve(mdp, discount=0.9)
    policy = solution.to_frame().set_index("state").sort_index()["action"]
    assert_array_equal(sm.evaluate(mdp, policy, discount=0.9).policy, solution.policy)


def test_evaluate_aligns_probability_frame_by_index_and_columns():
    table = np.array([[1, 0], [0.25, 0.75], [0, 1]])
    actual = sm.evaluate(MACHINE, pd.DataFrame(table[::-1, ::-1], REVERSED_LABELS, ["service", "run"]), discount=0.9)
    assert_array_equal(actual.policy, table)
    assert_array_equal(actual.values, sm.evaluate(MACHINE, table, discount=0.9).values)


def test_simulate_aligns_step_table_by_columns():
    step_table = pd.DataFrame([[0, 0, 1]] * 4, columns=REVERSED_LABELS)
    assert sm.simulate(MACHINE, step_table, "new", steps=4).actions.tolist() == [[1] * 4]


def test_unnamed_integer_index_with_gaps_is_positional():
    assert_array_equal(READERS["values"](pd.Series([1, 2, 3], [5, 6, 9])), READERS["values"]([1, 2, 3]))
    assert sm.solve_reachability(MACHINE, pd.Series([2], [7]), steps=0).values.tolist() == [[0, 0, 1]]


@pytest.mark.parametrize(
    ("mdp", "index", "message"),
    [
        (MACHINE, ["new", "worn", "gone"], "no state 'gone'"),
        (MACHINE, ["new", "worn"], "no entry for state 'broken'"),
        (MACHINE, ["new", "worn", "new"], "'new' twice"),
        (sm.MDP(TRANSITIONS, REWARDS), [2, 0, 1], "labels or row numbers"),
        (sm.MDP(TRANSITIONS, REWARDS, state_labels=[2, 0, 1]), [0, 1, 2], "labels or row numbers"),
    ],
)
def test_greedy_rejects_mismatched_series_index(mdp, index, message):
    with pytest.raises(ValueError, match=message):
        sm.greedy(mdp, pd.Series(1.0, index), discount=0.9)
