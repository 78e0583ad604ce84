"""Jobs for the tests, in a module that a new process can import."""

import os
import time

import numpy as np


def sleep_and_print(timer, setup_seconds, timed_seconds):
    time.sleep(setup_seconds)
    with timer:
        time.sleep(timed_seconds)
    print("output to discard")
    return os.getpid()


def allocate_memory(timer, n_bytes):
    np.ones(4 * n_bytes, np.uint8)
    with timer:
        np.ones(n_bytes, np.uint8)


def raise_key_error(timer, *_):
    with timer:
        raise KeyError("missing")


def exit_process(timer, *_):
    os._exit(7)


def return_without_timing(timer):
    return 1


def return_zeros(timer, pairs, *_):
    with timer:
        return np.zeros(pairs.n_states)
