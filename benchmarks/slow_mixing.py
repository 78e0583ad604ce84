"""Slowly mixing undiscounted problems, against policy iteration on `splu` and relative value iteration in scipy.

    python -m benchmarks.slow_mixing
    python -m benchmarks.slow_mixing grid_pmin --scale 10

The time of sparsemdp includes model construction. The baselines prove no error bound. A baseline that times out counts
with its timeout, so a speedup marked ">" is a lower bound.
"""

from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import splu

import sparsemdp as sm
from benchmarks.common import TOL, measure_speedup, parse_options, print_speedup_summary
from benchmarks.slow_mixing_problems import PROBLEMS

MIN_RELATIVE_IMPROVEMENT = 1e-11  # Policy iteration cycles between tied actions without it.
DAMPING = 0.98  # Makes relative value iteration converge on periodic chains.


def solve_with_sparsemdp(pairs, criterion):
    mdp = pairs.build()
    if criterion == "average":
        return sm.solve_average(mdp, tol=TOL).gain
    if criterion == "goal":
        return sm.solve_to_goal(mdp, "goal").values
    return sm.solve_reachability(mdp, "goal", avoid="avoid", minimize=criterion == "pmin").values


def select_approaching_pairs(pairs, targets):
    """Return the policy that minimises the expected graph distance to `targets` after one step."""
    count, entries = pairs.n_states, pairs.transitions.tocoo()
    predecessors = sp.csr_array((entries.data, (entries.col, pairs.states[entries.row])), (count, count))
    distances = dijkstra(predecessors, indices=targets, unweighted=True, min_only=True)
    return select_greedy_pairs(-(pairs.transitions @ np.minimum(distances, count)), count)


def select_greedy_pairs(q_values, state_count):
    table = q_values.reshape(state_count, -1)
    return np.arange(state_count) * table.shape[1] + table.argmax(1)


def solve_with_policy_iteration(pairs, criterion):
    """For the average reward, every policy must have one recurrent class."""
    transitions, rewards, count = pairs.transitions, pairs.rewards, pairs.n_states
    goal, avoid = np.flatnonzero(pairs.sets["goal"]), np.flatnonzero(pairs.sets["avoid"])
    values, sign = np.zeros(count), -1 if criterion == "pmin" else 1
    terminal = {"average": [0], "goal": goal}.get(criterion, np.r_[goal, avoid])
    if criterion in ("pmax", "pmin"):
        rewards, values[goal] = 0 * rewards, sign
    unresolved = np.setdiff1d(np.arange(count), terminal)
    policy_pairs = select_approaching_pairs(pairs, avoid if sign < 0 else terminal)
    while True:
        system = sp.csc_array(sp.eye_array(count) - transitions[policy_pairs])
        if criterion == "average":
            values = splu(sp.hstack([np.ones((count, 1)), system[:, 1:]], format="csc")).solve(rewards[policy_pairs])
            gain, values[0] = values[0], 0
        else:
            rhs = rewards[policy_pairs] - system[:, terminal] @ values[terminal]
            values[unresolved] = splu(system[unresolved][:, unresolved], diag_pivot_thresh=0).solve(rhs[unresolved])
        q_values = rewards + transitions @ values
        greedy_pairs = select_greedy_pairs(q_values, count)
        magnitudes = np.abs(q_values[policy_pairs]) if criterion == "pmin" else np.abs(values).max()
        is_improved = q_values[greedy_pairs] - q_values[policy_pairs] > MIN_RELATIVE_IMPROVEMENT * magnitudes
        is_improved[terminal] &= criterion == "average"
        if not is_improved.any():
            return np.full(count, gain) if criterion == "average" else sign * values
        policy_pairs = np.where(is_improved, greedy_pairs, policy_pairs)


def solve_with_relative_value_iteration(pairs, _criterion):
    count = pairs.n_states
    action_major_order = np.arange(len(pairs.rewards)).reshape(count, -1).T.ravel()
    transitions, rewards = pairs.transitions[action_major_order], pairs.rewards[action_major_order]
    bias = np.zeros(count)
    while True:
        residuals = (rewards + transitions @ bias).reshape(-1, count).max(0) - bias
        if np.ptp(residuals) <= 2 * TOL:
            return np.full(count, (residuals.max() + residuals.min()) / 2)
        bias += DAMPING * (residuals - residuals[0])


def run_solver(timer, pairs, *, solve, criterion):
    sm.solve_average  # noqa: B018 - Resolves the lazy import before the timer starts.
    with timer:
        return solve(pairs, criterion)


def main():
    options = parse_options(__doc__, models=list(PROBLEMS), scale=1.0, timeout=20.0, repeat=2)
    speedups = []
    for name in options.models:
        criterion, build_pairs, state_count = PROBLEMS[name]
        pairs = build_pairs(state_count * options.scale)
        print(f"{name}: {pairs.n_states:,} states", flush=True)
        create_job = partial(partial, run_solver, criterion=criterion)
        baseline_jobs = {"scipy-pi": create_job(solve=solve_with_policy_iteration)}
        if criterion == "average":
            baseline_jobs["scipy-rvi"] = create_job(solve=solve_with_relative_value_iteration)
        job = create_job(solve=solve_with_sparsemdp)
        speedups.append(measure_speedup(job, baseline_jobs, pairs, options.timeout, options.repeat, rtol=1e-4))
    print_speedup_summary("all problems", speedups)


if __name__ == "__main__":
    main()
