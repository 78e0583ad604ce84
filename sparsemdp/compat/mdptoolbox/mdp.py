"""pymdptoolbox's solver classes. `MDP` describes the arguments and attributes that they share.

Examples
--------
>>> from sparsemdp.compat.mdptoolbox import example
>>> solver = ValueIteration(*example.forest(), 0.96)
>>> solver.run()
>>> [round(value, 2) for value in solver.V], solver.policy, solver.iter
([74.65, 78.11, 82.11], (0, 0, 0), 4)
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sparsemdp.compat.fixed_iterations import solve_finite_horizon
from sparsemdp.compat.mdptoolbox.base import MDP, check_argument
from sparsemdp.compat.mdptoolbox.conversion import check_no_termination
from sparsemdp.compat.mdptoolbox.learning import QLearning
from sparsemdp.compat.solving import Default, optimize_average, optimize_discounted
from sparsemdp.compat.termination import pad_vector
from sparsemdp.errors import ConvergenceError, ModelError
from sparsemdp.model import mdp
from sparsemdp.operators.one_step import policy_matrices
lazy from sparsemdp import solve_average

__all__ = [
    "MDP",
    "FiniteHorizon",
    "PolicyIteration",
    "PolicyIterationModified",
    "QLearning",
    "RelativeValueIteration",
    "ValueIteration",
    "ValueIterationGS",
]

_DEFAULT_MAX_ITER = Default(1000)
_DEFAULT_MAX_SWEEPS = Default(10)


class FiniteHorizon(MDP):
    """Backward induction over `N` stages, with terminal values `h`. `V` is (S, N + 1) and `policy` is (S, N)."""

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float,
        N: int,
        h: ArrayLike | None = None,
        skip_check: bool = False,
    ) -> None:
        self.N = int(N)
        check_argument(self.N > 0, f"N must be at least 1, not {N}.")
        super().__init__(transitions, reward, discount, None, None, skip_check)
        del self.iter
        self.V, self.policy = np.zeros((self.N + 1, self.S)).T, np.zeros((self.N, self.S), np.int64).T
        if h is not None:
            self.V[:, self.N] = h

    def run(self) -> None:
        self._startRun()
        values, policy = solve_finite_horizon(
            self._model, self.discount, pad_vector(self.V[:, -1], self._model), self.N
        )
        self.V, self.policy = values[:, : self.S].T, policy[:, : self.S].T
        if self.verbose:
            for stage in reversed(range(self.N)):
                print(f"stage: {stage}, policy: {self.policy[:, stage].tolist()}")
        self._stop_timer()


class _DiscountedSolver(MDP):
    """The base class of the solvers for the discounted criterion, which at discount 1 is the total reward."""

    def _run_method(self, method: str, **options: Any) -> None:
        self._startRun()
        initial_values = np.asarray(self.V, np.float64)
        initial = initial_values if np.isfinite(initial_values).all() else None
        result = optimize_discounted(
            self._model, self.discount, method, initial=initial, verbose=self.verbose, **options
        )
        self.V, self.policy, self.iter = result.values, result.policy, result.iterations
        is_infinite = np.isinf(result.values) if self.discount == 1 and result.is_converged else np.False_
        if is_infinite.any():  # Among policies of infinite total reward, pymdptoolbox converges to a gain-optimal one.
            if not self._skip_check:
                check_no_termination(self.P)
            self.policy = np.where(is_infinite, solve_average(self._model).policy, result.policy)
        self._endRun()

    def _set_threshold(self) -> None:
        self.thresh = self.epsilon * (1 - self.discount) / self.discount if self.discount < 1 else self.epsilon


class PolicyIteration(_DiscountedSolver):
    """Find the optimal values and policy, starting from the optional `policy0`. `eval_type` has no effect."""

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float,
        policy0: ArrayLike | None = None,
        max_iter: int = _DEFAULT_MAX_ITER,
        eval_type: int | str = 0,
        skip_check: bool = False,
    ) -> None:
        super().__init__(transitions, reward, discount, None, max_iter, skip_check)
        if eval_type not in (0, "matrix", 1, "iterative"):
            raise ValueError(f"eval_type must be 0 or 'matrix', or 1 or 'iterative', not {eval_type!r}.")
        self.eval_type = "matrix" if eval_type in (0, "matrix") else "iterative"
        self.V = np.zeros(self.S)
        self.policy = self._greedy_on_rewards = np.argmax(self.R, axis=0)
        if policy0 is not None:
            policy = np.asarray(policy0)
            check_argument(
                policy.size == self.S == max(policy.shape, default=0),
                f"policy0 has shape {policy.shape}, expected length S = {self.S}.",
            )
            check_argument(np.isin(policy, range(self.A)).all(), f"policy0 must contain actions in [0, {self.A - 1}].")
            self.policy = policy.ravel().astype(np.int64)

    def run(self) -> None:
        initial_policy = None if self.policy is self._greedy_on_rewards else self.policy
        self._run_method("policy_iteration", max_iter=self.max_iter, initial_policy=initial_policy)


class PolicyIterationModified(PolicyIteration):
    """Find values within `epsilon`. `max_iter`, the number of evaluation sweeps, has no effect."""

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float,
        epsilon: float = 0.01,
        max_iter: int = _DEFAULT_MAX_SWEEPS,
        skip_check: bool = False,
    ) -> None:
        super().__init__(transitions, reward, discount, None, max_iter, "iterative", skip_check)
        self.epsilon = float(epsilon)
        check_argument(self.epsilon > 0, f"epsilon must be positive, not {epsilon}.")
        self._set_threshold()

    def run(self) -> None:
        self._run_method("policy_iteration", epsilon=self.epsilon)


class RelativeValueIteration(MDP):
    """Find the optimal `average_reward`, within `epsilon`.

    `V` is the bias, shifted so that its last entry is `gain`, the average reward of the last state.
    """

    # Subtracting the last state's value in each backup makes a row's missing probability a restart from that state.
    _restarts_after_termination = True

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        epsilon: float = 0.01,
        max_iter: int = _DEFAULT_MAX_ITER,
        skip_check: bool = False,
    ) -> None:
        super().__init__(transitions, reward, None, epsilon, max_iter, skip_check)
        self.discount = 1
        self.V = np.zeros(self.S)
        self.gain: float = 0
        self.average_reward: float | None = None

    def run(self) -> None:
        self._startRun()
        solution, _ = optimize_average(self._model, self.epsilon, max_iter=self.max_iter, verbose=self.verbose)
        gain, bias = solution.gain[: self.S], solution.bias[: self.S]
        self.average_reward, self.gain = float(gain.min()), float(gain[-1])
        self.V, self.policy, self.iter = bias - bias[-1] + self.gain, solution.policy, solution.iterations
        # The greedy policy breaks ties as pymdptoolbox does, but a tied self-loop can lower the gain or the bias.
        greedy_policy, _ = self._bellmanOperator(self.V)
        if not np.array_equal(greedy_policy, solution.policy[: self.S]) and self._is_near_optimal(
            greedy_policy, solution
        ):
            self.policy = greedy_policy
        self._endRun()

    def _is_near_optimal(self, policy: ArrayLike, optimum: Any) -> bool:
        """Return whether the gain and the bias of `policy` are within `epsilon` of those of the solution `optimum`."""
        padded_policy: Any = pad_vector(policy, self._model)
        try:
            transitions, rewards = policy_matrices(self._model, padded_policy)
            evaluation = solve_average(mdp.MDP([transitions], rewards), tol=self.epsilon / 4)
            min_gain = optimum.gain + optimum.error_bound + evaluation.error_bound - self.epsilon
            min_bias = optimum.bias - min(optimum.bias_error_bound + evaluation.bias_error_bound, self.epsilon)
            return bool((evaluation.gain >= min_gain).all() and (evaluation.bias >= min_bias).all())
        except ConvergenceError, ModelError:
            return False


class ValueIteration(_DiscountedSolver):
    """Find values within `epsilon`, with one backup per iteration, starting from `initial_value`."""

    _method = "value_iteration"
    _length_error_type: type[Exception] = AssertionError

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float,
        epsilon: float = 0.01,
        max_iter: int = _DEFAULT_MAX_ITER,
        initial_value: ArrayLike = 0,
        skip_check: bool = False,
    ) -> None:
        super().__init__(transitions, reward, discount, epsilon, max_iter, skip_check)
        initial_values = np.array(initial_value, np.float64)
        if initial_values.ndim and initial_values.size != self.S:
            raise self._length_error_type(f"initial_value has {initial_values.size} entries, expected S = {self.S}.")
        self.V = initial_values.ravel() if initial_values.ndim else np.full(self.S, initial_values)
        self._set_threshold()

    def run(self) -> None:
        self._run_method(self._method, epsilon=self.epsilon, max_iter=self.max_iter)


class ValueIterationGS(ValueIteration):
    """Find values within `epsilon`, with one Gauss-Seidel sweep per iteration, starting from `initial_value`."""

    _method = "gauss_seidel"
    _length_error_type = ValueError

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float,
        epsilon: float = 0.01,
        max_iter: int = _DEFAULT_MAX_SWEEPS,
        initial_value: ArrayLike = 0,
        skip_check: bool = False,
    ) -> None:
        super().__init__(transitions, reward, discount, epsilon, max_iter, initial_value, skip_check)
