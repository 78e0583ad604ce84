"""The public solver functions, and one package per optimality criterion."""
