"""The matrix-free transitions and Bellman operator of a factored model. Pair state · A + action has that action."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Never, Self, override

import numpy as np

from sparsemdp._kernels.contraction import extract_actions, finish_backup
from sparsemdp.model.csr import RawResidualStats
from sparsemdp.model.factored.chunks import count_configurations
from sparsemdp.model.factored.factors import FactoredData
from sparsemdp.model.policies import Policy
from sparsemdp.operators.bellman import BellmanOperator, ResidualStats
from sparsemdp.operators.factored.planning import Plan, plan_contractions
from sparsemdp.operators.factored.program import BackupProgram, Workspace
from sparsemdp.operators.factored.rewriting import merge_factors, reduce_reward_term
from sparsemdp.operators.factored.rounding import bound_contraction_error, bound_reward_error, count_equivalent_entries
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array
from sparsemdp.runtime.tuning import get_tuning


class _MatrixFreeTransitions:
    """The part of `Transitions` that a model and a policy share. Every state has `n_actions` pairs."""

    csr = None

    def __init__(self, n_states: int, n_actions: int, max_row_nnz: int) -> None:
        self.n_states = self.n_columns = n_states
        self.n_actions, self.n_pairs, self.max_row_nnz = n_actions, n_states * n_actions, max_row_nnz

    @property
    def state_indptr(self) -> Int64Array:
        return np.arange(0, self.n_pairs + 1, self.n_actions)

    def compute_advantages(self, *arguments: object, **keywords: object) -> Never:
        raise TypeError("double-double advantages require stored transitions, but the model is matrix-free.")


class FactoredTransitions(_MatrixFreeTransitions):
    """The reward terms are part of the contractions, so the `rewards` argument of each method is not read.

    An unavailable pair has Q = -inf. The methods share scratch arrays, so one thread may call them at a time.
    """

    def __init__(self, data: FactoredData, reward_scale: float, threads: int, workspace: Workspace) -> None:
        self.data, self._reward_scale, self._threads = data, reward_scale, threads
        rewards = tuple(reduce_reward_term(data, table, threads) for table in data.rewards)
        self._reduced_data, rounding_count = merge_factors(data._replace(rewards=rewards))
        self.relative_error = bound_contraction_error(data, self._reduced_data, rounding_count)
        n_states = count_configurations(data.state_variables, data.sizes)
        n_actions = count_configurations(data.action_variables, data.sizes)
        super().__init__(n_states, n_actions, count_equivalent_entries(self.relative_error))
        self.plan = plan_contractions(self._reduced_data, is_policy=False)
        self._workspace, self._actions = workspace, workspace.reserve_actions(n_states)
        self._best_rewards: tuple[Float64Array, Int32Array] | None = None

    @cached_property
    def policy_plan(self) -> Plan:
        return plan_contractions(self._reduced_data._replace(rewards=()), is_policy=True)

    @cached_property
    def policy_program(self) -> BackupProgram:
        return BackupProgram(
            self._reduced_data._replace(rewards=(), available=()), self.policy_plan, "policy", self._workspace
        )

    @cached_property
    def max_best_reward(self) -> float:
        """The largest magnitude in the backup of V = 0, which is kept for the first iteration."""
        values, _ = self._best_rewards = self.compute_best_rewards()
        return float(max(values.max(), -values.min()))

    def compute_best_rewards(self) -> tuple[Float64Array, Int32Array]:
        """Return the backup of V = 0, and its greedy actions."""
        if (result := self._best_rewards) is None:
            result = np.empty(self.n_states), np.empty(self.n_states, np.int32)  # The page cache would retain them.
            self._program.maximize(0, np.zeros(self.n_states), *result, self._threads)
        self.release_best_rewards()
        return result

    def release_best_rewards(self) -> None:
        self._best_rewards = None

    @cached_property
    def _program(self) -> BackupProgram:
        return BackupProgram(self._reduced_data, self.plan, "maximum", self._workspace, self._reward_scale)

    def backup(
        self,
        rewards: Float64Array,
        discount: float,
        values: Float64Array,
        out: Float64Array,
        policy_pairs: Int64Array,
        threads: int,
    ) -> RawResidualStats:
        self._program.maximize(discount, values, out, self._actions, threads)
        return finish_backup(values, out, self._actions, self.n_actions, policy_pairs, threads)

    def backup_locally(
        self, discount: float, values: Float64Array, out: Float64Array, policy_pairs: Int64Array, threads: int
    ) -> ResidualStats | None:
        """Do `backup` over the actions near `policy_pairs`, which proves nothing. Return None if they are too few."""
        tuning, actions = get_tuning(), self._actions
        is_expensive = self.plan.cost >= tuning.factored_min_local_search_cost * self.n_states
        if not (is_expensive and self._program.supports_local_search):
            return None
        extract_actions(policy_pairs, self.n_actions, actions)
        previous_actions, radius = actions.copy(), tuning.factored_search_radius
        self._program.maximize(discount, values, out, actions, threads, radius)
        edge_count = np.count_nonzero(np.abs(actions - previous_actions) >= radius - 1)
        if edge_count > tuning.factored_stable_switch_fraction * self.n_states:
            return None
        return ResidualStats(*finish_backup(values, out, actions, self.n_actions, policy_pairs, threads))

    def compute_q_values(
        self, rewards: Float64Array, discount: float, values: Float64Array, out: Float64Array, threads: int
    ) -> None:
        BackupProgram(self._reduced_data, self.plan, "pairs", self._workspace, self._reward_scale).store(
            discount, values, out, threads
        )

    def select_policy(self, policy_pairs: Int64Array, threads: int) -> PolicyTransitions:
        actions = arrays.allocate_int32(self.n_states)
        extract_actions(policy_pairs, self.n_actions, actions)
        return PolicyTransitions(self, actions)

    def select_actions(self, actions: Int64Array) -> PolicyTransitions:
        return PolicyTransitions(self, actions.astype(np.int32))

    def get_actions(self, policy_pairs: Int64Array) -> Int64Array:
        actions = np.arange(0, -self.n_pairs, -self.n_actions)
        actions += policy_pairs
        return actions

    def compute_policy_rewards(self, actions: Int32Array) -> Float64Array:
        rewards, zeros = arrays.allocate_float64(self.n_states), np.zeros(self.n_states)
        self._program.apply_policy(zeros, 0, zeros, rewards, actions, self._threads)
        return rewards


class PolicyTransitions(_MatrixFreeTransitions):
    """The transitions of one action per state, with rewards by state."""

    def __init__(self, model: FactoredTransitions, actions: Int32Array) -> None:
        super().__init__(model.n_states, 1, model.max_row_nnz)
        self.model, self.actions = model, actions

    def list_pairs(self) -> Int64Array:
        """Return the model's pair of each state."""
        return self.model.state_indptr[:-1] + self.actions

    def backup(
        self,
        rewards: Float64Array,
        discount: float,
        values: Float64Array,
        out: Float64Array,
        policy_pairs: Int64Array,
        threads: int,
    ) -> RawResidualStats:
        self.compute_q_values(rewards, discount, values, out, threads)
        return finish_backup(values, out, None, 1, policy_pairs, threads)

    def compute_q_values(
        self, rewards: Float64Array, discount: float, values: Float64Array, out: Float64Array, threads: int
    ) -> None:
        self.model.policy_program.apply_policy(rewards, discount, values, out, self.actions, threads)

    def select_policy(self, policy_pairs: Int64Array, threads: int) -> Self:
        return self


