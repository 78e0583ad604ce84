"""Read and write the vectors of an .npz model file."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsemdp.errors import ModelError
from sparsemdp.io.files import FilePath, add_path_to_errors, write_atomically
from sparsemdp.io.npz.archive import NpzArchive
from sparsemdp.io.npz.labels import decode_labels, encode_labels
from sparsemdp.io.offsets import check_offsets, expand_offsets
from sparsemdp.model import MDP
from sparsemdp.model.construction.pairs import (
    ConstructionOptions,
    ModelData,
    convert_pair_form,
    convert_post_decision_form,
    export_rows,
)
from sparsemdp.model.construction.source import convert_to_checked_csr
from sparsemdp.model.construction.vectors import MAX_ID_COUNT, check_range
from sparsemdp.model.labels import Labels
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array, Mask
from sparsemdp.runtime.threads import count_threads

LATEST_VERSION = 2  # Adds the last four arrays below. A model that needs none of them is written as version 1.
_DTYPES = {
    "sparsemdp_version": "<i8",
    "first_pair": "<i8",
    "actions": "<i4",
    "rewards": "<f8",
    "first_transition": "<i8",
    "next_states": "<i4",
    "probabilities": "<f8",
    "n_actions": "<i8",
    "infinities": "<f8",
    "sets": "u1",
    "label_forms": "u1",
    "reward_remainders": "<f8",
    "max_episode_steps": "<i8",
    "start_probabilities": "<f8",
    "row_indices": "<i4",
}
# The values of `label_forms`, which distinguishes a model without labels from a file whose labels are missing.
_NO_LABELS, _ARRAY_LABELS, _JSON_LABELS = range(3)


class Pairs(NamedTuple):
    """The arguments of `MDP.from_pairs`, not yet validated."""

    transitions: sp.csr_array
    rewards: Float64Array
    states: Int64Array
    actions: Int32Array


class ModelFile:
    """An open model file, whose vectors are read on demand."""

    def __init__(self, archive: NpzArchive) -> None:
        self._archive = archive
        if "factored_manifest" in archive:
            raise ModelError("the file stores a FactoredMDP. Save its to_sparse() for this use.")
        if "sparsemdp_version" not in archive:
            raise ModelError("sparsemdp.save did not write this file. Read it with numpy.load and call MDP(P, R).")
        version = self._read_scalar("sparsemdp_version")
        if not 1 <= version <= LATEST_VERSION:
            raise ModelError(
                f"the file has format version {version}, expected at most {LATEST_VERSION}. Upgrade sparsemdp."
            )
        self._has_remainders = version > 1 and archive.get_length("reward_remainders") > 0
        self._has_start_probabilities = version > 1 and archive.get_length("start_probabilities") > 0
        self.max_episode_steps = (self._read_scalar("max_episode_steps") or None) if version > 1 else None
        self.n_states = archive.get_length("first_pair") - 1
        self.n_pairs = archive.get_length("rewards")
        self._entry_count = archive.get_length("probabilities")
        self._row_count = archive.get_length("first_transition") - 1
        self._has_row_indices = version > 1 and archive.get_length("row_indices") > 0
        self.n_actions = self._read_scalar("n_actions")
        self.infinities = frozenset(self._read("infinities").tolist())
        indexed_pair_count = archive.get_length("row_indices") if self._has_row_indices else self._row_count
        lengths = [archive.get_length("actions"), indexed_pair_count, archive.get_length("next_states")]
        if lengths != [self.n_pairs, self.n_pairs, self._entry_count] or min(self.n_states, self._row_count) < 1:
            raise ModelError("the file is corrupt: the lengths of its arrays are inconsistent.")
        if not (0 < self.n_actions <= MAX_ID_COUNT and self.infinities <= {-np.inf, np.inf}):
            raise ModelError("the file is corrupt: n_actions or infinities is out of range.")

    @property
    def n_transitions(self) -> int:
        return int(self._expanded_indptr[-1]) if self._has_row_indices else self._entry_count

    def count_transitions_before(self, state: int) -> int:
        """Return the transition count of the states below `state`, for balancing a partition."""
        pair = int(self._read("first_pair", range(state, state + 1))[0])
        if self._has_row_indices:
            return int(self._expanded_indptr[pair])
        return int(self._read("first_transition", range(pair, pair + 1))[0])

    def read_pairs(self, states: range) -> Pairs:
        """Return the pairs of consecutive states, with global state indices."""
        is_complete = len(states) == self.n_states
        state_indptr, pairs = self._read_offsets("first_pair", states, self.n_pairs, is_complete)
        if self._has_row_indices:
            rows = convert_to_checked_csr(self._read_rows(range(self._row_count), is_complete=True), "transitions")
            transitions = sp.csr_array(rows[self._read_row_indices(pairs)])
        else:
            transitions = self._read_rows(pairs, is_complete)
        rewards, actions = self._read("rewards", pairs), self._read("actions", pairs)
        return Pairs(transitions, rewards, expand_offsets(state_indptr, states.start), actions)

    def read_model_data(self, options: ConstructionOptions) -> ModelData:
        """Return the validated pairs of all states, without expanding shared rows."""
        if not self._has_row_indices:
            return convert_pair_form(*self.read_pairs(range(self.n_states)), options)
        state_indptr, pairs = self._read_offsets("first_pair", range(self.n_states), self.n_pairs, is_complete=True)
        return convert_post_decision_form(
            self._read_rows(range(self._row_count), is_complete=True),
            self._read_row_indices(pairs),
            self._read("rewards"),
            expand_offsets(state_indptr),
            self._read("actions"),
            options,
        )

    def read_reward_remainders(self, states: range) -> Float64Array | None:
        """Return the remainders of the pairs of consecutive states, if the model has any."""
        if not (self._has_remainders and states):
            return None
        _, pairs = self._read_offsets("first_pair", states, self.n_pairs, is_complete=False)
        remainders = self._read("reward_remainders", pairs)
        if not (np.abs(remainders) <= np.spacing(np.abs(self._read("rewards", pairs)))).all():
            raise ModelError("the file is corrupt: reward_remainders exceed the rounding error of rewards.")
        return remainders

    def read_start_probabilities(self) -> Float64Array | None:
        return self._read("start_probabilities", range(self.n_states)) if self._has_start_probabilities else None

    def read_labels(self) -> Labels:
        state_form, action_form = self._read("label_forms", range(2))
        return Labels.create(
            self._read_labels("state_labels", state_form), self._read_labels("action_labels", action_form)
        )

    def read_sets(self) -> dict[str, Mask]:
        names = self._read_json("set_names")
        bits = self._read("sets")
        bytes_per_set = -(-self.n_states // 8)
        if len(bits) != len(names) * bytes_per_set:
            raise ModelError(f"sets is corrupt: expected {len(names)} sets of {self.n_states} states.")
        masks = np.unpackbits(bits.reshape(len(names), bytes_per_set), axis=1, count=self.n_states, bitorder="little")
        return dict(zip(names, masks.view(np.bool_), strict=True))

    @cached_property
    def _expanded_indptr(self) -> Int64Array:
        """The offsets that `first_transition` would hold if every pair had its own row."""
        indptr, _ = self._read_offsets("first_transition", range(self._row_count), self._entry_count, is_complete=True)
        return np.cumulative_sum(np.diff(indptr)[self._read_row_indices(range(self.n_pairs))], include_initial=True)

    def _read_row_indices(self, pairs: range) -> Int64Array:
        row_indices = self._read("row_indices", pairs).astype(np.int64)
        check_range(row_indices, self._row_count, "row_indices")
        return row_indices

    def _read_rows(self, rows: range, is_complete: bool) -> sp.csr_array:
        indptr, entries = self._read_offsets("first_transition", rows, self._entry_count, is_complete)
        indptr = (indptr - entries.start).astype(np.int32 if len(entries) <= MAX_ID_COUNT else np.int64)
        return sp.csr_array(
            (self._read("probabilities", entries), self._read("next_states", entries), indptr),
            shape=(len(rows), self.n_states),
        )

    def _read(self, name: str, index_range: range | None = None) -> NDArray[Any]:
        return self._archive.read_vector(name, _DTYPES[name], index_range)

    def _read_scalar(self, name: str) -> int:
        return int(self._read(name, range(1))[0])

    def _read_offsets(self, name: str, groups: range, total: int, is_complete: bool) -> tuple[Int64Array, range]:
        offsets = self._read(name, range(groups.start, groups.stop + 1))
        check_offsets(offsets, total, name, is_complete=is_complete)
        return offsets, range(offsets[0], offsets[-1])

    def _read_json(self, name: str) -> tuple[Any, ...]:
        return decode_labels(self._archive.read_vector(name, "u1").tobytes(), name)

    def _read_labels(self, name: str, form: int) -> NDArray[Any] | tuple[Any, ...] | None:
        if form == _NO_LABELS:
            return None
        return self._archive.read_vector(name, None) if form == _ARRAY_LABELS else self._read_json(name)


@contextmanager
def open_model_file(path: FilePath) -> Iterator[ModelFile]:
    """Open a model file. The path is added to any ModelError raised inside the block."""
    with add_path_to_errors(path), open(path, "rb") as file:
        yield ModelFile(NpzArchive(file))


def load_npz(path: FilePath, *, normalize: bool = False) -> MDP:
    with open_model_file(path) as model_file:
        options = ConstructionOptions(normalize, model_file.read_labels(), count_threads())
        model_data = model_file.read_model_data(options)._replace(
            infinities=model_file.infinities,
            min_action_count=model_file.n_actions,
            start_probabilities=model_file.read_start_probabilities(),
            max_episode_steps=model_file.max_episode_steps,
            reward_remainders=model_file.read_reward_remainders(range(model_file.n_states)),
        )
        return MDP.from_model_data(model_data, options.labels, model_file.read_sets())


def save_npz(mdp: MDP, path: FilePath) -> None:
    labels = {"state_labels": mdp.state_labels, "action_labels": mdp.action_labels}
    forms = [_select_label_form(vector) for vector in labels.values()]
    label_arrays: dict[str, Any] = {"set_names": _encode_json(list(mdp.sets), "set names")}
    for (name, vector), form in zip(labels.items(), forms, strict=True):
        if vector is not None:
            label_arrays[name] = (
                vector if form == _ARRAY_LABELS else _encode_json(vector.tolist(), name.replace("_", " "))
            )
    transitions, row_indices = export_rows(mdp.model_data)
    vectors = {
        "sparsemdp_version": [1],
        "first_pair": mdp.csr.state_indptr,
        "actions": mdp.actions,
        "rewards": mdp.rewards,
        "first_transition": transitions.indptr,
        "next_states": transitions.indices,
        "probabilities": transitions.data,
        "n_actions": [mdp.n_actions],
        "infinities": sorted(mdp.model_data.infinities),
        "sets": np.ravel([np.packbits(mask, bitorder="little") for mask in mdp.sets.values()]),
        "label_forms": forms,
    }
    remainders, start_probabilities = mdp.model_data.reward_remainders, mdp.model_data.start_probabilities
    if any(extra is not None for extra in (remainders, start_probabilities, mdp.max_episode_steps, row_indices)):
        vectors["sparsemdp_version"] = [LATEST_VERSION]
        vectors["reward_remainders"] = [] if remainders is None else remainders
        vectors["start_probabilities"] = [] if start_probabilities is None else start_probabilities
        vectors["max_episode_steps"] = [mdp.max_episode_steps or 0]
        vectors["row_indices"] = [] if row_indices is None else row_indices
    members: dict[str, Any] = {
        name: np.asarray(vector, _DTYPES[name]) for name, vector in vectors.items()
    } | label_arrays
    with write_atomically(path) as file:
        np.savez(file, **members)


def _select_label_form(labels: NDArray[Any] | None) -> int:
    if labels is None:
        return _NO_LABELS
    return _ARRAY_LABELS if labels.dtype.kind in "biufcmMSU" else _JSON_LABELS


def _encode_json(labels: list[Any], description: str) -> NDArray[np.uint8]:
    return np.frombuffer(encode_labels(labels, description), np.uint8)
