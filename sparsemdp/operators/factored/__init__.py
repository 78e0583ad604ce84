"""The Bellman operator of a factored model, as a sequence of tensor contractions."""
