"""One rank's part of a solution."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsemdp.bounds.discounted import find_possibly_optimal_pairs
from sparsemdp.distributed.partition import LocalPartition
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.model.labels import Labels
from sparsemdp.operators.bellman import BellmanOperator, negate_if_minimizing
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array, Mask
from sparsemdp.solution import Solution, SolutionBase, format_preview
from sparsemdp.solvers.horizon.solution import HorizonSolution

_GAP_ERROR_MESSAGE = "gap=True requires the values of other ranks, which this solution does not store."


class Slice(NamedTuple):
    """A read-only view of one rank's part of a model. It is not an `MDP`, because it cannot be solved alone."""

    n_states: int
    rewards: Float64Array
    actions: Int32Array
    csr: GroupedCSR
    labels: Labels  # Each state's global index.
    action_labels: None = None

    @classmethod
    def from_partition(cls, partition: LocalPartition) -> Slice:
        mdp = partition.mdp
        if partition.owned:
            return cls(mdp.n_states, mdp.rewards, mdp.actions, mdp.csr, mdp.labels)
        return cls(0, mdp.rewards[:0], mdp.actions[:0], mdp.csr, Labels(np.empty(0, np.int32)))

    def state_number(self, state: Hashable) -> int:
        """Return the local index of the state with this global index."""
        return self.labels.find_state(state, self.n_states)

    @property
    def states(self) -> Int32Array:
        """The state of each pair, numbered as in the whole model."""
        assert self.labels.states is not None
        return np.asarray(self.labels.states[self.csr.list_pair_states()[: len(self.actions)]])


@dataclass(frozen=True, eq=False, repr=False)
class RankSolution(Solution):
    """A `Solution` for one rank's states, with the bound, iterations and history of the whole model.

    `value`, `action` and `to_frame` number the states as the whole model does. `q` and `optimal_actions` have an entry
    for each of this rank's pairs, which `mdp.states` and `mdp.actions` list. Nothing here communicates.

    Attributes
    ----------
    owned
        The range of states that `values` and `policy` are for.
    bytes_received
        The size of the halo values that this rank received during the solve.
    """

    mdp: Slice  # type: ignore[assignment]
    owned: range = field(kw_only=True)
    bytes_received: int = field(kw_only=True)
    boundary_values: Float64Array = field(kw_only=True)

    @cached_property
    def q(self) -> Float64Array:
        if not self.owned:
            return np.empty(0)
        values = np.concatenate([self.values, self.boundary_values])
        return BellmanOperator(self.mdp.csr, self.mdp.rewards, self.discount).compute_q_values(values)

    @cached_property
    def optimal_actions(self) -> Mask:
        if not self.owned:
            return np.empty(0, np.bool_)
        magnitude = float(max(np.abs(self.values).max(), np.abs(self.boundary_values).max(initial=0)))
        return find_possibly_optimal_pairs(
            self.mdp.csr, negate_if_minimizing(self.q, self.minimize), self.error_bound, magnitude
        )


@dataclass(frozen=True, eq=False, repr=False)
class RankHorizonSolution(HorizonSolution):
    """A `HorizonSolution` with a column for each of one rank's states, and the bound of the whole model.

    `owned`, `bytes_received` and the numbering of states are as in `RankSolution`. Nothing here communicates.
    """

    mdp: Slice  # type: ignore[assignment]
    owned: range = field(kw_only=True)
    bytes_received: int = field(kw_only=True)

    @cached_property
    def _interval_bounds(self) -> None:
        """Interval arithmetic would have to communicate."""

    def _compute_margins(self) -> Float64Array:
        return self._accuracy.compute_margins(self.values, min_abs_product=0.0)  # Another rank's may underflow.

    def _compute_action_gaps(self, states: Int64Array, actions: NDArray[Any], steps: Int64Array | None) -> Float64Array:
        raise ValueError(_GAP_ERROR_MESSAGE)


@dataclass(frozen=True, eq=False, repr=False)
class RankAverageSolution(SolutionBase):
    """The gain and a policy for one rank's states, with the bound, iterations and history of the whole model.

    `owned`, `bytes_received` and the numbering of states are as in `RankSolution`. Nothing here communicates.

    Attributes
    ----------
    gain
        The long-run reward per step: the same number for each state.
    relative_values
        The vector for which `policy` is greedy, with 0 in state 0 of the model. It has no error bound.
    error_bound
        In every state, both the optimal gain and the exact gain of `policy` lie within this distance of `gain`.
    """

    gain: Float64Array
    relative_values: Float64Array
    policy: Int64Array
    error_bound: float
    iterations: int
    history: Float64Array
    mdp: Slice  # type: ignore[assignment]
    minimize: bool
    owned: range
    bytes_received: int
    method: str = "auto"

    COLUMNS: ClassVar[Mapping[str, str]] = {"gain": "gain", "relative_value": "relative_values"}

    def _compute_action_gaps(self, states: Int64Array, actions: NDArray[Any], steps: Int64Array | None) -> Float64Array:
        raise ValueError(_GAP_ERROR_MESSAGE)

    def __repr__(self) -> str:
        return (
            f"RankAverageSolution(iterations={self.iterations}, error_bound={self.error_bound:.2g},\n"
            f"  gain={format_preview(self.gain)},\n"
            f"  policy={format_preview(self.policy)})"
        )
