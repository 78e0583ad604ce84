"""Iterate on an SCC that is too expensive to eliminate, or with a named method. The result is certified elsewhere."""

import logging
import math
from collections.abc import Callable, Iterator

import numpy as np

from sparsemdp.graph import Graph
from sparsemdp.iteration.iterate import Iterate, Method
from sparsemdp.iteration.methods import NAMED_METHODS
from sparsemdp.linalg.solvers import LINEAR_SOLVERS, LinearSolver, choose_linear_solver
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.operators.bellman import BellmanOperator, ResidualStats
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.floats import EPS, TINY
from sparsemdp.runtime.stagnation import StagnationMonitor
from sparsemdp.runtime.tuning import get_tuning

logger = logging.getLogger(__name__)


def make_policy_proper(csr: GroupedCSR, policy_pairs: Int64Array) -> bool:
    """Direct each state that cannot reach the boundary towards those that can. Return whether there was none."""
    can_exit = _mark_boundary_columns(csr)
    if policy_pairs.min() >= 0:
        can_exit = Graph(csr.select_rows(policy_pairs)).find_backward_reachable(can_exit).mask
    if can_exit.all():
        return True
    graph = Graph(csr)
    graph.build_attractor_policy(graph.find_backward_reachable(can_exit), policy_pairs)
    return False


def approach_best_exits(csr: GroupedCSR, values: Float64Array, policy_pairs: Int64Array) -> None:
    """Follow shortest paths to the exits of maximal value. Tied actions then keep the hitting time short."""
    is_best_exit = _mark_boundary_columns(csr) & (values == values[csr.n_states :].max())
    graph = Graph(csr)
    graph.build_attractor_policy(graph.find_backward_reachable(is_best_exit), policy_pairs)


def _mark_boundary_columns(csr: GroupedCSR) -> Mask:
    return np.arange(csr.n_columns) >= csr.n_states


class DampedSolver:
    """Solves slightly discounted systems, since a greedy policy may be improper or nearly so."""

    def __init__(self, csr: GroupedCSR, control: Control) -> None:
        self.name = "iterative"
        self.hitting_time = 1.0  # Estimated by how much the last solve amplified its right-hand side.
        self.max_hitting_time = 1.0
        self.work = 0.0
        self._csr = csr
        self._control = control
        self._discount_complement = get_tuning().initial_scc_discount_complement
        self._solver: LinearSolver | None = None

    def solve(self, policy_pairs: Int64Array, rhs: Float64Array, rtol: float) -> Float64Array:
        rhs_norm = max(rhs.max(), -rhs.min())
        if not rhs_norm:
            return rhs
        if self._solver is None:
            self._solver = LINEAR_SOLVERS[self.name](self._csr, 1 - self._discount_complement, self._control)
        previous_work = self._solver.work
        solution = self._solver.solve(policy_pairs, rhs, rtol)
        self.work += self._solver.work - previous_work
        self._update_hitting_time(max(solution.max(), -solution.min()) / rhs_norm)
        return solution

    def _update_hitting_time(self, hitting_time: float) -> None:
        """Raise the discount if it has damped two consecutive corrections."""
        tuning = get_tuning()
        bias = min(hitting_time, self.hitting_time) * self._discount_complement
        if bias > tuning.max_scc_discount_bias and self._discount_complement > tuning.min_scc_discount_complement:
            self._discount_complement /= 256
            self._solver = None
            logger.debug("Evaluation discount 1 - %.3g: hitting time %.3g", self._discount_complement, hitting_time)
        self.hitting_time = hitting_time
        self.max_hitting_time = max(self.max_hitting_time, hitting_time)


