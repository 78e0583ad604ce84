"""The stress suites. A trial draws one model and checks one criterion and method against a reference."""

import math
from functools import partial
from unittest.mock import patch

import sparsemdp as sm
from tests import exact_undiscounted
from tests.exact import build_policy_chain
from tests.model.construction.damage import try_constructor
from tests.models import draw_tiny_model
from tests.solvers import test_average as average
from tests.solvers import test_horizon as horizon
from tests.solvers.discounted import trials as discounted
from tests.solvers.discounted.topologies import TOPOLOGIES
from tests.solvers.test_penalties import check_local_accuracy
from tests.solvers.total import test_enumeration as undiscounted
from tests.stress.undiscounted import TRIALS as UNDISCOUNTED_TRIALS
from tests.variants import draw_variant


def _draw_undiscounted_case(rng):
    return next(undiscounted.generate_tiny_models(rng.integers(2**62), rng.random() < 0.6, 1))


def _run_test_on_new_model(rng, test):
    """Run a test that iterates over seeded models on one newly drawn model instead."""
    with patch.object(undiscounted, "generate_tiny_models", return_value=[_draw_undiscounted_case(rng)]):
        test(None)


def _check_total_reward(rng, method):
    """Check the bound of a named method at discount 1, whether or not it converges."""
    mdp, sign = _draw_undiscounted_case(rng)[0], int(rng.choice([1, -1]))
    expected = exact_undiscounted.compute_optimal_total_rewards(mdp, sign)
    try:
        solution = sm.solve(mdp, discount=1, minimize=sign < 0, method=method, max_iterations=rng.choice([1, 3, 30]))
    except sm.ConvergenceError as error:
        solution = error.solution
    except sm.ModelError:
        assert expected is None or undiscounted.has_gain_near_zero(mdp)
        return
    if solution.error_bound == math.inf:  # Stopped before any bound was certified.
        return
    undiscounted.assert_within_bounds(sign * solution.values, expected, solution.error_bound)
    attained_values = exact_undiscounted.compute_total_rewards(*build_policy_chain(mdp, solution.policy))
    undiscounted.assert_within_bounds(solution.values, attained_values, solution.error_bound)


def _check_horizon(rng):
    mdp, steps = draw_variant(draw_tiny_model(rng, extreme=rng.random() < 0.6), rng), int(rng.integers(7))
    terminal = rng.normal(size=mdp.n_states) * rng.choice([0, 1e-12, 1, 1e12])
    options = {
        "discount": rng.choice([*discounted.DISCOUNTS, 1]),
        "terminal": terminal,
        "minimize": rng.random() < 0.5,
    }
    solution = sm.solve_horizon(mdp, steps, **options)
    for policy in None, solution.policy:
        horizon.assert_bounds_enclose(solution, horizon.compute_exact_values(mdp, steps, policy=policy, **options))


def _check_bounded_reachability(rng):
    mdp, steps, minimize = draw_tiny_model(rng, max_states=5, extreme=True), int(rng.integers(6)), rng.random() < 0.5
    goal = rng.random(mdp.n_states) < 0.3
    goal[0] = True
    avoid = ~goal & (rng.random(mdp.n_states) < 0.2)
    solution = sm.solve_reachability(mdp, goal, avoid=avoid, steps=steps, minimize=minimize)
    for policy in None, solution.policy:
        expected = horizon.compute_exact_values(
            mdp, steps, 1.0 * goal, minimize=minimize, policy=policy, absorbing_mask=goal | avoid
        )
        horizon.assert_bounds_enclose(solution, expected)


def _check_average(rng):
    extreme = rng.random() < 0.6
    mdp = draw_tiny_model(rng, extreme=extreme) if rng.random() < 0.5 else average.random_multichain(rng, extreme)
    average.check_tiny(draw_variant(mdp, rng), rng.random() < 0.5, extreme)


TINY_TRIALS = {
    **{f"discounted solve {name}": partial(discounted.check_solve, method=name) for name in discounted.METHODS},
    **{
        f"discounted evaluate {name}": partial(discounted.check_evaluate, method=name)
        for name in discounted.EVALUATION_METHODS
    },
    "discounted penalty": check_local_accuracy,
    "total solve auto": partial(_run_test_on_new_model, test=undiscounted.test_solve_matches_enumeration),
    **{f"total solve {name}": partial(_check_total_reward, method=name) for name in discounted.METHODS[1:]},
    "total evaluate": partial(_run_test_on_new_model, test=undiscounted.test_evaluate_matches_exact_policy_values),
    "goal reachability": partial(_run_test_on_new_model, test=undiscounted.test_solve_reachability_matches_enumeration),
    "goal reward": partial(_run_test_on_new_model, test=undiscounted.test_solve_to_goal_matches_enumeration),
    "horizon": _check_horizon,
    "horizon reachability": _check_bounded_reachability,
    "average": _check_average,
}
SUITES = {
    "tiny": TINY_TRIALS,
    "shaped": {topology: partial(discounted.check_topology, topology=topology) for topology in TOPOLOGIES},
    "undiscounted": {
        f"{name} {topology}": partial(trial, topology=topology)
        for name, trial in UNDISCOUNTED_TRIALS.items()
        for topology in TOPOLOGIES
    },
    "damaged": {"constructors": try_constructor},
}
