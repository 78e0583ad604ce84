"""The expected total reward of a Markov chain until it leaves a set of states, with proved error bounds."""

import numpy as np

from sparsemdp.bounds.shortest_path import Tolerance
from sparsemdp.graph import Graph
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.reductions.shortest_path import SSPProblem, ValueEstimates
from sparsemdp.runtime.arrays import Float64Array, Mask
from sparsemdp.runtime.control import Control
from sparsemdp.solvers.total.criterion import solve_ssp


def solve_total_reward(
    graph: Graph,
    chain: BellmanOperator,
    is_unresolved: Mask,
    boundary: Float64Array,
    tolerance: Tolerance,
    control: Control,
) -> tuple[Float64Array, Float64Array]:
    """Return the x that is r + P·x in the states `is_unresolved` and `boundary` elsewhere, and its error bounds."""
    estimates = ValueEstimates(
        np.where(is_unresolved, 0.0, boundary), np.zeros(len(boundary)), np.arange(len(boundary))
    )
    rewards = chain.rewards if chain.rewards[is_unresolved].any() else None
    if not is_unresolved.any() or (rewards is None and not estimates.values.any()):
        return estimates.values, estimates.error_bounds
    remainders = None if rewards is None else chain.reward_remainders
    problem = SSPProblem(graph, rewards, is_unresolved, None, estimates, reward_remainders=remainders)
    result = solve_ssp(problem, tolerance, control.create_inner_control())
    return result.values, result.error_bounds
