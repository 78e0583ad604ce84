"""Among the gain-optimal policies, find one of maximal bias. docs/proofs.md derives the reduction.

A pair is *tight* if it attains g + h = r + P·h in its end component. The closed classes of a gain-optimal policy lie in
the end components of the tight pairs, the *critical components*.
"""

import logging
import math
from typing import NamedTuple

import numpy as np

from sparsemdp.bounds.average import bound_mixture, compute_advantage_intervals
from sparsemdp.bounds.shortest_path import Tolerance
from sparsemdp.errors import ModelError
from sparsemdp.graph import Components, Graph, Region
from sparsemdp.graph.closed_classes import find_closed_classes, select_components
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.reductions.rewards import UndefinedValueError
from sparsemdp.reductions.shortest_path import SSPProblem, ValueEstimates, ZeroRewardMECs
from sparsemdp.reductions.successors import compute_expected_changes
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.floats import EPS
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.average.gains import GainSolver, WidthFunction
from sparsemdp.solvers.total.criterion import SSPResult, solve_ssp

logger = logging.getLogger(__name__)

_TIE_RTOL = 1e-12  # Relative width of a gain's interval at which ties are decided.
_SCREENING_FACTOR = 16  # A tied pair can appear worse by the residual times a cycle length.
_TIE_FACTOR = 256
_OFFSET_RTOL = 1e-9
_MIN_REWARD = -1e303  # Keeps the sums of penalties near the float64 limit finite.


class Improvement(NamedTuple):
    policy_pairs: Int64Array
    lower: Float64Array  # A proved lower bound on the policy's gain, relative to the optimal gain's estimate.
    bias: Float64Array  # An estimate.


class _CriticalComponents(NamedTuple):
    components: Components
    tight_pairs: Mask

    @property
    def has_ties(self) -> bool:
        """Whether there is more than one closed class of tight pairs."""
        return self.components.count > 1 or int(np.count_nonzero(self.tight_pairs)) > len(self.components.order)


def may_have_ties(operator: BellmanOperator, graph: Graph, gain_solver: GainSolver) -> bool:
    """Return whether a policy may have a greater bias than that of `search`, whose one component is the whole model."""
    if operator.csr.n_pairs == operator.csr.n_states:
        return False
    tight_pairs = _find_tight_pairs(operator, gain_solver, gain_solver.lower - _compute_screening_slack(gain_solver))
    return _find_tight_components(operator, graph, gain_solver, tight_pairs).has_ties


def compute_tie_widths(gain_solver: GainSolver) -> Float64Array:
    """Return for each component the width to which its gain is narrowed before ties are decided."""
    return np.maximum(gain_solver.floor, _TIE_RTOL * np.maximum(gain_solver.lower, -gain_solver.upper))


def _compute_screening_slack(gain_solver: GainSolver) -> Float64Array:
    return _SCREENING_FACTOR * (gain_solver.widths + gain_solver.floor)


def _find_tight_pairs(operator: BellmanOperator, gain_solver: GainSolver, thresholds: Float64Array) -> Mask:
    """Mark the policy's pairs and those whose advantage reaches their state's threshold, unless that is infinite."""
    q_values = operator.compute_q_values(gain_solver.bias) if gain_solver.bias.any() else operator.rewards
    tight_pairs: Mask = q_values >= np.repeat(thresholds + gain_solver.bias, np.diff(operator.csr.state_indptr))
    tight_pairs[gain_solver.policy_pairs] |= thresholds < np.inf
    if np.count_nonzero(tight_pairs) > np.count_nonzero(thresholds < np.inf):
        tight_pairs &= ~_find_duplicate_pairs(operator, gain_solver.policy_pairs)
    return tight_pairs


def _find_duplicate_pairs(operator: BellmanOperator, policy_pairs: Int64Array) -> Mask:
    """Mark the other pairs that have the transitions of their state's entry of `policy_pairs`, and no greater reward.

    Rows are compared by their products with a random vector. A collision could only leave a tie unresolved.
    """
    csr = operator.csr
    checksums = operator.with_rewards(np.zeros(csr.n_pairs)).compute_q_values(
        np.random.default_rng(0).random(csr.n_states)
    )
    same_state_pairs = np.repeat(policy_pairs, np.diff(csr.state_indptr))
    is_duplicate: Mask = (checksums == checksums[same_state_pairs]) & (
        operator.rewards <= operator.rewards[same_state_pairs]
    )
    is_duplicate[policy_pairs] = False
    return is_duplicate


