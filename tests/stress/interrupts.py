"""Measure the latency of Ctrl-C in each call on a large model.

A timer signals every few milliseconds, and Python runs the handler only where it would also raise KeyboardInterrupt.
So the longest gap between two runs of the handler is the maximum latency. A call is interrupted at its timeout.
"""

import argparse
import signal
import sys
import time
from fnmatch import fnmatch

import sparsemdp as sm
from tests.solvers.discounted.trials import METHODS
from tests.stress.calls import CALLS, select_first_actions

MAX_LATENCY_SECONDS = 0.2
TIMER_INTERVAL_SECONDS = 0.005
INTERRUPTIBLE_CALLS = {
    **CALLS,
    **{f"solve {name}": lambda mdp, name=name: sm.solve(mdp, discount=0.99, method=name) for name in METHODS[1:]},
    "evaluate direct": lambda mdp: sm.evaluate(mdp, select_first_actions(mdp), discount=0.99, method="direct"),
}


def measure_max_latency(call, mdp, timeout_seconds):
    """Return the maximum latency in seconds and the code location where it ended. Interrupt at the timeout."""
    start_time = previous_time = time.perf_counter()
    max_latency, is_interrupted = (0.0, ""), False

    def record_latency(_signal, frame):
        nonlocal previous_time, max_latency, is_interrupted
        now = time.perf_counter()
        location = f"{frame.f_code.co_qualname}:{frame.f_lineno}"
        max_latency = max(max_latency, (now - previous_time, location))
        previous_time = now
        if now - start_time > timeout_seconds and not is_interrupted:
            is_interrupted = True
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, record_latency)
    signal.setitimer(signal.ITIMER_REAL, TIMER_INTERVAL_SECONDS, TIMER_INTERVAL_SECONDS)
    try:
        call(mdp)
    except KeyboardInterrupt, sm.ModelError:
        pass
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return max(max_latency, (time.perf_counter() - previous_time, "after the call"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", nargs="?", default="maze")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument(
        "--patience", dest="timeout_seconds", type=float, default=2, help="the timeout of each call, in seconds"
    )
    parser.add_argument("--only", default="*", help="a glob pattern for the names of the calls")
    arguments = parser.parse_args()
    mdp = sm.examples.generate(arguments.example, scale=arguments.scale).build()
    print(mdp)
    latencies = []
    for name, call in INTERRUPTIBLE_CALLS.items():
        if fnmatch(name, arguments.only):
            latency, location = measure_max_latency(call, mdp, arguments.timeout_seconds)
            latencies.append(latency)
            print(f"{name:34} {latency:6.3f} s  {location}", flush=True)
    return 1 if max(latencies) > MAX_LATENCY_SECONDS else 0


if __name__ == "__main__":
    sys.exit(main())
