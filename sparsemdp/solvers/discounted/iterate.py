"""The iterate of a discounted problem."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from sparsemdp._kernels.vectors import add_scalar, compute_linear_combination
from sparsemdp.iteration.iterate import Iterate
from sparsemdp.linalg.solvers import LinearSolver, choose_linear_solver, create_linear_solver
from sparsemdp.operators.bellman import BellmanOperator, ResidualStats
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.discounted.safeguard import RoundingSafeguard

# Given the statistics of a backup, returns the span of TV − V that would meet the tolerance.
type TargetSpanFunction = Callable[[ResidualStats], float]


class DiscountedIterate(Iterate):
    linear_solver: LinearSolver
    is_resumed = False  # If true, `linear_solver` is that of the previous pass.
    _is_solver_exact = False
    _safeguard: RoundingSafeguard | None = None

    def __init__(
        self,
        operator: BellmanOperator,
        initial_values: Float64Array | None,
        control: Control,
        target_span_function: TargetSpanFunction,
    ) -> None:
        """Without `initial_values` the start is zero, and a method may replace it."""
        n_states, n_columns = operator.transitions.n_states, operator.transitions.n_columns
        self.operator, self.control, self._target_span_function = operator, control, target_span_function
        self.is_cold_start = initial_values is None
        self.is_swept = False  # `stats` then describes an in-place sweep, whose result is in `values`.
        self.values, self.backed_up, self.policy_pairs = arrays.allocate_arena(
            (n_columns, np.float64), (n_columns, np.float64), (n_states, np.int64)
        )
        if initial_values is None:
            add_scalar(self.values, operator.threads, 0)
            stats = operator.backup_zero_values(self.backed_up, self.policy_pairs)
            self.value_lower_bound = stats.min_value / (1 - operator.discount) if operator.discount < 1 else -np.inf
        else:
            self.values[:n_states] = initial_values
            stats = operator.backup(self.values, self.backed_up, self.policy_pairs)
        self.stats = ResidualStats(*stats[:4], n_switched=operator.n_global_states)

    def resume(self, previous: DiscountedIterate) -> None:
        """Continue the policy iteration of `previous`, if it ran any. Its operator differs only in the origin."""
        if previous._safeguard is not None:
            self.is_resumed = True
            self.linear_solver, self._is_solver_exact = previous.linear_solver, previous._is_solver_exact
            self._safeguard = previous._safeguard
            self._safeguard.shift_origin()

    @cached_property
    def value_lower_bound(self) -> float:
        return compute_value_range(self.operator)[0]

    def get_certified_values(self) -> Float64Array:
        """Return the values that `stats` describes."""
        return (self.values if self.is_swept else self.backed_up)[: len(self.policy_pairs)]

    def advance(self) -> None:
        self.values, self.backed_up = self.backed_up, self.values

    def sweep(self) -> None:
        self.stats, self.is_swept = self.operator.sweep_gauss_seidel(self.values, self.policy_pairs), True

    def select_linear_solver(self, name: str | None) -> None:
        if self.is_resumed:
            return
        name = name or choose_linear_solver(len(self.policy_pairs))
        self._is_solver_exact = name == "gth"
        self.linear_solver = create_linear_solver(name, self.operator.transitions, self.operator.discount, self.control)

    def evaluate_policy(self, rtol: float) -> None:
        if self._safeguard is None:
            self._safeguard = RoundingSafeguard(self.operator.discount)
        if self._safeguard.update(self.stats.span):
            self._safeguard.evaluate_policy(self, rtol)
        else:
            self.apply_newton_step(rtol)

    def request_sweep(self) -> bool:
        """Return whether the safeguard allows a sweep after this evaluation."""
        return self._safeguard is None or self._safeguard.request_sweep(self)

    def apply_newton_step(self, rtol: float) -> None:
        """Do `evaluate_policy` without the safeguard against cycling."""
        self.add_correction(self.linear_solver.solve(self.policy_pairs, self.extract_residual(), rtol))

    def backup_policy(self) -> None:
        """Replace TV by T^π V, for the policy now in `policy_pairs`."""
        self.operator.communicator.exchange_halo(self.values)
        q_values = self.operator.compute_q_values(self.values)
        q_values.take(self.policy_pairs, out=self.backed_up[: len(self.policy_pairs)], mode="clip")

    def extract_residual(self) -> Float64Array:
        """Overwrite TV with TV − V, and return it."""
        residual = self.backed_up[: len(self.policy_pairs)]
        compute_linear_combination(residual, self.operator.threads, 1, residual, -1, self.values)
        return residual

    def add_correction(self, correction: Float64Array) -> None:
        compute_linear_combination(self.values[: len(correction)], self.operator.threads, 1, self.values, 1, correction)

    def compute_target_span(self) -> float:
        return self._target_span_function(self.stats)

    def compute_final_rtol(self) -> float:
        if self._is_solver_exact:  # It ignores `rtol`, whose cost would be a tenth of a tiny solve.
            return 0.0
        return min(self.compute_target_span() / self.stats.max_abs_residual / 4, get_tuning().max_forcing_term)

    def compute_forcing_term(self, n_switched: int, previous_span: float) -> float:
        """Return the `rtol` of the next inexact policy evaluation (Eisenstat-Walker).

        It is loose while the policy is changing, and tightens as the switches become few or the span falls fast.
        """
        span, max_rtol = self.stats.span, get_tuning().max_forcing_term
        if not span:
            return max_rtol
        rtol = (n_switched / self.operator.n_global_states) ** 0.5 / 3
        if span < previous_span:
            rtol = min(rtol, 10 * (span / previous_span) ** 2)
        return float(min(max(self.compute_target_span() / span / 4, rtol), max_rtol))


def compute_value_range(operator: BellmanOperator) -> tuple[float, float]:
    """Return bounds on all optimal values, from the best reward of each state."""
    n_states = operator.transitions.n_states
    stats = operator.backup_zero_values(arrays.allocate_float64(n_states), arrays.allocate_int64(n_states))
    return stats.min_value / (1 - operator.discount), stats.max_value / (1 - operator.discount)
