"""Benchmark results and their JSON format."""

import json
import math
import os
import platform
import re
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from sparsemdp.bench.solvers import SOLVERS, SPARSEMDP, get_installed_version
from sparsemdp.runtime.config import describe_build

_FORMAT_VERSION = 1


class Status(StrEnum):
    """The values are part of the JSON format."""

    CORRECT = "right"
    INCORRECT = "wrong"
    TIMED_OUT = "stopped"
    FAILED = "failed"


@dataclass(frozen=True)
class Entry:
    """The result of one solver on one model. The field names are JSON keys."""

    solver: str
    package: str
    status: Status
    seconds: float | None = None  # The timeout, if the solver timed out.
    error: float | None = None
    memory: float | None = None  # Bytes.
    note: str = ""

    @property
    def is_baseline(self) -> bool:
        return self.package != SPARSEMDP

    def format_time(self) -> str:
        return "" if self.seconds is None else f"{'> ' * (self.status == Status.TIMED_OUT)}{self.seconds:.4f}"

    def format_outcome(self) -> str:
        return "" if self.status == Status.CORRECT else f"{self.status}: {self.note}"


class Speedup(NamedTuple):
    """The fastest baseline's time divided by that of sparsemdp, or 0 if sparsemdp gave no correct result."""

    factor: float
    is_lower_bound: bool  # The baseline timed out.

    def __str__(self) -> str:
        return f"{'> ' * self.is_lower_bound}{self.factor:.{1 if self.factor >= 1 else 2}f}x"


@dataclass(frozen=True)
class BenchmarkResult:
    """The results of all solvers on one model. The field names are JSON keys."""

    model: str
    states: int
    pairs: int
    transitions: int
    discount: float
    entries: list[Entry]

    @property
    def default_method_entry(self) -> Entry | None:
        return next((entry for entry in self.entries if entry.solver == SPARSEMDP), None)

    @property
    def fastest_baseline(self) -> Entry | None:
        return find_fastest(entry for entry in self.entries if entry.is_baseline)

    @property
    def has_incorrect_method(self) -> bool:
        """Whether any method of sparsemdp returned incorrect values."""
        return any(not entry.is_baseline and entry.status == Status.INCORRECT for entry in self.entries)

    @property
    def speedup(self) -> Speedup | None:
        entry, baseline = self.default_method_entry, self.fastest_baseline
        if entry is None or baseline is None or baseline.seconds is None:
            return None
        if entry.status != Status.CORRECT or entry.seconds is None:
            return Speedup(0, is_lower_bound=False)
        return Speedup(baseline.seconds / entry.seconds, is_lower_bound=baseline.status == Status.TIMED_OUT)


def find_fastest(entries: Iterable[Entry]) -> Entry | None:
    """Return the entry with the smallest time among those that are correct or timed out."""
    candidates = (entry for entry in entries if entry.status in (Status.CORRECT, Status.TIMED_OUT))
    return min(candidates, key=lambda entry: entry.seconds or 0, default=None)


@dataclass(frozen=True)
class BenchmarkReport:
    settings: dict[str, Any]
    machine: dict[str, str]
    results: list[BenchmarkResult] = field(default_factory=list)

    @property
    def mean_speedup(self) -> Speedup | None:
        """The geometric mean over the models."""
        speedups = [result.speedup for result in self.results if result.speedup is not None]
        if not speedups:
            return None
        factors = [speedup.factor for speedup in speedups]
        if not all(factors):
            return Speedup(0, is_lower_bound=False)
        return Speedup(statistics.geometric_mean(factors), any(speedup.is_lower_bound for speedup in speedups))

    def to_json(self) -> str:
        document = {
            "format": _FORMAT_VERSION,
            # JSON has no infinity, so an infinite timeout becomes null.
            "settings": {name: None if value == math.inf else value for name, value in self.settings.items()},
            "machine": self.machine,
            "races": [asdict(result) for result in self.results],
        }
        return json.dumps(document, indent=1, allow_nan=False) + "\n"

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> BenchmarkReport:
        try:
            document = json.loads(Path(path).read_bytes())
            if document["format"] != _FORMAT_VERSION:
                raise ValueError(f"its format is {document['format']!r}, expected {_FORMAT_VERSION}")
            results = [
                BenchmarkResult(**record | {"entries": list(map(_parse_entry, record["entries"]))})
                for record in document["races"]
            ]
            return cls(dict(document["settings"]), dict(document["machine"]), results)
        except (ValueError, KeyError, TypeError) as error:
            cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is not a result file of sparsemdp bench: {cause}.") from None


def _parse_entry(record: dict[str, Any]) -> Entry:
    seconds, error, memory = (
        None if record[key] is None else float(record[key]) for key in ("seconds", "error", "memory")
    )
    if seconds is not None and not seconds > 0:
        raise ValueError(f"the time of {record['solver']} is {seconds} seconds, expected a positive number")
    return Entry(record["solver"], record["package"], Status(record["status"]), seconds, error, memory, record["note"])


def describe_machine(solver_names: Iterable[str] = ()) -> dict[str, str]:
    """Return the processor, the build, and the version of each solver's package."""
    cpuinfo_path = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", cpuinfo_path.read_text()) if cpuinfo_path.exists() else None
    packages = (SOLVERS[name].package for name in solver_names)
    versions = {package: str(get_installed_version(package)) for package in packages}
    return {"processor": match[1] if match else platform.processor() or "unknown", **describe_build(), **versions}
