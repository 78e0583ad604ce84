"""Discounted models from the literature, one module per field.

A model follows the structure of its source, with parameters of our own. Its `scale` roughly multiplies the number of
transitions, which is between 10⁶ and 2 × 10⁷ at scale 1.

Every third model of a field is held out: it is timed only for published figures, never for profiling or tuning. Append
a new model to the end of its module, so that the other models stay in their splits.
"""

from benchmarks.corpus import control, economics, energy, estimated, games, inventory, maintenance, queues  # noqa: F401
from benchmarks.corpus.registry import MODELS, select_models

__all__ = ["MODELS", "select_models"]
