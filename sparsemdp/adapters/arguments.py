"""Validation of a policy against a factored model, without expanding it."""

from collections.abc import Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, cast

import numpy as np

from sparsemdp.model.factored.availability import find_available_pairs
from sparsemdp.model.factored.mdp import FactoredMDP
from sparsemdp.model.frames import is_pandas
from sparsemdp.model.mdp import MDP
from sparsemdp.model.policies import convert_policy
from sparsemdp.model.product_labels import ProductLabels
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask
from sparsemdp.solution import SolutionBase
from sparsemdp.solvers.horizon.arguments import is_policy_by_step


class _LabelView:
    """The attributes of an `MDP` that argument validation reads."""

    sets: Mapping[str, Mask] = MappingProxyType({})
    max_episode_steps = None

    def __init__(self, mdp: FactoredMDP) -> None:
        self.n_states, self.n_actions, self.labels = mdp.n_states, mdp.n_actions, ProductLabels.from_model(mdp)
        self.state_labels, self.action_labels = self.labels.states, self.labels.actions

    def state_number(self, label: Hashable) -> int:
        return self.labels.find_state(label, self.n_states)

    def action_number(self, label: Hashable) -> int:
        return self.labels.find_action(label, self.n_actions)


def create_label_view(mdp: FactoredMDP) -> MDP:
    """Return a substitute for the expansion in functions that read only sizes and labels."""
    return cast(MDP, _LabelView(mdp))


def resolve_actions(mdp: FactoredMDP, policy: Any, name: str = "policy") -> Int64Array | None:
    """Return the validated action index of each state, or None for a stochastic or time-varying policy."""
    view = create_label_view(mdp)
    if isinstance(policy, SolutionBase):
        policy = policy.policy
    if getattr(policy, "ndim", 1) > 1 or is_policy_by_step(view, policy):
        return None
    actions = convert_policy(view, policy, name)
    if actions.ndim == 2:
        return None
    if len(actions) != mdp.n_states:
        raise ValueError(f"{name} has {len(actions)} actions, but the model has {mdp.n_states} states.")
    if not (is_available := find_available_pairs(mdp.factored_data, np.arange(mdp.n_states), actions)).all():
        state = int(is_available.argmin())
        raise ValueError(f"{name} chooses {view.labels.describe_pair(state, actions[state])}, which is not available.")
    return actions


def resolve_actions_by_step(models: Sequence[FactoredMDP], policy: Any) -> Int64Array | None:
    """Return a (steps, S) table of actions, validated against a period of `models`, or None for any other policy."""
    if isinstance(policy, SolutionBase):
        policy, is_by_step = policy.policy, policy.policy.ndim == 2 and not policy.is_stochastic
    else:
        is_by_step = is_policy_by_step(create_label_view(models[0]), policy)
    if not (is_by_step and len(policy)):
        return None
    rules, table = policy.iloc if is_pandas(policy) else policy, np.empty((len(policy), models[0].n_states), np.int64)
    for step, row in enumerate(table):
        if (actions := resolve_actions(models[step % len(models)], rules[step], f"policy[{step}]")) is None:
            return None
        row[:] = actions
    return table


def get_policy_table(mdp: FactoredMDP, policy: Any) -> Float64Array | None:
    """Return the unvalidated probabilities of a stochastic policy, by state and action or also by step, or None."""
    view = create_label_view(mdp)
    if isinstance(policy, SolutionBase):
        policy = policy.policy
    if not (isinstance(policy, np.ndarray) or is_policy_by_step(view, policy)):
        policy = convert_policy(view, policy)
    return policy if isinstance(policy, np.ndarray) and policy.shape[-2:] == (mdp.n_states, mdp.n_actions) else None
