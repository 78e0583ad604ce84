"""Drop-in replacements for pymdptoolbox, QuantEcon's DiscreteDP and mdpsolver, backed by sparsemdp's solvers."""

from sparsemdp.compat.solving import ConvergenceWarning

__all__ = ["ConvergenceWarning"]
