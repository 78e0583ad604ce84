"""A pool of MPI processes that persists between tests and executes the calls sent to each rank."""

import importlib.util
import os
import sys
import time
from itertools import pairwise
from multiprocessing.connection import Client, Listener
from pathlib import Path
from threading import Thread

import numpy as np
import pytest

from benchmarks.launch import find_mpiexec, start_ranks
from sparsemdp.examples import Pairs

TIMEOUT_SECONDS = 120  # A rank that takes longer to reply is assumed to be deadlocked.
ROOT = Path(__file__).parents[2]


def require_mpi():
    if importlib.util.find_spec("mpi4py") is None or find_mpiexec() is None:
        (pytest.fail if os.environ.get("SPARSEMDP_REQUIRE_MPI") else pytest.skip)("requires mpi4py and mpiexec")


class RankPool:
    def __init__(self, size):
        require_mpi()
        self.size = size
        self.is_responsive = True
        connections = {}
        with Listener() as listener:

            def accept_connections():
                for _ in range(size):
                    connection = listener.accept()
                    connections[connection.recv()] = connection

            self._process = start_ranks(size, "-W", "error::RuntimeWarning", "-m", __name__, listener.address, cwd=ROOT)
            accept_thread = Thread(target=accept_connections, daemon=True)
            deadline = time.monotonic() + TIMEOUT_SECONDS
            accept_thread.start()
            while accept_thread.is_alive() and self._process.poll() is None and time.monotonic() < deadline:
                accept_thread.join(0.1)
        self._connections = [connections[rank] for rank in sorted(connections)]
        if len(connections) < size:
            self.close()
            pytest.fail(f"only {len(connections)} of {size} ranks connected")

    def collect_outcomes(self, function, arguments, rank_options=None, **options):
        """Return each rank's result or exception. `arguments` and `rank_options` are indexed by rank."""
        self.is_responsive = False
        for rank, (connection, rank_arguments) in enumerate(zip(self._connections, arguments, strict=True)):
            connection.send((function, rank_arguments, options | (rank_options or {}).get(rank, {})))
        assert all(connection.poll(TIMEOUT_SECONDS) for connection in self._connections), (
            f"a rank did not reply within {TIMEOUT_SECONDS} s"
        )
        outcomes = [connection.recv() for connection in self._connections]
        self.is_responsive = True
        return outcomes

    def call(self, *arguments, **options):
        outcomes = self.collect_outcomes(*arguments, **options)
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
        return outcomes

    def assert_raises(self, error_type, expected_message, *arguments, **options):
        """Check that all ranks raise the same error, and return the errors."""
        errors = self.collect_outcomes(*arguments, **options)
        assert all(type(error) is error_type and str(error) == str(errors[0]) for error in errors), errors
        assert expected_message in str(errors[0])
        return errors

    def close(self):
        for connection in self._connections:
            connection.close()
        if not self.is_responsive or len(self._connections) < self.size:
            self._process.terminate()
        self._process.wait(TIMEOUT_SECONDS)


def partition_model(mdp, boundaries):
    """Return (transitions, rewards, states, actions) for each rank.

    `boundaries` is the number of equal parts, or else the first state of each part after the first.
    """
    pairs = Pairs.from_model(mdp)
    if isinstance(boundaries, int):
        state_offsets = np.arange(boundaries + 1) * mdp.n_states // boundaries
    else:
        state_offsets = [0, *boundaries, mdp.n_states]
    pair_offsets = pairs.compute_state_indptr()[state_offsets]
    arrays = pairs.transitions, pairs.rewards, pairs.states, pairs.actions
    return [[array[start:stop] for array in arrays] for start, stop in pairwise(pair_offsets)]


def concatenate_attribute(solutions, name):
    return np.concatenate([getattr(part, name) for part in sorted(solutions, key=lambda part: part.owned.start)])


def _serve_calls(address):
    from mpi4py import MPI

    with Client(address) as connection:
        connection.send(MPI.COMM_WORLD.rank)
        while True:
            try:
                function, arguments, options = connection.recv()
            except EOFError:
                return
            try:
                outcome = function(*arguments, **options)
            except BaseException as error:
                outcome = error
            connection.send(outcome)


if __name__ == "__main__":
    _serve_calls(sys.argv[1])
