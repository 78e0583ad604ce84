"""Gains and biases in rational arithmetic, by the definitions."""

from fractions import Fraction

from tests.exact import compute_exact_rows, compute_max_error, enumerate_policies, solve_linear
from tests.exact_undiscounted import find_recurrent_classes


def compute_limiting_matrix(rows):
    """Return P*, the Cesàro limit of the powers of P."""
    states = range(len(rows))
    recurrent_classes = find_recurrent_classes(rows)
    recurrent_states = set().union(*recurrent_classes)
    absorption_matrix = [[(i == j) - (0 if i in recurrent_states else rows[i][j]) for j in states] for i in states]
    limit = [[Fraction(0) for _ in states] for _ in states]
    for members in map(sorted, recurrent_classes):
        balance_equations = [[(i == j) - rows[i][j] for i in members] for j in members[1:]]
        stationary = solve_linear([[1] * len(members), *balance_equations], [1] + [0] * len(balance_equations))
        absorption_probabilities = solve_linear(absorption_matrix, [i in members for i in states])
        for i, absorption_probability in enumerate(absorption_probabilities):
            for j, stationary_probability in zip(members, stationary, strict=True):
                limit[i][j] = absorption_probability * stationary_probability
    return limit


def multiply_matrix_vector(matrix, vector):
    return [sum(p * x for p, x in zip(row, vector, strict=True)) for row in matrix]


def compute_policy_gains(mdp, policy_pairs, rows=None):
    rows = rows or compute_exact_rows(mdp)
    return multiply_matrix_vector(
        compute_limiting_matrix([rows[pair] for pair in policy_pairs]), get_exact_rewards(mdp, policy_pairs)
    )


def compute_optimal_gains(mdp, minimize=False):
    """Return the best gain of each state over all deterministic policies."""
    rows = compute_exact_rows(mdp)
    gains = [compute_policy_gains(mdp, policy_pairs, rows) for policy_pairs in enumerate_policies(mdp)]
    return [(min if minimize else max)(column) for column in zip(*gains, strict=True)]


def get_exact_rewards(mdp, pairs):
    remainders = mdp.model_data.reward_remainders
    return [Fraction(mdp.rewards[pair]) + Fraction(0 if remainders is None else remainders[pair]) for pair in pairs]


def compute_gain_and_bias(rows, rewards):
    """Return g = P*·r, and the h with (I − P + P*)·h = r − g."""
    limit, n_states = compute_limiting_matrix(rows), len(rows)
    gain = multiply_matrix_vector(limit, rewards)
    system = [[(i == j) - rows[i][j] + limit[i][j] for j in range(n_states)] for i in range(n_states)]
    return gain, solve_linear(system, [reward - g for reward, g in zip(rewards, gain, strict=True)])


def compute_policy_gain_and_bias(mdp, policy):
    rows = compute_exact_rows(mdp)
    pairs = [pair for pair in range(mdp.n_pairs) if mdp.actions[pair] == policy[mdp.states[pair]]]
    return compute_gain_and_bias([rows[pair] for pair in pairs], get_exact_rewards(mdp, pairs))


def compute_optimal_bias(mdp, minimize=False):
    """Enumerate the policies, and return for each state the best bias among those that are gain-optimal."""
    rows, select_best = compute_exact_rows(mdp), min if minimize else max
    results = [
        compute_gain_and_bias([rows[pair] for pair in policy_pairs], get_exact_rewards(mdp, policy_pairs))
        for policy_pairs in enumerate_policies(mdp)
    ]
    best_gains = [select_best(column) for column in zip(*(gain for gain, _ in results), strict=True)]
    return [select_best(column) for column in zip(*(bias for gain, bias in results if gain == best_gains), strict=True)]


def assert_bias_within_bound(mdp, solution):
    """Check `solution.bias` against the exact bias of its policy, and return the latter."""
    _, expected = compute_policy_gain_and_bias(mdp, solution.policy)
    assert compute_max_error(solution.bias, expected) <= solution.bias_error_bound
    return expected
