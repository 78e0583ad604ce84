"""Conversion of pymdptoolbox's transitions and rewards to a model, with pymdptoolbox's exception types."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp.compat.mdptoolbox.error import Error, InvalidError, StochasticError
from sparsemdp.compat.mdptoolbox.matrices import checkSquareStochastic
from sparsemdp.compat.messages import format_cause
from sparsemdp.compat.row_sums import find_substochastic_rows
from sparsemdp.compat.termination import add_terminal_state, copy_rescaled, create_terminal_sets, pad_matrix
from sparsemdp.errors import ModelError
from sparsemdp.model import MDP
from sparsemdp.model.construction.source import is_sparse
from sparsemdp.model.construction.vectors import convert_to_float64


def build_model(transitions: Any, reward: Any, skip_check: bool = False, *, restart: bool = False) -> MDP:
    """Build the model. With `skip_check`, rows may sum to less than 1; `restart` is as in `add_terminal_state`."""
    transitions, reward = convert_to_action_list(transitions), convert_to_action_list(reward)
    try:
        mdp = MDP(transitions, reward)
        if not (skip_check and any(find_substochastic_rows(matrix).any() for matrix in transitions)):
            return mdp
    except ModelError as error:
        # Only a row sum can be repaired: by rescaling rounding error, or by adding the terminal state.
        if "sum to" not in format_cause(error):
            raise _translate_error(error, transitions) from None
    matrices = [
        add_terminal_state(matrix, restart=restart) if skip_check else copy_rescaled(matrix) for matrix in transitions
    ]
    try:
        if skip_check:
            return MDP(matrices, _pad_rewards(reward), sets=create_terminal_sets(matrices[0].shape[0] - 1))
        return MDP(matrices, reward)
    except ModelError as error:
        raise _translate_error(error, matrices) from None


def check_no_termination(transitions: Any) -> None:
    """Raise StochasticError if a row sums to less than 1 by more than rounding error."""
    for action, matrix in enumerate(transitions):
        if (mask := find_substochastic_rows(matrix)).any():
            raise StochasticError(
                f"the probabilities of state {mask.argmax()}, action {action} sum to slightly less than 1, which at "
                "discount 1 decides whether values are infinite. Pass skip_check=True if the remainder is a "
                "termination probability; otherwise normalise the row."
            )


def convert_to_action_list(matrices: Any) -> Any:
    """Convert a dict or an object array of one matrix per action to a list. Return other inputs unchanged."""
    is_object_array = isinstance(matrices, np.ndarray) and matrices.dtype == object and matrices.ndim == 1
    if is_object_array or isinstance(matrices, Mapping):
        return [matrices[action] for action in range(len(matrices))]
    return matrices


def split_rewards_by_action(reward: Any, mdp: MDP, n_states: int) -> tuple[NDArray[Any], ...]:
    """Return the expected rewards as one vector per action."""
    reward = convert_to_action_list(reward)
    if _is_per_transition(reward):
        table = np.nan_to_num(mdp.to_table(mdp.rewards)[:n_states], nan=-np.inf)
    else:
        table = reward.toarray() if is_sparse(reward) else np.array(reward, order="F")
    return (table,) * mdp.n_actions if table.ndim == 1 else tuple(table.T)


def _is_per_transition(reward: Any) -> bool:
    return reward.ndim == 3 if getattr(reward, "ndim", 1) > 1 else np.ndim(reward[0]) == 2


def _pad_rewards(reward: Any) -> Any:
    """Append zero rewards for the terminal state."""
    if _is_per_transition(reward):
        return [pad_matrix(matrix) for matrix in reward]
    table = convert_to_float64(reward.toarray() if is_sparse(reward) else reward, "reward")
    return np.concatenate([table, np.zeros_like(table[:1])])


def _translate_error(error: ModelError, transitions: Any) -> Error:
    """Return pymdptoolbox's exception type for `error`, keeping its message, which names the state and action."""
    matrices = list(transitions) if isinstance(transitions, Sequence | np.ndarray) else []
    if "reward" in format_cause(error):
        return InvalidError(format_cause(error))
    try:
        if len({np.shape(matrix) for matrix in matrices}) == 1 and np.ndim(matrices[0]) == 2:
            for matrix in matrices:
                checkSquareStochastic(matrix)
    except Error as matrix_error:
        return type(matrix_error)(format_cause(error))
    except TypeError, ValueError:
        pass  # The transitions are not numeric matrices.
    return InvalidError(format_cause(error))
