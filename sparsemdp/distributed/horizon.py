"""`solve_horizon` across ranks."""

from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sparsemdp.distributed.arguments import check_arguments_match, create_control, read_state_vector
from sparsemdp.distributed.communicator import MPICommunicator
from sparsemdp.distributed.partition import LocalPartition, read_partition
from sparsemdp.distributed.solution import RankHorizonSolution, Slice
from sparsemdp.model.arguments import validate_discount
from sparsemdp.model.construction.pairs import ConstructionOptions
from sparsemdp.model.labels import Labels
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.control import Callback, Control, create_stop_error
from sparsemdp.solvers.horizon.arguments import validate_steps
from sparsemdp.solvers.horizon.induction import solve_schedule
from sparsemdp.solvers.horizon.schedule import create_optimality_schedule
from sparsemdp.solvers.horizon.table import check_table_memory


class HorizonOptions(NamedTuple):
    steps: int
    discount: float
    keep: str
    minimize: bool

    @classmethod
    def read(cls, steps: int, discount: float = 1, keep: str = "all", minimize: bool = False) -> HorizonOptions:
        return cls(validate_steps(steps), validate_discount(discount), keep, bool(minimize))


def solve_horizon(
    transitions: Any,
    rewards: ArrayLike,
    states: ArrayLike,
    actions: ArrayLike,
    steps: int,
    *,
    discount: float = 1,
    terminal: ArrayLike | None = None,
    keep: str = "all",
    comm: Any = None,
    minimize: bool = False,
    normalize: bool = False,
    max_iterations: int | None = None,
    time_limit: float | None = None,
    callback: Callback | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> RankHorizonSolution:
    """Compute this rank's optimal values and policy for `steps` decisions, within a bound proved for the whole model.

    `steps`, `discount` and `keep` are those of `sparsemdp.solve_horizon`, and `terminal` has a value for each of this
    rank's states. The other arguments are those of `solve`.

    Raises
    ------
    MemoryError
        Before solving, if the values and policy of the ranks on one machine exceed its available memory.
    ConvergenceError
        If a limit or a callback ends the solve first. Its `solution` extrapolates the remaining steps.
    """
    communicator = MPICommunicator(comm)
    with communicator.propagate_errors():
        limits = {"max_iterations": max_iterations, "time_limit": time_limit}
        control = create_control(communicator, threads=threads, progress=progress, callback=callback, **limits)
        options = HorizonOptions.read(steps, discount, keep, minimize)
        terminal_kind = None if terminal is None else "given"
        check_arguments_match(
            communicator, function="solve_horizon", terminal=terminal_kind, **options._asdict(), **limits
        )
        construction = ConstructionOptions(normalize, Labels(), control.threads)
        partition = read_partition(communicator, transitions, rewards, states, actions, construction)
        terminal_values = None if terminal is None else read_state_vector(partition, terminal, "terminal")
        solution, failure = solve_horizon_partition(communicator, partition, options, control, terminal_values)
    if failure:
        raise create_stop_error(failure, solution)
    return solution


def solve_horizon_partition(
    communicator: MPICommunicator,
    partition: LocalPartition,
    options: HorizonOptions,
    control: Control,
    terminal_values: Float64Array | None = None,
) -> tuple[RankHorizonSolution, str | None]:
    """Return the solution, and the stop reason of a limit."""
    steps, discount, keep, minimize = options
    check_table_memory(sum(communicator.allgather_on_machine(partition.mdp.n_states)), steps, keep)
    schedule = create_optimality_schedule([partition.mdp], [partition.create_operator(discount, minimize, control)])
    if terminal_values is None:
        terminal_values = np.zeros(partition.mdp.n_states)
    with control:
        local, failure = solve_schedule(schedule, steps, terminal_values, control, minimize=minimize, keep=keep)
    attributes: dict[str, Any] = {field.name: getattr(local, field.name) for field in fields(local)} | {
        "values": local.values[:, : len(partition.owned)],
        "policy": local.policy[:, : len(partition.owned)],
        "mdp": Slice.from_partition(partition),
    }
    return RankHorizonSolution(**attributes, owned=partition.owned, bytes_received=communicator.bytes_received), failure
