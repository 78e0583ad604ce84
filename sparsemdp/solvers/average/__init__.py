"""The average-reward criterion: the long-run reward per step."""

from sparsemdp.solvers.average.solution import AverageSolution
from sparsemdp.solvers.average.solve import evaluate_average, solve_average

__all__ = ["AverageSolution", "evaluate_average", "solve_average"]
