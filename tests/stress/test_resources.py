"""Extreme topologies, interrupts and memory."""

import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sparsemdp as sm
from tests.models import draw_pairs
from tests.stress.calls import CALLS, build_deep_model, build_long_row_model, build_wide_model

MILLION = 10**6
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
requires_system_malloc = pytest.mark.skipif(
    "asan" in os.environ.get("LD_PRELOAD", ""), reason="AddressSanitizer quarantines freed memory"
)

OUT_OF_MEMORY_SCRIPT = """
import resource
import sparsemdp as sm
from tests.stress.calls import CALLS, build_deep_model

small, large = build_deep_model(10), build_deep_model(200_000)
for call in CALLS.values():
    call(small)
sm.solve(large, discount=0.5)  # Starts the threads: OpenMP ends the process if it cannot.
_, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
memory_error_count = 0
for call in CALLS.values():
    for megabytes in 2, 8, 20:
        used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used_bytes + megabytes * 2**20, hard_limit))
        try:
            call(large)
        except MemoryError:
            memory_error_count += 1
        resource.setrlimit(resource.RLIMIT_AS, (hard_limit, hard_limit))
print(memory_error_count, round(sm.solve(large, discount=0.5).values[0]))
"""


@pytest.mark.slow
def test_solve_handles_path_of_million_states():
    mdp = build_deep_model(MILLION)
    assert sm.solve(mdp, discount=1).values[0] == pytest.approx(1 - MILLION, abs=1e-6)
    solution = sm.solve(mdp, discount=1 - 1e-6)
    assert solution.values[0] == pytest.approx(
        -(1 - solution.discount ** (MILLION - 1)) / (1 - solution.discount), abs=2e-6
    )


def test_solve_handles_state_with_million_actions():
    solution = sm.solve(build_wide_model(MILLION), discount=1)
    assert solution.values[0] == pytest.approx(-1, abs=1e-8)  # p + 1/(4p) is minimal at p = 1/2.
    assert solution.policy[0] == pytest.approx(MILLION / 2, rel=1e-3)


@pytest.mark.slow
def test_solve_handles_row_with_million_successors():
    solution, return_probability = sm.solve(build_long_row_model(MILLION), discount=0.9), 1 - 1 / MILLION
    assert solution.values[0] == pytest.approx(
        -0.9 * return_probability / (1 - 0.81 * return_probability), abs=solution.error_bound + 1e-13
    )
    assert sm.solve(build_long_row_model(MILLION), discount=1).values[0] == pytest.approx(1 - MILLION, abs=1e-6)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
@pytest.mark.parametrize("method", ["gauss_seidel", "linear_program"])
@pytest.mark.slow
def test_solve_is_reproducible_after_interrupt(method):
    transitions, rewards, states, actions = draw_pairs(np.random.default_rng(0), 50_000, 2, 5)
    mdp = sm.MDP.from_pairs(transitions, rewards, states, actions)
    expected = sm.solve(mdp, discount=0.9)
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            sm.solve(mdp, discount=1 - 1e-9, method=method)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
    np.testing.assert_array_equal(sm.solve(mdp, discount=0.9).values, expected.values)


@requires_linux
@requires_system_malloc
@pytest.mark.slow
def test_allocation_failure_raises_memory_error():
    process = subprocess.run(
        [sys.executable, "-c", OUT_OF_MEMORY_SCRIPT], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    memory_error_count, value = map(int, process.stdout.split())
    assert (memory_error_count > 10, value) == (True, -2)


@pytest.mark.parametrize("name", ["solve", "evaluate", "solve_average", "solve_to_goal"])
@pytest.mark.slow
def test_solvers_create_no_reference_cycles(name):
    mdp = sm.examples.queues(scale=0.03)
    CALLS[name](mdp)
    gc.collect()
    gc.disable()
    try:
        CALLS[name](mdp)
        assert gc.collect() == 0
    finally:
        gc.enable()


@requires_linux
@requires_system_malloc
@pytest.mark.slow
def test_repeated_solves_do_not_leak_memory():
    pairs = sm.examples.generate("queues", scale=0.005)

    def solve_and_measure_resident_bytes(n_solves):
        for _ in range(n_solves):
            sm.solve(pairs.build(), discount=0.99)
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    baseline_bytes = solve_and_measure_resident_bytes(500)
    assert solve_and_measure_resident_bytes(1000) - baseline_bytes < 2**22
