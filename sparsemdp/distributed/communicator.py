"""The MPI implementation of `Communicator`, which also propagates errors. Only this file calls MPI.

Every collective begins with a status exchange: one small allgather of a fixed shape. A rank that has raised joins the
next status exchange and reports it, wherever the others are in their work, so that none waits forever.
"""

import pickle
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from sparsemdp.errors import import_extra
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array
from sparsemdp.runtime.threads import CPU_QUOTA, count_threads, get_available_cpus

_HAS_FAILED, _IS_TIMED_OUT, _IS_IDLE, _OPERATION, _PAYLOAD = range(5)  # Indices into a rank's status vector.
_MAX_PAYLOAD_LENGTH = 5
_OPERATIONS = (
    *("allgather", "gather", "bcast", "Alltoallv"),
    *(f"allgather_floats({length})" for length in range(_MAX_PAYLOAD_LENGTH + 1)),
)
_FIRST_FLOAT_OPERATION = 4


class ExchangePlan(NamedTuple):
    """The part of a vector that is sent to, or received from, each rank."""

    counts: Int64Array
    displacements: Int64Array


class MPICommunicator:
    """Use it inside `propagate_errors`. The halo is empty until `connect_halo` is called."""

    is_distributed = True

    def __init__(self, comm: Any = None) -> None:
        self._mpi = _import_mpi()
        self._comm = self._mpi.COMM_WORLD if comm is None else comm
        if not isinstance(self._comm, self._mpi.Intracomm) or self._comm == self._mpi.COMM_NULL:
            raise TypeError(f"comm must be an mpi4py intracommunicator that this process belongs to, not {comm!r}.")
        self.rank: int = self._comm.Get_rank()
        self.size: int = self._comm.Get_size()
        self.is_idle = False  # A rank without states is left out of reductions.
        self.has_wide_halo = False
        self.halo_sources = arrays.allocate_int32(0)
        self.bytes_received = 0
        self._status = np.zeros(_PAYLOAD + _MAX_PAYLOAD_LENGTH)
        self._statuses = np.zeros((self.size, len(self._status)))
        self._is_timed_out = self._is_any_timed_out = False
        self._has_failed = self._is_in_collective = self._is_interrupted = False

    @contextmanager
    def propagate_errors(self) -> Iterator[None]:
        """If the block raises on any rank, raise the error of the lowest such rank on all."""
        with self._defer_interrupts_in_collectives():
            try:
                yield
            except BaseException as error:
                if not self._has_failed:
                    self._synchronize_status(_FIRST_FLOAT_OPERATION, error)
                raise
            self.allgather_floats()

    def connect_halo(self, state_ranges: list[range], halo_states: Int32Array) -> None:
        """Plan the halo exchange, from the states of every rank and the sorted foreign states that this one reads."""
        self._global_state_count, self._halo_size = sum(map(len, state_ranges)), len(halo_states)
        limits = np.array([(states.start, states.stop) for states in state_ranges])
        starts, stops = np.searchsorted(halo_states, limits.T)
        self._receive_plan = ExchangePlan(stops - starts, starts)
        unit_plan = ExchangePlan(np.ones(self.size, np.int64), np.arange(self.size))
        send_counts = np.empty(self.size, np.int64)
        self._exchange(self._receive_plan.counts, unit_plan, send_counts, unit_plan)
        self._send_plan = ExchangePlan(send_counts, np.cumsum(send_counts) - send_counts)
        self.halo_sources = arrays.allocate_int32(int(send_counts.sum()))
        self._exchange(halo_states, self._receive_plan, self.halo_sources, self._send_plan)
        self.halo_sources -= state_ranges[self.rank].start
        self._send_buffer = arrays.allocate_float64(len(self.halo_sources))
        self.has_wide_halo = 2 * self.allreduce_sum(len(halo_states))[0] > self._global_state_count

    def exchange_halo(self, vector: NDArray[Any], source_indices: Int32Array | None = None) -> None:
        outgoing = self._send_buffer.view(vector.dtype)[: len(self.halo_sources)]
        np.take(vector, self.halo_sources if source_indices is None else source_indices, out=outgoing, mode="wrap")
        self._exchange(outgoing, self._send_plan, vector[len(vector) - self._halo_size :], self._receive_plan)

    def get_global_state_count(self, local_state_count: int) -> int:
        return self._global_state_count

    def allgather_floats(self, *numbers: float) -> Float64Array:
        payload = slice(_PAYLOAD, _PAYLOAD + len(numbers))
        self._status[payload] = numbers
        self._synchronize_status(_FIRST_FLOAT_OPERATION + len(numbers))
        self._end_collective()
        return self._statuses[self._statuses[:, _IS_IDLE] == 0, payload]

    def allreduce_min_max(self, minimum: float, maximum: float) -> tuple[float, float]:
        minima, maxima = self.allgather_floats(minimum, maximum).T
        return float(minima.min()), float(maxima.max())

    def allreduce_max(self, number: float) -> float:
        return float(self.allgather_floats(number).max())

    def allreduce_sum(self, *numbers: float) -> list[float]:
        # Unlike numpy's, Python's floats overflow without a warning.
        return [sum(column) for column in self.allgather_floats(*numbers).T.tolist()]

    def agree_on_timeout(self, is_timed_out: bool) -> bool:
        """Clocks differ, so this rank's status goes out with the next collective, and the last agreed one returns."""
        self._is_timed_out = is_timed_out
        return self._is_any_timed_out

    def agree_on_stop_reason(self, reason: str | None) -> str | None:
        return next(filter(None, self.allgather(reason)), None)

    def allgather[Item](self, item: Item) -> list[Item]:
        """Return the small object of every rank, idle ones included."""
        return list(self._call_collective("allgather", item))

    def gather[Item](self, item: Item) -> list[Item]:
        """Return the object of every rank on rank 0, and an empty list on the others."""
        return list(self._call_collective("gather", item) or [])

    def broadcast[Item](self, item: Item) -> Item:
        """Return the object of rank 0."""
        received: Item = self._call_collective("bcast", item)
        return received

    def allgather_on_machine[Item](self, item: Item) -> list[Item]:
        """Return the small object of every rank that shares this rank's machine."""
        machine = self._mpi.Get_processor_name()
        return [other_item for name, other_item in self.allgather((machine, item)) if name == machine]

    def count_default_threads(self) -> int:
        """Return this rank's share of the cores that other ranks on its machine may use too."""
        cpus = get_available_cpus()
        cpus_by_local_rank = self.allgather_on_machine(cpus)
        sharing_rank_count = sum(not cpus.isdisjoint(other_cpus) for other_cpus in cpus_by_local_rank)
        return max(1, int(min(count_threads(), len(cpus) / sharing_rank_count, CPU_QUOTA / len(cpus_by_local_rank))))

    def _exchange(
        self, outgoing: NDArray[Any], send_plan: ExchangePlan, incoming: NDArray[Any], receive_plan: ExchangePlan
    ) -> None:
        self._call_collective("Alltoallv", [outgoing, tuple(send_plan)], [incoming, tuple(receive_plan)])
        self.bytes_received += incoming.nbytes

    def _call_collective(self, name: str, *arguments: Any) -> Any:
        self._synchronize_status(_OPERATIONS.index(name))
        result = getattr(self._comm, name)(*arguments)
        self._end_collective()
        return result

    def _end_collective(self) -> None:
        self._is_in_collective = False
        if self._is_interrupted:
            raise KeyboardInterrupt

    def _synchronize_status(self, operation: int, error: BaseException | None = None) -> None:
        self._is_in_collective = True
        self._status[:_PAYLOAD] = error is not None, self._is_timed_out, self.is_idle, operation
        self._comm.Allgather(self._status, self._statuses)
        has_any_failed, self._is_any_timed_out = (any(flags) for flags in self._statuses[:, :_IS_IDLE].T.tolist())
        if has_any_failed:
            self._raise_shared_error(int(self._statuses[:, _HAS_FAILED].argmax()), error)
        operations = self._statuses[:, _OPERATION]
        if (is_mismatch := operations != operations[0]).any():
            self._has_failed, other_rank = True, int(is_mismatch.argmax())
            raise RuntimeError(
                f"MPI collective mismatch: rank 0 called {_OPERATIONS[int(operations[0])]}, but rank {other_rank} "
                f"called {_OPERATIONS[int(operations[other_rank])]}. "
                "All ranks must call the same function with the same sparsemdp version."
            )

    def _raise_shared_error(self, failed_rank: int, error: BaseException | None) -> NoReturn:
        self._has_failed = True
        local_error = error if self.rank == failed_rank else None
        received = self._comm.bcast(None if local_error is None else _make_picklable(local_error), root=failed_rank)
        shared_error: BaseException = received if local_error is None else local_error
        shared_error.add_note(f"Raised on rank {failed_rank} of {self.size}.")
        raise shared_error

    @contextmanager
    def _defer_interrupts_in_collectives(self) -> Iterator[None]:
        """Between a status exchange and its collective, the other ranks could not be told of a Ctrl-C."""
        is_main_thread = threading.current_thread() is threading.main_thread()
        if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return

        def handle_interrupt(*_: object) -> None:
            self._is_interrupted = True
            if not self._is_in_collective:
                raise KeyboardInterrupt

        signal.signal(signal.SIGINT, handle_interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _import_mpi() -> Any:
    try:
        return import_extra("mpi4py.MPI", "mpi", "sparsemdp.distributed")
    except RuntimeError as error:  # mpi4py is installed, but found no MPI library.
        raise ModuleNotFoundError(
            "sparsemdp.distributed needs an MPI library. Load your system's, or run: pip install mpich"
        ) from error


def _make_picklable(error: BaseException) -> BaseException:
    """Return the error, or its text if it does not survive pickling, as one from a callback may not."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error
