import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

import sparsemdp as sm
from sparsemdp.graph import Graph, find_strong_components
from sparsemdp.runtime.tuning import Tuning, use_tuning


def generate_random_graphs(count):
    """Yield sparse models whose transitions are mostly local, with enabled pairs and targets."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        n_states = rng.integers(1, 40)
        states = np.repeat(np.arange(n_states), rng.integers(1, 4, n_states))
        edges = np.zeros((len(states), n_states))
        for pair_fraction in 1, rng.random():
            pairs = np.flatnonzero(rng.random(len(states)) < pair_fraction)
            edges[pairs, np.clip(states[pairs] + rng.integers(-2, 3, len(pairs)), 0, n_states - 1)] = 1
        mdp = sm.MDP.from_pairs(edges, np.zeros(len(states)), states, np.arange(len(states)), normalize=True)
        yield mdp, edges > 0, rng.random(len(states)) < rng.choice([0.8, 1]), rng.random(n_states) < 0.1


def compute_reference_scc_labels(mdp, edges, enabled_pairs):
    adjacency = np.zeros((mdp.n_states, mdp.n_states), bool)
    np.logical_or.at(adjacency, mdp.states[enabled_pairs], edges[enabled_pairs])
    return connected_components(sp.csr_array(adjacency), connection="strong")[1]


def compute_reference_reachable(mdp, edges, enabled_pairs, targets):
    is_reached = targets.copy()
    for _ in range(mdp.n_states):
        is_reached[mdp.states[enabled_pairs & edges[:, is_reached].any(1)]] = True
    return is_reached


def is_same_partition(left_labels, right_labels):
    return np.array_equal(left_labels[:, None] == left_labels, right_labels[:, None] == right_labels)


def test_find_strong_components_matches_scipy_in_reverse_topological_order():
    for mdp, edges, enabled_pairs, _ in generate_random_graphs(200):
        actual = find_strong_components(mdp.csr, enabled_pairs)
        assert is_same_partition(actual.label, compute_reference_scc_labels(mdp, edges, enabled_pairs))
        pairs, successors = np.nonzero(edges & enabled_pairs[:, None])
        assert (actual.label[successors] <= actual.label[mdp.states[pairs]]).all()
        assert np.array_equal(actual.label[actual.order], np.repeat(np.arange(actual.count), actual.sizes))


@pytest.mark.parametrize("is_prefilter_enabled", [False, True])
@pytest.mark.parametrize("is_peeling_enabled", [False, True])
@pytest.mark.slow
def test_find_end_components_matches_iterated_scc_refinement(is_prefilter_enabled, is_peeling_enabled):
    tuning = Tuning(is_mec_prefilter_enabled=is_prefilter_enabled, is_mec_peeling_enabled=is_peeling_enabled)
    for mdp, edges, enabled_pairs, targets in generate_random_graphs(300):
        graph = Graph(mdp.csr)
        graph.find_backward_reachable(targets)  # Caches the reversed graph, which the prefilter requires.
        with use_tuning(tuning):
            actual, internal_pairs = graph.find_end_components(enabled_pairs)
        while True:
            label = compute_reference_scc_labels(mdp, edges, enabled_pairs)
            exiting_pairs = enabled_pairs & (edges & (label != label[mdp.states, None])).any(1)
            if not exiting_pairs.any():
                break
            enabled_pairs = enabled_pairs & ~exiting_pairs
        assert np.array_equal(internal_pairs, enabled_pairs)
        assert np.array_equal(np.sort(actual.order), np.unique(mdp.states[enabled_pairs]))
        assert is_same_partition(actual.label[actual.order], label[actual.order])


@pytest.mark.slow
def test_regions_match_fixed_points_and_attractor_policy_reaches_targets():
    for mdp, edges, enabled_pairs, targets in generate_random_graphs(300):
        graph = Graph(mdp.csr)
        assert np.array_equal(
            graph.find_backward_reachable(targets, enabled_pairs).mask,
            compute_reference_reachable(mdp, edges, enabled_pairs, targets),
        )
        expected_attractor, expected_almost_sure = targets.copy(), np.ones(mdp.n_states, bool)
        for _ in range(mdp.n_states):
            expected_attractor |= np.bincount(mdp.states, ~edges[:, expected_attractor].any(1)) == 0
            expected_almost_sure = compute_reference_reachable(
                mdp, edges, enabled_pairs & ~edges[:, ~expected_almost_sure].any(1), targets
            )
        assert np.array_equal(graph.find_positive_attractor(targets).mask, expected_attractor)
        region, policy_pairs = graph.find_almost_sure_reachable(targets, enabled_pairs), np.full(mdp.n_states, -1)
        assert np.array_equal(region.mask, expected_almost_sure)
        graph.build_attractor_policy(region, policy_pairs)
        policy_mask = np.isin(np.arange(mdp.n_pairs), policy_pairs)
        assert enabled_pairs[policy_mask].all()
        assert not edges[policy_mask][:, ~expected_almost_sure].any()
        assert np.array_equal(compute_reference_reachable(mdp, edges, policy_mask, targets), expected_almost_sure)


@pytest.mark.parametrize("cycle_length", [1, 3])
def test_find_end_components_decomposes_long_chain_of_cycles(cycle_length):
    """Without peeling, each refinement separates one cycle, which takes hours at this length."""
    n_states = 100_000 * cycle_length
    state = np.arange(n_states)
    next_in_cycle = state - state % cycle_length + (state + 1) % cycle_length
    previous_cycle, next_cycle = (
        np.where(state < cycle_length, state, state - cycle_length),
        np.minimum(state + cycle_length, n_states - 1),
    )
    next_cycle[:cycle_length] = state[:cycle_length]
    mdp = sm.MDP.from_transitions(
        np.tile(state, 3),
        np.repeat([0, 1, 1], n_states),
        np.r_[next_in_cycle, previous_cycle, next_cycle],
        np.repeat([1, 0.5, 0.5], n_states),
        np.zeros(3 * n_states),
    )
    graph = Graph(mdp.csr)
    assert graph.find_end_components()[0].count == n_states // cycle_length
    assert graph.find_almost_sure_reachable(state == n_states - 1).mask.sum() == cycle_length
