"""Qualitative analysis of the transition graph, which has no rounding error, and state orderings."""

from sparsemdp.graph.components import Components, find_strong_components
from sparsemdp.graph.searches import Graph, Region

__all__ = ["Components", "Graph", "Region", "find_strong_components"]
