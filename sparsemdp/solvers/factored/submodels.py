"""Explicit models with some of the pairs of a factored model: those of a policy, or those that may be optimal."""

import numpy as np

from sparsemdp.bounds.discounted import find_possibly_optimal_pairs
from sparsemdp.errors import ModelError
from sparsemdp.model.construction.pairs import ModelData
from sparsemdp.model.factored.availability import find_available_pairs
from sparsemdp.model.factored.expansion import check_expansion_size
from sparsemdp.model.factored.explicit_forms import get_expansion
from sparsemdp.model.factored.mdp import FactoredMDP
from sparsemdp.model.mdp import MDP
from sparsemdp.model.product_labels import ProductLabels
from sparsemdp.operators.factored.bellman import FactoredOperator, PolicyTransitions
from sparsemdp.operators.factored.pair_matrix import build_pair_matrix
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.solvers.factored.expansion import estimate_row_nnz, is_expansion_cheap

_BYTES_PER_PAIR = 18  # A Q-value, its threshold and their comparison.


def build_submodel(mdp: FactoredMDP, pairs: Int64Array, threads: int) -> MDP:
    """Return an explicit model with at least `pairs`: ascending indices state · A + action, which cover every state."""
    if len(pairs) > max(mdp.n_states, mdp.n_pairs // 2):  # The expansion is cached, and stores repeated rows once.
        return get_expansion(mdp)
    data = mdp.factored_data
    if (csr := build_pair_matrix(data, pairs, threads)) is None:
        raise ModelError(
            f"the transition matrix of {len(pairs):,} pairs of this model has about "
            f"{len(pairs) * estimate_row_nnz(data):,.0f} entries, which exceeds the available memory."
        )
    csr.state_indptr = state_indptr = np.searchsorted(pairs, np.arange(mdp.n_states + 1) * mdp.n_actions)
    actions, rewards = (pairs % mdp.n_actions).astype(np.int32), np.empty(len(pairs))
    model = FactoredOperator.from_data(data, 0, False, threads).model
    for rank in range(np.diff(state_indptr).max()):  # The pairs of one rank in their states form a policy.
        indices = np.minimum(state_indptr[:-1] + rank, state_indptr[1:] - 1)
        rewards[indices] = model.compute_policy_rewards(actions[indices])
    return MDP.from_model_data(ModelData(csr, rewards, actions, frozenset()), ProductLabels.from_model(mdp), None)


def expand_relevant_pairs(
    mdp: FactoredMDP, operator: FactoredOperator, values: Float64Array | None = None, error_bound: float = 0
) -> MDP:
    """Return an explicit model in which `operator`, of `mdp` or of a policy, has the same solution.

    If it is optimal and discounted, `values` within `error_bound` of its fixed point eliminate most pairs.
    """
    if not is_expansion_cheap(mdp.factored_data):
        if isinstance(chain := operator.transitions, PolicyTransitions):
            return build_submodel(mdp, chain.list_pairs(), operator.threads)
        if values is not None:
            return build_submodel(mdp, list_candidate_pairs(operator, values, error_bound), operator.threads)
    return get_expansion(mdp)


def list_candidate_pairs(operator: FactoredOperator, values: Float64Array, error_bound: float) -> Int64Array:
    """Return the pairs that may be optimal for `operator`, whose fixed point is within `error_bound` of `values`."""
    model = operator.model
    check_expansion_size(model.n_pairs, "pairs", model.n_pairs * _BYTES_PER_PAIR)
    q_error, magnitude = error_bound + operator.bound_reward_error(), float(np.abs(values).max()) + error_bound
    pairs = np.flatnonzero(find_possibly_optimal_pairs(model, operator.compute_q_values(values), q_error, magnitude))
    return pairs[find_available_pairs(model.data, *np.divmod(pairs, model.n_actions))]
