"""The stochastic shortest path (SSP) problem, to which graph analysis reduces every undiscounted criterion."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparsemdp.graph import Components, Graph
from sparsemdp.graph.components import sort_strong_components
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.model.policies import Policy
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array, Mask


class ZeroRewardMECs(NamedTuple):
    """Maximal end components of zero-reward pairs. Each acts as one state with all other pairs of its members."""

    components: Components
    internal_pairs: Mask
    stay_values: Float64Array | None = None  # The value of staying in each forever. None if a policy must leave.

    def list_representatives(self) -> Int32Array:
        """Return the first state of each MEC."""
        return self.components.order[self.components.indptr[:-1]]

    def link_members(self) -> Int32Array:
        """Return the successor of each member in a circular list of its MEC."""
        members = self.components.order
        next_members = np.empty_like(self.components.label)
        next_members[members[:-1]] = members[1:]
        next_members[members[self.components.indptr[1:] - 1]] = self.list_representatives()
        return next_members

    def complete_policy(self, graph: Graph, policy_pairs: Int64Array) -> None:
        """Replace each pair -1 by an internal pair, which leads towards the member that exits, if there is one."""
        members = self.components.order
        is_unassigned = policy_pairs < 0
        graph.select_first_pairs(self.internal_pairs, is_unassigned, policy_pairs)
        is_exit = np.zeros(graph.csr.n_columns, np.bool_)
        is_exit[members] = ~is_unassigned[members]
        if is_exit.any():
            graph.build_attractor_policy(graph.find_backward_reachable(is_exit, self.internal_pairs), policy_pairs)


def find_zero_reward_mecs(graph: Graph, zero_reward_pairs: Mask, *, can_stay: bool = False) -> ZeroRewardMECs | None:
    components, internal_pairs = graph.find_end_components(zero_reward_pairs)
    if not components.count:
        return None
    return ZeroRewardMECs(components, internal_pairs, np.zeros(components.count) if can_stay else None)


class ValueEstimates(NamedTuple):
    """The optimal values, and those of `policy_pairs`, lie within `error_bounds` of `values`."""

    values: Float64Array
    error_bounds: Float64Array
    policy_pairs: Int64Array

    @classmethod
    def create_zeros(cls, csr: GroupedCSR) -> ValueEstimates:
        """Return exact zeros, with the first pair of each state."""
        dtypes = np.float64, np.float64, np.int64
        estimates = cls(*arrays.allocate_arena(*((csr.n_states, dtype) for dtype in dtypes)))
        estimates.values.fill(0)
        estimates.error_bounds.fill(0)
        estimates.policy_pairs[:] = csr.state_indptr[:-1]
        return estimates


class TopologicalOrder(NamedTuple):
    """The unresolved states, grouped by SCC. Each SCC follows its successors."""

    states: Int32Array
    scc_indptr: Int32Array


@dataclass(slots=True, eq=False, repr=False)
class SSPProblem:
    """Maximise the total reward until a fixed state is entered, plus that state's value, over the proper policies.

    Staying in a MEC that has a stay value also counts as termination. Every unresolved state must have a proper policy,
    and no enabled pair that cannot leave its state or MEC may have a positive reward. There are no boundary columns.
    """

    graph: Graph
    rewards: Float64Array | None  # None for zeros.
    is_unresolved: Mask  # The other states are fixed.
    enabled_pairs: Mask | None  # Read only in unresolved states. It includes the internal pairs of the MECs.
    estimates: ValueEstimates  # Final in the fixed states. The solver writes the others.
    zero_reward_mecs: ZeroRewardMECs | None = None
    reward_errors: Float64Array | None = None
    topological_order: TopologicalOrder | None = None  # If already known.
    reward_remainders: Float64Array | None = None  # As in `BellmanOperator`.

    @property
    def csr(self) -> GroupedCSR:
        return self.graph.csr

    def find_topological_order(self) -> TopologicalOrder:
        if self.topological_order is not None:
            return self.topological_order
        return TopologicalOrder(*sort_strong_components(self.csr, self.enabled_pairs, self.is_unresolved))

    def set_initial_estimates(
        self, values: Float64Array | None, policy: Policy | None, operator: BellmanOperator
    ) -> None:
        """Copy the values and policy to the unresolved states. Without a policy, use the greedy one of the values."""
        estimates, mecs = self.estimates, self.zero_reward_mecs
        if values is not None:
            if mecs is not None:  # The members of a MEC must have equal values.
                values = values.copy()
                values[mecs.components.order] = np.repeat(values[mecs.list_representatives()], mecs.components.sizes)
            np.copyto(estimates.values, values, where=self.is_unresolved)
        if policy is not None:
            pairs = policy.pairs if policy.state_indptr is None else policy.pairs[policy.state_indptr[:-1]]
            np.copyto(estimates.policy_pairs, pairs, where=self.is_unresolved)
        elif values is not None:
            greedy_pairs = estimates.policy_pairs.copy()
            operator.backup(estimates.values, arrays.allocate_float64(len(greedy_pairs)), greedy_pairs)
            np.copyto(estimates.policy_pairs, greedy_pairs, where=self.is_unresolved)

    def create_index_maps(self) -> tuple[Int32Array, Int32Array | None]:
        """Return the arrays for extracting SCCs: a local index of -1 per state, and the member lists of the MECs."""
        local_indices = arrays.allocate_int32(self.csr.n_columns)
        local_indices.fill(-1)
        return local_indices, None if self.zero_reward_mecs is None else self.zero_reward_mecs.link_members()
