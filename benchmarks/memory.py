"""Peak resident memory beyond the caller's arrays, while building a model and then while solving it. Linux only.

The budget is 12 bytes per transition and 32 per pair for the model, and 250 bytes per state for a solve.
"""

from benchmarks.common import (
    assert_optimal_values,
    generate_examples,
    parse_options,
    print_header,
    print_row,
    run_solve_only,
)
from sparsemdp.bench.isolation import measure_job

SOLVE_BUDGET_BYTES_PER_STATE = 250


def compute_model_budget(pairs):
    return 12 * pairs.transitions.nnz + 32 * len(pairs.rewards)


def build_model(timer, pairs):
    with timer:
        pairs.build()


def main():
    options = parse_options(__doc__, models=["applications"], scale=1.0)
    print_header("model", "building, MB", "of budget", "solving, MB", "bytes per state", "of budget")
    for name, pairs, discount in generate_examples(options):
        build = measure_job(build_model, pairs)
        solve = measure_job(run_solve_only, pairs, discount)
        assert_optimal_values(solve.result, pairs, discount)
        bytes_per_state = solve.memory / pairs.n_states
        build_fraction = f"{build.memory / compute_model_budget(pairs):.0%}"
        solve_fraction = f"{bytes_per_state / SOLVE_BUDGET_BYTES_PER_STATE:.0%}"
        print_row(name, build.memory / 1e6, build_fraction, solve.memory / 1e6, round(bytes_per_state), solve_fraction)


if __name__ == "__main__":
    main()
