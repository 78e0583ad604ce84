"""`solve_average` across ranks."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sparsemdp.distributed.arguments import check_arguments_match, create_control
from sparsemdp.distributed.communicator import MPICommunicator
from sparsemdp.distributed.gain_criterion import DistributedGainCriterion
from sparsemdp.distributed.partition import LocalPartition, read_partition
from sparsemdp.distributed.solution import RankAverageSolution, Slice
from sparsemdp.iteration.driver import run_iteration
from sparsemdp.model.arguments import validate_tolerance
from sparsemdp.model.construction.pairs import ConstructionOptions
from sparsemdp.model.labels import Labels
from sparsemdp.model.policies import get_action_ids
from sparsemdp.operators.bellman import negate_if_minimizing
from sparsemdp.runtime.control import Callback, Control, create_stop_error


class AverageOptions(NamedTuple):
    tol: float | None
    minimize: bool

    @classmethod
    def read(cls, tol: float | None = None, minimize: bool = False) -> AverageOptions:
        return cls(validate_tolerance(tol), bool(minimize))


def solve_average(
    transitions: Any,
    rewards: ArrayLike,
    states: ArrayLike,
    actions: ArrayLike,
    *,
    tol: float | None = None,
    comm: Any = None,
    minimize: bool = False,
    normalize: bool = False,
    max_iterations: int | None = None,
    time_limit: float | None = None,
    callback: Callback | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> RankAverageSolution:
    """Find the optimal long-run reward per step, and a policy for this rank's states, within a proved bound.

    The optimal gain must be the same in every state, as it is if each state can reach every other. The model may be
    periodic. `tol` is the largest absolute error allowed in the gain, and the other arguments are those of `solve`.

    Raises
    ------
    ConvergenceError
        If the optimal gain depends on the state, or a limit, a callback or rounding ends the solve first. The bound of
        its `solution` holds for the gain of every state.
    """
    communicator = MPICommunicator(comm)
    with communicator.propagate_errors():
        limits = {"max_iterations": max_iterations, "time_limit": time_limit}
        control = create_control(communicator, threads=threads, progress=progress, callback=callback, **limits)
        options = AverageOptions.read(tol, minimize)
        check_arguments_match(communicator, function="solve_average", **options._asdict(), **limits)
        construction = ConstructionOptions(normalize, Labels(), control.threads)
        partition = read_partition(communicator, transitions, rewards, states, actions, construction)
        solution, failure = solve_average_partition(communicator, partition, options, control)
    if failure:
        raise create_stop_error(failure, solution)
    return solution


def solve_average_partition(
    communicator: MPICommunicator, partition: LocalPartition, options: AverageOptions, control: Control
) -> tuple[RankAverageSolution, str | None]:
    """Return the solution, and the reason if it misses the tolerance."""
    (tol, minimize), owned = options, partition.owned
    operator = partition.create_operator(1.0, minimize, control)
    with control:
        result, failure = run_iteration(DistributedGainCriterion(operator, tol, control), control)
    (reference_value,) = communicator.allreduce_sum(result.relative_values[0] if 0 in owned else 0.0)
    solution = RankAverageSolution(
        negate_if_minimizing(np.full(len(owned), result.gain), minimize),
        negate_if_minimizing(result.relative_values[: len(owned)] - reference_value, minimize),
        get_action_ids(partition.mdp, result.policy_pairs, control.threads)[: len(owned)],
        result.error_bound,
        control.iterations,
        control.history,
        Slice.from_partition(partition),
        minimize,
        owned,
        communicator.bytes_received,
    )
    return solution, failure
