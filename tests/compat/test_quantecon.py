import copy
import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from quantecon import markov

from sparsemdp.compat import ConvergenceWarning
from sparsemdp.compat.quantecon import DiscreteDP, DPSolveResult, backward_induction, sa_indices
from tests.compat.models import compute_optimum, compute_policy_values, make_delayed_reward_chain, make_random_arrays

pytestmark = pytest.mark.filterwarnings("error::sparsemdp.compat.ConvergenceWarning")

FORMS = ["product", "dense pairs", "sparse pairs", "shuffled pairs"]
ORIGINAL_HAS_LABELS = "state_values" in inspect.signature(markov.DiscreteDP).parameters


def make_arguments(form, seed=0, n_states=6, beta=0.9):
    Q, R = make_random_arrays(seed, n_states)
    R[::2, 1] = -np.inf
    if form == "product":
        return R, Q, beta
    states, actions = np.nonzero(-np.inf < R)
    if form == "shuffled pairs":
        order = np.random.default_rng(seed).permutation(len(states))
        states, actions = states[order], actions[order]
    rows = Q[states, actions]
    return R[states, actions], rows if form == "dense pairs" else sp.csr_matrix(rows), beta, states, 2 * actions


def make_drop_in_and_original(form, **options):
    return DiscreteDP(*make_arguments(form, **options)), markov.DiscreteDP(*make_arguments(form, **options))


def to_dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else matrix


@pytest.mark.parametrize("n_states", [6, 150])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("method", "tolerance"), [("pi", 1e-9), ("vi", 5e-7), ("mpi", 5e-7)])
@pytest.mark.slow
def test_solve_matches_quantecon(form, method, tolerance, n_states):
    drop_in, original = make_drop_in_and_original(form, n_states=n_states)
    result, expected = drop_in.solve(method, epsilon=1e-6), original.solve("pi")
    assert_allclose(result.v, expected.v, rtol=0, atol=tolerance)
    assert_array_equal(result.sigma, expected.sigma)
    assert type(result.mc) is markov.MarkovChain
    assert type(result.mc.P) is type(expected.mc.P)
    assert_allclose(to_dense(result.mc.P), to_dense(expected.mc.P))
    same_method_result = original.solve(method, epsilon=1e-6)
    assert set(result) == {*same_method_result, "state_values", "action_values"}
    for key in set(same_method_result) - {"v", "sigma", "mc", "num_iter"}:
        assert result[key] == same_method_result[key]
    assert (result.v.dtype, result.sigma.dtype, type(result.num_iter)) == (
        same_method_result.v.dtype,
        same_method_result.sigma.dtype,
        int,
    )


def test_linear_programming_requires_dense_model():
    Q, R = make_random_arrays(0)
    result = DiscreteDP(R, Q, 0.9).solve("lp")
    assert_allclose(result.v, compute_optimum(Q, R, 0.9)[0])
    assert (result.method, result.max_iter) == ("linear programming", 250 * 6)
    with pytest.raises(NotImplementedError):
        DiscreteDP(*make_arguments("sparse pairs")).solve("lp")


