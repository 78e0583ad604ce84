"""A very large random model: 5 actions, 20 successors, discount 0.9, tolerance 1e-3.

    python -m benchmarks.large_model                                          # 10^8 transitions, against QuantEcon
    python -m benchmarks.large_model --transitions 5e8 --solvers sparsemdp    # needs about 15 GB

Each solver's process generates the model itself, in chunks, so that the input exists only once.
"""

import numpy as np
import scipy.sparse as sp

from benchmarks.common import assert_optimal_values, parse_options, print_header, print_row
from benchmarks.memory import SOLVE_BUDGET_BYTES_PER_STATE, compute_model_budget
from sparsemdp.bench.isolation import JobError, measure_job
from sparsemdp.bench.solvers import SOLVERS, SPARSEMDP, select_solvers
from sparsemdp.examples.pairs import Pairs, build_transition_matrix

N_ACTIONS, N_SUCCESSORS, DISCOUNT, TOL = 5, 20, 0.9, 1e-3
CHUNK_PAIRS = 1 << 16


def generate_model(n_states):
    rng = np.random.default_rng(0)
    n_pairs = n_states * N_ACTIONS
    max_nnz = n_pairs * N_SUCCESSORS
    data, columns = np.empty(max_nnz), np.empty(max_nnz, np.int32)
    indptr = np.zeros(n_pairs + 1, np.int32 if max_nnz < 2**31 else np.int64)
    for start in range(0, n_pairs, CHUNK_PAIRS):
        weights = rng.random((min(CHUNK_PAIRS, n_pairs - start), N_SUCCESSORS))
        successors = np.sort(rng.integers(n_states, size=weights.shape, dtype=np.int32))
        chunk = build_transition_matrix(successors, weights / weights.sum(1, keepdims=True), n_states)
        offset = indptr[start]
        data[offset : offset + chunk.nnz] = chunk.data
        columns[offset : offset + chunk.nnz] = chunk.indices
        indptr[start : start + len(weights) + 1] = offset + chunk.indptr
    transitions = sp.csr_array((data[: indptr[-1]], columns[: indptr[-1]], indptr), (n_pairs, n_states))
    return Pairs(transitions, rng.random(n_pairs), *np.divmod(np.arange(n_pairs), N_ACTIONS))


def generate_and_solve(timer, solver, n_states):
    """Return the memory budget."""
    pairs = generate_model(n_states)
    assert_optimal_values(SOLVERS[solver].job(timer, pairs, DISCOUNT, TOL), pairs, DISCOUNT, TOL)
    return compute_model_budget(pairs) + SOLVE_BUDGET_BYTES_PER_STATE * n_states


def main():
    solvers = [SPARSEMDP, "quantecon-mpi5", "quantecon-mpi20"]
    options = parse_options(__doc__, transitions=1e8, solvers=solvers, limit=120.0)
    n_states = int(options.transitions) // (N_ACTIONS * N_SUCCESSORS)
    sparsemdp_seconds = None
    print(f"{n_states:,} states\n")
    print_header("solver", "seconds", "relative to sparsemdp", "peak beyond its input, GB", "of budget")
    for solver in select_solvers(options.solvers):
        try:
            seconds, memory, budget = measure_job(generate_and_solve, solver, n_states, timeout=options.limit)
        except JobError as failure:
            print_row(solver, failure, "", "", "")
            continue
        if solver == SPARSEMDP:
            sparsemdp_seconds = seconds
        budget_fraction = f"{memory / budget:.0%}" if memory and solver == SPARSEMDP else ""
        time_ratio = seconds / sparsemdp_seconds if sparsemdp_seconds else ""
        print_row(solver, seconds, time_ratio, memory / 1e9 if memory else "", budget_fraction)


if __name__ == "__main__":
    main()
