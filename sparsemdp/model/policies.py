"""Conversion between the public forms of a policy (actions, probabilities) and the internal one (pairs, weights)."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsemdp._kernels.pairs import find_pairs, gather_action_ids
from sparsemdp.model.construction.rows import ROW_SUM_TOLERANCE
from sparsemdp.model.construction.vectors import INT64, convert_to_float64, convert_to_int64, is_kernel_compatible
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.model.frames import align_to_states, is_indexed_by_state, is_pandas
from sparsemdp.model.mdp import MDP
from sparsemdp.model.selection import convert_to_list, is_index_array, resolve_entries
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask

DecisionRule = Mapping[Any, Any] | Callable[[Any], Any]  # From a state's label to an action's.
PolicyLike = ArrayLike | DecisionRule


class Policy(NamedTuple):
    """The pairs that a policy selects, sorted by state.

    A deterministic policy has one pair per state. A stochastic policy selects among
    pairs[state_indptr[s]:state_indptr[s + 1]] in state s, with the probabilities in `weights`.
    """

    pairs: Int64Array
    state_indptr: Int64Array | None = None
    weights: Float64Array | None = None

    def compute_state_means(self, pair_values: Float64Array) -> Float64Array:
        """Return the expectation in each state of `pair_values`, which is parallel to `pairs`."""
        if self.state_indptr is None or self.weights is None:
            return pair_values
        return np.add.reduceat(self.weights * pair_values, self.state_indptr[:-1])

    def build_chain(self, csr: GroupedCSR, threads: int = 1) -> GroupedCSR:
        """Return P^π, one row per state."""
        if self.state_indptr is None or self.weights is None:
            return csr.select_rows(self.pairs, threads=threads)
        return csr.combine_rows(self.pairs, self.state_indptr, self.weights)

    def count_max_actions(self) -> int:
        return 1 if self.state_indptr is None else int(np.diff(self.state_indptr).max())


def resolve_policy(mdp: MDP, policy: PolicyLike, name: str = "policy", threads: int = 1) -> Policy:
    """Validate one action per state, an (S, A) array of probabilities, or a mapping or function between labels."""
    actions = convert_policy(mdp, policy, name)
    if actions.ndim == 2:
        return _read_stochastic_policy(mdp, actions, name)
    csr, action_ids = mdp.model_data.csr, mdp.model_data.actions
    if len(actions) != csr.n_states:
        raise ValueError(f"{name} has {len(actions)} actions, but the model has {mdp.n_states} states.")
    pairs = arrays.allocate_int64(len(actions))
    if (state := find_pairs(csr.state_indptr, action_ids, actions, pairs, threads)) is not None:
        raise ValueError(f"{name} chooses {mdp.labels.describe_pair(state, actions[state])}, which is not available.")
    return Policy(pairs)


def get_action_ids(mdp: MDP, policy_pairs: Int64Array, threads: int = 1) -> Int64Array:
    """Return the action id of each of `policy_pairs`."""
    actions = arrays.allocate_int64(len(policy_pairs))
    gather_action_ids(mdp.actions, policy_pairs, actions, threads)
    return actions


def convert_policy(mdp: MDP, policy: Any, name: str = "policy") -> NDArray[Any]:
    """Resolve the labels of a policy: return int64 action ids, or a float64 matrix of probabilities."""
    if is_kernel_compatible(policy, INT64) and policy.ndim == 1 and mdp.labels.actions is None:
        return policy
    if isinstance(policy, Mapping) or callable(policy):
        return _apply_decision_rule(mdp, policy, name)
    if is_step_table(mdp, policy, name):
        raise ValueError(
            f"{name} has shape {len(policy), mdp.n_states}, with one action for each step and state, but must not "
            f"depend on the step. Pass one row, or probabilities of shape (S, A) = {mdp.n_states, mdp.n_actions}."
        )
    if is_pandas(policy):
        policy = _convert_pandas(mdp, policy, name)
    elif _may_hold_labels(mdp, policy, name):
        return resolve_entries(convert_to_list(policy), mdp.labels, "action", mdp.n_actions, name)
    if not isinstance(policy, np.ndarray):
        policy = convert_to_float64(policy, name, ValueError)
    convert = convert_to_float64 if policy.ndim == 2 else convert_to_int64
    return convert(policy, name, ValueError)


def is_step_table(mdp: MDP, policy: Any, name: str = "policy") -> bool:
    """Return whether `policy` has an action for each step and state. Raise if it could also hold probabilities."""
    if isinstance(policy, list | tuple):
        if not policy or not isinstance(policy[0], list | tuple | np.ndarray) or _holds_tuple_labels(mdp, policy):
            return False
        if not all(isinstance(row, list | tuple | np.ndarray) and len(row) == mdp.n_states for row in policy):
            return False
        if isinstance(policy[0][0], tuple):
            return True
    elif getattr(policy, "ndim", None) != 2 or policy.shape[1] != mdp.n_states or _has_action_columns(mdp, policy):
        return False
    table = np.asarray(policy)
    if table.dtype.kind not in "iu":
        return table.size > 0 and isinstance(table.item(0), str | tuple)
    if table.shape == (mdp.n_states, mdp.n_actions):
        raise ValueError(
            f"{name} holds integers with shape {table.shape}, which could be by step and state, or by state and action."
            "\nPass probabilities as floats. To simulate a policy by step, pass the solution of solve_horizon itself."
        )
    return True


def find_terminal_states(mdp: MDP, states: Int64Array) -> Mask:
    """Return the mask of `states` whose actions all have reward 0 and lead to one absorbing zero-reward state."""
    if len(states) == 0:
        return np.zeros(0, np.bool_)
    successors = _find_zero_reward_successors(mdp, states)
    is_absorbing: Mask = _find_zero_reward_successors(mdp, successors.clip(min=0)) == successors
    return (successors >= 0) & is_absorbing


def _find_zero_reward_successors(mdp: MDP, states: Int64Array) -> Int64Array:
    """Return the only successor of each state over all its actions; -1 if there are several, or a nonzero reward."""
    pairs, state_indptr = mdp.csr.list_pairs(states.astype(np.int32))
    csr = mdp.csr.select_rows(pairs)
    pair_offsets = state_indptr[:-1]
    entry_offsets = csr.indptr[pair_offsets]
    successors = np.minimum.reduceat(csr.indices, entry_offsets).astype(np.int64)
    successors[successors != np.maximum.reduceat(csr.indices, entry_offsets)] = -1
    successors[successors >= mdp.n_states] = -1  # A state of another rank, whose rows are unknown here.
    successors[np.logical_or.reduceat(mdp.rewards[pairs] != 0, pair_offsets)] = -1
    return successors


def _has_action_columns(mdp: MDP, policy: Any) -> bool:
    """Return whether `policy` is a DataFrame whose columns are action labels other than integers."""
    if not is_pandas(policy) or policy.columns.dtype.kind in "iu":
        return False
    return all(mdp.labels.get_index("action", column) is not None for column in policy.columns)


def _holds_tuple_labels(mdp: MDP, policy: Any) -> bool:
    return isinstance(policy[0], tuple) and mdp.labels.get_index("action", policy[0]) is not None


def _may_hold_labels(mdp: MDP, policy: Any, name: str) -> bool:
    """Return whether `policy` is a vector whose entries `resolve_entries` must classify as labels or indices."""
    if is_index_array(policy):
        return False
    if mdp.action_labels is None:  # Strings are invalid, and resolve_entries has the error message for them.
        return isinstance(policy, list | tuple) and bool(policy) and isinstance(policy[0], str)
    if not isinstance(policy, list | tuple | range):
        return getattr(policy, "ndim", None) == 1
    if not policy:
        return True
    if not _holds_tuple_labels(mdp, policy):
        return not isinstance(policy[0], list | tuple | np.ndarray)
    if all(_is_distribution(entry, mdp.n_actions) for entry in policy):
        raise ValueError(
            f"{policy[0]!r} in {name} is ambiguous: it is an action label and a row of probabilities.\n"
            "For labels, pass a dict from state to action. For probabilities, pass a numpy array of floats."
        )
    return True


def _is_distribution(entry: Any, action_count: int) -> bool:
    if not isinstance(entry, tuple) or len(entry) != action_count:
        return False
    return (
        all(isinstance(value, int | float) and value >= 0 for value in entry)
        and abs(sum(entry) - 1) <= ROW_SUM_TOLERANCE
    )


def _convert_pandas(mdp: MDP, policy: Any, name: str) -> NDArray[Any]:
    """A Series indexed by state labels is like a dict: its entries are action labels if they all can be."""
    entries: NDArray[Any] = align_to_states(mdp, policy, name)
    if mdp.action_labels is None or entries.shape != (mdp.n_states,):
        return entries
    actions = entries.tolist()
    if is_indexed_by_state(mdp, policy, name):
        indices = [mdp.labels.get_index("action", action) for action in actions]
        if None not in indices:
            return np.array(indices, np.int64)
    return resolve_entries(actions, mdp.labels, "action", mdp.n_actions, name)


def _apply_decision_rule(mdp: MDP, rule: DecisionRule, name: str) -> Int64Array:
    actions = arrays.allocate_int64(mdp.n_states)
    for state, label in enumerate(mdp.labels.list_states(mdp.n_states)):
        if isinstance(rule, Mapping):
            try:
                action_label = rule[label]
            except KeyError:
                raise ValueError(f"{name} gives no action for {mdp.labels.describe_state(state)}.") from None
        else:
            action_label = rule(label)
        try:
            actions[state] = mdp.action_number(action_label)
        except (KeyError, TypeError) as cause:
            raise ValueError(
                f"{name} chooses {action_label!r} in {mdp.labels.describe_state(state)}, but {cause}"
            ) from None
    return actions


def _read_stochastic_policy(mdp: MDP, table: Float64Array, name: str) -> Policy:
    if table.shape != (mdp.n_states, mdp.n_actions):
        raise ValueError(f"{name} has shape {table.shape}, but must be (S,) or (S, A) = {mdp.n_states, mdp.n_actions}.")
    weights = table.ravel() if table.size == mdp.n_pairs else table[mdp.states, mdp.actions]
    if table.size > mdp.n_pairs or not 0 <= weights.min() <= weights.max() <= 1 + ROW_SUM_TOLERANCE:
        _check_probabilities(mdp, table, weights, name)
    row_sums = np.add.reduceat(weights, mdp.csr.state_indptr[:-1])
    if len(zero_rows := np.flatnonzero(row_sums == 0)):
        # All actions of a terminal state are equivalent, so select the first.
        terminal_states = zero_rows[find_terminal_states(mdp, zero_rows)]
        weights = weights.copy()
        weights[mdp.csr.state_indptr[terminal_states]] = row_sums[terminal_states] = 1
    state = int(np.abs(row_sums - 1).argmax())
    if abs(row_sums[state] - 1) > ROW_SUM_TOLERANCE:
        raise ValueError(
            f"the probabilities of {name} in {mdp.labels.describe_state(state)} sum to {row_sums[state]}, not 1."
        )
    pairs = np.flatnonzero(weights > 0)
    if len(pairs) == mdp.n_states:
        return Policy(pairs)
    state_indptr = mdp.csr.state_indptr
    if len(pairs) < mdp.n_pairs:
        state_indptr = np.searchsorted(pairs, state_indptr)
        weights = weights[pairs]
    return Policy(pairs, state_indptr, weights / np.repeat(row_sums, np.diff(state_indptr)))


def _check_probabilities(mdp: MDP, table: Float64Array, weights: Float64Array, name: str) -> None:
    is_invalid = np.abs(table) > 0  # NaN is valid for an unavailable pair, because to_table writes it there.
    is_invalid[mdp.states, mdp.actions] = ~((weights >= 0) & (weights <= 1 + ROW_SUM_TOLERANCE))
    if is_invalid.any():
        state, action = np.argwhere(is_invalid)[0]
        raise ValueError(
            f"{name} gives {mdp.labels.describe_pair(state, action)} the probability {table[state, action]}.\n"
            "Expected a probability from 0 to 1 for an available action, and 0 for an unavailable one."
        )
