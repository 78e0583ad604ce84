"""Warnings, progress output and error text of the drop-in modules."""

import inspect
import os
import re
import warnings

from sparsemdp.errors import ConvergenceError


def warn_caller(message: str, category: type[Warning]) -> None:
    """Issue a warning that points to the innermost stack frame outside this package."""
    frame, stack_level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(os.path.dirname(__file__)):
        frame, stack_level = frame.f_back, stack_level + 1
    warnings.warn(message, category, stacklevel=stack_level)


def print_progress(iteration: int, error_bound: float, seconds: float) -> None:
    if iteration == 1:
        print(f"{'Iteration':>10}{'Error bound':>14}")
    print(f"{iteration:>10}{error_bound:>14.6g}")


def format_cause(error: Exception) -> str:
    """Return the first line of a ModelError. The remedy after it names options that the original libraries lack."""
    return str(error).partition("\n")[0]


def format_stop_reason(error: ConvergenceError) -> str:
    """Return the message without its last sentence on `.solution`, which a warning does not have."""
    return re.sub(r" [^.]*\.solution\.$", "", str(error))
