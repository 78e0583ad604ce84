"""Time the same script, construction included, with a baseline and with its drop-in module, in separate processes.

    python -m benchmarks.drop_in                                      each baseline's default method, at scale 0.1
    python -m benchmarks.drop_in --scale 1 --repeat 3 --all-methods   everything

Both get the same arguments: no effective iteration limit, a tolerance of 1e-6, and an untimed warm-up on a tiny model.
pymdptoolbox has no default method, so its policy iteration is used, and its models are scaled down until its dense
matrices fit in memory. Reported errors include the tolerance 1e-7 of the scipy reference values.
A baseline that times out counts with its timeout, so the speedup is then a lower bound.
"""

import argparse
import importlib
import statistics
import time
import warnings
from functools import partial

import numpy as np
import scipy.sparse as sp

from benchmarks.common import APPLICATION_NAMES, TOL, measure_fastest_run
from sparsemdp import examples
from sparsemdp.bench.baselines import MAX_ITERATIONS, convert_to_mdpsolver_lists, tabulate_pair_indices
from sparsemdp.bench.isolation import JobError, JobTimeoutError
from sparsemdp.bench.reference import compute_optimal_values
from sparsemdp.bench.solvers import get_installed_version

TIMEOUT_FACTOR = 1.5  # Minimum timeout of a baseline, as a multiple of the drop-in's time.
MAX_DENSE_ENTRIES = 10**9  # A × S² for pymdptoolbox at scale 1.
MAX_DENSE_STATES = 10_000  # S for pymdptoolbox at scale 1.


def prepare_quantecon(module, pairs, discount, method):
    transitions = sp.csr_matrix(pairs.transitions)

    def run_solver():
        problem = module.DiscreteDP(pairs.rewards, transitions, discount, pairs.states, pairs.actions)
        return problem.solve(method, epsilon=2 * TOL, max_iter=MAX_ITERATIONS).v, None

    return run_solver


def prepare_mdptoolbox(module, pairs, discount, method):
    pair_indices = tabulate_pair_indices(pairs)
    transitions, rewards = (
        [sp.csr_matrix(pairs.transitions[rows]) for rows in pair_indices],
        pairs.rewards[pair_indices.T],
    )
    if method == "ValueIterationGS":  # The baseline fails on sparse matrices.
        transitions = np.stack([matrix.toarray() for matrix in transitions])
    options = {"PolicyIteration": {"max_iter": MAX_ITERATIONS}, "PolicyIterationModified": {"epsilon": TOL}}.get(
        method, {"epsilon": TOL, "max_iter": MAX_ITERATIONS}
    )

    def run_solver():
        solver = getattr(module, method)(transitions, rewards, discount, **options)
        solver.run()
        return solver.V, None

    return run_solver


def prepare_mdpsolver(module, pairs, discount, method):
    lists = convert_to_mdpsolver_lists(pairs)
    algorithm, _, update = method.partition("-")

    def run_solver():
        solver = module.model()
        start_time = time.perf_counter()
        solver.mdp(discount=discount, **lists)
        construction_seconds = time.perf_counter() - start_time
        # The baseline's Gauss-Seidel value iteration terminates only when it is serial.
        solver.solve(algorithm, TOL, update or "standard", parallel=method != "vi-gs")
        return solver.getValueVector(), construction_seconds

    return run_solver


# Per package: the script, the baseline module, the drop-in module, and the methods with the default first.
BASELINES = {
    "quantecon": (prepare_quantecon, "quantecon.markov", "sparsemdp.compat.quantecon", ["pi", "mpi", "vi"]),
    "mdpsolver": (prepare_mdpsolver, "mdpsolver", "sparsemdp.compat.mdpsolver", ["mpi", "pi", "vi", "mpi-gs", "vi-gs"]),
    "pymdptoolbox": (
        prepare_mdptoolbox,
        "mdptoolbox.mdp",
        "sparsemdp.compat.mdptoolbox.mdp",
        ["PolicyIteration", "PolicyIterationModified", "ValueIteration", "ValueIterationGS"],
    ),
}


