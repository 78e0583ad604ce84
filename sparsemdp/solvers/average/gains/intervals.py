"""The best proved interval for the gain of each end component, and the policy that attains its lower end."""

from collections.abc import Callable

import numpy as np

from sparsemdp.bounds.average import compute_gain_floor, widen_interval
from sparsemdp.graph import Components, Graph
from sparsemdp.graph.closed_classes import find_closed_classes
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask
from sparsemdp.solvers.average.gains.batch import ComponentBatch
from sparsemdp.solvers.average.gains.residuals import BiasResidual
lazy from sparsemdp.solvers.average.gains.multiprecision import GainInterval

# Maps the lower and upper bounds to each component's target width, which is infinite if any width is acceptable.
type WidthFunction = Callable[[Float64Array, Float64Array], Float64Array]


class GainIntervals:
    """Bounds on the gains, initially those of h = 0. `internal_pairs` is None if no pair leaves its component.

    Attributes
    ----------
    lower, upper
        Per component: `policy_pairs` gains at least `lower` in every state, and no internal policy more than `upper`.
    floor
        Per component: a width that is attainable despite rounding error.
    min_spans
        Per component: the smallest width proved by a single h. If small, h solves the optimality equation everywhere.
    policy_pairs, bias
        Per state of a component: an internal pair, and the h from which it was derived.
    """

    def __init__(self, operator: BellmanOperator, components: Components, internal_pairs: Mask | None) -> None:
        self._operator, self._components, self._internal_pairs = operator, components, internal_pairs
        n_states, starts = operator.csr.n_states, components.indptr[:-1]
        self.policy_pairs, self.bias = arrays.allocate_int64(n_states), np.zeros(n_states)
        max_rewards, restricted = arrays.allocate_float64(n_states), operator
        if internal_pairs is not None:
            restricted = operator.with_rewards(np.where(internal_pairs, operator.rewards, -np.inf))
        restricted.backup_zero_values(max_rewards, self.policy_pairs)
        if components.count > 1 or len(components.order) < n_states:
            max_rewards = max_rewards[components.order]
        self.lower: Float64Array = np.minimum.reduceat(max_rewards, starts)
        self.upper: Float64Array = np.maximum.reduceat(max_rewards, starts)
        self.floor = compute_gain_floor(np.maximum(self.upper, -self.lower))
        if operator.reward_remainders is not None:
            rounded_pairs = operator.reward_remainders != 0
            if internal_pairs is not None:
                rounded_pairs &= internal_pairs
            rounded_states = Graph(operator.csr).reduce_to_states(rounded_pairs)
            is_rounded = np.logical_or.reduceat(rounded_states[components.order], starts)
            np.nextafter(self.lower, -np.inf, out=self.lower, where=is_rounded)
            np.nextafter(self.upper, np.inf, out=self.upper, where=is_rounded)
        self.min_spans = self.widths

    @property
    def widths(self) -> Float64Array:
        return self.upper - self.lower

    @property
    def error_bound(self) -> float:
        """Until the component that each state reaches is known, its gain may be that of any."""
        return float(self.upper.max() - self.lower.min())

    def find_too_wide(self, compute_targets: WidthFunction) -> Mask:
        return self.widths > compute_targets(self.lower, self.upper)

    def find_unconverged(self, compute_targets: WidthFunction) -> Mask:
        """Mark the components in which no single h has met the target width."""
        return self.min_spans > compute_targets(self.lower, self.upper)

    def extract_batch(self, is_selected: Mask) -> ComponentBatch:
        return ComponentBatch.extract(self._operator, self._components, self._internal_pairs, is_selected)

    def update_from_residual(self, batch: ComponentBatch, result: BiasResidual, compute_targets: WidthFunction) -> None:
        labels = batch.labels
        min_residuals, max_residuals = batch.reduce_min(result.residual), batch.reduce_max(result.residual)
        lower, upper = widen_interval(min_residuals, max_residuals, result.error)
        self.upper[labels] = np.minimum(self.upper[labels], upper)
        spans, previous_spans = upper - lower, self.min_spans[labels]
        self.min_spans[labels] = min_spans = np.minimum(spans, previous_spans)
        # Keep the policy of the best lower bound, until one h meets the target alone and so is accurate in every state.
        targets = compute_targets(self.lower, self.upper)[labels]
        is_converged = (min_spans <= targets) & np.isfinite(targets)
        is_better = np.where(is_converged, spans < previous_spans, lower > self.lower[labels])
        self._update_policy(batch, is_better, lower, result.policy_pairs, result.bias)

    def update_from_closed_classes(self, batch: ComponentBatch, result: BiasResidual) -> None:
        """Take the lower bound over the greedy policy's best closed class alone, and lead all other states there."""
        labels, csr, widths = batch.labels, batch.operator.csr, self.widths[batch.labels]
        if (widths <= self.floor[labels]).all():
            return
        classes = find_closed_classes(csr.select_rows(result.policy_pairs, threads=batch.operator.threads))
        class_minima = np.minimum.reduceat(result.residual[classes.order], classes.indptr[:-1])
        minima_by_state = np.append(class_minima, -np.inf)[classes.label]
        best_minima = batch.reduce_max(minima_by_state)
        lower, _ = widen_interval(best_minima, best_minima, result.error)
        is_better = lower - self.lower[labels] > widths / 2
        if is_better.any():
            graph, policy_pairs = Graph(csr), result.policy_pairs.copy()
            is_greedy = np.zeros(csr.n_pairs, np.bool_)
            is_greedy[policy_pairs] = True
            basin = graph.find_backward_reachable(minima_by_state == batch.broadcast_to_states(best_minima), is_greedy)
            graph.build_attractor_policy(graph.find_backward_reachable(basin.mask), policy_pairs)
            self._update_policy(batch, is_better, lower, policy_pairs, result.bias)

    def update_from_interval(self, batch: ComponentBatch, interval: GainInterval) -> None:
        """`batch` holds a single component."""
        labels, lower = batch.labels, np.array([interval.lower])
        self.upper[labels] = np.minimum(self.upper[labels], interval.upper)
        self._update_policy(batch, lower >= self.lower[labels], lower, interval.policy_pairs, interval.bias)

    def update_from_relaxation(self, relaxation: GainIntervals, is_attained: Mask) -> None:
        """Take the upper bounds of a model with greater rewards, and its policy in the components `is_attained`."""
        np.minimum(self.upper, relaxation.upper, out=self.upper)
        np.copyto(self.lower, relaxation.lower, where=is_attained)
        np.copyto(self.min_spans, relaxation.min_spans, where=is_attained)
        states = self._components.order[np.repeat(is_attained, self._components.sizes)]
        self.policy_pairs[states], self.bias[states] = relaxation.policy_pairs[states], relaxation.bias[states]

    def _update_policy(
        self, batch: ComponentBatch, is_better: Mask, lower: Float64Array, local_pairs: Int64Array, bias: Float64Array
    ) -> None:
        self.lower[batch.labels[is_better]] = lower[is_better]
        if is_better.all():
            self.policy_pairs[batch.states], self.bias[batch.states] = batch.to_original_pairs(local_pairs), bias
        elif is_better.any():
            is_updated = np.repeat(is_better, np.diff(batch.offsets))
            states = np.arange(len(self.bias))[batch.states][is_updated]
            self.policy_pairs[states] = batch.to_original_pairs(local_pairs[is_updated])
            self.bias[states] = bias[is_updated]
