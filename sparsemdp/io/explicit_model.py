"""The explicit-state representation of model checkers, shared by the PRISM and UMB readers.

Each state has a list of choices, and each choice a list of branches (transitions). A state may have no choices, and
the action names of its choices may be absent or repeated.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp.errors import ModelError
from sparsemdp.io.offsets import expand_offsets
from sparsemdp.model import MDP
from sparsemdp.model.construction.pairs import ConstructionOptions, assemble_model_data
from sparsemdp.model.construction.source import RawCSR
from sparsemdp.model.construction.transition_rewards import TransitionRewards
from sparsemdp.model.construction.vectors import MAX_ID_COUNT
from sparsemdp.model.labels import Labels
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask
from sparsemdp.runtime.threads import count_threads

_MAX_ISOLATED_STATES = 10_000


def check_state_count(n_states: int, n_transitions: int) -> None:
    """Reject a state count that the transitions cannot account for, before memory is allocated per state."""
    if not 0 < n_states <= min(MAX_ID_COUNT, 2 * n_transitions + _MAX_ISOLATED_STATES):
        raise ModelError(f"the header declares {n_states:,} states, but only {n_transitions:,} transitions.")


@dataclass(frozen=True)
class ExplicitModel:
    """The offsets are validated; `build_mdp` validates the other arrays."""

    state_indptr: Int64Array  # Offsets into the choices.
    choice_indptr: Int64Array  # Offsets into the branches.
    targets: NDArray[np.signedinteger[Any]]
    probabilities: Float64Array
    choice_actions: NDArray[np.integer[Any]] | None  # Indices into `action_names`, or action ids if that is None.
    action_names: Sequence[str] | None  # The empty string denotes an unnamed choice.

    @property
    def n_states(self) -> int:
        return len(self.state_indptr) - 1

    @property
    def n_choices(self) -> int:
        return len(self.choice_indptr) - 1

    def build_mdp(
        self,
        state_rewards: Float64Array | None,
        choice_rewards: Float64Array | None,
        branch_rewards: Float64Array | None,
        sets: Mapping[str, Mask],
        state_labels: Sequence[Any] | None,
        normalize: bool,
    ) -> MDP:
        """Sum the three kinds of reward and give each deadlock state a self-loop, as the model checkers do."""
        states = expand_offsets(self.state_indptr)
        actions, action_labels = self._assign_action_ids(states)
        indptr, targets, probabilities = self.choice_indptr, self.targets, self.probabilities
        rewards = np.zeros(self.n_choices) if choice_rewards is None else choice_rewards
        deadlocks = np.flatnonzero(self.state_indptr[1:] == self.state_indptr[:-1])
        padding = (0, len(deadlocks))
        if len(deadlocks):
            indptr = np.append(indptr, indptr[-1] + 1 + np.arange(len(deadlocks)))
            targets = np.append(targets, deadlocks)
            probabilities = np.pad(probabilities, padding, constant_values=1)
            states = np.append(states, deadlocks)
            actions = np.pad(actions, padding)
            rewards = np.pad(rewards, padding)
        if state_rewards is not None:
            with np.errstate(all="ignore"):
                rewards = rewards + state_rewards[states]
        labels = Labels.create(state_labels, action_labels)
        matrix = RawCSR(indptr, targets, probabilities, (len(states), self.n_states))
        transition_rewards = None
        if branch_rewards is not None:
            with np.errstate(all="ignore"):
                total_rewards = np.pad(branch_rewards, padding) + rewards.repeat(np.diff(indptr))
                transition_rewards = TransitionRewards(total_rewards)
            rewards = transition_rewards.estimate_means(matrix)
        if not np.isfinite(rewards).all():  # In these formats, an infinite reward does not mark an unavailable pair.
            pair = np.isfinite(rewards).argmin()
            pair_name = labels.describe_pair(states[pair], actions[pair])
            raise ModelError(f"the reward of {pair_name} is {rewards[pair]}, expected a finite number.")
        options = ConstructionOptions(normalize, labels, count_threads())
        model_data = assemble_model_data([matrix], None, transition_rewards or rewards, states, actions, options)
        return MDP.from_model_data(model_data, labels, sets)

    def _assign_action_ids(self, states: Int64Array) -> tuple[Int64Array, list[Any] | None]:
        """Return each choice's action id, and the labels. Without names or ids, it is the position within the state."""
        positions = np.arange(self.n_choices) - self.state_indptr[states]
        has_ids = self.action_names is None
        if self.choice_actions is None or not self.n_choices or not (has_ids or any(self.action_names or ())):
            return positions, None
        names: Sequence[str | int]
        if self.action_names is None:
            ids, name_indices = np.unique(self.choice_actions, return_inverse=True)
            names = ids.tolist()
        else:
            names, name_indices = self.action_names, np.asarray(self.choice_actions, np.intp)
        unique_names = list(dict.fromkeys(["", *names]))
        code_by_name = {name: code for code, name in enumerate(unique_names)}
        codes = np.array([code_by_name[name] for name in names])[name_indices]
        order = np.argsort(states << 31 | codes, kind="stable")
        duplicates = np.flatnonzero((np.diff(codes[order]) == 0) & (np.diff(states) == 0))
        if has_ids and not len(duplicates):
            return self.choice_actions.astype(np.int64), None
        # The position distinguishes choices that are unnamed, or that share a name within their state.
        needs_position = codes == 0
        needs_position[order[duplicates]] = needs_position[order[duplicates + 1]] = True
        keys = codes << 31 | np.where(needs_position, positions + 1, 0)
        unique_keys = np.unique(keys)
        labels = [_create_label(unique_names[key >> 31], (key & MAX_ID_COUNT) - 1) for key in unique_keys.tolist()]
        return np.searchsorted(unique_keys, keys), labels


def _create_label(name: str | int, position: int) -> str | int:
    if position < 0:
        return name
    return position if name == "" else f"{name}#{position}"
