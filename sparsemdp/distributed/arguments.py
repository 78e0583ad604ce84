"""Validation of the arguments that all distributed solvers share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sparsemdp.distributed.communicator import MPICommunicator
from sparsemdp.distributed.partition import LocalPartition
from sparsemdp.model.arguments import validate_vector
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.control import Control


def create_control(communicator: MPICommunicator, *, threads: int | None = None, **options: Any) -> Control:
    """Return the `Control` of one rank, by default with its share of the machine's cores."""
    default_threads = communicator.count_default_threads()
    return Control(threads=default_threads if threads is None else threads, communicator=communicator, **options)


def check_arguments_match(communicator: MPICommunicator, **arguments: object) -> None:
    root_arguments, *other_arguments = communicator.allgather(arguments)
    for rank, rank_arguments in enumerate(other_arguments, 1):
        for name, value in root_arguments.items():
            if rank_arguments[name] != value:
                raise ValueError(
                    f"{name} is {value!r} on rank 0, but {rank_arguments[name]!r} on rank {rank}. "
                    "It must be the same on all ranks."
                )


def read_state_vector(partition: LocalPartition, vector: ArrayLike, name: str) -> Float64Array:
    if partition.owned or np.size(vector):
        return validate_vector(vector, len(partition.owned), name, "states on this rank")
    return np.zeros(1)
