"""Implicit terminal states, and typos in their labels."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparsemdp as sm
from sparsemdp.model.construction.typos import find_near_matches
from tests.io.samples import write_and_load

MACHINE_TABLE = """state,action,next_state,probability,reward
good,run,good,0.5,2
good,run,{target},0.5,2
good,service,good,0.9,1
good,service,failed,0.1,1
"""
REPAIR_ROW = "failed,repair,good,1,-20\n"


@pytest.fixture(params=["file", "frame"])
def read_table(request, tmp_path):
    if request.param == "file":
        return lambda text, **options: write_and_load(tmp_path, "t.csv", text, **options)
    return lambda text, **options: sm.from_table(pd.read_csv(io.StringIO(text)), **options)


@pytest.mark.parametrize("typo", ["faild", "failled", "falied", "fauled", "fai1ed", "Failed", "fail ed", "FAILD"])
@pytest.mark.parametrize("suffix", ["", REPAIR_ROW])
def test_read_table_rejects_typo_in_target(read_table, typo, suffix):
    with pytest.raises(sm.ModelError, match="terminal=") as error:
        read_table(MACHINE_TABLE.format(target=typo) + suffix)
    assert repr(typo) in str(error.value)
    assert "'failed'" in str(error.value)


@pytest.mark.parametrize("terminal", [["faild"], "faild", np.array(["faild"]), True])
def test_read_table_accepts_declared_terminal_state(read_table, terminal):
    mdp = read_table(MACHINE_TABLE.format(target="faild") + REPAIR_ROW, terminal=terminal)
    solution = sm.solve(mdp, discount=0.9)
    assert (solution.value("good"), solution.value("faild")) == pytest.approx((2 / 0.55, 0), abs=1e-5)


@pytest.mark.parametrize(
    ("terminal", "message"),
    [(["failed"], "line 3: state 'faild'"), (["done"], "no such state"), (["good"], "transitions to other states")],
)
def test_terminal_option_accepts_only_the_listed_states(tmp_path, terminal, message):
    with pytest.raises(sm.ModelError, match=message):
        write_and_load(tmp_path, "t.csv", MACHINE_TABLE.format(target="faild"), terminal=terminal)


def test_terminated_column_declares_terminal_states(read_table):
    mdp = read_table("s,a,to,p,r,done\nplay,bet,win,0.5,1,1\nplay,bet,won,0.5,3,1\n")
    assert mdp.rewards.tolist() == [2, 0, 0]


@pytest.mark.parametrize(
    "labels",
    [
        ["state9", "state10"],
        ["goal", "goal2"],
        ["A", "B"],
        ["s1", "sT"],
        ["(1, 0)", "(-1, 0)"],
        ["cell 1_11", "cell 11_1"],
        ["healthy", "unhealthy"],
        ["day1 room a", "day1 room b", "day2 room a"],
        [("room", "a"), ("room", "b")],
    ],
)
def test_find_near_matches_ignores_systematic_labels(labels):
    assert list(find_near_matches(np.fromiter(labels, object), [len(labels) - 1])) == []


def test_find_near_matches_reports_label_with_same_number():
    labels = np.array(["day1 failed", "day2 failed", "day3 failed", "day2 faild"])
    assert list(find_near_matches(labels, [3])) == [(3, 1)]


@given(st.text("abcé", min_size=3, max_size=8), st.integers(0, 7), st.sampled_from(["", "x"]), st.booleans())
def test_find_near_matches_detects_every_single_edit(label, index, replacement, is_reversed):
    index %= len(label)
    labels = [label, label[:index] + replacement + label[index + 1 :]]
    assert list(find_near_matches(np.array(labels[::-1] if is_reversed else labels), [1])) == [(1, 0)]
