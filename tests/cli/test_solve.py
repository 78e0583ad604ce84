import csv
import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest

import sparsemdp as sm
from sparsemdp.runtime.control import Control, format_upper_bound
from tests.cli.conftest import BASE_CSV
from tests.models import create_two_state_arrays

PROJECT_ROOT = str(Path(sm.__file__).parents[1])


def read_csv_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def run_python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *arguments], env=os.environ | {"PYTHONPATH": PROJECT_ROOT}, check=False, **options
    )


def test_solve_uses_the_default_discount_of_an_example(run_cli):
    exit_code, stdout, stderr = run_cli("solve example:two_state")
    assert (exit_code, stderr) == (0, "")
    for expected_message in (
        "2 states, 2 pairs, 4 transitions",
        "discount 0.9",
        "method",
        "time",
        "error bound",
        "24.109589",
    ):
        assert expected_message in stdout


def test_solve_abridges_the_summary_of_a_large_model(run_cli):
    stdout = run_cli("solve example:maze --scale 0.01").stdout
    assert stdout.count("\n") < 16
    assert stdout.endswith("and 1,594 more states\n")


@pytest.mark.slow
def test_solve_needs_no_extra_for_examples_and_npz_files(run_cli):
    run_cli("convert base.csv base.npz")
    process = run_python(
        "-c",
        "import sys; sys.modules.update(pandas=None, tqdm=None, matplotlib=None); from sparsemdp.cli import main\n"
        "sys.stderr.isatty = lambda: True\n"
        "print([main(line.split()) for line in ('solve example:two_state', 'solve base.npz --discount .5 -o out.csv',"
        " 'solve base.csv --discount .5', 'solve example:two_state --plot p.png')])",
        capture_output=True,
        text=True,
    )
    assert process.stdout.endswith("[0, 0, 1, 1]\n")
    assert [line.count('pip install -e ".[cli]"') for line in process.stderr.splitlines()] == [1, 1]


def test_solve_writes_state_and_action_labels(run_cli):
    assert run_cli("solve base.csv --discount 0.99 --tol 1e-9 --output out.csv --quiet") == (0, "", "")
    header, low, high = read_csv_rows("out.csv")
    assert (header, low[:2], high[:2]) == (["state", "action", "value"], ["low", "go"], ["high", "stay"])
    assert [float(low[2]), float(high[2])] == pytest.approx([139400 / 499, 139800 / 499], abs=1e-9)
    assert run_cli("solve base.csv --discount 0.99 --tol 1e-9 --output -").stdout == Path("out.csv").read_text()


def test_solve_escapes_spreadsheet_formulas_reversibly(run_cli):
    Path("m.csv").write_text(BASE_CSV.replace("low", "=1+1").replace("high", "@A1").replace("go", "-go"))
    values = run_cli("solve m.csv --discount 0.9 -o out.csv --json").json["table"]["value"]
    assert [row[:2] for row in read_csv_rows("out.csv")[1:]] == [["'=1+1", "'-go"], ["'@A1", "stay"]]
    assert run_cli("evaluate m.csv out.csv --discount 0.9 --json").json["table"]["value"] == pytest.approx(values)


def test_solve_escapes_control_characters(run_cli):
    sm.save(sm.MDP(*create_two_state_arrays(), state_labels=["a\nb", "\x1b[2J"]), "m.npz")
    stdout = run_cli("solve m.npz --discount 0.5").stdout
    assert r"'a\nb'" in stdout
    assert "\x1b" not in stdout


@pytest.mark.parametrize(
    ("line", "column", "expected", "expected_action"),
    [
        ("base.csv --discount 0", "value", [2, 3], "go"),
        ("base.csv --discount 0 --minimize", "value", [1, 0], "stay"),
        ("base.csv --discount 0.9 --method linear_program --show high", "value", [1380 / 49], "stay"),
        ("base.csv --steps 2", "value", [5, 5.75, 2, 3], "go"),
        ("base.csv --steps 2 --discount 0.5 --keep first", "value", [3.5, 4.375], "go"),
        ("base.csv --average", "gain", [2.8, 2.8], "go"),
        ("risky.csv --discount 1", "value", [4, 0, 0], "slow"),
        ("risky.csv --reach 2", "value", [1, 1, 0], "slow"),
        ("risky.csv --reach 2 --minimize", "value", [0.8, 1, 0], "fast"),
        ("risky.csv --reach 2 --steps 2 --keep first", "value", [0.85, 1, 0], "slow"),
        ("risky.csv --reach !1 --avoid 3 --minimize --show 1", "value", [1], "fast"),
        ("risky.csv --to-goal 2,3 --minimize", "value", [1, 0, 0], "fast"),
        ("risky.csv --to-goal 2 --minimize", "value", [4, 0, "inf"], "slow"),
        ("risky.csv --to-goal 2 --missed infinite", "value", ["inf", 0, "inf"], "fast"),
    ],
)
def test_solve_supports_every_criterion(run_cli, line, column, expected, expected_action):
    document = run_cli(f"solve {line} --json --output out.csv").json
    assert document["table"][column] == pytest.approx(expected, abs=1e-5)
    assert (document["table"]["action"][0], document["stopped"]) == (expected_action, None)
    assert read_csv_rows("out.csv")[0] == list(document["table"])
    assert expected_action in run_cli(f"solve {line}").stdout


