import pickle

import numpy as np
import pytest
from scipy import stats
from scipy.sparse.csgraph import connected_components

import sparsemdp as sm
from sparsemdp import examples
from sparsemdp.examples.primitives import compute_binomial_pmf, compute_poisson_pmf

SCALABLE = [name for name, example in examples.EXAMPLES.items() if example.scalable]


def list_edges(pairs):
    entries = pairs.transitions.tocoo()
    return pairs.states[entries.row], entries.col, entries.data


@pytest.mark.parametrize("name", SCALABLE)
@pytest.mark.parametrize("scale", [1e-9, 0.003])
def test_every_scale_gives_a_valid_model(name, scale):
    pairs, mdp = examples.generate(name, scale, seed=1), getattr(examples, name)(scale=scale, seed=1)
    assert np.abs(pairs.transitions.sum(axis=1) - 1).max() < 1e-12
    assert abs(mdp.transitions - pairs.transitions).max() < 1e-12
    assert np.array_equal(mdp.rewards, pairs.rewards)
    assert np.array_equal(mdp.actions, pairs.actions)
    assert pairs.grid is None or np.prod(pairs.grid) == mdp.n_states
    assert all(members.any() for name, members in mdp.sets.items() if name != "wall")


@pytest.mark.parametrize("name", SCALABLE)
def test_seed_determines_model(name):
    def generate_bytes(seed):
        pairs = examples.generate(name, 0.003, seed)
        return pairs.rewards.tobytes(), pairs.transitions.data.tobytes(), pairs.transitions.indices.tobytes()

    assert generate_bytes(1) == generate_bytes(1) != generate_bytes(2)


@pytest.mark.parametrize("name", SCALABLE)
@pytest.mark.slow
def test_scale_multiplies_the_transitions(name):
    small, large = (examples.generate(name, scale).transitions.nnz for scale in (0.1, 0.2))
    assert 1.7 < large / small < 2.5


@pytest.mark.parametrize("name", ["maze", "car", "pricing", "drone"])
def test_goals_are_absorbing_with_zero_reward(name):
    pairs = examples.generate(name, 0.003)
    goal, (sources, targets, _) = pairs.sets["goal"], list_edges(pairs)
    assert np.array_equal(targets[goal[sources]], sources[goal[sources]])
    assert not pairs.rewards[goal[pairs.states]].any()
    assert goal[targets[~goal[sources]]].any()


def test_courier_is_deterministic():
    pairs = examples.courier.pairs(0.003)
    assert pairs.transitions.nnz == len(pairs.rewards)


def test_reservoir_is_periodic():
    pairs = examples.reservoir.pairs(0.01)
    (n_weeks, n_levels), (sources, targets, _) = pairs.grid, list_edges(pairs)
    assert np.array_equal((sources // n_levels + 1) % n_weeks, targets // n_levels)


def test_fishery_is_dense():
    transitions = examples.fishery.pairs(0.003).transitions
    assert transitions.nnz == np.prod(transitions.shape)


def test_web_has_high_in_degree_and_out_degree_hubs():
    transitions = examples.web.pairs(0.03).transitions
    for degrees in np.diff(transitions.indptr), np.bincount(transitions.indices):
        assert degrees.max() > 50 * np.median(degrees)


def test_regimes_are_connected_only_by_rare_transitions():
    pairs = examples.regimes.pairs(0.03)
    sources, targets, probabilities = list_edges(pairs)
    assert probabilities[sources // 500 != targets // 500].max() < 0.01
    graph = type(pairs.transitions)((probabilities, (sources, targets)))
    assert connected_components(graph, connection="strong")[0] == 1


def test_server_is_birth_death_chain():
    sources, targets, _ = list_edges(examples.server.pairs(0.003))
    assert set(targets - sources) == {-1, 0, 1}


def test_shuffling_renumbers_values_and_sets():
    pairs = examples.maze.pairs(0.002)
    shuffled = pairs.shuffled(seed=5)
    before, after = (sm.solve(variant.build(), discount=0.9, tol=1e-9).values for variant in (pairs, shuffled))
    assert not np.allclose(before, after)
    assert np.allclose(np.sort(before), np.sort(after), atol=1e-8)
    assert after[shuffled.sets["goal"]] == pytest.approx([0], abs=1e-8)
    assert shuffled.grid is None


def test_distributions_match_scipy():
    assert np.allclose(compute_poisson_pmf(40, 14.5), stats.poisson.pmf(range(40), 14.5), rtol=1e-12, atol=0)
    assert np.allclose(
        compute_binomial_pmf(6, [0.2, 0.95]), stats.binom.pmf(range(7), 6, [[0.2], [0.95]]), rtol=1e-12, atol=0
    )


def test_example_is_pickled_by_reference():
    assert pickle.loads(pickle.dumps(examples.maze)) is examples.maze


@pytest.mark.parametrize(
    ("name", "scale", "message"),
    [
        ("labyrinth", 1, "no example 'labyrinth'. Expected one of: .*maze"),
        ("maze", 0, "scale must be a positive number"),
        ("maze", float("nan"), "scale must be a positive number"),
        ("forest", 1e9, "too large"),
        ("gambler", 2, "fixed size"),
    ],
)
def test_generate_rejects_invalid_arguments(name, scale, message):
    with pytest.raises(ValueError, match=message):
        examples.generate(name, scale)
