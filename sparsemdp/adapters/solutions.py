"""The solutions of a factored model. Attributes that are computed on first use expand as little as they can."""

import math
from collections.abc import Hashable
from functools import cached_property
from typing import Any, cast, override

import numpy as np

from sparsemdp.adapters.arguments import create_label_view
from sparsemdp.adapters.policy_model import get_policy_model
from sparsemdp.errors import ConvergenceError, ModelError
from sparsemdp.model.factored.explicit_forms import compute_pair_mask, get_expansion
from sparsemdp.model.factored.mdp import FactoredMDP
from sparsemdp.operators.bellman import negate_if_minimizing
from sparsemdp.operators.factored.bellman import FactoredOperator
from sparsemdp.operators.one_step import q_values
from sparsemdp.runtime.arrays import Float64Array, Mask
from sparsemdp.runtime.threads import count_threads
from sparsemdp.solution import Solution
from sparsemdp.solvers.average.solution import AverageSolution
from sparsemdp.solvers.factored.expansion import is_expansion_cheap, should_expand
from sparsemdp.solvers.factored.submodels import list_candidate_pairs
from sparsemdp.solvers.horizon.solution import HorizonSolution
from sparsemdp.solvers.total.solution import GoalSolution


class FactoredSolution(Solution):
    @cached_property
    @override
    def q(self) -> Float64Array:
        return q_values(self.mdp, self.values, discount=self.discount)

    @cached_property
    @override
    def optimal_actions(self) -> Mask:
        mdp = cast(FactoredMDP, self.mdp)
        if self.discount == 1 or is_expansion_cheap(mdp.factored_data):  # The graph gives tighter bounds.
            return _expand_solution(self, Solution).optimal_actions
        operator = FactoredOperator.from_data(mdp.factored_data, self.discount, self.minimize, count_threads())
        pairs = list_candidate_pairs(operator, negate_if_minimizing(self.values, self.minimize), self.error_bound)
        is_candidate = np.zeros((mdp.n_states, mdp.n_actions), np.bool_)
        is_candidate.flat[pairs] = True
        return is_candidate[compute_pair_mask(mdp)]


class FactoredGoalSolution(GoalSolution):
    @cached_property
    @override
    def q(self) -> Float64Array:
        return _expand_solution(self, GoalSolution).q

    @cached_property
    @override
    def optimal_actions(self) -> Mask:
        return _expand_solution(self, GoalSolution).optimal_actions


class FactoredHorizonSolution(HorizonSolution):
    @override
    def action(self, state: Hashable, step: int = 0) -> Any:
        return _copy_result(self, HorizonSolution, create_label_view(cast(FactoredMDP, self.mdp))).action(state, step)

    @cached_property
    @override
    def lower(self) -> Float64Array:
        if self._is_expanded:
            return _expand_solution(self, HorizonSolution).lower
        return np.nextafter(self.values - self.error_bound, -math.inf)

    @cached_property
    @override
    def upper(self) -> Float64Array:
        if self._is_expanded:
            return _expand_solution(self, HorizonSolution).upper
        return np.nextafter(self.values + self.error_bound, math.inf)

    @property
    def _is_expanded(self) -> bool:
        is_small = all(should_expand(cast(FactoredMDP, mdp).factored_data) for mdp in self._models)
        return is_small or self._frozen is not None


class FactoredAverageSolution(AverageSolution):
    @cached_property
    @override
    def q(self) -> Float64Array:
        pair_counts = compute_pair_mask(cast(FactoredMDP, self.mdp)).sum(axis=1)
        return np.asarray(q_values(self.mdp, self.bias, discount=1) - np.repeat(self.gain, pair_counts))

    @cached_property
    @override
    def optimal_actions(self) -> Mask:
        return _expand_solution(self, AverageSolution).optimal_actions

    @cached_property
    @override
    def _bias_result(self) -> tuple[Float64Array, float] | ModelError | ConvergenceError:
        mdp = cast(FactoredMDP, self.mdp)
        try:
            model = get_policy_model(mdp, self, self._threads)
        except ModelError as error:
            return error.with_traceback(None)
        return _copy_result(self, AverageSolution, model)._bias_result


_FACTORED_TYPES: dict[type, type] = {
    Solution: FactoredSolution,
    GoalSolution: FactoredGoalSolution,
    HorizonSolution: FactoredHorizonSolution,
    AverageSolution: FactoredAverageSolution,
}


def attach_model(result: Any, mdp: FactoredMDP, *later_models: FactoredMDP) -> Any:
    """Return `result` with `mdp` as its model, if it refers to one."""
    if not hasattr(result, "mdp"):
        return result
    return _copy_result(result, _FACTORED_TYPES.get(type(result), type(result)), mdp, *later_models)


def _expand_solution[Result](solution: Any, result_type: type[Result]) -> Result:
    return _copy_result(solution, result_type, *map(get_expansion, getattr(solution, "_models", [solution.mdp])))


def _copy_result[Result](result: object, result_type: type[Result], mdp: object, *later_models: object) -> Result:
    """Copy the instance dictionary, since reading the fields would compute a deferred policy."""
    copy = object.__new__(result_type)
    vars(copy).update(vars(result), mdp=mdp)
    if later_models:
        vars(copy)["_later_models"] = later_models
    return copy
