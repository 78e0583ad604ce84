"""Models that are spread over MPI ranks, each of which holds the rows of one range of states."""

from sparsemdp.distributed.average import solve_average
from sparsemdp.distributed.horizon import solve_horizon
from sparsemdp.distributed.solution import RankAverageSolution, RankHorizonSolution, RankSolution
from sparsemdp.distributed.solve import evaluate, solve

__all__ = [
    "RankAverageSolution",
    "RankHorizonSolution",
    "RankSolution",
    "evaluate",
    "solve",
    "solve_average",
    "solve_horizon",
]
