"""Auxiliary shortest path solves, which only propose values and a policy. Their caller verifies what it uses."""

import numpy as np

from sparsemdp.bounds.shortest_path import Tolerance
from sparsemdp.graph import Graph
from sparsemdp.reductions.rewards import find_active_pairs
from sparsemdp.reductions.shortest_path import SSPProblem
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.floats import TINY
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.total.criterion import solve_ssp


def create_residual_tolerance(max_residual: float) -> Tolerance:
    """Return the tolerance for which the solver aims at this Bellman residual."""
    tuning = get_tuning()
    return Tolerance(max_residual * tuning.assumed_hitting_time / tuning.initial_scc_tolerance_fraction + TINY)


def solve_uncertified(
    problem: SSPProblem, tolerance: Tolerance, control: Control, *, is_warm_start: bool = False
) -> tuple[Float64Array, Int64Array]:
    """Overwrite the problem's estimates, and return approximate values and a policy, which may be improper.

    Only the deadline of `control` applies.
    """
    problem.estimates.error_bounds.fill(np.inf)  # In the fixed states, this makes the solver omit its certificate.
    time_limit = None if np.isinf(control.remaining_seconds) else max(control.remaining_seconds, 0)
    max_iterations = get_tuning().max_tie_breaking_iterations
    control = Control(threads=control.threads, time_limit=time_limit, max_iterations=max_iterations)
    result = solve_ssp(problem, tolerance, control, is_warm_start=is_warm_start, is_single_pass=True)
    return result.values, result.policy_pairs


def restore_termination(problem: SSPProblem, policy_pairs: Int64Array) -> None:
    """Replace the pairs that are disabled or cannot terminate."""
    chain_graph = Graph(problem.csr.select_rows(policy_pairs))
    graph, mecs, active_pairs = problem.graph, problem.zero_reward_mecs, find_active_pairs(problem)
    is_terminal, can_stay = ~problem.is_unresolved, mecs is not None and mecs.stay_values is not None
    if mecs is not None and can_stay:
        is_terminal |= ~chain_graph.find_backward_reachable(~mecs.internal_pairs[policy_pairs]).mask
    is_proper = chain_graph.find_backward_reachable(is_terminal, active_pairs[policy_pairs]).mask
    if is_proper.all():
        return
    if mecs is not None and can_stay:
        is_staying = ~is_proper & (mecs.components.label >= 0)
        graph.select_first_pairs(mecs.internal_pairs, is_staying, policy_pairs)
        is_proper |= is_staying
    graph.build_attractor_policy(graph.find_backward_reachable(is_proper, active_pairs), policy_pairs)
