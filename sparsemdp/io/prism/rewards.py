"""Group PRISM's reward sections into reward structures, and match their entries to the model."""

import numpy as np

from sparsemdp.io.explicit_model import ExplicitModel
from sparsemdp.io.files import split_name
from sparsemdp.io.joining import join_keys
from sparsemdp.io.offsets import expand_offsets
from sparsemdp.io.prism.sections import TRANSITION_ID_FIELDS, Section
from sparsemdp.runtime.arrays import Float64Array, Int64Array


def group_reward_sections(sections: list[Section]) -> dict[str, dict[str, Section]]:
    """Return each reward structure's sections by kind, keyed by the structure's name or else its number."""
    groups: list[dict[str, Section]] = []
    for section in sections:
        if section.kind in (".srew", ".trew"):
            if not groups or section.kind in groups[-1] or not _is_same_structure(section, *groups[-1].values()):
                groups.append({})
            groups[-1][section.kind] = section
    structures: dict[str, dict[str, Section]] = {}
    for number, group in enumerate(groups, 1):
        name = next(filter(None, (section.reward_name for section in group.values())), str(number))
        structures[name] = group | structures.get(name, {})
    return structures


def read_state_rewards(section: Section, model: ExplicitModel) -> Float64Array:
    *dimensions, entry_count = section.read_counts()
    if dimensions != [model.n_states]:
        raise section.create_error(f"expected the header '{model.n_states} count', to match the model.")
    (states,), rewards, _, _ = section.read_entries(["state", "reward"], entry_count)
    section.check_states(model.n_states, states)
    return _scatter_rewards(section, rewards, states.astype(np.int64), np.arange(model.n_states))


def read_transition_rewards(section: Section, model: ExplicitModel) -> Float64Array:
    counts = section.read_counts()
    is_chain = model.choice_actions is None
    expected = [model.n_states] if is_chain else [model.n_states, model.n_choices]
    if counts[:-1] != expected:
        raise section.create_error(f"expected the header '{' '.join(map(str, expected))} count', to match the model.")
    ids, rewards, _, _ = section.read_entries([*TRANSITION_ID_FIELDS[len(counts)], "reward"], counts[-1])
    states, targets = ids[0], ids[-1]
    section.check_states(model.n_states, states, targets)
    choices = model.state_indptr[states] + (0 if is_chain else ids[1])
    keys = np.where(choices < model.state_indptr[states + 1], choices << 31 | targets, -1)
    return _scatter_rewards(section, rewards, keys, expand_offsets(model.choice_indptr) << 31 | model.targets)


def _is_same_structure(section: Section, other: Section) -> bool:
    if section.path == other.path:
        return section.reward_name == other.reward_name
    return split_name(section.path)[0] == split_name(other.path)[0]


def _scatter_rewards(section: Section, rewards: Float64Array, keys: Int64Array, model_keys: Int64Array) -> Float64Array:
    """Return the reward of each of `model_keys`, or 0 if the section lists none.

    Transitions with the same source and target share a key, and receive the rewards with that key in order.
    """
    if not len(keys):
        return np.zeros(len(model_keys))
    entries, is_matched, unused_entry = join_keys(keys, model_keys)
    transition_counts = np.bincount(entries[is_matched], minlength=len(keys))  # Nonzero for the first entry of a key.
    if unused_entry is None and transition_counts.max() == 1:
        return np.where(is_matched, rewards[entries], 0)

    _, first_entries, key_indices, reward_counts = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    transition_counts = transition_counts[first_entries][key_indices]
    reward_counts = reward_counts[key_indices]
    if (is_unknown := transition_counts == 0).any():
        raise section.create_entry_error(is_unknown.argmax(), "the model has no such transition.")
    if (has_surplus := reward_counts > transition_counts).any():
        entry = np.flatnonzero(keys == keys[has_surplus.argmax()])[transition_counts[has_surplus.argmax()]]
        raise section.create_entry_error(entry, "this reward is a duplicate of an earlier entry.")
    # PRISM versions differ: some write the mean over such transitions, and others each nonzero reward.
    if (is_ambiguous := (reward_counts < transition_counts) & (rewards != 0)).any():
        entry = is_ambiguous.argmax()
        raise section.create_entry_error(
            entry,
            f"this reward is ambiguous: {transition_counts[entry]} transitions have its source and target, and it may "
            "apply to one or to all of them.\nList one reward for each, in order and including zeros, or export the "
            "model as UMB.",
        )
    is_complete = reward_counts == transition_counts
    transitions = np.flatnonzero(is_matched & is_complete[entries])
    sorted_transitions = transitions[np.argsort(model_keys[transitions], kind="stable")]
    result = np.zeros(len(model_keys))
    result[sorted_transitions] = rewards[is_complete][np.argsort(keys[is_complete], kind="stable")]
    return result
