"""The Bellman operator TV = max(r + γ·P·V). Solvers always maximise: minimisation negates rewards and values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from sparsemdp._kernels import backup, sweep
from sparsemdp.model import MDP
from sparsemdp.model.arguments import check_direction
from sparsemdp.model.csr import GroupedCSR, RawResidualStats
from sparsemdp.model.policies import Policy
from sparsemdp.model.transitions import Transitions
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array
from sparsemdp.runtime.communicator import SERIAL, Communicator


class ResidualStats(NamedTuple):
    """The extremes of TV − V and of TV. If any value is not finite, the residual extremes are -inf and +inf."""

    min_residual: float
    max_residual: float
    min_value: float
    max_value: float
    n_switched: int  # States whose greedy pair differs from the previous one.

    @property
    def span(self) -> float:
        return self.max_residual - self.min_residual

    @property
    def max_abs_residual(self) -> float:
        return max(self.max_residual, -self.min_residual)

    @property
    def max_abs_value(self) -> float:
        return max(self.max_value, -self.min_value)


@dataclass(slots=True, eq=False, repr=False)
class BellmanOperator:
    """Value vectors have `transitions.n_columns` entries, and `policy_pairs` one per state. No argument is checked.

    In a distributed call the operator covers one rank's states, and backups return the statistics of all ranks.
    """

    transitions: Transitions
    rewards: Float64Array
    discount: float
    threads: int = 1
    # The exact rewards are rewards + reward_remainders. Every bound allows for one rounding of each reward, so only
    # computations in higher precision read these.
    reward_remainders: Float64Array | None = None
    communicator: Communicator = SERIAL

    @classmethod
    def from_model(cls, mdp: MDP, discount: float, threads: int) -> Self:
        return cls(mdp.csr, mdp.rewards, discount, threads, mdp.model_data.reward_remainders)

    @classmethod
    def for_optimization(cls, mdp: MDP, discount: float, minimize: bool, threads: int) -> Self:
        """Return the optimality operator; if `minimize`, that of the negated rewards."""
        check_direction(mdp, minimize)
        operator = cls.from_model(mdp, discount, threads)
        if not minimize:
            return operator
        return operator.transform_rewards(
            lambda rewards: np.negative(rewards, out=arrays.allocate_float64(len(rewards)))
        )

    @property
    def csr(self) -> GroupedCSR:
        """The stored transitions, for algorithms that require them."""
        if (csr := self.transitions.csr) is None:
            raise TypeError("this algorithm requires stored transitions, but the model is matrix-free.")
        return csr

    @property
    def n_global_states(self) -> int:
        return self.communicator.get_global_state_count(self.transitions.n_states)

    def with_rewards(self, rewards: Float64Array) -> Self:
        """Return the operator with other rewards, which count as exact."""
        return replace(self, rewards=rewards, reward_remainders=None)

    def transform_rewards(
        self, function: Callable[[Float64Array], Float64Array], transitions: Transitions | None = None
    ) -> Self:
        """Apply an exact linear map, such as a selection of pairs, to the rewards and their remainders."""
        return replace(
            self,
            transitions=transitions or self.transitions,
            rewards=function(self.rewards),
            reward_remainders=None if self.reward_remainders is None else function(self.reward_remainders),
        )

    def restrict_to_policy(self, policy: Policy) -> Self:
        """Return the operator T^π, which has one pair per state."""
        if policy.weights is None:
            chain = self.transitions.select_policy(policy.pairs, self.threads)
        else:
            chain = policy.build_chain(self.csr, self.threads)
        return self.transform_rewards(lambda rewards: policy.compute_state_means(rewards[policy.pairs]), chain)

    def backup(self, values: Float64Array, out: Float64Array, policy_pairs: Int64Array) -> ResidualStats:
        """Write TV to `out`, which must not be `values`, and each state's first maximising pair to `policy_pairs`."""
        self.communicator.exchange_halo(values)
        stats = self.transitions.backup(self.rewards, self.discount, values, out, policy_pairs, self.threads)
        return self.allreduce_stats(stats)

    def backup_with_action_elimination(
        self,
        values: Float64Array,
        out: Float64Array,
        policy_pairs: Int64Array,
        action_gaps: Float64Array,
        cumulative_span: float,
    ) -> ResidualStats:
        """Do `backup`, keeping the pair of each state whose entry in `action_gaps` exceeds `cumulative_span`."""
        self.communicator.exchange_halo(values)
        stats = self.csr.backup(
            self.rewards, self.discount, values, out, policy_pairs, self.threads, action_gaps, cumulative_span
        )
        return self.allreduce_stats(stats)

    def backup_zero_values(self, out: Float64Array, policy_pairs: Int64Array) -> ResidualStats:
        """Do `backup` of V = 0, without reading stored rows."""
        if (csr := self.transitions.csr) is None:
            return self.backup(np.zeros(self.transitions.n_columns), out, policy_pairs)
        return self.allreduce_stats(backup.reduce_max_by_state(csr, self.rewards, out, policy_pairs, self.threads))

    def sweep_gauss_seidel(
        self, values: Float64Array, policy_pairs: Int64Array, *, backward: bool = False
    ) -> ResidualStats:
        """Back up this rank's states in place, in index order."""
        stats = sweep.sweep(self.csr, self.rewards, self.discount, values, policy_pairs, None, backward, False)
        return ResidualStats(*stats)

    def sweep_eliminating_self_loops(
        self, values: Float64Array, policy_pairs: Int64Array, order: Int32Array | None, backward: bool
    ) -> ResidualStats:
        """Sweep in any order. This converges faster than `sweep_gauss_seidel`, but its statistics prove no bound."""
        stats = sweep.sweep(self.csr, self.rewards, self.discount, values, policy_pairs, order, backward, True)
        return ResidualStats(*stats)

    def compute_q_values(self, values: Float64Array, out: Float64Array | None = None) -> Float64Array:
        """Return r + γ·P·V by pair. The halo of `values` must be up to date."""
        q_values = arrays.allocate_float64(self.transitions.n_pairs) if out is None else out
        self.transitions.compute_q_values(self.rewards, self.discount, values, q_values, self.threads)
        return q_values

    def compute_advantages(self, values: Float64Array) -> Float64Array:
        """Return Q − V by pair, computed in double-double arithmetic with exactly normalised rows."""
        out = arrays.allocate_float64(self.transitions.n_pairs)
        self.transitions.compute_advantages(
            self.rewards, self.reward_remainders, self.discount, self.append_halo(values), out, self.threads
        )
        return out

    def append_halo(self, values: Float64Array) -> Float64Array:
        """Return the values of this rank's states, followed by those of its halo. One process has no halo."""
        if not self.communicator.is_distributed:
            return values
        extended = arrays.allocate_float64(self.transitions.n_columns)
        extended[: len(values)] = values
        self.communicator.exchange_halo(extended)
        return extended

    def allreduce_stats(self, stats: RawResidualStats) -> ResidualStats:
        if not self.communicator.is_distributed:
            return ResidualStats(*stats)
        table = self.communicator.allgather_floats(*stats)
        minima, maxima = table.min(axis=0).tolist(), table.max(axis=0).tolist()
        return ResidualStats(minima[0], maxima[1], minima[2], maxima[3], int(table[:, 4].sum()))


def negate_if_minimizing(values: Float64Array, minimize: bool) -> Float64Array:
    """Convert values to or from those of the maximising operator. Subtracting from 0 avoids negative zeros."""
    if not minimize:
        return values
    return np.subtract(0.0, values, out=arrays.allocate_float64(values.size).reshape(values.shape))
