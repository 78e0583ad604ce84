import lzma

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparsemdp as sm
from sparsemdp.io.tables import factorization
from tests.io.samples import TABLE, TABLE_SNAPSHOT, snapshot_model, write_and_load

HEADER = "state,action,next_state,probability,reward\n"


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace(".", ",").replace("1250", "1.250"),
        TABLE.replace(",", "\t").replace("next_state", " Next State"),
        "My shop, 2024\n\n" + TABLE.replace("\nNA", "\n\n,,,,\nNA") + "  \n",
        TABLE.replace("0.75", "3/4").replace("0.25", "25%").replace("-2", "−2"),
        TABLE.replace("-1250.5", '"(1,250.5)"').replace("-2", "2-").replace("0.75", "０．７５"),
        TABLE.replace(",", " , ").replace("\n", ",\n"),
    ],
)
def test_load_accepts_common_dialects(tmp_path, text):
    assert snapshot_model(write_and_load(tmp_path, "t.csv", text)) == TABLE_SNAPSHOT


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("0.25", "some"), "line 3: the probability 'some' is not a number"),
        (TABLE.replace("0.25", "0,25"), "line 3: there are more cells"),
        (TABLE.replace("0.25", "inf"), "line 3: the probability inf is infinite"),
        (TABLE.replace("-2", "(-2)"), "line 3: the reward .* is not a number"),
        (TABLE[:-3], "line 6: the reward is missing"),
        (TABLE.replace("wait,low,1", "wait,Low,1"), "line 4: state 'Low' is never left"),
        (TABLE.replace("reward", "cost"), "minimize=True"),
        (HEADER + "0,0,0,0.333,1\n" * 3, "normalize=True"),
        ("s;a;to;p;r\n0;0;0;1;1.250\n", "line 2: .* thousands"),
        ("s,a,to,idoutcome,p,r\n0,0,0,0,1,1\n0,0,0,1,1,2\n", "outcome="),
        (HEADER, "no rows"),
    ],
)
def test_load_reports_cause_of_invalid_table(tmp_path, text, message):
    with pytest.raises(sm.ModelError, match=message):
        write_and_load(tmp_path, "t.csv", text)


def test_load_selects_outcome_with_one_based_ids(tmp_path):
    mdp = write_and_load(tmp_path, "t.csv", "s,a,to,idoutcome,p,r\n1,1,2,0,1,5\n1,1,2,1,1,7\n", outcome=1)
    assert (mdp.state_labels.tolist(), mdp.rewards.tolist()) == ([1, 2], [7, 0])


def test_load_matches_unknown_headers_by_position(tmp_path):
    (tmp_path / "rewards.csv").write_text("i,k,v\n1,0,3\n0,0,2\n")
    assert write_and_load(tmp_path, "transitions.csv", "i,k,j,x\n0,0,1,1\n1,0,0,1\n").rewards.tolist() == [2, 3]


@pytest.mark.slow
def test_load_handles_text_and_errors_beyond_the_sample(tmp_path):
    row_count = 300_000
    text = HEADER + "".join(f"{state},0,{state + 1},1,0.5\n" for state in range(row_count))
    mdp = write_and_load(tmp_path, "t.csv", text + f'\n{row_count},0,"the\nend",1,1/4\n')
    assert mdp.state_labels.tolist() == [*range(row_count + 1), "the\nend"]
    assert mdp.rewards.sum() == row_count / 2 + 0.25
    with pytest.raises(sm.ModelError, match=f"line {row_count + 2}: there are more cells"):
        write_and_load(tmp_path, "t.csv", text + "0,1,0,1,0,5\n")


