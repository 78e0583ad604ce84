"""Bounds on the optimal gain of every state, and a policy whose gain lies within them."""

import math
from typing import NamedTuple

import numpy as np

from sparsemdp.bounds.average import (
    MIN_GAIN_FLOOR,
    bound_mixture,
    compute_default_mixture_tolerance,
    compute_default_widths,
    compute_gain_floor,
)
from sparsemdp.bounds.shortest_path import Tolerance
from sparsemdp.graph import Components, Graph, Region
from sparsemdp.graph.closed_classes import create_contiguous_components, find_closed_classes, select_components
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.reductions.shortest_path import SSPProblem, ValueEstimates, ZeroRewardMECs
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask
from sparsemdp.runtime.control import Control
from sparsemdp.solvers.average.gains import GainSolver, WidthFunction
from sparsemdp.solvers.average.penalties import narrow_with_clipped_penalties
from sparsemdp.solvers.average.ties import TieBreaker, compute_tie_widths, may_have_ties
from sparsemdp.solvers.total.criterion import SSPResult, solve_ssp

_MAX_FLOOR_FACTOR = 2.0**16  # By which a width may exceed the floor of the recurrent rewards.


class Optimum(NamedTuple):
    """In every state the optimal gain, and that of `policy_pairs`, lie from `origin` + `lower` to `origin` + `upper`.

    The sums are not formed, because their rounding error could exceed the tolerance. All gains broadcast.
    """

    origin: Float64Array
    lower: Float64Array
    upper: Float64Array
    gain: Float64Array  # An estimate.
    bias: Float64Array  # An estimate.
    policy_pairs: Int64Array
    failure: str | None = None  # Why the tolerance was not met.


def find_optimum(
    operator: BellmanOperator, tol: float | None, control: Control, initial_bias: Float64Array | None = None
) -> Optimum:
    graph, all_states = Graph(operator.csr), create_contiguous_components(np.array([0, operator.csr.n_states]))
    gain_solver = GainSolver(operator, all_states, None, control)
    # No floor applies before the end components are known: a large transient reward would raise it needlessly.
    compute_targets = _create_width_function(tol, 0.0)
    if initial_bias is not None:
        gain_solver.set_initial_bias(initial_bias, compute_targets)
    if gain_solver.try_value_iteration(compute_targets) and not may_have_ties(operator, graph, gain_solver):
        return _create_uniform_optimum(gain_solver)
    if reason := control.get_stop_reason():
        return _create_uniform_optimum(gain_solver, reason)
    components, internal_pairs = graph.find_end_components()
    if components.count > 1 or not internal_pairs.all():
        model_floor = gain_solver.floor
        gain_solver = GainSolver(operator, components, internal_pairs, control)
        np.minimum(
            gain_solver.floor, model_floor, out=gain_solver.floor
        )  # A penalty on internal pairs does not raise it.
        if initial_bias is not None:
            gain_solver.set_initial_bias(initial_bias, compute_targets)
    return _MultichainSolver(operator, graph, components, internal_pairs, gain_solver, tol, control).solve()


def estimate_chain_bias(
    chain: BellmanOperator, tol: float | None, control: Control
) -> tuple[Float64Array, Float64Array]:
    """Estimate the gain and the bias of each recurrent state, with a residual well within `tol`. Others get 0."""
    classes = find_closed_classes(chain.csr)
    gain_solver = GainSolver(chain, classes, None, control)
    compute_targets = _create_width_function(tol, 0.0)
    gain_solver.refine_in_float64(lambda lower, upper: np.maximum(compute_targets(lower, upper) / 8, gain_solver.floor))
    return np.append(gain_solver.lower / 2 + gain_solver.upper / 2, 0.0)[classes.label], gain_solver.bias


def _create_width_function(tol: float | None, floor: Float64Array | float) -> WidthFunction:
    """Allot half the tolerance to the components' gains, and the remainder to the selection among them."""
    if tol is not None:
        return lambda lower, _: np.full(len(lower), tol / 2)
    return lambda lower, upper: np.maximum(compute_default_widths(lower, upper), floor)


