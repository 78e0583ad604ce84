"""Plot a benchmark report: one row per model, with the time of each package's fastest configuration."""

from typing import NamedTuple

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from sparsemdp.bench.results import BenchmarkReport, BenchmarkResult, Entry, Status, find_fastest
from sparsemdp.bench.solvers import SPARSEMDP
from sparsemdp.errors import import_extra


class _Style(NamedTuple):
    label: str
    color: str  # From the colorblind-safe Okabe-Ito palette.
    marker: str


_STYLE_BY_PACKAGE = {
    SPARSEMDP: _Style("sparsemdp", "#0072B2", "o"),
    "quantecon": _Style("QuantEcon", "#E69F00", "s"),
    "stormpy": _Style("Storm", "#009E73", "D"),
    "mdpsolver": _Style("mdpsolver", "#CC79A7", "^"),
    "pymdptoolbox": _Style("pymdptoolbox", "#D55E00", "v"),
}
_SPEEDUP_COLOR = _STYLE_BY_PACKAGE[SPARSEMDP].color
_CAPTION_COLOR = "#555555"
_TIMEOUT_MARKER_SPACING = 0.2  # In rows. Markers at the same timeout would otherwise overlap.


def create_figure() -> Figure:
    figure: Figure = import_extra("matplotlib.figure", "cli", "plotting").Figure(dpi=150, layout="constrained")
    return figure


def plot_report(report: BenchmarkReport) -> Figure:
    figure = create_figure()
    figure.set_size_inches(8.5, 1.9 + 0.42 * len(report.results))
    axes = figure.add_subplot(xscale="log")
    plotted_entries = []
    for row, result in enumerate(report.results):
        entries = _select_entries(result)
        _plot_row(axes, row, result, entries)
        plotted_entries.extend(entries)
    for package, style in _STYLE_BY_PACKAGE.items():
        if any(entry.package == package for entry in plotted_entries):
            axes.plot([], [], style.marker, color=style.color, label=style.label)
    if any(entry.status == Status.TIMED_OUT for entry in plotted_entries):
        axes.plot([], [], "o", color=_CAPTION_COLOR, markerfacecolor="white", label="hollow: timed out")
    if plotted_entries:
        figure.legend(loc="outside lower center", ncols=6, frameon=False, handletextpad=0.1, columnspacing=1.2)
    _label_axes(axes, report)
    return figure


def _select_entries(result: BenchmarkResult) -> list[Entry]:
    """Return the fastest entry of each package. For sparsemdp, only the default method counts if it was run."""
    candidates = [
        entry for entry in result.entries if entry.is_baseline or result.default_method_entry in (None, entry)
    ]
    fastest_entries = (
        find_fastest(entry for entry in candidates if entry.package == package) for package in _STYLE_BY_PACKAGE
    )
    return [entry for entry in fastest_entries if entry is not None]


def _plot_row(axes: Axes, row: int, result: BenchmarkResult, entries: list[Entry]) -> None:
    if row % 2 == 0:
        axes.axhspan(row - 0.5, row + 0.5, color="#F3F3F3", linewidth=0, zorder=0)
    timed_out_entries = [entry for entry in entries if entry.status == Status.TIMED_OUT]
    for entry in entries:
        _, color, marker = _STYLE_BY_PACKAGE[entry.package]
        y, face_color = float(row), color
        if entry in timed_out_entries:
            y += _TIMEOUT_MARKER_SPACING * (timed_out_entries.index(entry) - (len(timed_out_entries) - 1) / 2)
            face_color = "white"
        size = 6.5 if entry.is_baseline else 9
        axes.plot(entry.seconds or 0, y, marker, color=color, markerfacecolor=face_color, markersize=size, zorder=3)
    if result.speedup is None:
        return
    transform = axes.get_yaxis_transform()
    axes.text(1.02, row, str(result.speedup), transform=transform, va="center", weight="bold", color=_SPEEDUP_COLOR)
    if result.speedup.factor and result.default_method_entry and result.fastest_baseline:
        times = result.default_method_entry.seconds or 0, result.fastest_baseline.seconds or 0
        axes.plot(times, (row, row), color=_SPEEDUP_COLOR, alpha=0.3, linewidth=3, zorder=2)


def _label_axes(axes: Axes, report: BenchmarkReport) -> None:
    results, machine, settings = report.results, report.machine, report.settings
    axes.set_yticks(range(len(results)), [result.model for result in results], parse_math=False)
    axes.set_ylim(max(len(results), 1) - 0.5, -0.5)
    axes.xaxis.set_major_formatter("{x:g} s")
    axes.xaxis.set_minor_formatter("")
    axes.grid(axis="x", color="#DDDDDD")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    min_seconds, max_seconds = axes.get_xlim()
    axes.set_xlim(min_seconds, max(max_seconds, 100 * min_seconds))  # At least two powers of ten get a tick label.
    axes.set_title(f"Time to solve within {settings.get('tol')}", loc="left", weight="bold", parse_math=False)
    if report.mean_speedup is not None:
        axes.text(1.02, 1.01, "speedup", transform=axes.transAxes, va="bottom", color=_CAPTION_COLOR)
        title = f"speedup over the fastest baseline: {report.mean_speedup}" + " (geometric mean)" * (len(results) > 1)
        axes.set_title(title, loc="right", fontsize=9.5, color=_SPEEDUP_COLOR)
    conditions = [str(machine.get("processor")), f"threads: {machine.get('threads')}"]
    conditions += [f"{name} {settings[name]}" for name in ("scale", "discount") if settings.get(name) not in (None, 1)]
    if settings.get("shuffle"):
        conditions.append("states shuffled")
    axes.set_xlabel(
        "sparsemdp: model construction and solve. Baselines: solve only, in the fastest configuration.\n"
        + ", ".join(conditions),
        color=_CAPTION_COLOR,
        fontsize=8.5,
        parse_math=False,
    )
