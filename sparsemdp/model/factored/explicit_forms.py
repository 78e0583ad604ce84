"""The cached expansion of a factored model, and its mask of pairs."""

import weakref
from collections.abc import Sequence

import numpy as np

from sparsemdp.model.factored.availability import compute_available_mask
from sparsemdp.model.factored.chunks import iterate_chunks
from sparsemdp.model.factored.expansion import expand_model
from sparsemdp.model.factored.mdp import FactoredMDP
from sparsemdp.model.mdp import MDP
from sparsemdp.model.product_labels import ProductLabels
from sparsemdp.runtime.arrays import Mask

_expansions: weakref.WeakKeyDictionary[FactoredMDP, MDP] = weakref.WeakKeyDictionary()


def get_expansion(mdp: FactoredMDP) -> MDP:
    """Return `mdp.to_sparse()` without its stored labels. It is cached for the lifetime of `mdp`."""
    if (expansion := _expansions.get(mdp)) is None:
        model_data = expand_model(mdp.factored_data, mdp.n_pairs)
        expansion = _expansions[mdp] = MDP.from_model_data(model_data, ProductLabels.from_model(mdp), None)
    return expansion


def expand_models(models: Sequence[FactoredMDP]) -> list[MDP]:
    """Return the expansions of models with the same variables. They share one `Labels`, so none is compared."""
    labels = ProductLabels.from_model(models[0])
    expansions = {mdp: MDP.from_model_data(get_expansion(mdp).model_data, labels, None) for mdp in set(models)}
    return [expansions[mdp] for mdp in models]


def compute_pair_mask(mdp: FactoredMDP) -> Mask:
    """Return the (S, A) mask of the available pairs."""
    data = mdp.factored_data
    chunks = iterate_chunks(data.state_variables + data.action_variables, data.sizes)
    return np.concatenate([compute_available_mask(data.available, chunk) for chunk in chunks]).reshape(mdp.n_states, -1)
