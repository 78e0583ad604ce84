"""Memory bandwidth of one backup of a banded model far larger than the cache, against a streaming read.

The backup's traffic is the model's stored arrays, the input values, and the output values and policy. The streaming
read is the fastest of several numpy reductions over the same number of bytes, on the same number of threads.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks.common import measure_interleaved, parse_options, print_header, print_row
from sparsemdp.examples.pairs import assemble_pairs
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime import arrays
from sparsemdp.runtime.threads import count_threads

N_ACTIONS = 4


def multiply_halves(vector):
    """Two streams at once keep more loads in flight than one."""
    half = len(vector) // 2
    return np.einsum("i,i", vector[:half], vector[-half:])


REDUCTIONS = np.maximum.reduce, np.add.reduce, multiply_halves


def generate_banded_model(n_transitions, row_length):
    """All rows differ, so row deduplication has no effect."""
    rng = np.random.default_rng(0)
    n_states = n_transitions // (N_ACTIONS * row_length)
    probabilities = 0.1 + rng.random((n_states, N_ACTIONS, row_length))
    probabilities /= probabilities.sum(-1, keepdims=True)
    successors = (np.arange(n_states)[:, None, None] + np.arange(row_length)) % n_states
    return assemble_pairs(successors.astype(np.int32), probabilities, rng.random((n_states, N_ACTIONS)))


def measure_bandwidths(pairs, mdp, threads, repeat_count):
    """Return the bytes per second of a backup and of streaming."""
    operator = BellmanOperator.for_optimization(mdp, 0.9, False, threads)
    csr = mdp.csr
    values = arrays.allocate_float64(mdp.n_states)
    out = arrays.allocate_float64(mdp.n_states)
    policy_pairs = arrays.allocate_int64(mdp.n_states)
    values[:] = np.random.default_rng(1).random(mdp.n_states)
    accessed_arrays = csr.data, csr.indices, csr.indptr, csr.state_indptr, mdp.rewards, values, out, policy_pairs
    n_bytes = sum(array.nbytes for array in accessed_arrays)
    stream = arrays.allocate_float64(n_bytes // 8)
    stream[:] = 1
    with ThreadPoolExecutor(threads) as pool:
        chunks = np.array_split(stream, threads)
        reads = [lambda reduction=reduction: list(pool.map(reduction, chunks)) for reduction in REDUCTIONS]
        backup = partial(operator.backup, values, out, policy_pairs)
        backup_seconds, *read_seconds = measure_interleaved([backup, *reads], repeat_count)
    assert np.allclose(out, (pairs.rewards + 0.9 * (pairs.transitions @ values)).reshape(-1, N_ACTIONS).max(1))
    return n_bytes / backup_seconds, n_bytes / min(read_seconds)


def main():
    options = parse_options(__doc__, transitions=4e7, repeat=10)
    print_header("successors per pair", "threads", "backup, GB/s", "streaming, GB/s", "ratio")
    for row_length in 3, 8, 32:
        pairs = generate_banded_model(int(options.transitions), row_length)
        mdp = pairs.build()
        for threads in sorted({1, count_threads()}):
            backup_rate, stream_rate = measure_bandwidths(pairs, mdp, threads, options.repeat)
            print_row(row_length, threads, backup_rate / 1e9, stream_rate / 1e9, f"{backup_rate / stream_rate:.0%}")


if __name__ == "__main__":
    main()