def _find_tight_components(
    operator: BellmanOperator, graph: Graph, gain_solver: GainSolver, tight_pairs: Mask
) -> _CriticalComponents:
    policy_pairs = gain_solver.policy_pairs
    if np.count_nonzero(tight_pairs) != len(policy_pairs) or not tight_pairs[policy_pairs].all():
        return _CriticalComponents(*graph.find_end_components(tight_pairs))
    # The end components of a Markov chain are its closed classes, which need no predecessor lists.
    classes = find_closed_classes(operator.csr.select_rows(policy_pairs, threads=operator.threads))
    tight_pairs[policy_pairs] = classes.label >= 0
    return _CriticalComponents(classes, tight_pairs)


class TieBreaker:
    def __init__(
        self,
        operator: BellmanOperator,
        graph: Graph,
        components: Components,
        internal_pairs: Mask,
        gain_solver: GainSolver,
        is_solved: Mask,
        compute_targets: WidthFunction,
        control: Control,
    ) -> None:
        """Find the critical components of the components `is_solved`, and refine `gain_solver` if there may be ties."""
        self._operator, self._graph = operator, graph
        self._components, self._internal_pairs = components, internal_pairs
        self._gain_solver, self._is_solved, self._compute_targets = gain_solver, is_solved, compute_targets
        self._control, self._pair_counts = control, np.diff(operator.csr.state_indptr)
        self._critical = self._find_constant_reward_components() or self._find_and_refine_critical_components()

    def maximize_bias(
        self, gains: SSPResult, region: Region, assumed_gains: Float64Array, tolerance: Tolerance, *, is_greedy: bool
    ) -> Improvement | None:
        """Return a policy of maximal bias, or None to keep the policy of `gains`.

        `gains` holds the optimal mixtures of the components' `assumed_gains`, to within `tolerance`. `region` reaches
        the best components almost surely. `is_greedy` is whether the search's policy is greedy for unclipped rewards.
        """
        operator, graph, n_states = self._operator, self._graph, self._graph.csr.n_states
        if operator.csr.n_pairs == n_states:
            return None
        if is_greedy and self._internal_pairs.all() and not self._critical.has_ties:
            return None
        staying_gains = self._broadcast_to_states(assumed_gains + self._compute_slack(), -np.inf)
        may_stay = staying_gains >= gains.values - gains.error_bounds
        critical, tight_pairs = self._critical
        is_candidate = may_stay[critical.order[critical.indptr[:-1]]]
        if not is_candidate.any():
            return None
        if not is_candidate.all():
            critical = select_components(critical, is_candidate)
            tight_pairs = tight_pairs & graph.broadcast_to_pairs(critical.label >= 0)
        logger.info("Maximising the bias over %d critical components", critical.count)
        potential = np.where(may_stay, self._gain_solver.bias, 0.0)
        offsets, staying_pairs = self._maximize_offsets(critical, tight_pairs, potential)
        if not np.isfinite(offsets).all():
            return None
        if is_greedy and self._internal_pairs.all() and critical.count == self._components.count == is_candidate.size:
            # Every policy of tight pairs leads to the one critical component of its end component.
            lower = self._bound_policy_gain(staying_pairs, gains, region, assumed_gains, tolerance)
            return None if lower is None else Improvement(staying_pairs, lower, potential)
        enabled_pairs = None
        if not region.mask.all():
            enabled_pairs = self._find_gain_preserving_pairs(gains, region)
            # Every state needs a proper policy, which rounding error in that mask could rule out.
            if not graph.find_backward_reachable(critical.label >= 0, enabled_pairs).mask.all():
                return None
        advantages = operator.compute_advantages(potential) if potential.any() else operator.rewards
        rewards = advantages - np.repeat(gains.values, self._pair_counts)
        np.minimum(rewards, 0, out=rewards, where=self._internal_pairs & graph.broadcast_to_pairs(may_stay))
        np.maximum(rewards, _MIN_REWARD, out=rewards)
        rewards[tight_pairs] = 0
        estimates = ValueEstimates(np.zeros(n_states), np.zeros(n_states), gains.policy_pairs.copy())
        collapsed = ZeroRewardMECs(critical, tight_pairs, offsets)
        problem = SSPProblem(graph, rewards, np.ones(n_states, np.bool_), enabled_pairs, estimates, collapsed)
        try:
            result = solve_ssp(problem, Tolerance(None), self._control.create_inner_control(), is_single_pass=True)
        except (
            ModelError,
            UndefinedValueError,
        ):  # The sums overflow, or a cycle's loss rounds to 0. The gains still hold.
            return None
        if not math.isfinite(result.error_bound):
            return None
        policy_pairs = result.policy_pairs
        is_final = np.logical_and.reduceat(tight_pairs[policy_pairs[critical.order]], critical.indptr[:-1])
        np.copyto(policy_pairs, staying_pairs, where=np.append(is_final, False)[critical.label])
        lower = self._bound_policy_gain(policy_pairs, gains, region, assumed_gains, tolerance)
        return None if lower is None else Improvement(policy_pairs, lower, result.values + potential)

    def _find_constant_reward_components(self) -> _CriticalComponents | None:
        """If every solved component has h = 0 and one reward, as an absorbing state does, all its pairs are tight."""
        gain_solver, components, is_solved = self._gain_solver, self._components, self._is_solved
        if gain_solver.min_spans[is_solved].any() or gain_solver.bias.any():
            return None
        tight_pairs = self._internal_pairs
        if not is_solved.all():
            components = select_components(components, is_solved)
            tight_pairs = tight_pairs & self._graph.broadcast_to_pairs(components.label >= 0)
        pairs, state_indptr = self._operator.csr.list_pairs(components.order)
        rewards = np.where(tight_pairs[pairs], self._operator.rewards[pairs], np.inf)
        min_rewards = np.minimum.reduceat(rewards, state_indptr[components.indptr[:-1]])
        return (
            _CriticalComponents(components, tight_pairs)
            if (min_rewards == gain_solver.upper[is_solved]).all()
            else None
        )

    def _find_and_refine_critical_components(self) -> _CriticalComponents:
        gain_solver = self._gain_solver
        critical = self._find_critical_components(_compute_screening_slack(gain_solver))
        if not critical.has_ties:
            return critical

        def compute_tie_targets(lower: Float64Array, upper: Float64Array) -> Float64Array:
            targets = np.minimum(compute_tie_widths(gain_solver), self._compute_targets(lower, upper))
            return np.where(self._is_solved, targets, np.inf)

        gain_solver.refine_in_float64(compute_tie_targets, get_tuning().max_tie_refinement_stall_count)
        return self._find_critical_components(self._compute_slack())

    def _find_critical_components(self, slack: Float64Array) -> _CriticalComponents:
        thresholds = self._broadcast_to_states(
            np.where(self._is_solved, self._gain_solver.lower - slack, np.inf), np.inf
        )
        tight_pairs = _find_tight_pairs(self._operator, self._gain_solver, thresholds) & self._internal_pairs
        return _find_tight_components(self._operator, self._graph, self._gain_solver, tight_pairs)

    def _compute_slack(self) -> Float64Array:
        """Return for each component the loss of gain that still counts as a tie."""
        gain_solver = self._gain_solver
        max_slack = self._compute_targets(gain_solver.lower, gain_solver.upper) / 2
        return np.where(
            self._is_solved, np.minimum(_TIE_FACTOR * gain_solver.widths + gain_solver.floor, max_slack), 0.0
        )

    def _maximize_offsets(
        self, critical: Components, tight_pairs: Mask, potential: Float64Array
    ) -> tuple[Float64Array, Int64Array]:
        """Return the maximal long-run mean of −`potential` in each critical component, and pairs that attain it."""
        if not (self._critical.has_ties and potential.any()):  # A common offset affects no decision.
            policy_pairs = self._gain_solver.policy_pairs.copy()
            self._graph.select_first_pairs(tight_pairs, critical.label >= 0, policy_pairs)
            return np.zeros(critical.count), policy_pairs
        rewards, policy_pairs = np.repeat(-potential, self._pair_counts), self._gain_solver.policy_pairs
        labels, is_critical = self._components.label[critical.order[critical.indptr[:-1]]], critical.label >= 0
        is_one_to_one = np.array_equal(np.sort(labels), np.arange(self._components.count))
        if is_one_to_one and 2 * len(critical.order) > len(self._components.order):
            # The end components are hardly larger, and their linear solver is already set up.
            is_disabled = ~tight_pairs
            is_disabled[policy_pairs] &= is_critical
            rewards[is_disabled] = _MIN_REWARD
            gain_solver = self._gain_solver.with_rewards(rewards)
        else:
            gain_solver = GainSolver(self._operator.with_rewards(rewards), critical, tight_pairs, self._control)
            labels = np.arange(critical.count, dtype=np.int32)
        gain_solver.assume_good_policy()
        targets = np.maximum(gain_solver.floor, _OFFSET_RTOL * gain_solver.widths)
        gain_solver.refine_in_float64(lambda *_: targets, get_tuning().max_tie_offset_stall_count)
        return gain_solver.lower[labels], np.where(is_critical, gain_solver.policy_pairs, policy_pairs)

    def _find_gain_preserving_pairs(self, gains: SSPResult, region: Region) -> Mask:
        """Mark the pairs with P·g = g: exactly in `region`, and elsewhere up to the error of the gains."""
        graph, abs_gains = self._graph, np.abs(gains.values)
        errors = gains.error_bounds + _TIE_FACTOR * _TIE_RTOL * abs_gains + 4 * EPS * abs_gains
        # A self-loop contributes no error, so a pair that rarely leaves its state is judged by its other successors.
        is_preserving: Mask = compute_expected_changes(graph.csr, gains.values - errors, gains.values + errors) >= 0
        is_preserving &= ~(graph.broadcast_to_pairs(region.mask) & graph.find_entering_pairs(~region.mask))
        is_preserving[gains.policy_pairs] = True
        return is_preserving | self._internal_pairs

    def _bound_policy_gain(
        self,
        policy_pairs: Int64Array,
        gains: SSPResult,
        region: Region,
        assumed_gains: Float64Array,
        tolerance: Tolerance,
    ) -> Float64Array | None:
        """Bound the policy's gain minus `gains.values` from below; return None if the loss exceeds a tie."""
        operator, gain_solver = self._operator, self._gain_solver
        csr = operator.csr.select_rows(policy_pairs, threads=operator.threads)
        classes = find_closed_classes(csr)
        order, starts = classes.order, classes.indptr[:-1]
        labels = self._components.label[order[starts]]
        is_unchanged = np.logical_and.reduceat(policy_pairs[order] == gain_solver.policy_pairs[order], starts)
        attained_gains = np.where(is_unchanged, gain_solver.lower[labels], -np.inf)
        if not is_unchanged.all():
            chain = operator.transform_rewards(lambda rewards: rewards[policy_pairs], csr)
            advantages, errors = compute_advantage_intervals(chain, gain_solver.bias)
            np.fmax(attained_gains, np.minimum.reduceat((advantages - 2 * errors)[order], starts), out=attained_gains)
        values = np.where(region.mask, gains.values, self._broadcast_to_states(assumed_gains, 0.0))
        class_values, error_bounds = values[order[starts]], np.zeros(len(values))
        if not (
            class_values - attained_gains <= 1.5 * self._compute_targets(gain_solver.lower, gain_solver.upper)[labels]
        ).all():
            return None
        if not region.mask.all():
            if (is_unresolved := ~region.mask & (classes.label < 0)).any():
                estimates = ValueEstimates(values, error_bounds, np.arange(len(values)))
                problem = SSPProblem(Graph(csr), None, is_unresolved, None, estimates)
                mixture = solve_ssp(problem, tolerance, self._control.create_inner_control())
                values, error_bounds = mixture.values, mixture.error_bounds
            max_loss = tolerance.compute_allowed_errors(gains.values)
            is_tied = values + error_bounds >= gains.values - gains.error_bounds - max_loss
            if not (is_tied & (error_bounds <= gains.error_bounds + max_loss)).all():
                return None
        return bound_mixture(error_bounds + np.abs(gains.values - values), class_values, attained_gains)[0]

    def _broadcast_to_states(self, by_component: Float64Array, default: float) -> Float64Array:
        return np.asarray(np.append(by_component, default)[self._components.label])
