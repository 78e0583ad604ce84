"""The state that an iterative method advances."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from sparsemdp.operators.bellman import BellmanOperator, ResidualStats
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.control import Control


class Iterate(ABC):
    """Values V, with their backup TV and greedy policy. A new iterate has done its first backup.

    The criteria differ in how they make a policy's linear system solvable, and in how accurate it must be.
    """

    operator: BellmanOperator
    control: Control
    values: Float64Array
    backed_up: Float64Array
    policy_pairs: Int64Array
    stats: ResidualStats
    is_contracting = False  # Set by a method whose every iteration reduces the error bound.

    def backup(self) -> None:
        """Compute TV and the greedy policy. This is the policy improvement step."""
        self.stats = self.operator.backup(self.values, self.backed_up, self.policy_pairs)

    @abstractmethod
    def advance(self) -> None:
        """Replace V by TV."""

    @abstractmethod
    def sweep(self) -> None:
        """Do one Gauss-Seidel sweep, and update `stats`."""

    @abstractmethod
    def select_linear_solver(self, name: str | None) -> None:
        """Select the solver of `evaluate_policy`; by default, according to the number of states."""

    @abstractmethod
    def evaluate_policy(self, rtol: float) -> None:
        """Add to V the δ with (I − γ·P^π)·δ = TV − V, solved to a relative residual of `rtol`. This overwrites TV."""

    @abstractmethod
    def compute_final_rtol(self) -> float:
        """Return the `rtol` that would meet the tolerance if the policy were optimal."""

    @abstractmethod
    def compute_target_span(self) -> float:
        """Return a span of TV − V that would meet the tolerance, or a negative number if no span suffices."""


# Yields whenever the iterate can be certified, and never returns.
type Method[I: Iterate] = Callable[[I], Iterator[None]]
