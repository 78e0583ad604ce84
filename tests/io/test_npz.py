from pathlib import Path

import pytest

import sparsemdp as sm
from sparsemdp.io.files import write_atomically
from sparsemdp.io.npz import open_model_file
from tests.io.samples import build_labelled_model, snapshot_model

VERSION_1_PATH = Path(__file__).with_name("version1.npz")  # Written by an earlier release: do not regenerate.


def test_load_restores_model_from_current_and_version_1_files(tmp_path):
    sm.save(build_labelled_model(), tmp_path / "m.npz")
    for mdp in sm.load(tmp_path / "m.npz"), sm.load(VERSION_1_PATH):
        assert snapshot_model(mdp) == snapshot_model(build_labelled_model())
        assert (mdp.n_actions, mdp.model_data.infinities) == (3, {float("-inf")})


def test_read_pairs_reads_state_range():
    with open_model_file(VERSION_1_PATH) as model_file:
        pairs = model_file.read_pairs(range(1, 3))
        assert model_file.count_transitions_before(1) == 3
    assert pairs.transitions.toarray().tolist() == build_labelled_model().transitions.toarray()[2:].tolist()
    assert (pairs.states.tolist(), pairs.rewards.tolist()) == ([1, 2, 2], [0.1, 3, 4])


def test_failed_write_leaves_target_unchanged(tmp_path):
    target = tmp_path / "m.npz"
    target.write_text("old")
    with pytest.raises(ValueError, match="cannot be saved"):
        sm.save(sm.MDP([[[1]]], [0], state_labels=[(1, object())]), target)
    with pytest.raises(TypeError), write_atomically(target) as file:
        file.write("not bytes")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