def test_format_upper_bound_rounds_up():
    formatted_bounds = [format_upper_bound(bound) for bound in (0, 1.01e-7, 1e-6, 9.91e-7, 123.0, float("inf"))]
    assert formatted_bounds == ["0", "1.1e-07", "1e-06", "1e-06", "1.3e+02", "inf"]


def test_solve_exits_with_3_at_a_limit_and_preserves_the_output_file(run_cli):
    Path("out.csv").write_text("previous output")
    result = run_cli("solve base.csv --discount 0.99 --method value_iteration --max-iterations 2 -o out.csv --json")
    assert (result.exit_code, result.stderr.count("\n")) == (3, 1)
    assert "--max-iterations 2 was reached" in result.json["stopped"]
    assert ".solution" not in result.stderr
    assert abs(result.json["table"]["value"][0] - 139400 / 499) <= result.json["error_bound"]
    assert Path("out.csv").read_text() == "previous output"


@pytest.mark.parametrize(("name", "magic_bytes"), [("p.png", b"\x89PNG"), ("p.PDF", b"%PDF")])
@pytest.mark.slow
def test_solve_writes_a_plot(run_cli, name, magic_bytes):
    assert run_cli(f"solve base.csv --discount 0.9 --plot {name} --grid 1x2").exit_code == 0
    assert Path(name).read_bytes().startswith(magic_bytes)


@pytest.mark.parametrize("flag", ["--output", "--plot", "--checkpoint"])
@pytest.mark.parametrize("name", ["base.csv", "./base.csv", "soft.csv", "hard.csv"])
def test_solve_does_not_overwrite_the_input(run_cli, flag, name):
    os.symlink("base.csv", "soft.csv")
    os.link("base.csv", "hard.csv")
    run_cli(f"solve base.csv --discount 0.9 {flag} {name}").assert_input_error("would overwrite the input base.csv")
    assert Path("base.csv").read_text() == BASE_CSV


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("", "MODEL"),
        ("base.csv", "expected a criterion"),
        ("base.csv --discount 0,9", "--discount"),
        ("base.csv --discount 1.5", "--discount must be a number from 0 to 1"),
        ("base.csv --discount nan", "--discount must"),
        ("base.csv --discount 0.9 --method unknown", "value_iteration"),
        ("base.csv --discount 0.9 --time-limit -1", "--time-limit must"),
        ("base.csv --discount 0.9 --average", "--discount cannot be combined with --average"),
        ("base.csv --discount 0.9 --avoid low", "It applies to --reach"),
        ("base.csv --reach high --tol 1e-3", "--tol cannot be combined with --reach"),
        ("base.csv --reach top", "no set or state 'top'"),
        ("base.csv --discount 0.9 --show top", "--show"),
        ("base.csv --discount 0.9 --scale 2", "--scale applies only to examples"),
        ("base.csv --discount 0.9 --column Target", "ROLE=HEADING"),
        ("base.csv --discount 0.9 --plot p.png --grid 3x3", "each of the 2 states"),
        ("base.csv --discount 0.9 --grid 1x2", "requires --plot"),
        ("base.csv --discount 0.9 --reward-file risky.csv -o risky.csv", "would overwrite"),
        ("missing.csv --discount 0.9", "missing.csv: No such file"),
        ("missing.csv --discount 0.9 -o out.xlsx", "must end in .csv"),
        ("missing.csv --discount 0.9 -o missing/out.csv", "the directory missing does not exist"),
        ("missing.csv --discount 0.9 -o .", "is a directory"),
        ("missing.csv --discount 0.9 -o - --json", "cannot both"),
        ("missing.csv --discount 0.9 --plot p.doc", ".png"),
        ("missing.csv --discount 0.9 -o same.csv --checkpoint ./same.csv", "the file of --output"),
        ("base.csv --discount 0.9 --encoding klingon", "not a text encoding"),
        ("example:garnet --seed -1", "--seed"),
        ("example:mace", "maze"),
        ("example:maze --normalize", "applies only to files"),
    ],
)
@pytest.mark.slow
def test_solve_reports_invalid_input_in_one_line(run_cli, line, expected_message):
    run_cli(f"solve {line}").assert_input_error(expected_message)
    assert sorted(os.listdir()) == ["base.csv", "risky.csv"]


