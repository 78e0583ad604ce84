"""Variants of a small model that stress its arithmetic and its labels."""

from fractions import Fraction

import numpy as np

import sparsemdp as sm
from tests.exact import EXACT_REWARDS, compute_exact_rows

EPS = np.finfo(float).eps


def add_cancelling_rewards(mdp, rng):
    """Add the differences of a random potential to the rewards, by transition, and record the exact means."""
    entries = mdp.transitions.tocoo()
    states, scale = mdp.states[entries.row], np.abs(mdp.rewards).max() or 1
    potential = rng.integers(-3, 4, mdp.n_states) * 2.0 ** (np.round(np.log2(scale)) + rng.choice([0, 10, 30]))
    rewards = mdp.rewards[entries.row] + (potential[entries.col] - potential[states])
    variant = sm.MDP.from_transitions(states, mdp.actions[entries.row], entries.col, entries.data, rewards)
    expected = []
    for pair, row in enumerate(compute_exact_rows(variant)):
        in_pair = entries.row == pair
        mean = sum(row[column] * Fraction(r) for column, r in zip(entries.col[in_pair], rewards[in_pair], strict=True))
        if variant.rewards[pair] == 0:
            assert abs(mean) <= 3 * EPS * np.abs(rewards[in_pair]).max()
            mean = Fraction(0)
        expected.append(mean)
    EXACT_REWARDS[variant] = expected
    return variant


def add_penalty_state(mdp, rng, sign=-1):
    """Insert a state 0 with a huge reward of this sign. Only an extra action of state 1 may lead to it."""
    transitions = np.pad(mdp.transitions.toarray(), ((2, 0), (1, 0)))
    transitions[0, rng.integers(2)] = transitions[1, 0] = 1
    rewards = np.r_[sign * 10.0 ** rng.choice([15, 20, 30, 250]), 0, mdp.rewards]
    states, actions = np.r_[0, 1, mdp.states + 1], np.r_[0, mdp.actions[mdp.states == 0].max() + 1, mdp.actions]
    is_included = np.arange(len(rewards)) != (1 if rng.random() < 0.5 else -1)
    return sm.MDP.from_pairs(transitions[is_included], rewards[is_included], states[is_included], actions[is_included])


def add_integer_labels(mdp, rng):
    """Label the states and actions with shuffled integers, so that a label is the index of another one."""
    labels = {"state_labels": rng.permutation(mdp.n_states).tolist(), "action_labels": range(mdp.n_actions, 0, -1)}
    return sm.MDP.from_pairs(mdp.transitions, mdp.rewards, mdp.states, mdp.actions, **labels)


def draw_variant(mdp, rng):
    """Return the model or one of its variants, without advancing `rng`."""
    rng = rng.spawn(1)[0]
    variants = [add_cancelling_rewards, add_integer_labels, add_penalty_state]
    index = rng.integers(2 * len(variants))
    return variants[index](mdp, rng) if index < len(variants) else mdp


def select_states(mdp, indices):
    """Return a selection of these states in the public syntax: indices, or a predicate on the labels."""
    if mdp.state_labels is None:
        return indices
    return {mdp.state_labels[index] for index in indices}.__contains__
