"""A failure on one rank raises the same error on all ranks, without deadlock."""

import os
import signal
import sys
import time

import numpy as np
import pytest

import sparsemdp as sm
from sparsemdp import ConvergenceError, ModelError, distributed, examples
from sparsemdp.distributed.communicator import MPICommunicator
from sparsemdp.runtime.threads import count_threads
from tests.distributed.ranks import concatenate_attribute, partition_model

pytestmark = pytest.mark.slow

TRANSITIONS, REWARDS, STATES, ACTIONS = range(4)
GRID = examples.slippery_grid(4)


@pytest.mark.parametrize(
    ("argument_index", "corrupt", "expected_message"),
    [
        (TRANSITIONS, lambda rows: rows / 2, "state 8, action 0 sum to 0.5"),
        (TRANSITIONS, lambda rows: rows[:, :15], "16 columns on rank 0, but 15 on rank 1"),
        (TRANSITIONS, lambda rows: rows.data, "a column for each state"),
        (TRANSITIONS, lambda rows: "rows", "must hold real numbers"),
        (REWARDS, lambda rewards: rewards * np.nan, "reward of state 8, action 0 is nan"),
        (REWARDS, lambda rewards: rewards[1:], "rewards has shape"),
        (REWARDS, lambda rewards: np.r_[np.inf, rewards[1:]], "maximising would choose"),
        (REWARDS, lambda rewards: rewards * 0 + 1e308, "too large for float64"),
        (STATES, lambda states: states - 8, "rank 0 has states from 0 to 7, and rank 1 from 0 to 7"),
        (STATES, lambda states: states + 1, "is 16, outside the range 0 to 15"),
        (STATES, lambda states: np.maximum(states, 9), "state 8 has no available action"),
        (STATES, lambda states: np.minimum(states, 14), "state 15 has no available action"),
        (ACTIONS, lambda actions: actions * 0, "state 8, action 0 is given twice"),
    ],
)
def test_solve_rejects_invalid_model_arrays(two_rank_pool, argument_index, corrupt, expected_message):
    parts = partition_model(GRID, 2)
    parts[1][argument_index] = corrupt(parts[1][argument_index])
    two_rank_pool.assert_raises(ModelError, expected_message, distributed.solve, parts, discount=0.9)


def test_error_of_lowest_rank_reaches_all_ranks(three_rank_pool):
    parts = partition_model(GRID, [0, 8])
    for part in parts[1:]:
        part[REWARDS] = part[REWARDS] * np.nan
    errors = three_rank_pool.assert_raises(ModelError, "state 0, action 0", distributed.solve, parts, discount=0.9)
    assert all(error.__notes__ == ["Raised on rank 1 of 3."] for error in errors)


def test_solve_rejects_model_without_pairs(two_rank_pool):
    two_rank_pool.assert_raises(
        ModelError, "state 0 has no", distributed.solve, [[np.empty((0, 3)), [], [], []]] * 2, discount=0.9
    )


def test_solve_normalizes_rows_on_request(two_rank_pool):
    parts = partition_model(GRID, 2)
    parts[1][TRANSITIONS] = 3 * parts[1][TRANSITIONS].toarray()
    solutions = two_rank_pool.call(distributed.solve, parts, discount=0.9, normalize=True)
    assert concatenate_attribute(solutions, "values") == pytest.approx(sm.solve(GRID, discount=0.9).values, abs=2e-6)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"discount": 1}, "below 1"),
        ({"discount": 0.8}, "discount is 0.9 on rank 0, but 0.8 on rank 1"),
        ({"tol": -1}, "tol must"),
        ({"minimize": True}, "minimize is False on rank 0"),
        ({"method": "gauss_seidel"}, "across ranks"),
        ({"time_limit": 5}, "time_limit is None on rank 0"),
        ({"threads": 0}, "threads must"),
        ({"initial": np.zeros(8)}, "initial is None on rank 0"),
    ],
)
def test_solve_rejects_invalid_or_inconsistent_options(two_rank_pool, options, expected_message):
    two_rank_pool.assert_raises(
        ValueError,
        expected_message,
        distributed.solve,
        partition_model(GRID, 2),
        rank_options={1: options},
        discount=0.9,
    )


