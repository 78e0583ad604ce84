"""Every public computation as a function of a model, and models with extreme topologies."""

import pickle

import numpy as np
import scipy.sparse as sp

import sparsemdp as sm


def select_first_actions(mdp):
    return mdp.actions[mdp.csr.state_indptr[:-1]]


def build_uniform_policy(mdp):
    return mdp.to_table(1 / np.bincount(mdp.states)[mdp.states])


def get_goal_states(mdp):
    return mdp.sets.get("goal", [mdp.n_states - 1])


def _rebuild_from_transitions(mdp):
    entries = mdp.transitions.tocoo()
    pairs = entries.row
    return sm.MDP.from_transitions(mdp.states[pairs], mdp.actions[pairs], entries.col, entries.data, mdp.rewards[pairs])


CALLS = {
    "from_pairs": lambda mdp: sm.MDP.from_pairs(mdp.transitions, mdp.rewards, mdp.states, mdp.actions),
    "from_transitions": _rebuild_from_transitions,
    "pickle": lambda mdp: pickle.loads(pickle.dumps(mdp)),
    "bellman": lambda mdp: sm.bellman(mdp, np.ones(mdp.n_states), discount=0.99),
    "bellman_q": lambda mdp: sm.bellman_q(mdp, mdp.rewards, discount=0.99),
    "sweep": lambda mdp: sm.sweep(mdp, np.ones(mdp.n_states), discount=0.99),
    "greedy": lambda mdp: sm.greedy(mdp, np.ones(mdp.n_states), discount=0.99),
    "policy_matrices": lambda mdp: sm.policy_matrices(mdp, build_uniform_policy(mdp)),
    "evaluate": lambda mdp: sm.evaluate(mdp, select_first_actions(mdp), discount=0.99),
    "evaluate mixed": lambda mdp: sm.evaluate(mdp, build_uniform_policy(mdp), discount=0.99),
    "solve": lambda mdp: sm.solve(mdp, discount=0.99),
    "solve total": lambda mdp: sm.solve(mdp, discount=1),
    "solve_horizon": lambda mdp: sm.solve_horizon(mdp, 10),
    "solve_average": lambda mdp: sm.solve_average(mdp),
    "solve_reachability": lambda mdp: sm.solve_reachability(mdp, get_goal_states(mdp)),
    "solve_to_goal": lambda mdp: sm.solve_to_goal(mdp, get_goal_states(mdp)),
    "simulate": lambda mdp: sm.simulate(mdp, select_first_actions(mdp), 0, steps=mdp.n_states),
    "occupancy": lambda mdp: sm.occupancy(mdp, select_first_actions(mdp), discount=0.99, start=0),
}


def build_deep_model(n):
    """Return a path of n states, where each step costs 1 and a jump of two costs 3."""
    states, actions = np.divmod(np.arange(2 * n), 2)
    transitions = sp.csr_array((np.ones(2 * n), np.minimum(states + 1 + actions, n - 1), np.arange(2 * n + 1)))
    return sm.MDP.from_pairs(transitions, np.where(states < n - 1, -1 - 2 * actions, 0), states, actions)


def build_wide_model(n):
    """Return a state with n actions: action k exits with probability p = (k + 1)/n, and costs p² + 1/4."""
    exit_probabilities = np.append(np.arange(1, n + 1) / n, 1)
    rewards = np.append(-(exit_probabilities[:-1] ** 2) - 0.25, 0)
    return sm.MDP.from_pairs(
        np.c_[1 - exit_probabilities, exit_probabilities], rewards, np.arange(n + 1) // n, np.arange(n + 1) % n
    )


def build_long_row_model(n):
    """Return a row with n successors in descending order. State n is absorbing; the others return to 0 at cost 1."""
    columns = np.concatenate([np.arange(n, 0, -1), np.zeros(n - 1, int), [n]])
    transitions = sp.csr_array((np.ones(2 * n), columns, np.append(0, np.arange(n, 2 * n + 1))))
    states = np.arange(n + 1)
    return sm.MDP.from_pairs(transitions, -1.0 * (states % n > 0), states, np.zeros(n + 1), normalize=True)