class SCCIterate(Iterate):
    """The iterate of one SCC. It modifies `values`, which end with the fixed exit values, and `policy_pairs` in place.

    Unlike other iterates, it leaves the first backup to its method.
    """

    target_residuals: Float64Array  # Per state, as of the last backup.

    def __init__(
        self,
        operator: BellmanOperator,
        values: Float64Array,
        policy_pairs: Int64Array,
        compute_target_residuals: Callable[[SCCIterate], Float64Array],
        solver: DampedSolver,
        control: Control,
    ) -> None:
        self.operator = operator
        self.rewards = operator.rewards  # Without the penalties.
        self.solver = solver
        self.values = values
        self.policy_pairs = policy_pairs
        self.control = control
        self.n_states = n_states = operator.transitions.n_states
        self.backed_up = arrays.allocate_float64(n_states)
        self.residual = arrays.allocate_float64(n_states)
        self.stats = ResidualStats(-math.inf, math.inf, 0.0, 0.0, n_states)
        self.max_residual_ratio = math.inf  # Of a residual to its target.
        self.monitor = StagnationMonitor(0.5)
        self._compute_target_residuals = compute_target_residuals
        self._scratch = arrays.allocate_float64(n_states)
        # An inexact evaluation can overshoot far, but without rewards every value is a mean of the exit values.
        exit_values = values[n_states:]
        has_rewards = operator.rewards.any()
        self._value_range = (-math.inf, math.inf) if has_rewards else (exit_values.min(), exit_values.max())

    @property
    def is_converged(self) -> bool:
        return self.max_residual_ratio <= 1

    def run_method(
        self, method: Method[SCCIterate], max_stalled_iterations: int, should_continue: Callable[[], bool]
    ) -> bool:
        """Iterate until convergence, stagnation or overflow, or until `should_continue` is false.

        Return whether the residuals have met their targets.
        """
        self.monitor = monitor = StagnationMonitor(0.5)
        with np.errstate(all="ignore"):
            for _ in method(self):
                if self.is_converged or not should_continue() or not math.isfinite(self.stats.max_abs_residual):
                    break
                # Progress may be slow while the policy changes, but it ends once the residual is rounding error.
                weight = max_stalled_iterations // 16 if self._is_rounding_limited() else 1
                if monitor.update(self.stats.max_abs_residual, weight):
                    monitor.stalled_iteration_count = weight  # The limit includes the iteration that made progress.
                if monitor.stalled_iteration_count > max_stalled_iterations:
                    break
        return self.is_converged

    def backup(self) -> None:
        super().backup()
        np.subtract(self.backed_up, self.values[: self.n_states], out=self.residual)
        self.target_residuals = targets = self._compute_target_residuals(self)
        np.maximum(targets, self._bound_rounding_errors(), out=targets)
        ratios = np.abs(self.residual, out=self._scratch)
        ratios /= targets  # May overflow for a finite residual, since the target of a zero value is subnormal.
        self.max_residual_ratio = float(ratios.max())

    def check_convergence(self) -> bool:
        """Return whether the values have converged, and only then make the policy greedy."""
        initial_policy = self.policy_pairs.copy()
        self.penalize_switches()
        self.backup()
        if not self.is_converged:
            self.policy_pairs[:] = initial_policy
            self.stats = self.stats._replace(n_switched=self.n_states)
        return self.is_converged

    def penalize_switches(self) -> None:
        """Keep the policy's pairs unless another is clearly better. A choice among ties by noise may never exit."""
        csr = self.operator.csr
        if csr.n_pairs > self.n_states:
            penalties = self._compute_target_residuals(self) + self._bound_rounding_errors()
            rewards = self.rewards - np.repeat(penalties / 2, np.diff(csr.state_indptr))
            rewards[self.policy_pairs] = self.rewards[self.policy_pairs]
            self.operator = self.operator.with_rewards(rewards)

    def advance(self) -> None:
        self.values[: self.n_states] = self.backed_up

    def sweep(self) -> None:
        self.sweep_by_index()
        self.backup()

    def sweep_by_index(self, *, is_backward: bool = False) -> None:
        self.operator.sweep_eliminating_self_loops(self.values, self.policy_pairs, None, is_backward)

    def select_linear_solver(self, name: str | None) -> None:
        self.solver.name = name or choose_linear_solver(self.n_states)

    def evaluate_policy(self, rtol: float) -> None:
        if self._is_rounding_limited():  # The rounding errors of large values would hide the residuals of small ones.
            self.residual[np.abs(self.residual) <= self._bound_rounding_errors()] = 0
        state_values = self.values[: self.n_states]
        state_values += self.solver.solve(self.policy_pairs, self.residual, rtol)
        state_values.clip(*self._value_range, out=state_values)

    def compute_final_rtol(self) -> float:
        return min(0.25 / self.max_residual_ratio, 1e-3)

    def compute_target_span(self) -> float:
        return -1.0

    def _is_rounding_limited(self) -> bool:
        return self.stats.max_abs_residual <= 64 * EPS * self.stats.max_abs_value

    def _bound_rounding_errors(self) -> Float64Array:
        """Return the rounding error of each state's backup, in the scratch buffer."""
        errors = np.abs(self.values[: self.n_states], out=self._scratch)
        errors += TINY
        errors *= (self.operator.transitions.max_row_nnz + 4) * EPS
        return errors


def run_inexact_policy_iteration(iterate: SCCIterate) -> Iterator[None]:
    """Gauss-Seidel sweeps propagate improvements far, and Krylov evaluations remove the slowly decaying error."""
    tuning = get_tuning()
    while True:
        if iterate.stats.n_switched:
            for is_backward in (False, True):
                iterate.penalize_switches()
                iterate.sweep_by_index(is_backward=is_backward)
        iterate.penalize_switches()
        iterate.backup()
        yield
        iterate.evaluate_policy(_compute_forcing_term(iterate, tuning.max_scc_forcing_term))


def _compute_forcing_term(iterate: SCCIterate, max_rtol: float) -> float:
    """Evaluate no more accurately than the targets need, or than the changing policy justifies."""
    switch_fraction = iterate.stats.n_switched / iterate.n_states
    rtol: float = min(max(0.25 / iterate.max_residual_ratio, switch_fraction**0.5 / 3), max_rtol)
    # A slowly decaying error has a small residual, so a loose tolerance would leave all of it.
    rtol = min(rtol, get_tuning().scc_forcing_term_hitting_time / iterate.solver.max_hitting_time)
    return rtol * 0.1 ** (iterate.monitor.stalled_iteration_count // 4)  # Only inexact evaluations can cycle.


def run_named_method(iterate: SCCIterate, name: str) -> Iterator[None]:
    iterate.backup()
    if not iterate.is_converged:
        yield from NAMED_METHODS[name](iterate)


def compute_max_stalled_iterations(method_name: str, n_states: int) -> int:
    """Return the iterations that a named method may take to halve its residual."""
    tuning = get_tuning()
    iterations_per_state = {
        "value_iteration": tuning.stalled_backups_per_state,
        "gauss_seidel": tuning.stalled_backups_per_state,
        "modified_policy_iteration": tuning.stalled_modified_iterations_per_state,
    }
    return tuning.max_stalled_scc_iterations + iterations_per_state.get(method_name, 0) * (n_states + 256)
