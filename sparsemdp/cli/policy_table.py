"""Read a policy from a table that uses the model's labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp.errors import ModelError
from sparsemdp.io.files import add_path_to_errors
from sparsemdp.io.tables.reading import read_table_file
from sparsemdp.io.tables.table import Table
from sparsemdp.model import MDP
from sparsemdp.model.construction.rows import ROW_SUM_TOLERANCE
from sparsemdp.model.dispatch import Model, get_model_labels, is_factored
from sparsemdp.model.policies import find_terminal_states
from sparsemdp.runtime.arrays import Int64Array, Mask
lazy from sparsemdp.model.factored.availability import find_available_pairs
lazy from sparsemdp.model.factored.explicit_forms import get_expansion
lazy from sparsemdp.model.factored.grids import Grid, ProductSpace


def read_policy_table(path: str, mdp: Model, **dialect: Any) -> NDArray[Any]:
    """Return one action id per state or, if the table has a probability column, an (S, A) array.

    Terminal states and states with a single action need no row.
    """
    with add_path_to_errors(path):
        table, states, actions = _read_pairs(path, mdp, dialect)
        is_stochastic = "probability" in table.columns
        probabilities = table.read_probabilities() if is_stochastic else np.ones(len(states))
        pair_keys, labels = states * mdp.n_actions + actions, get_model_labels(mdp)
        if (is_invalid := ~_find_available_rows(mdp, states, actions) & (probabilities != 0)).any():
            invalid_row = is_invalid.argmax()
            pair_name = labels.describe_pair(states[invalid_row], actions[invalid_row])
            raise table.create_error(invalid_row, f"{pair_name} is not available.")
        if (row := _find_first_duplicate(pair_keys if is_stochastic else states)) is not None:
            if is_stochastic:
                raise table.create_error(row, f"{labels.describe_pair(states[row], actions[row])} is listed twice.")
            remedy = "Use one row per state, or add a probability column. Time-dependent policies are not supported."
            raise table.create_error(row, f"{labels.describe_state(states[row])} is listed twice.\n{remedy}")
        if not is_stochastic and len(states) == mdp.n_states:
            return actions[np.argsort(states)]
        mdp = get_expansion(mdp) if is_factored(mdp) else mdp
        _check_missing_states(mdp, states)

        policy = mdp.actions[mdp.csr.state_indptr[:-1]].astype(np.int64)
        if not is_stochastic:
            policy[states] = actions
            return policy
        _check_probability_sums(table, mdp, states, probabilities)
        policy_matrix = np.zeros((mdp.n_states, mdp.n_actions))
        policy_matrix[states, actions] = probabilities
        zero_rows = np.flatnonzero(~policy_matrix.any(axis=1))
        policy_matrix[zero_rows, policy[zero_rows]] = 1
        return policy_matrix


def _read_pairs(path: str, mdp: Model, dialect: dict[str, Any]) -> tuple[Table, Int64Array, Int64Array]:
    """Return the table, and the state and action index of each row."""
    if not is_factored(mdp):
        table = read_table_file(path, ["state", "action"], ["probability"], optional=["probability"], **dialect)
        states = table.find_label_indices("state", mdp.state_labels, mdp.n_states)
        return table, states, table.find_label_indices("action", mdp.action_labels, mdp.n_actions)
    # The suffix keeps a variable that is named like a standard field apart from that field.
    headers = {f"{name} value": name for name in [*mdp.state_grids, *mdp.action_grids]}
    grids = {**mdp.network.states.grids, **mdp.network.actions.grids}
    float_fields = [field for field, name in headers.items() if grids[name].is_float]
    label_fields = [field for field in headers if field not in float_fields]
    table = read_table_file(
        path, label_fields, [*float_fields, "probability"], optional=["probability"], custom_headers=headers, **dialect
    )
    return table, _read_flat_indices(table, mdp.network.states), _read_flat_indices(table, mdp.network.actions)


def _read_flat_indices(table: Table, space: ProductSpace) -> Int64Array:
    indices = [_read_grid_indices(table, f"{name} value", grid) for name, grid in space.grids.items()]
    return np.asarray(np.ravel_multi_index(indices, space.shape), np.int64)


def _read_grid_indices(table: Table, field: str, grid: Grid) -> Int64Array:
    if not grid.is_float:
        return table.find_label_indices(field, grid.values, len(grid))
    values = table.read_numbers(field)  # A spreadsheet rounds them to 15 digits, so the text may differ.
    points, first_rows, codes = np.unique(values, return_index=True, return_inverse=True)
    indices = list(map(grid.find_index, points))
    if None in indices:
        row = first_rows[indices.index(None)]
        raise table.create_error(row, f"the model has no {field} {values[row]}.")
    return np.array(indices, np.int64)[codes]


def _find_available_rows(mdp: Model, states: Int64Array, actions: Int64Array) -> Mask:
    if is_factored(mdp):
        return find_available_pairs(mdp.factored_data, states, actions)
    pair_keys, model_keys = states * mdp.n_actions + actions, mdp.states * np.int64(mdp.n_actions) + mdp.actions
    return np.asarray(model_keys[np.searchsorted(model_keys, pair_keys).clip(max=mdp.n_pairs - 1)] == pair_keys)


def _find_first_duplicate(keys: Int64Array) -> np.intp | None:
    """Return the smallest index whose key also occurs earlier."""
    order = np.argsort(keys, kind="stable")
    duplicate_indices = order[1:][keys[order[1:]] == keys[order[:-1]]]
    return np.intp(duplicate_indices.min()) if len(duplicate_indices) else None


def _check_missing_states(mdp: MDP, listed_states: Int64Array) -> None:
    is_unlisted = np.bincount(listed_states, minlength=mdp.n_states) == 0
    missing_states = np.flatnonzero(is_unlisted & (np.diff(mdp.csr.state_indptr) > 1))
    missing_states = missing_states[~find_terminal_states(mdp, missing_states)]
    if len(missing_states):
        state_name = mdp.labels.describe_state(missing_states[0])
        raise ModelError(f"there is no row for {state_name}, which has more than one action.")


def _check_probability_sums(table: Table, mdp: MDP, states: Int64Array, probabilities: NDArray[Any]) -> None:
    totals = np.bincount(states, probabilities)[states]
    is_invalid = np.abs(totals - 1) > ROW_SUM_TOLERANCE
    is_invalid[totals == 0] = ~find_terminal_states(mdp, states[totals == 0])
    if is_invalid.any():
        row = is_invalid.argmax()
        state_name = mdp.labels.describe_state(states[row])
        raise table.create_error(row, f"the probabilities of {state_name} sum to {totals[row]:.10g}, expected 1.")
