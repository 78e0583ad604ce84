import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import sparsemdp as sm
from sparsemdp import examples
from tests.models import build_model, build_two_state_model, draw_tiny_model

# State 0 is absorbed in the periodic class {1, 2} with probability ¼, and else in state 3.
MULTICHAIN = build_model([(0, {0: 0.2, 1: 0.2, 3: 0.6})], [(0, {2: 1})], [(0, {1: 1})], [(0, {3: 1})])


@given(st.integers(0, 2**32), st.booleans())
@pytest.mark.slow
def test_occupancy_matches_dense_reference(seed, is_stochastic):
    rng = np.random.default_rng(seed)
    mdp = draw_tiny_model(rng, max_states=6)
    table = np.nan_to_num(mdp.to_table(rng.random(mdp.n_pairs) + 0.1))
    weights = table / table.sum(1, keepdims=True) if is_stochastic else np.eye(mdp.n_actions)[table.argmax(1)]
    policy, start = weights if is_stochastic else table.argmax(1), rng.dirichlet(np.ones(mdp.n_states))
    chain, identity = np.zeros((mdp.n_states,) * 2), np.eye(mdp.n_states)
    np.add.at(chain, mdp.states, weights[mdp.states, mdp.actions, None] * mdp.transitions.toarray())
    visits = np.linalg.solve(identity - 0.95 * chain.T, start)
    assert sm.occupancy(mdp, policy, start, discount=0.95) == pytest.approx(visits, abs=1e-9)
    lazy_chain = (identity + chain) / 2  # It is aperiodic, with the same Cesàro limit.
    for _ in range(50):
        lazy_chain = lazy_chain @ lazy_chain
        lazy_chain /= lazy_chain.sum(1, keepdims=True)
    assert sm.occupancy(mdp, policy, start) == pytest.approx(start @ lazy_chain, abs=1e-9)


def test_occupancy_handles_periodic_multichain_model():
    assert sm.occupancy(MULTICHAIN, [0] * 4, 0) == pytest.approx([0, 1 / 8, 1 / 8, 3 / 4])
    assert sm.occupancy(MULTICHAIN, [0] * 4, {2: 1}).tolist() == [0, 0.5, 0.5, 0]


def test_start_is_required_only_for_multichain_model():
    assert sm.occupancy(build_two_state_model(), sm.solve(build_two_state_model(), discount=0.99)) == pytest.approx(
        [0.2, 0.8]
    )
    with pytest.raises(ValueError, match=r"start is required.* state [13] and state [13] are in different"):
        sm.occupancy(MULTICHAIN, [0] * 4)


def test_occupancy_is_accurate_on_long_cycle():
    n = 100_000
    ring = sm.MDP([sp.csr_array((np.ones(n), (np.arange(n) + 1) % n, np.arange(n + 1)))], np.zeros(n))
    assert np.abs(n * sm.occupancy(ring, np.zeros(n, int)) - 1).max() < 1e-7
    assert np.abs(sm.occupancy(ring, np.zeros(n, int), 0, discount=0.999) - 0.999 ** np.arange(n)).max() < 1e-7


@pytest.mark.parametrize("name", ["garnet", "maze", "queues"])
def test_discounted_occupancy_times_rewards_equals_value(name):
    solution = sm.solve(examples.find(name)(scale=0.05), discount=0.99)
    visits = sm.occupancy(solution.mdp, solution, 7, discount=0.99)
    assert visits.min() >= 0
    assert visits @ sm.policy_matrices(solution.mdp, solution.policy)[1] == pytest.approx(solution.values[7], abs=1e-5)


def test_occupancy_rejects_invalid_arguments():
    with pytest.raises(ValueError, match="Omit discount"):
        sm.occupancy(build_two_state_model(), [0, 0], 0, discount=1)
    with pytest.raises(ValueError, match="does not change with time"):
        sm.occupancy(build_two_state_model(), sm.solve_horizon(build_two_state_model(), 2))
    with pytest.raises(ValueError, match="start is required"):
        sm.occupancy(build_two_state_model(), [0, 0], discount=0.5)


@pytest.mark.parametrize("coupling", [1e-6, 1e-16])
def test_occupancy_is_accurate_on_nearly_decomposable_chain(coupling):
    n, rng = 600, np.random.default_rng(0)
    blocks = [sum(sp.eye_array(n, format="csr")[rng.permutation(n)] for _ in range(5)) / 5 for _ in range(2)]
    coupling_block = coupling * sp.eye_array(n)
    matrix = sp.block_array(
        [[(1 - coupling) * blocks[0], coupling_block], [3 * coupling_block, (1 - 3 * coupling) * blocks[1]]]
    )
    distribution = sm.occupancy(sm.MDP([matrix], np.zeros(2 * n)), np.zeros(2 * n, int))
    assert distribution[:n].sum() == pytest.approx(0.75, abs=1e-6)
