"""The solution of a finite-horizon problem."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp.bounds.horizon import Accuracy
from sparsemdp.model import MDP
from sparsemdp.model.labels import get_label
from sparsemdp.operators.bellman import negate_if_minimizing
from sparsemdp.operators.one_step import q_values
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask
from sparsemdp.solution import SolutionBase, check_step, format_preview
from sparsemdp.solvers.horizon.intervals import compute_interval_bounds
lazy from sparsemdp.operators.action_gaps import PairIndex, compute_expectations

_MAX_UNIFORM_MARGIN = 1e-6  # The default tolerance of `solve`. A wider margin is refined by interval arithmetic.


@dataclass(frozen=True, eq=False, repr=False)
class HorizonSolution(SolutionBase):
    """Values and policy by time and state, with a proved bound on their error.

    Attributes
    ----------
    values
        (steps + 1, S): row t is the value before decision t, and the last row holds the terminal values.
        With keep="first", row 0 alone: (1, S).
    policy
        (steps, S): row t holds the action ids of decision t. With keep="first", row 0 alone.
        From `evaluate_horizon` with a stochastic policy, a copy of its probabilities: (S, A) or (steps, S, A).
    error_bound
        In every row and state, bounds the distance of `values` from the optimum and from the value of the policy.
    lower, upper
        Bounds per entry, shaped like `values`. Their width is relative if all rewards have the same sign.
    iterations
        The number of batches of steps. Under a limit or callback, each batch is one step.
    method
        "backward_induction".
    history
        After each iteration, the error bound of extrapolating the remaining steps.
    mdp, steps, discount, minimize
        The arguments of the solve. Of a list of models, `mdp` is the first.
    """

    values: Float64Array
    policy: NDArray[Any]
    error_bound: float
    iterations: int
    history: Float64Array
    mdp: MDP
    steps: int
    discount: float
    minimize: bool
    _accuracy: Accuracy
    _frozen: Mask | None  # The absorbing states if the values are probabilities, else None.
    method: str = "backward_induction"
    _later_models: tuple[MDP, ...] = ()  # Those of steps 1, 2, … of a period.
    _is_evaluation: bool = False

    def action(self, state: Hashable, step: int = 0) -> Any:
        """Return the action label for `state` at `step`; for a stochastic policy, a dict of label to probability."""
        if not self.is_stochastic:
            return super().action(state, step)
        tables = self._get_probabilities_by_step()
        check_step(step, len(tables))
        probabilities = enumerate(tables[step, self._get_state_index(state)].tolist())
        labels = self.mdp.action_labels
        return {get_label(labels, action): probability for action, probability in probabilities if probability > 0}

    def to_index_columns(self, states: Int64Array | None = None, steps: int | None = None) -> dict[str, NDArray[Any]]:
        if not self.is_stochastic:
            return super().to_index_columns(states, steps)
        selection = slice(None) if states is None else states
        tables = self._get_probabilities_by_step()[:steps, selection]
        step_indices, rows, actions = np.nonzero(tables > 0)
        state_indices = np.arange(self.mdp.n_states)[selection][rows]
        return {
            "step": step_indices,
            "state": state_indices,
            "action": actions,
            "value": self.values[step_indices, state_indices],
            "probability": tables[step_indices, rows, actions],
        }

    def _get_probabilities_by_step(self) -> Float64Array:
        """Return the (S, A) table of each stored decision."""
        row_count = min(self.steps, len(self.values))
        if self.policy.ndim == 3:
            return self.policy[:row_count]
        return np.broadcast_to(self.policy, (row_count, *self.policy.shape))

    @property
    def _models(self) -> tuple[MDP, ...]:
        return self.mdp, *self._later_models

    @cached_property
    def lower(self) -> Float64Array:
        lower = self.values - self._compute_margins()
        if self._interval_bounds is not None:
            np.fmax(lower, np.minimum(self._interval_bounds[0], self.values), out=lower)
        return lower if self._frozen is None else np.maximum(lower, 0, out=lower)

    @cached_property
    def upper(self) -> Float64Array:
        upper = self.values + self._compute_margins()
        if self._interval_bounds is not None:
            np.fmin(upper, np.maximum(self._interval_bounds[1], self.values), out=upper)
        return upper if self._frozen is None else np.minimum(upper, 1, out=upper)

    @cached_property
    def _interval_bounds(self) -> tuple[Float64Array, Float64Array] | None:
        has_all_rows = len(self.values) > self.steps
        is_optimal_reward = self._frozen is None and not self._is_evaluation
        if not (is_optimal_reward and has_all_rows) or self._accuracy.absolute <= _MAX_UNIFORM_MARGIN:
            return None
        return compute_interval_bounds(self._models, self.policy, self.values[-1], self.discount, self.minimize)

    def _compute_margins(self) -> Float64Array:
        min_abs_value = 0.0
        if len(self.values) > self.steps:
            min_abs_value = float(np.abs(self.values).min(where=self.values != 0, initial=1.0))
        min_probability = min(float(csr.data.min()) for csr in {mdp.csr for mdp in self._models})
        min_abs_product = self.discount * min_abs_value * min_probability
        margins = self._accuracy.compute_margins(self.values, min_abs_product)
        if self._frozen is not None:
            margins[:, self._frozen] = 0
        return margins

    def _compute_action_gaps(self, states: Int64Array, actions: NDArray[Any], steps: Int64Array | None) -> Float64Array:
        assert steps is not None
        if len(self.values) <= self.steps:
            raise ValueError('gap=True needs the values of the next step, which were not stored. Pass keep="all".')
        get_pair_index, gaps = lru_cache(maxsize=1)(PairIndex), np.empty(len(states))
        step_indptr = np.searchsorted(steps, np.arange(self.steps + 1))
        for step in np.flatnonzero(np.diff(step_indptr)):
            next_values, rows = self.values[step + 1], slice(step_indptr[step], step_indptr[step + 1])
            mdp = self._models[step % len(self._models)]
            pair_index = get_pair_index(mdp)
            if self._frozen is None:
                q = q_values(mdp, next_values, discount=self.discount)
            else:
                q = np.where(pair_index.broadcast_to_pairs(self._frozen), 0, compute_expectations(mdp, next_values))
            gaps[rows] = pair_index.compute_gaps(negate_if_minimizing(q, self.minimize), states[rows], actions[rows])
        return gaps

    def __repr__(self) -> str:
        policy_preview = f"policy[0]={format_preview(self.policy[0])}" if self.steps else "no decision"
        if self.is_stochastic:
            policy_preview = f"policy={format_preview(self.policy)}"
        return (
            f"HorizonSolution(steps={self.steps}, error_bound={self.error_bound:.2g},\n"
            f"  values[0]={format_preview(self.values[0])},\n"
            f"  {policy_preview})"
        )
