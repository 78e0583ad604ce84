"""Load a model from a UMB archive, as its index.json describes it."""

from typing import Any

import numpy as np

from sparsemdp.errors import ModelError
from sparsemdp.io.explicit_model import ExplicitModel, check_state_count
from sparsemdp.io.files import FilePath, add_path_to_errors
from sparsemdp.io.reward_selection import RewardSelector, select_reward_structure
from sparsemdp.io.umb.archive import UmbArchive
from sparsemdp.model import MDP
from sparsemdp.model.construction.vectors import MAX_ID_COUNT
from sparsemdp.runtime.arrays import Float64Array, Mask

_JSON_TYPE_NAMES = {int: "a nonnegative integer", str: "a string", dict: "an object", list: "a list"}


def load_umb(path: FilePath, *, reward: RewardSelector = None, normalize: bool = False) -> MDP:
    with add_path_to_errors(path):
        archive = UmbArchive(path)
        version = _get_field(archive.index, "format-version", int)
        if version != 1:
            raise ModelError(f"the file has UMB format version {version}, expected version 1.")
        system = _get_field(archive.index, "transition-system", dict)
        _check_model_type(system)
        model = _read_transitions(archive, system)
        annotations = _get_field(archive.index, "annotations", dict, {})
        rewards = _read_rewards(archive, model, _get_field(annotations, "rewards", dict, {}), reward)
        sets = _read_sets(archive, model.n_states, _get_field(annotations, "aps", dict, {}))
        return model.build_mdp(*rewards, sets, None, normalize)


def _get_field[Field](parent: Any, name: str, expected_type: type[Field], default: Field | None = None) -> Field:
    value = parent.get(name, default) if isinstance(parent, dict) else None
    if type(value) is not expected_type or (isinstance(value, int) and value < 0):
        raise ModelError(f"{name!r} in index.json is {str(value)[:60]}, expected {_JSON_TYPE_NAMES[expected_type]}.")
    return value


def _check_model_type(system: dict[str, Any]) -> None:
    unsupported_features = {
        "uses continuous time": _get_field(system, "time", str) != "discrete",
        "is a multi-player game": _get_field(system, "#players", int) > 1,
        "is partially observable": _get_field(system, "#observations", int, 0) > 0,
        "has no probabilities": "branch-probability-type" not in system,
    }
    for description, is_present in unsupported_features.items():
        if is_present:
            raise ModelError(f"the model {description}; expected an MDP or a discrete-time Markov chain.")


def _read_numbers(archive: UmbArchive, name: str, number_type: dict[str, Any], length: int) -> Float64Array:
    type_name, bit_count = _get_field(number_type, "type", str), _get_field(number_type, "size", int, 0)
    return archive.read_numbers(name, type_name, bit_count, length)


def _read_transitions(archive: UmbArchive, system: dict[str, Any]) -> ExplicitModel:
    n_states = _get_field(system, "#states", int)
    n_choices = _get_field(system, "#choices", int)
    n_branches = _get_field(system, "#branches", int)
    # In this order, each count is validated against a member's size before an allocation depends on it.
    targets = archive.read_vector("branch-to-target.bin", "<i8", n_branches)
    probability_type = _get_field(system, "branch-probability-type", dict)
    probabilities = _read_numbers(archive, "branch-to-probability.bin", probability_type, n_branches)
    choice_indptr = archive.read_offsets("choice-to-branches.bin", n_choices, n_branches)
    if "state-to-choices.bin" not in archive or not n_states:
        check_state_count(n_states, n_branches)
    state_indptr = archive.read_offsets("state-to-choices.bin", n_states, n_choices)

    action_count = _get_field(system, "#choice-actions", int, 0)
    has_names = "actions/choices/string-mapping.bin" in archive
    action_names = archive.read_strings("actions/choices", action_count) if has_names else None
    member = "actions/choices/values.bin"
    if not has_names and (action_count <= 1 or member not in archive):  # Nothing distinguishes the choices.
        return ExplicitModel(state_indptr, choice_indptr, targets, probabilities, None, [])
    actions = archive.read_vector(member, "<u4", n_choices) if member in archive else np.zeros(n_choices, np.uint32)
    id_limit = min(action_count, MAX_ID_COUNT)
    if n_choices and actions.max() >= id_limit:
        raise ModelError(f"{member} contains the action id {actions.max()}, expected less than {id_limit}.")
    return ExplicitModel(state_indptr, choice_indptr, targets, probabilities, actions, action_names)


def _read_rewards(
    archive: UmbArchive, model: ExplicitModel, structures: dict[str, Any], reward: RewardSelector
) -> tuple[Float64Array | None, Float64Array | None, Float64Array | None]:
    """Return the state, choice and branch rewards of the selected structure."""
    keys = list(structures)
    names = [_get_field(structures[key], "alias", str, key) or key for key in keys]
    index = select_reward_structure(names, reward, default_to_first=False)
    if index is None:
        return None, None, None
    structure = structures[keys[index]]
    if "probability-type" in structure:
        raise ModelError(f"the reward structure {names[index]!r} contains distributions, which are not supported.")
    counts = {"states": model.n_states, "choices": model.n_choices, "branches": len(model.targets)}
    members = {entity: f"annotations/rewards/{keys[index]}/{entity}/values.bin" for entity in counts}
    rewards = {
        entity: _read_numbers(archive, members[entity], _get_field(structure, "type", dict), count)
        for entity, count in counts.items()
        if entity in _get_field(structure, "applies-to", list) and members[entity] in archive
    }
    return rewards.get("states"), rewards.get("choices"), rewards.get("branches")


def _read_sets(archive: UmbArchive, n_states: int, propositions: dict[str, Any]) -> dict[str, Mask]:
    sets = {"init": archive.read_bitset("state-is-initial.bin", n_states)}
    for key, proposition in propositions.items():
        mask = archive.read_bitset(f"annotations/aps/{key}/states/values.bin", n_states)
        sets.setdefault(_get_field(proposition, "alias", str, key), mask)
    return sets
