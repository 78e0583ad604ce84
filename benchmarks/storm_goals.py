"""Benchmark the goal criteria against Storm's sound mode, each run in a separate process.

    python -m benchmarks.storm_goals
    python -m benchmarks.storm_goals DIRECTORY --goal finished --criteria pmax rmin

A model is a PRISM program (.prism, .nm) without undefined constants, or a .npz, .umb, .tra or .pexp file. It needs a
label or set that --goal names, and at most one reward structure. The default directory is benchmarks/models.

Both tools solve all states to a relative 1e-6. The time of sparsemdp includes model construction; that of Storm covers
only its solve.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp
lazy import stormpy

import sparsemdp as sm
from benchmarks.common import measure_speedup, print_speedup_summary
from sparsemdp.bench import baselines
from sparsemdp.bench.solvers import get_installed_version
from sparsemdp.examples import Pairs

PROGRAM_SUFFIXES = ".prism", ".nm"
MODEL_SUFFIXES = *PROGRAM_SUFFIXES, ".npz", ".umb", ".tra", ".pexp"
STEP_COUNT = 100
# Each criterion as a Storm formula and as a function of the model and the goal.
CRITERIA = {
    "pmax": ('Pmax=? [ F "{goal}" ]', sm.solve_reachability),
    "pmin": ('Pmin=? [ F "{goal}" ]', partial(sm.solve_reachability, minimize=True)),
    "rmax": ('Rmax=? [ F "{goal}" ]', partial(sm.solve_to_goal, missed="infinite")),
    "rmin": ('Rmin=? [ F "{goal}" ]', partial(sm.solve_to_goal, missed="infinite", minimize=True)),
    "bounded": (f'Pmax=? [ F<={STEP_COUNT} "{{goal}}" ]', partial(sm.solve_reachability, steps=STEP_COUNT)),
}


def expand_program(path, goal):
    """Return the reachable states of a PRISM program, in Storm's order."""
    model = stormpy.build_model(stormpy.parse_prism_program(str(path)))
    matrix = model.transition_matrix
    entries = [(row, entry.column, entry.value) for row in range(matrix.nr_rows) for entry in matrix.get_row(row)]
    rows, columns, probabilities = zip(*entries, strict=True)
    transitions = sp.csr_array((probabilities, (rows, columns)), (matrix.nr_rows, model.nr_states))
    state_indptr = np.array([*map(matrix.get_row_group_start, range(model.nr_states)), matrix.nr_rows])
    states = np.repeat(np.arange(model.nr_states), np.diff(state_indptr))
    rewards = np.zeros(len(states))
    for structure in model.reward_models.values():
        if structure.has_state_rewards:
            rewards += np.array(structure.state_rewards)[states]
        if structure.has_state_action_rewards:
            rewards += structure.state_action_rewards
    pairs = Pairs(transitions, rewards, states, np.arange(len(states)) - state_indptr[states])
    return pairs.with_sets(**{goal: list(model.labeling.get_states(goal))})


def run_sparsemdp(timer, pairs, criterion, goal):
    with timer:
        values = CRITERIA[criterion][1](pairs.build(), goal).values
    return np.atleast_2d(values)[0].copy()


def run_storm(timer, pairs, criterion, goal):
    model = baselines.build_storm_model(pairs)
    formula = stormpy.parse_properties(CRITERIA[criterion][0].format(goal=goal))[0]
    environment = stormpy.environments.sound()
    with timer:
        result = stormpy.model_checking(model, formula, environment=environment)
    return baselines.get_storm_values(result)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", nargs="?", type=Path, default=Path(__file__).parent / "models")
    parser.add_argument("--goal", default="goal", help="the label or set of the goal states")
    parser.add_argument("--criteria", nargs="+", choices=list(CRITERIA), default=list(CRITERIA))
    parser.add_argument("--timeout", type=float, default=20.0, help="the timeout of Storm, in seconds")
    parser.add_argument("--repeat", type=int, default=2, help="runs of each solve")
    options = parser.parse_args()
    if not get_installed_version("stormpy"):
        parser.error('stormpy is not installed. In the sparsemdp checkout, run: pip install -e ".[bench]"')
    paths = sorted(path for path in options.directory.glob("*") if path.suffix in MODEL_SUFFIXES)
    if not paths:
        parser.error(f"{options.directory} has no file with a suffix in {', '.join(MODEL_SUFFIXES)}")
    speedups = []
    for path in paths:
        is_program = path.suffix in PROGRAM_SUFFIXES
        pairs = expand_program(path, options.goal) if is_program else Pairs.from_model(sm.load(path))
        for criterion in options.criteria:
            print(f"{criterion}, {path.stem}: {pairs.n_states:,} states", flush=True)
            sparsemdp_job = partial(run_sparsemdp, criterion=criterion, goal=options.goal)
            baseline_jobs = {"storm": partial(run_storm, criterion=criterion, goal=options.goal)}
            speedups.append(measure_speedup(sparsemdp_job, baseline_jobs, pairs, options.timeout, options.repeat))
    print_speedup_summary("goals", speedups)


if __name__ == "__main__":
    main()