@pytest.mark.parametrize(
    ("policy", "expected_message"), [([0] * 16, "8 states on this rank"), ([9] * 8, "state 8, action 9")]
)
def test_evaluate_rejects_invalid_policy(two_rank_pool, policy, expected_message):
    first_part, second_part = partition_model(GRID, 2)
    two_rank_pool.assert_raises(
        ValueError,
        expected_message,
        distributed.evaluate,
        [[*first_part, [0] * 8], [*second_part, policy]],
        discount=0.9,
    )


def stop_at_second_iteration(iteration, *_):
    return iteration == 2


def sleep_past_time_limit(*_):
    time.sleep(0.3)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"max_iterations": 2}, "max_iterations=2"),
        ({"rank_options": {1: {"callback": stop_at_second_iteration}}}, "the callback"),
        ({"time_limit": 0.2, "rank_options": {2: {"callback": sleep_past_time_limit}}}, "time_limit=0.2"),
        ({"tol": 1e-300}, "rounding"),
    ],
)
def test_limit_raises_with_best_solution_on_each_rank(three_rank_pool, options, expected_message):
    errors = three_rank_pool.assert_raises(
        ConvergenceError, expected_message, distributed.solve, partition_model(GRID, [7, 7]), discount=0.99, **options
    )
    parts, serial_solution = [error.solution for error in errors], sm.solve(GRID, discount=0.99, tol=1e-11)
    assert (
        np.abs(concatenate_attribute(parts, "values") - serial_solution.values).max()
        <= parts[0].error_bound + serial_solution.error_bound
    )


def raise_memory_error(iteration, *_):
    if iteration == 2:
        raise MemoryError("simulated allocation failure")


def raise_sigint(*_):
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("callback", "error_type"), [(raise_memory_error, MemoryError), (raise_sigint, KeyboardInterrupt)]
)
def test_callback_exception_reaches_all_ranks(two_rank_pool, callback, error_type):
    two_rank_pool.assert_raises(
        error_type,
        "",
        distributed.solve,
        partition_model(GRID, 2),
        rank_options={1: {"callback": callback}},
        discount=0.99,
    )


def interrupt_collective():
    communicator = MPICommunicator()
    with communicator.propagate_errors():
        if communicator.rank == 1:
            synchronize = communicator._synchronize_status
            communicator._synchronize_status = lambda *arguments: (synchronize(*arguments), raise_sigint())
        communicator.broadcast("message")
        communicator.broadcast("second message")


def test_interrupt_between_status_exchange_and_collective_reaches_all_ranks(two_rank_pool):
    two_rank_pool.assert_raises(KeyboardInterrupt, "", interrupt_collective, [[], []])


def raise_unpicklable_error():
    class LocalError(Exception):
        pass

    communicator = MPICommunicator()
    try:
        with communicator.propagate_errors():
            if communicator.rank == 0:
                raise LocalError("message")
    except Exception as error:
        return type(error).__name__, str(error)


def test_unpicklable_error_reaches_other_ranks_as_runtime_error(two_rank_pool):
    assert two_rank_pool.call(raise_unpicklable_error, [[], []]) == [
        ("LocalError", "message"),
        ("RuntimeError", "LocalError: message"),
    ]


def count_rank_threads():
    return MPICommunicator().count_default_threads()


def test_default_thread_counts_do_not_oversubscribe_cores(rank_pool):
    thread_counts = rank_pool.call(count_rank_threads, [[]] * rank_pool.size)
    assert min(thread_counts) >= 1
    assert sum(thread_counts) <= max(os.cpu_count(), rank_pool.size)
    assert rank_pool.size > 1 or thread_counts == [count_threads()]


def test_solve_rejects_invalid_communicator(two_rank_pool):
    two_rank_pool.assert_raises(
        TypeError, "intracommunicator", distributed.solve, partition_model(GRID, 2), discount=0.9, comm="world"
    )


def test_missing_mpi4py_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    with pytest.raises(ModuleNotFoundError, match=r"\.\[mpi\]"):
        distributed.solve(*partition_model(GRID, 1)[0], discount=0.9)


def call_mismatched_collectives():
    communicator = MPICommunicator()
    with communicator.propagate_errors():
        communicator.allgather("message") if communicator.rank else communicator.allreduce_max(1)


def test_mismatched_collectives_raise(two_rank_pool):
    two_rank_pool.assert_raises(RuntimeError, "collective mismatch", call_mismatched_collectives, [[], []])
