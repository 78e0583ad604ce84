"""Finite-horizon problems, solved by backward induction."""

from sparsemdp.solvers.horizon.evaluate import evaluate_horizon
from sparsemdp.solvers.horizon.induction import run_backward_induction
from sparsemdp.solvers.horizon.solution import HorizonSolution
from sparsemdp.solvers.horizon.solve import solve_horizon

__all__ = ["HorizonSolution", "evaluate_horizon", "run_backward_induction", "solve_horizon"]
