"""A drop-in replacement for mdpsolver 0.10, with the input formats and getters of 0.12."""

from sparsemdp.compat.mdpsolver.model import model
from sparsemdp.compat.solving import ConvergenceWarning

__all__ = ["ConvergenceWarning", "model"]
