"""Validation of a model and of its matrices."""

from typing import Any

from sparsemdp.compat.mdptoolbox.conversion import build_model
from sparsemdp.compat.mdptoolbox.matrices import checkSquareStochastic, isNonNegative, isSquare, isStochastic

__all__ = ["check", "checkSquareStochastic", "getSpan", "isNonNegative", "isSquare", "isStochastic"]


def check(P: Any, R: Any) -> None:
    """Raise an `error.Error` unless the transitions `P` and the rewards `R` form a valid model."""
    build_model(P, R)


def getSpan(W: Any) -> Any:
    """Return the span: the maximum entry minus the minimum."""
    return W.max() - W.min()
