"""`auto` against the fastest named method. Only the solve is timed, each in a separate process."""

import contextlib

import scipy.optimize  # noqa: F401 - Named methods load parts of scipy on first use, which must not be timed.

from benchmarks.common import (
    assert_optimal_values,
    generate_examples,
    measure_fastest_run,
    parse_options,
    print_header,
    print_row,
    run_solve_only,
)
from sparsemdp.bench.isolation import JobTimeoutError
from sparsemdp.solvers.discounted.solve import METHODS

TIMEOUT_FACTOR = 5  # The timeout of a named method, as a multiple of the time of "auto".
MIN_TIMEOUT_SECONDS = 0.1


def measure_method(method, pairs, discount, **options):
    measurement = measure_fastest_run(run_solve_only, pairs, discount, method, **options)
    assert_optimal_values(measurement.result, pairs, discount)
    return measurement.seconds


def main():
    options = parse_options(__doc__, models=["applications"], scale=1.0, repeat=3)
    print_header("model", "auto, s", "fastest named method", "its time, s", "time ratio")
    for name, pairs, discount in generate_examples(options):
        auto_seconds = measure_method("auto", pairs, discount, repeat_count=options.repeat)
        timeout = max(TIMEOUT_FACTOR * auto_seconds, MIN_TIMEOUT_SECONDS)
        seconds = {}
        for method in METHODS.keys() - {"auto"}:
            with contextlib.suppress(JobTimeoutError):
                seconds[method] = measure_method(method, pairs, discount, repeat_count=options.repeat, timeout=timeout)
        if seconds:
            fastest_method = min(seconds, key=seconds.get)
            min_seconds = seconds[fastest_method]
            print_row(name, auto_seconds, fastest_method, min_seconds, auto_seconds / min_seconds)
        else:
            print_row(name, auto_seconds, "all timed out", f"> {timeout:.3g}", f"< {auto_seconds / timeout:.2g}")


if __name__ == "__main__":
    main()
