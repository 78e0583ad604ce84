"""The product form: one S × S matrix per action."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sparsemdp._kernels.expected_rewards import gather_entry_rewards
from sparsemdp._kernels.product import list_available_pairs
from sparsemdp.errors import ModelError
from sparsemdp.model.construction.pairs import ConstructionOptions, ModelData, assemble_model_data
from sparsemdp.model.construction.source import (
    DenseMatrix,
    RawCSR,
    RawMatrix,
    RowSource,
    convert_to_checked_csr,
    convert_to_raw_csr,
    convert_to_raw_matrix,
    is_sparse,
)
from sparsemdp.model.construction.transition_rewards import TransitionRewards, find_input_epsilon
from sparsemdp.model.construction.vectors import convert_to_float64
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Mask

_EXPECTED_FORM = "an (A, S, S) array or a sequence of A square matrices"


def convert_product_form(
    transitions: Any, rewards: Any, available: ArrayLike | None, options: ConstructionOptions
) -> ModelData:
    matrices, n_states, n_actions = _convert_transitions(transitions)
    available_mask = _convert_available(available, n_states, n_actions)
    inputs = _unwrap_cell_array(transitions), _unwrap_cell_array(rewards)
    if _has_sparse_matrices(rewards):
        reward_matrices = _convert_sparse_rewards(rewards, n_states, n_actions)
        return _assemble_with_transition_rewards(
            matrices, reward_matrices, available_mask, options, find_input_epsilon(*inputs)
        )
    if is_sparse(rewards):
        if rewards.shape not in ((n_states,), available_mask.shape):
            raise _create_reward_shape_error(rewards, available_mask)
        table = rewards if rewards.format == "csr" else rewards.reshape(n_states, -1)  # reshape does not check indptr.
        rewards = convert_to_checked_csr(table, "rewards").toarray().reshape(rewards.shape)
    rewards = convert_to_float64(_unwrap_cell_array(rewards), "rewards")
    if rewards.shape == (n_actions, n_states, n_states):
        stacked = convert_to_raw_matrix(rewards.reshape(-1, n_states), "rewards")
        return _assemble_with_transition_rewards(
            matrices, [stacked], available_mask, options, find_input_epsilon(*inputs)
        )
    if rewards.shape == (n_states,):
        rewards = np.broadcast_to(rewards[:, None], available_mask.shape)
    if rewards.shape != available_mask.shape:
        raise _create_reward_shape_error(rewards, available_mask)
    return _assemble_with_pair_rewards(matrices, rewards, available_mask, options)


def _assemble_with_pair_rewards(
    matrices: Sequence[RawMatrix], table: Float64Array, available_mask: Mask, options: ConstructionOptions
) -> ModelData:
    """Build the model data from an (S, A) `table` of rewards."""
    capacity = int(np.count_nonzero(available_mask)) + 1
    buffers = arrays.allocate_arena(
        (capacity, np.int64), (capacity, np.int64), (capacity, np.int64), (capacity, np.float64)
    )
    n_pairs, infinities = list_available_pairs(table, available_mask.view(np.uint8), *buffers)
    states, actions, rows, rewards = (buffer[:n_pairs] for buffer in buffers)
    model_data = assemble_model_data(matrices, rows, rewards, states, actions, options)
    return model_data._replace(infinities=infinities, min_action_count=available_mask.shape[1])


def _assemble_with_transition_rewards(
    matrices: Sequence[RawMatrix],
    reward_matrices: Sequence[RawMatrix],
    available_mask: Mask,
    options: ConstructionOptions,
    input_epsilon: float,
) -> ModelData:
    """Build the model data from rewards by transition, whose stacked rows are ordered like those of `matrices`."""
    n_states, n_actions = available_mask.shape
    marker_rewards: Float64Array = np.zeros(available_mask.shape)
    if isinstance(reward_matrices[0], DenseMatrix) and np.isinf((stacked := reward_matrices[0].data)[:, 0]).any():
        # A pair whose rewards all equal one infinity is unavailable, so its transition row is not validated.
        is_unavailable = np.isinf(stacked[:, 0]) & (stacked == stacked[:, :1]).all(axis=1)
        marker_rewards = np.where(is_unavailable, stacked[:, 0], 0).reshape(n_actions, n_states).T
    model_data = _assemble_with_pair_rewards(matrices, marker_rewards, available_mask, options)
    csr, states = model_data.csr.expand_rows(), model_data.csr.list_pair_states()
    entry_rewards = arrays.allocate_float64(csr.n_entries)
    source = RowSource(reward_matrices, model_data.actions.astype(np.int64) * n_states + states)
    gather_entry_rewards(csr, source, entry_rewards, options.threads)
    matrix = RawCSR(csr.indptr, csr.indices, csr.data, (csr.n_pairs, n_states))
    rewards = TransitionRewards(entry_rewards, input_epsilon)
    means = rewards.estimate_means(matrix)
    if np.isfinite(means).all():
        remainders = rewards.refine_means(means, model_data.csr, RowSource([matrix]), options.threads)
        return model_data._replace(rewards=means, reward_remainders=remainders)
    # Assemble again, to drop the pairs with an infinite mean and to report a NaN.
    finite_data = assemble_model_data(
        [matrix], None, rewards, states.astype(np.int64), model_data.actions.astype(np.int64), options
    )
    return finite_data._replace(infinities=finite_data.infinities | model_data.infinities, min_action_count=n_actions)


def _convert_transitions(transitions: Any) -> tuple[Sequence[RawMatrix], int, int]:
    """Return matrices whose stacked rows are ordered by action, then by state, and S and A."""
    if _has_sparse_matrices(transitions):
        matrices = [
            convert_to_raw_csr(matrix, f"transitions[{action}]")
            for action, matrix in enumerate(_split_by_action(transitions))
        ]
        n_states = matrices[0].shape[0]
        for action, matrix in enumerate(matrices):
            if matrix.shape != (n_states, n_states):
                raise ModelError(f"transitions[{action}] has shape {matrix.shape}, not {(n_states, n_states)}.")
        return matrices, n_states, len(matrices)
    tensor = (
        transitions if is_sparse(transitions) else convert_to_float64(_unwrap_cell_array(transitions), "transitions")
    )
    if len(tensor.shape) != 3 or tensor.shape[1] != tensor.shape[2] or 0 in tensor.shape:
        raise ModelError(
            f"transitions must be {_EXPECTED_FORM}, but has shape {tensor.shape}.{_format_layout_hint(tensor.shape)}"
        )
    n_actions, n_states, _ = tensor.shape
    return [convert_to_raw_matrix(tensor.reshape(-1, n_states), "transitions")], n_states, n_actions


def _format_layout_hint(shape: tuple[int, ...]) -> str:
    if len(shape) == 2:
        return "\nFor a single action pass [matrix]; for one row per pair use MDP.from_pairs."
    if len(shape) == 3 and shape[0] == shape[1] != shape[2]:
        return "\nThis looks like (S, S, A): pass transitions.transpose(2, 0, 1)."
    if len(shape) == 3 and shape[0] == shape[2] != shape[1]:
        return "\nThis looks like (S, A, S): pass transitions.transpose(1, 0, 2)."
    return ""


def _convert_available(available: ArrayLike | None, n_states: int, n_actions: int) -> Mask:
    if available is None:
        return np.ones((n_states, n_actions), np.bool_)
    is_mask = type(available) is np.ndarray and available.dtype == np.bool_
    flags = np.asarray(available) if is_mask else convert_to_float64(available, "available")
    if flags.shape != (n_states, n_actions):
        raise ModelError(f"available has shape {flags.shape}, but must be (S, A) = {(n_states, n_actions)}.")
    if is_mask:
        return np.asarray(flags, np.bool_)
    invalid_indices = np.argwhere((flags != 0) & (flags != 1))
    if len(invalid_indices):
        state, action = invalid_indices[0]
        raise ModelError(f"available[{state}, {action}] is {flags[state, action]}, but must be True or False.")
    return np.asarray(flags == 1)


def _convert_sparse_rewards(rewards: Any, n_states: int, n_actions: int) -> list[RawCSR]:
    matrices = [
        matrix if is_sparse(matrix) else convert_to_float64(matrix, "rewards") for matrix in _split_by_action(rewards)
    ]
    shapes = [matrix.shape for matrix in matrices]
    if shapes != [(n_states, n_states)] * n_actions:
        raise ModelError(
            f"rewards by transition must be {n_actions} matrices of {n_states} × {n_states}, not {shapes}."
        )
    return [
        convert_to_raw_csr(
            convert_to_checked_csr(matrix, f"rewards[{action}]") if is_sparse(matrix) else matrix, "rewards"
        )
        for action, matrix in enumerate(matrices)
    ]


def _create_reward_shape_error(rewards: Any, available_mask: Mask) -> ModelError:
    n_states, n_actions = available_mask.shape
    hint = "\nThis looks like (A, S): pass its transpose." if rewards.shape == (n_actions, n_states) else ""
    return ModelError(
        f"rewards has shape {rewards.shape}, but must be (S,) = {(n_states,)}, (S, A) = {available_mask.shape} "
        f"or, like transitions, (A, S, S) = {(n_actions, n_states, n_states)}.{hint}"
    )


def _has_sparse_matrices(value: Any) -> bool:
    if type(value) is np.ndarray and value.dtype.kind != "O":
        return False
    if is_sparse(value):
        return len(value.shape) == 3 and value.shape[0] > 0
    items = _unwrap_cell_array(value)
    return isinstance(items, Sequence) and any(is_sparse(item) for item in items)


def _unwrap_cell_array(value: Any) -> Any:
    """Convert an object array, such as a MATLAB cell array, to a list. Other values pass unchanged."""
    if not (isinstance(value, np.ndarray) and value.dtype == object and value.size):
        return value
    # scipy.io.loadmat keeps the two dimensions of a cell array: (1, A) or (A, 1).
    is_cell_vector = value.ndim == 2 and 1 in value.shape and np.ndim(value.flat[0]) == 2
    return list(value.flat) if value.ndim == 1 or is_cell_vector else value


def _split_by_action(value: Any) -> list[Any]:
    if not is_sparse(value):
        return list(_unwrap_cell_array(value))
    n_actions, n_rows, n_columns = value.shape
    stacked = convert_to_checked_csr(value.reshape(n_actions * n_rows, n_columns), "a three-dimensional array")
    return [stacked[action * n_rows : (action + 1) * n_rows] for action in range(n_actions)]
