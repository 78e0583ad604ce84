import contextlib
import io
import json
import subprocess

import numpy as np
import pandas as pd
import pytest

import sparsemdp as sm
from benchmarks.launch import start_ranks
from sparsemdp import examples
from sparsemdp.cli import distributed, main
from sparsemdp.io.npz import ModelFile
from tests import models
from tests.distributed.ranks import ROOT, TIMEOUT_SECONDS, require_mpi

pytestmark = pytest.mark.slow


def run_in_process(directory, command_line):
    """Run `solve` in this process. Return the exit code, stdout, stderr and the ranges of states that were read."""
    stdout, stderr = io.TextIOWrapper(io.BytesIO()), io.StringIO()
    state_ranges = []
    read_pairs = ModelFile.read_pairs

    def record_and_read_pairs(saved_model, states):
        state_ranges.append(states)
        return read_pairs(saved_model, states)

    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        patch.chdir(directory)
        patch.setattr(distributed, "_OUTPUT_CHUNK_STATES", 7)
        patch.setattr(ModelFile, "read_pairs", record_and_read_pairs)
        exit_code = main(["solve", *command_line.split()])
    stdout.seek(0)
    return exit_code, stdout.read(), stderr.getvalue(), state_ranges


@pytest.fixture
def directory(tmp_path):
    pairs = examples.slippery_grid.pairs(5)
    labels = {"state_labels": [f"cell {state}" for state in range(25)], "action_labels": ["up", "=r", "a,b", "left"]}
    arrays = pairs.transitions, pairs.rewards + np.sin(np.arange(100)), pairs.states, pairs.actions
    sm.save(sm.MDP.from_pairs(*arrays, sets={"init": [13]}, **labels), tmp_path / "grid.npz")
    sm.save(models.build_two_state_model(), tmp_path / "base.npz")
    return tmp_path


def run_on_ranks(rank_pool, directory, command_line):
    """Return the exit code, stdout and stderr of rank 0, and assert that the other ranks print nothing."""
    root_result, *other_results = rank_pool.call(
        run_in_process, [[directory, f"{command_line} --distributed"]] * rank_pool.size
    )
    assert all(result[:3] == (0, "", "") for result in other_results)
    return root_result[:3]


def test_table_matches_the_serial_table(rank_pool, directory):
    run_in_process(directory, "grid.npz --discount 0.9 -o serial.tsv")
    assert run_on_ranks(rank_pool, directory, "grid.npz --discount 0.9 -o all.tsv -q") == (0, "", "")
    expected, actual = (pd.read_csv(directory / name, sep="\t") for name in ("serial.tsv", "all.tsv"))
    pd.testing.assert_frame_equal(actual, expected, atol=2e-6)
    stdout = run_on_ranks(rank_pool, directory, "grid.npz --discount 0.9 -o -")[1]
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(stdout)), actual)


@pytest.mark.parametrize(
    "command_line",
    [
        "grid.npz --steps 4",
        "grid.npz --steps 0",
        "grid.npz --steps 30 --discount 0.9 --minimize --keep first",
        "base.npz --steps 8",
    ],
)
def test_horizon_output_matches_the_serial_output(rank_pool, directory, command_line):
    def run_both(flags):
        serial_output = run_in_process(directory, f"{command_line} {flags}")[1]
        return run_on_ranks(rank_pool, directory, f"{command_line} {flags}")[1], serial_output

    pd.testing.assert_frame_equal(*(pd.read_csv(io.StringIO(text)) for text in run_both("-o -")), rtol=1e-12)
    actual, expected = map(json.loads, run_both("--json"))
    assert actual["table"] == expected["table"] | {"value": pytest.approx(expected["table"]["value"])}
    assert actual["question"] == expected["question"]
    actual_table, expected_table = (summary.split("\n\n")[1] for summary in run_both(""))
    assert actual_table == expected_table


def test_average_output_matches_the_serial_output(three_rank_pool, directory):
    exit_code, stdout, _ = run_on_ranks(three_rank_pool, directory, "base.npz --average --json")
    actual, expected = json.loads(stdout), json.loads(run_in_process(directory, "base.npz --average --json")[1])
    assert (exit_code, actual["question"], actual["bias_error_bound"]) == (0, expected["question"], None)
    assert actual["table"] == {
        "state": [0, 1],
        "action": expected["table"]["action"],
        "gain": pytest.approx(expected["table"]["gain"]),
        "relative_value": pytest.approx([0, 0.8]),
    }
    table = pd.read_csv(io.StringIO(run_on_ranks(three_rank_pool, directory, "base.npz --average -o -")[1]))
    pd.testing.assert_frame_equal(table, pd.DataFrame(actual["table"]))


