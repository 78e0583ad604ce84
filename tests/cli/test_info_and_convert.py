from itertools import pairwise
from pathlib import Path

import pytest

import sparsemdp as sm
from sparsemdp.examples import EXAMPLES
from tests.cli.conftest import BASE_CSV


def test_info_describes_a_model(run_cli):
    document = run_cli("info risky.csv --json").json
    expected = {
        "model": {"name": "risky.csv", "states": 3, "pairs": 4, "transitions": 6},
        "first_states": [1, 2, 3],
        "first_actions": ["fast", "slow"],
        "actions_per_state": [1, 2],
        "successors_per_pair": [1, 2],
        "rewards": [0, 1],
        "absorbing_states": 2,
        "terminal_states": [2, 3],
        "strong_components": 3,
    }
    assert {name: document[name] for name in expected} == expected
    assert "fast, slow" in run_cli("info risky.csv").stdout


def test_info_counts_sets_and_deduplicated_rows(run_cli):
    assert run_cli("info example:four_by_three --json").json["sets"] == {"init": 1, "goal": 1, "pit": 1, "wall": 1}
    document = run_cli("info example:inventory --scale 0.2 --json").json
    assert document["stored_rows"] < document["model"]["pairs"]
    assert document["absorbing_states"] == 0


def test_info_without_a_model_lists_the_build_and_examples(run_cli):
    stdout = run_cli("info").stdout
    assert all(f"example:{name} " in stdout for name in EXAMPLES)
    assert "OpenMP" in stdout


def test_convert_preserves_the_solution_and_labels(run_cli):
    names = ["base.csv", "a.npz", "b.tsv.gz", "c.csv"]
    for source, target in pairwise(names):
        assert run_cli(f"convert {source} {target}").stdout == f"wrote {target}: 2 states, 4 pairs, 6 transitions\n"
        solution = sm.solve(sm.load(target), discount=0.99)
        assert (solution.value("low"), solution.action("low")) == (pytest.approx(139400 / 499), "go")


def test_convert_rejects_the_input_path_and_unknown_formats(run_cli):
    run_cli("convert base.csv ./base.csv").assert_input_error("would overwrite")
    run_cli("convert nowhere.csv base.xlsx").assert_input_error(".npz")
    assert Path("base.csv").read_text() == BASE_CSV


def test_solve_loads_prism_sets_and_rewards(run_cli):
    files = {
        "m.tra": "3 4 5\n0 0 1 0.8 fast\n0 0 2 0.2 fast\n0 1 1 1 slow\n1 0 1 1 rest\n2 0 2 1 rest\n",
        "m.lab": '0="init" 1="safe" 2="over"\n0: 0\n1: 1 2\n2: 2\n',
        "m1.srew": '# Reward structure "time"\n3 1\n0 4\n',
        "m2.srew": '# Reward structure "fuel"\n3 1\n0 9\n',
    }
    for name, text in files.items():
        Path(name).write_text(text)
    table = run_cli("solve m.tra --reach over&!safe --show init --json").json["table"]
    assert (table["action"], table["value"]) == (["fast"], [pytest.approx(0.2)])
    run_cli("solve m.tra --to-goal over --reward cash").assert_input_error("--reward", "time", "fuel")
    assert run_cli("solve m.tra --to-goal over --reward fuel --json").json["table"]["value"] == pytest.approx([9, 0, 0])
    run_cli("solve m.tra --discount 0.5 --reward time --checkpoint m.lab").assert_input_error(
        "would overwrite the input m.lab"
    )


def test_terminal_flag_accepts_a_near_match(run_cli):
    Path("m.csv").write_text(BASE_CSV.replace("high,go,low", "high,go,lows"))
    run_cli("solve m.csv --discount 0.5").assert_input_error("line 7", "'lows'", "'low'", "--terminal 'lows'")
    run_cli("info m.csv --terminal slow").assert_input_error("--terminal names 'slow'")
    for label in "lows", "*":
        assert run_cli("info m.csv --json --terminal", label).json["absorbing_states"] == 1
    run_cli("info example:maze --terminal x").assert_input_error("applies only to files")


@pytest.mark.parametrize("command", ["solve risky.csv --discount 0.5", "info risky.csv", "convert risky.csv m.npz"])
def test_summary_lists_implicit_terminal_states(run_cli, command):
    assert "terminal 2 states: 2, 3" in " ".join(run_cli(command).stdout.split())
    assert "terminal" not in run_cli(command.replace("risky", "base")).stdout
