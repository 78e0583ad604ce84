"""The public functions on a `FactoredMDP`: argument conversion, the choice of representation, and the results."""