def test_average_reports_a_gain_that_depends_on_the_state(two_rank_pool, directory):
    sm.save(models.build_model([(0, {0: 1})], [(1, {1: 1})]), directory / "loops.npz")
    exit_code, _, stderr = run_on_ranks(two_rank_pool, directory, "loops.npz --average")
    assert (exit_code, "gain depends on the state" in stderr) == (3, True)


def test_each_rank_reads_only_its_partition(three_rank_pool, directory):
    results = three_rank_pool.call(run_in_process, [[directory, "grid.npz --discount 0.9 --distributed"]] * 3)
    state_ranges = [states for *_, (states,) in results]
    assert [state for states in state_ranges for state in states] == list(range(25))
    assert max(map(len, state_ranges)) <= 9


def test_summary_and_json_match_the_serial_output(two_rank_pool, directory):
    exit_code, stdout, _ = run_on_ranks(two_rank_pool, directory, "grid.npz --discount 0.9")
    assert exit_code == 0
    assert "25 states, 100 pairs" in stdout
    assert stdout.index("cell 13") < stdout.index("cell 0") < stdout.index("cell 24")
    command_line = "grid.npz --discount 0.9 --minimize --json --show !init"
    expected, actual = (
        json.loads(result[1])
        for result in (run_in_process(directory, command_line), run_on_ranks(two_rank_pool, directory, command_line))
    )
    assert actual["table"] == expected["table"] | {"value": pytest.approx(expected["table"]["value"], abs=2e-6)}
    assert (actual["model"], actual["question"]) == (expected["model"], expected["question"])


def test_only_rank_0_logs_with_verbose(two_rank_pool, directory):
    exit_code, stdout, stderr = run_on_ranks(two_rank_pool, directory, "base.npz --discount 0.99 --json -vv")
    assert (exit_code, stderr.count("rank 0 of 2 reads")) == (0, 1)
    assert json.loads(stdout)["table"]["value"] == pytest.approx([139400 / 499, 139800 / 499], abs=1e-6)


def test_solve_supports_more_ranks_than_states(three_rank_pool, directory):
    table = json.loads(run_on_ranks(three_rank_pool, directory, "base.npz --discount 0.99 --json")[1])["table"]
    assert table["value"] == pytest.approx([139400 / 499, 139800 / 499], abs=1e-6)


def test_solve_writes_no_table_at_a_limit(two_rank_pool, directory):
    exit_code, stdout, stderr = run_on_ranks(
        two_rank_pool, directory, "grid.npz --discount 0.99 --max-iterations 1 -o values.csv"
    )
    assert (exit_code, "stopped early" in stdout, "--max-iterations 1 was reached" in stderr) == (3, True, True)
    assert not (directory / "values.csv").exists()


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("grid.csv --discount 0.9", "sparsemdp convert"),
        ("missing.npz --discount 0.9", "missing.npz: No such file"),
        ("grid.npz --reach init --steps 3", "supports only --discount"),
        ("grid.npz --to-goal init", "supports only --discount"),
        ("grid.npz --steps -1", "--steps must be"),
        ("grid.npz --steps 3 --tol 1e-3", "--tol cannot be combined"),
        ("grid.npz --discount 1", "below 1"),
        ("grid.npz --discount 0.9 --plot a.png", "--plot cannot be combined"),
        ("grid.npz --discount 0.9 --show unknown", "no set or state"),
        ("grid.npz --discount 0.9 -o missing/values.csv", "missing"),
    ],
)
def test_only_rank_0_prints_an_error(two_rank_pool, directory, command_line, expected_message):
    exit_code, stdout, stderr = run_on_ranks(two_rank_pool, directory, command_line)
    assert (exit_code, stdout, stderr.count("\n")) == (2, "", 1)
    assert expected_message in stderr


def test_invalid_row_on_the_last_rank_is_reported_once(two_rank_pool, directory):
    with np.load(directory / "grid.npz") as archive:
        arrays = dict(archive)
    arrays["probabilities"][-1] += 0.5
    np.savez(directory / "bad.npz", **arrays)
    exit_code, _, stderr = run_on_ranks(two_rank_pool, directory, "bad.npz --discount 0.9")
    assert (exit_code, stderr.count("bad.npz")) == (2, 1)
    assert "state 24, action 3 sum to 1.5" in stderr


def test_mpiexec_forwards_the_exit_code(directory):
    require_mpi()
    flags = "--distributed", "--discount", 0.99, "--max-iterations", 1
    arguments = "-m", "sparsemdp", "solve", directory / "base.npz", *flags
    with start_ranks(2, *arguments, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        stdout, _ = process.communicate(timeout=TIMEOUT_SECONDS)
    assert (process.returncode, stdout.count("error bound")) == (3, 1)
