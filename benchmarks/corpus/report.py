"""The Markdown table and the summary of a corpus run."""

import statistics
from collections.abc import Iterable

from benchmarks.common import print_header, print_row
from sparsemdp.bench.results import BenchmarkReport, BenchmarkResult, Entry, Speedup, Status, find_fastest

MAX_AUTO_RATIO = 1.2  # The target for the time of "auto" divided by that of the fastest named method.


def print_report(results: Iterable[BenchmarkResult]) -> BenchmarkReport:
    """Print each result as it arrives, and then the summary."""
    report = BenchmarkReport({}, {})
    print_header("model", "states", "transitions", "sparsemdp, s", "fastest baseline, s", "speedup", "notes")
    for result in results:
        report.results.append(result)
        baseline = result.fastest_baseline
        print_row(
            result.model,
            f"{result.states:,}",
            f"{result.transitions:,}",
            result.default_method_entry.format_time(),
            _format_entry(baseline) if baseline else "",
            result.speedup or "",
            "; ".join(_list_notes(result)),
        )
    if speedups := [result.speedup for result in report.results if result.speedup]:
        has_lower_bound = any(speedup.is_lower_bound for speedup in speedups)
        median = Speedup(statistics.median(speedup.factor for speedup in speedups), has_lower_bound)
        print(f"\nSpeedup: minimum {min(speedups)}, median {median}, geometric mean {report.mean_speedup}")
    return report


def _format_entry(entry: Entry) -> str:
    return f"{entry.format_time()} ({'all timed out' if entry.status == Status.TIMED_OUT else entry.solver})"


def _list_notes(result: BenchmarkResult) -> list[str]:
    """Describe the incorrect and failed runs, and a named method that makes "auto" exceed `MAX_AUTO_RATIO`."""
    notes = [
        f"{entry.solver} {entry.format_outcome()}"
        for entry in result.entries
        if entry.status in (Status.INCORRECT, Status.FAILED)
    ]
    auto_seconds = result.default_method_entry.seconds
    fastest = find_fastest(entry for entry in result.entries if not entry.is_baseline)
    if auto_seconds and fastest and auto_seconds > MAX_AUTO_RATIO * fastest.seconds:
        notes.append(f"auto takes {auto_seconds / fastest.seconds:.1f}x the time of {fastest.solver}")
    return notes
