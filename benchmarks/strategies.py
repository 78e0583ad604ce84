"""Measure what each strategy gains, by switching it off through `Tuning`.

Prints the time without it over the time with it: the largest ratio, the smallest, and the geometric mean.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial

import numpy as np

import sparsemdp as sm
from sparsemdp.runtime.tuning import Tuning, use_tuning

type Case = tuple[str, Callable[..., object]]

TIMEOUT_FACTOR = 10  # A run without a strategy stops at this multiple of the default's time.
RETIMED_RATIO = 1.08  # A first ratio beyond this is measured again, with all repeats.
AVOIDED_FRACTION = 0.05

# By criterion, the settings that switch each strategy off.
SWITCHES: dict[str, dict[str, Tuning]] = {
    "discounted": {
        "compiled loop": Tuning(small_model_max_states=0),
        "triangular pass": Tuning(use_triangular_start=False),
        "topological sweeps": Tuning(use_topological_sweeps=False),
        "float32 iteration": Tuning(use_float32_iteration=False),
        "warm-up iterations": Tuning(use_warmup_iterations=False),
        "action elimination": Tuning(use_action_elimination=False),
        "initial sweeps": Tuning(use_initial_sweeps=False),
        "intermediate sweeps": Tuning(use_intermediate_sweeps=False),
        "bidirectional sweeps": Tuning(bidirectional_sweep_min_work=math.inf),
        "best-first search": Tuning(best_first_min_discount=math.inf),
        "row deduplication": Tuning(min_deduplication_work=math.inf),
        "page cache": Tuning(max_page_cache_bytes=0),
        "huge pages": Tuning(min_huge_page_vector_size=math.inf),
        "policy reordering": Tuning(is_policy_reordering_enabled=False),
        "GTH elimination": Tuning(is_adaptive_elimination_enabled=False),
        "multilevel preconditioner": Tuning(is_multilevel_enabled=False),
        "modified ILU": Tuning(milu_relaxation=0),
        "extra Krylov steps": Tuning(min_oversolve_rtol=math.inf),
        "W-cycles": Tuning(max_w_cycle_entry_ratio=0),
        "hierarchy reuse": Tuning(max_stale_hierarchy_fraction=0),
        "order renewal": Tuning(stale_order_margin=math.inf),
    },
    "goal": {
        "SCC sweeps": Tuning(min_scc_sweep_states=math.inf),
        "SCC elimination": Tuning(scc_elimination_work=0, scc_elimination_work_per_entry=0),
        "elimination after Krylov steps": Tuning(fallback_work_ratio=0),
        "end component prefilter": Tuning(is_mec_prefilter_enabled=False),
    },
    "average": {
        "relative value iteration": Tuning(use_relative_value_iteration=False),
        "shortest-path warm start": Tuning(max_gain_search_entries_per_state=0),
        "Gauss-Seidel sweeps": Tuning(gain_sweep_work_ratio=0),
        "GTH elimination": Tuning(is_adaptive_elimination_enabled=False),
    },
    "horizon": {
        "SELL-8 kernel": Tuning(min_sliced_ell_steps=math.inf),
        "action elimination": Tuning(use_horizon_action_elimination=False),
        "extrapolation": Tuning(use_horizon_extrapolation=False),
    },
}


def generate_cases(criterion: str, scale: float) -> Iterator[Case]:
    """Yield a call for each scalable example, in its own numbering and shuffled. Construction is part of each call."""
    for name, example in sm.examples.EXAMPLES.items():
        if example.scalable:
            pairs = sm.examples.generate(name, scale)
            yield name, partial(solve_case, criterion, pairs, example.discount)
            yield f"shuffled {name}", partial(solve_case, criterion, pairs.shuffled(0), example.discount)


def solve_case(criterion: str, pairs: sm.examples.Pairs, discount: float, time_limit: float) -> None:
    mdp = pairs.build()
    if criterion == "discounted":
        sm.solve(mdp, discount=discount, time_limit=time_limit)
    elif criterion == "average":
        sm.solve_average(mdp, time_limit=time_limit)
    elif criterion == "horizon":
        sm.solve_horizon(mdp, 200, keep="first", time_limit=time_limit)
    else:
        goal, avoid = np.random.default_rng(0).random((2, mdp.n_states)) < [[0.002], [AVOIDED_FRACTION]]
        if "goal" in mdp.sets:
            sm.solve_to_goal(mdp, "goal", time_limit=time_limit)
        sm.solve_reachability(mdp, goal, avoid=avoid, time_limit=time_limit)


def measure_seconds(call: Callable[..., object], tuning: Tuning, time_limit: float) -> float:
    start = time.perf_counter()
    with use_tuning(tuning), suppress(sm.ConvergenceError):
        call(time_limit=time_limit)
    return time.perf_counter() - start


def measure_ratio(call: Callable[..., object], tuning: Tuning, default_seconds: float, repeat: int) -> float:
    time_limit = TIMEOUT_FACTOR * default_seconds
    ratio = measure_seconds(call, tuning, time_limit) / default_seconds
    if not RETIMED_RATIO < max(ratio, 1 / ratio) < TIMEOUT_FACTOR / 2:
        return ratio
    runs = [[measure_seconds(call, each, time_limit) for each in (tuning, Tuning())] for _ in range(repeat)]
    without_strategy, with_strategy = np.min(runs, axis=0)
    return float(without_strategy / with_strategy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=0.3)
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--limit", type=float, default=1, help="skip a case whose default takes more seconds")
    parser.add_argument("--only", default="*", help="a pattern for 'criterion: strategy'")
    arguments = parser.parse_args()
    for criterion, switches in SWITCHES.items():
        ratios: dict[str, dict[str, float]] = {
            strategy: {} for strategy in switches if fnmatch(f"{criterion}: {strategy}", arguments.only)
        }
        for name, call in generate_cases(criterion, arguments.scale) if ratios else ():
            if measure_seconds(call, Tuning(), arguments.limit) >= arguments.limit:
                continue
            default_seconds = min(measure_seconds(call, Tuning(), math.inf) for _ in range(arguments.repeat))
            for strategy, by_case in ratios.items():
                by_case[name] = measure_ratio(call, switches[strategy], default_seconds, arguments.repeat)
        for strategy, by_case in ratios.items():
            best, worst = max(by_case, key=by_case.__getitem__), min(by_case, key=by_case.__getitem__)
            print(
                f"{criterion + ': ' + strategy:48} largest {by_case[best]:5.2f} ({best}), smallest "
                f"{by_case[worst]:.2f} ({worst}), mean {statistics.geometric_mean(by_case.values()):.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
