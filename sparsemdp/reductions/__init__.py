"""Reductions of a model to a simpler problem, each with the postsolve that maps the solution back."""
