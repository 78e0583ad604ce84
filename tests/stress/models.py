"""Check random models: tiny ones against exact solutions, mid-sized ones against scipy, malformed ones for an error.

Model number k is drawn from seed k, and each failure prints the arguments that reproduce it.
"""

import argparse
import faulthandler
import sys
import traceback
import warnings
from collections import Counter
from fnmatch import fnmatch

import numpy as np

from tests.stress.trials import SUITES

TRIAL_TIMEOUT_SECONDS = 120


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--models", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--only", default="*", help="a glob pattern for the names of the trials to run")
    arguments = parser.parse_args()
    trials = SUITES[arguments.suite]
    names = [name for name in trials if fnmatch(name, arguments.only)]
    warnings.simplefilter("error", RuntimeWarning)
    run_counts, failure_counts = Counter(), Counter()
    for seed in range(arguments.first, arguments.first + arguments.models):
        name = names[seed % len(names)]
        run_counts[name] += 1
        faulthandler.dump_traceback_later(TRIAL_TIMEOUT_SECONDS, exit=True)
        try:
            trials[name](np.random.default_rng(seed))
        except Exception:
            failure_counts[name] += 1
            print(f"{arguments.suite} --only {name!r} --first {seed} --models 1")
            print(traceback.format_exc(limit=-1), flush=True)
    faulthandler.cancel_dump_traceback_later()
    for name in names:
        print(f"{name:40} {run_counts[name]:8,} run {failure_counts[name]:6,} failed")
    return 1 if failure_counts else 0


if __name__ == "__main__":
    sys.exit(main())
