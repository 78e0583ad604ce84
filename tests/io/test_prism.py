import bz2
import gzip
import lzma
from pathlib import Path

import pytest

import sparsemdp as sm
from tests.io.samples import PEXP, TRA, snapshot_model, write_and_load

DUPLICATE_TARGET_PATH = Path(__file__).with_name("duplicate_target.pexp")
COMPRESSORS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


def test_load_assigns_rewards_to_duplicate_targets_in_order():
    assert sm.solve_to_goal(sm.load(DUPLICATE_TARGET_PATH, reward="both"), "done").values[0] == pytest.approx(6)


def test_load_rejects_one_reward_for_duplicate_targets():
    with pytest.raises(sm.ModelError, match="line 24: this reward is ambiguous: 2 transitions"):
        sm.load(DUPLICATE_TARGET_PATH, reward="one")


def test_load_matches_rewards_to_duplicate_targets_of_a_choice(tmp_path):
    transitions = "2 2 5\n0 0 1 1/8\n0 0 0 1/2\n0 0 1 3/8\n1 0 1 1/2\n1 0 1 1/2\n"
    (tmp_path / "m.trew").write_text("2 2 4\n1 0 1 0\n0 0 1 8\n0 0 1 80\n0 0 0 200\n")
    assert write_and_load(tmp_path, "m.tra", transitions).rewards.tolist() == [131, 0]
    (tmp_path / "m.trew").write_text("2 2 3\n0 0 1 8\n0 0 1 8\n0 0 1 8\n")
    with pytest.raises(sm.ModelError, match="line 4: this reward is a duplicate"):
        sm.load(tmp_path / "m.tra")


@pytest.mark.parametrize("model_suffix", ["", ".gz"])
@pytest.mark.parametrize("sidecar_suffix", COMPRESSORS)
@pytest.mark.parametrize("stem", ["m", "m1"])
def test_load_finds_sidecar_files_with_any_compression(tmp_path, model_suffix, sidecar_suffix, stem):
    for name, content in (f"{stem}.trew", b"3 3 1\n0 0 2 8\n"), ("m.lab", b'0="init"\n1: 0\n'):
        (tmp_path / (name + sidecar_suffix)).write_bytes(COMPRESSORS[sidecar_suffix](content))
    mdp = write_and_load(tmp_path, "m.tra" + model_suffix, COMPRESSORS[model_suffix](TRA.encode()))
    assert (mdp.rewards.tolist(), mdp.sets["init"].tolist()) == ([2, 0, 0, 0], [False, True, False])


def test_load_accepts_row_form_rewards_without_entries(tmp_path):
    (tmp_path / "m.trew").write_text("3 3 0\n0\n0\n1\n")
    assert write_and_load(tmp_path, "m.tra", TRA).rewards.tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (TRA, [True, False, False]),
        (TRA.replace("\n", "\n- - 1 -\n", 1), [False, True, False]),
        (TRA.replace("\n", "\n- - 1 -\n\n- - 2 -\n", 1).replace("\n", "\r\n"), [False, True, True]),
        ("2 2\n- 1 -\n0 1 1\n1 0 1\n", [False, True]),
        ("2 2\n- 1 -\n0 1:1\n1 1:0\n", [False, True]),
    ],
)
def test_load_reads_initial_states_without_label_file(tmp_path, text, expected):
    assert write_and_load(tmp_path, "m.tra", text).sets["init"].tolist() == expected


@pytest.mark.parametrize(("state", "message"), [(1, "disagree on state 0"), (3, "line 3: there is no state 3")])
def test_load_rejects_invalid_initial_state_line(tmp_path, state, message):
    with pytest.raises(sm.ModelError, match=message):
        write_and_load(tmp_path, "m.pexp", PEXP.replace("3 3 4\n", f"3 3 4\n- - {state} -\n"))


@pytest.mark.parametrize("first_line", ["", "# Exported model\n"])
def test_load_accepts_pexp_without_transitions_title(tmp_path, first_line):
    actual = write_and_load(tmp_path, "m.pexp", PEXP.replace("# Transitions (MDP)\n", first_line))
    assert snapshot_model(actual) == snapshot_model(write_and_load(tmp_path, "m.pexp", PEXP))
    assert snapshot_model(write_and_load(tmp_path, "m.pexp", first_line + TRA)) == snapshot_model(
        write_and_load(tmp_path, "m.tra", TRA)
    )
