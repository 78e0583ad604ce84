"""Small models for tests."""

import numpy as np
import scipy.sparse as sp

import sparsemdp as sm


def build_model(*states):
    """Build a model from one list per state, which holds (reward, {successor: probability}) for each action."""
    pairs = [(state, action, *pair) for state, actions in enumerate(states) for action, pair in enumerate(actions)]
    pair_states, pair_actions, rewards, distributions = map(list, zip(*pairs, strict=True))
    rows = [[distribution.get(successor, 0) for successor in range(len(states))] for distribution in distributions]
    return sm.MDP.from_pairs(rows, rewards, pair_states, pair_actions)


def create_two_state_arrays():
    return np.array([[[0.5, 0.5], [0.25, 0.75]], [[0, 1], [1, 0]]]), np.array([[1.0, 2], [3, 0]])


def build_two_state_model():
    return sm.MDP(*create_two_state_arrays())


def draw_tiny_model(rng, *, max_states=4, max_actions=3, extreme=False):
    """Draw a model with many ties, zeros and closed classes; if `extreme`, with entries of very different scales."""
    n_states = rng.integers(1, max_states + 1)
    action_counts = rng.integers(1, max_actions + 1, n_states)
    n_pairs = action_counts.sum()
    shape = n_pairs, n_states
    weights = rng.choice([1.0, 2.0, 3.0], shape) if rng.random() < 0.5 else rng.random(shape)
    weights *= rng.random(shape) < rng.random()
    rewards = rng.integers(-2, 3, n_pairs) * 1.0 if rng.random() < 0.5 else rng.normal(size=n_pairs)
    if extreme:
        weights *= 10.0 ** -(rng.integers(0, 16, weights.shape) * (rng.random(weights.shape) < 0.5))
        rewards *= 10.0 ** rng.integers(-12, 13, n_pairs if rng.random() < 0.3 else None)
    weights[np.arange(n_pairs), rng.integers(n_states, size=n_pairs)] += 1
    actions = np.concatenate([np.sort(rng.choice(max_actions + 1, count, replace=False)) for count in action_counts])
    return sm.MDP.from_pairs(weights, rewards, np.repeat(np.arange(n_states), action_counts), actions, normalize=True)


def draw_policy(rng, mdp, *, stochastic=False):
    """Draw one action per state, or an (S, A) array of probabilities of which some are zero."""
    weights = np.nan_to_num(mdp.to_table(rng.random(mdp.n_pairs) + 1e-3))
    if not stochastic:
        return weights.argmax(axis=1)
    weights *= (rng.random(weights.shape) < 0.7) | (weights == weights.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def draw_pairs(rng, n_states, n_actions, n_successors):
    """Draw the arguments of `from_pairs`, with rows that are unsorted and may repeat a column."""
    n_pairs = n_states * n_actions
    weights = rng.dirichlet(np.ones(n_successors), n_pairs)
    columns = rng.integers(n_states, size=weights.size)
    transitions = sp.csr_array((weights.ravel(), columns, np.arange(n_pairs + 1) * n_successors), (n_pairs, n_states))
    return transitions, rng.normal(size=n_pairs), *np.divmod(np.arange(n_pairs), n_actions)


def assert_same_model(actual, expected):
    """Compare two models bit for bit."""
    for name in "states", "actions", "rewards":
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))
    assert actual.transitions.shape == expected.transitions.shape
    for name in "indptr", "indices", "data":
        np.testing.assert_array_equal(getattr(actual.transitions, name), getattr(expected.transitions, name))


def assert_valid_model(mdp):
    """Check the invariants that the kernels assume."""
    matrix = mdp.transitions
    matrix = sp.csr_array((matrix.data, matrix.indices, matrix.indptr), matrix.shape, copy=True)
    matrix.check_format(full_check=True)
    assert matrix.has_canonical_format
    assert matrix.shape == (mdp.n_pairs, mdp.n_states)
    assert (matrix.data > 0).all()
    row_nnz = np.diff(matrix.indptr)
    assert 1 <= row_nnz.min() <= row_nnz.max() <= mdp.csr.max_row_nnz
    assert (np.abs(np.add.reduceat(matrix.data, matrix.indptr[:-1]) - 1) <= 2 * row_nnz * np.finfo(float).eps).all()
    assert np.isfinite(mdp.rewards).all()
    assert mdp.actions.min() >= 0
    assert (np.diff(mdp.states.astype(np.int64) << 31 | mdp.actions) > 0).all()
    np.testing.assert_array_equal(np.unique(mdp.states), np.arange(mdp.n_states))
