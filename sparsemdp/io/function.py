"""Build a model by breadth-first exploration of the states that a step function reaches."""

import operator
from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, KeysView
from contextlib import nullcontext
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from sparsemdp.errors import ModelError, import_extra
from sparsemdp.model import MDP
from sparsemdp.model.construction.pairs import ConstructionOptions, assemble_model_data
from sparsemdp.model.construction.source import RawCSR
from sparsemdp.model.construction.transition_rewards import TransitionRewards
from sparsemdp.model.construction.vectors import MAX_ID_COUNT
from sparsemdp.model.labels import Labels
from sparsemdp.runtime.arrays import Int32Array
from sparsemdp.runtime.threads import count_threads

StepFunction = Callable[[Any, Any], Iterable[tuple[float, Hashable, float]]]
ActionsFunction = Callable[[Any], Iterable[Hashable]]

_PROGRESS_INTERVAL_STATES = 64


def from_function(
    step: StepFunction,
    actions: ActionsFunction | Iterable[Hashable],
    start: Any,
    *,
    max_states: int = 10_000_000,
    normalize: bool = False,
    progress: bool = False,
) -> MDP:
    """Build the model of all states that can be reached from `start`.

    States and actions are any hashable values, and become the model's labels. Integers are indexed in ascending
    order, and other labels in order of discovery.

    Parameters
    ----------
    step
        ``step(state, action)`` yields (probability, next state, reward). A next state may occur more than once; one
        with probability 0 is not explored.
    actions
        ``actions(state)`` lists the available actions; or one list for all states. A state without any is terminal:
        it gets action 0, a self-loop with zero reward.
    start
        The start state, or a list, set or range of them. They become ``sets["init"]``.
    max_states
        Raise ModelError if more states than this are reachable.
    normalize
        Rescale each pair's probabilities to sum to 1, as a truncated distribution needs.
    progress
        Show a progress bar of explored and discovered states.

    Examples
    --------
    >>> def step(capital, stake):
    ...     yield 0.4, capital + stake, float(capital + stake == 4)
    ...     yield 0.6, capital - stake, 0
    >>> mdp = from_function(step, lambda capital: range(1, min(capital, 4 - capital) + 1), start=2)
    >>> mdp.state_labels.tolist(), mdp.action_labels.tolist()
    ([0, 1, 2, 3, 4], [1, 2])
    """
    if not callable(step):
        raise TypeError(f"step must be a function of (state, action), not {step!r}.")
    if not 1 <= operator.index(max_states) <= MAX_ID_COUNT:
        raise ValueError(f"max_states must be from 1 to {MAX_ID_COUNT}, not {max_states}.")
    if not callable(actions):
        action_list = list(actions)
        return from_function(
            step, lambda _: action_list, start, max_states=max_states, normalize=normalize, progress=progress
        )
    explorer = _Explorer(max_states)
    start_states = start if isinstance(start, list | set | range | Iterator | KeysView) else [start]
    try:
        initial_states = [explorer.states[state] for state in start_states]
    except TypeError as cause:
        raise ModelError(f"a start state must be hashable, such as a number or a tuple: {cause}.") from cause
    if not initial_states:
        raise ModelError("start is empty, expected at least one start state.")
    tqdm = import_extra("tqdm", "cli", "progress=True").tqdm if progress else None
    with nullcontext() if tqdm is None else tqdm(desc="exploring", unit=" states", leave=False) as bar:
        for state_index, state in enumerate(explorer.states.labels):  # The list grows during the iteration.
            explorer.expand_state(state_index, state, step, actions)
            if bar is not None and state_index % _PROGRESS_INTERVAL_STATES == 0:
                bar.total = len(explorer.states)
                bar.update(state_index + 1 - bar.n)
    return explorer.build_mdp(initial_states, normalize)


