"""`solve` and `evaluate` across ranks."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sparsemdp.distributed.arguments import check_arguments_match, create_control, read_state_vector
from sparsemdp.distributed.communicator import MPICommunicator
from sparsemdp.distributed.partition import LocalPartition, read_partition
from sparsemdp.distributed.solution import RankSolution, Slice
from sparsemdp.distributed.strategy import run_distributed_auto
from sparsemdp.iteration.iterate import Method
from sparsemdp.iteration.methods import run_modified_policy_iteration, run_value_iteration
from sparsemdp.model.arguments import validate_discount, validate_tolerance
from sparsemdp.model.construction.pairs import ConstructionOptions
from sparsemdp.model.labels import Labels
from sparsemdp.model.policies import Policy, get_action_ids, resolve_policy
from sparsemdp.operators.bellman import BellmanOperator, negate_if_minimizing
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.control import Callback, Control, create_stop_error
from sparsemdp.solvers.discounted.criterion import DiscountedResult
from sparsemdp.solvers.discounted.iterate import DiscountedIterate
from sparsemdp.solvers.discounted.problem import DiscountedProblem, create_evaluation_problem
from sparsemdp.solvers.discounted.solve import solve_problem

METHODS: dict[str, Method[DiscountedIterate]] = {
    "auto": run_distributed_auto,
    "value_iteration": run_value_iteration,
    "modified_policy_iteration": run_modified_policy_iteration,
}


class SolverOptions(NamedTuple):
    discount: float
    tol: float | None
    method: str
    minimize: bool

    @classmethod
    def read(
        cls, discount: float, tol: float | None = None, method: str = "auto", minimize: bool = False
    ) -> SolverOptions:
        if validate_discount(discount) == 1:
            raise ValueError("discount must be below 1 across ranks: at 1, the whole graph has to be searched.")
        if not isinstance(method, str) or method not in METHODS:
            raise ValueError(f"method must be one of {', '.join(map(repr, METHODS))} across ranks, not {method!r}.")
        return cls(float(discount), validate_tolerance(tol), method, bool(minimize))


def solve(
    transitions: Any,
    rewards: ArrayLike,
    states: ArrayLike,
    actions: ArrayLike,
    *,
    discount: float,
    tol: float | None = None,
    comm: Any = None,
    method: str = "auto",
    minimize: bool = False,
    normalize: bool = False,
    initial: ArrayLike | None = None,
    max_iterations: int | None = None,
    time_limit: float | None = None,
    callback: Callback | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> RankSolution:
    """Find the optimal values and a policy for this rank's states, within a bound proved for the whole model.

    Every rank of the communicator makes the call, and if it raises, it raises the same error on all of them.

    Parameters
    ----------
    transitions, rewards, states, actions
        The pairs of this rank's own contiguous range of states, as for `MDP.from_pairs`. The matrix has a column for
        each state of the whole model, and `states` numbers them likewise. A rank without states passes no rows.
    discount
        From 0 to below 1.
    comm
        An mpi4py communicator; by default, all ranks.
    method
        "auto", "value_iteration" or "modified_policy_iteration".
    normalize
        As for `MDP`.
    initial
        Values of this rank's states to start from.
    callback
        Called on the ranks that pass one. A true result on any stops them all.
    threads
        The thread limit of this rank; by default, its share of the machine's cores.
    tol, minimize, max_iterations, time_limit, progress
        As for `sparsemdp.solve`. Rank 0 shows the progress.

    Raises
    ------
    ConvergenceError
        If a limit, a callback or rounding ends the solve first. Its `solution` is this rank's part of the best.
    """
    communicator = MPICommunicator(comm)
    with communicator.propagate_errors():
        limits = {"max_iterations": max_iterations, "time_limit": time_limit}
        control = create_control(communicator, threads=threads, progress=progress, callback=callback, **limits)
        options = SolverOptions.read(discount, tol, method, minimize)
        initial_kind = None if initial is None else "given"
        check_arguments_match(communicator, function="solve", initial=initial_kind, **options._asdict(), **limits)
        construction = ConstructionOptions(normalize, Labels(), control.threads)
        partition = read_partition(communicator, transitions, rewards, states, actions, construction)
        initial_values = None if initial is None else read_state_vector(partition, initial, "initial")
        solution, failure = solve_partition(communicator, partition, options, control, initial_values)
    if failure:
        raise create_stop_error(failure, solution)
    return solution


def solve_partition(
    communicator: MPICommunicator,
    partition: LocalPartition,
    options: SolverOptions,
    control: Control,
    initial_values: Float64Array | None = None,
) -> tuple[RankSolution, str | None]:
    """Return the solution, and the reason if it misses the tolerance."""
    discount, tol, method, minimize = options
    operator = partition.create_operator(discount, minimize, control)
    if initial_values is not None:
        initial_values = negate_if_minimizing(initial_values, minimize)
    with control:
        result, failure = solve_problem(DiscountedProblem(operator), METHODS[method], initial_values, tol, control)
    policy = get_action_ids(partition.mdp, result.policy_pairs, control.threads)
    return _create_solution(communicator, partition, operator, result, policy, control, options), failure


def evaluate(
    transitions: Any,
    rewards: ArrayLike,
    states: ArrayLike,
    actions: ArrayLike,
    policy: ArrayLike,
    *,
    discount: float,
    tol: float | None = None,
    comm: Any = None,
    normalize: bool = False,
    max_iterations: int | None = None,
    time_limit: float | None = None,
    callback: Callback | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> RankSolution:
    """Find the values of a policy in this rank's states, within a bound proved for the whole model.

    `policy` has an action id for each of this rank's states, or a row of probabilities that is as wide as the whole
    model has actions. The other arguments are those of `solve`.
    """
    communicator = MPICommunicator(comm)
    with communicator.propagate_errors():
        limits = {"max_iterations": max_iterations, "time_limit": time_limit}
        control = create_control(communicator, threads=threads, progress=progress, callback=callback, **limits)
        options = SolverOptions.read(discount, tol)._replace(method="iterative")
        check_arguments_match(communicator, function="evaluate", discount=options.discount, tol=options.tol, **limits)
        construction = ConstructionOptions(normalize, Labels(), control.threads)
        partition = read_partition(communicator, transitions, rewards, states, actions, construction)
        operator = BellmanOperator.from_model(partition.mdp, options.discount, control.threads)
        operator = replace(operator, communicator=communicator)
        problem = create_evaluation_problem(operator, _read_policy(partition, policy, control.threads))
        with control:
            result, failure = solve_problem(problem, run_distributed_auto, None, options.tol, control)
        policy_array = np.array(policy, np.float64 if np.ndim(policy) == 2 else np.int64)
        solution = _create_solution(communicator, partition, operator, result, policy_array, control, options)
    if failure:
        raise create_stop_error(failure, solution)
    return solution


def _read_policy(partition: LocalPartition, policy: ArrayLike, threads: int) -> Policy:
    shape = np.shape(policy)
    if shape[:1] != (len(partition.owned),):
        raise ValueError(f"policy has shape {shape}, but the model has {len(partition.owned)} states on this rank.")
    return resolve_policy(partition.mdp, policy if partition.owned else [0], threads=threads)


def _create_solution(
    communicator: MPICommunicator,
    partition: LocalPartition,
    operator: BellmanOperator,
    result: DiscountedResult,
    policy: Any,
    control: Control,
    options: SolverOptions,
) -> RankSolution:
    values = operator.append_halo(negate_if_minimizing(result.values, options.minimize))
    return RankSolution(
        values[: len(partition.owned)],
        policy[: len(partition.owned)],
        result.error_bound,
        control.iterations,
        options.method,
        control.history,
        Slice.from_partition(partition),
        options.discount,
        options.minimize,
        owned=partition.owned,
        bytes_received=communicator.bytes_received,
        boundary_values=values[partition.mdp.n_states :],
    )
