"""Parsing of the `start` argument into an initial distribution."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from sparsemdp.model import MDP
from sparsemdp.model.arguments import validate_vector
from sparsemdp.model.construction.rows import ROW_SUM_TOLERANCE
from sparsemdp.model.construction.vectors import convert_to_float64
from sparsemdp.model.frames import align_to_states
from sparsemdp.model.labels import UnknownLabelError
from sparsemdp.model.selection import resolve_state_indices
from sparsemdp.runtime.arrays import Float64Array, Int64Array


def read_initial_distribution(mdp: MDP, start: Any) -> tuple[Int64Array, Float64Array]:
    """Return the states with positive initial probability, and their probabilities.

    `start` is a mapping from labels to probabilities, one probability per state, or states to sample uniformly.
    None selects the set "init", weighted by the model's initial distribution if it has one.
    """
    if start is None:
        if "init" not in mdp.sets:
            raise ValueError('start is required, because the model has no set "init". Pass a state or a distribution.')
        start = mdp.sets["init"] if mdp.model_data.start_probabilities is None else mdp.model_data.start_probabilities
    start = align_to_states(mdp, start, "start", fill_value=0)
    if isinstance(start, Mapping):
        states = np.array([mdp.state_number(label) for label in start], np.int64)
        probabilities = convert_to_float64(list(start.values()), "start", ValueError)
    elif _is_probability_vector(mdp, start):
        states, probabilities = np.arange(mdp.n_states), validate_vector(start, mdp.n_states, "start", "states")
    else:
        states = _read_initial_states(mdp, start)
        probabilities = np.ones(len(states)) / len(states)
    if not (probabilities >= 0).all():
        index = (probabilities >= 0).argmin()
        description = mdp.labels.describe_state(states[index])
        raise ValueError(
            f"start assigns {description} the probability {probabilities[index]}, expected a value in [0, 1]."
        )
    total = probabilities.sum()
    if abs(total - 1) > ROW_SUM_TOLERANCE:
        raise ValueError(f"the probabilities of start sum to {total}, expected 1 (tolerance {ROW_SUM_TOLERANCE:g}).")
    is_positive = probabilities > 0
    return states[is_positive], probabilities[is_positive] / total


def _is_probability_vector(mdp: MDP, start: Any) -> bool:
    """Accept a sequence of S numbers, or of any number of floats that are not labels, so that its shape is reported."""
    if not (isinstance(start, list | tuple) or (hasattr(start, "__array__") and np.ndim(start) > 0)):
        return False
    if isinstance(start, tuple) and mdp.state_labels is not None:
        return False
    if isinstance(start, list | tuple) and not all(isinstance(entry, numbers.Number) for entry in start):
        return False
    vector = np.asarray(start)
    if vector.dtype.kind == "f" and vector.size and mdp.labels.get_index("state", vector.item(0)) is None:
        return True
    return len(vector) == mdp.n_states and vector.dtype.kind != "b" and isinstance(vector.item(0), numbers.Number)


def _read_initial_states(mdp: MDP, start: Any) -> Int64Array:
    if isinstance(start, str) and start in mdp.sets and mdp.labels.get_index("state", start) is None:
        start = mdp.sets[start]
    states = resolve_state_indices(start, mdp.labels, mdp.n_states, "start", UnknownLabelError)
    if len(states) == 0:
        raise ValueError("start selects no state, expected at least one.")
    if len(states) > 1 and (counts := np.bincount(states)).max() > 1:
        raise ValueError(
            f"start lists {mdp.labels.describe_state(int(counts.argmax()))} more than once. "
            f"A probability vector must have {mdp.n_states} entries."
        )
    return states