@dataclass(slots=True, eq=False, repr=False)
class FactoredOperator(BellmanOperator):
    """The operator of a factored model, whose `rewards` is empty, or of one of its policies."""

    transitions: FactoredTransitions | PolicyTransitions

    @classmethod
    def from_data(
        cls, data: FactoredData, discount: float, minimize: bool, threads: int, workspace: Workspace | None = None
    ) -> Self:
        """Return the optimality operator; if `minimize`, that of the negated rewards."""
        model = FactoredTransitions(data, -1.0 if minimize else 1.0, threads, workspace or Workspace())
        return cls(model, np.empty(0), discount, threads)

    @property
    def model(self) -> FactoredTransitions:
        return self.transitions.model if isinstance(self.transitions, PolicyTransitions) else self.transitions

    def get_actions(self, policy_pairs: Int64Array) -> Int64Array:
        """Return the model's flat action index of each state."""
        if isinstance(self.transitions, PolicyTransitions):
            return self.transitions.actions.astype(np.int64)
        return self.transitions.get_actions(policy_pairs)

    def bound_reward_error(self) -> float:
        """Bound the part of a backup's rounding error that does not grow with the values."""
        if isinstance(self.transitions, PolicyTransitions):
            max_magnitude = float(np.abs(self.rewards).max())
        else:
            max_magnitude = self.transitions.max_best_reward
        return bound_reward_error(self.model.data, self.model.relative_error, max_magnitude, self.threads)

    @override
    def restrict_to_policy(self, policy: Policy) -> Self:
        """Return the operator T^π of a deterministic policy."""
        if isinstance(self.transitions, PolicyTransitions):
            return self
        chain = self.transitions.select_policy(policy.pairs, self.threads)
        return replace(self, transitions=chain, rewards=self.transitions.compute_policy_rewards(chain.actions))

    @override
    def backup_zero_values(self, out: Float64Array, policy_pairs: Int64Array) -> ResidualStats:
        transitions, actions = self.transitions, None
        if isinstance(transitions, PolicyTransitions):
            out[:] = self.rewards
        else:
            out[:], actions = transitions.compute_best_rewards()
        zeros = np.zeros(len(out))
        return ResidualStats(*finish_backup(zeros, out, actions, transitions.n_actions, policy_pairs, self.threads))
