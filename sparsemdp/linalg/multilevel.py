"""Aggregation-based multilevel preconditioning, for slowly diffusing chains, on which DILU is only a smoother."""

import logging
from typing import NamedTuple

import numpy as np

from sparsemdp._kernels.aggregation import (
    aggregate_clusters,
    aggregate_states,
    compute_restriction_weights,
    list_members,
    restrict_vector,
)
from sparsemdp._kernels.elimination import GTHFactorization
from sparsemdp._kernels.ilu import BlockDILU
from sparsemdp._kernels.vectors import compute_linear_combination, gather_scaled
from sparsemdp.linalg.chain import PolicyChain
from sparsemdp.linalg.elimination import factor_gth
from sparsemdp.linalg.ilu import DILUSystem, create_block_dilu
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.tuning import get_tuning

logger = logging.getLogger(__name__)

_CYCLE_WORK_PER_ENTRY = 3.0  # On one level, excluding the coarser ones.
_MIN_ELIMINATION_WORK_PER_STATE = 64


class MultilevelSystem:
    """The system right-preconditioned by one cycle. Across ranks this is block Jacobi, with a hierarchy per rank.

    The finest level smooths with the current factorization of `matrix`, whose policy may be newer than `chain`.
    """

    def __init__(self, chain: PolicyChain, matrix: DILUSystem, control: Control) -> None:
        self._matrix = matrix
        self._threads = control.threads
        self._finest_level = _Level(chain.apply_column_map(control.threads), matrix.dilu, control)
        self.cost = 1 + self._finest_level.cycle_work / matrix.dilu.n_entries  # Of one `matvec`, in products with A.

    def precondition_rhs(self, rhs: Float64Array, out: Float64Array) -> None:
        compute_linear_combination(out, self._threads, 1, rhs)

    def matvec(self, vector: Float64Array, direction: Float64Array, out: Float64Array) -> None:
        direction[len(vector) :] = 0  # The finest level's residual reads the halo entries behind the slice.
        self._finest_level.apply_cycle(vector, direction[: len(vector)], is_zero_start=True)
        self._matrix.exchange_halo(direction)
        self._matrix.dilu.matvec(direction, out)


class _Restriction(NamedTuple):
    """An aggregates × states matrix in CSR format."""

    aggregate_indptr: Int64Array
    members: Int32Array
    weights: Float64Array


class _Level:
    """One level of the hierarchy. Prolongation is piecewise constant, and restriction is a weighted mean."""

    def __init__(self, chain: PolicyChain, dilu: BlockDILU, control: Control) -> None:
        tuning = get_tuning()
        self._dilu = dilu
        self._threads = control.threads
        n_states = dilu.n_states
        self._state_aggregates, n_aggregates = _form_aggregates(chain)
        coarse_chain, self._restriction = _build_coarse_chain(chain, self._state_aggregates, n_aggregates)
        logger.debug("Aggregated %d states into %d", n_states, n_aggregates)
        self._residual, self._coarse_rhs, self._coarse_x = arrays.allocate_arena(
            (n_states, np.float64), (n_aggregates, np.float64), (n_aggregates, np.float64)
        )
        self._coarse_factorization: GTHFactorization | None = None
        self._coarse_level: _Level | None = None
        self._coarse_cycle_count = 1
        self.cycle_work = _CYCLE_WORK_PER_ENTRY * dilu.n_entries

        coarse_csr, coarse_pairs = coarse_chain.csr, coarse_chain.policy_pairs
        is_coarsening_effective = n_aggregates <= tuning.max_coarsening_ratio * n_states
        if n_aggregates <= tuning.max_coarsest_level_states or not is_coarsening_effective:
            max_work = tuning.max_coarsest_level_work + _MIN_ELIMINATION_WORK_PER_STATE * n_aggregates
            self._coarse_factorization = factor_gth(coarse_csr, coarse_pairs, chain.discount, control, max_work)
        if self._coarse_factorization is None and is_coarsening_effective:
            coarse_dilu = create_block_dilu(coarse_csr, control.threads)
            coarse_dilu.factor(coarse_csr, coarse_pairs, chain.discount)
            self._coarse_level = _Level(coarse_chain, coarse_dilu, control)
            if coarse_dilu.n_entries < tuning.max_w_cycle_entry_ratio * dilu.n_entries:
                self._coarse_cycle_count = 2
            self.cycle_work += self._coarse_cycle_count * self._coarse_level.cycle_work

    def apply_cycle(self, rhs: Float64Array, x: Float64Array, *, is_zero_start: bool) -> None:
        """Apply the coarse correction and one post-smoothing step to `x`. With `is_zero_start`, `x` is not read."""
        if not is_zero_start:
            self._dilu.compute_residual(rhs, x, self._residual)
        restrict_vector(*self._restriction, rhs if is_zero_start else self._residual, self._coarse_rhs, self._threads)
        if self._coarse_factorization is not None:
            self._coarse_factorization.solve(self._coarse_rhs, self._coarse_x)
        elif self._coarse_level is not None:
            for cycle in range(self._coarse_cycle_count):
                self._coarse_level.apply_cycle(self._coarse_rhs, self._coarse_x, is_zero_start=cycle == 0)
        else:
            self._coarse_x.fill(0)
        gather_scaled(x, self._threads, 1, self._coarse_x, self._state_aggregates, None if is_zero_start else x)
        self._dilu.compute_residual(rhs, x, self._residual)
        self._dilu.apply_smoother(self._residual, x)


def _form_aggregates(chain: PolicyChain) -> tuple[Int32Array, int]:
    """Return the aggregate of each state, and their number.

    In rapidly mixing clusters, small aggregates would hardly reduce the number of entries, and whole ones suffice.
    """
    tuning, n_states = get_tuning(), len(chain.policy_pairs)
    state_aggregates = arrays.allocate_int32(n_states)
    arguments = chain.csr, chain.policy_pairs, tuning.aggregation_strength_threshold, state_aggregates
    n_clusters = aggregate_clusters(*arguments, arrays.allocate_int32(n_states))
    if n_clusters is not None and n_clusters * tuning.min_mean_cluster_states <= n_states:
        return state_aggregates, n_clusters
    return state_aggregates, aggregate_states(*arguments)


def _build_coarse_chain(
    chain: PolicyChain, state_aggregates: Int32Array, n_aggregates: int
) -> tuple[PolicyChain, _Restriction]:
    """Return the chain on the aggregates, with a single boundary column, and the restriction matrix."""
    n_states = len(state_aggregates)
    aggregate_indptr, members, weights, column_map = arrays.allocate_arena(
        (n_aggregates + 1, np.int64), (n_states, np.int32), (n_states, np.float64), (chain.csr.n_columns, np.int32)
    )
    list_members(state_aggregates, aggregate_indptr, members)
    if chain.state_weights is None:
        aggregate_weights = None
        compute_restriction_weights(chain.csr, chain.policy_pairs, chain.discount, aggregate_indptr, members, weights)
    else:
        aggregate_weights = np.bincount(state_aggregates, chain.state_weights).astype(np.float64)
        np.take(chain.state_weights / aggregate_weights[state_aggregates], members, out=weights)
    column_map[:n_states] = state_aggregates
    column_map[n_states:] = n_aggregates
    csr = chain.csr.combine_rows(
        chain.policy_pairs[members], aggregate_indptr, weights, column_of=column_map, n_columns=n_aggregates + 1
    )
    coarse_chain = PolicyChain(csr, csr.state_indptr[:-1], chain.discount, state_weights=aggregate_weights)
    return coarse_chain, _Restriction(aggregate_indptr, members, weights)
