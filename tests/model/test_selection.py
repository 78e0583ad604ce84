"""Labels, indices, masks and predicates follow one rule in every argument that refers to states or actions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sparsemdp as sm
from sparsemdp.model.arguments import resolve_states
from sparsemdp.model.selection import resolve_state_indices


def build_cycle(state_labels, action_labels=None, **options):
    """Action a earns a + 1 and moves to the next state."""
    state_count, action_count = len(state_labels), len(action_labels or [0])
    transitions = [np.roll(np.eye(state_count), 1, axis=1)] * action_count
    rewards = np.tile(np.arange(1.0, action_count + 1), (state_count, 1))
    return sm.MDP(transitions, rewards, state_labels=state_labels, action_labels=action_labels, **options)


WALK = build_cycle(range(-5, 6))
GRID = build_cycle([(0, 0), (0, 1), (1, 0), "end"], sets={"end": np.array([2, 3]), "top": np.array([0, 1])})

# Each returns the index of the one state that `selection` refers to, in a model from build_cycle.
STATE_READERS = {
    "goal": lambda mdp, selection: sm.solve_to_goal(mdp, selection).values.argmin(),
    "reach": lambda mdp, selection: sm.solve_reachability(mdp, selection, steps=0).values.argmax(),
    "avoid": lambda mdp, selection: find_avoided_state(mdp, selection),
    "until": lambda mdp, selection: sm.simulate(
        mdp, lambda _: 0, np.eye(mdp.n_states)[0], steps=20, until=selection
    ).last_states[0],
    "start": lambda mdp, selection: sm.simulate(mdp, lambda _: 0, selection, steps=0).last_states[0],
    "occupancy": lambda mdp, selection: sm.occupancy(mdp, lambda _: 0, selection, discount=0.5).argmax(),
}


def find_avoided_state(mdp, selection):
    """The states from index 1 up to the avoided one cannot reach state 0."""
    probabilities = sm.solve_reachability(mdp, np.array([0]), avoid=selection).values
    return np.count_nonzero(probabilities == 0)


@pytest.mark.parametrize("reader", STATE_READERS)
@settings(derandomize=True, max_examples=25, deadline=None)
@given(labels=st.lists(st.integers(-3, 6), min_size=2, max_size=6, unique=True), as_array=st.booleans())
@pytest.mark.slow
def test_integer_state_labels_resolve_correctly_or_raise(reader, labels, as_array):
    mdp, read_index = build_cycle(np.array(labels) if as_array else labels), STATE_READERS[reader]
    for index, label in enumerate(labels):
        for selection in np.array([index]), np.arange(len(labels)) == index, label.__eq__:
            assert read_index(mdp, selection) == index
        for selection in label, [label], (label,), {label}, np.int64(label):
            if label != index and label in range(len(labels)):
                with pytest.raises(ValueError, match=rf"(?s)ambiguous.*state == {label}.*np.array\(\[{label}\]\)"):
                    read_index(mdp, selection)
            else:
                assert read_index(mdp, selection) == index


@settings(derandomize=True, max_examples=60, deadline=None)
@given(labels=st.lists(st.integers(-2, 5), min_size=1, max_size=4, unique=True))
@pytest.mark.slow
def test_integer_action_labels_resolve_correctly_or_raise(labels):
    mdp = build_cycle(["only"], labels)
    for index, label in enumerate(labels):
        policies = [np.array([index]), {"only": label}, pd.Series({"only": label})]
        for policy in [label], (label,), [float(label)], pd.Series([label]):
            if label != index and label in range(len(labels)):
                with pytest.raises(ValueError, match=r"(?s)ambiguous.*dict.*np.array"):
                    sm.evaluate(mdp, policy, discount=0)
            else:
                policies.append(policy)
        for policy in policies:
            assert sm.evaluate(mdp, policy, discount=0).action("only") == label
            assert sm.bellman(mdp, [0], policy, discount=0).tolist() == [index + 1]
            assert sm.simulate(mdp, policy, "only", steps=1).actions.tolist() == [[index]]


@pytest.mark.parametrize(
    ("mdp", "selection", "expected"),
    [
        (WALK, [-1, -5], [0, 4]),
        (WALK, range(-2, 0), [3, 4]),
        (WALK, [10], [10]),
        (WALK, pd.Series([-4]), [1]),
        (WALK, (label for label in [-3]), [2]),
        (WALK, lambda label: abs(label) == 5, [0, 10]),
        (WALK, [], []),
        (GRID, (0, 1), [1]),
        (GRID, [(1, 0), "end"], [2, 3]),
        (GRID, ((1, 0), (0, 0)), [0, 2]),
        (GRID, GRID.state_labels[1:3], [1, 2]),
        (GRID, [0, 1], [0, 1]),
        (GRID, [True, False, False, True], [0, 3]),
        (GRID, "end", [2, 3]),
        (GRID, ["end"], [3]),
        (build_cycle(["a", "b", "c"]), "b", [1]),
        (build_cycle(["a", "b", "c"]), np.array(["c"]), [2]),
        (build_cycle([0.5, 1.5, 2.5]), np.array([1.5]), [1]),
        (build_cycle([frozenset(), frozenset({0})]), frozenset({0}), [1]),
    ],
)
def test_read_states_accepts_all_selection_forms(mdp, selection, expected):
    assert np.flatnonzero(resolve_states(mdp, selection, "goal")).tolist() == expected


@pytest.mark.parametrize(
    ("mdp", "selection", "message"),
    [
        (WALK, [0], r"0 in goal is ambiguous: .* with label 0 \(index 5\) or the state with index 0 \(label -5\)"),
        (WALK, pd.Series([0]), "ambiguous"),
        (WALK, [-1, 10], "mixes labels and indices"),
        (WALK, [11], "no state 11"),
        (WALK, [10**400], "no state 10"),
        (WALK, np.array([-1]), "outside the range"),
        (WALK, [0, 1] * 5 + [0], "looks like a mask"),
        (WALK, [True], "mask of shape"),
        (WALK, {-1: False}, "not dict"),
        (WALK, lambda label: 0.5, "expected a boolean"),
        (GRID, (1, 1), r"no state \(1, 1\)"),
        (GRID, [[0, 1]], "must be state labels or indices"),
        (GRID, "bottom", "no state and no set"),
        (build_cycle(["a", "b"], sets={"a": np.array([1])}), "a", "ambiguous"),
    ],
)
def test_read_states_rejects_invalid_selection(mdp, selection, message):
    with pytest.raises(ValueError, match=message):
        resolve_states(mdp, selection, "goal")


def test_resolve_state_indices_preserves_order():
    assert resolve_state_indices(["end", (0, 1)], GRID.labels, GRID.n_states, "states").tolist() == [3, 1]


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ((0, 1), [0, 1, 0, 0]),
        ([(0, 1), "end"], [0, 0.5, 0, 0.5]),
        ("top", [0.5, 0.5, 0, 0]),
        ("end", [0, 0, 0, 1]),
        ([0, 0, 1, 0], [0, 0, 1, 0]),
        (GRID.state_labels, [0.25] * 4),
    ],
)
def test_occupancy_accepts_all_start_forms(start, expected):
    assert sm.occupancy(GRID, [0] * 4, start, discount=0).tolist() == expected


@pytest.mark.parametrize("action_labels", [["stay", "go", "jump"], [(0, 0), (0, 1), (-1, 0)], [10, 20, 30]])
def test_policy_lists_hold_action_labels(action_labels):
    mdp, policy = build_cycle(["a", "b"], action_labels), [action_labels[2], action_labels[1]]
    assert sm.policy_matrices(mdp, policy)[1].tolist() == [3, 2]
    assert sm.simulate(mdp, [policy, policy], "a", steps=2).actions.tolist() == [[2, 1]]


def test_tuple_labels_that_are_distributions_are_ambiguous():
    with pytest.raises(ValueError, match="action label and a row of probabilities"):
        sm.policy_matrices(build_cycle(["a"], [(0, 1), (1, 0)]), [(0, 1)])
