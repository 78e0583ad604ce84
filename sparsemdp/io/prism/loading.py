"""Load a model from a .tra file and its sidecar files, or from a .pexp file that contains all sections."""

import itertools
import re
from pathlib import Path

import numpy as np

from sparsemdp.errors import ModelError
from sparsemdp.io.explicit_model import ExplicitModel, check_state_count
from sparsemdp.io.files import FilePath, add_path_to_errors, find_sidecar, get_format_suffix, split_name
from sparsemdp.io.prism.rewards import group_reward_sections, read_state_rewards, read_transition_rewards
from sparsemdp.io.prism.sections import TRANSITION_ID_FIELDS, Section, read_sections
from sparsemdp.io.reward_selection import RewardSelector, select_reward_structure
from sparsemdp.model import MDP
from sparsemdp.runtime.arrays import Mask

_REWARD_SUFFIXES = (".srew", ".trew", ".rews", ".rewt")


def load_prism(
    path: FilePath, *, reward: RewardSelector = None, reward_file: FilePath | None = None, normalize: bool = False
) -> MDP:
    if reward_file is not None and get_format_suffix(reward_file) not in _REWARD_SUFFIXES:
        raise ValueError(f"the name of reward_file must end in .srew or .trew, but is {reward_file}.")
    sections = [section for file in (path, *find_prism_sidecars(path)) for section in read_sections(file)]
    section_by_kind = {section.kind: section for section in reversed(sections)}  # The first of each kind.
    with add_path_to_errors(path):
        if ".tra" not in section_by_kind:
            raise ModelError("the section '# Transitions' is missing.")
        model = _read_transitions(section_by_kind[".tra"])
        structures = group_reward_sections(sections if reward_file is None else read_sections(reward_file))
        index = select_reward_structure(list(structures), reward, default_to_first=True)
        structure = {} if index is None else list(structures.values())[index]
        return model.build_mdp(
            read_state_rewards(structure[".srew"], model) if ".srew" in structure else None,
            None,
            read_transition_rewards(structure[".trew"], model) if ".trew" in structure else None,
            _read_sets(section_by_kind[".tra"], section_by_kind.get(".lab"), model.n_states),
            section_by_kind[".sta"].read_valuations(model.n_states) if ".sta" in section_by_kind else None,
            normalize,
        )


def find_prism_sidecars(path: FilePath) -> list[Path]:
    """Return m.lab, m.sta and the reward files of m.tra: m.srew and m.trew, or else m1.srew, m1.trew, m2.srew..."""
    stem, suffix, _ = split_name(path)
    if suffix.lower() != ".tra":
        return []

    def find_files(file_stem: str, *suffixes: str) -> list[Path]:
        return [file for file_suffix in suffixes if (file := find_sidecar(path, file_stem, file_suffix))]

    reward_files = find_files(stem, *_REWARD_SUFFIXES)
    for number in () if reward_files else itertools.count(1):
        numbered_files = find_files(f"{stem}{number}", *_REWARD_SUFFIXES)
        if not numbered_files or find_files(f"{stem}{number}", ".tra"):  # If m1.tra exists, m1.srew belongs to it.
            break
        reward_files += numbered_files
    return find_files(stem, ".lab", ".sta") + reward_files


def _read_transitions(section: Section) -> ExplicitModel:
    counts = section.read_counts()
    if type_match := re.search(rb"Transitions \((\w+)\)", section.comments):
        model_type = type_match[1].decode()
    else:
        model_type = "POMDP" if len(counts) == 4 else "MDP"
    if model_type not in ("MDP", "DTMC", "IMDP", "IDTMC") or len(counts) == 4:
        raise section.create_error(f"the model type is {model_type}, expected an MDP or a discrete-time Markov chain.")
    n_states, n_transitions = counts[0], counts[-1]
    is_chain = len(counts) == 2
    fields = [*TRANSITION_ID_FIELDS[len(counts)], "probability"]
    ids, probabilities, name_indices, action_names = section.read_entries(fields, n_transitions)
    check_state_count(n_states, n_transitions)
    section.check_states(n_states, ids[0], ids[-1])

    is_choice_start = np.ones(n_transitions, np.bool_)
    is_choice_start[1:] = (ids[:-1, 1:] != ids[:-1, :-1]).any(axis=0)
    choice_starts = np.flatnonzero(is_choice_start)
    states = ids[0, choice_starts]
    state_indptr = np.append(0, np.cumsum(np.bincount(states, minlength=n_states)))
    positions = 0 if is_chain else ids[1, choice_starts]
    if (is_out_of_order := state_indptr[states] + positions != np.arange(len(states))).any():
        message = "expected states in ascending order, and each state's choices numbered consecutively from 0."
        raise section.create_entry_error(choice_starts[is_out_of_order.argmax()], message)
    if not is_chain and len(states) != counts[1]:
        raise section.create_error(f"the header declares {counts[1]:,} choices, but the file has {len(states):,}.")
    choice_actions = None if is_chain else name_indices[choice_starts]  # A chain names transitions, not choices.
    choice_indptr = np.append(choice_starts, n_transitions)
    return ExplicitModel(state_indptr, choice_indptr, ids[-1], probabilities, choice_actions, action_names)


def _read_sets(transition_section: Section, label_section: Section | None, n_states: int) -> dict[str, Mask]:
    """Return the labels as sets. Without labels or initial-state lines, state 0 is initial, as in PRISM."""
    sets = {} if label_section is None else label_section.read_sets(n_states)
    initial_states = transition_section.read_initial_states(n_states)
    if initial_states or label_section is None:
        is_initial = np.zeros(n_states, np.bool_)
        is_initial[initial_states or 0] = True
        if (is_conflict := sets.setdefault("init", is_initial) != is_initial).any():
            raise ModelError(f"the initial-state lines and the label 'init' disagree on state {is_conflict.argmax()}.")
    return sets
