from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("model", "policy", "flags", "expected"),
    [
        ("base", "state,action\nhigh,go\nlow,go", "--discount 0.5", [8 / 3, 4 / 3]),
        (
            "base",
            "\ufeffMy policy\n\n Action ;State\ngo;high\n\ngo; low\n",
            "--discount 0.5 --method iterative",
            [8 / 3, 4 / 3],
        ),
        ("base", "state,action,probability\nlow,go,.75\nlow,stay,.25\nhigh,go,1", "--discount 0", [1.75, 1.75, 0]),
        ("base", "state,action\nhigh,go\nlow,go", "--steps 3 --keep first", [4, 2]),
        ("base", "state,action\nhigh,go\nlow,go", "--average", [1, 1]),
        ("risky", "state,action\n1,fast", "--discount 1", [1, 0, 0]),
        ("risky", "state,action,probability\n1,fast,.5\n1,slow,.5", "--discount 0.8", [1 / 0.7, 1 / 0.7, 0, 0]),
        ("risky", "state,action\n1,fast", "--reach 2", [0.8, 1, 0]),
        ("risky", "state,action\n1,slow", "--to-goal 2,3", [4, 0, 0]),
    ],
)
def test_evaluate_supports_every_criterion(run_cli, model, policy, flags, expected):
    Path("policy.csv").write_text(policy, "utf-8")
    document = run_cli(f"evaluate {model}.csv policy.csv {flags} --json").json
    assert document["table"]["gain" if "average" in flags else "value"] == pytest.approx(expected, abs=1e-5)
    assert document["question"]["description"].startswith("the policy's")


@pytest.mark.parametrize(
    ("policy", "expected_message"),
    [
        ("state,action\n1,run", "line 2: the model has no action 'run'"),
        ("state,action\n1,fast\n0,fast", "line 3: the model has no state 0"),
        ("state,action\n1,fast\n2,slow", "line 3: state 2, action 'slow' is not available"),
        ("state,action\n1,fast\n1,slow", "line 3: state 1 is listed twice"),
        ("state,action\n2,fast", "no row for state 1"),
        ("state,value\n1,3", "action"),
        ("state,action,probability\n1,fast,.5\n1,fast,.5", "line 3: state 1, action 'fast' is listed twice"),
        ("state,action,probability\n1,fast,.5\n1,slow,.4", "line 2: the probabilities of state 1 sum to 0.9"),
        ("state,action,probability\n1,fast,1.5\n1,slow,-.5", "line 3: the probability -0.5 is negative"),
        ("state,action\n", ""),
    ],
)
def test_evaluate_reports_the_line_of_an_invalid_policy(run_cli, policy, expected_message):
    Path("policy.csv").write_text(policy)
    run_cli("evaluate risky.csv policy.csv --discount 0.9").assert_input_error("policy.csv: ", expected_message)


@pytest.mark.parametrize(("criterion", "column", "expected"), [("--average", "gain", 2), ("--steps 1", "value", 1.5)])
def test_evaluate_accepts_a_stochastic_policy_for_gains_and_horizons(run_cli, criterion, column, expected):
    Path("loop.csv").write_text("state,action,next_state,probability,reward\n0,a,1,1,1\n0,b,1,1,2\n1,a,0,1,2.5\n")
    Path("policy.csv").write_text("state,action,probability\n0,a,0.5\n0,b,0.5\n")
    table = run_cli(f"evaluate loop.csv policy.csv {criterion} --json").json["table"]
    assert table[column][0] == pytest.approx(expected)


def test_evaluate_rejects_a_stochastic_policy_for_reachability(run_cli):
    Path("policy.csv").write_text("state,action,probability\n1,fast,.5\n1,slow,.5")
    run_cli("evaluate risky.csv policy.csv --reach 2").assert_input_error("stochastic policy")


def test_evaluate_does_not_overwrite_the_policy(run_cli):
    run_cli("solve base.csv --discount 0.9 -o policy.csv")
    run_cli("evaluate base.csv policy.csv --discount 0.5 -o policy.csv").assert_input_error(
        "would overwrite the input policy.csv"
    )
