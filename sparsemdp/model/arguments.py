"""Validation of the arguments that operators and solver entry points share."""

import math
import numbers

import numpy as np
from numpy.typing import ArrayLike

from sparsemdp._kernels.vectors import is_finite, is_finite_vector
from sparsemdp.errors import ModelError
from sparsemdp.model.construction.vectors import convert_to_float64_vector
from sparsemdp.model.frames import align_to_states
from sparsemdp.model.mdp import MDP
from sparsemdp.model.selection import StateSelection, resolve_state_mask
from sparsemdp.runtime.arrays import Float64Array, Mask


def check_model(mdp: object) -> None:
    if not isinstance(mdp, MDP):
        raise TypeError(f"the first argument must be an MDP, not {type(mdp).__name__}. Build one with MDP(P, R).")


def check_direction(mdp: MDP, minimize: bool) -> None:
    """Raise if an infinite reward that marks pairs as unavailable is optimal in the direction of `minimize`."""
    check_model(mdp)
    optimal_infinity = -math.inf if minimize else math.inf
    if optimal_infinity in mdp.model_data.infinities:
        has_both_signs = -optimal_infinity in mdp.model_data.infinities
        remedy = "Mark" if has_both_signs else f"Pass minimize={not minimize}, or mark"
        raise ModelError(
            f"the model marks pairs as unavailable by a reward of {optimal_infinity:+}, which "
            f"{'minimising' if minimize else 'maximising'} would choose.\n"
            f"{remedy} them with {-optimal_infinity:+} or available=."
        )


def validate_discount(discount: float) -> float:
    if not (_is_real_scalar(discount) and 0 <= discount <= 1):
        raise ValueError(f"discount must be a number from 0 to 1, not {discount!r}.")
    return float(discount)


def validate_tolerance(tolerance: float | None, name: str = "tol") -> float | None:
    if tolerance is not None and not (_is_real_scalar(tolerance) and tolerance > 0):
        raise ValueError(f"{name} must be a positive number, not {tolerance!r}.")
    return None if tolerance is None else float(tolerance)


def validate_rtol(rtol: float) -> float:
    if not (_is_real_scalar(rtol) and 0 < rtol < math.inf):
        raise ValueError(f"rtol must be a positive number, not {rtol!r}.")
    return float(rtol)


def validate_vector(values: ArrayLike, length: int, name: str, item_name: str, *, finite: bool = True) -> Float64Array:
    """Return a float64 vector of `length` entries, none NaN and with `finite` none infinite. It may alias `values`."""
    if is_finite_vector(values, length):
        return values
    vector = convert_to_float64_vector(values, length, name, item_name)
    if not is_finite(vector) and (is_invalid := ~np.isfinite(vector) if finite else np.isnan(vector)).any():
        index = is_invalid.argmax()
        raise ValueError(f"{name}[{index}] is {vector[index]}, but must be {'finite' if finite else 'a number'}.")
    return vector


def validate_state_vector(mdp: MDP, values: ArrayLike, name: str, *, finite: bool = True) -> Float64Array:
    """Return one float per state. A pandas Series is aligned by its index."""
    return validate_vector(align_to_states(mdp, values, name), mdp.n_states, name, "states", finite=finite)


def resolve_states(mdp: MDP, selection: StateSelection, name: str) -> Mask:
    """Return a new state mask from a key of `mdp.sets`, or from any other `StateSelection`."""
    if isinstance(selection, str):
        state = mdp.labels.get_index("state", selection)
        if selection in mdp.sets:
            if state is not None and not mdp.sets[selection][state]:
                raise ValueError(
                    f"{name}={selection!r} is ambiguous: it is the name of a set and the label of a state outside that "
                    f"set.\nFor the set, pass mdp.sets[{selection!r}]. For the state, pass [{selection!r}]."
                )
            return mdp.sets[selection].copy()
        if state is None:
            hint = f"its sets are {', '.join(map(repr, mdp.sets))}" if mdp.sets else "it has no named sets"
            raise ValueError(f"{name} is {selection!r}, but the model has no state and no set of that name: {hint}.")
    if getattr(getattr(selection, "dtype", None), "kind", None) == "b":
        selection = align_to_states(mdp, selection, name, fill_value=False)
    return resolve_state_mask(selection, mdp.labels, mdp.n_states, name)


def resolve_steps(mdp: MDP, steps: int | None) -> int:
    """Return `steps`, or by default the model's `max_episode_steps`."""
    if steps is not None:
        return steps
    if mdp.max_episode_steps is None:
        raise ValueError("steps is required, because the model has no max_episode_steps to use as the default.")
    return mdp.max_episode_steps


def _is_real_scalar(value: object) -> bool:
    """Zero-dimensional arrays count as scalars, because numpy.load returns numbers in that form."""
    return isinstance(value, float) or isinstance(value[()] if isinstance(value, np.ndarray) else value, numbers.Real)
