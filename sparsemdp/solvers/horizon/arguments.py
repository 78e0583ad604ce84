"""Validation of the steps, and of the models and policies that may vary with them."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsemdp.errors import ModelError
from sparsemdp.model import MDP
from sparsemdp.model.arguments import check_model, resolve_steps, validate_state_vector
from sparsemdp.model.frames import is_pandas
from sparsemdp.model.policies import Policy, convert_policy, is_step_table, resolve_policy
from sparsemdp.runtime.arrays import Float64Array


def validate_steps(steps: int) -> int:
    if not isinstance(steps, numbers.Integral) or isinstance(steps, bool) or not 0 <= int(steps) < 2**63:
        raise ValueError(f"steps must be an integer from 0 to 2**63 - 1, not {steps!r}.")
    return int(steps)


def resolve_models(mdp: MDP | Sequence[MDP]) -> tuple[MDP, ...]:
    """Return one model per step of a period. All must have the same states and labels."""
    if not isinstance(mdp, list | tuple):
        check_model(mdp)
        mdp = [mdp]  # type: ignore[list-item]
    if not mdp:
        raise ValueError("mdp is an empty list, expected one model for each step.")
    first = mdp[0]
    for index, model in enumerate(mdp):
        if not isinstance(model, MDP):
            raise TypeError(f"mdp[{index}] must be an MDP, not {type(model).__name__}. Build one with MDP(P, R).")
        if model.n_states != first.n_states:
            raise ModelError(f"mdp[{index}] has {model.n_states} states, but mdp[0] has {first.n_states}.")
        for name in "state_labels", "action_labels":
            if not _are_labels_equal(getattr(model, name), getattr(first, name)):
                raise ModelError(
                    f"mdp[{index}] and mdp[0] have different {name}.\n"
                    "Build all models of the list with the same labels in the same order."
                )
    return tuple(mdp)


def resolve_horizon(mdp: MDP | Sequence[MDP], steps: int | None) -> int:
    """Return `steps`; by default the length of a list of models, or the `max_episode_steps` of a single model."""
    if isinstance(mdp, MDP):
        return validate_steps(resolve_steps(mdp, steps))
    return len(mdp) if steps is None else validate_steps(steps)


def resolve_terminal_values(mdp: MDP, terminal: ArrayLike | None) -> Float64Array:
    return np.zeros(mdp.n_states) if terminal is None else validate_state_vector(mdp, terminal, "terminal")


def is_policy_by_step(mdp: MDP, policy: Any) -> bool:
    """Return whether `policy` is a sequence of stationary policies."""
    if isinstance(policy, np.ndarray) and policy.ndim == 3:
        return True
    if isinstance(policy, list | tuple) and policy:
        first = policy[0]
        if isinstance(first, Mapping) or callable(first) or is_pandas(first):
            return True
        if isinstance(first, list | np.ndarray) and np.iterable(first) and len(first):
            return isinstance(first[0], list | np.ndarray) or is_step_table(mdp, policy)
    return is_step_table(mdp, policy)


def resolve_stationary_policy(
    models: Sequence[MDP], policy: Any, threads: int
) -> tuple[list[Policy], Float64Array | None]:
    """Return the policy's pairs in each model, and its probabilities if it is stochastic."""
    converted = convert_policy(models[0], policy)
    names = ["policy"] if len(models) == 1 else [f"policy (in mdp[{index}])" for index in range(len(models))]
    policies = [resolve_policy(mdp, converted, name, threads) for mdp, name in zip(models, names, strict=True)]
    return policies, converted.copy() if converted.ndim == 2 else None


def resolve_policy_by_step(
    models: Sequence[MDP], policy: Any, steps: int, threads: int
) -> tuple[list[Policy], Float64Array | None]:
    """Return the pairs of each step, and the (steps, S, A) probabilities if the policy is stochastic."""
    if len(policy) < steps:
        raise ValueError(f"policy has actions for {len(policy)} steps, expected at least steps={steps}.")
    if not steps:  # No step applies it, but a schedule needs an operator.
        return [Policy(models[0].csr.state_indptr[:-1])], None
    rules = policy.iloc if is_pandas(policy) else policy
    policies, tables = [], []
    for step in range(steps):
        mdp, name = models[step % len(models)], f"policy[{step}]"
        converted = convert_policy(mdp, rules[step], name)
        policies.append(resolve_policy(mdp, converted, name, threads))
        if converted.ndim == 2:
            tables.append(converted)
        if tables and (len(tables) <= step or converted.shape != tables[0].shape):
            raise ValueError(f"{name} and policy[0] must both hold actions, or probabilities of the same shape.")
    return policies, np.array(tables) if tables else None


def _are_labels_equal(labels: NDArray[Any] | None, other_labels: NDArray[Any] | None) -> bool:
    if labels is None or other_labels is None or labels is other_labels:
        return labels is other_labels
    return bool(labels.tolist() == other_labels.tolist())
