import math
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import sparsemdp as sm
from sparsemdp.cli.checkpoint import Checkpoint
from sparsemdp.cli.criteria import TOTAL_REWARD, SolverCall
from sparsemdp.runtime.control import Control
from tests.cli.conftest import BASE_CSV
from tests.models import create_two_state_arrays

SLOW_COMMAND = "solve example:slippery_grid --method value_iteration --json"
SLOW_CHECKPOINT_COMMAND = f"{SLOW_COMMAND} --checkpoint c.ckpt"
BASE_CHECKPOINT_COMMAND = "solve base.csv --discount 0.9 --checkpoint c.ckpt"


def test_checkpoint_resumes_until_convergence(run_cli):
    uninterrupted_iterations = run_cli(SLOW_COMMAND).json["iterations"]
    results = [
        run_cli(f"{SLOW_CHECKPOINT_COMMAND} --max-iterations 10")
        for _ in range(math.ceil(uninterrupted_iterations / 10))
    ]
    assert [result.exit_code for result in results] == [3] * (len(results) - 1) + [0]
    assert "run the command again" in results[0].stderr
    assert "resuming from c.ckpt" in results[1].stderr
    assert results[-1].json["table"]["value"][0] == pytest.approx(-7.1556115214, abs=1e-6)


@pytest.mark.parametrize("criterion_flags", ["--discount 0.99", "--discount 0.99 --minimize"])
def test_checkpoint_makes_progress_when_the_bound_increases(run_cli, criterion_flags):
    command_line = f"solve example:car --scale 0.03 {criterion_flags} --method policy_iteration --max-iterations 2"
    assert any(run_cli(f"{command_line} --checkpoint c.ckpt").exit_code == 0 for _ in range(20))


def test_checkpoint_is_saved_at_the_time_limit(run_cli):
    result = run_cli(f"{SLOW_CHECKPOINT_COMMAND} --time-limit 0")
    assert result.exit_code == 3
    assert np.load("c.ckpt")["values"].tolist() == result.json["table"]["value"]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_checkpoint_is_saved_on_a_stop_signal(run_cli, monkeypatch, signal_number):
    uninterrupted_iterations = run_cli(SLOW_COMMAND).json["iterations"]
    record, handler = Control.record, signal.getsignal(signal_number)

    def record_and_signal(control, bound):
        if control.iterations == 15:
            signal.raise_signal(signal_number)
        record(control, bound)

    with monkeypatch.context() as patch:
        patch.setattr(Control, "record", record_and_signal)
        result = run_cli(SLOW_CHECKPOINT_COMMAND)
        assert (result.exit_code, "interrupted" in result.stderr) == (130, True)
        assert signal.getsignal(signal_number) is handler
    assert run_cli(SLOW_CHECKPOINT_COMMAND).json["iterations"] <= uninterrupted_iterations - 14


def test_checkpoint_keeps_the_values_with_the_smaller_bound(run_cli):
    run_cli(BASE_CHECKPOINT_COMMAND)
    mdp = sm.load("base.csv")
    checkpoint = Checkpoint("c.ckpt", mdp, SolverCall(TOTAL_REWARD, {"discount": 0.9, "minimize": False}, {}))
    checkpoint.save(sm.solve(mdp, discount=0.9, method="value_iteration", tol=1), np.zeros(2))
    with np.load("c.ckpt") as archive:
        assert archive["values"] == pytest.approx([1340 / 49, 1380 / 49], abs=1e-6)
        assert (archive["error_bound"] <= 1e-6, archive["start"].tolist()) == (True, [0, 0])


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("risky.csv --discount 0.9", "another model"),
        ("rewards.csv --discount 0.9", "another model"),
        ("probabilities.csv --discount 0.9", "another model"),
        ("base.csv --discount 0.8", "another criterion"),
        ("base.csv --discount 0.9 --minimize", "another criterion"),
        ("base.csv --steps 3", "--checkpoint cannot be combined with --steps"),
    ],
)
def test_checkpoint_rejects_another_model_or_criterion(run_cli, command_line, expected_message):
    Path("rewards.csv").write_text(BASE_CSV.replace("1,2", "1,2.000001"))
    Path("probabilities.csv").write_text(BASE_CSV.replace("0.25", "0.250001").replace("0.75", "0.749999"))
    run_cli(BASE_CHECKPOINT_COMMAND)
    original_bytes = Path("c.ckpt").read_bytes()
    run_cli(f"solve {command_line} --checkpoint c.ckpt").assert_input_error(expected_message)
    assert Path("c.ckpt").read_bytes() == original_bytes


def test_checkpoint_accepts_the_same_model_up_to_rounding(run_cli):
    transitions, rewards = create_two_state_arrays()
    sm.save(sm.MDP(transitions, np.nextafter(rewards, 2 * rewards)), "same.npz")
    run_cli(BASE_CHECKPOINT_COMMAND)
    assert "resuming" in run_cli("solve same.npz --discount 0.9 --checkpoint c.ckpt").stderr


def test_checkpoint_rejects_another_policy(run_cli):
    Path("go.csv").write_text("state,action\nlow,go\nhigh,go")
    Path("stay.csv").write_text("state,action\nlow,stay\nhigh,go")
    command_line = "evaluate base.csv {} --discount 0.5 --checkpoint c.ckpt --json"
    run_cli(command_line.format("go.csv"))
    assert run_cli(command_line.format("go.csv")).json["table"]["value"] == pytest.approx([8 / 3, 4 / 3])
    run_cli(command_line.format("stay.csv")).assert_input_error("another policy")


def test_checkpoint_rejects_and_preserves_other_files(run_cli):
    run_cli("convert base.csv base.npz")
    run_cli(BASE_CHECKPOINT_COMMAND)
    Path("partial.ckpt").write_bytes(Path("c.ckpt").read_bytes()[:500])
    np.savez("new.npz", **dict(np.load("c.ckpt")) | {"sparsemdp_checkpoint": np.array([2], "<i8")})
    expected_messages = {
        "risky.csv": "not",
        "base.npz": "not a checkpoint",
        "partial.ckpt": "truncated",
        "new.npz": "version 2",
    }
    for name, expected_message in expected_messages.items():
        original_bytes = Path(name).read_bytes()
        run_cli(f"solve base.csv --discount 0.9 --checkpoint {name}").assert_input_error(name, expected_message)
        assert Path(name).read_bytes() == original_bytes


def test_checkpoint_reads_version_1(run_cli):
    shutil.copy(Path(__file__).with_name("version_1.ckpt"), "c.ckpt")
    result = run_cli(f"{BASE_CHECKPOINT_COMMAND} --method value_iteration --json")
    assert (result.json["iterations"], "resuming" in result.stderr) == (1, True)
    assert result.json["table"]["value"] == pytest.approx([1340 / 49, 1380 / 49])
