"""The solution of the goal and reachability criteria."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from sparsemdp._kernels.error_bounds import negate_values
from sparsemdp.bounds.shortest_path import compute_interval_endpoints, find_possibly_optimal_pairs
from sparsemdp.model import MDP
from sparsemdp.model.policies import get_action_ids
from sparsemdp.operators.bellman import BellmanOperator, negate_if_minimizing
from sparsemdp.runtime.arrays import Float64Array, Mask
from sparsemdp.runtime.control import Control, create_stop_error
from sparsemdp.runtime.threads import count_threads
from sparsemdp.solution import Solution
from sparsemdp.solvers.total.criterion import SSPResult
from sparsemdp.solvers.total.tie_breaking import defer_tie_breaking


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GoalSolution(Solution):
    """A `Solution` with an error bound for each state.

    Attributes
    ----------
    errors
        In each state, both the optimal value and the exact value of `policy` lie within this distance of `values`.
        The largest is `error_bound`.
    ended
        A mask of the goal and avoided states. They are terminal, so the policy is irrelevant there.
    is_probability
        Whether the values are probabilities, and not sums of rewards.
    """

    errors: Float64Array
    ended: Mask
    is_probability: bool
    COLUMNS: ClassVar[Mapping[str, str]] = {"value": "values", "lower": "lower", "upper": "upper"}

    @cached_property
    def lower(self) -> Float64Array:
        """A proved lower bound for each state."""
        return self._compute_endpoints(-1)

    @cached_property
    def upper(self) -> Float64Array:
        """A proved upper bound for each state."""
        return self._compute_endpoints(+1)

    @cached_property
    def q(self) -> Float64Array:
        """The Q-value of each pair. Probabilities include no reward, and in a terminal state it equals the value."""
        states = self.mdp.states
        rewards = np.zeros(len(states)) if self.is_probability else self.mdp.rewards
        q_values = BellmanOperator(self.mdp.csr, rewards, 1.0, count_threads()).compute_q_values(self.values)
        return np.where(self.ended[states], self.values[states], q_values)

    @cached_property
    def optimal_actions(self) -> Mask:
        """For each pair, whether it may be optimal within the error bounds. Such a pair need not approach the goal."""
        q_values = negate_if_minimizing(self.q, self.minimize)
        values = negate_if_minimizing(self.values, self.minimize)
        return find_possibly_optimal_pairs(self.mdp.csr, q_values, values, self.errors)

    def _compute_endpoints(self, direction: int) -> Float64Array:
        endpoints = compute_interval_endpoints(self.values, self.errors, direction)
        return endpoints.clip(0, 1) if self.is_probability else endpoints


def create_goal_solution(
    mdp: MDP,
    operator: BellmanOperator,
    result: SSPResult,
    terminal_mask: Mask,
    control: Control,
    *,
    minimize: bool,
    is_probability: bool,
) -> GoalSolution:
    """Return the solution, or raise it inside a `ConvergenceError`. `operator` and `result` maximise."""
    compute_policy = defer_tie_breaking(mdp, operator, result, terminal_mask)
    if minimize:
        negate_values(result.values)
    # Without a failure, tie-breaking supplies the policy.
    policy = get_action_ids(mdp, result.policy_pairs, control.threads) if result.failure else result.policy_pairs
    # The final bound includes the margin for tie-breaking.
    history = np.array([max(bound, result.error_bound) for bound in control.history.tolist()])
    solution = GoalSolution(
        *(result.values, policy, result.error_bound, control.iterations, "auto", history, mdp, 1.0, minimize),
        errors=result.error_bounds,
        ended=terminal_mask,
        is_probability=is_probability,
    )
    if result.failure:
        raise create_stop_error(result.failure, solution)
    solution._defer_policy(compute_policy)
    return solution
