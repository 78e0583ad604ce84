import numpy as np
import pytest

import sparsemdp as sm
from sparsemdp.graph import Graph
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.tuning import Tuning, use_tuning
from sparsemdp.solvers.average.gains import GainSolver
from sparsemdp.solvers.average.signs import determine_gain_signs
from tests.exact_average import compute_optimal_gains, compute_policy_gains
from tests.models import build_model, draw_tiny_model


def create_arguments(mdp):
    return BellmanOperator.for_optimization(mdp, 1.0, False, 1), *Graph(mdp.csr).find_end_components(), Control()


def assert_bounds_hold(mdp, gain_solver):
    """Compare the bounds with the exact gains of the model restricted to internal pairs."""
    _, components, internal_pairs, _ = create_arguments(mdp)
    is_retained = internal_pairs | (components.label[mdp.states] < 0)
    restricted = sm.MDP.from_pairs(
        mdp.transitions[is_retained], mdp.rewards[is_retained], mdp.states[is_retained], mdp.actions[is_retained]
    )
    expected, attained = compute_optimal_gains(restricted), compute_policy_gains(mdp, gain_solver.policy_pairs)
    for state in components.order:
        component = components.label[state]
        assert internal_pairs[gain_solver.policy_pairs[state]]
        assert (
            float(gain_solver.lower[component])
            <= attained[state]
            <= expected[state]
            <= float(gain_solver.upper[component])
        )


@pytest.mark.parametrize("is_extreme", [False, True])
@pytest.mark.slow
def test_narrow_reaches_floor(is_extreme):
    rng = np.random.default_rng(is_extreme)
    for _ in range(150):
        mdp = draw_tiny_model(rng, extreme=is_extreme)
        gain_solver = GainSolver(*create_arguments(mdp))
        assert gain_solver.narrow_intervals(lambda *_, floor=gain_solver.floor: floor) is None
        assert (gain_solver.upper - gain_solver.lower <= gain_solver.floor).all()
        assert_bounds_hold(mdp, gain_solver)


@pytest.mark.parametrize("is_extreme", [False, True])
@pytest.mark.slow
def test_determine_gain_signs_excludes_zero_or_reaches_floor(is_extreme):
    rng = np.random.default_rng(2 + is_extreme)
    for _ in range(150):
        mdp = draw_tiny_model(rng, extreme=is_extreme)
        gain_solver, failure = determine_gain_signs(*create_arguments(mdp))
        assert failure is None
        assert (
            (gain_solver.lower > 0)
            | (gain_solver.upper < 0)
            | (gain_solver.upper - gain_solver.lower <= gain_solver.floor)
        ).all()
        assert_bounds_hold(mdp, gain_solver)


@pytest.mark.parametrize(("second_reward", "expected_sign"), [(-1, 0), (-1 - 1e-12, -1), (-1 + 1e-12, 1)])
def test_determine_gain_signs_on_nearly_cancelling_cycle(second_reward, expected_sign):
    gain_solver, _ = determine_gain_signs(*create_arguments(build_model([(1, {1: 1})], [(second_reward, {0: 1})])))
    assert int(gain_solver.lower[0] > 0) - int(gain_solver.upper[0] < 0) == expected_sign


def test_determine_gain_signs_is_unaffected_by_avoided_penalty():
    mdp = build_model([(1, {1: 1}), (0, {2: 1})], [(-1 + 1e-9, {0: 1})], [(-1e300, {0: 1})])
    gain_solver, failure = determine_gain_signs(*create_arguments(mdp))
    assert failure is None
    assert gain_solver.lower[0] > 0
    assert_bounds_hold(mdp, gain_solver)


def create_nearly_decomposable_model():
    """Two end components, each of two states that exchange mass once in 1e30 steps, with the gains 1/3 and 4/3."""
    return build_model(
        [(0, {0: 1, 1: 1e-30}), (-1, {0: 1})],
        [(1, {1: 1, 0: 2e-30})],
        [(1, {2: 1, 3: 1e-30})],
        [(0, {3: 1}), (2, {3: 1, 2: 2e-30})],
    )


def test_narrow_solves_each_stagnated_component_in_multiprecision():
    mdp = create_nearly_decomposable_model()
    gain_solver = GainSolver(*create_arguments(mdp))
    assert gain_solver.narrow_intervals(lambda *_: gain_solver.floor) is None
    assert sorted(gain_solver.lower) == pytest.approx([1 / 3, 4 / 3], rel=1e-14)
    assert_bounds_hold(mdp, gain_solver)


def test_narrow_keeps_valid_bounds_when_multiprecision_work_is_exceeded():
    mdp = create_nearly_decomposable_model()
    gain_solver = GainSolver(*create_arguments(mdp))
    with use_tuning(Tuning(max_multiprecision_work=0)):
        assert "rounding" in gain_solver.narrow_intervals(lambda *_: gain_solver.floor)
    assert_bounds_hold(mdp, gain_solver)


def test_solve_average_obeys_max_iterations_across_precision_switch():
    mdp = create_nearly_decomposable_model()
    for max_iterations in range(1, sm.solve_average(mdp).iterations - 1):
        with pytest.raises(sm.ConvergenceError, match="max_iterations") as error_info:
            sm.solve_average(mdp, max_iterations=max_iterations)
        assert error_info.value.solution.iterations == max_iterations
