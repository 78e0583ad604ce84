"""Models that are given as variables, shocks and formulas, and stored as small factors."""