@pytest.mark.parametrize(
    ("text", "remedy", "flags"),
    [
        (BASE_CSV.replace("0.25", "0.249"), "--normalize", "--normalize"),
        (BASE_CSV.replace("reward", "cost"), "--reward 'cost'", "--reward cost"),
        (BASE_CSV.replace("reward", "euros"), "--no-reward", "--no-reward"),
        (BASE_CSV.replace("next_state", "xyz"), "--column next_state=HEADING", "--column next_state=xyz"),
        (BASE_CSV.replace("low", "löw"), "--encoding", "--encoding latin-1"),
    ],
)
def test_error_messages_suggest_flags_that_fix_the_error(run_cli, text, remedy, flags):
    Path("m.csv").write_text(text, "latin-1")
    run_cli("solve m.csv --discount 0.5").assert_input_error(remedy)
    assert run_cli(f"solve m.csv --discount 0.5 {flags}").exit_code == 0


def test_solve_shows_a_progress_bar_on_a_terminal(run_cli, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "solving" in run_cli("solve base.csv --discount 0.9").stderr
    assert run_cli("solve base.csv --discount 0.9 --quiet").stderr == ""
    assert "\r" not in run_cli("solve base.csv --discount 0.9 --verbose").stderr


def test_solve_reports_terminal_states_in_json(run_cli):
    Path("labels.csv").write_text(BASE_CSV.replace("high,go,low", "high,go,sold"))
    for name, expected in {"base": [], "risky": [2, 3], "labels": ["sold"]}.items():
        assert run_cli(f"solve {name}.csv --discount 0.5 --json").json["terminal_states"] == expected


def test_solve_reports_the_bias_error_bound_for_the_average_reward(run_cli):
    document = run_cli("solve base.csv --average --json").json
    bias_error = max(abs(a - b) for a, b in zip(document["table"]["bias"], [-0.64, 0.16], strict=True))
    assert bias_error - 1e-16 <= document["bias_error_bound"] <= 1e-4
    expected_row = f"bias error bound  {format_upper_bound(document['bias_error_bound'])}"
    assert expected_row in run_cli("solve base.csv --average").stdout.splitlines()
    assert run_cli("solve base.csv --discount 0.5 --json").json["bias_error_bound"] is None
    assert "bias" not in run_cli("solve base.csv --discount 0.5").stdout


@pytest.mark.parametrize("command", ["solve base.csv", "evaluate base.csv policy.csv"])
@pytest.mark.parametrize(
    ("flags", "expected_levels"),
    [("", []), ("-v", ["INFO"]), ("--verbose --quiet", ["INFO"]), ("-vv", ["INFO", "DEBUG"])],
)
def test_verbose_logs_to_stderr_and_keeps_json_valid(run_cli, monkeypatch, command, flags, expected_levels):
    record = Control.record

    def log_and_record(*arguments):
        logging.getLogger("sparsemdp.solvers").info("INFO record")
        logging.getLogger("sparsemdp.solvers").debug("DEBUG record")
        logging.getLogger("another_library").info("unrelated record")
        return record(*arguments)

    monkeypatch.setattr(Control, "record", log_and_record)
    Path("policy.csv").write_text("state,action\nlow,go\nhigh,stay")
    logger = logging.getLogger("sparsemdp")
    original_configuration = logger.level, list(logger.handlers)
    result = run_cli(f"{command} --discount 0.9 --json {flags}")
    assert result.json["table"]["value"] == pytest.approx([1340 / 49, 1380 / 49])
    assert [level for level in ("INFO", "DEBUG") if f"solvers: {level} record" in result.stderr] == expected_levels
    assert ("loaded base.csv: 2 states" in result.stderr) == bool(result.stderr) == bool(flags)
    assert "unrelated" not in result.stderr
    assert (logger.level, logger.handlers) == original_configuration


@pytest.mark.slow
def test_solve_exits_silently_on_a_broken_pipe():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    process = run_python(
        "-m", "sparsemdp", "solve", "example:two_state", stdout=write_descriptor, stderr=subprocess.PIPE
    )
    os.close(write_descriptor)
    assert (process.returncode, process.stderr) == (141, b"")


@pytest.mark.parametrize("command", ["", "solve", "evaluate", "info", "convert", "bench"])
def test_help_lists_examples(run_cli, capsys, command):
    with pytest.raises(SystemExit, match="0"):
        run_cli(f"{command} --help")
    assert f"  sparsemdp {command}" in capsys.readouterr().out