def test_signatures_match_quantecon():
    for name, method in inspect.getmembers(markov.DiscreteDP, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            actual, expected = (
                [(parameter.name, parameter.default) for parameter in inspect.signature(function).parameters.values()]
                for function in (getattr(DiscreteDP, name), method)
            )
            assert (actual if ORIGINAL_HAS_LABELS else actual[: len(expected)]) == expected, name


@pytest.mark.parametrize("form", FORMS)
def test_attributes_and_operators_match_quantecon(form):
    drop_in, original = make_drop_in_and_original(form)
    for name in filter(lambda name: not name.startswith("_") and not callable(vars(original)[name]), vars(original)):
        assert_array_equal(to_dense(getattr(drop_in, name)), to_dense(getattr(original, name)), name)
    v = np.arange(6.0)
    Tv, sigma = np.empty(6), np.empty(6, np.int32)
    assert drop_in.bellman_operator(v, Tv, sigma) is Tv
    assert_allclose(Tv, original.bellman_operator(v))
    assert_array_equal(sigma, original.compute_greedy(v))
    assert_array_equal(drop_in.compute_greedy(v), sigma)
    assert_array_equal(drop_in.s_wise_max(drop_in.R), original.s_wise_max(original.R))
    assert_allclose(drop_in.evaluate_policy(sigma), original.evaluate_policy(sigma))
    assert_allclose(drop_in.T_sigma(sigma)(v), original.T_sigma(sigma)(v))
    assert_array_equal(to_dense(drop_in.controlled_mc(sigma).P), to_dense(original.controlled_mc(sigma).P))
    counts = [ddp.operator_iteration(ddp.bellman_operator, v.copy(), 1000, 1e-3) for ddp in (drop_in, original)]
    assert counts[0] == counts[1]
    for actual, expected in zip(
        backward_induction(drop_in, 5, v), markov.backward_induction(original, 5, v), strict=True
    ):
        assert_allclose(actual, expected)
        assert actual.dtype == expected.dtype
    for method_name in "to_product_form", "to_sa_pair_form":
        actual, expected = getattr(drop_in, method_name)(), getattr(original, method_name)()
        assert_array_equal(actual.R, expected.R)
        assert_array_equal(to_dense(actual.Q), to_dense(expected.Q))


def test_sa_indices_matches_quantecon():
    assert_array_equal(sa_indices(3, 2), markov.sa_indices(3, 2))


def test_backup_may_overwrite_its_input():
    drop_in, original = make_drop_in_and_original("sparse pairs")
    v = np.arange(6.0)
    expected = original.bellman_operator(v)
    assert_allclose(drop_in.bellman_operator(v, Tv=v), expected)


@pytest.mark.parametrize("method", ["vi", "pi", "mpi", "lp"])
def test_default_max_iter_is_not_enforced(method):
    Q, R = make_delayed_reward_chain(300)
    result = pickle.loads(pickle.dumps(DiscreteDP(R, Q, 0.999))).solve(method)
    assert result.v[0] == pytest.approx(1000 * 0.999**299, abs=5e-4)
    assert result.sigma[:-1].all()


@pytest.mark.parametrize("n_states", [30, 150])
@pytest.mark.parametrize("method", ["vi", "pi"])
def test_explicit_max_iter_returns_quantecon_iterate_and_warns(method, n_states):
    Q, R = make_delayed_reward_chain(n_states)
    drop_in = DiscreteDP(R, Q, 0.99)
    drop_in.max_iter = 1
    with pytest.warns(ConvergenceWarning, match="max_iter=1") as caught:
        result = drop_in.solve(method, v_init=R.max(axis=1))
    expected = markov.DiscreteDP(R, Q, 0.99).solve(method, max_iter=1)
    assert caught[0].filename == __file__
    assert result.num_iter == 1
    assert_allclose(result.v, expected.v, atol=1e-9)


def test_solve_converges_within_quantecon_iteration_count():
    drop_in, original = make_drop_in_and_original("sparse pairs", n_states=150, beta=0.99)
    expected = original.solve()
    assert_allclose(drop_in.solve(max_iter=expected.num_iter + 1).v, expected.v)


def test_changes_to_the_arrays_take_effect():
    (Q, R), (other_Q, other_R) = make_random_arrays(0), make_random_arrays(1)
    ddp = DiscreteDP(R, Q, 0.9)
    before = ddp.solve()
    policy_transitions = Q[np.arange(6), before.sigma]
    R[:], Q[:] = other_R, other_Q
    assert_allclose(ddp.solve().v, compute_optimum(other_Q, other_R, 0.9)[0])
    assert_allclose(before.mc.P, policy_transitions)
    (ddp.Q, ddp.R), ddp.beta = make_random_arrays(2), 0.5
    assert_allclose(ddp.solve().v, compute_optimum(*make_random_arrays(2), 0.5)[0])
    assert_allclose(ddp.bellman_operator(np.arange(6)), (ddp.R + 0.5 * ddp.Q @ np.arange(6)).max(axis=1))
    ddp.Q, ddp.R = make_random_arrays(0, 7)
    with pytest.raises(ValueError, match="new DiscreteDP"):
        ddp.solve()


@pytest.mark.parametrize("method", ["vi", "pi", "mpi"])
def test_penalised_actions_may_have_empty_rows(method):
    Q, R = make_random_arrays(0)
    Q[:, 1], R[:, 1] = 0, -1e12
    result = DiscreteDP(R, Q, 0.9).solve(method, v_init=np.ones(6), epsilon=1e-8)
    assert_allclose(result.v, markov.DiscreteDP(R, Q, 0.9).solve().v, atol=1e-8)
    assert result.mc.n == len(result.sigma) == 6


@pytest.mark.parametrize("method", ["vi", "pi", "mpi"])
@pytest.mark.parametrize("penalty", [1e12, 1e100])
def test_large_penalty_preserves_accuracy_of_other_values(method, penalty):
    Q, R = make_random_arrays(0, 120)
    expected, policy = compute_optimum(Q, R, 0.9)
    Q, R = np.pad(Q, [(0, 1), (0, 0), (0, 1)]), np.pad(R, [(0, 1), (0, 0)], constant_values=-penalty)
    Q[-1, :, -1] = 1
    result = DiscreteDP(R, Q, 0.9).solve(method, epsilon=2e-7)
    assert_allclose(result.v, [*expected, -10 * penalty], rtol=1e-14, atol=1e-7)
    assert_array_equal(result.sigma[:-1], policy)


def test_epsilon_zero_runs_to_max_iter():
    drop_in, original = make_drop_in_and_original("product")
    with pytest.warns(ConvergenceWarning):
        result = drop_in.solve("vi", epsilon=0, max_iter=5)
    assert_allclose(result.v, original.solve("vi", epsilon=0, max_iter=5).v)


def test_substochastic_rows_terminate_and_solve_rejects_their_chain():
    Q, R = make_random_arrays(0)
    drop_in, original = DiscreteDP(R, Q / 2, 0.9), markov.DiscreteDP(R, Q / 2, 0.9)
    assert_allclose(
        backward_induction(drop_in, 4, np.ones(6))[0], markov.backward_induction(original, 4, np.ones(6))[0]
    )
    assert_allclose(drop_in.evaluate_policy([0] * 6), compute_policy_values(Q / 2, R, [0] * 6, 0.9))
    with pytest.raises(ValueError, match=r"action \d sum to 0.5"):
        drop_in.solve()


def test_chain_keeps_small_termination_probability():
    Q, R = make_random_arrays(0)
    actual, expected = (module(R, Q * (1 - 5e-6), 0.99).solve() for module in (DiscreteDP, markov.DiscreteDP))
    assert_allclose(actual.v, expected.v, rtol=1e-9)
    assert_allclose(actual.mc.P, expected.mc.P, rtol=1e-12)


def test_rows_are_rescaled_within_quantecon_tolerance():
    Q, R = make_random_arrays(0)
    assert_allclose(DiscreteDP(R, Q * (1 + 5e-6), 0.9).solve().v, compute_optimum(Q, R, 0.9)[0])
    with pytest.raises(ValueError, match=r"state 0, action 0 sum to 1.1"):
        DiscreteDP(R, Q * 1.1, 0.9).solve()


def test_backup_ignores_unavailable_rows_and_unreachable_infinite_values():
    Q = np.array([[[1, 0], [0, 1]], [[np.nan, np.inf], [0, 1]]])
    ddp = DiscreteDP([[1, 5], [-np.inf, 0]], Q, 0.5)
    assert_array_equal(ddp.bellman_operator([2, 2]), [6, 1])
    assert_array_equal(ddp.bellman_operator([0, -np.inf]), [1, -np.inf])
    assert_array_equal(backward_induction(ddp, 2, [0, -np.inf])[0][0], [1.5, -np.inf])
    assert_allclose(ddp.solve().v, [5, 0], atol=1e-12)


@pytest.mark.parametrize("form", FORMS)
def test_evaluate_policy_rejects_unavailable_action(form):
    with pytest.raises(ValueError, match="state 0, action"):
        DiscreteDP(*make_arguments(form)).evaluate_policy([1 if form == "product" else 2] * 6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1]], [[[1]]], 1.5), "beta"),
        (([1], [[[1]]], 0.5), "shapes"),
        (([1], [1], 0.5), "dimensional"),
        (([1], [[1]], 0.5), "s_indices must be supplied"),
        (([1], [[1]], 0.5, [0], [0, 1]), "a_indices has 2 entries"),
        (([1], [[1]], 0.5, [1], [0]), r"s_indices\[0\] is 1"),
        (([1], [[1]], 0.5, [0], [-1]), r"a_indices\[0\] is -1"),
        (([1, 2], [[1], [1]], 0.5, [0, 0], [3, 3]), "duplicate .* state 0, action 3"),
        (([1], [[1, 0]], 0.5, [0], [0]), "state 1 has no action"),
        (([[-np.inf]], [[[1]]], 0.5), "state 0 has no action with a finite reward"),
        (([[1, np.nan]], [[[1], [1]]], 0.5), "state 0 has a reward of nan"),
        (([1, np.nan], [[1], [1]], 0.5, [0, 0], [0, 1]), "state 0 has a reward of nan"),
    ],
)
def test_constructor_rejects_invalid_model(arguments, message):
    with pytest.raises(ValueError, match=message):
        DiscreteDP(*arguments)


