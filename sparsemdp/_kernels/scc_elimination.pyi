from collections.abc import Callable

from sparsemdp.reductions.subproblem import SCCSubproblem
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.tuning import Tuning

class EliminationSolver:
    """Policy iteration on the subproblem's matrix, for any rewards and exit values."""

    @property
    def is_singular(self) -> bool:
        """Whether the last call failed on an improper policy, an underflow or `max_value`, not on its budget."""

    @property
    def required_work(self) -> float:
        """After a call has exceeded its budget: one that suffices for the last policy, or 0 if that is unknown."""

    @property
    def evaluation_count(self) -> int:
        """The number of policies evaluated in all calls."""

    def __init__(
        self, subproblem: SCCSubproblem, tuning: Tuning, is_timed_out: Callable[[], bool], threads: int
    ) -> None: ...
    def optimize_policy(
        self,
        rewards: Float64Array,
        values: Float64Array,
        policy_pairs: Int64Array,
        improvement_rtol: float,
        improvement_tolerances: Float64Array,
        max_value: float,
        max_iterations: int,
        max_work: int,
        max_entries: int,
    ) -> bool:
        """Improve `policy_pairs`, write its `values`, and return whether it converged. Work is limited per policy."""
