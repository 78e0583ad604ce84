"""The optimal gain inside end components, where it is the same in every state."""

from sparsemdp.solvers.average.gains.intervals import WidthFunction
from sparsemdp.solvers.average.gains.search import GainSolver

__all__ = ["GainSolver", "WidthFunction"]
