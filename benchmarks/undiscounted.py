"""Benchmark `solve_horizon` and `solve_average` against the installed baselines, each run in a separate process.

    python -m benchmarks.undiscounted
    python -m benchmarks.undiscounted horizon --models maze car --steps 500

The time of sparsemdp includes model construction; that of a baseline covers only its solve. A baseline that times out
counts with its timeout, so a speedup marked ">" is a lower bound.
"""

import argparse
from functools import partial

import numpy as np
import scipy.sparse as sp
lazy import stormpy
lazy from quantecon.markov import DiscreteDP, backward_induction

import sparsemdp as sm
from benchmarks.common import APPLICATION_NAMES, TOL, measure_speedup, print_speedup_summary
from sparsemdp import examples
from sparsemdp.bench import baselines
from sparsemdp.bench.solvers import get_installed_version


def run_sparsemdp_horizon(timer, pairs, steps):
    solve_horizon = sm.solve_horizon  # Resolves the lazy import before the timer starts.
    with timer:
        solution = solve_horizon(pairs.build(), steps)
    return solution.values[0].copy()


def run_quantecon_horizon(timer, pairs, steps):
    problem = DiscreteDP(pairs.rewards, sp.csr_matrix(pairs.transitions), 1.0, pairs.states, pairs.actions)
    backward_induction(problem, 1)  # Triggers JIT compilation.
    with timer:
        values, _ = backward_induction(problem, steps)
    return values[0].copy()


def run_sparsemdp_average(timer, pairs):
    solve_average = sm.solve_average  # Resolves the lazy import before the timer starts.
    with timer:
        solution = solve_average(pairs.build(), tol=TOL)
    return solution.gain


def run_storm_average(timer, pairs):
    model = baselines.build_storm_model(pairs)
    formula = stormpy.parse_properties("Rmax=? [ LRA ]")[0]
    with timer:
        result = stormpy.model_checking(model, formula)
    return baselines.get_storm_values(result)


def run_mdpsolver_average(timer, pairs, algorithm):
    """mdpsolver returns only relative values, so the gain is their Bellman residual."""
    solver = baselines.build_mdpsolver_model(pairs, 0.5)  # The average criterion ignores the discount.
    with timer:
        solver.solve(algorithm=algorithm, tolerance=TOL, criterion="average")
    values = np.array(solver.getValueVector())
    return np.maximum.reduceat(pairs.rewards + pairs.transitions @ values, pairs.compute_state_indptr()[:-1]) - values


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("criterion", nargs="?", choices=["horizon", "average"], help="default: both")
    parser.add_argument("--models", nargs="+", default=APPLICATION_NAMES)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--limit", type=float, default=6.0, help="the timeout of a baseline, in seconds")
    parser.add_argument("--repeat", type=int, help="runs of each solve (default: 2 for horizon, 1 for average)")
    options = parser.parse_args()
    jobs_by_criterion = {
        "horizon": (
            partial(run_sparsemdp_horizon, steps=options.steps),
            [("quantecon", "quantecon", partial(run_quantecon_horizon, steps=options.steps))],
        ),
        "average": (
            run_sparsemdp_average,
            [
                ("stormpy", "storm", run_storm_average),
                ("mdpsolver", "mdpsolver-mpi", partial(run_mdpsolver_average, algorithm="mpi")),
                ("mdpsolver", "mdpsolver-vi", partial(run_mdpsolver_average, algorithm="vi")),
            ],
        ),
    }
    for criterion in [options.criterion] if options.criterion else jobs_by_criterion:
        sparsemdp_job, baseline_specs = jobs_by_criterion[criterion]
        baseline_jobs = {name: job for package, name, job in baseline_specs if get_installed_version(package)}
        if not baseline_jobs:
            parser.error('no baseline is installed. In the sparsemdp checkout, run: pip install -e ".[bench]"')
        # First-touch page faults in the large table of values can take longer than the solve.
        repeat_count = options.repeat or (2 if criterion == "horizon" else 1)
        speedups = []
        for name in options.models:
            pairs = examples.generate(name, scale=options.scale, seed=options.seed)
            print(f"{criterion}, {name}: {pairs.n_states:,} states, {pairs.transitions.nnz:,} transitions", flush=True)
            speedups.append(measure_speedup(sparsemdp_job, baseline_jobs, pairs, options.limit, repeat_count))
        print_speedup_summary(criterion, speedups)


if __name__ == "__main__":
    main()
