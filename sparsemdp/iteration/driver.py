"""The driver of the discounted, total-reward and average-reward criteria.

It owns the limits, the best result so far, iterative refinement, and the detection of refinement that has stagnated.
A criterion runs one pass of some method, and certifies its iterates; so a poor method can be slow, but not wrong.
"""

import logging
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sparsemdp.runtime.control import INTERRUPTED, Control, format_tolerance_error
from sparsemdp.runtime.stagnation import StagnationMonitor

logger = logging.getLogger(__name__)


class Certificate[Result](NamedTuple):
    """What one iteration has proved."""

    error_bound: float  # Reported to the user.
    error: float  # Ranks results and measures progress: lower is better.
    is_converged: bool
    get_result: Callable[[], Result]  # Valid until the next iteration.
    is_rounding_limited: bool = False  # Only a new origin could help, so a pass that ends here must show progress.
    is_contracting: bool = False  # The next iteration will prove a smaller error, so this result need not be copied.
    stop_reason: str | None = None  # Set if a limit ended the iteration early; it has then been counted already.


class Criterion[Result]:
    """An optimality criterion, applied to one problem. The defaults are those of a criterion without fallbacks."""

    pass_reduction = 0.5  # A pass makes progress if it reduces the error to this fraction.
    max_stalled_passes = 2
    has_result_on_interrupt = True  # False if Ctrl-C can leave an earlier result inconsistent.

    def iterate(self) -> Iterator[Certificate[Result]]:
        """Run one pass: yield at least one certificate, and return when this origin allows no further progress."""
        raise NotImplementedError

    def shift_origin(self) -> bool:
        """Make the last iterate the origin, so that the next pass solves for a correction. Return False if useless."""
        raise NotImplementedError

    def increase_precision(self) -> bool:
        """Switch to multiprecision arithmetic after float64 passes have stagnated. Return False if impossible."""
        return False

    def tighten_tolerance(self, result: Result) -> float | None:
        """Prepare another pass if `result` is too inaccurate for its small values, and return its new `error`."""
        return None

    def format_failure(self) -> str:
        return format_tolerance_error()


def run_iteration[Result](criterion: Criterion[Result], control: Control) -> tuple[Result, str | None]:
    """Return the first result within the tolerance, or else the best result and the reason for stopping."""
    run = _Run(criterion, control)
    try:
        reason = run.refine()
        while reason is None and (error := criterion.tighten_tolerance(run.best)) is not None:
            logger.info("Refining small values: the tolerance of the largest value obscures them")
            run.best_error = error
            reason = control.get_stop_reason() or run.refine()
            if run.has_stagnated:  # The requested tolerance is still met.
                return run.best, None
    except KeyboardInterrupt:
        if not (control.has_callback and run.has_result and criterion.has_result_on_interrupt):
            raise
        reason = INTERRUPTED
    return run.best, reason


class _Run[Result]:
    best: Result

    def __init__(self, criterion: Criterion[Result], control: Control) -> None:
        self._criterion, self._control = criterion, control
        self.best_error = math.inf
        self.has_result = self.has_stagnated = False

    def refine(self) -> str | None:
        """Run passes until the tolerance is met, or else return the reason for stopping."""
        criterion = self._criterion
        monitor = StagnationMonitor(criterion.pass_reduction)
        while True:
            certificate, reason = self._run_pass()
            if reason or certificate.is_converged:
                return reason
            monitor.update(certificate.error, weight=certificate.is_rounding_limited)
            if monitor.stalled_iteration_count < criterion.max_stalled_passes and criterion.shift_origin():
                logger.debug("Iterative refinement from an error bound of %.3g", certificate.error_bound)
            elif criterion.increase_precision():
                logger.info("Multiprecision arithmetic: float64 stagnated at an error of %.3g", certificate.error_bound)
                monitor.stalled_iteration_count = 0
            else:
                self.has_stagnated = True
                return criterion.format_failure()

    def _run_pass(self) -> tuple[Certificate[Result], str | None]:
        control = self._control
        for certificate in self._criterion.iterate():
            if not (certificate.stop_reason and control.iterations):
                control.record(certificate.error_bound)
            if certificate.is_converged and certificate.stop_reason != INTERRUPTED:
                self.best, self.best_error, self.has_result = certificate.get_result(), certificate.error, True
                return certificate, None
            if reason := certificate.stop_reason or (control.get_stop_reason() if control.has_limits else None):
                break
            if control.has_callback or (control.has_limits and not certificate.is_contracting):
                self._retain_if_best(certificate)
        self._retain_if_best(certificate)
        return certificate, reason

    def _retain_if_best(self, certificate: Certificate[Result]) -> None:
        if not self.has_result or certificate.error < self.best_error or math.isinf(self.best_error):
            self.best, self.best_error, self.has_result = certificate.get_result(), certificate.error, True
