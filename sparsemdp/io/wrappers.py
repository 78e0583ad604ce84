"""The effect of Gymnasium wrappers on the model: each is applied, is known to have no effect, or is rejected."""

import copy
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from sparsemdp.errors import ModelError
from sparsemdp.model.construction.vectors import convert_to_float64
from sparsemdp.runtime.arrays import Float64Array

# Gymnasium's classes whose `step` and `reset` pass on the actions, observations and rewards of an episode unchanged.
_PASS_THROUGH_CLASSES = {
    "Wrapper",
    "Autoreset",
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
}


class WrapperStack(NamedTuple):
    table: Any  # The outermost `P`.
    initial_distribution: Any  # None if unknown.
    reward_wrappers: list[Any]  # Those outside the owner of `table`, innermost first.
    max_episode_steps: int | None


def read_wrapper_stack(env: Any) -> WrapperStack:
    """Collect what defines the model of `env`, or raise `ModelError` naming a wrapper that cannot be applied."""
    layers = _list_layers(env)
    table_depth = _find_owner_depth(layers, "P")
    table = getattr(layers[table_depth], "P", None)
    if not isinstance(table, Mapping | list | tuple) or not table:
        raise TypeError(
            f"{type(layers[table_depth]).__name__} has no transition table P. Pass a single tabular environment, "
            "such as FrozenLake, CliffWalking or Taxi, or use from_function."
        )
    if table_depth == len(layers) - 1:
        _check_base_environment(layers[-1])
    distribution_depth = _find_owner_depth(layers, "initial_state_distrib")
    reward_wrappers = []
    for depth, wrapper in enumerate(layers[:table_depth]):
        if _get_library_class(wrapper, "step") == "RewardWrapper":
            reward_wrappers.append(wrapper)
        elif not _is_pass_through(wrapper, "step"):
            raise _create_wrapper_error(wrapper, "overrides step(), whose effect is not in the table P")
        if depth < distribution_depth and not _is_pass_through(wrapper, "reset"):
            raise _create_wrapper_error(wrapper, "overrides reset(), whose effect is not in the table P")
    distribution: Any = getattr(layers[distribution_depth], "initial_state_distrib", None)
    if distribution_depth > table_depth and not (
        np.shape(distribution) == (len(table),)
        and all(_is_pass_through(layer, "reset") for layer in layers[:distribution_depth])
    ):
        distribution = None  # It describes the states of another table.
    time_limits = [layer._max_episode_steps for layer in layers if "TimeLimit" in _list_library_classes(layer)]
    return WrapperStack(table, distribution, reward_wrappers[::-1], min(time_limits, default=None))


def apply_reward_wrappers(wrappers: list[Any], rewards: Float64Array) -> Float64Array:
    """Return `rewards` after the `reward` method of each wrapper, which must be a function of the reward alone."""
    for wrapper in wrappers:
        inputs, instance = rewards.tolist(), copy.copy(wrapper)
        try:
            with _hide_attributes(_list_layers(wrapper)[1:]):
                outputs = [instance.reward(reward) for reward in inputs]
                repeated_outputs = [instance.reward(reward) for reward in reversed(inputs)][::-1]
        except AttributeError as cause:
            raise _create_wrapper_error(wrapper, f"reads more than the reward in reward() ({cause})") from cause
        rewards = convert_to_float64(outputs, f"the rewards of {type(wrapper).__name__}")
        has_changed = any(vars(wrapper).get(name) is not value for name, value in vars(instance).items())
        if has_changed or not np.array_equal(rewards, np.array(repeated_outputs, np.float64), equal_nan=True):
            raise _create_wrapper_error(wrapper, "has a reward() that is random or keeps state between calls")
    return rewards


@contextmanager
def _hide_attributes(layers: list[Any]) -> Iterator[None]:
    """Make reading an instance attribute of `layers`, such as the current state, raise `AttributeError`."""
    attribute_dicts = [vars(layer) for layer in layers]
    try:
        for layer in layers:
            layer.__dict__ = {}
        yield
    finally:
        for layer, attributes in zip(layers, attribute_dicts, strict=True):
            layer.__dict__ = attributes


def _list_layers(env: Any) -> list[Any]:
    """Return the wrappers, outermost first, and then the base environment."""
    layers, base = [], getattr(env, "unwrapped", env)
    while env is not base:
        layers.append(env)
        env = getattr(env, "env", base)
    return [*layers, base]


def _find_owner_depth(layers: list[Any], name: str) -> int:
    """Return the index of the layer that supplies the attribute. A reference to an inner layer's does not count."""
    owner_depth = len(layers) - 1
    for depth in reversed(range(owner_depth)):
        is_defined = inspect.getattr_static(layers[depth], name, None) is not None
        if is_defined and getattr(layers[depth], name) is not getattr(layers[owner_depth], name, None):
            owner_depth = depth
    return owner_depth


def _check_base_environment(env: Any) -> None:
    if getattr(env, "fickle_passenger", False):
        raise ModelError("the table P does not model fickle_passenger=True. Create the environment without it.")
    if not any(cls.__module__.startswith("gymnasium.envs.") for cls in type(env).__mro__):
        return
    for method in "step", "reset":
        if _get_library_class(env, method) is None:
            raise ModelError(
                f"{type(env).__name__} overrides {method}() of a Gymnasium environment, whose table P may not "
                "include the effect.\nIf P describes it, pass types.SimpleNamespace(P=env.unwrapped.P)."
            )


def _is_pass_through(wrapper: Any, method: str) -> bool:
    return _get_library_class(wrapper, method) in _PASS_THROUGH_CLASSES


def _get_library_class(layer: Any, method: str) -> str | None:
    """Return the name of Gymnasium's class that implements `method` for `layer`, or None if other code does."""
    owner = next((cls for cls in type(layer).__mro__ if method in vars(cls)), None)
    if owner is None or method in vars(layer) or not _is_library_class(owner):
        return None
    return owner.__name__


def _list_library_classes(layer: Any) -> list[str]:
    return [cls.__name__ for cls in type(layer).__mro__ if _is_library_class(cls)]


def _is_library_class(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in ("gymnasium", "gym")


def _create_wrapper_error(wrapper: Any, reason: str) -> ModelError:
    return ModelError(
        f"the wrapper {type(wrapper).__name__} {reason}.\n"
        "Define a table P on the wrapper, or remove it; env.unwrapped has no wrappers."
    )
