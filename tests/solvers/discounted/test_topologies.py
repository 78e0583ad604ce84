"""Mid-sized models against scipy's LU and linear programming."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog

import sparsemdp as sm
from tests.models import draw_pairs
from tests.solvers.discounted.topologies import TOPOLOGIES, draw_model
from tests.solvers.discounted.trials import METHODS, check_topology


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_auto_matches_reference_on_every_topology(topology, seed):
    check_topology(np.random.default_rng([seed, TOPOLOGIES.index(topology)]), topology)


@pytest.mark.parametrize("method", METHODS[1:])
@pytest.mark.parametrize("topology", ["hubs", "stages"])
@pytest.mark.slow
def test_named_method_matches_reference(topology, method):
    check_topology(
        np.random.default_rng([METHODS.index(method), TOPOLOGIES.index(topology)]), topology, method, n_states=1500
    )


def test_solve_matches_dual_linear_program():
    mdp = sm.MDP.from_pairs(*draw_pairs(np.random.default_rng(0), 300, 4, 5))
    state_incidence = sp.csr_array((np.ones(mdp.n_pairs), (mdp.states, np.arange(mdp.n_pairs))))
    dual_result = linprog(-mdp.rewards, A_eq=state_incidence - 0.99 * mdp.transitions.T, b_eq=np.ones(mdp.n_states))
    solution = sm.solve(mdp, discount=0.99)
    assert solution.values == pytest.approx(-dual_result.eqlin.marginals, abs=2e-6)
    assert solution.policy.tolist() == mdp.actions[dual_result.x > 0.5].tolist()


@pytest.mark.parametrize("topology", ["hubs", "grid", "stages"])
@pytest.mark.slow
def test_solve_is_bitwise_reproducible(topology):
    mdp = draw_model(np.random.default_rng(7), topology, n_states=40_000)
    first_solution, second_solution = (sm.solve(mdp, discount=0.99) for _ in range(2))
    for name in "values", "policy", "history":
        np.testing.assert_array_equal(getattr(first_solution, name), getattr(second_solution, name))
