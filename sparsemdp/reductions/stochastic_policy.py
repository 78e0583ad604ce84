"""A stochastic policy as a Markov chain in which sampling the action is a separate step, so no row is rounded."""

import numpy as np

from sparsemdp.model.csr import GroupedCSR
from sparsemdp.model.policies import Policy
from sparsemdp.operators.bellman import BellmanOperator


def expand_stochastic_policy(operator: BellmanOperator, policy: Policy) -> BellmanOperator:
    """Return a chain whose first states have the policy's undiscounted values, followed by one state per used pair."""
    if policy.state_indptr is None or policy.weights is None:
        return operator.restrict_to_policy(policy)
    n_states, n_used_pairs = operator.csr.n_states, len(policy.pairs)
    n_chain_states = n_states + n_used_pairs
    used_rows = operator.csr.select_rows(policy.pairs, threads=operator.threads)
    csr = GroupedCSR(
        np.arange(n_chain_states + 1),
        None,
        np.concatenate([policy.state_indptr, n_used_pairs + used_rows.indptr[1:]]),
        np.concatenate([np.arange(n_states, n_chain_states, dtype=np.int32), used_rows.indices]),
        np.concatenate([policy.weights, used_rows.data]),
        n_chain_states,
        max(used_rows.max_row_nnz, policy.count_max_actions()),
    )
    return operator.transform_rewards(lambda rewards: np.concatenate([np.zeros(n_states), rewards[policy.pairs]]), csr)
