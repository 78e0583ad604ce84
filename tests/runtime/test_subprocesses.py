import importlib
import os
import signal
import time

import numpy as np
import pytest

import sparsemdp as sm
from sparsemdp.runtime.subprocesses import run_in_subprocess
from tests.models import draw_pairs


def test_run_in_subprocess_round_trips_large_arrays():
    np.testing.assert_array_equal(run_in_subprocess(np.negative, np.arange(10**6)), -np.arange(10**6))


def test_run_in_subprocess_separates_stdout_from_result():
    assert run_in_subprocess(os.write, 1, b"noise") == 5


PROBE_MODULE = """
import os, sys, threading
lazy from import_order_dependency import THREAD_COUNT_AT_IMPORT

def get_thread_counts():
    return THREAD_COUNT_AT_IMPORT, threading.active_count()
"""


def test_lazy_imports_resolve_before_the_watchdog_thread_starts(tmp_path, monkeypatch):
    (tmp_path / "import_order_probe.py").write_text(PROBE_MODULE)
    (tmp_path / "import_order_dependency.py").write_text(
        "import threading\nTHREAD_COUNT_AT_IMPORT = threading.active_count()"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert run_in_subprocess(importlib.import_module("import_order_probe").get_thread_counts) == (1, 2)


def test_stdin_of_the_child_is_not_the_pipe_that_the_watchdog_thread_reads():
    assert run_in_subprocess(os.read, 0, 1, timeout_seconds=120) == b""


def test_run_in_subprocess_propagates_exception():
    with pytest.raises(MemoryError):
        run_in_subprocess(bytearray, 2**60)


def test_run_in_subprocess_reports_exit_status():
    with pytest.raises(RuntimeError, match="status 3"):
        run_in_subprocess(os._exit, 3)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_run_in_subprocess_raises_memory_error_on_sigkill():
    with pytest.raises(MemoryError):
        run_in_subprocess(signal.raise_signal, signal.SIGKILL)


@pytest.mark.parametrize("seconds", [-1, 0.2])
def test_run_in_subprocess_raises_timeout_error(seconds):
    with pytest.raises(TimeoutError):
        run_in_subprocess(time.sleep, 1000, timeout_seconds=seconds)


def test_time_limit_ends_scipy_solvers_on_a_large_model():
    mdp = sm.MDP.from_pairs(*draw_pairs(np.random.default_rng(0), 50_000, 2, 5))
    with pytest.raises(sm.ConvergenceError, match="time_limit"):
        sm.solve(mdp, discount=0.99, method="linear_program", time_limit=0.2)
    with pytest.raises(sm.ConvergenceError, match="time_limit"):
        sm.evaluate(mdp, np.zeros(mdp.n_states), discount=0.99, method="direct", time_limit=0.2)


@pytest.mark.slow
def test_evaluate_direct_matches_iterative_on_large_model():
    mdp = sm.MDP.from_pairs(*draw_pairs(np.random.default_rng(0), 1200, 1, 2))
    direct, iterative = (sm.evaluate(mdp, [0] * 1200, discount=0.9, method=name) for name in ("direct", "iterative"))
    assert direct.iterations == 1
    assert np.abs(direct.values - iterative.values).max() <= direct.error_bound + iterative.error_bound
