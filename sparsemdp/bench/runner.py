"""Time the solvers on one model and verify their values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sparsemdp.bench.isolation import JobError, JobTimeoutError, measure_job
from sparsemdp.bench.reference import ReferenceConvergenceError, compute_optimal_values
from sparsemdp.bench.results import BenchmarkResult, Entry, Status
from sparsemdp.bench.solvers import SOLVERS, SPARSEMDP
from sparsemdp.examples import Pairs
from sparsemdp.model.arguments import validate_tolerance
from sparsemdp.runtime.arrays import Float64Array

_TOLERANCE_FACTOR = 2  # The solvers' definitions of a tolerance differ by this factor.

# The names of the fields of BenchmarkConfig in flags, error messages and saved results.
OPTION_BY_FIELD = {"tol": "tol", "timeout": "limit", "timeout_factor": "patience", "repeat_count": "repeat"}


@dataclass(frozen=True)
class BenchmarkConfig:
    """Accuracy, timeouts and repetitions.

    Attributes
    ----------
    tol
        The absolute tolerance passed to the solvers. A result is correct if it is within 2 * tol of V*.
    timeout
        The maximum time of one solve, in seconds.
    timeout_factor
        A solve also times out at this multiple of the best correct time in its group: sparsemdp or the baselines.
    repeat_count
        The number of runs of each solver that is within `timeout_factor` of that time. The fastest run is reported.
    min_relative_timeout
        The minimum of the timeout that `timeout_factor` sets, in seconds. Starting a process takes about the default.
    """

    tol: float = 1e-6
    timeout: float = 20.0
    timeout_factor: float = 3.0
    repeat_count: int = 1
    min_relative_timeout: float = 1.0

    def __post_init__(self) -> None:
        validate_tolerance(self.tol)
        validate_tolerance(self.timeout, OPTION_BY_FIELD["timeout"])
        for field in "timeout_factor", "repeat_count":
            if not (value := getattr(self, field)) >= 1:
                raise ValueError(f"{OPTION_BY_FIELD[field]} must be at least 1, got {value!r}.")


def check_discount(discount: float) -> None:
    if not 0 <= discount < 1:
        raise ValueError(f"discount must be at least 0 and below 1 in a benchmark, got {discount:g}.")


def run_benchmark(
    model_name: str,
    pairs: Pairs,
    discount: float,
    solver_names: Sequence[str],
    config: BenchmarkConfig,
    report_progress: Callable[[str], object] = lambda solver_name: None,
) -> BenchmarkResult:
    """Time the solvers sequentially, calling `report_progress(solver_name)` before each run."""
    check_discount(discount)
    runner = _BenchmarkRunner(pairs, discount, config)
    for _ in range(config.repeat_count):
        for solver_name in solver_names:
            if runner.should_run(solver_name):
                report_progress(solver_name)
                runner.record_run(solver_name)
    entries = list(runner.entries.values())
    return BenchmarkResult(model_name, pairs.n_states, len(pairs.rewards), pairs.transitions.nnz, discount, entries)


class _BenchmarkRunner:
    def __init__(self, pairs: Pairs, discount: float, config: BenchmarkConfig) -> None:
        self.pairs = pairs
        self.discount = discount
        self.config = config
        self.entries: dict[str, Entry] = {}
        self._reference_values: Float64Array | None = None

    def should_run(self, solver_name: str) -> bool:
        """Repeat only correct solvers and, except for the default method, only those within the timeout factor."""
        previous = self.entries.get(solver_name)
        if previous is None:
            return True
        if previous.status != Status.CORRECT:
            return False
        return solver_name == SPARSEMDP or (previous.seconds or 0) <= self._compute_relative_timeout(solver_name)

    def record_run(self, solver_name: str) -> None:
        """Run the solver. A repeated run replaces the previous entry if it is faster, incorrect or failed."""
        entry, previous = self._run_solver(solver_name), self.entries.get(solver_name)
        if (
            previous is None
            or entry.status in (Status.INCORRECT, Status.FAILED)
            or (entry.status == Status.CORRECT and (entry.seconds or 0) < (previous.seconds or 0))
        ):
            self.entries[solver_name] = entry

    def _compute_relative_timeout(self, solver_name: str) -> float:
        is_baseline = SOLVERS[solver_name].package != SPARSEMDP
        correct_times = [
            entry.seconds or 0
            for entry in self.entries.values()
            if entry.is_baseline == is_baseline and entry.status == Status.CORRECT
        ]
        return self.config.timeout_factor * min(correct_times, default=math.inf)

    def _run_solver(self, solver_name: str) -> Entry:
        package, job = SOLVERS[solver_name]
        config = self.config
        timeout = min(config.timeout, max(self._compute_relative_timeout(solver_name), config.min_relative_timeout))
        try:
            seconds, memory, values = measure_job(job, self.pairs, self.discount, config.tol, timeout=timeout)
            error = self._compute_error(np.asarray(values, np.float64))
        except JobTimeoutError:
            group = "sparsemdp method" if package == SPARSEMDP else "baseline"
            relative_note = f"over {config.timeout_factor:g} times as slow as the fastest {group}"
            note = "the time limit" if timeout == config.timeout else relative_note
            return Entry(solver_name, package, Status.TIMED_OUT, timeout, note=note)
        except (JobError, ReferenceConvergenceError) as failure:
            return Entry(solver_name, package, Status.FAILED, note=" ".join(str(failure).split()))
        if math.isinf(error):
            note = "expected one finite value per state"
            return Entry(solver_name, package, Status.INCORRECT, seconds, None, memory, note)
        if error > _TOLERANCE_FACTOR * config.tol:
            return Entry(solver_name, package, Status.INCORRECT, seconds, error, memory, "not within the tolerance")
        return Entry(solver_name, package, Status.CORRECT, seconds, error, memory)

    def _compute_error(self, values: Float64Array) -> float:
        """Return the maximum absolute error, but no less than the tolerance of the reference values."""
        if values.shape != (self.pairs.n_states,) or not np.isfinite(values).all():
            return math.inf
        reference_tol = self.config.tol / 10
        if self._reference_values is None:
            self._reference_values = compute_optimal_values(self.pairs, self.discount, reference_tol, values)
        return max(float(np.abs(values - self._reference_values).max()), reference_tol)
