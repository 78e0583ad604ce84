"""The control flow of `run_iteration`, on a criterion whose errors are scripted."""

import math
from functools import partial

import pytest

from sparsemdp.iteration.driver import Certificate, Criterion, run_iteration
from sparsemdp.runtime.control import INTERRUPTED, Control, format_tolerance_error
from sparsemdp.runtime.stagnation import StagnationMonitor


class ScriptedCriterion(Criterion):
    """Each pass is a list of steps: an error, an (error, certificate fields) pair, or an exception type to raise.

    The result of an iteration is its error. As with real iterates, it is overwritten by the next iteration.
    """

    def __init__(self, *passes, tolerance=1, can_shift_origin=True, precision_level_count=0, tighter_tolerances=()):
        self.remaining_passes = list(passes)
        self.tolerance = tolerance
        self.can_shift_origin = can_shift_origin
        self.precision_level_count = precision_level_count
        self.tighter_tolerances = list(tighter_tolerances)
        self.events = []
        self.copied_results = []

    def iterate(self):
        self.events.append("pass")
        for step in self.remaining_passes.pop(0):
            if isinstance(step, type):
                raise step
            self.error, fields = step if isinstance(step, tuple) else (step, {})
            yield Certificate(self.error, self.error, self.error <= self.tolerance, self.copy_result, **fields)

    def copy_result(self):
        self.copied_results.append(self.error)
        return self.error

    def shift_origin(self):
        self.events.append("shift")
        return self.can_shift_origin

    def increase_precision(self):
        self.events.append("precision")
        self.precision_level_count -= 1
        return self.precision_level_count >= 0

    def tighten_tolerance(self, result):
        if not self.tighter_tolerances:
            return None
        self.events.append("tighten")
        self.tolerance = self.tighter_tolerances.pop(0)
        return result


def create_rounding_limited_passes(*errors):
    return [[(error, {"is_rounding_limited": True})] for error in errors]


def create_control_with_callback():
    return Control(callback=lambda *_: None)


def test_run_iteration_returns_first_converged_result():
    criterion, control = ScriptedCriterion([8, 4, 0.5, 0.1]), Control()
    assert run_iteration(criterion, control) == (0.5, None)
    assert control.history.tolist() == [8, 4, 0.5]
    assert criterion.events == ["pass"]
    assert criterion.copied_results == [0.5]  # Without limits, no intermediate result is needed.


def test_run_iteration_prefers_convergence_to_limit_in_same_iteration():
    assert run_iteration(ScriptedCriterion([8, 0.5]), Control(max_iterations=2)) == (0.5, None)


@pytest.mark.parametrize(
    ("limit", "expected_result", "expected_history", "expected_reason"),
    [
        ({"max_iterations": 3}, 3, [8, 3, 5], "max_iterations=3"),
        ({"callback": lambda iteration, *_: iteration == 3}, 3, [8, 3, 5], "callback"),
        ({"time_limit": 0}, 8, [8], "time_limit=0"),
    ],
)
def test_run_iteration_returns_best_result_at_limit(limit, expected_result, expected_history, expected_reason):
    control = Control(**limit)
    result, reason = run_iteration(ScriptedCriterion([8, 3, 5, 0.5]), control)
    assert (result, control.history.tolist()) == (expected_result, expected_history)
    assert expected_reason in reason


def test_run_iteration_retains_best_result_across_passes():
    result, reason = run_iteration(ScriptedCriterion([8, 3], [6, 5, 0.5]), Control(max_iterations=4))
    assert (result, reason) == (3, "max_iterations=4 was reached")


def test_run_iteration_replaces_result_with_infinite_error():
    criterion = ScriptedCriterion([math.inf, math.inf, math.inf])
    assert run_iteration(criterion, Control(max_iterations=2))[0] == math.inf
    assert len(criterion.copied_results) == 2


def test_run_iteration_copies_only_last_contracting_result():
    criterion = ScriptedCriterion([(error, {"is_contracting": True}) for error in (8, 4, 2, 0.5)])
    assert run_iteration(criterion, Control(max_iterations=3))[0] == 2
    assert criterion.copied_results == [2]


@pytest.mark.parametrize(("completed_errors", "expected_history"), [([8], [8]), ([], [4])])
def test_run_iteration_counts_truncated_iteration_only_if_first(completed_errors, expected_history):
    criterion, control = ScriptedCriterion([*completed_errors, (4, {"stop_reason": "timeout"})]), Control()
    assert run_iteration(criterion, control) == (4, "timeout")
    assert control.history.tolist() == expected_history


def test_run_iteration_shifts_origin_while_passes_make_progress():
    criterion = ScriptedCriterion(*create_rounding_limited_passes(100, 10, 2, 0.5))
    assert run_iteration(criterion, Control()) == (0.5, None)
    assert criterion.events == ["pass", "shift"] * 3 + ["pass"]


