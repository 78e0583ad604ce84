from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sparsemdp as sm
from tests.adapters.conftest import representation  # noqa: F401

pytestmark = pytest.mark.usefixtures("representation")


@pytest.fixture
def machine(run_cli):
    """Save a model with a text, a float and a Boolean variable, whose names include those of standard columns."""
    mdp = sm.FactoredMDP(
        states={"state": ["dry", "wet"], "wear": np.linspace(0, 0.6, 7)},
        actions={"value": [False, True]},
        transitions={
            "state": [[0.7, 0.3], [0.5, 0.5]],
            "wear": lambda state, wear, value: np.where(
                value, 0, np.minimum(wear + 0.05 + 0.1 * (state == "wet"), 0.6)
            ),
        },
        rewards=lambda wear, value: -10 * wear - 4 * value,
        available=lambda wear, value: ~value | (wear > 0),
    )
    sm.save(mdp, "machine.npz")
    return mdp


def test_example_has_a_default_criterion_and_a_column_per_variable(run_cli):
    table = run_cli("solve example:lost_sales --json --show (3,2)").json["table"]
    assert list(table) == ["stock", "transit_1", "order", "gain", "bias"]
    assert (table["stock"], table["transit_1"]) == ([3], [2])
    assert table["gain"] == pytest.approx([-4.395295], abs=1e-6)
    assert run_cli("solve example:de_moor --json").json["table"]["value"][0] == pytest.approx(-1510.47, abs=1e-4)
    run_cli("solve example:de_moor --scale 2").assert_input_error("--scale does not apply")


@pytest.mark.parametrize(
    ("criterion", "column"),
    [("--discount 0.9", "value_"), ("--average", "gain"), ("--to-goal wear>=0.5", "value_")],
)
def test_evaluate_reads_the_output_of_solve(run_cli, machine, criterion, column):
    assert run_cli(f"solve machine.npz {criterion} -o policy.csv").exit_code == 0
    frame = pd.read_csv("policy.csv")
    assert list(frame)[:3] == ["state", "wear", "value"]
    header, *lines = Path("policy.csv").read_text().splitlines()
    Path("policy.csv").write_text("\n".join([header, *reversed(lines)]))
    table = run_cli(f"evaluate machine.npz policy.csv {criterion} --json").json["table"]
    assert table[column] == pytest.approx(frame[column].tolist(), rel=1e-5)


def test_evaluate_reads_rounded_grid_values_and_omitted_states(run_cli, machine):
    rows = [f"{state},0.{wear},{wear > 3}" for state in ("dry", "wet") for wear in range(1, 7)]
    Path("policy.csv").write_text("\n".join(["state,wear,value", *rows]))
    expected = sm.evaluate_horizon(machine, lambda wear: wear > 0.35, 1).values[0]
    assert run_cli("evaluate machine.npz policy.csv --steps 1 --json").json["table"]["value_"] == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("dry,0,True", "action True is not available"),
        ("dry,0.15,True", "no wear value 0.15"),
        ("dry,0,False", "no row"),
    ],
)
def test_invalid_policy_row_is_named(run_cli, machine, row, message):
    Path("policy.csv").write_text(f"state,wear,value\n{row}\n")
    run_cli("evaluate machine.npz policy.csv --average").assert_input_error(message)


@pytest.mark.parametrize(
    ("selector", "indices"),
    [("(wet,0.3)", [10]), ("state=dry&wear<=0.1", [0, 1]), ("!wear>0,(dry,0.6)", [0, 6, 7]), ("wear>0.55", [6, 13])],
)
def test_selector_compares_variables(run_cli, machine, selector, indices):
    table = run_cli(f"solve machine.npz --discount 0.5 --json --show {selector}").json["table"]
    assert [machine.state_number(label) for label in zip(table["state"], table["wear"], strict=True)] == indices


def test_selector_with_an_unknown_value_is_an_error(run_cli, machine):
    run_cli("solve machine.npz --reach state=damp").assert_input_error("--reach: state has no value 'damp'")
    run_cli("solve machine.npz --reach wet").assert_input_error("one value for each of state, wear")


def test_info_describes_the_variables(run_cli, machine):
    assert "wear, with 7 values" in run_cli("info machine.npz").stdout
    assert run_cli("info machine.npz --json").json["action_variables"] == {"value": [False, True]}
    assert "example:lost_sales" in run_cli("info").stdout


def test_convert_expands_only_for_a_table(run_cli):
    expected = run_cli("solve example:lost_sales --discount 0.9 --json").json["table"]["value"]
    for path, model_type in ("model.npz", sm.FactoredMDP), ("model.csv", sm.MDP):
        assert run_cli(f"convert example:lost_sales {path}").exit_code == 0
        assert isinstance(sm.load(path), model_type)
        actual = run_cli(f"solve {path} --discount 0.9 --json").json["table"]["value"]
        assert sorted(actual) == pytest.approx(sorted(expected))


def test_checkpoint_resumes_only_the_same_model(run_cli, machine):
    command = "solve machine.npz --discount 0.99 --checkpoint run.ckpt --json"
    assert run_cli(f"{command} --max-iterations 1").exit_code == 3
    result = run_cli(command)
    assert "resuming" in result.stderr
    assert result.json["table"]["value_"] == pytest.approx(sm.solve(machine.to_sparse(), discount=0.99).values)
    sm.save(machine.with_rewards(lambda wear, value: -10 * wear - 5 * value), "machine.npz")
    run_cli(command).assert_input_error("another model")
