"""A drop-in replacement for pymdptoolbox's `mdptoolbox`."""

from sparsemdp.compat.mdptoolbox import error, example, mdp, util

__all__ = ["error", "example", "mdp", "util"]
