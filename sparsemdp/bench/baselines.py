"""Third-party solvers as jobs for `measure_job`. Input conversion and JIT compilation are not timed."""

import itertools
from typing import Any

import numpy as np
import scipy.sparse as sp
lazy import stormpy
lazy from mdpsolver import model as MdpsolverModel
lazy from mdptoolbox.mdp import PolicyIteration
lazy from quantecon.markov import DiscreteDP

from sparsemdp.bench.isolation import Timer
from sparsemdp.examples import Pairs
from sparsemdp.runtime.arrays import Float64Array, Int64Array

MAX_ITERATIONS = 10**7  # Large enough that no baseline reaches it.
_MAX_DENSE_ENTRIES = 5 * 10**7


def run_quantecon(timer: Timer, pairs: Pairs, discount: float, tol: float, method: str, **options: Any) -> Float64Array:
    # numba compiles once per index dtype, so the warm-up model uses the dtypes of the real model.
    warmup_matrix = sp.csr_matrix(np.eye(2))
    warmup_matrix.indices = warmup_matrix.indices.astype(pairs.transitions.indices.dtype)
    warmup_matrix.indptr = warmup_matrix.indptr.astype(pairs.transitions.indptr.dtype)
    states, actions = np.arange(2, dtype=pairs.states.dtype), np.zeros(2, pairs.actions.dtype)
    DiscreteDP(np.zeros(2), warmup_matrix, 0.5, states, actions).solve(method)
    problem = DiscreteDP(pairs.rewards, sp.csr_matrix(pairs.transitions), discount, pairs.states, pairs.actions)
    with timer:
        result = problem.solve(
            method, epsilon=2 * tol, max_iter=MAX_ITERATIONS, **options
        )  # Its values are within ε/2.
    return np.asarray(result.v)


def run_mdpsolver(timer: Timer, pairs: Pairs, discount: float, tol: float, **options: Any) -> Float64Array:
    solver = build_mdpsolver_model(pairs, discount)
    with timer:
        solver.solve(tolerance=tol, **options)
    return np.array(solver.getValueVector())


def build_mdpsolver_model(pairs: Pairs, discount: float) -> Any:
    solver = MdpsolverModel()
    solver.mdp(discount=discount, **convert_to_mdpsolver_lists(pairs))
    return solver


def convert_to_mdpsolver_lists(pairs: Pairs) -> dict[str, list[Any]]:
    def split_list(items: list[Any], indptr: list[int]) -> list[list[Any]]:
        return [items[start:stop] for start, stop in itertools.pairwise(indptr)]

    matrix = pairs.transitions
    state_indptr = pairs.compute_state_indptr().tolist()
    row_indptr = matrix.indptr.tolist()
    return {
        "rewards": split_list(pairs.rewards.tolist(), state_indptr),
        "tranMatProbs": split_list(split_list(matrix.data.tolist(), row_indptr), state_indptr),
        "tranMatColumns": split_list(split_list(matrix.indices.tolist(), row_indptr), state_indptr),
    }


def run_storm(timer: Timer, pairs: Pairs, discount: float, tol: float) -> Float64Array:
    model = build_storm_model(pairs)
    formula = stormpy.parse_properties(f"Rmax=? [ Cdiscount={discount} ]")[0]
    environment = stormpy.Environment()
    environment.solver().min_max().precision = stormpy.Rational(tol)
    environment.solver().min_max().relative_termination_criterion = False
    with timer:
        result = stormpy.model_checking(model, formula, environment=environment)
    return get_storm_values(result)


def build_storm_model(pairs: Pairs) -> Any:
    """Convert the model for Storm, with a label for each state set."""
    n_states, entries = pairs.n_states, pairs.transitions.tocoo()
    builder = stormpy.datastructures.SparseMatrixBuilder[float](*entries.shape, entries.nnz, True, True, n_states)
    builder.add_next_values(
        entries.row.tolist(), entries.col.tolist(), entries.data.tolist(), pairs.compute_state_indptr()[:-1].tolist()
    )
    labeling = stormpy.models.StateLabeling(n_states)
    for name, mask in {"init": np.arange(n_states) == 0, **pairs.sets}.items():
        labeling.add_label(name)
        labeling.set_states(name, stormpy.datastructures.BitVector(n_states, np.flatnonzero(mask).tolist()))
    rewards = stormpy.models.SparseRewardModel[float](optional_state_action_reward_vector=pairs.rewards.tolist())
    components = stormpy.models.SparseModelComponents[float](builder.build(), labeling, {"": rewards})
    return stormpy.models.SparseMdp[float](components)


def get_storm_values(result: Any) -> Float64Array:
    return np.array([float(value) for value in result.get_value_vector()])


def run_pymdptoolbox(timer: Timer, pairs: Pairs, discount: float, tol: float) -> Float64Array:
    """Run policy iteration with exact evaluation, which ignores `tol`."""
    n_actions = int(np.diff(pairs.compute_state_indptr()).max())
    if n_actions * pairs.n_states**2 > _MAX_DENSE_ENTRIES:
        raise MemoryError(f"the dense transition matrices would have over {_MAX_DENSE_ENTRIES:,} entries")
    pair_indices = tabulate_pair_indices(pairs)
    transitions = np.stack([pairs.transitions[rows].toarray() for rows in pair_indices])
    solver = PolicyIteration(transitions, pairs.rewards[pair_indices.T], discount, max_iter=MAX_ITERATIONS)
    with timer:
        solver.run()
    return np.array(solver.V)


def tabulate_pair_indices(pairs: Pairs) -> Int64Array:
    """Return the (A, S) table of pair indices. A state with fewer actions repeats its last pair."""
    state_indptr = pairs.compute_state_indptr()
    actions = np.arange(np.diff(state_indptr).max())[:, None]
    return np.asarray(np.minimum(state_indptr[:-1] + actions, state_indptr[1:] - 1), np.int64)
