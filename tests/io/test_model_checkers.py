import gzip
import lzma
from pathlib import Path

import numpy as np
import pytest

import sparsemdp as sm
from tests.io.samples import PEXP, TRA, build_umb, snapshot_model, write_and_load

EXPECTED_VECTORS = [[[0, 0.75, 0.25], [1, 0, 0], [0, 0, 1], [0, 0, 1]], [2, 0, 2, 0], [0, 0, 1, 2], [0, 1, 0, 0]]
EXPECTED_SETS = {"init": [True, False, False], "goal": [False, False, True]}


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress])
def test_load_reads_umb(tmp_path, compress):
    assert snapshot_model(write_and_load(tmp_path, "m.umb", compress(build_umb()))) == (
        EXPECTED_VECTORS,
        [None, ["go", "stay"]],
        EXPECTED_SETS,
    )


def test_load_reads_pexp(tmp_path):
    labels = [[(0, True), (1, False), (-2, False)], ["go", "stay"]]
    assert snapshot_model(write_and_load(tmp_path, "m.pexp", PEXP)) == (EXPECTED_VECTORS, labels, EXPECTED_SETS)
    assert sm.load(tmp_path / "m.pexp", reward="fuel").rewards.tolist() == [5, 5, 0, 0]


@pytest.mark.parametrize("text", [TRA, "# rows\r\n3 3 4\r\n0 0.25:2 3/4:1 go\r\n0 1:0 stay\r\n1 1:2 go\r\n"])
def test_load_reads_tra_with_sidecar_files(tmp_path, text):
    (tmp_path / "m.lab").write_text('0="init" 1="goal"\n0: 0\n2: 1\n')
    (tmp_path / "m1.srew").write_text("3 1\n1 2\n")
    (tmp_path / "m1.trew").write_text("3 3 1\n0 0 2 8\n")
    assert snapshot_model(write_and_load(tmp_path, "m.tra", text)) == (
        EXPECTED_VECTORS,
        [None, ["go", "stay"]],
        EXPECTED_SETS,
    )


def test_load_reads_chains_and_duplicate_action_names(tmp_path):
    assert write_and_load(tmp_path, "c.tra", "2 2\n0 1 .5 a\n0 0 .5\n").transitions.toarray().tolist() == [
        [0.5, 0.5],
        [0, 1],
    ]
    mdp = write_and_load(tmp_path, "m.tra", "1 3 3\n0 0 0 1 a\n0 1 0 1\n0 2 0 1 a\n")
    assert mdp.action_labels.tolist() == [1, "a#0", "a#2"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.tra", TRA[:-14], "truncated"),
        ("m.tra", "2000000000 1 1\n0 0 0 1\n", "declares 2,000,000,000 states"),
        ("m.tra", "1 1 99999999999\n0 0 0 1\n", "too short"),
        ("m.tra", TRA.replace("0.75]", "0.8]"), "line 3: "),
        ("m.tra", "mdp\n0 0 0 1\n", "Storm"),
        ("m.tra", "# Transitions (CTMC)\n1 1\n0 0 1\n", "CTMC"),
        ("m.pexp", PEXP.replace("0 0 2 8", "0 1 2 8"), "no such transition"),
        ("m.umb", build_umb()[:6144], "truncated"),
        ("m.umb", build_umb({"#states": 10**15}), "index.json requires"),
        ("m.umb", build_umb({"#players": 2}), "game"),
    ],
    ids=range(10),
)
def test_load_rejects_invalid_file(tmp_path, name, content, message):
    with pytest.raises(sm.ModelError, match=message):
        write_and_load(tmp_path, name, content)


def test_load_keeps_umb_action_ids_without_names():
    mdp = sm.load(Path(__file__).with_name("action_ids.umb"))
    assert mdp.action_labels is None
    assert sm.solve(mdp, discount=0.9).policy.tolist() == [2, 2]


def test_load_labels_umb_action_id_repeated_in_a_state(tmp_path):
    members = {"actions/choices/values.bin": np.uint32([0, 0, 1]), "actions/choices/string-mapping.bin": None}
    mdp = write_and_load(tmp_path, "m.umb", build_umb(members=members))
    assert mdp.action_labels[mdp.actions[:3]].tolist() == ["0#0", "0#1", 1]