def _create_uniform_optimum(gain_solver: GainSolver, failure: str | None = None) -> Optimum:
    """Every policy reaches some component almost surely, so the extreme bounds hold in every state."""
    lower, upper = gain_solver.lower.min(keepdims=True), gain_solver.upper.max(keepdims=True)
    return Optimum(
        np.zeros(1), lower, upper, lower / 2 + upper / 2, gain_solver.bias, gain_solver.policy_pairs, failure
    )


class _MultichainSolver:
    """Computes the gain of each maximal end component, selects the components to stay in, and breaks ties by bias."""

    def __init__(
        self,
        operator: BellmanOperator,
        graph: Graph,
        components: Components,
        internal_pairs: Mask,
        gain_solver: GainSolver,
        tol: float | None,
        control: Control,
    ) -> None:
        self._operator, self._graph = operator, graph
        self._components, self._internal_pairs = components, internal_pairs
        self._gain_solver, self._tol, self._control = gain_solver, tol, control
        self._representatives = components.order[components.indptr[:-1]]
        self._cached_region: tuple[Mask, Region] | None = None
        self._is_dominated = self._find_dominated_components()
        self._width_function = _create_width_function(tol, gain_solver.floor)

    def solve(self) -> Optimum:
        gain_solver, components, internal_pairs = self._gain_solver, self._components, self._internal_pairs
        compute_targets, is_solved = self._compute_targets, ~self._is_dominated
        has_penalties = narrow_with_clipped_penalties(
            self._operator, components, internal_pairs, gain_solver, compute_targets, self._control
        )
        if components.count == 1 and (has_penalties or not internal_pairs.all()):
            gain_solver.try_value_iteration(compute_targets)
        if failure := gain_solver.narrow_intervals(compute_targets) or self._refine_to_recurrent_floor():
            return _create_uniform_optimum(gain_solver, failure)
        tie_breaker = TieBreaker(
            self._operator,
            self._graph,
            components,
            internal_pairs,
            gain_solver,
            is_solved,
            compute_targets,
            self._control,
        )
        max_gain, n_states = float(gain_solver.upper.max()), len(gain_solver.bias)
        is_best = is_solved & (max_gain - gain_solver.lower <= compute_targets(gain_solver.lower, gain_solver.upper))
        is_best &= gain_solver.upper + compute_tie_widths(gain_solver) >= gain_solver.lower.max()
        region = self._find_almost_sure_region(is_best)
        estimates = ValueEstimates(np.full(n_states, max_gain), np.zeros(n_states), gain_solver.policy_pairs.copy())
        self._graph.build_attractor_policy(region, estimates.policy_pairs)
        # Leaving a dominated component is proved better than staying, so its lower bound may stand for its gain.
        assumed_gains = np.where(is_best, max_gain, np.where(is_solved, gain_solver.upper, gain_solver.lower))
        if self._tol is None:
            tolerance = compute_default_mixture_tolerance(assumed_gains[is_solved], gain_solver.floor[is_solved])
        else:
            tolerance = Tolerance(self._tol / 8)
        result, is_final = SSPResult(*estimates, 0.0), is_best
        if not region.mask.all():
            result, is_suboptimal_final = self._select_final_components(region, assumed_gains, estimates, tolerance)
            if not math.isfinite(result.error_bound):
                return _create_uniform_optimum(gain_solver, result.failure)
            is_final = is_best | is_suboptimal_final
        lower, upper = bound_mixture(result.error_bounds, assumed_gains[is_final], gain_solver.lower[is_final])
        gain = np.where(region.mask, gain_solver.lower[is_best].max() / 2 + max_gain / 2, result.values)
        failure = None if result.error_bound <= gain_solver.floor[is_final].max() else result.failure
        bias, policy_pairs = gain_solver.bias, result.policy_pairs
        if improved := tie_breaker.maximize_bias(result, region, assumed_gains, tolerance, is_greedy=not has_penalties):
            lower, bias, policy_pairs = np.minimum(lower, improved.lower), improved.bias, improved.policy_pairs
        return Optimum(result.values, lower, upper, gain, bias, policy_pairs, failure)

    def _compute_targets(self, lower: Float64Array, upper: Float64Array) -> Float64Array:
        return np.where(self._is_dominated, np.inf, self._width_function(lower, upper))

    def _refine_to_recurrent_floor(self) -> str | None:
        """If a floor limits the default tolerance, lower it to that of the policy's recurrent rewards, and narrow."""
        operator, gain_solver, components = self._operator, self._gain_solver, self._components
        min_floors = np.maximum(compute_default_widths(gain_solver.lower, gain_solver.upper), MIN_GAIN_FLOOR)
        if self._tol is not None or not (~self._is_dominated & (gain_solver.floor > min_floors)).any():
            return None
        chain = operator.csr.select_rows(gain_solver.policy_pairs, threads=operator.threads)
        is_recurrent = find_closed_classes(chain).label >= 0
        magnitudes = np.where(is_recurrent, np.abs(operator.rewards[gain_solver.policy_pairs]), 0.0)
        magnitudes = np.maximum.reduceat(magnitudes[components.order], components.indptr[:-1])
        np.minimum(gain_solver.floor, compute_gain_floor(magnitudes), out=gain_solver.floor, where=magnitudes > 0)
        gain_solver.refine_in_float64(self._compute_targets)
        accepted_widths = np.minimum(gain_solver.widths, _MAX_FLOOR_FACTOR * gain_solver.floor)
        is_above_target = accepted_widths > self._compute_targets(gain_solver.lower, gain_solver.upper)
        np.maximum(gain_solver.floor, accepted_widths, out=gain_solver.floor, where=is_above_target)
        return gain_solver.narrow_intervals(self._compute_targets)

    def _find_dominated_components(self) -> Mask:
        """Mark the components whose best reward is below a gain that they reach almost surely. They are not solved."""
        gain_solver, max_lower = self._gain_solver, self._gain_solver.lower.max()
        is_dominated: Mask = gain_solver.upper < max_lower
        if is_dominated.any():
            is_dominated &= self._find_almost_sure_region(gain_solver.lower == max_lower).mask[self._representatives]
        return is_dominated

    def _select_final_components(
        self, region: Region, assumed_gains: Float64Array, estimates: ValueEstimates, tolerance: Tolerance
    ) -> tuple[SSPResult, Mask]:
        """Solve for the states outside `region`, and mark the components in which their policy stays."""
        components, is_unresolved = self._components, ~region.mask
        is_candidate = is_unresolved[self._representatives]
        collapsed_pairs = self._internal_pairs & self._graph.broadcast_to_pairs(is_unresolved)
        collapsed = ZeroRewardMECs(
            select_components(components, is_candidate), collapsed_pairs, assumed_gains[is_candidate]
        )
        problem = SSPProblem(self._graph, None, is_unresolved, None, estimates, collapsed)
        result = solve_ssp(problem, tolerance, self._control.create_inner_control())
        is_internal = self._internal_pairs[result.policy_pairs[components.order]]
        is_final = is_candidate & np.logical_and.reduceat(is_internal, components.indptr[:-1])
        np.copyto(result.policy_pairs, self._gain_solver.policy_pairs, where=self._broadcast_to_states(is_final))
        return result, is_final

    def _find_almost_sure_region(self, is_target: Mask) -> Region:
        """Find the states from which some policy reaches the components `is_target` almost surely."""
        if is_target.all():  # Every policy reaches some component.
            n_states = self._graph.csr.n_states
            return Region(np.ones(n_states, np.bool_), np.arange(n_states, dtype=np.int32), n_states, None)
        if self._cached_region is None or not np.array_equal(self._cached_region[0], is_target):
            region = self._graph.find_almost_sure_reachable(self._broadcast_to_states(is_target))
            self._cached_region = is_target, region
        return self._cached_region[1]

    def _broadcast_to_states(self, component_mask: Mask) -> Mask:
        return np.asarray(np.append(component_mask, False)[self._components.label])
