"""Matrix-free solvers for factored models. They take validated arguments, and return arrays."""
