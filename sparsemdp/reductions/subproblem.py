"""One SCC of a stochastic shortest path problem as a separate problem, with the work arrays for solving it."""

from dataclasses import dataclass, replace

import numpy as np

from sparsemdp.graph.components import TarjanWorkspace
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.reductions.shortest_path import ValueEstimates
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array


@dataclass(slots=True, eq=False, repr=False)
class SCCSubproblem:
    """Each zero-reward MEC is one state, self-loops are eliminated, and each exit transition has a boundary column."""

    csr: GroupedCSR
    tarjan_workspace: TarjanWorkspace
    # Per state.
    states: Int32Array  # Indices in the original problem.
    policy_pairs: Int64Array
    worst_case_pairs: Int64Array  # The policy that maximises the error bounds.
    improvement_tolerances: Float64Array  # Smaller improvements are ignored.
    # Per pair.
    pairs: Int64Array  # Indices in the original problem, or -1 for staying in a MEC.
    rewards: Float64Array
    reward_errors: Float64Array
    residual_bounds: Float64Array  # Upper bounds on the advantages; for the policy's pairs, on their absolute values.
    inflated_residuals: Float64Array  # The same plus a margin: rewards whose optimal values are error bounds.
    # Per column.
    values: Float64Array
    error_bounds: Float64Array

    @classmethod
    def allocate(cls, n_states: int, n_pairs: int, n_entries: int) -> SCCSubproblem:
        n_columns = n_states + n_entries
        state_indptr, indptr, indices, data, *vectors = arrays.allocate_arena(
            (n_states + 1, np.int64),
            (n_pairs + 1, np.int64),
            (n_entries, np.int32),
            (n_entries, np.float64),
            *((n_states, dtype) for dtype in (np.int32, np.int64, np.int64, np.float64)),
            *((n_pairs, dtype) for dtype in (np.int64, np.float64, np.float64, np.float64, np.float64)),
            *[(n_columns, np.float64)] * 2,
        )
        csr = GroupedCSR(state_indptr, None, indptr, indices, data, n_columns, n_entries)
        return cls(csr, TarjanWorkspace.allocate(n_states, n_columns), *vectors)

    def get_estimates(self) -> ValueEstimates:
        """Return views of the states' values, error bounds and policy, without the exits."""
        n_states = self.csr.n_states
        return ValueEstimates(self.values[:n_states], self.error_bounds[:n_states], self.policy_pairs)

    def store_estimates(self, estimates: ValueEstimates) -> None:
        for target, source in zip(self.get_estimates(), estimates, strict=True):
            target[:] = source

    def copy_estimates(self) -> SCCSubproblem:
        """Return the same problem with its own values, error bounds and policy."""
        return replace(
            self,
            values=self.values.copy(),
            error_bounds=self.error_bounds.copy(),
            policy_pairs=self.policy_pairs.copy(),
        )

    def view_prefix(self, n_states: int, n_pairs: int, n_entries: int, n_columns: int) -> SCCSubproblem:
        """Return a view of the part of each array that is in use."""
        indptr = self.csr.indptr[: n_pairs + 1]
        csr = GroupedCSR(
            self.csr.state_indptr[: n_states + 1],
            None,
            indptr,
            self.csr.indices[:n_entries],
            self.csr.data[:n_entries],
            n_columns,
            int(np.diff(indptr).max()),
        )
        return SCCSubproblem(
            csr,
            self.tarjan_workspace,
            self.states[:n_states],
            self.policy_pairs[:n_states],
            self.worst_case_pairs[:n_states],
            self.improvement_tolerances[:n_states],
            self.pairs[:n_pairs],
            self.rewards[:n_pairs],
            self.reward_errors[:n_pairs],
            self.residual_bounds[:n_pairs],
            self.inflated_residuals[:n_pairs],
            self.values[:n_columns],
            self.error_bounds[:n_columns],
        )
