"""The collective operations through which a solver sees the other ranks of a distributed call."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sparsemdp.runtime.arrays import Float64Array, Int32Array


class Communicator(Protocol):
    """Every rank must call the same methods in the same order, and all get the same bits back."""

    rank: int
    is_distributed: bool
    has_wide_halo: bool  # So many transitions cross between ranks that one rank's subgraph says little.
    halo_sources: Int32Array  # The own states whose values other ranks read.

    def get_global_state_count(self, local_state_count: int) -> int: ...

    def allgather_floats(self, *numbers: float) -> Float64Array:
        """Return one row of `numbers` for each rank that owns states."""

    def allreduce_min_max(self, minimum: float, maximum: float) -> tuple[float, float]: ...

    def allreduce_max(self, number: float) -> float: ...

    def allreduce_sum(self, *numbers: float) -> list[float]: ...

    def exchange_halo(self, vector: NDArray[Any], source_indices: Int32Array | None = None) -> None:
        """Update the entries that belong to other ranks. In a permuted vector, `source_indices` locates the sources."""

    def agree_on_timeout(self, is_timed_out: bool) -> bool:
        """Return the timeout status that all ranks share, given this rank's. This call does not communicate."""

    def agree_on_stop_reason(self, reason: str | None) -> str | None:
        """Return the reason of the lowest rank that has one."""


class SerialCommunicator:
    """One process that owns every state."""

    rank = 0
    is_distributed = False
    has_wide_halo = False
    halo_sources: Int32Array = np.empty(0, np.int32)

    def get_global_state_count(self, local_state_count: int) -> int:
        return local_state_count

    def allgather_floats(self, *numbers: float) -> Float64Array:
        return np.array([numbers], np.float64)

    def allreduce_min_max(self, minimum: float, maximum: float) -> tuple[float, float]:
        return minimum, maximum

    def allreduce_max(self, number: float) -> float:
        return number

    def allreduce_sum(self, *numbers: float) -> list[float]:
        return list(numbers)

    def exchange_halo(self, vector: NDArray[Any], source_indices: Int32Array | None = None) -> None:
        pass

    def agree_on_timeout(self, is_timed_out: bool) -> bool:
        return is_timed_out

    def agree_on_stop_reason(self, reason: str | None) -> str | None:
        return reason


SERIAL: Communicator = SerialCommunicator()
