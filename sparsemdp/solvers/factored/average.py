"""The optimal gain of a factored model, or that of a policy, if it is the same in every state."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, override

import numpy as np

from sparsemdp.bounds.constant_gain import GainBound
from sparsemdp.iteration.constant_gain import ConstantGainCriterion
from sparsemdp.iteration.driver import run_iteration
from sparsemdp.model import MDP
from sparsemdp.model.factored.mdp import FactoredMDP
from sparsemdp.operators.bellman import ResidualStats, negate_if_minimizing
from sparsemdp.operators.factored.bellman import FactoredOperator
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.control import Control
from sparsemdp.solvers.discounted.iterate import DiscountedIterate
from sparsemdp.solvers.factored.auto import run_factored_auto
from sparsemdp.solvers.factored.expansion import expand_after_failure
from sparsemdp.solvers.factored.one_step import create_policy_operator
from sparsemdp.solvers.factored.submodels import expand_relevant_pairs


class FactoredAverageResult(NamedTuple):
    gain: float
    relative_values: Float64Array  # An estimate of the bias up to a constant, without a bound.
    actions: Int64Array  # Flat action indices.
    error_bound: float  # Of the gain.
    failure: str | None  # The reason why the result misses the tolerance.


def solve_factored_average(
    mdp: FactoredMDP,
    control: Control,
    *,
    tol: float | None = None,
    minimize: bool = False,
    actions: Int64Array | None = None,
    initial_values: Float64Array | None = None,
) -> FactoredAverageResult | MDP:
    """Return the optimal gain, or that of the policy `actions`; or the explicit form, if the solve requires it."""
    operator = FactoredOperator.from_data(mdp.factored_data, 1.0, minimize, control.threads)
    if actions is not None:
        operator = create_policy_operator(operator, actions, "policy")
    values = None if initial_values is None else negate_if_minimizing(initial_values, minimize)
    result, failure = run_iteration(_FactoredGainCriterion(operator, values, tol, control), control)
    if failure:
        outcome = expand_after_failure(partial(expand_relevant_pairs, mdp, operator), failure, control)
        if isinstance(outcome, MDP):
            return outcome
        failure = outcome
    return result._replace(
        gain=0.0 - result.gain if minimize else result.gain,
        relative_values=negate_if_minimizing(result.relative_values, minimize),
        failure=failure,
    )


class _FactoredGainCriterion(ConstantGainCriterion[FactoredAverageResult]):
    def __init__(
        self, operator: FactoredOperator, initial_values: Float64Array | None, tol: float | None, control: Control
    ) -> None:
        super().__init__(operator.transitions.max_row_nnz, operator.bound_reward_error(), tol)
        self._operator = operator
        self._iterate = DiscountedIterate(operator, initial_values, control, self._compute_target_span)

    @override
    def _run_method(self) -> Iterator[ResidualStats]:
        return (self._iterate.stats for _ in run_factored_auto(self._iterate))

    @override
    def _get_result(self, bound: GainBound) -> FactoredAverageResult:
        actions = self._operator.get_actions(self._iterate.policy_pairs)
        return FactoredAverageResult(bound.gain, np.array(self._iterate.values), actions, bound.total, None)
