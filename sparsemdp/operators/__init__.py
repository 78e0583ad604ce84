"""The Bellman operator that solvers use, and the public one-step functions."""
