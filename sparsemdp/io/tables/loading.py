"""Load a model from a transition table file and its sidecar files of rewards and initial states."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sparsemdp.errors import ModelError
from sparsemdp.io.files import FileError, FilePath, add_path_to_errors, find_sidecar, split_name
from sparsemdp.io.joining import join_keys
from sparsemdp.io.reward_selection import RewardSelector
from sparsemdp.io.tables.building import TerminalLabels, build_model, select_outcome
from sparsemdp.io.tables.headers import (
    DEFAULT_COLUMN_ORDER,
    LABEL_FIELDS,
    OPTIONAL_FIELDS,
    collect_custom_headers,
    list_numeric_fields,
    normalize_header,
)
from sparsemdp.io.tables.reading import read_table_file
from sparsemdp.io.tables.table import Table
from sparsemdp.model import MDP
from sparsemdp.model.construction.vectors import MAX_ID_COUNT
from sparsemdp.model.labels import Labels
from sparsemdp.runtime.arrays import Float64Array, Int64Array

_REWARD_FILE_COLUMN_ORDERS = (["state", "action", "reward"], ["state", "reward"])


def load_table(
    path: FilePath,
    *,
    reward: RewardSelector = None,
    reward_file: FilePath | None = None,
    columns: Mapping[str, str] | None = None,
    outcome: Any = None,
    terminal: TerminalLabels = None,
    decimal: str | None = None,
    encoding: str | None = None,
    normalize: bool = False,
) -> MDP:
    custom_headers = collect_custom_headers(columns, reward)
    read_table = partial(read_table_file, custom_headers=custom_headers, decimal=decimal, encoding=encoding)
    sidecars = find_table_sidecars(path)
    reward_sidecar = sidecars.get("rewards") if reward is None else None
    with add_path_to_errors(path):
        table = read_table(
            path,
            LABEL_FIELDS,
            list_numeric_fields(has_reward=reward is not False and reward_file is None),
            optional={*OPTIONAL_FIELDS, *(["reward"] if reward_sidecar else [])} - custom_headers.keys(),
            column_orders=(DEFAULT_COLUMN_ORDER[:-1], DEFAULT_COLUMN_ORDER),
            match_by_position=bool(reward_file or reward_sidecar),
        )
        if reward_sidecar and not reward_file and "reward" not in table.columns:
            reward_file = reward_sidecar
        read_rewards = None if reward_file is None else partial(_read_reward_file, read_table, reward_file)
        try:
            mdp = build_model(select_outcome(table, outcome), terminal, normalize, read_rewards)
        except ModelError as error:
            if table.has_header or isinstance(error, FileError):
                raise
            order = ", ".join(table.headers)
            raise ModelError(f"the table has no header row, so its columns were read as {order}.\n{error}") from None
    if "initial" not in sidecars or "idstatefrom" not in map(normalize_header, table.headers):
        return mdp
    with add_path_to_errors(sidecars["initial"]):
        initial_table = read_table(sidecars["initial"], ["state"], ["probability"])
        states = initial_table.find_label_indices("state", mdp.state_labels, mdp.n_states)
        is_initial = np.zeros(mdp.n_states, np.bool_)
        is_initial[states[initial_table.read_probabilities() > 0]] = True
    return MDP.from_model_data(mdp.model_data, mdp.labels, {"init": is_initial, **mdp.sets})


def find_table_sidecars(path: FilePath) -> dict[str, Path]:
    """Return the existing sidecar files of a table: "rewards" (mdpsolver's layout) and "initial" (CRAAM's)."""
    stem, suffix, _ = split_name(path)
    sidecar_stems = {"rewards": stem.replace("transitions", "rewards"), "initial": "initial"}
    return {
        kind: sidecar
        for kind, sidecar_stem in sidecar_stems.items()
        if sidecar_stem != stem and (sidecar := find_sidecar(path, sidecar_stem, suffix))
    }


def _read_reward_file(
    read_table: Callable[..., Table], path: FilePath, states: Int64Array, actions: Int64Array, labels: Labels
) -> Float64Array:
    """Return each transition's reward from a table with one row per pair or, without an action column, per state."""
    with add_path_to_errors(path):
        table = read_table(
            path,
            ["state", "action"],
            ["reward"],
            optional=["action"],
            column_orders=_REWARD_FILE_COLUMN_ORDERS,
            match_by_position=True,
        )
        rewards = table.read_numbers("reward")
        keys = table.find_label_indices("state", labels.states, MAX_ID_COUNT) << 31
        transition_keys = states << 31
        has_actions = "action" in table.columns
        if has_actions:
            keys |= table.find_label_indices("action", labels.actions, MAX_ID_COUNT)
            transition_keys |= actions
        elif (is_used := (rewards != 0) | np.isin(keys, transition_keys)).any():  # A terminal state may list a 0.
            table, keys, rewards = table.select_rows(is_used), keys[is_used], rewards[is_used]

        def describe_key(key: int) -> str:
            state, action = divmod(key, 2**31)
            return labels.describe_pair(state, action) if has_actions else labels.describe_state(state)

        rows, is_matched, unused_row = join_keys(keys, transition_keys)
        if not is_matched.all():
            raise ModelError(f"{describe_key(transition_keys[is_matched.argmin()])} has no reward.")
        if unused_row is not None:
            key = keys[unused_row]
            message = f"{describe_key(key)} has {'a reward already' if key in keys[:unused_row] else 'no transitions'}."
            if not has_actions:
                message += "\nA reward file without an action column specifies the reward per step from each state."
            raise table.create_error(unused_row, message)
        return rewards[rows]
