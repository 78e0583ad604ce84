"""The Bellman residual of a bias that is stored as an origin plus a correction, with its rounding error."""

from typing import NamedTuple

import numpy as np

from sparsemdp.bounds.average import bound_correction_error, bound_origin_error, bound_remainder_error
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.solvers.average.gains.batch import ComponentBatch


class BiasResidual(NamedTuple):
    """Per state of a batch: h, max(r + P·h) − h and the greedy pair. Per component: the residual's rounding error."""

    bias: Float64Array
    residual: Float64Array
    policy_pairs: Int64Array
    error: Float64Array


class SplitBias:
    """h = `origin` + `correction`. `operator` has the advantages over `origin` as rewards, which changes no gain."""

    def __init__(self, batch: ComponentBatch, initial_bias: Float64Array) -> None:
        n_states = len(initial_bias)
        self._batch, self.operator = batch, batch.operator
        self.origin, self.correction = np.zeros(n_states), initial_bias.copy()
        self.policy_pairs = np.zeros(n_states, np.int64)
        self.switch_count = n_states  # In the last backup.
        self._origin_error = np.full(len(batch.labels), bound_remainder_error(batch.operator))

    def shift_origin(self) -> None:
        """Move the correction into the origin, whose rounding error is that of double-double arithmetic."""
        batch, operator = self._batch, self._batch.operator
        self.origin += self.correction
        self.origin -= batch.broadcast_to_states(batch.reduce_max(self.origin))
        self.correction.fill(0)
        self.operator = operator.with_rewards(operator.compute_advantages(self.origin))
        self._origin_error = bound_origin_error(operator.csr.max_row_nnz, batch.reduce_max_abs(self.origin))
        self._origin_error += bound_remainder_error(operator)

    def bound_correction_error(self) -> Float64Array:
        return bound_correction_error(self.operator.csr.max_row_nnz, self._batch.reduce_max_abs(self.correction))

    def compute_residual(self) -> BiasResidual:
        """Update `policy_pairs`, which the result shares."""
        residual = arrays.allocate_float64(len(self.origin))
        self.switch_count = self.operator.backup(self.correction, residual, self.policy_pairs).n_switched
        residual -= self.correction
        error = self._origin_error + self.bound_correction_error()
        return BiasResidual(self.origin + self.correction, residual, self.policy_pairs, error)
