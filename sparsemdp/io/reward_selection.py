"""The option `reward=`: a name, False for no rewards, or None for the format's default."""

from collections.abc import Sequence
from typing import Literal

from sparsemdp.errors import ModelError

RewardSelector = str | Literal[False] | None


def select_reward_structure(names: Sequence[str], reward: RewardSelector, *, default_to_first: bool) -> int | None:
    """Return the index of the reward structure to read, or None to read none."""
    if reward is False or (reward is None and not names):
        return None
    if reward is None and (default_to_first or len(names) == 1):
        return 0
    if reward in names:
        return names.index(reward)
    problem = "several reward structures" if reward is None else f"no reward structure named {reward!r}"
    remedy = f"Select one of {', '.join(map(repr, names))} with reward=, or pass" if names else "Pass"
    raise ModelError(f"the model has {problem}.\n{remedy} reward=False for none.")
