"""Record the result and run time of every example under every criterion, or compare two such records.

Only the public API is used, so the script also runs against a release: PYTHONPATH=RELEASE python regression.py ...
"""

import argparse
import hashlib
import json
import math
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import sparsemdp as sm

type Case = tuple[str, Callable[[], Any]]
type Record = dict[str, Any]

ITERATIVE_METHODS = ["value_iteration", "gauss_seidel", "policy_iteration", "modified_policy_iteration"]
SCIPY_MAX_STATES, SCIPY_MAX_TRANSITIONS = 300, 30_000  # Larger cases time HiGHS, SuperLU and process startup.
SMALL_SCALE_FACTOR = 0.02  # Named methods run on models of this fraction of --scale.
SMALL_MODEL_MAX_DISCOUNT = 0.99  # Value iteration takes about 1 / (1 - discount) iterations per digit.
HORIZON_STEPS = 50
AVOIDED_FRACTION = 0.05  # Without states to avoid, graph analysis alone solves most reachability cases.
RESULT_FIELDS = "status", "values_sha256", "policy_sha256", "iterations", "error_bound"
REPORTED_TIME_RATIO = 1.1


def generate_cases(example: sm.examples.Example, scale: float, threads: int, time_limit: float) -> Iterator[Case]:
    """Yield the name and the call of each case of `example`."""
    mdp = example(scale=scale) if example.scalable else example()
    small_mdp = example(scale=scale * SMALL_SCALE_FACTOR) if example.scalable else mdp
    discount = example.discount if example.discount < 1 else SMALL_MODEL_MAX_DISCOUNT
    small_discount = min(discount, SMALL_MODEL_MAX_DISCOUNT) if example.scalable else example.discount
    policy, small_policy = select_policy(mdp), select_policy(small_mdp)
    goal = mdp.sets.get("goal", np.arange(mdp.n_states) == mdp.n_states - 1)
    avoid = (np.random.default_rng(0).random(mdp.n_states) < AVOIDED_FRACTION) & ~goal
    start = np.full(mdp.n_states, 1 / mdp.n_states)
    bind = partial(partial, threads=threads, time_limit=time_limit)

    yield "discounted", bind(sm.solve, mdp, discount=discount)
    yield "discounted_minimize", bind(sm.solve, mdp, discount=discount, minimize=True)
    is_scipy_sized = small_mdp.n_states <= SCIPY_MAX_STATES and small_mdp.n_transitions <= SCIPY_MAX_TRANSITIONS
    for method in ITERATIVE_METHODS + ["linear_program"] * is_scipy_sized:
        yield method, bind(sm.solve, small_mdp, discount=small_discount, method=method)
    yield "evaluate", bind(sm.evaluate, mdp, policy, discount=discount)
    for method in ["iterative"] + ["direct"] * is_scipy_sized:
        yield f"evaluate_{method}", bind(sm.evaluate, small_mdp, small_policy, discount=small_discount, method=method)
    if "goal" in mdp.sets or not example.scalable:
        yield "total", bind(sm.solve, mdp, discount=1)
        yield "to_goal", bind(sm.solve_to_goal, mdp, goal)
        yield "reachability", bind(sm.solve_reachability, mdp, goal, avoid=avoid)
        yield "bounded_reachability", bind(sm.solve_reachability, mdp, goal, avoid=avoid, steps=HORIZON_STEPS)
    yield "horizon", bind(sm.solve_horizon, mdp, HORIZON_STEPS)
    yield "average", bind(sm.solve_average, mdp)
    yield "simulate", partial(sm.simulate, mdp, policy, start, steps=100, episodes=1000, threads=threads)
    yield "occupancy", partial(sm.occupancy, mdp, policy, start, discount=discount, threads=threads)


def select_policy(mdp: sm.MDP) -> np.ndarray:
    """Return a seeded random deterministic policy, which does not depend on any solver's result."""
    action_counts = np.bincount(mdp.states)
    offsets = np.random.default_rng(0).integers(action_counts)
    return mdp.actions[np.cumsum(action_counts) - action_counts + offsets]


def hash_array(array: np.ndarray, dtype: str) -> str:
    return hashlib.sha256(np.ascontiguousarray(array, dtype)).hexdigest()


