"""Backward induction on a factored model."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparsemdp.bounds.horizon import Accuracy, ErrorAccumulator
from sparsemdp.errors import create_overflow_error
from sparsemdp.model.factored.mdp import FactoredMDP
from sparsemdp.operators.bellman import ResidualStats, negate_if_minimizing
from sparsemdp.operators.factored.bellman import FactoredOperator
from sparsemdp.operators.factored.program import Workspace
from sparsemdp.operators.factored.rounding import bound_reward_magnitude
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.floats import EPS
from sparsemdp.solvers.factored.one_step import create_policy_operator
from sparsemdp.solvers.horizon.induction import extrapolate_values, run_batches
from sparsemdp.solvers.horizon.table import HorizonTable


class FactoredHorizonResult(NamedTuple):
    values: Float64Array  # By time and state.
    actions: Int32Array  # Flat action indices, by time and state.
    accuracy: Accuracy
    failure: str | None  # Set if a limit ended the solve; the remaining steps are then extrapolated.


class FactoredStepper:
    """Step t applies operators[t], restricted to the policy actions[t] if there is one. Both repeat periodically."""

    def __init__(self, operators: Sequence[FactoredOperator], actions: Int64Array | None) -> None:
        self._operators, self._actions = operators, actions
        self._policy_pairs = arrays.allocate_int64(operators[0].transitions.n_states)
        self._step_key: tuple[int, int] | None = None

    def _load_step(self, step: int) -> None:
        key = step % len(self._operators), 0 if self._actions is None else step % len(self._actions)
        if key != self._step_key:
            operator = self._operators[key[0]]
            if self._actions is not None:
                operator = create_policy_operator(operator, self._actions[key[1]], "policy")
            self._step_key, self._operator, self._reward_error = key, operator, operator.bound_reward_error()
            operator.model.release_best_rewards()

    def select_available_actions(self, step: int) -> Int32Array | Int64Array:
        if self._actions is None:
            return self._operators[step % len(self._operators)].model.compute_best_rewards()[1]
        row: Int64Array = self._actions[step % len(self._actions)]
        return row

    def run_backups(self, table: HorizonTable, time: int, n_steps: int) -> tuple[ResidualStats, float]:
        """Do one step. The returned magnitude is inflated so that its term of the bound covers the reward error."""
        self._load_step(time - 1)
        stats = self._operator.backup(table.get_values(time), table.get_values(time - 1), self._policy_pairs)
        table.get_policy(time - 1)[:] = self._operator.get_actions(self._policy_pairs)
        if not math.isfinite(stats.span):
            raise create_overflow_error()
        return stats, stats.max_abs_value + self._reward_error / (2 * EPS)


def solve_factored_horizon(
    models: Sequence[FactoredMDP],
    steps: int,
    discount: float,
    terminal: Float64Array,
    control: Control,
    *,
    minimize: bool = False,
    keep: str = "all",
    actions: Int64Array | None = None,
) -> FactoredHorizonResult:
    """Return the optimal values for `steps` decisions, or those of the policy `actions`.

    `models` has one entry, and `actions` one row, for each step of a period.
    """
    workspace = Workspace()
    operators = {
        mdp: FactoredOperator.from_data(mdp.factored_data, discount, minimize, control.threads, workspace)
        for mdp in dict.fromkeys(models)
    }
    stepper = FactoredStepper([operators[mdp] for mdp in models], actions)
    is_stationary = len(operators) == 1 and (actions is None or len(actions) == 1)
    table = HorizonTable(models[0].n_states, steps, keep)
    table.get_values(steps)[:] = negate_if_minimizing(terminal, minimize)
    accumulator = ErrorAccumulator(
        discount,
        max(operator.model.max_row_nnz for operator in operators.values()),
        float(np.abs(terminal).max()),
        is_probability=False,
        max_varying_reward=None
        if is_stationary
        else max(bound_reward_magnitude(mdp.factored_data, control.threads) for mdp in operators),
    )
    n_extrapolated, failure = run_batches(stepper, table, accumulator, control, steps, 1)
    if n_extrapolated:
        extrapolate_values(table, accumulator, n_extrapolated, discount)
    for step in range(0 if is_stationary else min(n_extrapolated, len(table.policy))):
        table.policy[step] = stepper.select_available_actions(step)
    values = table.get_result_values()
    if minimize:
        np.subtract(0.0, values, out=values)
    accuracy = accumulator.compute_accuracy(n_extrapolated, has_uniform_sign=False)
    return FactoredHorizonResult(values, table.policy, accuracy, failure)