def test_run_iteration_reports_stagnation_with_best_result():
    criterion = ScriptedCriterion(*create_rounding_limited_passes(10, 6, 9, 0.5))
    assert run_iteration(criterion, Control()) == (6, format_tolerance_error())
    assert criterion.events == ["pass", "shift", "pass", "shift", "pass", "precision"]


def test_run_iteration_counts_only_rounding_limited_passes_as_stalled():
    assert run_iteration(ScriptedCriterion([10], [9], [9], [9], [0.5]), Control()) == (0.5, None)


def test_run_iteration_increases_precision_if_origin_cannot_shift():
    criterion = ScriptedCriterion([10], [0.5], can_shift_origin=False, precision_level_count=1)
    assert run_iteration(criterion, Control()) == (0.5, None)
    assert criterion.events == ["pass", "shift", "precision", "pass"]


def test_run_iteration_resets_stall_count_after_increasing_precision():
    criterion = ScriptedCriterion(*create_rounding_limited_passes(10, 9, 9, 8, 7, 0.5), precision_level_count=1)
    assert run_iteration(criterion, Control()) == (7, format_tolerance_error())
    assert criterion.events == ["pass", "shift"] + ["pass", "shift", "pass", "precision"] * 2


def test_run_iteration_refines_to_each_tightened_tolerance():
    criterion = ScriptedCriterion([0.5], [0.2, 0.05], [0.001], tighter_tolerances=[0.1, 0.01])
    assert run_iteration(criterion, Control()) == (0.001, None)
    assert criterion.events == ["pass", "tighten", "pass", "tighten", "pass"]


@pytest.mark.parametrize(("refined_error", "expected"), [(0.2, 0.2), (0.8, 0.5)])
def test_run_iteration_succeeds_if_only_tightened_tolerance_is_unattainable(refined_error, expected):
    criterion = ScriptedCriterion([0.5], [refined_error], can_shift_origin=False, tighter_tolerances=[0.1, 0.01])
    assert run_iteration(criterion, Control()) == (expected, None)
    assert criterion.events.count("tighten") == 1


@pytest.mark.parametrize(("max_iterations", "expected"), [(1, 0.5), (2, 0.2)])
def test_run_iteration_enforces_limit_under_tightened_tolerance(max_iterations, expected):
    criterion = ScriptedCriterion([0.5], [0.2, 0.05], tighter_tolerances=[0.1])
    actual = run_iteration(criterion, Control(max_iterations=max_iterations))
    assert actual == (expected, f"max_iterations={max_iterations} was reached")


def test_run_iteration_with_callback_returns_best_result_on_interrupt():
    criterion = ScriptedCriterion([8, (3, {"is_contracting": True}), KeyboardInterrupt])
    assert run_iteration(criterion, create_control_with_callback()) == (3, INTERRUPTED)


def test_run_iteration_reports_interrupt_in_converged_iteration():
    criterion = ScriptedCriterion([8, (0.5, {"stop_reason": INTERRUPTED})])
    assert run_iteration(criterion, create_control_with_callback()) == (0.5, INTERRUPTED)


@pytest.mark.parametrize(
    ("create_control", "completed_errors", "has_result_on_interrupt"),
    [
        pytest.param(partial(Control, max_iterations=10), [8], True, id="no_callback"),
        pytest.param(create_control_with_callback, [], True, id="no_result"),
        pytest.param(create_control_with_callback, [8], False, id="inconsistent_result"),
    ],
)
def test_run_iteration_propagates_interrupt(create_control, completed_errors, has_result_on_interrupt):
    criterion = ScriptedCriterion([*completed_errors, KeyboardInterrupt])
    criterion.has_result_on_interrupt = has_result_on_interrupt
    with pytest.raises(KeyboardInterrupt):
        run_iteration(criterion, create_control())


def test_stagnation_monitor_counts_iterations_since_last_progress():
    monitor = StagnationMonitor()
    actual = [(monitor.update(error), monitor.stalled_iteration_count) for error in (4, 4, 5, 3)]
    assert actual == [(True, 0), (False, 1), (False, 2), (True, 0)]


def test_stagnation_monitor_accumulates_small_reductions():
    monitor = StagnationMonitor(0.5, initial=8)
    assert [monitor.update(error) for error in (6, 4, 3, 2)] == [False, False, True, False]
    assert monitor.best == 3


def test_stagnation_monitor_weights_stalled_iterations():
    monitor = StagnationMonitor(initial=1)
    for weight in 0, 3, 1:
        monitor.update(2, weight)
    assert monitor.stalled_iteration_count == 4


@pytest.mark.parametrize("error", [math.inf, math.nan])
def test_stagnation_monitor_counts_nonfinite_error_as_stalled(error):
    monitor = StagnationMonitor()
    assert (monitor.update(error), monitor.stalled_iteration_count, monitor.best) == (False, 1, math.inf)
