"""The undiscounted criteria, solved as stochastic shortest path problems, one SCC at a time."""
