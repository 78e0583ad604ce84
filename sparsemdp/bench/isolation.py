"""Time a job in a separate process, which isolates hangs and crashes."""

import contextlib
import copy
import ctypes
import math
import multiprocessing
import os
import re
import signal
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from sparsemdp.runtime import page_cache

_UNTIMED_TIMEOUT_SECONDS = 600.0  # For the part of a job before its timer starts, and for the part after it stops.
_MAX_POLL_SECONDS = 1e6  # Longer timeouts overflow the system call.


class Measurement(NamedTuple):
    seconds: float
    memory: int | None  # The peak growth of resident memory in the timed section, in bytes. Linux only.
    result: Any


class JobError(Exception):
    """The job raised an exception, crashed or timed out."""


class JobTimeoutError(JobError):
    """The timed section of the job exceeded its timeout."""


class Timer:
    """Delimits the timed section of a job: `with timer: ...`, exactly once."""

    def __init__(self, connection: Connection[Any, Any]) -> None:
        self._connection = connection

    def __enter__(self) -> None:
        _reset_peak_memory()
        self._connection.send(("started", None))
        self._initial_bytes = read_memory_status("VmRSS")
        self._start_time = time.perf_counter()

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        seconds = time.perf_counter() - self._start_time
        peak_bytes = read_memory_status("VmHWM")
        if error_type is None:
            memory = peak_bytes and self._initial_bytes and max(peak_bytes - self._initial_bytes, 0)
            self._connection.send(("stopped", (seconds, memory)))


def measure_job(job: Callable[..., Any], *arguments: Any, timeout: float = math.inf) -> Measurement:
    """Call `job(timer, *arguments)` in a new process, allowing `timeout` seconds for its timed section.

    The job, its arguments and its result are pickled. As with any use of multiprocessing, a calling script needs the
    guard `if __name__ == "__main__"`.
    """
    # A forked child would inherit resident memory, and thread pools that no longer work.
    context = multiprocessing.get_context("spawn")
    connection, child_connection = context.Pipe()
    process = context.Process(target=_run_child, args=(child_connection,), daemon=True)
    process.start()
    child_connection.close()
    untimed_error = JobError(f"the untimed part of the job took over {_UNTIMED_TIMEOUT_SECONDS:g} s")
    try:
        connection.send((job, arguments))
        _receive_event(connection, "started", _UNTIMED_TIMEOUT_SECONDS, untimed_error)
        seconds, memory = _receive_event(connection, "stopped", timeout, JobTimeoutError(f"over {timeout:.3g} s"))
        result = _receive_event(connection, "returned", _UNTIMED_TIMEOUT_SECONDS, untimed_error)
    except EOFError, ConnectionError:
        process.join()
        raise JobError(f"the process exited with code {process.exitcode}") from None
    finally:
        process.kill()
        process.join()
        connection.close()
    return Measurement(seconds, memory, result)


def read_memory_status(field: str) -> int | None:
    """Return a field of /proc/self/status in bytes, or None if it is not available."""
    try:
        match = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    except OSError:
        return None
    return int(match[1]) * 1024 if match else None


def _receive_event(
    connection: Connection[Any, Any], expected_event: str, timeout: float, timeout_error: JobError
) -> Any:
    if not connection.poll(timeout if timeout < _MAX_POLL_SECONDS else None):
        raise timeout_error
    event, payload = connection.recv()
    if event != expected_event:
        raise JobError(payload if event == "raised" else "the job must use its timer exactly once")
    return payload


def _run_child(connection: Connection[Any, Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C and kills this process.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Some solvers write to stdout from C++.
    try:
        # Unpickled arrays use small pages. Copies are allocated like a user's arrays.
        job, arguments = copy.deepcopy(connection.recv())
        connection.send(("returned", job(Timer(connection), *arguments)))
    except Exception as error:
        connection.send(("raised", f"{type(error).__name__}: {error}"))


def _reset_peak_memory() -> None:
    page_cache.release_idle_regions()
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):  # Only glibc has malloc_trim.
            ctypes.CDLL(None).malloc_trim(0)  # Otherwise reuse of memory that the setup freed is not measured.
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")
