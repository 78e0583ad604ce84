"""Undiscounted criteria on mid-sized models, against scipy's LU where the system is well conditioned.

Random drifts produce probabilities that underflow float64, so a `ConvergenceError` is allowed.
"""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

import sparsemdp as sm
from tests.models import draw_policy
from tests.solvers.discounted.topologies import draw_model

MAX_ITERATIONS = 100
MAX_HITTING_TIME_STEPS = 1e6


def check_goal(rng, topology, n_states=4000):
    mdp = draw_model(rng, topology, n_states)
    minimize, has_costs = rng.random() < 0.5, rng.random() < 0.5
    goal, avoid = rng.random((2, n_states)) < 10.0 ** -rng.uniform(1, 3, (2, 1))
    goal[rng.integers(n_states)] = True
    if has_costs:
        mdp = sm.MDP.from_pairs(mdp.transitions, 1 + np.abs(mdp.rewards), mdp.states, mdp.actions)
        solution, is_converged = _solve_with_limit(sm.solve_to_goal, mdp, goal, minimize=True)
    else:
        solution, is_converged = _solve_with_limit(sm.solve_reachability, mdp, goal, avoid=avoid, minimize=minimize)
    is_finite = np.isfinite(solution.values)
    assert not is_converged or (solution.errors[is_finite] <= 1e-6 * solution.values[is_finite] + 1e-307).all()
    is_unresolved = is_finite & (solution.errors > 0)
    if not is_converged or not is_unresolved.any():
        return
    chain, rewards = sm.policy_matrices(mdp, solution.policy)
    fixed_values = np.where(is_finite & ~is_unresolved, solution.values, 0)
    rhs = has_costs * rewards + chain @ fixed_values
    expected = _compute_total_rewards(chain[is_unresolved][:, is_unresolved], rhs[is_unresolved])
    if expected is not None:
        errors = np.abs(expected - solution.values[is_unresolved])
        assert (errors <= solution.errors[is_unresolved] + 1e-9 * np.abs(expected).max()).all()
    sign = -1 if minimize or has_costs else 1
    unresolved_pairs = is_unresolved[mdp.states]
    q_values = sign * (has_costs * mdp.rewards + mdp.transitions @ solution.values)[unresolved_pairs]
    max_values = sign * solution.values + solution.errors
    upper_bounds = (max_values[mdp.states] + mdp.transitions @ solution.errors)[unresolved_pairs]
    assert (q_values <= upper_bounds + 1e-14 * np.abs(upper_bounds) + 1e-307).all()


def check_average(rng, topology, n_states=4000):
    """The gain of a policy is the limit of (1 − γ) times its values, and the mean reward under its occupancy."""
    mdp, start = draw_model(rng, topology, n_states), rng.integers(n_states)
    solution, is_converged = _solve_with_limit(sm.solve_average, mdp, minimize=rng.random() < 0.5)
    chain, rewards = sm.policy_matrices(mdp, solution.policy)
    has_bias = is_converged and solution.bias_error_bound < np.inf
    if has_bias and (bias_span := np.ptp(solution.bias)) < MAX_HITTING_TIME_STEPS:
        approximate_gain = 1e-9 * splu(sp.csc_array(sp.eye_array(n_states) - (1 - 1e-9) * chain)).solve(rewards)
        assert np.abs(approximate_gain - solution.gain).max() <= 2e-9 * bias_span + 1e-5
    try:
        frequencies = sm.occupancy(mdp, solution.policy, start=start)
    except sm.ConvergenceError:
        return
    assert abs(frequencies @ rewards - solution.gain[start]) <= solution.error_bound + 1e-5


def check_occupancy(rng, topology, n_states=4000):
    mdp, start, discount = draw_model(rng, topology, n_states), rng.integers(n_states), rng.choice([0.9, 1 - 1e-6])
    policy = draw_policy(rng, mdp, stochastic=rng.random() < 0.5)
    chain = sm.policy_matrices(mdp, policy)[0]
    factors = splu(sp.csc_array(sp.eye_array(n_states) - discount * chain))
    expected = factors.solve(1.0 * (np.arange(n_states) == start), "T")
    assert np.abs(sm.occupancy(mdp, policy, start=start, discount=discount) - expected).sum() <= 1e-6 * expected.sum()
    try:
        frequencies = sm.occupancy(mdp, policy, start=start)
    except sm.ConvergenceError:
        return
    assert frequencies.min() >= 0
    assert abs(frequencies.sum() - 1) + np.abs(frequencies @ chain - frequencies).sum() <= 1e-9


def _solve_with_limit(solve_function, *arguments, **options):
    """Return the solution, and whether it converged."""
    try:
        return solve_function(*arguments, max_iterations=MAX_ITERATIONS, **options), True
    except sm.ConvergenceError as error:
        return error.solution, False


def _compute_total_rewards(transitions, rewards):
    """Return the expected total rewards, or None if a hitting time is too long for an accurate LU solve."""
    try:
        factors = splu(sp.csc_array(sp.eye_array(len(rewards)) - transitions))
    except RuntimeError:
        return None
    hitting_times = factors.solve(np.ones(len(rewards)))
    return factors.solve(rewards) if 0.5 < hitting_times.min() <= hitting_times.max() < MAX_HITTING_TIME_STEPS else None


TRIALS = {"goal": check_goal, "average": check_average, "occupancy": check_occupancy}
