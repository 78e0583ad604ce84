"""The result of a simulation."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from sparsemdp.errors import import_extra
from sparsemdp.model import MDP
from sparsemdp.model.dispatch import decode_columns, decode_indices
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array


@dataclass(frozen=True, eq=False, repr=False)
class Episodes:
    """The returns and trajectories of simulated episodes.

    Attributes
    ----------
    returns, lengths, last_states
        Per episode: the discounted sum of rewards, the number of steps, and the index of the final state.
    states, actions, rewards
        State indices (episodes, steps + 1), action ids and rewards (episodes, steps); None with keep="returns".
        A terminated episode is padded with its final state, action -1 and reward 0.
    """

    returns: Float64Array
    lengths: Int64Array
    last_states: Int32Array
    states: Int32Array | None
    actions: Int32Array | None
    rewards: Float64Array | None
    mdp: MDP

    @property
    def mean(self) -> float:
        """The mean return: a Monte Carlo estimate of the policy's value, with no error bound."""
        return float(self.returns.mean())

    @property
    def standard_error(self) -> float:
        """The estimated standard deviation of `mean`; NaN for one episode."""
        n_episodes = len(self.returns)
        return float(self.returns.std(ddof=1)) / math.sqrt(n_episodes) if n_episodes > 1 else math.nan

    def to_frame(self) -> pd.DataFrame:
        """Return a DataFrame with one row per simulated step, using the model's labels or variables."""
        if self.states is None or self.actions is None or self.rewards is None:
            raise ValueError('to_frame needs the trajectories, which were not stored. Pass keep="all" to simulate.')
        episodes, steps = np.nonzero(self.actions >= 0)
        next_states = decode_indices(self.mdp, "state", self.states[episodes, steps + 1])
        index_columns: dict[str, NDArray[Any]] = {
            "episode": episodes,
            "step": steps,
            "state": self.states[episodes, steps],
            "action": self.actions[episodes, steps],
            "reward": self.rewards[episodes, steps],
        }
        index_columns |= {f"next_{name}": column for name, column in next_states.items()}
        columns = decode_columns(self.mdp, index_columns)
        frame: pd.DataFrame = import_extra("pandas", "cli", "to_frame").DataFrame(columns)
        return frame.infer_objects()

    def __repr__(self) -> str:
        count_text = f"{len(self.returns):,} episode{'s' * (len(self.returns) != 1)}"
        return f"Episodes({count_text}, mean={self.mean:.6g}, standard_error={self.standard_error:.2g})"
