import numpy as np
import pytest

import sparsemdp as sm
from sparsemdp.cli.state_selectors import select_states

MODEL = sm.MDP(
    [np.eye(5)],
    np.zeros(5),
    state_labels=[(0, 1), "a,b", 7, "odd", "last"],
    sets={"low": [0, 1, 2], "even": [0, 2, 4], "odd": [1, 3], "last": [4]},
)


@pytest.mark.parametrize(
    ("selector", "expected_states"),
    [
        ("low", [0, 1, 2]),
        ("7", [2]),
        ("a,b", [1]),
        ("last", [4]),
        ("(0,1), 7", [0, 2]),
        ("!low", [3, 4]),
        ("low & !even, last", [1, 4]),
    ],
)
def test_select_states_evaluates_expressions(selector, expected_states):
    assert np.flatnonzero(select_states(MODEL, selector, "--reach")).tolist() == expected_states


@pytest.mark.parametrize(
    ("selector", "expected_message"), [("odd", "both a set and a state"), ("2", "no set or state '2'"), ("low,", "''")]
)
def test_select_states_rejects_ambiguous_and_unknown_names(selector, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        select_states(MODEL, selector, "--reach")
