"""Reference solutions of undiscounted problems, by policy enumeration in rational arithmetic."""

import math
from fractions import Fraction

from tests.exact import compute_exact_rows, enumerate_policies, get_exact_rewards, solve_linear

NO_LIMIT = "no limit"  # The total reward ahead of a recurrent class with nonzero rewards and zero gain.


def find_reachable_sets(rows):
    """Return the set of states reachable from each state of a chain, itself included (Warshall's algorithm)."""
    reachable_sets = [{i} | {j for j, p in enumerate(row) if p} for i, row in enumerate(rows)]
    for k in range(len(rows)):
        reachable_sets = [reached | reachable_sets[k] if k in reached else reached for reached in reachable_sets]
    return reachable_sets


def find_recurrent_classes(rows):
    reachable_sets = find_reachable_sets(rows)
    return {
        frozenset(reached) for i, reached in enumerate(reachable_sets) if all(i in reachable_sets[j] for j in reached)
    }


def compute_class_gain(rows, rewards, members):
    """Return the gain of the recurrent class `members`, with the bias of its first state fixed at 0."""
    members = sorted(members)
    matrix = [[1] + [(i == j) - rows[i][j] for j in members[1:]] for i in members]
    return solve_linear(matrix, [rewards[i] for i in members])[0]


def compute_transient_rewards(rows, rewards, transient_states):
    """Return the expected total reward until the chain leaves `transient_states`."""
    states = sorted(transient_states)
    matrix = [[(i == j) - rows[i][j] for j in states] for i in states]
    value_by_state = dict(zip(states, solve_linear(matrix, [rewards[i] for i in states]), strict=True))
    return [value_by_state.get(i, Fraction(0)) for i in range(len(rows))]


def make_absorbing(rows, states):
    return [[Fraction(i == j) for j in range(len(rows))] if i in states else row for i, row in enumerate(rows)]


def compute_total_rewards(rows, rewards):
    """Return each state's total reward: a fraction, an infinity, NaN for both infinities, or NO_LIMIT."""
    classes = find_recurrent_classes(rows)
    transient_rewards = compute_transient_rewards(rows, rewards, set(range(len(rows))).difference(*classes))
    gains = {
        members: compute_class_gain(rows, rewards, members) for members in classes if any(rewards[i] for i in members)
    }
    totals = []
    for reached, transient_reward in zip(find_reachable_sets(rows), transient_rewards, strict=True):
        reachable_gains = [class_gain for members, class_gain in gains.items() if members <= reached]
        infinite_terms = (math.inf if class_gain > 0 else -math.inf for class_gain in reachable_gains)
        totals.append(NO_LIMIT if 0 in reachable_gains else sum(infinite_terms, transient_reward))
    return totals


def compute_reachability(rows, goal, avoid):
    """Return each state's probability of reaching `goal` before `avoid`."""
    rows = make_absorbing(rows, goal | avoid)
    goal_ancestors = {i for i, reached in enumerate(find_reachable_sets(rows)) if reached & goal} - goal
    probabilities = compute_transient_rewards(rows, [sum(row[j] for j in goal) for row in rows], goal_ancestors)
    return [Fraction(1) if i in goal else probability for i, probability in enumerate(probabilities)]


def compute_goal_rewards(rows, rewards, goal, improper_value):
    """Return the expected reward until `goal`, or `improper_value` where `goal` is not reached almost surely."""
    rows = make_absorbing(rows, goal)
    reachable_sets = find_reachable_sets(rows)
    proper_states = {i for i, reached in enumerate(reachable_sets) if all(reachable_sets[j] & goal for j in reached)}
    values = compute_transient_rewards(rows, rewards, proper_states - goal)
    return [value if i in proper_states else improper_value for i, value in enumerate(values)]


def enumerate_chains(mdp, sign=1):
    """Yield the rows and sign × rewards of every deterministic policy."""
    rows, rewards = compute_exact_rows(mdp), get_exact_rewards(mdp)
    for policy_pairs in enumerate_policies(mdp):
        yield [rows[pair] for pair in policy_pairs], [sign * rewards[pair] for pair in policy_pairs]


def compute_optimal_total_rewards(mdp, sign):
    """Return the maximal totals of sign × rewards, or None if the solver must reject the model as ill-posed."""
    chains = list(enumerate_chains(mdp, sign))
    totals = list(zip(*(compute_total_rewards(*chain) for chain in chains), strict=True))
    unbounded = {i for i, column in enumerate(totals) if math.inf in column}
    for rows, rewards in chains:
        for members in find_recurrent_classes(rows):
            if (
                any(rewards[i] for i in members)
                and compute_class_gain(rows, rewards, members) >= 0
                and not members <= unbounded
            ):
                return None
        if any(reached & unbounded and i not in unbounded for i, reached in enumerate(find_reachable_sets(rows))):
            return None
    return [max(total for total in column if total is not NO_LIMIT and total == total) for column in totals]


def compute_optimal_goal_rewards(mdp, goal, sign, improper_value):
    """Return the maximal totals of sign × rewards until `goal`, or None if a cycle makes them unbounded."""
    chains = list(enumerate_chains(mdp, sign))
    values_by_policy = [compute_goal_rewards(*chain, goal, improper_value) for chain in chains]
    max_values = [max(column) for column in zip(*values_by_policy, strict=True)]
    finite_states = {i for i, value in enumerate(max_values) if abs(value) != math.inf} - goal
    for rows, rewards in chains:
        if any(
            members <= finite_states and compute_class_gain(rows, rewards, members) > 0
            for members in find_recurrent_classes(rows)
        ):
            return None
    return max_values
