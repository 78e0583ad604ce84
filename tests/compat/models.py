"""Models in the original libraries' formats, and reference solutions by dense linear algebra."""

import numpy as np


def make_random_arrays(seed, n_states=6, n_actions=3):
    """Return transitions (S, A, S), in which every pair can reach state 0, and rewards (S, A)."""
    rng = np.random.default_rng(seed)
    shape = (n_states, n_actions, n_states)
    weights = rng.random(shape) * (rng.random(shape) < 4 / n_states)
    weights[..., 0] += 0.05
    return weights / weights.sum(axis=2, keepdims=True), rng.normal(size=shape[:2])


def compute_policy_values(transitions, rewards, policy, discount):
    states = np.arange(len(rewards))
    pair_indices = states, np.asarray(policy)
    return np.linalg.solve(np.eye(len(states)) - discount * transitions[pair_indices], rewards[pair_indices])


def compute_optimum(transitions, rewards, discount):
    policy = rewards.argmax(axis=1)
    while True:
        values = compute_policy_values(transitions, rewards, policy, discount)
        q = rewards + discount * transitions @ values
        if (q.max(axis=1) <= values + 1e-11).all():
            return values, policy
        policy = q.argmax(axis=1)


def make_delayed_reward_chain(n_states):
    """Stay or advance, with a reward only in the last state. Policy iteration improves one state per iteration."""
    transitions = np.stack([np.eye(n_states), np.eye(n_states, k=1)], axis=1)
    transitions[-1, 1, -1] = 1
    rewards = np.zeros((n_states, 2))
    rewards[-1] = 1
    return transitions, rewards
