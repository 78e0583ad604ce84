import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import sparsemdp as sm
from sparsemdp.operators.bellman import BellmanOperator
from tests import exact
from tests.models import build_model, build_two_state_model, draw_pairs, draw_policy, draw_tiny_model

SEEDS = st.integers(0, 2**32)
DISCOUNTS = st.sampled_from([0, 0.3, 0.99, 1])
POLICIES = st.sampled_from(["max", "min", "deterministic", "stochastic"])


def draw_reduction(rng, mdp, kind):
    """Return an operator's keyword arguments for `kind`, and a reference implementation of its map from Q to V."""
    if kind in ("max", "min"):
        reduce = np.nanmin if kind == "min" else np.nanmax
        return {"minimize": kind == "min"}, lambda q: reduce(mdp.to_table(q), axis=1)
    policy = draw_policy(rng, mdp, stochastic=kind == "stochastic")
    probabilities = policy if kind == "stochastic" else policy[:, None] == np.arange(mdp.n_actions)
    return {"policy": policy}, lambda q: np.nansum(probabilities * mdp.to_table(q), axis=1)


def assert_operators_match_reference(rng, mdp, discount, kind):
    options, reduce_q = draw_reduction(rng, mdp, kind)
    values, q = rng.normal(size=mdp.n_states), rng.normal(size=mdp.n_pairs)
    values.flags.writeable = q.flags.writeable = False

    def compute_q(values):
        return mdp.rewards + discount * (mdp.transitions @ values)

    def assert_close(actual, expected):
        assert (actual.shape, actual.dtype) == (expected.shape, np.float64)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-13)

    assert_close(sm.q_values(mdp, values, discount=discount), compute_q(values))
    assert_close(sm.state_values(mdp, q, **options), reduce_q(q))
    assert_close(sm.bellman(mdp, values, discount=discount, **options), reduce_q(compute_q(values)))
    assert_close(sm.bellman_q(mdp, q, discount=discount, **options), compute_q(reduce_q(q)))
    policy = options["policy"] if "policy" in options else sm.greedy(mdp, values, discount=discount, **options)
    chain, rewards = sm.policy_matrices(mdp, policy)
    assert isinstance(chain, sp.csr_array)
    assert chain.has_canonical_format
    assert_close(rewards + discount * (chain @ values), reduce_q(compute_q(values)))


@given(SEEDS, DISCOUNTS, POLICIES)
def test_operators_match_reference_on_tiny_models(seed, discount, kind):
    rng = np.random.default_rng(seed)
    assert_operators_match_reference(rng, draw_tiny_model(rng, max_states=6, max_actions=8), discount, kind)


@pytest.mark.parametrize("kind", ["max", "min", "deterministic", "stochastic"])
@pytest.mark.parametrize("is_deduplicated", [False, True])
@pytest.mark.parametrize(("n_states", "n_actions"), [(25_000, 3), (2000, 40)])
@pytest.mark.slow
def test_operators_match_reference_across_parallel_blocks(kind, is_deduplicated, n_states, n_actions):
    rng = np.random.default_rng(0)
    transitions, *vectors = draw_pairs(rng, n_states, n_actions, 5)
    if is_deduplicated:
        transitions = transitions[rng.integers(900, size=n_states * n_actions)]
    mdp = sm.MDP.from_pairs(transitions, *vectors)
    assert (mdp.csr.n_rows < mdp.n_pairs) == is_deduplicated
    assert_operators_match_reference(rng, mdp, 0.9, kind)


@given(SEEDS, DISCOUNTS, POLICIES)
def test_sweep_matches_reference_gauss_seidel(seed, discount, kind):
    rng = np.random.default_rng(seed)
    mdp = draw_tiny_model(rng, max_states=6)
    options, reduce_q = draw_reduction(rng, mdp, kind)
    values = rng.normal(size=2 * mdp.n_states)[::2]
    initial_values, expected = values.copy(), values.copy()
    for state in range(mdp.n_states):
        expected[state] = reduce_q(mdp.rewards + discount * (mdp.transitions @ expected))[state]
    max_change = sm.sweep(mdp, values, discount=discount, **options)
    assert values == pytest.approx(expected, abs=1e-13)
    assert max_change == np.abs(values - initial_values).max()


@given(SEEDS, DISCOUNTS, POLICIES)
def test_operators_are_monotone_contractions(seed, discount, kind):
    rng = np.random.default_rng(seed)
    mdp = draw_tiny_model(rng)
    options, _ = draw_reduction(rng, mdp, kind)
    for operator, size in (sm.bellman, mdp.n_states), (sm.bellman_q, mdp.n_pairs):
        u, v = rng.normal(size=(2, size)) * 10
        new_u, new_v, new_maximum = (operator(mdp, x, discount=discount, **options) for x in (u, v, np.maximum(u, v)))
        assert np.abs(new_u - new_v).max() <= discount * np.abs(u - v).max() + 1e-13
        assert (new_maximum >= np.maximum(new_u, new_v)).all()


