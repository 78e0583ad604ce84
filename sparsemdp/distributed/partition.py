"""Validate one rank's rows, and that those of all ranks form one model."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sparsemdp.distributed.communicator import MPICommunicator
from sparsemdp.distributed.halo import localize_columns
from sparsemdp.errors import ModelError
from sparsemdp.model import MDP
from sparsemdp.model.construction.pairs import (
    ConstructionOptions,
    ModelData,
    check_states_have_actions,
    convert_pair_form,
)
from sparsemdp.model.construction.source import is_sparse
from sparsemdp.model.construction.vectors import check_lengths, check_range, convert_to_float64, convert_to_int64
from sparsemdp.model.labels import Labels
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.control import Control


class LocalPartition(NamedTuple):
    """One rank's part of a model.

    Kernels require at least one state, so a rank that owns none gets a zero-reward self-loop, which reductions omit.
    """

    owned: range
    mdp: MDP  # Its states count from 0 and are labelled with their global indices. Its rows read the halo too.

    def create_operator(self, discount: float, minimize: bool, control: Control) -> BellmanOperator:
        """Return the optimality operator, whose backups communicate."""
        operator = BellmanOperator.for_optimization(self.mdp, discount, minimize, control.threads)
        return replace(operator, communicator=control.communicator)


def read_partition(
    communicator: MPICommunicator,
    transitions: Any,
    rewards: ArrayLike,
    states: ArrayLike,
    actions: ArrayLike,
    options: ConstructionOptions,
) -> LocalPartition:
    """Also connect the communicator's halo exchange to this partition."""
    transitions = transitions if is_sparse(transitions) else convert_to_float64(transitions, "transitions")
    states = convert_to_int64(states, "states")
    if len(transitions.shape) != 2 or transitions.shape[1] == 0:
        raise ModelError(f"transitions must have a column for each state of the model, not shape {transitions.shape}.")
    n_rows, n_states = transitions.shape
    check_lengths(n_rows, "rows of transitions", states=states)
    owned = range(states.min(), states.max() + 1) if n_rows else range(0)
    column_counts, state_ranges = zip(*communicator.allgather((n_states, owned)), strict=True)
    _check_column_counts(column_counts)
    if any(other.start < 0 or other.stop > n_states for other in state_ranges):
        check_range(states, n_states, "states")
        communicator.allgather_floats()  # The other ranks receive the error here.
    _check_state_ranges(state_ranges, n_states)
    communicator.is_idle = not owned
    if owned:
        data = convert_pair_form(transitions, rewards, states, actions, options, owned)
        halo_states = localize_columns(data.csr, owned, options.threads)
    else:
        check_lengths(0, "rows of transitions", rewards=np.asarray(rewards), actions=np.asarray(actions))
        data, halo_states = convert_pair_form([[1.0]], [0.0], [0], [0], options), np.empty(0, np.int32)
    labels = Labels(np.arange(owned.start, owned.start + data.csr.n_states, dtype=np.int32))
    mdp = MDP.from_model_data(_merge_global_properties(communicator, data), labels, None)
    communicator.connect_halo(list(state_ranges), halo_states)
    return LocalPartition(owned, mdp)


def _merge_global_properties(communicator: MPICommunicator, data: ModelData) -> ModelData:
    properties = communicator.allgather((data.csr.max_row_nnz, int(data.actions.max()) + 1, data.infinities))
    row_lengths, action_counts, infinities = zip(*properties, strict=True)
    data.csr.max_row_nnz = max(row_lengths)
    return data._replace(min_action_count=max(action_counts), infinities=frozenset().union(*infinities))


def _check_column_counts(column_counts: tuple[int, ...]) -> None:
    for rank, count in enumerate(column_counts):
        if count != column_counts[0]:
            raise ModelError(
                f"transitions has {column_counts[0]} columns on rank 0, but {count} on rank {rank}.\n"
                "On every rank it needs one for each state of the whole model."
            )


def _check_state_ranges(state_ranges: tuple[range, ...], n_states: int) -> None:
    covered_count, previous_rank = 0, 0
    for start, rank in sorted((states.start, rank) for rank, states in enumerate(state_ranges) if states):
        if start < covered_count:
            previous, current = state_ranges[previous_rank], state_ranges[rank]
            raise ModelError(
                f"rank {previous_rank} has states from {previous[0]} to {previous[-1]}, and rank {rank} from "
                f"{current[0]} to {current[-1]}.\nGive each rank a disjoint, contiguous range of global state indices."
            )
        check_states_have_actions(np.empty(0, np.int64), range(covered_count, start), Labels())
        covered_count, previous_rank = state_ranges[rank].stop, rank
    check_states_have_actions(np.empty(0, np.int64), range(covered_count, n_states), Labels())
