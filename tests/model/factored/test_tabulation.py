"""Factored models equal their enumeration, and their factors are minimal."""

import functools
import pickle
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from scipy import stats

import sparsemdp as sm
from sparsemdp.model.factored import chunks
from sparsemdp.runtime.tuning import Tuning, use_tuning
from tests.factored_models import assert_matches_enumeration, generate_arguments, generate_model


def build_model(**overrides):
    defaults = {"states": {"x": range(4)}, "actions": {"u": range(2)}, "transitions": {"x": lambda x: x}}
    return sm.FactoredMDP(**defaults | {"rewards": lambda x: x} | overrides)


def check_arguments(**arguments):
    assert_matches_enumeration(mdp := sm.FactoredMDP(**arguments), arguments)
    return mdp


def list_scopes(mdp):
    return [(factor.parents, factor.outputs) for factor in mdp.factored_data.factors]


@pytest.mark.parametrize("seed", range(150))
def test_random_model_matches_enumeration(seed, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SIZE", [2, 7, 2**17][seed % 3])
    arguments = generate_arguments(seed)
    mdp = check_arguments(**arguments)
    assert_matches_enumeration(pickle.loads(pickle.dumps(mdp)), arguments)
    for factor in mdp.factored_data.factors:
        matrix = factor.matrix
        assert sp.csr_array((matrix.data, matrix.indices, matrix.indptr), matrix.shape).has_canonical_format
        np.testing.assert_allclose(matrix.sum(axis=1), 1, rtol=1e-14)


@pytest.mark.parametrize("seed", range(150, 190))
def test_with_rewards_matches_enumeration_and_shares_factors(seed):
    arguments = generate_arguments(seed)
    original = sm.FactoredMDP(**arguments | {"rewards": []})
    mdp = original.with_rewards(arguments["rewards"])
    assert_matches_enumeration(mdp, arguments)
    assert mdp.factored_data.factors is original.factored_data.factors
    assert not original.to_sparse().rewards.any()


@pytest.mark.parametrize("is_read_by_transition", [False, True])
def test_reward_sees_the_correlation_of_a_shock_and_its_descendants(is_read_by_transition):
    mdp = build_model(
        shocks={"coin": ([0, 1], [0.5, 0.5])},
        intermediates={"second": (range(2), lambda first: first), "first": (range(2), lambda coin: coin)},
        transitions={"x": (lambda x, second: x * second) if is_read_by_transition else lambda x: x},
        rewards=lambda coin, second: coin * second,
    )
    assert mdp.to_sparse().rewards.tolist() == [0.5] * 8


def test_groups_that_depend_on_each_other_are_merged():
    mdp = check_arguments(
        states={"x": range(4)},
        actions={"u": range(2)},
        shocks={"d": ([0, 1], [0.3, 0.7]), "e": ([0, 1], [0.6, 0.4])},
        intermediates={"a": (range(2), lambda d, u: d * u), "b": (range(3), lambda a, e: a + e)},
        transitions={"x": lambda b, d: b + d},
        rewards=[lambda a, b: a * b],
    )
    assert list_scopes(mdp) == [(("u",), ("x'",))]


def test_interpolated_intermediate_is_one_draw_for_all_readers():
    check_arguments(
        states={"x": [0.0, 1.0], "y": [0.0, 1.0]},
        actions={"u": [0.25, 0.5]},
        intermediates={"m": ([0.0, 1.0], lambda u: u)},
        transitions={"x": lambda m: m, "y": lambda m: m},
        rewards=[lambda m: m * m],
    )


def test_copies_and_ignored_parameters_leave_minimal_factors():
    mdp = build_model(
        states={"x": range(4), "y": range(2), "z": [0.5, 1.5]},
        shocks={"d": ([0, 1], [0.5, 0.5])},
        transitions={"x": lambda x, y, u, d: x * d, "y": lambda x, y, u, d: u, "z": lambda z: z},
        rewards=lambda x, y, u, d: u * d,
    )
    assert list_scopes(mdp) == [(("x",), ("x'",))]
    assert mdp.factored_data.copies == {"y'": "u", "z'": "z"}
    assert mdp.factored_data.rewards[0].variables == ("u",)


def test_deterministic_factors_with_nested_parents_are_merged():
    mdp = build_model(
        states={"x": range(4), "y": range(4)}, transitions={"x": lambda x: 3 - x, "y": lambda x, y: (x + y) % 4}
    )
    assert list_scopes(mdp) == [(("x", "y"), ("x'", "y'"))]


def test_strings_booleans_and_constants():
    check_arguments(
        states={"machine": ["up", "down"], "alarm": [False, True], "clock": range(10, 0, -5)},
        actions={"repair": ["no", "yes"], "speed": [1, 200]},
        shocks={"event": (["none", "failure"], [0.9, 0.1])},
        transitions={
            "machine": lambda machine, repair, event: np.where(
                repair == "yes", "up", np.where(event == "failure", "down", machine)
            ),
            "alarm": lambda machine: machine == "down",
            "clock": lambda: 5,
        },
        rewards=[lambda: 2.5, lambda alarm: alarm, lambda speed: -speed],
    )


def test_narrow_grid_dtypes_do_not_wrap_around():
    mdp = build_model(states={"x": np.array([0, 200], np.uint8)}, rewards=lambda x: 2 * x - 1)
    assert mdp.to_sparse().rewards.tolist() == [-1, -1, 399, 399]


def compute_scaled(x, u, scale=1):
    return scale * x + u


class Scaler:
    def __call__(self, x, /, *, u):
        return 3 * x + u


@pytest.mark.parametrize(
    "function",
    [
        lambda x, u, scale=3: scale * x + u,
        lambda x, u=0, **_options: 3 * x + u,
        functools.partial(compute_scaled, scale=3),
        functools.partial(lambda scale, u, x: scale * x + u, 3),
        Scaler(),
        np.vectorize(lambda x, u: max(3 * x, 0) + u),
        sm.declare_inputs(["u", "x"], lambda *inputs: inputs[0] + 3 * inputs[1]),
        [functools.partial(compute_scaled, u=0, scale=3), lambda u: u],
    ],
)
def test_callable_forms_declare_their_inputs(function):
    assert build_model(rewards=function).to_sparse().rewards.tolist() == [0, 1, 3, 4, 6, 7, 9, 10]


def test_vectorize_does_not_truncate_after_an_integer_result():
    mdp = build_model(rewards=np.vectorize(lambda x: max(x - 0.5, 0)))
    assert mdp.to_sparse().rewards[::2].tolist() == [0, 0.5, 1.5, 2.5]


def test_function_may_modify_its_arguments():
    def double(x):
        x *= 2
        return x

    assert build_model(rewards=[double, lambda x: -x]).to_sparse().rewards.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


def test_rounding_error_does_not_split_a_value_on_a_float_grid():
    mdp = build_model(
        states={"x": np.linspace(0, 0.7, 8)},
        transitions={"x": lambda x, u: x + 0.1 * u},
        available=lambda x, u: (x < 0.65) | (u == 0),
    )
    assert mdp.to_sparse().n_transitions == mdp.n_pairs == 15
    assert mdp.state_number(0.3) == 3


@pytest.mark.parametrize("convert", [np.array, list, sp.csr_array, sp.coo_matrix])
def test_exogenous_chain_is_copied_from_any_format(convert):
    chain = convert([[0.25, 0.75], [1.0, 0.0]])
    mdp = build_model(states={"x": range(2)}, actions={"u": [0]}, transitions={"x": chain})
    assert mdp.to_sparse().transitions.toarray().tolist() == [[0.25, 0.75], [1, 0]]
    assert isinstance(chain, list) or (chain.data if sp.issparse(chain) else chain).flags.writeable


@pytest.mark.parametrize(
    ("distribution", "mean", "variance"),
    [
        (stats.poisson(5), 5, 5),
        (stats.poisson(3000), 3000, 3000),
        (stats.poisson(2, loc=-1), 1, 2),
        (stats.geom(0.01), 100, 9900),
        (stats.binom(10, 0.5), 5, 2.5),
        (stats.Binomial(n=10, p=0.5), 5, 2.5),
        (stats.skellam(3, 1), 2, 4),
        (stats.randint(2, 4), 2.5, 0.25),
        (stats.poisson(0), 0, 0),
        (stats.rv_discrete(values=([0.5, 4.5], [0.5, 0.5])), 2.5, 4),
        (stats.rv_discrete(values=([0, 4], [0.5, 0.5]))(loc=1), 3, 4),
    ],
)
def test_scipy_distribution_keeps_its_moments(distribution, mean, variance):
    mdp = build_model(shocks={"d": distribution}, rewards=lambda u, d: np.where(u, (d - mean) ** 2, d))
    np.testing.assert_allclose(mdp.to_sparse().rewards[:2], [mean, variance], rtol=1e-10)


def test_infinite_tail_is_lumped_below_1e_minus_16():
    last = build_model(shocks={"d": stats.poisson(5)}).network.domains["d"][-1]
    assert stats.poisson.sf(last, 5) < 1e-16 <= stats.poisson.sf(last - 1, 5)


def test_results_are_not_read_where_a_pair_is_unavailable():
    mdp = check_arguments(
        states={"x": range(4), "y": range(3)},
        actions={"u": range(4)},
        shocks={"d": (range(4), lambda d, left: stats.binom.pmf(d, left - 1, 0.5))},
        intermediates={"left": (range(5), lambda x, u: x - u + 1)},
        transitions={"x": lambda left, d: left - 1 - d, "y": lambda u: u},
        rewards=[lambda left: np.log(left), lambda u: 1 / np.subtract(3, u)],
        available=[lambda x, u: u <= x, lambda y, u: u <= y],
    )
    assert all(np.isfinite(table.values).all() for table in mdp.factored_data.rewards)


def test_rewards_of_unavailable_pairs_are_zeroed():
    mdp = build_model(rewards=lambda x, u: np.where(u > x, 1e300, 1), available=lambda x, u: u <= x)
    assert mdp.factored_data.rewards[0].values.max() == 1


@pytest.mark.parametrize("rewards", [lambda d: d, lambda m: m])
def test_fair_bet_has_zero_reward(rewards):
    outcomes = [-1, 9]
    mdp = build_model(
        shocks={"d": (outcomes, [0.9, 1 - 0.9])},
        intermediates={"m": (outcomes, lambda d: d)},
        transitions={"x": lambda x, m: x * (m > 0)},
        rewards=rewards,
    )
    assert not mdp.to_sparse().rewards.any()


def test_cancellation_loses_no_digits():
    outcomes, probabilities = [1e12, 0.3, -1e12], [0.25, 0.5, 0.25]
    expected = float(sum(Fraction(value) * Fraction(p) for value, p in zip(outcomes, probabilities, strict=True)))
    assert build_model(shocks={"d": (outcomes, probabilities)}, rewards=lambda d: d).to_sparse().rewards[0] == expected


@pytest.mark.parametrize("seed", range(200, 230))
def test_expansion_with_row_deduplication_matches_enumeration(seed):
    arguments = generate_arguments(seed, 4)
    with use_tuning(Tuning(min_deduplication_work=0, min_sampled_duplicate_rows=0, max_distinct_entry_fraction=100)):
        check_arguments(**arguments)


def test_factor_grows_when_the_sample_underestimates_its_size():
    size = 2**17  # The sample is then a single row, and the first rows have every outcome.
    mdp = build_model(
        states={"x": range(size)},
        shocks={"d": stats.randint(0, size)},
        actions={"u": range(10)},
        transitions={"x": lambda u, d: d * (u < 5)},
    )
    assert np.diff(mdp.factored_data.factors[0].matrix.indptr).tolist() == [size] * 5 + [1] * 5


def test_to_sparse_stores_repeated_rows_once():
    mdp = build_model(
        states={"x": range(200)},
        actions={"u": range(200)},
        shocks={"d": stats.randint(0, 20)},
        transitions={"x": lambda x, u, d: np.maximum(x + u - d, 0)},
        available=lambda x, u: x + u < 200,
    )
    assert mdp.to_sparse().csr.n_rows == 200


@pytest.mark.parametrize("seed", range(10))
def test_labels_agree_with_the_sparse_form(seed):
    mdp = generate_model(seed)
    sparse = mdp.to_sparse()
    for labels, find_index, columns in [
        (sparse.state_labels.tolist(), mdp.state_number, mdp.decode_states()),
        (sparse.action_labels.tolist(), mdp.action_number, mdp.decode_actions()),
    ]:
        assert list(map(find_index, labels)) == list(range(len(labels)))
        rows = list(zip(*columns.values(), strict=True))
        assert rows == [label if len(columns) > 1 else (label,) for label in labels]


def test_attributes_and_state_selection():
    mdp = build_model(states={"x": range(3), "y": ["a", "b"]}, transitions={"x": lambda x: x, "y": lambda y: y})
    assert (mdp.state_shape, mdp.action_shape, mdp.n_states, mdp.n_actions, mdp.n_pairs) == ((3, 2), (2,), 6, 2, 12)
    assert mdp.state_grids["y"].tolist() == ["a", "b"]
    assert mdp.decode_states([[5, 0]])["x"].tolist() == [[2, 0]]
    assert mdp.select_states(lambda y: y == "b").tolist() == [False, True] * 3
    assert mdp.select_states(lambda x, y: (x == 1) & (y == "a")).nonzero()[0].tolist() == [2]
    assert mdp.select_states(lambda: True).all()


def test_model_is_immutable_and_independent_of_its_inputs():
    grid, probabilities = np.arange(4), np.array([0.5, 0.5])
    mdp = build_model(states={"x": grid}, shocks={"d": ([0, 2], probabilities)})
    grid[0], probabilities[0] = 7, 0
    assert mdp.with_rewards(lambda x, d: x + d).to_sparse().rewards[0] == 1
    with pytest.raises(AttributeError, match="immutable"):
        mdp.n_pairs = 1
    for array in mdp.state_grids["x"], mdp.factored_data.rewards[0].values:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
