"""The model: states, the actions available in each, and every pair's reward and successors."""

import copy
from collections.abc import Collection, Hashable, Iterable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray

from sparsemdp.errors import ModelError
from sparsemdp.model.construction.pairs import (
    ConstructionOptions,
    ModelData,
    convert_pair_form,
    convert_post_decision_form,
    export_rows,
)
from sparsemdp.model.construction.product import convert_product_form
from sparsemdp.model.construction.rewards import replace_rewards
from sparsemdp.model.construction.triples import convert_transition_list
from sparsemdp.model.construction.typos import check_terminal_labels
from sparsemdp.model.construction.vectors import convert_to_float64, convert_to_float64_vector
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.model.labels import Labels
from sparsemdp.model.selection import resolve_state_mask
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Mask, make_read_only
from sparsemdp.runtime.threads import count_threads
lazy from sparsemdp.model.frames import align_to_states, is_pandas

_NO_LABELS = Labels()


class MDP:
    """A finite Markov decision process: immutable, picklable, and validated on construction.

    Parameters
    ----------
    transitions
        An (A, S, S) array, or a sequence of A square matrices, dense or in any scipy format.
    rewards
        By state (S,), by pair (S, A), or by transition in the form of `transitions`. A reward of -inf (+inf for
        costs) marks a pair as unavailable.
    available
        An (S, A) mask of the pairs that exist. The rows and rewards of the others are not read.
    normalize
        Rescale every row with a positive sum. Otherwise only those within 1e-6 of 1 are accepted, and rescaled.
    state_labels, action_labels
        A label for each state and each action id, for results and error messages.
    sets
        Named sets of states, as masks, index arrays, labels or predicates on labels.

    Raises
    ------
    ModelError
        If the input is invalid. The message names the state, action and value.

    Examples
    --------
    >>> from sparsemdp import MDP
    >>> mdp = MDP([[[0.5, 0.5], [0.25, 0.75]], [[0, 1], [1, 0]]], [[1, 2], [3, 0]])
    >>> mdp
    MDP(2 states, 4 pairs, 6 transitions)
    >>> mdp.states.tolist(), mdp.actions.tolist(), mdp.rewards.tolist()
    ([0, 0, 1, 1], [0, 1, 0, 1], [1.0, 2.0, 3.0, 0.0])
    """

    model_data: ModelData  # Internal, like `csr` and `labels`: the solvers read these.
    labels: Labels
    sets: Mapping[str, Mask]

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        *,
        available: ArrayLike | None = None,
        normalize: bool = False,
        state_labels: Iterable[Any] | None = None,
        action_labels: Iterable[Any] | None = None,
        sets: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        options = _create_options(normalize, state_labels, action_labels)
        self._initialize(convert_product_form(transitions, rewards, available, options), options.labels, sets)

    @classmethod
    def from_pairs(
        cls,
        transitions: Any,
        rewards: ArrayLike,
        states: ArrayLike,
        actions: ArrayLike,
        *,
        normalize: bool = False,
        state_labels: Iterable[Any] | None = None,
        action_labels: Iterable[Any] | None = None,
        sets: Mapping[str, ArrayLike] | None = None,
    ) -> MDP:
        """Build a model from a (pairs, S) matrix whose row p belongs to (states[p], actions[p]).

        The pairs may come in any order, and action ids may have gaps. The options are those of `MDP`.

        Examples
        --------
        >>> MDP.from_pairs([[0.5, 0.5], [0, 1], [0, 1]], [1, 2, -1], states=[0, 0, 1], actions=[0, 7, 0])
        MDP(2 states, 3 pairs, 4 transitions)
        """
        options = _create_options(normalize, state_labels, action_labels)
        return cls.from_model_data(
            convert_pair_form(transitions, rewards, states, actions, options), options.labels, sets
        )

    @classmethod
    def from_post_decision(
        cls,
        transitions: Any,
        row_indices: ArrayLike,
        rewards: ArrayLike,
        states: ArrayLike,
        actions: ArrayLike,
        *,
        normalize: bool = False,
        state_labels: Iterable[Any] | None = None,
        action_labels: Iterable[Any] | None = None,
        sets: Mapping[str, ArrayLike] | None = None,
    ) -> MDP:
        """Build a model from a (rows, S) matrix, in which pair p has the row `row_indices[p]`.

        Each row is stored once, also in .npz files and pickles. The other arguments are those of `from_pairs`.

        Examples
        --------
        >>> MDP.from_post_decision([[0.5, 0.5], [0, 1]], [0, 1, 0], [1, 2, -1], states=[0, 0, 1], actions=[0, 1, 0])
        MDP(2 states, 3 pairs, 5 transitions)
        """
        options = _create_options(normalize, state_labels, action_labels)
        model_data = convert_post_decision_form(transitions, row_indices, rewards, states, actions, options)
        return cls.from_model_data(model_data, options.labels, sets)

    @classmethod
    def from_transitions(
        cls,
        states: ArrayLike,
        actions: ArrayLike,
        next_states: ArrayLike,
        probabilities: ArrayLike,
        rewards: ArrayLike,
        *,
        terminal: bool | Collection[Hashable] = (),
        normalize: bool = False,
        state_labels: Iterable[Any] | None = None,
        action_labels: Iterable[Any] | None = None,
        sets: Mapping[str, ArrayLike] | None = None,
    ) -> MDP:
        """Build a model from five vectors with one entry per transition, in any order.

        The probabilities of duplicate triples are summed. A state that occurs only in `next_states` is terminal: it
        gets action 0, a self-loop with reward 0, and is in `sets["terminal"]`. If its label nearly matches another,
        that may be a typo and is an error, unless `terminal` lists the label or is True. The other options are those
        of `MDP`.

        Examples
        --------
        >>> MDP.from_transitions([0, 0], [0, 0], [0, 1], [0.5, 0.5], [0, 10]).rewards.tolist()
        [5.0, 0.0]
        """
        options = _create_options(normalize, state_labels, action_labels)
        model_data, terminal_states = convert_transition_list(
            states, actions, next_states, probabilities, rewards, options
        )
        if options.labels.states is not None and terminal is not True:
            check_terminal_labels(options.labels.states, terminal_states.tolist(), terminal or ())
        if len(terminal_states) and (sets is None or isinstance(sets, Mapping)):
            sets = {"terminal": np.bincount(terminal_states, minlength=model_data.csr.n_states) > 0, **(sets or {})}
        return cls.from_model_data(model_data, options.labels, sets)

    @classmethod
    def from_model_data(cls, model_data: ModelData, labels: Labels, sets: Mapping[str, ArrayLike] | None) -> MDP:
        """Wrap validated `model_data` without copying it. For use inside the package."""
        mdp = cls.__new__(cls)
        mdp._initialize(model_data, labels, sets)
        return mdp

    def with_rewards(self, rewards: ArrayLike) -> MDP:
        """Return a model with other rewards that shares these transitions, in time linear in the pairs.

        `rewards` is by state (S,), by state and action (S, A), or by pair in the order of `self.rewards`. An infinite
        reward makes its pair unavailable.

        Examples
        --------
        >>> MDP.from_pairs([[0.5, 0.5], [0, 1], [0, 1]], [1, 2, -1], [0, 0, 1], [0, 1, 0]).with_rewards([3, 4]).rewards
        array([3., 3., 4.])
        """
        if is_pandas(rewards) and np.shape(rewards) in ((self.n_states,), (self.n_states, self.n_actions)):
            rewards = align_to_states(self, rewards, "rewards")
        rewards = convert_to_float64(rewards, "rewards")
        model_data = replace_rewards(self.model_data, rewards, self.states, self.n_actions, self.labels)
        _make_arrays_read_only(model_data)
        mdp = MDP.__new__(type(self))
        # No cached property depends on the rewards.
        shared = vars(self) if model_data.csr is self.csr else {"labels": self.labels, "sets": self.sets}
        vars(mdp).update(shared, model_data=model_data)
        return mdp

    def _initialize(self, model_data: ModelData, labels: Labels, sets: Mapping[str, ArrayLike] | None) -> None:
        csr = model_data.csr
        _make_arrays_read_only(model_data)
        if labels.states is not None and len(labels.states) != csr.n_states:
            raise ModelError(f"there are {len(labels.states)} state labels for {csr.n_states} states.")
        if labels.actions is not None and len(labels.actions) <= (max_action := model_data.actions.max()):
            raise ModelError(f"there are {len(labels.actions)} action labels, but action ids up to {max_action}.")
        masks = {} if sets is None else _resolve_sets(sets, labels, csr.n_states)
        vars(self).update(model_data=model_data, labels=labels, sets=MappingProxyType(masks))

    @property
    def csr(self) -> GroupedCSR:
        return self.model_data.csr

    @property
    def n_states(self) -> int:
        return len(self.model_data.csr.state_indptr) - 1

    @property
    def n_pairs(self) -> int:
        return self.csr.n_pairs

    @cached_property
    def n_actions(self) -> int:
        """The width A of a table by state and action: more than the largest action id."""
        label_count = 0 if self.action_labels is None else len(self.action_labels)
        return max(int(self.actions.max()) + 1, self.model_data.min_action_count, label_count)

    @cached_property
    def n_transitions(self) -> int:
        """The number of (pair, successor) entries with a positive probability."""
        csr = self.csr
        return csr.n_entries if csr.row_of_pair is None else int(np.diff(csr.indptr)[csr.row_of_pair].sum())

    @property
    def rewards(self) -> Float64Array:
        """The expected reward of each pair."""
        return self.model_data.rewards

    @cached_property
    def states(self) -> Int32Array:
        """The state of each pair."""
        return make_read_only(self.csr.list_pair_states())

    @property
    def actions(self) -> Int32Array:
        """The action id of each pair."""
        return self.model_data.actions

    @property
    def transitions(self) -> sp.csr_array:
        """The read-only pairs × states matrix of probabilities."""
        return copy.copy(self._transitions)  # Assignment to the copy's attributes cannot modify the model.

    @cached_property
    def _transitions(self) -> sp.csr_array:
        matrix = self.csr.to_csr()
        matrix.has_canonical_format = True
        for array in matrix.indptr, matrix.indices, matrix.data:
            array.flags.writeable = False
        return matrix

    @property
    def state_labels(self) -> NDArray[Any] | None:
        """The label of each state, or None if the states are unlabelled."""
        return self.labels.states

    @property
    def action_labels(self) -> NDArray[Any] | None:
        """The label of each action id, or None if the actions are unlabelled."""
        return self.labels.actions

    @property
    def max_episode_steps(self) -> int | None:
        """The time limit of the source environment, if any: the default `steps` of `solve_horizon` and `simulate`."""
        return self.model_data.max_episode_steps

    def state_number(self, label: Hashable) -> int:
        """Return the index of the state with this label. Without labels, a state's index is its label."""
        return self.labels.find_state(label, self.n_states)

    def action_number(self, label: Hashable) -> int:
        """Return the id of the action with this label."""
        return self.labels.find_action(label, self.n_actions)

    def to_table(self, per_pair: ArrayLike) -> Float64Array:
        """Convert a vector with one entry per pair to a dense (S, A) array, with NaN for unavailable pairs."""
        entries = convert_to_float64_vector(per_pair, self.n_pairs, "per_pair", "pairs")
        table = np.full((self.n_states, self.n_actions), np.nan)
        table[self.states, self.actions] = entries
        return table

    def __repr__(self) -> str:
        return f"MDP({self.n_states:,} states, {self.n_pairs:,} pairs, {self.n_transitions:,} transitions)"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"an MDP is immutable: build a new one rather than set {name}.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"an MDP is immutable: {name} cannot be deleted.")

    def __copy__(self) -> MDP:
        return self

    def __deepcopy__(self, memo: object) -> MDP:
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the pair form in plain arrays, not GroupedCSR or scipy objects, so later releases can read it."""
        matrix, row_indices = export_rows(self.model_data)
        return {
            "transitions": (matrix.data, matrix.indices, matrix.indptr, matrix.shape),
            "row_indices": row_indices,
            "pairs": (self.rewards, self.csr.list_pair_states(), self.actions),
            "infinities": self.model_data.infinities,
            "n_actions": self.n_actions,
            "labels": (self.state_labels, self.action_labels),
            "sets": dict(self.sets),
            "reward_remainders": self.model_data.reward_remainders,
            "start_probabilities": self.model_data.start_probabilities,
            "max_episode_steps": self.max_episode_steps,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = _create_options(False, *state["labels"])
        data, indices, indptr, shape = state["transitions"]
        transitions = sp.csr_array((data, indices, indptr), shape=shape)
        rewards, states, actions = state["pairs"]
        if (row_indices := state.get("row_indices")) is None:
            model_data = convert_pair_form(transitions, rewards, states, actions, options)
        else:
            model_data = convert_post_decision_form(transitions, row_indices, rewards, states, actions, options)
        model_data = model_data._replace(
            infinities=state["infinities"],
            min_action_count=state["n_actions"],
            reward_remainders=state.get("reward_remainders"),
            start_probabilities=state.get("start_probabilities"),
            max_episode_steps=state.get("max_episode_steps"),
        )
        self._initialize(model_data, options.labels, state["sets"])


def _make_arrays_read_only(model_data: ModelData) -> None:
    csr = model_data.csr
    for array in csr.state_indptr, csr.indptr, csr.indices, csr.data, model_data.rewards, model_data.actions:
        array.setflags(write=False)


def _resolve_sets(sets: Mapping[str, ArrayLike], labels: Labels, n_states: int) -> dict[str, Mask]:
    if not (hasattr(sets, "items") and all(isinstance(name, str) for name in sets)):
        raise ModelError('sets must map names, which are strings, to states, as in sets={"goal": [0]}.')
    return {
        name: make_read_only(resolve_state_mask(selection, labels, n_states, f"sets[{name!r}]", ModelError))
        for name, selection in sets.items()
    }


def _create_options(
    normalize: bool, state_labels: Iterable[Any] | None, action_labels: Iterable[Any] | None
) -> ConstructionOptions:
    is_unlabelled = state_labels is None and action_labels is None
    return ConstructionOptions(
        normalize, _NO_LABELS if is_unlabelled else Labels.create(state_labels, action_labels), count_threads()
    )
