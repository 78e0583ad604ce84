from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.linalg import spsolve
from scipy.special import softmax

import sparsemdp as sm
from sparsemdp.runtime.tuning import Tuning, use_tuning
from tests.exact import compute_chain_values, compute_exact_rows
from tests.exact_average import compute_limiting_matrix, multiply_matrix_vector
from tests.linalg.chains import build_grid_walk
from tests.models import draw_tiny_model

NO_INITIAL_ELIMINATION = Tuning(
    occupancy_elimination_work=0,
    occupancy_elimination_work_per_entry=0,
    expander_occupancy_elimination_work_per_entry=0,
    max_small_elimination_states=0,
)


def transpose_matrix(matrix):
    return list(zip(*matrix, strict=True))


def compute_exact_occupancy(rows, start, discount):
    weights = [Fraction(p) for p in start]
    exact_start = [weight / sum(weights) for weight in weights]
    if discount is None:
        return multiply_matrix_vector(transpose_matrix(compute_limiting_matrix(rows)), exact_start)
    return compute_chain_values(transpose_matrix(rows), exact_start, discount)


def compute_exact_chain(mdp, table):
    """Return the rows of the policy with the (S, A) probabilities in `table`."""
    rows = [[Fraction(0)] * mdp.n_states for _ in range(mdp.n_states)]
    for state, action, row in zip(mdp.states, mdp.actions, compute_exact_rows(mdp), strict=True):
        weight = Fraction(table[state, action]) / sum(map(Fraction, table[state]))
        rows[state] = [total + weight * p for total, p in zip(rows[state], row, strict=True)]
    return rows


def assert_within_bound(solution, expected):
    error = sum(abs(Fraction(value) - exact) for value, exact in zip(solution.values, expected, strict=True))
    assert error <= solution.error_bound


def evaluate_chain(mdp, **options):
    """Start from the uniform distribution in a model with one action."""
    return sm.evaluate_occupancy(mdp, np.zeros(mdp.n_states, int), np.full(mdp.n_states, 1 / mdp.n_states), **options)


@pytest.mark.parametrize("extreme", [False, True])
@pytest.mark.slow
def test_occupancy_is_accurate_in_every_state(extreme):
    rng = np.random.default_rng(extreme)
    for _ in range(200):
        mdp = draw_tiny_model(rng, max_states=6, max_actions=1, extreme=extreme)
        start = rng.dirichlet(np.ones(mdp.n_states))
        for discount in None, 0.9:
            expected = compute_exact_occupancy(compute_exact_rows(mdp), start, discount)
            solution = sm.evaluate_occupancy(mdp, mdp.actions, start, discount=discount)
            assert np.allclose(solution.values, np.array(expected, float), rtol=1e-12, atol=0)
            assert_within_bound(solution, expected)
            assert solution.error_bound < 1e-10


@pytest.mark.parametrize("tuning", [Tuning(), NO_INITIAL_ELIMINATION], ids=["elimination", "iteration"])
@given(st.integers(0, 2**32), st.booleans(), st.booleans(), st.sampled_from([None, None, 0, 0.3, 0.99, 1 - 2**-45]))
def test_error_bound_holds_in_exact_arithmetic(tuning, seed, extreme, is_stochastic, discount):
    rng = np.random.default_rng(seed)
    mdp = draw_tiny_model(rng, max_states=6, extreme=extreme)
    table = np.nan_to_num(mdp.to_table(10.0 ** -rng.uniform(0, 20 if extreme else 1, mdp.n_pairs)))
    table = table / table.sum(1, keepdims=True) if is_stochastic else np.eye(mdp.n_actions)[table.argmax(1)]
    start = rng.dirichlet(np.ones(mdp.n_states))
    with use_tuning(tuning):
        solution = sm.evaluate_occupancy(mdp, table, start, discount=discount, tol=1e-10 / (1 - (discount or 0)))
    assert_within_bound(solution, compute_exact_occupancy(compute_exact_chain(mdp, table), start, discount))


