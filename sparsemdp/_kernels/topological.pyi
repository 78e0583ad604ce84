from collections.abc import Callable

from sparsemdp.reductions.shortest_path import SSPProblem, TopologicalOrder
from sparsemdp.reductions.subproblem import SCCSubproblem
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.tuning import Tuning

class TopologicalSolver:
    """Writes the problem's estimates, one SCC at a time. With `is_warm_start`, they hold the initial iterate.

    Sweeps have converged once no value changes by a fraction above `sweep_rtol`.

    A budget is the initial work of one elimination, the additional work per entry, and the maximum number of entries
    in its factors. With negative work, every SCC is returned unsolved.
    """

    @property
    def buffer(self) -> SCCSubproblem:
        """Its arrays begin with the current SCC."""

    @property
    def scc_shape(self) -> tuple[int, int, int, int]:
        """The current SCC's numbers of states, pairs, entries and columns."""

    @property
    def local_indices(self) -> memoryview:
        """For each state of the problem, its index in the current SCC, or -1."""

    @property
    def n_solved_states(self) -> int:
        """The length of the prefix of the topological order whose results are stored."""

    def __init__(
        self,
        problem: SSPProblem,
        topological_order: TopologicalOrder,
        is_warm_start: bool,
        sweep_rtol: float,
        budget: tuple[int, int, int],
        tuning: Tuning,
        allocate: Callable[[int, int, int], SCCSubproblem],
        is_timed_out: Callable[[], bool],
    ) -> None: ...
    def advance_to_unsolved_scc(self) -> bool:
        """Return True at an SCC that the caller must solve and store, or False at the end or after a timeout."""

    def store_scc(self) -> None: ...
    def skip_scc(self, error_bounds: Float64Array, extra_error: float) -> None:
        """Keep the SCC's previous values and policy, with `error_bounds` + `extra_error` as their bounds."""
