"""Two MPI ranks against one, and against the serial `solve`, with one thread per process. Linux only.

The time runs from the arrays in memory to the solution. The memory is the growth of a process's peak resident size from
before it reads its partition, so it includes the input arrays. Each figure is from the fastest of several runs.
"""

import pickle
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
lazy from mpi4py import MPI

import sparsemdp as sm
from benchmarks.common import TOL, parse_options, print_header, print_row
from benchmarks.launch import start_ranks
from sparsemdp import distributed, examples
from sparsemdp.bench.isolation import read_memory_status
from sparsemdp.io.npz import open_model_file

SCALE_BY_MODEL = {"garnet": 4, "queues": 8, "car": 8}
CONFIGURATIONS = (1, "serial"), (1, "distributed"), (2, "distributed")  # Rank count and solver.


class Measurement(NamedTuple):
    """All fields but `values` are maxima over the ranks."""

    seconds: float
    memory: int
    iterations: int
    ghost_state_count: int
    bytes_received: int
    values: np.ndarray


def run_rank(directory, discount, solver):
    communicator = MPI.COMM_WORLD
    initial_bytes = read_memory_status("VmRSS")
    with open_model_file(Path(directory, "model.npz")) as saved_model:
        start = saved_model.n_states * communicator.rank // communicator.size
        stop = saved_model.n_states * (communicator.rank + 1) // communicator.size
        arrays = saved_model.read_pairs(range(start, stop))
    communicator.Barrier()
    start_time = time.perf_counter()
    if solver == "serial":
        solution = sm.solve(sm.MDP.from_pairs(*arrays), discount=float(discount), tol=TOL)
        traffic = 0, 0
    else:
        solution = distributed.solve(*arrays, discount=float(discount), tol=TOL)
        traffic = len(solution.boundary_values), solution.bytes_received
    seconds = time.perf_counter() - start_time
    metrics = seconds, read_memory_status("VmHWM") - initial_bytes, solution.iterations, *traffic
    gathered = communicator.gather((metrics, solution.values))
    if communicator.rank == 0:
        metrics_by_rank, values_by_rank = zip(*gathered, strict=True)
        max_metrics = map(max, zip(*metrics_by_rank, strict=True))
        Path(directory, "measurement.pickle").write_bytes(pickle.dumps((*max_metrics, np.concatenate(values_by_rank))))


def measure_configuration(n_ranks, solver, directory, discount):
    arguments = "-m", "benchmarks.mpi_scaling", "--as-rank", directory, discount, solver
    assert start_ranks(n_ranks, *arguments, env={"OMP_NUM_THREADS": "1"}).wait() == 0
    return Measurement(*pickle.loads(Path(directory, "measurement.pickle").read_bytes()))


def benchmark_model(name, scale, repeat_count):
    """Return the model size and each configuration's fastest run. Runs are interleaved, so load affects all equally."""
    mdp, discount = examples.generate(name, scale).build(), examples.find(name).discount
    size = mdp.n_states, mdp.n_transitions
    with tempfile.TemporaryDirectory() as directory:
        sm.save(mdp, Path(directory, "model.npz"))
        del mdp
        repetitions = [
            [measure_configuration(*configuration, directory, discount) for configuration in CONFIGURATIONS]
            for _ in range(repeat_count)
        ]
    fastest_runs = [min(runs, key=lambda run: run.seconds) for runs in zip(*repetitions, strict=True)]
    assert all(np.abs(run.values - fastest_runs[0].values).max() <= 2 * TOL for run in fastest_runs)
    return size, fastest_runs


def main():
    options = parse_options(__doc__, models=list(SCALE_BY_MODEL), scale=1.0, repeat=3)
    results = {
        name: benchmark_model(name, SCALE_BY_MODEL.get(name, 1) * options.scale, options.repeat)
        for name in options.models
    }
    print_header("model", "solve, s", "one rank, s", "two ranks, s", "speedup over solve", "speedup over one rank")
    speedups = []
    for name, (_, (serial, one_rank, two_ranks)) in results.items():
        speedups.append((serial.seconds / two_ranks.seconds, one_rank.seconds / two_ranks.seconds))
        print_row(name, serial.seconds, one_rank.seconds, two_ranks.seconds, *speedups[-1])
    print_row("geometric mean", "", "", "", *map(statistics.geometric_mean, zip(*speedups, strict=True)))
    print()
    print_header("model", "solve, MB", "one rank, MB", "each of two, MB", "of solve", "of one rank")
    for name, (_, runs) in results.items():
        fractions = (f"{runs[2].memory / run.memory:.0%}" for run in runs[:2])
        print_row(name, *(round(run.memory / 1e6) for run in runs), *fractions)
    print()
    print_header(
        "model", "states", "transitions", "ghost states", "iterations", "bytes received per rank and iteration"
    )
    for name, (size, (*_, run)) in results.items():
        counts = *size, run.ghost_state_count, run.iterations, run.bytes_received // run.iterations
        print_row(name, *(f"{count:,}" for count in counts))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--as-rank"]:
        run_rank(*sys.argv[2:])
    else:
        main()
