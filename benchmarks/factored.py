"""Factored models: seconds from the formulas to the solution, construction included, and peak memory.

    python -m benchmarks.factored                                                # against model-specific solvers
    python -m benchmarks.factored hendrix mirjalili lost_sales_8 --repeats 1     # minutes, and about 13 GB
    python -m benchmarks.factored de_moor_4 hendrix_2 mirjalili_3 --mdpax PYTHON # against mdpax, which runs once

PYTHON is the interpreter of an environment that has mdpax. Memory is reported as the model's tables, and the remainder
of the peak per state. The baseline of `queueing_network` builds the same model from arrays and solves it as an `MDP`.
"""

import json
import math
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import stats

import sparsemdp as sm
from benchmarks import factored_baselines as baselines
from benchmarks.common import measure_fastest_run, parse_options, print_header, print_row
from sparsemdp.examples import factored


class Case(NamedTuple):
    create_model: Callable
    discount: float  # 1 selects the average reward.
    tol: float
    solve_baseline: Callable | None = None


CASES = {
    "de_moor_4": Case(partial(factored.de_moor, 4, 2), 0.99, 1e-4, partial(baselines.solve_de_moor, 4, 2)),
    "de_moor_5": Case(partial(factored.de_moor, 5, 2), 0.99, 1e-4, partial(baselines.solve_de_moor, 5, 2)),
    "lost_sales_5": Case(partial(factored.lost_sales, 5), 1, 1e-6, partial(baselines.solve_lost_sales, 5)),
    "lost_sales_6": Case(partial(factored.lost_sales, 6), 1, 1e-6, partial(baselines.solve_lost_sales, 6)),
    "savings": Case(factored.savings, 0.98, 1e-6, partial(baselines.solve_savings, 150, 100)),
    "queueing_network": Case(
        partial(factored.queueing_network, 4, 15), 0.99, 1e-6, partial(baselines.solve_queueing_network, 4, 15)
    ),
    "hendrix_2": Case(partial(factored.hendrix, 2, (7, 3), (14, 6)), 1, 1e-4),
    "hendrix": Case(partial(factored.hendrix, 3, (7, 3), (20, 4)), 1, 1e-4),
    "mirjalili_3": Case(partial(factored.mirjalili, 3), 0.95, 1e-4),
    "mirjalili": Case(partial(factored.mirjalili, 5), 0.95, 1e-4),
    "lost_sales_8": Case(partial(factored.lost_sales, 8), 1, 1e-6),
}

# The problem, its options, the solver and its options. mdpax's epsilon limits the span, which is twice the error.
MDPAX_CASES = {
    "de_moor_4": (
        *("DeMoorSingleProductPerishable", {"max_useful_life": 4, "lead_time": 2, "issue_policy": "fifo"}),
        *("ValueIteration", {"gamma": 0.99, "epsilon": 2e-4}),
    ),
    "hendrix_2": (
        "HendrixTwoProductPerishable",
        {
            "demand_poisson_mean_a": 7.0,
            "demand_poisson_mean_b": 3.0,
            "max_order_quantity_a": 14,
            "max_order_quantity_b": 6,
        },
        *("RelativeValueIteration", {"epsilon": 2e-4}),
    ),
    "mirjalili_3": (
        *("MirjaliliPlateletPerishable", {"max_useful_life": 3}),
        *("PeriodicValueIteration", {"gamma": 0.95, "epsilon": 2e-4, "period": 7, "max_batch_size": 32}),
    ),
}


class Result(NamedTuple):
    state_count: int
    table_bytes: int
    first_value: float
    error_bound: float
    mean_action: float


def solve_model(mdp, case):
    if case.discount == 1:
        return sm.solve_average(mdp, tol=case.tol)
    return sm.solve(mdp, discount=case.discount, tol=case.tol)


def count_table_bytes(mdp):
    data = mdp.factored_data
    arrays = [table.values for table in (*data.rewards, *data.available)]
    arrays += [array for *_, matrix in data.factors for array in (matrix.indptr, matrix.indices, matrix.data)]
    return sum(array.nbytes for array in arrays)


def load_modules():
    """Keep lazy imports out of the timed sections."""
    stats.poisson(1).pmf(0)
    for discount in 0.9, 1:
        for mdp in factored.lost_sales(1), factored.lost_sales(4), factored.queueing_network(3, 24):
            solve_model(mdp, Case(None, discount, 1e-2))


def run_factored(timer, name):
    case = CASES[name]
    load_modules()
    with timer:
        mdp = case.create_model()
        solution = solve_model(mdp, case)
    mean_action = np.mean(list(mdp.decode_actions(solution.policy).values()))
    return Result(mdp.n_states, count_table_bytes(mdp), solution.state_values[0], solution.error_bound, mean_action)


def run_baseline(timer, name):
    load_modules()
    with timer:
        return np.ravel(CASES[name].solve_baseline()[0])[0]


def time_baseline(name, result, options):
    """Return the seconds of the baseline, or NaN without one, after checking that it agrees with `result`."""
    if options.mdpax and name in MDPAX_CASES:
        command = [options.mdpax, Path(__file__).with_name("factored_mdpax.py"), json.dumps(MDPAX_CASES[name])]
        seconds, mean_action = json.loads(subprocess.check_output(command).splitlines()[-1])
        assert math.isclose(result.mean_action, mean_action, rel_tol=0.01), f"{result}, but mdpax has {mean_action}"
        return seconds
    if not CASES[name].solve_baseline:
        return math.nan
    baseline = measure_fastest_run(run_baseline, name, repeat_count=options.repeats)
    assert abs(result.first_value - baseline.result) <= 2 * CASES[name].tol, f"{result}, expected {baseline.result}"
    return baseline.seconds


def main():
    options = parse_options(__doc__, models=list(CASES)[:6], repeats=3, mdpax="")
    memory_columns = "tables, MB", "remainder, MB", "remainder per state"
    print_header("model", "states", "first value", "bound", "seconds", *memory_columns, "baseline", "speed-up")
    for name in options.models:
        seconds, memory, result = measure_fastest_run(run_factored, name, repeat_count=options.repeats)
        baseline_seconds = time_baseline(name, result, options)
        remainder = (memory or math.nan) - result.table_bytes
        print_row(
            *(name, f"{result.state_count:,}", f"{result.first_value:.6f}", result.error_bound, seconds),
            *(result.table_bytes / 1e6, f"{remainder / 1e6:.0f}", f"{remainder / result.state_count:.0f}"),
            *(baseline_seconds, f"{baseline_seconds / seconds:.1f}"),
        )


if __name__ == "__main__":
    main()
