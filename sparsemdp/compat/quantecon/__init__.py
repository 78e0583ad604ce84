"""A drop-in replacement for `DiscreteDP` and related names in `quantecon.markov`, as of QuantEcon 0.13.1."""

from sparsemdp.compat.quantecon.ddp import DiscreteDP, backward_induction
from sparsemdp.compat.quantecon.formulations import sa_indices
from sparsemdp.compat.quantecon.result import DPSolveResult

__all__ = ["DPSolveResult", "DiscreteDP", "backward_induction", "sa_indices"]
