"""Time each public function at two sizes a factor of 10 apart, on a typical model and on extreme topologies."""

import argparse
import time
from fnmatch import fnmatch

import sparsemdp as sm
from tests.stress.calls import CALLS, build_deep_model, build_long_row_model, build_wide_model

MODEL_BUILDERS = {
    "usual": lambda n: sm.examples.pricing(scale=n / 10**6),
    "deep": build_deep_model,
    "wide": build_wide_model,
    "long": build_long_row_model,
}


def measure_milliseconds(call, mdp):
    start_time = time.perf_counter()
    call(mdp)
    return 1e3 * (time.perf_counter() - start_time)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(MODEL_BUILDERS))
    parser.add_argument("--size", type=int, default=10**6, help="the larger size")
    parser.add_argument("--only", default="*", help="a glob pattern for the names of the calls")
    arguments = parser.parse_args()
    for topology in arguments.shapes:
        small_mdp, large_mdp = MODEL_BUILDERS[topology](arguments.size // 10), MODEL_BUILDERS[topology](arguments.size)
        print(f"{topology}: {small_mdp} and {large_mdp}")
        for name, call in CALLS.items():
            if fnmatch(name, arguments.only):
                small_ms, large_ms = (
                    min(measure_milliseconds(call, mdp) for _ in range(2)) for mdp in (small_mdp, large_mdp)
                )
                print(f"  {name:20} {small_ms:9.1f} ms {large_ms:9.1f} ms {large_ms / small_ms:6.1f}×", flush=True)


if __name__ == "__main__":
    main()
