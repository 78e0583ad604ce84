import numpy as np
import pytest

import sparsemdp as sm
from benchmarks.corpus import MODELS, select_models
from benchmarks.corpus.report import print_report
from sparsemdp.bench.reference import compute_optimal_values
from sparsemdp.bench.results import BenchmarkResult, Entry, Status


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_solve_matches_the_reference_values(model):
    pairs = model.generate_pairs(0.002)
    expected = compute_optimal_values(pairs, model.discount, 1e-8)
    actual = sm.solve(pairs.build(), discount=model.discount, tol=1e-6).values
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6 + 1e-8)
    assert np.ptp(expected) > 1e-3


def test_held_out_split_is_fixed():
    assert {model.name for model in select_models(["held_out"])} == {
        "assemble_to_order",
        "bus_engine",
        "cart_pole",
        "inspection",
        "joint_replenishment",
        "kernel_regression",
        "menu_cost",
        "racetrack",
        "rybko_stolyar",
        "selfish_mining",
        "slow_servers",
        "unit_commitment",
    }


@pytest.mark.parametrize(
    ("selectors", "expected_count"),
    [([], 24), (["tuning", "held_out"], 36), (["pig", "dense"], 2), (["held_out", "racetrack"], 1)],
)
def test_select_models_returns_the_selected_models(selectors, expected_count):
    assert len(select_models(selectors)) == expected_count


@pytest.mark.parametrize(
    ("name", "expected_message"), [("racetrack", "in the split held_out"), ("pigs", "unknown model 'pigs'")]
)
def test_select_models_rejects_a_name_outside_the_split(name, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        select_models([name])


def test_print_report_summarizes_speedups_and_notes_a_faster_named_method(capsys):
    def create_result(method_seconds, baseline_seconds):
        entries = [
            Entry("sparsemdp", "sparsemdp", Status.CORRECT, 1.0),
            Entry("policy_iteration", "sparsemdp", Status.CORRECT, method_seconds),
            Entry("storm", "stormpy", Status.CORRECT, baseline_seconds),
        ]
        return BenchmarkResult("model", 1, 1, 1, 0.9, entries)

    print_report([create_result(0.5, 2.0), create_result(0.9, 27.0), create_result(2.0, 4.0)])
    output = capsys.readouterr().out
    assert "minimum 2.0x, median 4.0x, geometric mean 6.0x" in output
    assert output.count("auto takes") == 1
    assert "auto takes 2.0x the time of policy_iteration" in output
