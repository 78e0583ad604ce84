"""The graph analysis of reachability against plain fixed-point iterations."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from sparsemdp.graph import Graph
from sparsemdp.graph.orders import compute_best_first_order
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.reductions.reachability import reduce_reachability


def draw_graph(rng, is_acyclic, is_deduplicated):
    """Return a matrix with self-loops and shuffled states, the state of each pair, and its dense successor mask."""
    n_states = int(rng.integers(1, 25))
    states = np.repeat(np.arange(n_states), rng.integers(1, 4, n_states))
    state_of_rank = rng.permutation(n_states)
    offsets = rng.integers(0 if is_acyclic else -2, 4, (len(states), 2))
    offsets[:, 1] = np.where(rng.random(len(states)) < rng.random(), offsets[:, 0], offsets[:, 1])
    successors = state_of_rank[np.clip(state_of_rank.argsort()[states, None] + offsets, 0, n_states - 1)]
    edges = (successors[:, :, None] == np.arange(n_states)).any(1)
    rows, row_of_pair = np.unique(edges, axis=0, return_inverse=True) if is_deduplicated else (edges, None)
    matrix = sp.csr_array(rows / rows.sum(1, keepdims=True))
    csr = GroupedCSR(
        np.searchsorted(states, np.arange(n_states + 1)),
        None if row_of_pair is None else row_of_pair.astype(np.int32),
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.int32),
        matrix.data,
        n_states,
        2,
    )
    return csr, states, edges


def find_reaching_states(states, edges, enabled_pairs, targets):
    is_reached = targets.copy()
    for _ in targets:
        is_reached[states[enabled_pairs & edges[:, is_reached].any(1)]] = True
    return is_reached


def compute_reference_classes(states, edges, enabled_pairs, goal, minimize):
    """Return the masks of positive probability and of probability 1."""
    if minimize:
        is_positive = goal.copy()
        for _ in goal:
            can_avoid = np.bincount(states, enabled_pairs & ~edges[:, is_positive].any(1)) > 0
            is_positive |= (np.bincount(states, enabled_pairs) > 0) & ~can_avoid
        return is_positive, ~find_reaching_states(states, edges, enabled_pairs, ~is_positive)
    is_almost_sure = np.ones_like(goal)
    for _ in goal:
        is_almost_sure = find_reaching_states(states, edges, enabled_pairs & ~edges[:, ~is_almost_sure].any(1), goal)
    return find_reaching_states(states, edges, enabled_pairs, goal), is_almost_sure


@pytest.mark.slow
@settings(max_examples=300)
@given(st.integers(0, 2**32), st.booleans(), st.booleans(), st.booleans())
def test_reduce_reachability_matches_fixed_points(seed, is_acyclic, is_deduplicated, minimize):
    rng = np.random.default_rng(seed)
    csr, states, edges = draw_graph(rng, is_acyclic, is_deduplicated)
    goal, avoid = rng.random((2, csr.n_states)) < rng.choice([0.1, 0.3])
    enabled_pairs = ~(goal | avoid)[states]
    is_positive, is_almost_sure = compute_reference_classes(states, edges, enabled_pairs, goal, minimize)
    problem = reduce_reachability(Graph(csr), goal, avoid, minimize)
    assert np.array_equal(problem.is_unresolved, is_positive & ~is_almost_sure)
    assert np.array_equal(problem.estimates.values, np.where(is_almost_sure, -1 if minimize else 1, 0))

    policy_mask = np.isin(np.arange(csr.n_pairs), problem.estimates.policy_pairs) & enabled_pairs
    is_positive_under_policy, is_sure_under_policy = compute_reference_classes(states, edges, policy_mask, goal, False)
    assert is_sure_under_policy[is_almost_sure].all()
    assert not is_positive_under_policy[~is_positive].any()

    order, scc_indptr = problem.find_topological_order()
    assert np.array_equal(np.sort(order), np.flatnonzero(problem.is_unresolved))
    scc_indices = np.full(csr.n_states, -1)
    scc_indices[order] = np.repeat(np.arange(len(scc_indptr) - 1), np.diff(scc_indptr))
    unresolved_pairs = problem.is_unresolved[states]
    pairs, successors = np.nonzero(edges & unresolved_pairs[:, None])
    assert (scc_indices[successors] <= scc_indices[states[pairs]]).all()

    if problem.topological_order is None:  # Otherwise every end component is a self-loop, which needs no collapsing.
        _, expected_pairs = Graph(csr).find_end_components(unresolved_pairs)
        mecs = problem.zero_reward_mecs
        assert np.array_equal(expected_pairs, np.zeros_like(expected_pairs) if mecs is None else mecs.internal_pairs)
        if mecs is not None:
            assert np.array_equal(np.sort(mecs.components.order), np.unique(states[expected_pairs]))


@pytest.mark.slow
@given(st.integers(0, 2**32))
def test_searches_do_not_depend_on_row_deduplication(seed):
    results = []
    for is_deduplicated in False, True:
        rng = np.random.default_rng(seed)
        csr, _, edges = draw_graph(rng, False, is_deduplicated)
        graph, targets, enabled_pairs = Graph(csr), rng.random(csr.n_states) < 0.2, rng.random(csr.n_pairs) < 0.8
        assert np.array_equal(graph.find_entering_pairs(targets), edges[:, targets].any(1))
        values = np.where(targets, rng.random(csr.n_states), -100)
        compute_best_first_order(csr, -rng.random(csr.n_pairs), 0.9, values)
        results.append(
            [
                graph.find_end_components(enabled_pairs)[1],
                graph.find_positive_attractor(targets, enabled_pairs).pairs,
                graph.find_almost_sure_reachable(targets, enabled_pairs).mask,
                values,
            ]
        )
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-12)
