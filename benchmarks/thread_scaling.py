"""Model construction and solve on one thread, on two, and on two in each of two concurrent processes."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from benchmarks.common import (
    TOL,
    assert_optimal_values,
    generate_examples,
    measure_fastest_run,
    parse_options,
    print_header,
    print_row,
)
from sparsemdp.bench.isolation import measure_job
from sparsemdp.bench.solvers import build_and_solve


def solve_after_barrier(timer, barrier_directory, *arguments):
    """A job that starts its timer once two processes have created a file in `barrier_directory`."""

    @contextmanager
    def start_timer_after_barrier():
        Path(barrier_directory, str(os.getpid())).touch()
        while len(os.listdir(barrier_directory)) < 2:
            time.sleep(1e-4)
        with timer:
            yield

    return build_and_solve(start_timer_after_barrier(), *arguments)


def measure_concurrent_solves(*arguments):
    """Return the seconds of the slower of two concurrent processes."""
    with tempfile.TemporaryDirectory() as barrier_directory, ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(measure_job, solve_after_barrier, barrier_directory, *arguments) for _ in range(2)]
        return max(future.result().seconds for future in futures)


def main():
    options = parse_options(__doc__, models=["applications"], scale=1.0, repeat=3)
    print_header("model", "one thread, s", "two threads, s", "speedup", "two processes, s", "relative to one process")
    for name, pairs, discount in generate_examples(options):
        seconds = {}
        for thread_count in 1, 2:
            os.environ["OMP_NUM_THREADS"] = str(thread_count)  # Applies to construction too, in the child processes.
            measurement = measure_fastest_run(build_and_solve, pairs, discount, TOL, repeat_count=options.repeat)
            assert_optimal_values(measurement.result, pairs, discount)
            seconds[thread_count] = measurement.seconds
        concurrent_seconds = min(measure_concurrent_solves(pairs, discount, TOL) for _ in range(options.repeat))
        speedup = seconds[1] / seconds[2]
        print_row(name, seconds[1], seconds[2], speedup, concurrent_seconds, concurrent_seconds / seconds[2])


if __name__ == "__main__":
    main()