@given(SEEDS)
def test_bellman_converges_geometrically_from_zero(seed):
    mdp = draw_tiny_model(np.random.default_rng(seed))
    expected, values = exact.compute_optimal_values(mdp, 0.8), np.zeros(mdp.n_states)
    for k in range(1, 10):
        values = sm.bellman(mdp, values, discount=0.8)
        assert exact.compute_max_error(values, expected) <= 0.8**k * max(map(abs, expected)) + 1e-13


@pytest.mark.parametrize("minimize", [False, True])
def test_greedy_breaks_ties_by_lowest_action_id(minimize):
    mdp = sm.MDP.from_pairs([[1]] * 3, [1, 1, 1], [0, 0, 0], [9, 4, 6])
    assert sm.greedy(mdp, [5], discount=0.9, minimize=minimize).tolist() == [4]


def test_operators_propagate_infinite_values_only_along_edges():
    mdp = build_model([(1, {1: 1}), (0, {0: 1})], [(-1, {1: 1})])
    values = np.array([2, -np.inf])
    assert sm.bellman(mdp, values, discount=0.5).tolist() == [1, -np.inf]
    assert sm.bellman(mdp, values, [[0.0, 1], [1, 0]], discount=0.5).tolist() == [1, -np.inf]
    assert sm.bellman(mdp, values, discount=0).tolist() == [1, -1]
    assert sm.greedy(mdp, values, discount=1).tolist() == [1, 0]
    assert sm.sweep(mdp, values, discount=0.5) == 1


def test_operator_results_do_not_alias_model_or_input():
    mdp, q = sm.MDP([np.eye(2)], [1, 2]), np.array([3.0, 4.0])
    chain, rewards = sm.policy_matrices(mdp, [0, 0])
    for result in chain.data, rewards, sm.state_values(mdp, q), sm.state_values(mdp, q, [0, 0]):
        result[:] = 0
    assert (mdp.transitions.data.tolist(), mdp.rewards.tolist(), q.tolist()) == ([1, 1], [1, 2], [3, 4])


@pytest.mark.parametrize(
    ("values", "message"),
    [([1, 2, 3], "has 2 states"), ([1, np.nan], r"values\[1\] is nan"), ([np.inf, -np.inf], "both"), ("ab", "real")],
)
@pytest.mark.parametrize("operator", [sm.bellman, sm.q_values, sm.greedy])
def test_operators_reject_invalid_values(operator, values, message):
    with pytest.raises(ValueError, match=message):
        operator(build_two_state_model(), values, discount=0.9)


@pytest.mark.parametrize("values", [[0.0, 0.0], np.zeros(2, int), np.zeros(2, np.float32), np.broadcast_to(0.0, 2)])
def test_sweep_requires_writable_float64_array(values):
    with pytest.raises(TypeError, match="in place"):
        sm.sweep(build_two_state_model(), values, discount=0.9)


@pytest.mark.parametrize("operator", [sm.bellman, sm.bellman_q, sm.q_values, sm.greedy, sm.sweep])
def test_operators_reject_non_mdp_argument(operator):
    with pytest.raises(TypeError, match="must be an MDP, not list"):
        operator([[1]], np.zeros(1), discount=0.9)


def test_only_optimality_operators_check_direction():
    mdp = sm.MDP([np.eye(1)] * 2, [[1, np.inf]])
    assert sm.bellman(mdp, [2], [0], discount=0.5).tolist() == sm.q_values(mdp, [2], discount=0.5).tolist() == [2]
    with pytest.raises(sm.ModelError, match="minimize=True"):
        sm.bellman(mdp, [2], discount=0.5)


@given(SEEDS, st.sampled_from([0, 0.3, 0.99]), st.booleans())
def test_sweep_eliminating_self_loops_solves_each_state_equation(seed, discount, is_backward):
    rng = np.random.default_rng(seed)
    mdp = draw_tiny_model(rng, max_states=6)
    actual, order = rng.normal(size=mdp.n_states), rng.permutation(mdp.n_states).astype(np.int32)
    expected, transitions = actual.copy(), mdp.transitions.toarray()
    for state in order[::-1] if is_backward else order:
        expected[state] = 0
        q = (mdp.rewards + discount * transitions @ expected) / (1 - discount * transitions[:, state])
        expected[state] = q[mdp.states == state].max()
    operator = BellmanOperator.from_model(mdp, discount, 1)
    operator.sweep_eliminating_self_loops(actual, np.zeros(mdp.n_states, np.int64), order, is_backward)
    assert actual == pytest.approx(expected, rel=1e-10, abs=1e-10)
