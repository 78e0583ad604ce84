import json
from pathlib import Path

import numpy as np
import pytest

import sparsemdp as sm
from sparsemdp import examples
from sparsemdp.bench.cases import ModelOptions, create_cases
from sparsemdp.bench.solvers import SOLVERS, SolverSpec
from sparsemdp.cli import bench
from sparsemdp.cli.errors import CommandParser
from tests.bench import jobs

SAVED_RESULTS_PATH = Path(__file__).with_name("saved_results.json")


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_bench(*argv):
    parser = CommandParser()
    bench.add_parser(parser.add_subparsers())
    arguments = parser.parse_args(["bench", *map(str, argv)])
    return arguments.run_command(arguments)


@pytest.mark.slow
def test_bench_prints_saves_and_reloads_results(capsys):
    sm.save(examples.three_state(), "model.npz")
    flags = "--discount 0.5 --minimize --shuffle --limit inf --solvers sparsemdp -o results.json"
    assert run_bench("model.npz", "example:two_state", *flags.split()) == 0
    stdout, document = capsys.readouterr().out, json.loads(Path("results.json").read_text())
    assert "model.npz: 3 states, 6 transitions, discount 0.5" in stdout
    assert [(result["model"], result["entries"][0]["status"]) for result in document["races"]] == [
        ("model.npz", "right"),
        ("two_state", "right"),
    ]
    assert document["settings"]["limit"] is None
    assert run_bench("--from", "results.json") == 0
    assert capsys.readouterr().out == stdout
    run_bench("--from", "results.json", "--json")
    assert json.loads(capsys.readouterr().out) == document


@pytest.mark.slow
def test_bench_applies_file_options(capsys):
    Path("counts.csv").write_text("state,action,next_state,probability,reward\n0,0,0,3,1\n0,0,1,1,2\n")
    assert run_bench("counts.csv", "--normalize", "--discount", 0.9, "--solvers", "linear_program", "--json") == 0
    assert json.loads(capsys.readouterr().out)["races"][0]["entries"][0]["status"] == "right"


@pytest.mark.slow
def test_bench_fails_if_sparsemdp_is_incorrect(monkeypatch, capsys):
    monkeypatch.setitem(SOLVERS, "sparsemdp", SolverSpec("sparsemdp", jobs.return_zeros))
    assert run_bench("two_state", "--solvers", "sparsemdp") == 1
    assert "wrong: not within the tolerance" in capsys.readouterr().out


def test_bench_prints_and_plots_results_of_format_1(capsys):
    assert run_bench("--from", SAVED_RESULTS_PATH, "--plot", "results.PNG") == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "storm > 20.0000 stopped: the time limit" in lines
    assert "second 2.5000 storm > 20.0000 > 8.0x" in lines
    assert "geometric mean of 2 models > 4.0x" in lines
    assert Path("results.PNG").read_bytes().startswith(b"\x89PNG")


def test_create_cases_applies_model_options():
    ((name, discount, create_pairs),) = create_cases(
        ["maze"], ModelOptions(0.001, 3, shuffle=True, discount=0.5, minimize=True)
    )
    assert (name, discount) == ("maze", 0.5)
    assert np.array_equal(create_pairs().rewards, -examples.maze.pairs(0.001, 3).shuffled(3).rewards)


def test_create_cases_expands_groups():
    assert [len(create_cases([group], ModelOptions())) for group in ("applications", "shapes")] == [8, 7]


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("maze labyrinth", "no example 'labyrinth'"),
        ("maze gambler", "undiscounted"),
        ("maze two_state --scale 2", "fixed size"),
        ("maze --discount 1", "below 1"),
        ("maze --seed -1", "seed must be"),
        ("maze model.npz", "needs a discount"),
        ("maze model.npz --discount 0.9", "No such file"),
        ("model.npz --discount 0.9 --scale 2", "--scale applies only to examples"),
        ("--solvers cplex", "unknown solver 'cplex'"),
        ("--output model.npz", "must name a .json file"),
        ("--output missing/results.json", "No such file"),
        ("--plot results.txt", "must name an image file"),
        ("--from results.json --scale 2", "--scale has no effect"),
    ],
)
def test_bench_rejects_invalid_arguments_before_running(command_line, expected_message, monkeypatch):
    monkeypatch.setattr("sparsemdp.cli.bench.run_benchmark", lambda *_: pytest.fail("a benchmark started"))
    with pytest.raises((ValueError, OSError), match=expected_message):
        run_bench(*command_line.split())


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "{}",
        SAVED_RESULTS_PATH.read_text().replace('"format": 1', '"format": 2'),
        SAVED_RESULTS_PATH.read_text().replace("2.5", "0"),
    ],
    ids=["empty", "list", "object", "later format", "no time"],
)
def test_bench_rejects_an_invalid_result_file(text):
    Path("other.json").write_text(text)
    with pytest.raises(ValueError, match=r"other\.json is not a result file"):
        run_bench("--from", "other.json")
