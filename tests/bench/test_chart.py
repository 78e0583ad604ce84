from pathlib import Path

from sparsemdp.bench.chart import plot_report
from sparsemdp.bench.results import BenchmarkReport


def test_plot_report_shows_the_default_method_and_the_best_valid_time_of_each_baseline():
    axes = plot_report(BenchmarkReport.from_file(Path(__file__).with_name("saved_results.json"))).axes[0]
    points = {
        (*line.get_xydata()[0], line.get_markerfacecolor() == "white")
        for line in axes.lines
        if len(line.get_xdata()) == 1
    }
    assert points == {(0.5, 0, False), (1, 0, False), (2.5, 1, False), (20, 1, True)}
    assert "> 4.0x (geometric mean)" in axes.get_title("right")
