"""The explicit model of one policy of a factored model, for the algorithms that read a stored matrix."""

from typing import Any

import numpy as np

from sparsemdp.adapters.arguments import get_policy_table, resolve_actions, resolve_actions_by_step
from sparsemdp.model.factored.availability import find_available_pairs
from sparsemdp.model.factored.explicit_forms import get_expansion
from sparsemdp.model.factored.mdp import FactoredMDP
from sparsemdp.model.mdp import MDP
from sparsemdp.runtime.arrays import Int64Array
from sparsemdp.runtime.threads import count_threads
from sparsemdp.solvers.factored.expansion import should_expand
from sparsemdp.solvers.factored.submodels import build_submodel


def get_policy_model(mdp: FactoredMDP, policy: Any, threads: int | None = None) -> MDP:
    """Return an explicit model that has at least the pairs that `policy` uses at any step."""
    if should_expand(mdp.factored_data) or (pairs := _list_used_pairs(mdp, policy)) is None:
        return get_expansion(mdp)
    return build_submodel(mdp, pairs, count_threads(threads))


def _list_used_pairs(mdp: FactoredMDP, policy: Any) -> Int64Array | None:
    """Return their ascending indices state · A + action, or None if only the whole model can validate `policy`."""
    offsets = np.arange(mdp.n_states) * mdp.n_actions
    if (actions := resolve_actions(mdp, policy)) is not None:
        return offsets + actions
    if (actions := resolve_actions_by_step([mdp], policy)) is not None:
        actions = np.sort(actions.T)
        return np.asarray((offsets[:, None] + actions)[np.diff(actions, prepend=-1) > 0])
    if (table := get_policy_table(mdp, policy)) is None:
        return None
    pairs = np.flatnonzero((table != 0).reshape(-1, mdp.n_states * mdp.n_actions).any(axis=0))
    pairs = pairs[find_available_pairs(mdp.factored_data, *np.divmod(pairs, mdp.n_actions))]
    return pairs if np.bincount(pairs // mdp.n_actions, minlength=mdp.n_states).all() else None
