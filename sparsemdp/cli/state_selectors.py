"""Parse the STATES arguments of --reach, --avoid, --to-goal and --show."""

import contextlib

import numpy as np

from sparsemdp.model import MDP
from sparsemdp.model.dispatch import Model, is_factored
from sparsemdp.model.labels import get_label
from sparsemdp.runtime.arrays import Mask
lazy from sparsemdp.cli.variable_selectors import select_by_variables


def select_states(mdp: Model, selector: str, flag: str) -> Mask:
    """Evaluate an expression of set names and state labels with the operators "," (or), "&" (and) and "!" (not)."""
    set_mask, label_mask = (None, None) if is_factored(mdp) else (mdp.sets.get(selector), _match_label(mdp, selector))
    if set_mask is not None:
        if label_mask is not None and not np.array_equal(set_mask, label_mask):
            raise ValueError(f"{flag} {selector!r} is ambiguous: it is both a set and a state of the model.")
        return set_mask
    if label_mask is not None:
        return label_mask
    for separator, operation in (",", np.logical_or), ("&", np.logical_and):
        if len(operands := _split_outside_parentheses(selector, separator)) > 1:
            combined_mask: Mask = operation.reduce([select_states(mdp, operand, flag) for operand in operands])
            return combined_mask
    if selector != selector.strip():
        return select_states(mdp, selector.strip(), flag)
    if selector.startswith("!"):
        return ~select_states(mdp, selector[1:], flag)
    if is_factored(mdp):
        return select_by_variables(mdp, selector, flag)
    set_names = f"Its sets are {', '.join(mdp.sets)}" if mdp.sets else "It has no named sets"
    first_label, last_label = (get_label(mdp.state_labels, state) for state in (0, mdp.n_states - 1))
    raise ValueError(
        f"{flag}: the model has no set or state {selector!r}. "
        f"{set_names}, and its states range from {first_label} to {last_label}."
    )


def _match_label(mdp: MDP, text: str) -> Mask | None:
    """Return the mask of the states whose label is written as `text`, or None if there are none."""
    labels = np.arange(mdp.n_states) if mdp.state_labels is None else mdp.state_labels
    mask: Mask = np.zeros(mdp.n_states, np.bool_)
    if labels.dtype.kind in "iu":
        with contextlib.suppress(ValueError, OverflowError):
            mask = labels == int(text)
    else:
        compact_text = text.replace(", ", ",")  # "(1,2)" matches the tuple (1, 2).
        mask[:] = [
            str(label).replace(", ", ",") == compact_text if isinstance(label, tuple) else str(label) == text
            for label in labels.tolist()
        ]
    return mask if mask.any() else None


def _split_outside_parentheses(text: str, separator: str) -> list[str]:
    """Split `text`, keeping tuple labels intact."""
    parts, depth = [""], 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if character == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return parts