def run_script(timer, prepare_script, module_name, pairs, discount, method):
    """Return the values, and the seconds of model construction if the script measures them separately."""
    warnings.simplefilter("ignore", sp.SparseEfficiencyWarning)
    module = importlib.import_module(module_name)
    prepare_script(module, examples.generate("forest", 1e-5), 0.5, method)()
    script = prepare_script(module, pairs, discount, method)
    with timer:
        values, construction_seconds = script()
    return np.asarray(values), construction_seconds


def generate_model(name, scale, package):
    pairs = examples.generate(name, scale)
    max_states = MAX_DENSE_STATES * scale**0.5
    max_entries = MAX_DENSE_ENTRIES * scale
    while package == "pymdptoolbox" and (
        pairs.n_states > max_states or len(tabulate_pair_indices(pairs)) * pairs.n_states**2 > max_entries
    ):
        scale *= min(0.8, max_states / pairs.n_states)
        pairs = examples.generate(name, scale)
    return pairs


def measure_speedup(package, method, model_name, pairs, repeat_count, timeout):
    """Print one line. Return the baseline's time divided by the drop-in module's, or None if the baseline failed."""
    prepare_script, baseline_module, drop_in_module, _ = BASELINES[package]
    discount = examples.find(model_name).discount
    measure_module = partial(measure_fastest_run, run_script, prepare_script, repeat_count=repeat_count)
    drop_in = measure_module(drop_in_module, pairs, discount, method)
    timeout = max(timeout, TIMEOUT_FACTOR * drop_in.seconds)
    expected_values = compute_optimal_values(pairs, discount, TOL / 10, drop_in.result[0])

    def format_measurement(measurement):
        values, construction_seconds = measurement.result
        text = f"{measurement.seconds:7.3f} s"
        if construction_seconds is not None:
            text += f" (lists {construction_seconds:.3f} + solve {measurement.seconds - construction_seconds:.3f})"
        return f"{text}, error {np.abs(values - expected_values).max() + TOL / 10:.0e}"

    try:
        baseline = measure_module(baseline_module, pairs, discount, method, timeout=timeout)
        speedup, outcome = baseline.seconds / drop_in.seconds, format_measurement(baseline)
    except JobTimeoutError as error:
        speedup, outcome = timeout / drop_in.seconds, str(error)
    except JobError as error:
        speedup, outcome = None, f"{error!s:.60}"
    label = f"  {model_name:<10}{pairs.n_states:>10,} states"
    speedup_text = "" if speedup is None else f"{speedup:.1f}×"
    print(f"{label}{speedup_text:>9}  drop-in {format_measurement(drop_in)};  baseline {outcome}", flush=True)
    return speedup


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--baselines", nargs="+", choices=BASELINES, default=list(BASELINES))
    parser.add_argument("--models", nargs="+", default=APPLICATION_NAMES)
    parser.add_argument("--methods", nargs="+", default=[], help="the methods of the baselines to run")
    parser.add_argument("--all-methods", action="store_true")
    parser.add_argument("--scale", type=float, default=0.1)
    parser.add_argument("--limit", type=float, help="the timeout of a baseline, in seconds (default: 30 * scale)")
    parser.add_argument("--repeat", type=int, default=1, help="report the fastest of this many runs")
    options = parser.parse_args()
    timeout = options.limit or 30 * options.scale
    for package in options.baselines:
        if not get_installed_version(package):
            print(f"{package}: skipped, not installed")
            continue
        *_, methods = BASELINES[package]
        selected_methods = [method for method in methods if options.all_methods or method in options.methods]
        for method in selected_methods or methods[:1]:
            print(f"{package}, {method}")
            speedups = []
            for name in options.models:
                pairs = generate_model(name, options.scale, package)
                if (speedup := measure_speedup(package, method, name, pairs, options.repeat, timeout)) is not None:
                    speedups.append(speedup)
            if speedups:
                mean_speedup = statistics.geometric_mean(speedups)
                print(f"  minimum {min(speedups):.1f}×, geometric mean {mean_speedup:.1f}× over {len(speedups)} models")


if __name__ == "__main__":
    main()
