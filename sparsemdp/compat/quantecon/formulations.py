"""QuantEcon's product and state-action pair formulations: validation, and conversion to an MDP."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsemdp._kernels.pairs import index_pairs
from sparsemdp.compat.messages import format_cause
from sparsemdp.compat.row_sums import find_substochastic_rows
from sparsemdp.compat.termination import add_terminal_state, create_terminal_sets
from sparsemdp.errors import ModelError
from sparsemdp.model import MDP
from sparsemdp.model.construction.vectors import MAX_ID_COUNT, check_range, convert_to_int64
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.threads import count_threads_for_work


def sa_indices(num_states: int, num_actions: int) -> tuple[Int64Array, Int64Array]:
    """Return the state and the action of every pair, in order, when all states have all actions."""
    states = np.arange(num_states).repeat(num_actions)
    return states, np.arange(len(states)) - states * num_actions


def check_shapes(rewards: NDArray[Any], transitions: Any) -> None:
    shape = transitions.shape
    if len(shape) not in (2, 3):
        raise ValueError(f"Q must be 2- or 3-dimensional, but has shape {shape}.")
    if rewards.shape != shape[:-1] or 0 in shape or (len(shape) == 3 and shape[0] != shape[2]):
        raise ValueError(
            "shapes of R and Q must be either (n, m) and (n, m, n), or (L,) and (L, n), "
            f"not {rewards.shape} and {shape}."
        )


def read_indices(argument: ArrayLike | None, name: str, n_pairs: int) -> Int64Array:
    if argument is None:
        raise ValueError(f"{name} must be supplied when Q has one row per state-action pair.")
    indices = convert_to_int64(argument, name, ValueError)
    if len(indices) != n_pairs:
        raise ValueError(f"{name} has {len(indices)} entries, but Q has {n_pairs} state-action pairs.")
    return indices


def sort_pairs(
    rewards: Float64Array, states: Int64Array, actions: Int64Array, n_states: int
) -> tuple[Int64Array | None, Int64Array]:
    """Validate the pairs. Return their sorting permutation (None if already sorted) and each state's start offset."""
    state_indptr, action_scratch, reward_scratch = arrays.allocate_arena(
        (n_states + 1, np.int64), (len(states), np.int32), (len(states), np.float64)
    )
    threads = count_threads_for_work(len(states))
    if index_pairs(states, actions, rewards, 0, state_indptr, action_scratch, reward_scratch, threads):
        return None, state_indptr
    check_range(states, n_states, "s_indices", ValueError)
    check_range(actions, MAX_ID_COUNT, "a_indices", ValueError)
    keys, order = states << 31 | actions, None
    if (keys[1:] <= keys[:-1]).any():
        order = np.argsort(keys)
        keys, states, rewards = keys[order], states[order], rewards[order]
        if (is_duplicate := keys[1:] == keys[:-1]).any():
            pair = order[is_duplicate.argmax()]
            raise ValueError(
                f"duplicate state-action pair: state {states[is_duplicate.argmax()]}, action {actions[pair]}."
            )
    state_indptr = np.searchsorted(states, np.arange(n_states + 1))
    if not (action_counts := np.diff(state_indptr)).all():
        raise ValueError(f"state {action_counts.argmin()} has no action.")
    check_max_rewards(np.maximum.reduceat(rewards, state_indptr[:-1]))
    return order, state_indptr


def check_max_rewards(max_rewards: Float64Array) -> None:
    """Validate each state's maximum reward, which is NaN if any of its rewards is."""
    if not (is_feasible := max_rewards > -np.inf).all():
        state = is_feasible.argmin()
        problem = "a reward of nan" if np.isnan(max_rewards[state]) else "no action with a finite reward"
        raise ValueError(f"state {state} has {problem}.")


def create_unavailable_action_error(state: int, policy: NDArray[Any]) -> ValueError:
    return ValueError(f"sigma selects state {state}, action {policy[state]}, which is not available.")


def build_model(rewards: NDArray[Any], transitions: Any, states: Int64Array, actions: Int64Array) -> MDP:
    """Build an MDP from pairs. QuantEcon accepts substochastic rows, which penalised actions often have."""
    with suppress(ModelError):
        if not np.isfinite(rewards[find_substochastic_rows(transitions)]).any():
            return MDP.from_pairs(transitions, rewards, states, actions)
    n_states = transitions.shape[1]
    try:
        pairs = np.append(rewards, 0), np.append(states, n_states), np.append(actions, 0)
        return MDP.from_pairs(add_terminal_state(transitions), *pairs, sets=create_terminal_sets(n_states))
    except ModelError as error:
        raise ValueError(format_cause(error)) from None


def read_labels(
    argument: ArrayLike | None, name: str, valid_lengths: range, length_description: str
) -> NDArray[Any] | None:
    """Validate `state_values` or `action_values`. The two messages match QuantEcon's, because programs compare them."""
    if argument is None:
        return None
    labels = np.asarray(argument)
    if labels.ndim == 0 or len(labels) not in valid_lengths:
        raise ValueError(f"{name} must be an array_like of length {length_description}")
    if labels.dtype == object:
        raise ValueError(f"data in {name} must be homogeneous in type")
    return labels
