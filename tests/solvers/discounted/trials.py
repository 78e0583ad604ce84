"""Each trial draws one random discounted problem and compares the solution with an independent reference."""

import numpy as np

import sparsemdp as sm
from tests import exact
from tests.models import draw_policy, draw_tiny_model
from tests.solvers.discounted import topologies
from tests.variants import draw_variant

METHODS = ["auto", "value_iteration", "gauss_seidel", "policy_iteration", "modified_policy_iteration", "linear_program"]
EVALUATION_METHODS = ["auto", "direct", "iterative"]
DISCOUNTS = [0, 1e-9, 0.1, 0.5, 0.9, 0.99, 0.999, 1 - 1e-6, 1 - 1e-9]
# The work of these methods grows as 1/(1 − γ).
LINEARLY_CONVERGENT_METHODS = ("value_iteration", "gauss_seidel", "modified_policy_iteration")


def check_solve(rng, method):
    """Check the values and the policy of `solve` against its error bound."""
    mdp, discount, minimize = _draw_tiny_variant(rng), rng.choice(DISCOUNTS), rng.random() < 0.5
    expected = exact.compute_optimal_values(mdp, discount, minimize)
    options = _draw_limits(rng, expected, needs_iteration_limit=method in LINEARLY_CONVERGENT_METHODS)
    if rng.random() < 0.2:
        relative_noise = rng.normal(size=mdp.n_states) * 10.0 ** rng.integers(-16, 4)
        options["initial"] = np.array(expected, float) * (1 + relative_noise)
    if rng.random() < 0.1:
        options["initial_policy"] = draw_policy(rng, mdp, stochastic=rng.random() < 0.5)
    solution = _solve_and_check(sm.solve, mdp, expected, discount=discount, minimize=minimize, method=method, **options)
    attained_values = exact.compute_policy_values(mdp, solution.policy, discount)
    assert exact.compute_max_error(solution.values, attained_values) <= solution.error_bound


def check_evaluate(rng, method):
    mdp, discount = _draw_tiny_variant(rng), rng.choice(DISCOUNTS)
    policy = draw_policy(rng, mdp, stochastic=rng.random() < 0.5)
    expected = exact.compute_policy_values(mdp, policy, discount)
    limits = _draw_limits(rng, expected)
    _solve_and_check(sm.evaluate, mdp, expected, policy=policy, discount=discount, method=method, **limits)


def check_topology(rng, topology, method="auto", n_states=4000):
    """Solve a mid-sized model, and evaluate a policy of it, against scipy's LU."""
    mdp, minimize = topologies.draw_model(rng, topology, n_states), rng.random() < 0.5
    discount = rng.choice([0.5, 0.95] if method in LINEARLY_CONVERGENT_METHODS else [0.9, 0.99, 0.9999, 1 - 1e-7])
    options = {"discount": discount, "tol": rng.choice([None, None, 1e-2, 1e-7]), "threads": rng.integers(1, 3)}
    solution = sm.solve(mdp, method=method, minimize=minimize, **options)
    topologies.assert_within_bound(solution, topologies.compute_policy_values(mdp, solution.policy, discount))
    optimal_values = topologies.compute_optimal_values(mdp, solution.policy, discount, minimize)
    topologies.assert_within_bound(solution, optimal_values)
    assert solution.error_bound <= (options["tol"] or 1e-6)
    policy = draw_policy(rng, mdp, stochastic=rng.random() < 0.5)
    expected = topologies.compute_policy_values(mdp, policy, discount)
    if options["tol"]:
        min_tolerance = exact.compute_min_tolerance(mdp, float(np.abs(expected).max()), discount, policy)
        options["tol"] = max(options["tol"], min_tolerance)
    topologies.assert_within_bound(sm.evaluate(mdp, policy, **options), expected)


def _draw_tiny_variant(rng):
    return draw_variant(draw_tiny_model(rng, extreme=rng.random() < 0.6), rng)


def _draw_limits(rng, expected, needs_iteration_limit=False):
    limits = {}
    if needs_iteration_limit or rng.random() < 0.2:
        limits["max_iterations"] = rng.choice([1, 2, 5, 20, 100])
    if rng.random() < 0.6:
        limits["tol"] = float(max(map(abs, expected)) or 1) * 10.0 ** rng.integers(-18, 2)
    return limits


def _solve_and_check(solve_function, mdp, expected, **options):
    """Return the solution. Only `max_iterations` or a `tol` below the documented minimum may cause an error."""
    scale = float(max(map(abs, expected)))
    min_tolerance = exact.compute_min_tolerance(mdp, scale, options["discount"], options.get("policy"))
    tol = options.get("tol", max(min_tolerance, min(1e-6, 1e-8 * scale)))
    try:
        solution = solve_function(mdp, **options)
        assert solution.error_bound <= tol * (1 + 1e-12)
    except sm.ConvergenceError as error:
        solution = error.solution
        if solution.iterations != options.get("max_iterations") and tol >= min_tolerance:
            raise
    assert exact.compute_max_error(solution.values, expected) <= solution.error_bound
    return solution
