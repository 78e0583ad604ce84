"""Run an uninterruptible library call in a subprocess, so that Ctrl-C or a timeout can terminate it."""

import contextlib
import math
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import IO, Any, cast

# multiprocessing is unsuitable: it imports the caller's script again, and its daemonic workers cannot have children.
# On Windows, loading scipy's DLLs deadlocks while another thread is blocked reading stdin. The child therefore moves
# the request pipe off stdin, and resolves the lazy imports of the function's module before it starts that thread.
_CHILD_SCRIPT = """
import os, pickle, signal, sys, threading, types
signal.signal(signal.SIGINT, signal.SIG_IGN)
requests, responses = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.dup2(2, 1)  # The library's output must not mix with the response.
try:
    sys.path[:] = pickle.load(requests)
    function, arguments = pickle.load(requests)
except EOFError, pickle.UnpicklingError:  # The parent was killed, so a traceback has no reader.
    os._exit(1)
try:
    for value in list(getattr(function, "__globals__", {}).values()):
        if isinstance(value, types.LazyImportType):
            value.resolve()
    # The read returns when the parent exits.
    threading.Thread(target=lambda: (os.read(requests.fileno(), 1), os._exit(1)), daemon=True).start()
    outcome = function(*arguments), None
except Exception as error:
    outcome = None, error
pickle.dump(outcome, responses)
responses.close()
"""


def run_in_subprocess[Result](
    function: Callable[..., Result], *arguments: Any, timeout_seconds: float = math.inf
) -> Result:
    """Return `function(*arguments)`, or propagate its exception. Raise TimeoutError after `timeout_seconds`."""
    child = subprocess.Popen([sys.executable, "-P", "-c", _CHILD_SCRIPT], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    requests, responses = cast(IO[bytes], child.stdin), cast(IO[bytes], child.stdout)
    timeout_event = threading.Event()

    def kill_on_timeout() -> None:
        timeout_event.set()
        child.kill()

    timer = threading.Timer(min(timeout_seconds, threading.TIMEOUT_MAX), kill_on_timeout)
    try:
        timer.start()
        pickle.dump(sys.path, requests)
        pickle.dump((function, arguments), requests, pickle.HIGHEST_PROTOCOL)
        requests.flush()
        result, error = pickle.load(responses)
    except BrokenPipeError, EOFError, pickle.UnpicklingError:
        raise TimeoutError() if timeout_event.is_set() else _create_exit_error(child.wait()) from None
    finally:
        timer.cancel()
        child.kill()
        with contextlib.suppress(BrokenPipeError):
            requests.close()
        responses.close()
        child.wait()
    if error is not None:
        raise error
    return cast(Result, result)


def _create_exit_error(exit_status: int) -> Exception:
    if -exit_status == getattr(signal, "SIGKILL", None):
        return MemoryError("the subprocess of scipy's solver received SIGKILL, probably because it ran out of memory.")
    return RuntimeError(f'the subprocess of scipy\'s solver exited with status {exit_status}. Try method="auto".')
