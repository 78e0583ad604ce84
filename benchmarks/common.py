"""Helpers of the benchmark scripts. Run a script from the root of the checkout: python -m benchmarks.NAME"""

import argparse
import statistics
import timeit

import numpy as np

import sparsemdp as sm
from sparsemdp.bench.cases import ModelOptions, create_cases
from sparsemdp.bench.isolation import JobError, JobTimeoutError, measure_job
from sparsemdp.bench.reference import compute_optimal_values
from sparsemdp.bench.results import describe_machine

TOL = 1e-6
APPLICATION_NAMES = [example.name for example in sm.examples.EXAMPLES.values() if example.group == "applications"]


def parse_options(description, **defaults):
    """Parse one flag per keyword argument, except that `models` is positional, and print the machine description."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in defaults.items():
        if isinstance(default, list):
            parser.add_argument(name if name == "models" else f"--{name}", nargs="*", default=default)
        else:
            parser.add_argument(f"--{name}", type=type(default), default=default, help="default: %(default)s")
    options = parser.parse_args()
    print(", ".join(f"{name} {value}" for name, value in describe_machine().items()), end="\n\n")
    return options


def generate_examples(options):
    for name, discount, create_pairs in create_cases(options.models, ModelOptions(options.scale)):
        yield name, create_pairs(), discount


def print_header(*column_names):
    """Start a Markdown table."""
    print_row(*column_names)
    print("|" + "---|" * len(column_names))


def print_row(*cells):
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def measure_interleaved(functions, repeat_count, call_count=1):
    """Return each function's minimum seconds per call. Runs are interleaved, so that load affects all equally."""
    times = [[timeit.timeit(function, number=call_count) for function in functions] for _ in range(repeat_count)]
    return np.min(times, axis=0) / call_count


def measure_fastest_run(job, *arguments, repeat_count, **options):
    """Run the job in `repeat_count` separate processes, and return the fastest measurement."""
    measurements = (measure_job(job, *arguments, **options) for _ in range(repeat_count))
    return min(measurements, key=lambda measurement: measurement.seconds)


def measure_speedup(sparsemdp_job, baseline_jobs, pairs, timeout, repeat_count, rtol=2 * TOL):
    """Print the times. Return the speedup over the fastest baseline that matches the certified result, or None.

    The speedup is 0 if sparsemdp fails. `rtol` allows for baselines whose precision is relative.
    """
    try:
        reference = measure_fastest_run(sparsemdp_job, pairs, repeat_count=repeat_count)
    except JobError as error:
        print(f"  {'sparsemdp':15}{error}", flush=True)
        return 0.0
    print(f"  {'sparsemdp':15}{reference.seconds:8.3f} s", flush=True)
    baseline_seconds = timeout
    has_correct_baseline = has_timeout = False
    for name, job in baseline_jobs.items():
        try:
            measurement = measure_fastest_run(job, pairs, repeat_count=repeat_count, timeout=baseline_seconds)
        except JobError as error:
            print(f"  {name:15}{error}", flush=True)
            has_timeout |= isinstance(error, JobTimeoutError)
            continue
        is_correct = np.allclose(measurement.result, reference.result, rtol=rtol, atol=2 * TOL)
        print(f"  {name:15}{measurement.seconds:8.3f} s{'' if is_correct else '   incorrect, excluded'}", flush=True)
        if is_correct:
            baseline_seconds = min(baseline_seconds, measurement.seconds)
            has_correct_baseline = True
    if not (has_correct_baseline or has_timeout):
        return None
    speedup = baseline_seconds / reference.seconds
    print(f"  speedup {'' if has_correct_baseline else '> '}{speedup:.1f}x")
    return speedup


def print_speedup_summary(title, speedups):
    if speedups := [speedup for speedup in speedups if speedup is not None]:
        mean_speedup = statistics.geometric_mean(speedups)
        print(f"{title}: minimum speedup {min(speedups):.1f}x, geometric mean {mean_speedup:.1f}x")


def run_solve_only(timer, pairs, discount, method="auto"):
    """A job that times `solve` but not model construction."""
    mdp = pairs.build()
    with timer:
        return sm.solve(mdp, discount=discount, tol=TOL, method=method).values


def assert_optimal_values(values, pairs, discount, tol=TOL):
    error = np.abs(values - compute_optimal_values(pairs, discount, tol / 10, values)).max()
    assert error <= 2 * tol, f"the maximum error is {error:.1g}, expected at most {2 * tol:.1g}"