def build_reversible_grid(width, barrier_weight):
    """Return a walk on a grid with a weakly conducting column of edges, and its exact stationary distribution.

    The probabilities are dyadic, so that the stored chain is exactly reversible.
    """
    states, rng = np.arange(width**2).reshape(width, width), np.random.default_rng(0)
    sources = np.r_[states[:, :-1].ravel(), states[:-1].ravel()]
    targets = np.r_[states[:, 1:].ravel(), states[1:].ravel()]
    is_barrier = (sources % width == width // 3) & (targets == sources + 1)
    conductances = sp.csr_array((np.where(is_barrier, barrier_weight, 1 / 8), (sources, targets)), (width**2,) * 2)
    masses = 2.0 ** rng.integers(4, size=width**2)
    moves = sp.diags_array(1 / masses) @ (conductances + conductances.T)
    mdp = sm.MDP([moves + sp.diags_array(1 - moves.sum(axis=1))], np.zeros(width**2))
    # Dividing a row by its exact sum multiplies that state's stationary weight by the sum.
    matrix = sp.csr_array(mdp.transitions)
    rows = np.split(matrix.data, matrix.indptr[1:-1])
    weights = [Fraction(mass) * sum(map(Fraction, row)) for mass, row in zip(masses, rows, strict=True)]
    total = sum(weights)
    return mdp, [weight / total for weight in weights]


@pytest.mark.parametrize("tuning", [Tuning(), NO_INITIAL_ELIMINATION], ids=["elimination", "iteration"])
@pytest.mark.parametrize("barrier_weight", [2.0**-3, 2.0**-30, 2.0**-60, 2.0**-600])
def test_error_bound_holds_on_nearly_decomposable_grid(tuning, barrier_weight):
    mdp, expected = build_reversible_grid(40, barrier_weight)
    with use_tuning(tuning):
        solution = evaluate_chain(mdp)
    assert_within_bound(solution, expected)


def test_refinement_reaches_small_tolerance():
    mdp, expected = build_reversible_grid(40, 2.0**-30)
    solution = evaluate_chain(mdp, tol=1e-13)
    assert solution.error_bound <= 1e-13
    assert_within_bound(solution, expected)


def test_unattainable_tolerance_raises_with_valid_bound():
    mdp, expected = build_reversible_grid(10, 1 / 8)
    with pytest.raises(sm.ConvergenceError, match="tolerance 1e-18 unattainable") as error_info:
        evaluate_chain(mdp, tol=1e-18)
    assert error_info.value.solution.error_bound < 1e-13
    assert_within_bound(error_info.value.solution, expected)


@pytest.mark.parametrize("discount", [None, 0.999])
def test_time_limit_stops_elimination(discount):
    mdp = sm.MDP([build_grid_walk(150)], np.zeros(150**2))
    with pytest.raises(sm.ConvergenceError, match="time_limit"):
        evaluate_chain(mdp, discount=discount, time_limit=0)


@pytest.mark.parametrize("name", ["garnet", "queues", "maze", "car"])
@pytest.mark.slow
def test_occupancy_and_limit_solve_large_examples(name):
    mdp = sm.examples.generate(name, scale=0.015 if name == "garnet" else 0.1).build()
    policy = mdp.actions[mdp.csr.state_indptr[1:] - 1]
    matrix, start = sm.policy_matrices(mdp, policy)[0], np.full(mdp.n_states, 1 / mdp.n_states)
    expected = spsolve((sp.eye_array(mdp.n_states) - 0.999 * matrix.T).tocsc(), start)
    assert np.abs(sm.occupancy(mdp, policy, start, discount=0.999) - expected).sum() < 1e-7
    if name in ("garnet", "queues"):  # These are unichain, so the balance equations determine the limit.
        limit = sm.occupancy(mdp, policy, start)
        assert limit.sum() == pytest.approx(1)
        assert np.abs(limit @ matrix - limit).sum() < 1e-12


def test_limiting_distribution_handles_underflow_in_tail():
    n_states = 5000
    transitions = sp.diags_array([np.full(n_states - 1, 0.75), np.full(n_states - 1, 0.25)], offsets=[-1, 1]).tolil()
    transitions[0, 0], transitions[-1, -1] = 0.75, 0.25
    limit = evaluate_chain(sm.MDP([transitions], np.zeros(n_states))).values
    assert np.allclose(limit[:500], 2 / 3 * 3.0 ** -np.arange(500), rtol=1e-12, atol=0)


def build_bistable_queue(n_states, barrier):
    """Return a queue that drifts away from state `barrier` on both sides, and its log stationary weights."""
    up_probabilities = np.where(np.arange(n_states) < barrier, 0.25, 0.75)
    transitions = sp.diags_array([1 - up_probabilities[1:], up_probabilities[:-1]], offsets=[-1, 1]).tolil()
    transitions[0, 0] = transitions[-1, -1] = 0.75
    return sm.MDP([transitions], np.zeros(n_states)), np.r_[
        0, np.cumsum(np.log(up_probabilities[:-1] / (1 - up_probabilities[1:])))
    ]


@pytest.mark.parametrize(("n_states", "barrier"), [(1000, 501), (1000, 450), (5000, 4500), (5000, 500)])
def test_limiting_distribution_matches_bistable_queue(n_states, barrier):
    mdp, log_weights = build_bistable_queue(n_states, barrier)
    limit = evaluate_chain(mdp).values
    assert np.abs(limit - softmax(log_weights)).sum() < 1e-9


@pytest.mark.parametrize("barrier", [1000, 2500, 4000])
def test_limiting_distribution_rejects_hitting_time_overflow(barrier):
    with pytest.raises(sm.ConvergenceError, match="float64: an expected hitting time exceeds"):
        evaluate_chain(build_bistable_queue(5000, barrier)[0])


@pytest.mark.slow
def test_limiting_distribution_converges_on_nearly_decomposable_chain():
    """Elimination exceeds its budget here, and aggregation must conserve mass or coarse weights become negative."""
    mdp = sm.examples.regimes(0.5, seed=1)
    chain = mdp.csr.select_rows(mdp.csr.state_indptr[:-1])
    limit = sm.occupancy(mdp, mdp.actions[mdp.csr.state_indptr[:-1]], np.full(mdp.n_states, 1 / mdp.n_states))
    assert limit.sum() == pytest.approx(1)
    assert np.abs(limit @ chain.to_csr() - limit).sum() < 1e-12


def build_coupled_clusters(coupling):
    """Return two rapidly mixing clusters, with too much fill for the initial elimination. The first has mass 3/4."""
    n_states, rng = 600, np.random.default_rng(0)
    clusters = [
        sum(sp.eye_array(n_states, format="csr")[rng.permutation(n_states)] for _ in range(8)) / 8 for _ in range(2)
    ]
    coupling_block = coupling * sp.eye_array(n_states)
    transitions = sp.block_array(
        [[(1 - coupling) * clusters[0], coupling_block], [3 * coupling_block, (1 - 3 * coupling) * clusters[1]]]
    )
    return sm.MDP([transitions], np.zeros(2 * n_states))


@pytest.mark.parametrize("coupling", [1e-4, 1e-9, 1e-12, 1e-16, 1e-30])
@pytest.mark.slow
def test_occupancy_and_limit_are_accurate_for_weak_coupling(coupling):
    mdp = build_coupled_clusters(coupling)
    assert evaluate_chain(mdp).values[:600].sum() == pytest.approx(0.75, rel=1e-6)
    discount = 1 - max(coupling, 2.0**-53)
    occupancy = evaluate_chain(mdp, discount=discount).values
    assert occupancy.sum() * (1 - discount) == pytest.approx(1, rel=1e-6)


def test_limiting_distribution_rejects_weak_coupling_above_work_limit():
    with (
        use_tuning(Tuning(max_occupancy_elimination_work=0)),
        pytest.raises(sm.ConvergenceError, match="too nearly decomposable"),
    ):
        evaluate_chain(build_coupled_clusters(1e-16))


def test_iteration_certifies_weak_coupling_without_elimination():
    with use_tuning(Tuning(max_occupancy_elimination_work=0)):
        assert evaluate_chain(build_coupled_clusters(1e-11)).values[:600].sum() == pytest.approx(0.75, rel=1e-6)


@pytest.mark.parametrize("discount", [None, 0.9])
def test_error_bound_holds_when_mixed_probability_underflows(discount):
    """The averaged probability of moving from state 0 to state 1 is 1e-400."""
    mdp = sm.MDP([[[0.5, 0, 0.5], [0.5, 0.5, 0], [1, 0, 0]], [[1, 1e-200, 0], [1, 0, 0], [1, 0, 0]]], np.zeros(3))
    table, start = np.array([[1, 1e-200], [1, 0], [1, 0]]), [1.0, 0.0, 0.0]
    solution = sm.evaluate_occupancy(mdp, table, start, discount=discount)
    assert_within_bound(solution, compute_exact_occupancy(compute_exact_chain(mdp, table), start, discount))
