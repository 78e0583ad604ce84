"""Analysis of a policy: simulated episodes and occupancy measures."""

from sparsemdp.analysis.episodes import Episodes
from sparsemdp.analysis.occupancy_measure import OccupancySolution, evaluate_occupancy, occupancy
from sparsemdp.analysis.simulation import simulate

__all__ = ["Episodes", "OccupancySolution", "evaluate_occupancy", "occupancy", "simulate"]
