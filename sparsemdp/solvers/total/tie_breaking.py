"""Among the optimal policies of an undiscounted criterion, select one with the least expected step count.

The step count is minimised over the pairs that the error bounds cannot distinguish from optimal. That only proposes a
policy: it replaces the solver's policy if an evaluation proves that its value is within the same error bounds.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from sparsemdp.bounds.shortest_path import Tolerance, find_possibly_optimal_pairs, shift_problem_origin
from sparsemdp.errors import ModelError
from sparsemdp.graph import Graph
from sparsemdp.graph.successors import find_forward_reachable
from sparsemdp.graph.uniform_successors import find_uniform_pairs
from sparsemdp.model import MDP
from sparsemdp.model.policies import Policy, get_action_ids
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.reductions.shortest_path import SSPProblem, ValueEstimates
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.floats import EPS, TINY
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.total.criterion import SSPResult, solve_ssp
from sparsemdp.solvers.total.step_counts import minimize_step_counts

# After each failed certification, a pair may lose 1 / (divisor × step count) of its state's error bound.
_LOSS_DIVISORS = 4.0, 256.0, math.inf
_ROUNDING_MARGIN = 16 * EPS  # Relative to |r| + P·|V|: about the rounding term of an unrefined bound.


def reserve_rounding_margin(
    operator: BellmanOperator, result: SSPResult, tolerance: Tolerance, control: Control
) -> SSPResult:
    """Widen, within the tolerance, the error bounds that are too narrow to admit a tie up to rounding.

    Only iterative refinement proves such bounds, so a solve of one iteration needs no margin.
    """
    if control.iterations <= 1 or result.failure:
        return result
    values = np.where(np.isinf(result.values), 0, result.values)
    chain = operator.restrict_to_policy(Policy(result.policy_pairs))
    absolute_chain = BellmanOperator(chain.csr, np.abs(chain.rewards), 1.0, chain.threads)
    backup_magnitudes = absolute_chain.compute_q_values(np.abs(values))
    margins = np.minimum(_ROUNDING_MARGIN * backup_magnitudes, tolerance.compute_allowed_errors(values, 0.5))
    np.maximum(result.error_bounds, margins, out=result.error_bounds, where=result.error_bounds > 0)
    return result._replace(error_bound=max(result.error_bound, float(result.error_bounds.max())))


def defer_tie_breaking(
    mdp: MDP, operator: BellmanOperator, result: SSPResult, terminal_mask: Mask | None = None
) -> Callable[[], Int64Array]:
    """Return a function that computes the action ids. `terminal_mask` marks the goal and avoided states."""
    # The solution exposes the same arrays, which its caller may modify before reading the policy.
    values, error_bounds = arrays.allocate_arena(*[(len(result.values), np.float64)] * 2)
    values[:], error_bounds[:] = result.values, result.error_bounds
    estimates = ValueEstimates(values, error_bounds, result.policy_pairs)
    terminal_mask = np.zeros(mdp.n_states, np.bool_) if terminal_mask is None else terminal_mask.copy()
    return partial(_compute_actions, mdp, operator, estimates, terminal_mask)


def _compute_actions(mdp: MDP, operator: BellmanOperator, estimates: ValueEstimates, terminal_mask: Mask) -> Int64Array:
    is_infinite = np.isinf(estimates.values)
    finite_estimates = estimates._replace(values=np.where(is_infinite, 0, estimates.values))
    breaker = _TieBreaker(operator, Graph(operator.csr), finite_estimates, is_infinite, terminal_mask | is_infinite)
    try:
        with np.errstate(all="ignore"):
            policy_pairs = breaker.select_policy()
    except ModelError:  # A step count overflows float64.
        policy_pairs = estimates.policy_pairs
    return get_action_ids(mdp, policy_pairs, operator.threads)


class _Proposal(NamedTuple):
    """A policy that terminates almost surely, in the states `is_terminal`."""

    policy_pairs: Int64Array
    step_counts: Float64Array
    is_terminal: Mask


@dataclass(frozen=True, eq=False, repr=False)
class _TieBreaker:
    operator: BellmanOperator
    graph: Graph
    estimates: ValueEstimates  # Infinite values are stored as 0.
    is_infinite: Mask
    is_fixed: Mask  # The states that keep the solver's action, and at which steps are no longer counted.

    @cached_property
    def _chain_graph(self) -> Graph:
        return Graph(self.graph.csr.select_rows(self.estimates.policy_pairs))

    def select_policy(self) -> Int64Array:
        """Return one pair per state, with a value that is proved to be within the error bounds."""
        graph, csr = self.graph, self.graph.csr
        _, error_bounds, original_pairs = self.estimates
        tied_pairs = self._find_alternative_pairs()
        if not tied_pairs.any():
            return original_pairs
        is_absorbing = self._find_absorbing_states()
        tied_pairs &= graph.broadcast_to_pairs(~is_absorbing)
        original_mask = np.zeros(csr.n_pairs, np.bool_)
        original_mask[original_pairs[~(self.is_fixed | is_absorbing)]] = True
        tied_pairs |= original_mask
        for divisor in (*_LOSS_DIVISORS, None):
            if self._has_equal_step_counts(tied_pairs, original_mask):
                break
            proposal = self._minimize_step_counts(tied_pairs, is_absorbing)
            is_affected = self._find_uncertified_states(proposal)
            if not is_affected.any():
                return proposal.policy_pairs
            if divisor is None:
                break
            # A loss in any state that can be reached may be the cause, and so may its replacement in the next attempt.
            is_affected = find_forward_reachable(csr, tied_pairs, is_affected)
            min_advantages = -error_bounds / (divisor * np.maximum(proposal.step_counts, 1))
            advantages = self.operator.compute_advantages(self.estimates.values)
            is_retained = (advantages >= np.repeat(min_advantages, np.diff(csr.state_indptr))) & (divisor < math.inf)
            tied_pairs &= is_retained | original_mask | graph.broadcast_to_pairs(~is_affected)
        return original_pairs

    def _find_alternative_pairs(self) -> Mask:
        """Mark the pairs that may be optimal, other than those of the solver's policy."""
        graph, operator = self.graph, self.operator
        values, error_bounds, original_pairs = self.estimates
        is_exact = error_bounds == 0
        # An error bound of 0 admits no rounding error, and no successor with an inexact value.
        exact_pairs = graph.broadcast_to_pairs(is_exact & ~self.is_fixed) & (operator.rewards == 0)
        is_tied = find_uniform_pairs(graph.csr, exact_pairs, np.where(is_exact & ~self.is_infinite, values, np.nan))
        if (is_inexact := ~(is_exact | self.is_fixed)).any():
            q_values = operator.compute_q_values(np.where(self.is_infinite, -np.inf, values))
            is_candidate = graph.broadcast_to_pairs(is_inexact) & np.isfinite(q_values)
            is_tied |= is_candidate & find_possibly_optimal_pairs(graph.csr, q_values, values, error_bounds)
        is_tied[original_pairs] = False
        return is_tied

    def _find_absorbing_states(self) -> Mask:
        graph, csr = self.graph, self.graph.csr
        values, error_bounds, _ = self.estimates
        is_candidate = ~self.is_fixed & (np.abs(values) <= error_bounds)
        pairs = graph.broadcast_to_pairs(is_candidate)
        self_loops = find_uniform_pairs(csr, pairs, np.arange(csr.n_states, dtype=np.float64))
        return is_candidate & ~graph.reduce_to_states(pairs & ~self_loops)

    def _has_equal_step_counts(self, tied_pairs: Mask, original_mask: Mask) -> bool:
        """With one nonzero reward for all steps, the value determines the step count."""
        if np.array_equal(tied_pairs, original_mask):
            return True
        rewards = self.operator.rewards
        first_reward = rewards[tied_pairs.argmax()]
        return bool(first_reward != 0 and (rewards == first_reward).all(where=tied_pairs))

    def _minimize_step_counts(self, tied_pairs: Mask, is_absorbing: Mask) -> _Proposal:
        is_terminal, policy_pairs = self.is_fixed | is_absorbing, self.estimates.policy_pairs.copy()
        # The solver's policy is a much smaller graph, and usually shows that every state can terminate.
        if not self._chain_graph.find_backward_reachable(is_terminal).mask.all():
            tied_pairs = self._add_terminal_components(tied_pairs, is_terminal, policy_pairs)
        threads = self.operator.threads
        return _Proposal(*minimize_step_counts(self.graph, tied_pairs, is_terminal, policy_pairs, threads), is_terminal)

    def _add_terminal_components(self, tied_pairs: Mask, is_terminal: Mask, policy_pairs: Int64Array) -> Mask:
        """Where no optimal policy is absorbed almost surely, a zero-reward end component of value 0 is terminal.

        Write those states and their pairs, and return the tied pairs that keep almost-sure absorption possible.
        """
        graph = self.graph
        values, error_bounds, _ = self.estimates
        is_terminating = graph.find_almost_sure_reachable(is_terminal, tied_pairs).mask
        if is_terminating.all():
            return tied_pairs
        can_stay = ~is_terminating & (np.abs(values) <= error_bounds)
        components, internal_pairs = graph.find_end_components(
            tied_pairs & (self.operator.rewards == 0) & graph.broadcast_to_pairs(can_stay)
        )
        graph.select_first_pairs(internal_pairs, (components.label >= 0) & ~internal_pairs[policy_pairs], policy_pairs)
        is_terminal |= components.label >= 0
        return tied_pairs & ~(graph.broadcast_to_pairs(is_terminating) & graph.find_entering_pairs(~is_terminating))

    def _find_uncertified_states(self, proposal: _Proposal) -> Mask:
        """Mark the states where the policy's value is not proved to be within `error_bounds` of `values`.

        No terminating policy exceeds the optimal value, unless it accumulates the rounding error of a zero-mean cycle.
        """
        values, error_bounds, original_pairs = self.estimates
        policy_pairs, _, is_terminal = proposal
        chain = self.operator.restrict_to_policy(Policy(policy_pairs))
        graph = Graph(chain.csr)
        is_switched = (policy_pairs != original_pairs) & ~self.is_fixed
        # The policy's value minus `values` is the expected sum of its advantages, plus that difference at termination.
        terminal_differences = np.where(is_terminal & ~self.is_fixed, -values, 0)
        is_uniform = find_uniform_pairs(chain.csr, chain.rewards == 0, values)
        is_inexact = np.where(is_terminal, terminal_differences != 0, ~is_uniform)
        if not (is_switched.any() and is_inexact.any()):
            return np.zeros(len(values), np.bool_)
        is_unresolved = graph.find_backward_reachable(is_inexact, ~is_terminal).mask & ~is_terminal
        origin = ValueEstimates(values, np.zeros(len(values)), np.arange(len(values)))
        problem = SSPProblem(
            graph, chain.rewards, is_unresolved, None, origin, reward_remainders=chain.reward_remainders
        )
        problem = shift_problem_origin(problem, origin, chain.threads)
        problem.estimates.values[:] = terminal_differences
        min_error_bound = float(error_bounds.min(where=is_unresolved, initial=1))
        control = Control(threads=self.operator.threads, max_iterations=get_tuning().max_tie_breaking_iterations)
        result = solve_ssp(problem, Tolerance(max(min_error_bound, TINY), 0.01), control, is_single_pass=True)
        losses = np.abs(result.values) if chain.rewards.min() < 0 < chain.rewards.max() else -result.values
        is_certified = (result.error_bounds + losses) * (1 + 2 * EPS) <= error_bounds
        is_changed = graph.find_backward_reachable(is_switched, ~self.is_fixed).mask
        is_changed[is_certified] = False
        return is_changed