def test_beta_zero_is_myopic_and_beta_one_is_finite_horizon_only():
    Q, R = make_random_arrays(0)
    assert_array_equal(DiscreteDP(R, Q, 0).solve().v, R.max(axis=1))
    with pytest.warns(UserWarning, match="beta=1"):
        ddp = DiscreteDP(R, Q, 1)
    assert_array_equal(backward_induction(ddp, 1)[0][0], R.max(axis=1))
    with pytest.raises(NotImplementedError):
        ddp.solve()


def test_labels_propagate_to_result_and_converted_form():
    R, Q, beta = make_arguments("product")
    ddp = DiscreteDP(R, Q, beta, state_values=np.arange(6) / 2, action_values=list("abc")).to_sa_pair_form()
    result = ddp.solve()
    assert_array_equal(result.mc.state_values, np.arange(6) / 2)
    assert result.sigma_values.tolist() == ["abc"[action] for action in result.sigma]
    ddp.action_values = list("abcd")
    assert ddp.to_product_form().R.shape == (6, 4)
    for name, labels in ("state_values", [1]), ("action_values", [1]), ("action_values", np.array([1, "a", None])):
        with pytest.raises(ValueError, match=name):
            setattr(ddp, name, labels)


def test_result_is_dict_with_attribute_access():
    result = DiscreteDP(*make_arguments("product")).solve()
    for result_copy in pickle.loads(pickle.dumps(result)), copy.deepcopy(result):
        assert type(result_copy) is DPSolveResult
        assert_array_equal(result_copy.mc.P, dict(result)["mc"].P)
    assert result.mc is result["mc"] is result.get("mc")
    result.note = 1
    assert "note: 1" in repr(result)
    del result.note
    assert not hasattr(result, "note")


@pytest.mark.slow
def test_only_markov_chain_requires_quantecon():
    script = """
import sys
sys.modules["quantecon"] = sys.modules["numba"] = None
from sparsemdp.compat.quantecon import DiscreteDP
result = DiscreteDP([[1.0]], [[[1.0]]], 0.5).solve()
print(result, dict(result))
result.mc
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "v: array([2.])" in process.stdout
    assert "needs quantecon" in process.stderr
