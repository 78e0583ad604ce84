"""Reference solutions in rational arithmetic, for the model whose stored rows are divided by their exact sums."""

import itertools
import math
from fractions import Fraction
from weakref import WeakKeyDictionary

import numpy as np

EXACT_REWARDS = WeakKeyDictionary()  # The exact means of models that were built from rewards by transition.


def get_exact_rewards(mdp):
    return EXACT_REWARDS.get(mdp) or [Fraction(reward) for reward in mdp.rewards]


def compute_exact_rows(mdp):
    """Return each pair's row as a list of fractions."""
    return [normalize_exactly(row) for row in mdp.transitions.toarray().tolist()]


def normalize_exactly(weights):
    """Divide floats by their exact sum."""
    ratios = [float(weight).as_integer_ratio() for weight in weights]
    common_denominator = max(denominator for _, denominator in ratios)  # A power of two, so all the others divide it.
    numerators = [numerator * (common_denominator // denominator) for numerator, denominator in ratios]
    total = sum(numerators)
    return [Fraction(numerator, total) for numerator in numerators]


def solve_linear(matrix, rhs):
    """Solve a nonsingular system by Bareiss's elimination, which uses integers and so is faster than fractions."""
    rows = [_clear_denominators([*row, b]) for row, b in zip(matrix, rhs, strict=True)]
    divisor = 1
    for k in range(len(rows)):
        pivot = next(i for i in range(k, len(rows)) if rows[i][k])
        rows[k], rows[pivot] = rows[pivot], rows[k]
        for i, row in enumerate(rows):
            if i != k:
                rows[i] = [(rows[k][k] * x - row[k] * y) // divisor for x, y in zip(row, rows[k], strict=True)]
        divisor = rows[k][k]
    return [Fraction(row[-1], divisor) for row in rows]


def _clear_denominators(row):
    fractions = [Fraction(x) for x in row]
    common_denominator = math.lcm(*(x.denominator for x in fractions))
    return [int(x.numerator) * (common_denominator // int(x.denominator)) for x in fractions]


def compute_chain_values(rows, rewards, discount):
    """Solve (I − γP)·V = R."""
    discount = Fraction(discount)
    return solve_linear([[(i == j) - discount * p for j, p in enumerate(row)] for i, row in enumerate(rows)], rewards)


def compute_pair_weights(mdp, policy):
    policy = np.asarray(policy)
    if policy.ndim == 1:
        return [Fraction(int(policy[s] == a)) for s, a in zip(mdp.states, mdp.actions, strict=True)]
    probabilities = [normalize_exactly(row) for row in policy]
    return [probabilities[s][a] for s, a in zip(mdp.states, mdp.actions, strict=True)]


def build_policy_chain(mdp, policy):
    """Return P^π and R^π of a deterministic or stochastic policy."""
    n_states = mdp.n_states
    rows = [[Fraction(0)] * n_states for _ in range(n_states)]
    rewards = [Fraction(0)] * n_states
    for state, weight, row, reward in zip(
        mdp.states, compute_pair_weights(mdp, policy), compute_exact_rows(mdp), get_exact_rewards(mdp), strict=True
    ):
        if weight:
            rows[state] = [total + weight * p for total, p in zip(rows[state], row, strict=True)]
            rewards[state] += weight * Fraction(reward)
    return rows, rewards


def compute_policy_values(mdp, policy, discount):
    return compute_chain_values(*build_policy_chain(mdp, policy), discount)


def enumerate_policies(mdp):
    """Yield every deterministic policy, as one pair index per state."""
    return itertools.product(*(np.flatnonzero(mdp.states == state) for state in range(mdp.n_states)))


def compute_optimal_values(mdp, discount, minimize=False):
    """Run policy iteration until the values satisfy the optimality equation exactly."""
    rows, rewards, discount = compute_exact_rows(mdp), get_exact_rewards(mdp), Fraction(discount)
    pairs_by_state = [np.flatnonzero(mdp.states == state).tolist() for state in range(mdp.n_states)]
    select_best = min if minimize else max
    q_values, values = rewards, None
    while True:
        policy_pairs = [select_best(pairs, key=q_values.__getitem__) for pairs in pairs_by_state]
        if values == [q_values[pair] for pair in policy_pairs]:
            return values
        values = compute_chain_values(
            [rows[pair] for pair in policy_pairs], [rewards[pair] for pair in policy_pairs], discount
        )
        q_values = [
            reward + discount * sum(p * value for p, value in zip(row, values, strict=True) if p)
            for reward, row in zip(rewards, rows, strict=True)
        ]


def compute_max_error(values, expected):
    return max(abs(Fraction(value) - expected_value) for value, expected_value in zip(values, expected, strict=True))


def compute_min_tolerance(mdp, scale, discount, policy=None):
    """Return the minimum default tolerance, by the formula in docs/proofs.md."""
    eps, tiny = np.finfo(float).eps, np.finfo(float).tiny
    max_row_nnz, averaging_error = np.diff(mdp.transitions.indptr).max(), 0
    if np.ndim(policy) == 2:
        max_support_size = np.count_nonzero(policy, axis=1).max()
        max_row_nnz += mdp.n_states + max_support_size
        averaging_error = (max_support_size + 2) * eps * (np.abs(mdp.rewards).max() + 2 * scale) + tiny
    return 4 * (
        eps * scale + (16 * ((max_row_nnz + 3) * eps) ** 2 * scale + averaging_error + 4 * tiny) / (1 - discount)
    )