def test_save_escapes_formula_labels(tmp_path):
    sm.save(sm.MDP([[[1]]], [-1], state_labels=["=A1"], action_labels=["@x"]), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == HEADER + "'=A1,'@x,'=A1,1.0,-1.0\n"


@given(
    st.lists(st.text("aA01.'\"=-, \t\n;é", max_size=3), min_size=1, max_size=5, unique=True),
    st.sampled_from(["t.csv", "t.tsv.gz"]),
    st.floats(-1e300, 1e300),
)
def test_save_and_load_round_trip(tmp_path_factory, labels, name, reward):
    n_states = len(labels)
    path = tmp_path_factory.getbasetemp() / name
    mdp = sm.MDP([np.eye(n_states)[[0] * n_states]], [reward] * n_states, state_labels=labels, sets={"init": [0]})
    sm.save(mdp, path)
    assert snapshot_model(sm.load(path)) == snapshot_model(mdp)


@pytest.mark.parametrize("title", ["A title\n\n", '"A long\ntitle"\n', '"A title\n\n', '\n"A", "title"\n'])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_load_counts_title_and_blank_lines_in_errors(tmp_path, title, newline):
    def load_text(text):
        return write_and_load(tmp_path, "t.csv", text.replace("\n", newline))

    text = title + TABLE.replace("reward", "reward,note").replace("\nNA", "\n\n,,,,\nNA")
    for note in "", ",fine", ',"two\nlines\nor, three"':
        assert snapshot_model(load_text(text.replace(",-2", ",-2" + note))) == TABLE_SNAPSHOT
    for last_line, message in [
        ("NA,go,NA,1,0,a,b", "there are more cells"),
        ('NA,"go,NA,1,0', "a quote is never closed"),
        ("NA,go,,1,0", "the next_state is missing"),
        ("NA,go,NA,-1,0", "the probability -1.0 is negative"),
    ]:
        with pytest.raises(sm.ModelError, match=f"line 13: {message}"):
            load_text(text + last_line)


@pytest.mark.parametrize("length", [7, 8, 15, 16, 17, 500])
def test_load_does_not_truncate_long_labels_beyond_the_sample(tmp_path, length):
    suffixes = ["é" * length + "a", "é" * length + "b"]
    text = HEADER + "".join(f"s{state},go,s0,1,0\n" for state in [*range(1100), *suffixes])
    assert write_and_load(tmp_path, "t.csv", text).state_labels[-2:].tolist() == ["s" + suffix for suffix in suffixes]


def test_load_distinguishes_labels_with_equal_hashes(tmp_path, monkeypatch):
    monkeypatch.setattr(factorization, "_HASH_MULTIPLIER", np.uint64(0))
    assert snapshot_model(write_and_load(tmp_path, "t.csv", TABLE)) == TABLE_SNAPSHOT


@pytest.mark.parametrize("spelling", ["WAIT", "Wait.", "wait\u200b", "ｗａｉｔ", "“wait”"])
@pytest.mark.parametrize("normalize", [False, True])
def test_load_rejects_near_duplicate_actions(tmp_path, spelling, normalize):
    for count in 1, 2:
        with pytest.raises(sm.ModelError, match=r"line 5: action .* nearly matches 'wait' in line 4"):
            write_and_load(tmp_path, "t.csv", TABLE.replace("NA,wait", f"NA,{spelling}", count), normalize=normalize)


def test_load_accepts_near_duplicate_actions_of_one_state(tmp_path):
    mdp = write_and_load(tmp_path, "t.csv", HEADER + "0,r,0,1,1\n0,R,1,1,2\n1,R,0,1,3\n")
    assert mdp.action_labels.tolist() == ["r", "R"]
    sm.save(mdp, tmp_path / "t.csv")
    assert snapshot_model(sm.load(tmp_path / "t.csv")) == snapshot_model(mdp)
    disjoint_mdp = sm.MDP.from_transitions([0, 1], [0, 1], [1, 0], [1, 1], [0, 0], action_labels=["r", "R"])
    with pytest.raises(ValueError, match="typo of 'r'"):
        sm.save(disjoint_mdp, tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("true_cell", "false_cell"), [("1", "0"), ("True", "False"), ("TRUE", "FALSE"), ("yes", "no"), ("1", "")]
)
@pytest.mark.parametrize(("source", "target"), [(0, 1), (1, 2), ("x", "y")])
def test_load_ends_episode_at_terminated_transition(tmp_path, true_cell, false_cell, source, target):
    text = f"s,a,to,p,r,done\n{source},0,{target},1,1,{false_cell}\n\n"
    text += f"{target},0,{source},0.5,2,{true_cell}\n{target},0,{target},0.5,2,{false_cell}\n"
    mdp = write_and_load(tmp_path, "t.csv", text)
    assert sm.solve(mdp, discount=0.5).values == pytest.approx([7 / 3, 8 / 3, 0], abs=1e-5)
    assert mdp.sets["terminated"].tolist() == [False, False, True]
    sm.save(mdp, tmp_path / "t.csv")
    assert snapshot_model(sm.load(tmp_path / "t.csv")) == snapshot_model(mdp)


def test_load_keeps_absorbing_target_of_terminated_transition(tmp_path):
    mdp = write_and_load(tmp_path, "t.csv", "s,a,to,p,r,terminated\nx,go,goal,1,5,true\n")
    assert snapshot_model(mdp)[1:] == (
        [["x", "goal"], ["go"]],
        {"terminal": [False, True], "terminated": [False, True]},
    )


@pytest.mark.parametrize("first_id", [0, 1])
@pytest.mark.parametrize("header", ["idstatefrom", '"idstatefrom"', "idStateFrom "])
def test_load_reads_initial_states_from_craam_sidecar(tmp_path, first_id, header):
    source, target = first_id, first_id + 1
    text = f"{header},idaction,idstateto,probability,reward\n"
    text += f"{source},{source},{target},1,1\n{target},{source},{source},1,0\n"
    initial_path = tmp_path / "initial.csv.xz"
    initial_path.write_bytes(lzma.compress(f"idstate,probability\n{source},0\n{target},1.0\n".encode()))
    assert write_and_load(tmp_path, "t.csv.xz", lzma.compress(text.encode())).sets["init"].tolist() == [False, True]
    for row, message in ("7,1", "the model has no state 7"), (f"{source},-1", "the probability -1.0 is negative"):
        initial_path.write_bytes(lzma.compress(f"idstate,probability\n{row}\n".encode()))
        with pytest.raises(sm.ModelError, match=f"initial.csv.xz: line 2: {message}"):
            sm.load(tmp_path / "t.csv.xz")


def test_load_matches_normalized_labels_in_reward_file(tmp_path):
    (tmp_path / "rewards.csv").write_text("state,action,reward\nLOW,Wait,3\n")
    assert write_and_load(tmp_path, "transitions.csv", "s,a,to,p\nlow,wait,low,1\n").rewards.tolist() == [3]
    with pytest.raises(sm.ModelError, match="line 2: the model has no action 'Wait'"):
        write_and_load(tmp_path, "transitions.csv", "s,a,to,p\nlow,wait,low,1\nlow,WAIT,low,1\n")


@pytest.mark.parametrize("label", ["007", '"007"', " 007", "+7", "7e0", "07.0", "-07"])
@pytest.mark.parametrize("row", ["7,1,{},1,5\n", "{},1,7,1,5\n", "7,{},7,1,5\n"])
def test_load_keeps_numeric_text_label_on_any_line(tmp_path, label, row):
    rows = "".join(f"{state},7,{state},1,1e-05\n" for state in range(1100))
    label_sets = []
    for text in row.format(label) + rows, rows + row.format(label):
        mdp = write_and_load(tmp_path, "t.csv", HEADER + text)
        label_sets.append([{*labels} for labels in (mdp.state_labels, mdp.action_labels) if labels is not None])
        assert any(label.strip(' "') in labels for labels in label_sets[-1])
        assert mdp.rewards.max() == 5
    assert label_sets[0] == label_sets[1]


NUMERIC_ROWS = [[0, 0, 1, 0.25, 4], [0, 0, 2, 0.75, 0], [1, 0, 2, 1, 2], [1, 1, 0, 1, 3], [2, 0, 2, 1, 0]]


@pytest.mark.parametrize("delimiter", [" ", ",", ", ", "\t"])
@pytest.mark.parametrize("header", ["", HEADER.strip(), HEADER.strip().replace(",", " "), "Model 1\ns a to p r"])
@pytest.mark.parametrize("comments", ["# ", "#", ""])
def test_load_reads_savetxt_output(tmp_path, delimiter, header, comments):
    if (delimiter, comments) == (", ", "") and "," not in header:
        header = header.replace(" ", ", ")
    np.savetxt(tmp_path / "t.txt", NUMERIC_ROWS, delimiter=delimiter, header=header, comments=comments)
    assert snapshot_model(sm.load(tmp_path / "t.txt")) == snapshot_model(sm.from_table(NUMERIC_ROWS))


def test_load_reads_headerless_table_with_text_labels(tmp_path):
    rows = TABLE.removeprefix(HEADER)
    for text in rows, rows.replace(",", ";").replace(".", ","), rows.replace(",", " "):
        assert snapshot_model(write_and_load(tmp_path, "t.csv", text)) == TABLE_SNAPSHOT


@pytest.mark.parametrize("order", [[1, 0, 2, 3, 4], [0, 2, 1, 3, 4], [0, 1, 2, 4, 3], [0, 1, 2, 3], [0, 0, 1, 2, 3, 4]])
def test_load_rejects_headerless_table_in_another_order(tmp_path, order):
    np.savetxt(tmp_path / "t.csv", np.array(NUMERIC_ROWS)[:, order], delimiter=",")
    with pytest.raises(sm.ModelError, match="no header row"):
        sm.load(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "text",
    [
        "state,reward\nhigh,3\nlow,2\n",
        "State;Reward;Note\nlow;2;x\nhigh;3;\nend;0;\n",
        "low,2\nhigh,3\n",
        "low,go,2\nlow,stay,2\nhigh,go,3\n",
        "state,move,reward\nlow,go,2\nlow,stay,2\nhigh,go,3\n",
    ],
)
def test_load_accepts_reward_file_layouts(tmp_path, text):
    (tmp_path / "rewards.csv.xz").write_bytes(lzma.compress(text.encode()))
    mdp = write_and_load(tmp_path, "transitions.csv", "s,a,to,p\nlow,go,high,1\nlow,stay,low,1\nhigh,go,end,1\n")
    assert mdp.rewards.tolist() == [2, 2, 3, 0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [("end,0\n", "state 'low' has no reward"), ("low,1\nend,5\n", "line 3: state 'end' has no transitions")],
)
def test_load_rejects_invalid_state_reward_file(tmp_path, rows, message):
    (tmp_path / "rewards.csv").write_text("state,reward\n" + rows)
    with pytest.raises(sm.ModelError, match=message):
        write_and_load(tmp_path, "transitions.csv", "s,a,to,p\nlow,go,end,1\n")


def test_load_rejects_ambiguous_comma_in_tab_separated_table(tmp_path):
    text = "s\ta\tto\tp\tr\n0\t0\t0\t1\t1,250\n"
    with pytest.raises(sm.ModelError, match=r"line 2: .* thousands"):
        write_and_load(tmp_path, "t.tsv", text)
    assert [write_and_load(tmp_path, "t.tsv", text, decimal=mark).rewards[0] for mark in ".,"] == [1250, 1.25]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_load_normalizes_line_break_in_label(tmp_path, newline):
    text = HEADER + '"a\nb",go,"a\nb",1,0\n'
    assert write_and_load(tmp_path, "t.csv", text.replace("\n", newline)).state_labels.tolist() == ["a\nb"]


@given(st.lists(st.integers(-(10**20), 10**20), min_size=1, max_size=4, unique=True))
def test_load_reads_integer_labels_exactly(tmp_path_factory, labels):
    labels = [*{*labels, -1}]  # With a negative label, the integers cannot be state indices.
    text = HEADER + "".join(f"{label},0,{label},1,0\n" for label in labels)
    assert write_and_load(tmp_path_factory.getbasetemp(), "t.csv", text).state_labels.tolist() == sorted(labels)


@pytest.mark.slow
def test_load_round_trips_floats_of_a_file_that_is_parsed_in_parallel(tmp_path):
    rng = np.random.default_rng(0)
    states = np.arange(200_000)
    rewards = rng.normal(size=len(states)) * 10.0 ** rng.integers(-30, 30, len(states))
    sm.save(sm.MDP.from_transitions(states, 0 * states, states, np.ones(len(states)), rewards), tmp_path / "t.csv")
    assert np.array_equal(sm.load(tmp_path / "t.csv").rewards, rewards)


def test_load_skips_space_before_quote_beyond_the_sample(tmp_path):
    text = HEADER + "".join(f"s{state},go,s0,1,0\n" for state in range(1100)) + 's0, "a,b", "s1",1, "3"\n'
    mdp = write_and_load(tmp_path, "t.csv", text)
    assert (mdp.n_states, mdp.action_labels.tolist(), mdp.rewards.max()) == (1100, ["go", "a,b"], 3)
