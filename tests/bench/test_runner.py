import math

import numpy as np
import pytest

from sparsemdp import examples
from sparsemdp.bench import runner
from sparsemdp.bench.isolation import JobError, JobTimeoutError, Measurement
from sparsemdp.bench.results import Speedup, Status
from sparsemdp.bench.runner import BenchmarkConfig
from sparsemdp.bench.solvers import SOLVERS

OPTIMAL_VALUES = np.array([10.0, 2, 0])


@pytest.fixture
def run_mock_benchmark(monkeypatch):
    """Return a function that benchmarks mock solvers. Each of their runs is (seconds, values) or an exception."""

    def run_benchmark(runs_by_solver, **options):
        runs_by_job = {SOLVERS[solver].job: runs for solver, runs in runs_by_solver.items()}

        def measure_job(job, *_, timeout):
            outcome = runs_by_job[job].pop(0)
            if isinstance(outcome, Exception):
                raise outcome
            if outcome[0] > timeout:
                raise JobTimeoutError
            return Measurement(outcome[0], None, outcome[1])

        monkeypatch.setattr(runner, "measure_job", measure_job)
        result = runner.run_benchmark(
            "three", examples.three_state.pairs(), 0.9, list(runs_by_solver), BenchmarkConfig(**options)
        )
        assert not any(runs_by_solver.values())
        return result

    return run_benchmark


@pytest.mark.parametrize(
    "values", [OPTIMAL_VALUES + 3e-6, OPTIMAL_VALUES * 1e9, np.array([10, np.nan, 0]), OPTIMAL_VALUES[:2]]
)
def test_incorrect_baseline_affects_neither_timeout_nor_speedup(run_mock_benchmark, values):
    result = run_mock_benchmark(
        {"sparsemdp": [(1, OPTIMAL_VALUES)], "storm": [(0.1, values)], "quantecon-pi": [(8, OPTIMAL_VALUES + 1e-6)]}
    )
    assert [entry.status for entry in result.entries] == [Status.CORRECT, Status.INCORRECT, Status.CORRECT]
    assert result.speedup == Speedup(8, is_lower_bound=False)
    assert not result.has_incorrect_method


def test_run_benchmark_verifies_the_values_of_sparsemdp(run_mock_benchmark):
    result = run_mock_benchmark({"sparsemdp": [(1, OPTIMAL_VALUES + 1e-3)], "storm": [(2, OPTIMAL_VALUES)]})
    assert result.default_method_entry.error == pytest.approx(1e-3, rel=1e-3)
    assert result.fastest_baseline.status == Status.CORRECT
    assert result.has_incorrect_method
    assert result.speedup.factor == 0


def test_timeout_factor_applies_to_the_best_time_in_the_same_group(run_mock_benchmark):
    times = {"sparsemdp": 0.01, "value_iteration": 1.5, "storm": 4, "quantecon-pi": 13, "mdpsolver-vi": 11}
    result = run_mock_benchmark({solver: [(seconds, OPTIMAL_VALUES)] for solver, seconds in times.items()})
    assert [entry.format_time() for entry in result.entries] == [
        "0.0100",
        "> 1.0000",
        "4.0000",
        "> 12.0000",
        "11.0000",
    ]
    assert result.entries[3].format_outcome() == "stopped: over 3 times as slow as the fastest baseline"
    assert result.speedup == Speedup(400, is_lower_bound=False)


def test_speedup_is_a_lower_bound_if_the_baselines_time_out(run_mock_benchmark):
    result = run_mock_benchmark(
        {"sparsemdp": [(2, OPTIMAL_VALUES)], "storm": [(99, OPTIMAL_VALUES)], "quantecon-pi": [JobError("a\nb")]},
        timeout=5,
    )
    assert str(result.speedup) == "> 2.5x"
    assert [entry.format_outcome() for entry in result.entries] == ["", "stopped: the time limit", "failed: a b"]


def test_run_benchmark_repeats_only_fast_solvers_and_keeps_the_best_run(run_mock_benchmark):
    runs_by_solver = {
        "sparsemdp": [(0.3, OPTIMAL_VALUES), (0.1, OPTIMAL_VALUES), (9, OPTIMAL_VALUES)],
        "storm": [(5, OPTIMAL_VALUES)],
        "quantecon-pi": [(1, OPTIMAL_VALUES), (0.9, OPTIMAL_VALUES), (1.2, OPTIMAL_VALUES)],
    }
    assert [entry.seconds for entry in run_mock_benchmark(runs_by_solver, repeat_count=3).entries] == [0.1, 5, 0.9]


def test_incorrect_repetition_replaces_a_correct_entry(run_mock_benchmark):
    assert run_mock_benchmark(
        {"sparsemdp": [(1, OPTIMAL_VALUES), (2, OPTIMAL_VALUES + 1)]}, repeat_count=3
    ).has_incorrect_method


@pytest.mark.parametrize(
    ("field", "value", "option_name"),
    [
        ("tol", 0, "tol"),
        ("timeout", -1, "limit"),
        ("timeout_factor", 0.5, "patience"),
        ("timeout_factor", math.nan, "patience"),
        ("repeat_count", 0, "repeat"),
    ],
)
def test_benchmark_config_rejects_invalid_values(field, value, option_name):
    with pytest.raises(ValueError, match=f"{option_name} must be"):
        BenchmarkConfig(**{field: value})


def test_min_relative_timeout_of_zero_stops_a_baseline_at_the_best_time(run_mock_benchmark):
    times = {"sparsemdp": 0.01, "quantecon-pi": 0.2, "storm": 0.3}
    runs_by_solver = {solver: [(seconds, OPTIMAL_VALUES)] for solver, seconds in times.items()}
    result = run_mock_benchmark(runs_by_solver, timeout_factor=1, min_relative_timeout=0)
    assert [entry.format_time() for entry in result.entries] == ["0.0100", "0.2000", "> 0.2000"]
    assert result.speedup == Speedup(20, is_lower_bound=False)
