"""The Aiyagari equilibrium, from the formulas to the interest rate, against a numba loop with exhaustive search.

The baseline tabulates the utilities once per interest rate, searches only the affordable savings, and warm-starts both
modified policy iteration and the distribution. All its loops are compiled, which is not timed, and the large ones use
all cores.
"""

import math

import numba
import numpy as np

from benchmarks.common import TOL, measure_fastest_run, parse_options, print_header, print_row
from sparsemdp.examples import aiyagari

BISECTION_COUNT = 12
POLICY_BACKUP_COUNT = 100
STRIDE = 1009  # A prime that permutes the rows, so that each thread gets short and long ones.


@numba.njit(parallel=True)
def tabulate_utilities(assets, budgets, utilities):
    """Fill the affordable entries of the (assets, level, savings) table, and return their count by (assets, level)."""
    counts = np.searchsorted(assets, budgets.ravel()).reshape(budgets.shape)
    for index in numba.prange(len(assets)):
        row = index * STRIDE % len(assets)
        for level in range(budgets.shape[1]):
            for choice in range(counts[row, level]):
                utilities[row, level, choice] = np.log(budgets[row, level] - assets[choice])
    return counts


@numba.njit(parallel=True)
def find_greedy_policy(utilities, counts, continuation_values):
    """Return the index of the best savings, and its utility, by (assets, level)."""
    policy, policy_utilities = np.zeros(counts.shape, np.int64), np.zeros(counts.shape)
    for index in numba.prange(len(counts)):
        row = index * STRIDE % len(counts)
        for level in range(counts.shape[1]):
            best_value, best_choice = -np.inf, 0
            for choice in range(counts[row, level]):
                value = utilities[row, level, choice] + continuation_values[level, choice]
                if value > best_value:
                    best_value, best_choice = value, choice
            policy[row, level], policy_utilities[row, level] = best_choice, utilities[row, level, best_choice]
    return policy, policy_utilities


@numba.njit
def apply_policy(policy, policy_utilities, discounted_chain, values, step_count):
    for _ in range(step_count):
        continuation_values, values = discounted_chain @ values.T, np.empty_like(values)
        for row, level in np.ndindex(policy.shape):
            values[row, level] = policy_utilities[row, level] + continuation_values[level, policy[row, level]]
    return values


def solve_household(utilities, counts, chain, values):
    """Return a policy whose loss is at most `TOL`, and values that warm-start the next call."""
    discounted_chain = aiyagari.DISCOUNT * chain
    while True:
        policy, policy_utilities = find_greedy_policy(utilities, counts, discounted_chain @ values.T)
        backed_up = apply_policy(policy, policy_utilities, discounted_chain, values, 1)
        if np.ptp(backed_up - values) * aiyagari.DISCOUNT / (1 - aiyagari.DISCOUNT) <= 2 * TOL:
            return policy, backed_up
        values = apply_policy(policy, policy_utilities, discounted_chain, backed_up, POLICY_BACKUP_COUNT)


@numba.njit
def find_stationary_distribution(policy, chain, distribution):
    while True:
        after_saving = np.zeros_like(distribution)
        for row, level in np.ndindex(policy.shape):
            after_saving[policy[row, level], level] += distribution[row, level]
        previous, distribution = distribution, after_saving @ chain
        if np.abs(distribution - previous).sum() <= TOL / 100:
            return distribution


def solve_baseline(asset_count, level_count):
    assert math.gcd(STRIDE, asset_count) == 1
    assets = np.linspace(0, aiyagari.MAX_ASSETS, asset_count)
    levels, chain = aiyagari.create_productivity_process(level_count)
    values, distribution = np.zeros((2, asset_count, level_count))
    distribution[0] = 1 / level_count
    utilities, lower_rate, upper_rate = np.empty((*values.shape, asset_count)), 0.0, 1 / aiyagari.DISCOUNT - 1
    for _ in range(BISECTION_COUNT):
        rate = (lower_rate + upper_rate) / 2
        budgets = (1 + rate) * assets[:, None] + aiyagari.compute_wage(rate) * levels
        policy, values = solve_household(utilities, tabulate_utilities(assets, budgets, utilities), chain, values)
        distribution = find_stationary_distribution(policy, chain, distribution)
        has_excess_supply = (assets[:, None] * distribution).sum() > aiyagari.compute_capital_demand(rate)
        lower_rate, upper_rate = (lower_rate, rate) if has_excess_supply else (rate, upper_rate)
    return rate


def solve_factored(asset_count, level_count):
    return aiyagari.solve_equilibrium(asset_count, BISECTION_COUNT, level_count).interest_rate


def run_equilibrium(timer, solve, asset_count, level_count):
    solve(30, level_count)
    with timer:
        return solve(asset_count, level_count)


def main():
    options = parse_options(__doc__, assets=2000, levels=7, repeats=2)
    factored, baseline = (
        measure_fastest_run(run_equilibrium, solve, options.assets, options.levels, repeat_count=options.repeats)
        for solve in (solve_factored, solve_baseline)
    )
    assert abs(factored.result - baseline.result) <= 1e-4, f"rate {factored.result}, expected {baseline.result}"
    print_header("interest rate", "seconds", "baseline", "speed-up")
    print_row(f"{factored.result:.6f}", factored.seconds, baseline.seconds, baseline.seconds / factored.seconds)


if __name__ == "__main__":
    main()
