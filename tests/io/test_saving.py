import enum
import signal
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

import sparsemdp as sm


class Cell(NamedTuple):
    row: object
    column: object


class Move(enum.IntEnum):
    STAY = 4


def test_save_stores_named_tuple_labels_as_tuples(tmp_path):
    labels = [Cell(0, np.int64(1)), Cell(Cell(1, 2), "x")]
    mdp = sm.MDP([np.eye(2)], [1, 2], state_labels=labels, action_labels=[Move.STAY])
    sm.save(mdp, tmp_path / "m.npz")
    solution = sm.solve(sm.load(tmp_path / "m.npz"), discount=0.5)
    assert [solution.value(label) for label in labels] == pytest.approx([2, 4])
    assert solution.action(labels[0]) == Move.STAY
    sm.save(mdp, tmp_path / "m.csv")
    assert sm.load(tmp_path / "m.csv").state_labels.tolist() == ["(0, 1)", "((1, 2), 'x')"]


def test_save_rejects_named_tuple_with_unsupported_field(tmp_path):
    with pytest.raises(ValueError, match="cannot be saved"):
        sm.save(sm.MDP([[[1]]], [0], state_labels=[Cell(0, object())]), tmp_path / "m.npz")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    "statement",
    ["main(['convert', 'example:four_by_three', path])", "sm.save(sm.MDP([[[1]]], [0]), path)"],
)
@pytest.mark.slow
def test_sigterm_during_a_write_leaves_no_temporary_file(tmp_path, statement):
    target = tmp_path / "m.npz"
    target.write_text("old")
    program = (
        "import os, signal, sys, sparsemdp as sm; from sparsemdp.cli import main\n"
        f"os.fsync = lambda _: signal.raise_signal(signal.SIGTERM); path = sys.argv[1]; {statement}"
    )
    assert subprocess.run([sys.executable, "-c", program, target], timeout=60).returncode == -signal.SIGTERM
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_save_restores_the_signal_disposition(tmp_path):
    expected = signal.getsignal(signal.SIGTERM)
    sm.save(sm.MDP([[[1]]], [0]), tmp_path / "m.npz")
    assert signal.getsignal(signal.SIGTERM) == expected