def summarize_result(result: Any) -> Record:
    if isinstance(result, np.ndarray):
        return {"values_sha256": hash_array(result, "<f8")}
    if isinstance(result, sm.analysis.Episodes):
        return {"values_sha256": hash_array(result.returns, "<f8"), "policy_sha256": hash_array(result.actions, "<i8")}
    return {
        "values_sha256": hash_array(result.gain if isinstance(result, sm.AverageSolution) else result.values, "<f8"),
        "policy_sha256": hash_array(result.policy, "<i8"),
        "iterations": int(result.iterations),
        "error_bound": float(result.error_bound),
    }


def measure_case(call: Callable[[], Any], repeat_count: int) -> Record:
    """Return the summary of the result and the best time. A case that raises records only the exception type."""
    best_seconds = math.inf
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        try:
            result = call()
        except (sm.ConvergenceError, sm.ModelError) as error:
            return {"status": type(error).__name__, "message": str(error)}
        best_seconds = min(best_seconds, time.perf_counter() - start_time)
    return {"status": "solved", **summarize_result(result), "seconds": best_seconds}


def record_cases(arguments: argparse.Namespace) -> int:
    settings = {"scale": arguments.scale, "threads": arguments.threads, "time_limit": arguments.time_limit}
    cases = {}
    for example in sm.examples.EXAMPLES.values():
        for case_name, call in generate_cases(example, **settings):
            name = f"{example.name}/{case_name}"
            if re.search(arguments.filter, name):
                cases[name] = record = measure_case(call, arguments.repeat)
                print(f"{name:45}", record.get("message") or f"{record['seconds']:.4f} s", flush=True)
    document = {"package": str(Path(sm.__file__).parent), "settings": settings, "cases": cases}
    arguments.output.write_text(json.dumps(document, indent=1) + "\n")
    return 0


def compare_records(arguments: argparse.Namespace) -> int:
    before, after = (json.loads(path.read_text()) for path in (arguments.before, arguments.after))
    if before["settings"] != after["settings"]:
        sys.exit(f"the records have different settings: {before['settings']} and {after['settings']}.")
    names = sorted(before["cases"].keys() | after["cases"].keys())
    differing_count, time_ratios = 0, {}
    for name in names:
        old, new = (document["cases"].get(name, {"status": "missing"}) for document in (before, after))
        fields = RESULT_FIELDS if old["status"] == new["status"] else ["status"]
        differences = [
            field if field.endswith("sha256") else f"{field} {old.get(field)} -> {new.get(field)}"
            for field in fields
            if old.get(field) != new.get(field)
        ]
        if differences:
            differing_count += 1
            print(f"{name:45} {', '.join(differences)}")
        if "seconds" in old and "seconds" in new:
            time_ratios[name] = new["seconds"] / old["seconds"]
    print(f"{differing_count} of {len(names)} cases differ.")
    for name, ratio in sorted(time_ratios.items(), key=lambda item: item[1]):
        if max(ratio, 1 / ratio) > REPORTED_TIME_RATIO:
            print(f"{name:45} time ratio {ratio:.2f}, now {after['cases'][name]['seconds']:.4f} s")
    if time_ratios:
        mean_ratio = statistics.geometric_mean(time_ratios.values())
        print(f"Geometric mean of {len(time_ratios)} time ratios (after / before): {mean_ratio:.3f}")
    return int(differing_count > 0)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    subparsers = parser.add_subparsers(required=True)
    record = subparsers.add_parser("record", formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    record.add_argument("output", type=Path)
    record.add_argument("--scale", type=float, default=0.1, help="the scale of the examples")
    record.add_argument("--repeat", type=int, default=1, help="record the best time of this many runs")
    record.add_argument("--threads", type=int, default=2, help="results can depend on the thread count")
    record.add_argument("--time-limit", type=float, default=20, help="seconds per solve")
    record.add_argument("--filter", default="", help="a regular expression that selects EXAMPLE/CASE names")
    record.set_defaults(run=record_cases)
    compare = subparsers.add_parser("compare")
    compare.add_argument("before", type=Path)
    compare.add_argument("after", type=Path)
    compare.set_defaults(run=compare_records)
    arguments = parser.parse_args(argv)
    if getattr(arguments, "repeat", 1) < 1:
        parser.error(f"--repeat must be at least 1, not {arguments.repeat}.")
    return arguments.run(arguments)


if __name__ == "__main__":
    sys.exit(main())
