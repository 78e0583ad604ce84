import numpy as np
import pytest
from scipy.sparse.csgraph import dijkstra

import sparsemdp as sm
from sparsemdp import examples
from sparsemdp.graph.orders import compute_best_first_order, compute_dfs_postorder, find_topological_order
from sparsemdp.graph.sampling import has_high_expansion, has_long_paths, sample_structure


def build_shuffled_example(name, scale=0.05):
    return examples.generate(name, scale=scale).shuffled(0).build()


def compute_rank_differences(mdp, order, pairs):
    entries = mdp.transitions[pairs].tocoo()
    assert np.array_equal(order.rank[order.states], np.arange(mdp.n_states))
    return order.rank[entries.col] - order.rank[mdp.states[pairs][entries.row]]


def test_find_topological_order_sorts_acyclic_model():
    mdp = build_shuffled_example("pricing")
    assert compute_rank_differences(mdp, find_topological_order(mdp.csr), np.arange(mdp.n_pairs)).max() == 0


def test_find_topological_order_returns_none_for_cyclic_model():
    assert find_topological_order(build_shuffled_example("maze").csr) is None


def test_compute_dfs_postorder_has_one_back_edge_per_cycle():
    mdp = build_shuffled_example("courier")
    policy_pairs = mdp.csr.state_indptr[:-1] + np.random.default_rng(0).integers(2, size=mdp.n_states)
    successor = descendant = mdp.transitions[policy_pairs].indices
    min_visited = np.arange(mdp.n_states)
    for _ in range(15):  # After 2^15 steps every state is on its cycle, and has visited all of it.
        min_visited, descendant = np.minimum(min_visited, min_visited[descendant]), descendant[descendant]
    cycle_representatives = np.unique(min_visited[descendant])
    n_cycles = np.count_nonzero(successor[cycle_representatives] != cycle_representatives)
    assert (
        np.count_nonzero(compute_rank_differences(mdp, compute_dfs_postorder(mdp.csr, policy_pairs), policy_pairs) > 0)
        == n_cycles
    )


def test_compute_best_first_order_matches_dijkstra_on_small_frontier():
    rng, n_states = np.random.default_rng(0), 400
    states = np.repeat(np.arange(1, n_states), 2)
    successors, costs = np.maximum(states - np.tile([1, 3], n_states - 1), 0), 1 + rng.random(len(states))
    mdp = sm.MDP.from_transitions(states, np.tile([0, 1], n_states - 1), successors, np.ones(len(states)), -costs)
    values = np.append(0, np.full(n_states - 1, -np.finfo(float).max))
    compute_best_first_order(mdp.csr, mdp.rewards, 1, values)
    lengths = np.full((n_states, n_states), np.inf)
    np.minimum.at(lengths, (successors, states), costs)
    np.testing.assert_allclose(-values, dijkstra(lengths, indices=0))


@pytest.mark.parametrize(
    ("name", "is_nearly_triangular", "has_poor_locality", "is_expanding"),
    [("pricing", True, False, False), ("queues", False, False, False), ("garnet", False, True, True)],
)
def test_sample_structure_classifies_topologies(name, is_nearly_triangular, has_poor_locality, is_expanding):
    csr = examples.generate(name, scale=0.1).build().csr
    estimate = sample_structure(csr)
    assert estimate.is_nearly_triangular == is_nearly_triangular
    assert estimate.has_poor_locality == has_poor_locality
    assert has_high_expansion(csr, csr.state_indptr[:-1]) == is_expanding


@pytest.mark.parametrize(("name", "expected"), [("maze", True), ("forest", True), ("drone", False), ("garnet", False)])
def test_has_long_paths_is_independent_of_state_numbering(name, expected):
    assert has_long_paths(examples.generate(name, scale=0.1).build().csr) == expected
    assert has_long_paths(build_shuffled_example(name).csr) == expected


def test_sample_structure_detects_poor_locality_after_shuffle():
    assert sample_structure(build_shuffled_example("queues").csr).has_poor_locality
