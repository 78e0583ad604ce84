"""Models large enough for threads, Krylov steps and renumbering, and their reference solutions by scipy."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

import sparsemdp as sm

# Topology name -> function of (rng, source state of each entry, n_states) that returns the successors.
SUCCESSOR_SAMPLERS = {
    "hubs": lambda rng, source, n: rng.integers(200, size=source.shape) * (n // 200),
    "ring": lambda rng, source, n: (source + rng.integers(0, 4, source.shape)) % n,
    "one cycle": lambda rng, source, n: (source + 1) % n,
    "diffusion": lambda rng, source, n: np.clip(source + rng.integers(-1, 2, source.shape), 0, n - 1),
    "grid": lambda rng, source, n: np.clip(source + rng.choice([-50, -1, 1, 50], source.shape), 0, n - 1),
    "forward": lambda rng, source, n: np.minimum(source + rng.integers(1, 9, source.shape), n - 1),
    "backward with loops": lambda rng, source, n: np.maximum(source - rng.integers(0, 3, source.shape), 0),
    "resets": lambda rng, source, n: np.minimum(source + 1, n - 1) * (rng.random(source.shape) < 0.9),
    "islands": lambda rng, source, n: np.minimum(source // 7 * 7 + rng.integers(7, size=source.shape), n - 1),
    "stages": lambda rng, source, n: np.minimum(source // 20 * 20 + rng.integers(23, size=source.shape), n - 1),
    "periodic": lambda rng, source, n: (source + rng.choice([-3, -1, 1, 3], source.shape)) % (n - n % 2),
}
TOPOLOGIES = list(SUCCESSOR_SAMPLERS)


def draw_model(rng, topology, n_states=4000):
    """Draw a model of this topology, with random rewards, action counts, duplicate rows, tiny entries and numbering."""
    action_counts = rng.integers(1, rng.choice([2, 4, 12]), n_states, endpoint=True)
    states = np.repeat(np.arange(n_states), action_counts)
    actions = np.arange(len(states)) - np.repeat(np.cumsum(action_counts) - action_counts, action_counts)
    row_nnz = rng.choice([1, 2, 4, 8])
    successors = SUCCESSOR_SAMPLERS[topology](rng, np.repeat(states[:, None], row_nnz, axis=1), n_states)
    weights = rng.random(successors.shape) ** rng.choice([0, 1, 20]) + 1e-15
    if rng.random() < 0.3:
        representative_pairs = np.arange(len(states)) // 16 * 16
        successors, weights = successors[representative_pairs], weights[representative_pairs]
    rewards = [
        rng.normal(size=len(states)),
        rng.integers(-1, 2, len(states)),
        rng.random(len(states)) < 0.002,
        np.where(states < n_states - 1, -1, 0),
    ][rng.integers(4)]
    permutation = rng.permutation(n_states) if rng.random() < 0.5 else np.arange(n_states)
    indptr = np.arange(len(states) + 1) * row_nnz
    transitions = sp.csr_array((weights.ravel(), permutation[successors].ravel(), indptr), (len(states), n_states))
    return sm.MDP.from_pairs(transitions, rewards, permutation[states], actions, normalize=True)


def compute_policy_values(mdp, policy, discount):
    """Solve for a policy's values by LU, refined with residuals in long double."""
    probabilities = policy if policy.ndim == 2 else policy[:, None] == np.arange(mdp.n_actions)
    policy_matrix = sp.csr_array((probabilities[mdp.states, mdp.actions] * 1.0, (mdp.states, np.arange(mdp.n_pairs))))
    policy_matrix.eliminate_zeros()
    matrix = sp.csc_matrix(sp.eye_array(mdp.n_states) - discount * policy_matrix @ mdp.transitions)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    factors, values = splu(matrix), np.zeros(mdp.n_states, np.longdouble)
    for _ in range(3):
        values += factors.solve(np.float64(policy_matrix @ _compute_advantages(mdp, values, discount)))
    return values


def compute_optimal_values(mdp, policy, discount, minimize):
    """Run policy iteration until no advantage exceeds rounding error; at most 12 iterations, since ties may cycle."""
    for _ in range(12):
        values = compute_policy_values(mdp, policy, discount)
        advantages = mdp.to_table(np.float64(_compute_advantages(mdp, values, discount))) * (-1 if minimize else 1)
        is_improvable = np.nanmax(advantages, axis=1) > 100 * np.finfo(np.longdouble).eps * np.abs(values).max()
        if not is_improvable.any():
            break
        policy = np.where(is_improvable, np.nanargmax(advantages, axis=1), policy)
    return values


def assert_within_bound(solution, expected):
    """Check `solution.error_bound`, allowing for the rounding error of `expected`."""
    reference_error = 200 * np.finfo(np.longdouble).eps * np.abs(expected).max() / (1 - solution.discount)
    assert np.abs(solution.values - expected).max() <= solution.error_bound + reference_error


def _compute_advantages(mdp, values, discount):
    transitions = mdp.transitions.astype(np.longdouble)
    return mdp.rewards + discount * (transitions @ values) / (transitions @ np.ones_like(values)) - values[mdp.states]
