"""One policy's system without a preconditioner, for transitions that provide only products with a vector."""

import numpy as np

from sparsemdp._kernels.vectors import compute_linear_combination
from sparsemdp.model.transitions import Transitions
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.control import Control


class UnpreconditionedSystem:
    """A = I − γP, with the splitting M = I, whose stationary iteration is Richardson's: x ← b + γ·P·x."""

    def __init__(self, n_states: int, n_columns: int, discount: float, control: Control) -> None:
        self._discount = discount
        self._threads = control.threads
        self._communicator = control.communicator
        self._zero_rewards = np.zeros(n_states)
        self._x_with_boundary = np.zeros(n_columns)

    def load(self, chain: Transitions) -> None:
        """Set P, which has one pair per state."""
        self._chain = chain

    def precondition_rhs(self, rhs: Float64Array, out: Float64Array) -> None:
        compute_linear_combination(out, self._threads, 1, rhs)

    def matvec(self, vector: Float64Array, direction: Float64Array, out: Float64Array) -> None:
        self._apply_policy_operator(self._zero_rewards, vector, direction, out)
        compute_linear_combination(out, self._threads, 1, vector, -1, out)

    def compute_residual(self, rhs: Float64Array, x: Float64Array, out: Float64Array) -> None:
        self._apply_policy_operator(rhs, x, self._x_with_boundary, out)
        compute_linear_combination(out, self._threads, 1, out, -1, x)

    def apply_smoother(self, residual: Float64Array, x: Float64Array) -> None:
        compute_linear_combination(x, self._threads, 1, x, 1, residual)

    def _apply_policy_operator(
        self, rewards: Float64Array, x: Float64Array, x_with_boundary: Float64Array, out: Float64Array
    ) -> None:
        """Copy x to `x_with_boundary`, which has one entry per column, and write rewards + γ·P·x."""
        compute_linear_combination(x_with_boundary[: len(x)], self._threads, 1, x)
        x_with_boundary[len(x) :] = 0
        self._communicator.exchange_halo(x_with_boundary)
        self._chain.compute_q_values(rewards, self._discount, x_with_boundary, out, self._threads)
