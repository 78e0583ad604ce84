"""A policy as a Markov chain with the same gains, in which no probability or reward is rounded."""

import numpy as np

from sparsemdp.errors import create_overflow_error
from sparsemdp.model.policies import Policy
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.reductions.stochastic_policy import expand_stochastic_policy
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.floats import EPS, TINY


def build_gain_chain(operator: BellmanOperator, policy: Policy) -> BellmanOperator:
    """Return a chain whose first states have the gains of `policy`.

    A stochastic policy takes two steps per decision, so its rewards are doubled.
    """
    chain = expand_stochastic_policy(operator, policy)
    if policy.weights is None:
        return chain
    with np.errstate(over="ignore"):
        chain = chain.transform_rewards(lambda rewards: 2 * rewards)
    if np.isinf(chain.rewards).any():
        raise create_overflow_error()
    return chain


def expand_policy_bias(
    operator: BellmanOperator, policy: Policy, gain: Float64Array, bias: Float64Array
) -> Float64Array:
    """Convert the gain and bias of a stochastic policy to a bias of `build_gain_chain`, up to a constant per class."""
    pair_gains = np.repeat(gain, np.diff(operator.csr.state_indptr))
    return np.concatenate([2 * bias, (2 * operator.compute_q_values(bias) - pair_gains)[policy.pairs]])


def extract_policy_bias(policy: Policy, chain_bias: Float64Array, chain_bound: float) -> tuple[Float64Array, float]:
    """Convert the bias of `build_gain_chain`, and its error bound, to those of `policy`.

    For a stochastic policy, the chain's bias is 2h − g/2 in a state, and has the mean 2h + g/2 over the state's pairs.
    """
    if policy.weights is None:
        return chain_bias, chain_bound
    n_states, quarters = len(chain_bias) - len(policy.pairs), chain_bias / 4
    rounding_error = (2 * policy.count_max_actions() + 4) * (EPS * float(np.abs(quarters).max()) + TINY)
    bias = quarters[:n_states] + policy.compute_state_means(quarters[n_states:])
    return bias, (chain_bound / 2 + rounding_error) * (1 + 4 * EPS)
