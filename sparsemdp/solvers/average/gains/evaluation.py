"""The linear systems of average-reward policy iteration."""

import math
from dataclasses import replace

import numpy as np

from sparsemdp.graph.orders import StateOrder
from sparsemdp.graph.sampling import has_long_paths
from sparsemdp.linalg.adaptive import AdaptiveLinearSolver
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.average.gains.batch import ComponentBatch

_MAX_HITTING_TIME_RTOL = 0.2


class PolicyEvaluator:
    """Solves x + c = b + (1 − λ)·P·x for a constant c per component, and an x that is 0 in its reference state.

    Transitions into the reference states are redirected to a boundary column, which removes the eigenvalue λ of the
    constant vector. If y and t solve that system for b and for 1, then c = y/t in the reference state and x = y − c·t.
    The damping λ keeps the system nonsingular if the policy has other recurrent classes.
    """

    def __init__(self, batch: ComponentBatch, references: Int32Array, damping: float, control: Control) -> None:
        self._batch, self._control = batch, control
        self.references, self.damping = references, damping
        self.hitting_times = np.zeros(batch.operator.csr.n_states)  # t, updated only when c·t is not negligible.
        self.order: Int32Array | None = None
        self._csr = _redirect_to_boundary(batch.operator.csr, references)
        self._solver = AdaptiveLinearSolver(self._csr, 1 - damping, control)
        self._hitting_time_damping = damping

    @property
    def work(self) -> float:
        return self._solver.work

    @property
    def is_nearly_direct(self) -> bool:
        return self._solver.is_nearly_direct

    @property
    def horizon(self) -> float:
        """A greater entry of `hitting_times`, which are damped to at most 1/λ, may stand for infinity."""
        return 0.5 / self._hitting_time_damping

    def set_damping(self, damping: float) -> None:
        self.damping = damping
        self._solver.set_matrix(self._csr, 1 - self.damping)

    def set_references(self, references: Int32Array) -> None:
        self.references, self._csr = references, _redirect_to_boundary(self._batch.operator.csr, references)
        self.hitting_times.fill(0)
        self._solver.set_matrix(self._csr, 1 - self.damping)

    def set_order(self, states: Int32Array | None) -> None:
        """Assume that the matrices are nearly triangular in the order `states`, or by index if that is None."""
        self.order = states
        order = None if states is None else StateOrder.from_states(states, self._csr.n_columns)
        csr, budget_factor = self._batch.operator.csr, 1
        # BiCGSTAB converges only after crossing the graph. Unless that is planar, elimination is no alternative.
        if not has_long_paths(csr):
            budget_factor = max(round(csr.n_states ** (1 / 3) / get_tuning().lattice_width_per_budget_factor), 1)
        self._solver.use_order(order, budget_factor)

    def solve(self, policy_pairs: Int64Array, rhs: Float64Array, rtol: float) -> tuple[Float64Array, Float64Array]:
        """Return x and c."""
        totals = self._solver.solve(policy_pairs, rhs, rtol).copy()
        if not self.hitting_times.any():
            self._refine_hitting_times(policy_pairs, _MAX_HITTING_TIME_RTOL)
        cycle_totals, max_residual = totals[self.references], rtol * _compute_rms(rhs)
        max_constant = float(np.abs(cycle_totals / self.hitting_times[self.references]).max())
        if max_constant * self.hitting_times.max() > max_residual:
            self._refine_hitting_times(policy_pairs, max(max_residual / max_constant, rtol))
        constants = cycle_totals / self.hitting_times[self.references]
        totals -= self._batch.broadcast_to_states(constants) * self.hitting_times
        return totals, constants

    def _refine_hitting_times(self, policy_pairs: Int64Array, max_residual: float) -> None:
        csr, times = self._csr, self.hitting_times
        residual, norm = np.ones(len(times)), 1.0
        if times.any():
            operator = BellmanOperator(csr, np.ones(csr.n_pairs), 1 - self.damping, self._control.threads)
            residual = operator.compute_q_values(np.append(times, 0.0))[policy_pairs] - times
            if (norm := _compute_rms(residual)) <= max_residual:
                return
        if not norm <= 1:  # t = 0 is a better start.
            times.fill(0)
            residual.fill(norm := 1.0)
        times += self._solver.solve(policy_pairs, residual, min(max_residual / norm, _MAX_HITTING_TIME_RTOL))
        np.clip(times, 1, 1 / self.damping, out=times)
        self._hitting_time_damping = self.damping


def _redirect_to_boundary(csr: GroupedCSR, states: Int32Array) -> GroupedCSR:
    column_map = np.arange(csr.n_states, dtype=np.int32)
    column_map[states] = csr.n_states
    return replace(csr, indices=column_map[csr.indices], n_columns=csr.n_states + 1)


def _compute_rms(vector: Float64Array) -> float:
    return math.sqrt(np.einsum("i,i", vector, vector) / len(vector))  # Unlike np.dot, this starts no BLAS threads.
