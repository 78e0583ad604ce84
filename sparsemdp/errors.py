"""The errors that sparsemdp raises."""

import importlib
from types import ModuleType
from typing import Any


class ModelError(ValueError):
    """The model is invalid, or has no solution under the requested criterion."""


class ConvergenceError(RuntimeError):
    """An iteration limit, a time limit or rounding error ended the solve before the tolerance was met.

    Attributes
    ----------
    solution
        The best solution so far, of the type that the call would have returned, with a valid `error_bound`.
    latest
        The last iterate of a discounted solve with a callback, otherwise None. Pass it as `initial` to resume: the
        error bound can increase temporarily while the values improve.
    """

    def __init__(self, message: str, solution: Any, latest: Any = None) -> None:
        super().__init__(message)
        self.solution, self.latest = solution, latest

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.solution, self.latest)


def create_overflow_error() -> ModelError:
    return ModelError("the values are too large for float64. Scale the rewards down.")


def import_extra(module: str, extra: str, feature: str) -> ModuleType:
    """Import an optional dependency, or raise ModuleNotFoundError with the installation command."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'{feature} needs {module.partition(".")[0]}. In the sparsemdp checkout, run: pip install -e ".[{extra}]"',
            name=error.name,
        ) from error
