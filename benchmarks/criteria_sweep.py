"""Run every scalable example and slowly mixing shape under every criterion, and list the cases that fail or are slow.

    python -m benchmarks.criteria_sweep
    python -m benchmarks.criteria_sweep maze lake --states 10000 --criteria pmin average

Each case runs in a separate process on one thread, and its CPU time is reported. A case is slow if it takes over
`--ratio` times the discounted solve of its model. The first access to `policy` is timed separately. The exit code is 1
if a case is listed.
"""

import math
import signal
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np

import sparsemdp as sm
from benchmarks.common import parse_options, print_header, print_row
from benchmarks.slow_mixing_problems import SHAPES
from sparsemdp.bench.isolation import JobError, measure_job

MODEL_NAMES = [example.name for example in sm.examples.EXAMPLES.values() if example.scalable] + list(SHAPES)
CRITERIA = ["horizon", "total", "goal", "pmax", "pmin", "average", "occupancy", "stationary"]
SHAPE_DISCOUNT = 0.999
HORIZON_STEPS = 100
AVOIDED_FRACTION = 0.01  # Without states to avoid, graph analysis alone solves most reachability cases.
MAX_TRANSITIONS = 2e7  # Examples with dense rows or many actions get fewer states than requested.
PROBE_SCALES = 0.01, 0.04
MIN_REFERENCE_SECONDS = 0.005  # A shorter discounted solve is mostly fixed overhead.


def find_scale(example, state_count):
    """Extrapolate the sizes of two small instances to the scale with `state_count` states or `MAX_TRANSITIONS`."""
    small, large = (example.pairs(scale) for scale in PROBE_SCALES)
    exponents = (
        math.log(target / small_size) / math.log(large_size / small_size)
        for target, small_size, large_size in [
            (state_count, small.n_states, large.n_states),
            (MAX_TRANSITIONS, small.transitions.nnz, large.transitions.nnz),
        ]
    )
    return PROBE_SCALES[0] * (PROBE_SCALES[1] / PROBE_SCALES[0]) ** min(exponents)


def generate_pairs(name, state_count):
    """Return the model, with the sets "goal" and "avoid", and its discount."""
    if name in SHAPES:
        return SHAPES[name](state_count), SHAPE_DISCOUNT
    example = sm.examples.find(name)
    pairs = example.pairs(find_scale(example, state_count))
    goal = pairs.sets.get("goal", np.arange(pairs.n_states) == 0)
    avoid = (np.random.default_rng(0).random(pairs.n_states) < AVOIDED_FRACTION) & ~goal
    return pairs.with_sets(goal=goal, avoid=avoid), example.discount


def convert_to_episodic(pairs):
    """Make the goal absorbing and every other reward at most 0, so that no total reward is +inf."""
    is_goal_pair = pairs.sets["goal"][pairs.states]
    transitions = pairs.transitions.copy()
    entry_pairs = np.repeat(np.arange(len(is_goal_pair)), np.diff(transitions.indptr))
    transitions.indices = np.where(is_goal_pair[entry_pairs], pairs.states[entry_pairs], transitions.indices)
    rewards = np.where(is_goal_pair, 0, pairs.rewards - max(pairs.rewards.max(), 0))
    return replace(pairs, transitions=transitions, rewards=rewards)


def create_call(name, state_count, criterion):
    """Return the case as a function of `threads`."""
    pairs, discount = generate_pairs(name, state_count)
    mdp = (convert_to_episodic(pairs) if criterion in ("total", "goal") else pairs).build()
    match criterion:
        case "discounted":
            return partial(sm.solve, mdp, discount=discount)
        case "horizon":
            return partial(sm.solve_horizon, mdp, HORIZON_STEPS, keep="first")
        case "total":
            return partial(sm.solve, mdp, discount=1)
        case "goal":
            return partial(sm.solve_to_goal, mdp, "goal")
        case "pmax" | "pmin":
            return partial(sm.solve_reachability, mdp, "goal", avoid="avoid", minimize=criterion == "pmin")
        case "average":
            return partial(sm.solve_average, mdp)
        case "occupancy" | "stationary":
            policy = sm.solve(mdp, discount=discount, threads=1).policy
            options = {"discount": discount} if criterion == "occupancy" else {}
            return partial(sm.occupancy, mdp, policy, np.full(mdp.n_states, 1 / mdp.n_states), **options)
    raise ValueError(f"criterion must be one of {', '.join(CRITERIA)}, not {criterion!r}.")


def run_case(timer, name, state_count, criterion, timeout):
    """Return the CPU seconds of the solve, and of the first access to `policy`."""
    call = create_call(name, state_count, criterion)
    with timer:
        signal.setitimer(signal.ITIMER_PROF, timeout)  # Ends the process after this CPU time, whatever the load.
        start_time = time.process_time()
        result = call(threads=1)
        solve_end_time = time.process_time()
        getattr(result, "policy", None)
        return solve_end_time - start_time, time.process_time() - solve_end_time


def sweep_model(name, state_count, options):
    """Print one table row, and return a description of each case that fails or is slow."""
    cells, findings, max_seconds = [], [], math.inf
    for criterion in "discounted", *options.criteria:
        case = f"{name} --states {state_count} --criteria {criterion}"
        try:
            seconds = measure_job(run_case, name, state_count, criterion, options.timeout).result
        except JobError as error:
            cells.append("failed")
            is_timeout = str(error).endswith(f"code {-signal.SIGPROF}")
            findings.append(f"{case}: {f'over {options.timeout:g} s' if is_timeout else str(error).splitlines()[0]}")
            continue
        cells.append("{:.3f} + {:.3f}".format(*seconds).removesuffix(" + 0.000"))
        if criterion == "discounted":
            max_seconds = options.ratio * max(seconds[0], MIN_REFERENCE_SECONDS)
        elif sum(seconds) > max_seconds:
            findings.append(f"{case}: {cells[-1]} s, against {cells[0]} s with a discount")
    print_row(name, state_count, *cells)
    return findings


def main():
    options = parse_options(
        __doc__, models=MODEL_NAMES, states=[10_000, 100_000], criteria=CRITERIA, timeout=30.0, ratio=20.0
    )
    print_header("model", "states", "discounted", *options.criteria)
    findings = [
        finding
        for state_count in options.states
        for name in options.models
        for finding in sweep_model(name, int(state_count), options)
    ]
    print(f"\n{len(findings)} cases failed or were slow (solve + policy).", *findings, sep="\n")
    return int(bool(findings))


if __name__ == "__main__":
    sys.exit(main())
