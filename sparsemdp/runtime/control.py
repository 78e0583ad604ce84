"""The limits, threads and progress reports of one call."""

import decimal
import math
import numbers
import operator
import time
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from sparsemdp.errors import ConvergenceError, import_extra
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.communicator import SERIAL, Communicator
from sparsemdp.runtime.threads import count_threads

# Receives the iteration (from 1), the error bound and the elapsed seconds; a true result stops the solve.
Callback = Callable[[int, float, float], object]

INTERRUPTED = "the solve was interrupted"


class Interrupted(KeyboardInterrupt):
    """Ctrl-C in a solve with a callback, which has retained its best solution."""

    def __init__(self, solution: Any, latest: Float64Array | None = None) -> None:
        super().__init__()
        self.solution, self.latest = solution, latest


class Control:
    """Counts iterations and enforces limits. Use it in a `with` block, which closes the progress bar.

    In a distributed call, all ranks stop at the same iteration, and only rank 0 shows progress.
    """

    latest: Float64Array | None = None  # With a callback, the last iterate of a discounted solve.
    _is_stopped_by_callback = False
    _progress_bar: Any = None

    def __init__(
        self,
        *,
        threads: int | None = None,
        time_limit: float | None = None,
        max_iterations: int | None = None,
        callback: Callback | None = None,
        progress: bool = False,
        communicator: Communicator = SERIAL,
    ) -> None:
        if time_limit is not None and not (isinstance(time_limit, numbers.Real) and time_limit >= 0):
            raise ValueError(f"time_limit must be a number of seconds, not {time_limit!r}.")
        if max_iterations is not None and operator.index(max_iterations) < 1:
            raise ValueError(f"max_iterations must be at least 1, not {max_iterations}.")
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of (iteration, bound, seconds), not {callback!r}.")
        self.communicator = communicator
        self.threads = count_threads(threads)
        has_local_limits = not (time_limit is None and max_iterations is None and callback is None)
        self.has_limits = bool(communicator.allreduce_max(has_local_limits))
        # Across ranks Ctrl-C must propagate as an error, so no best result is retained for it.
        self.has_callback = callback is not None and not communicator.is_distributed
        self._time_limit = math.inf if time_limit is None else float(time_limit)
        self._max_iterations = max_iterations
        self._callback = callback
        self._bounds: list[float] = []
        self._start_time = time.perf_counter()
        self._shows_progress = progress and communicator.rank == 0

    def __enter__(self) -> Self:
        if self._shows_progress:
            self._progress_bar = import_extra("tqdm", "cli", "progress=True").tqdm(desc="solving", leave=False)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._progress_bar is not None:
            self._progress_bar.close()

    @property
    def iterations(self) -> int:
        return len(self._bounds)

    @property
    def history(self) -> Float64Array:
        return np.array(self._bounds)

    @property
    def elapsed_seconds(self) -> float:
        return time.perf_counter() - self._start_time

    @property
    def remaining_seconds(self) -> float:
        return self._time_limit - self.elapsed_seconds

    def create_inner_control(self) -> Control:
        """Return the control of an auxiliary solve, which shares the deadline but no other limit."""
        seconds = self.remaining_seconds
        return Control(threads=self.threads, time_limit=max(seconds, 0) if seconds < math.inf else None)

    def record(self, bound: float) -> None:
        """Count one iteration, which proved `bound`."""
        self._bounds.append(bound)
        if self._progress_bar is not None:
            self._progress_bar.set_postfix_str(f"error ≤ {bound:.1e}", refresh=False)
            self._progress_bar.update()
        if self._callback is not None and self._callback(self.iterations, bound, self.elapsed_seconds):
            self._is_stopped_by_callback = True

    def is_timed_out(self) -> bool:
        """For inner loops, which should then return their current result."""
        return self.communicator.agree_on_timeout(self._is_past_deadline())

    def get_stop_reason(self) -> str | None:
        reason = None
        if self._is_stopped_by_callback:
            reason = "the callback stopped the solve"
        elif self._max_iterations is not None and self.iterations >= self._max_iterations:
            reason = f"max_iterations={self._max_iterations} was reached"
        elif self._is_past_deadline():
            reason = f"time_limit={self._time_limit:g} s was reached"
        return self.communicator.agree_on_stop_reason(reason)

    def _is_past_deadline(self) -> bool:
        return self._time_limit < math.inf and self.remaining_seconds <= 0


def format_upper_bound(bound: float) -> str:
    """Format a bound with two digits, rounded up so that it still holds."""
    if not 0 < bound < math.inf:
        return f"{bound:g}"
    return f"{float(decimal.Context(prec=2, rounding=decimal.ROUND_UP).create_decimal(repr(float(bound)))):.2g}"


def format_tolerance_error(tolerance: float | None = None) -> str:
    """Return the stop reason for a tolerance that rounding error makes unattainable."""
    return f"rounding error makes the tolerance{'' if tolerance is None else f' {tolerance:.3g}'} unattainable"


def create_stop_error(reason: str, solution: Any, latest: Float64Array | None = None) -> BaseException:
    """Return the exception for a solve that ended before it met its tolerance."""
    if reason == INTERRUPTED:
        return Interrupted(solution, latest)
    return ConvergenceError(
        f"{reason} with an error bound of {format_upper_bound(solution.error_bound)}. The best result is in .solution.",
        solution,
        latest,
    )