class _LabelIndex(dict[Hashable, int]):
    """Assigns the next index to a label on its first lookup."""

    def __init__(self, max_count: int, description: str) -> None:
        self.labels: list[Any] = []
        self._max_count = max_count
        self._description = description

    def __missing__(self, label: Hashable) -> int:
        if len(self) == self._max_count:
            raise ModelError(
                f"there are more than max_states={self._max_count:,} {self._description}; the latest is {label!r}.\n"
                "Raise max_states or, if they are unbounded, cap or round them."
            )
        self.labels.append(label)
        index = self[label] = len(self)
        return index

    def sort_labels(self) -> tuple[NDArray[Any], Int32Array]:
        """Return the labels in their final order, and the map from provisional to final indices."""
        labels = np.fromiter(self.labels, object, len(self.labels))
        final_indices = np.arange(len(labels), dtype=np.int32)
        if all(type(label) is int or isinstance(label, np.integer) for label in self.labels):
            order = np.argsort(labels, kind="stable")
            labels = labels[order]
            final_indices[order] = final_indices.copy()
        return labels, final_indices


class _Explorer:
    """The discovered states, pairs and transitions, in flat typed arrays."""

    def __init__(self, max_states: int) -> None:
        self.states = _LabelIndex(max_states, "states")
        self.actions = _LabelIndex(MAX_ID_COUNT, "actions")
        self._pair_states = array("i")
        self._pair_actions = array("i")  # -1 for the self-loop of a terminal state.
        self._indptr = array("q", [0])
        self._next_states = array("i")
        self._probabilities = array("d")
        self._rewards = array("d")

    def expand_state(self, state_index: int, state: Any, step: StepFunction, actions: ActionsFunction) -> None:
        n_pairs = len(self._pair_states)
        for action in _call_for_iterator("actions", actions, state):
            try:
                self._pair_actions.append(self.actions[action])
            except TypeError as cause:
                raise ModelError(f"actions({state!r}) lists {action!r}, which is not hashable.") from cause
            self._add_pair(state_index, _call_for_iterator("step", step, state, action), state, action)
        if len(self._pair_states) == n_pairs:
            self._pair_actions.append(-1)
            self._add_pair(state_index, [(1, state, 0)], state, None)

    def _add_pair(self, state_index: int, outcomes: Iterable[Any], state: Any, action: Any) -> None:
        states, next_states, probabilities, rewards = self.states, self._next_states, self._probabilities, self._rewards
        try:
            for outcome in outcomes:
                try:
                    probability, next_state, reward = outcome
                    if probability != 0:
                        probabilities.append(probability)
                        rewards.append(reward)
                        next_states.append(states[next_state])
                except ModelError:
                    raise
                except (TypeError, ValueError, OverflowError) as cause:
                    raise ModelError(
                        f"step({state!r}, {action!r}) yields {outcome!r}: {cause}.\n"
                        "It must yield (probability, next state, reward): a number, a hashable state and a number."
                    ) from cause
        except Exception as error:
            if not isinstance(error, ModelError):
                error.add_note(f"in step({state!r}, {action!r})")
            raise
        self._pair_states.append(state_index)
        self._indptr.append(len(rewards))

    def build_mdp(self, initial_states: list[int], normalize: bool) -> MDP:
        state_labels, state_indices = self.states.sort_labels()
        action_labels, action_indices = self.actions.sort_labels()
        labels = Labels.create(state_labels, action_labels if len(action_labels) else None)
        indptr, probabilities = np.asarray(self._indptr), np.asarray(self._probabilities)
        rewards = TransitionRewards(np.asarray(self._rewards))
        matrix = RawCSR(indptr, state_indices[self._next_states], probabilities, (len(indptr) - 1, len(state_labels)))
        states = state_indices[self._pair_states].astype(np.int64)
        actions = np.append(action_indices.astype(np.int64), 0)[self._pair_actions]  # Index -1 selects action 0.
        model_data = assemble_model_data(
            [matrix], None, rewards, states, actions, ConstructionOptions(normalize, labels, count_threads())
        )
        sets: dict[str, NDArray[np.integer]] = {"init": state_indices[initial_states]}
        if len(terminal_states := states[np.asarray(self._pair_actions) < 0]):
            sets["terminal"] = terminal_states
        masks = {name: np.bincount(indices, minlength=len(state_labels)) > 0 for name, indices in sets.items()}
        return MDP.from_model_data(model_data, labels, masks)


def _call_for_iterator(name: str, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    try:
        result = function(*arguments)
    except Exception as error:
        error.add_note(f"in {name}({', '.join(map(repr, arguments))})")
        raise
    try:
        return cast(Iterator[Any], iter(result))
    except TypeError:
        argument_text = ", ".join(map(repr, arguments))
        raise ModelError(f"{name}({argument_text}) returns {result!r}, expected an iterable.") from None
