import pickle
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog

import sparsemdp as sm
from sparsemdp.runtime.tuning import Tuning, use_tuning
from tests.exact import compute_max_error
from tests.exact_average import (
    assert_bias_within_bound,
    compute_optimal_bias,
    compute_optimal_gains,
    compute_policy_gain_and_bias,
)
from tests.models import build_model, build_two_state_model, draw_tiny_model

EPS = np.finfo(float).eps


def compute_documented_tolerance(mdp, gains, minimize):
    best_rewards = (np.minimum if minimize else np.maximum).reduceat(mdp.rewards, mdp.csr.state_indptr[:-1])
    floor = 64 * (EPS * np.abs(best_rewards).max() + np.finfo(float).tiny)
    return max(floor, min(1e-6, 1e-8 * float(max(map(abs, gains)))))


def assert_within_error_bound(mdp, solution, minimize=False):
    """Return the optimal gains, and the bias of the policy."""
    expected_gains = compute_optimal_gains(mdp, minimize)
    policy_gains, _ = compute_policy_gain_and_bias(mdp, solution.policy)
    assert compute_max_error(solution.gain, expected_gains) <= solution.error_bound
    assert compute_max_error(solution.gain, policy_gains) <= solution.error_bound
    assert solution.history[-1] == solution.error_bound
    return expected_gains, assert_bias_within_bound(mdp, solution)


def check_tiny(mdp, minimize, is_extreme):
    solution = sm.solve_average(mdp, minimize=minimize)
    expected_gains, bias = assert_within_error_bound(mdp, solution, minimize)
    assert solution.error_bound <= compute_documented_tolerance(mdp, expected_gains, minimize)
    assert solution.bias_error_bound <= 2e-8 * (max(map(abs, bias)) + np.abs(mdp.rewards).max()) + 1e-250
    if not is_extreme:
        assert compute_max_error(solution.bias, bias) <= 1e-8 * max(1, *map(abs, bias))


def random_multichain(rng, is_extreme):
    """Generate a nearly acyclic model, which has many end components."""
    state_count = int(rng.integers(3, 7))
    states = np.repeat(np.arange(state_count), rng.integers(1, 3, state_count))
    weights = rng.integers(1, 4, (len(states), state_count)) * (rng.random((len(states), state_count)) < 0.3) * 1.0
    if is_extreme:
        weights *= 10.0 ** -rng.choice([0, 0, 8, 15], weights.shape)
    weights *= np.arange(state_count) >= states[:, None] - (rng.random((len(states), 1)) < 0.3)
    weights[np.arange(len(states)), states] += (weights.sum(axis=1) == 0) | (rng.random(len(states)) < 0.3)
    rewards = rng.integers(-2, 3, len(states)) * (10.0 ** rng.integers(-12, 13, len(states)) if is_extreme else 1.0)
    actions = np.arange(len(states)) - np.searchsorted(states, states)
    return sm.MDP.from_pairs(weights, rewards, states, actions, normalize=True)


def test_solve_average_on_unichain_model():
    solution = sm.solve_average(build_two_state_model())
    assert compute_max_error(solution.gain, [Fraction(14, 5)] * 2) <= solution.error_bound <= 2.8e-8
    assert solution.policy.tolist() == [1, 0]
    assert sm.solve_average(build_two_state_model(), minimize=True).gain == pytest.approx([2 / 3] * 2)


def test_solve_average_on_periodic_chain():
    solution = sm.solve_average(build_model([(0, {1: 1})], [(2, {0: 1})]))
    assert solution.gain == pytest.approx([1, 1])
    assert solution.bias == pytest.approx([-0.5, 0.5])


def test_solve_average_on_multichain_model():
    solution = sm.solve_average(build_model([(10, {1: 1}), (0, {1: 0.5, 2: 0.5})], [(1, {1: 1})], [(3, {2: 1})]))
    assert solution.gain.tolist() == [2, 1, 3]
    assert solution.policy[0] == 1
    assert solution.bias.tolist() == [-2, 0, 0]


@pytest.mark.parametrize("is_extreme", [False, True])
@pytest.mark.parametrize(
    "generate_model", [lambda rng, is_extreme: draw_tiny_model(rng, extreme=is_extreme), random_multichain]
)
@pytest.mark.slow
def test_solve_average_matches_policy_enumeration(generate_model, is_extreme):
    rng = np.random.default_rng(is_extreme)
    for _ in range(400):
        check_tiny(generate_model(rng, is_extreme), rng.random() < 0.5, is_extreme)


@pytest.mark.parametrize("link_count", [1, 2, 3, 8])
@pytest.mark.slow
def test_solve_average_on_nearly_decomposable_chain(link_count):
    """A birth-death chain that drifts to its nearer end, and crosses once in 1e15^link_count steps."""
    state_count, rare_probability = 2 * link_count + 2, 1e-15
    states = [[(0, {1: 1})], [(3, {0: 0.5, 1: 0.5, 2: rare_probability})]]
    states += [[(1, {s - 1: 1, s + 1: rare_probability})] for s in range(2, state_count // 2 + 1)]
    states += [[(-1, {s + 1: 1, s - 1: 2 * rare_probability})] for s in range(state_count // 2 + 1, state_count)]
    states += [
        [(7, {state_count + 1: 1, state_count - 1: rare_probability})],
        [(0.1, {state_count: 1}), (-1, {state_count: 0.5, state_count + 1: 0.5})],
    ]
    mdp = build_model(*states)
    solution = sm.solve_average(mdp)
    _, bias = assert_within_error_bound(mdp, solution)
    assert solution.error_bound < 1e-7
    assert compute_max_error(solution.bias, bias) <= 1e-8 * max(map(abs, bias))


@pytest.mark.slow
def test_solve_average_finds_optimal_cycle_behind_low_probability_path():
    state_count = 300
    advance = sp.diags_array([np.full(state_count - 1, 0.5)], offsets=[1]).tolil()
    advance[:, 0], advance[state_count - 1, 0], advance[state_count - 1, state_count - 1] = 0.5, 0, 1
    reset = sp.csr_array(
        (np.ones(state_count), np.zeros(state_count, int), np.arange(state_count + 1)), shape=(state_count, state_count)
    )
    rewards = np.column_stack([np.arange(state_count) == state_count - 1, np.full(state_count, 0.5)])
    solution = sm.solve_average(sm.MDP([advance, reset], rewards))
    assert solution.gain == pytest.approx(np.ones(state_count), abs=1e-8)
    assert not solution.policy.any()


@pytest.mark.slow
def test_solve_average_on_long_cycle_matches_closed_form():
    state_count = 100_000
    cycle = sp.csr_array((np.ones(state_count), (np.arange(state_count) + 1) % state_count, np.arange(state_count + 1)))
    solution = sm.solve_average(sm.MDP([cycle], 1.0 * (np.arange(state_count) == 0)))
    assert np.abs(solution.gain - 1 / state_count).max() <= solution.error_bound <= 1e-8 / state_count
    assert solution.bias == pytest.approx(
        ((np.arange(state_count) - 1) % state_count - (state_count - 1) / 2) / state_count, abs=1e-8
    )


def test_solve_average_on_many_end_components():
    state_count = 20_000
    rewards = np.random.default_rng(0).normal(size=(state_count, 2))
    swap = sp.csr_array((np.ones(state_count), np.arange(state_count) ^ 1, np.arange(state_count + 1)))
    solution = sm.solve_average(sm.MDP([sp.eye_array(state_count), swap], rewards))
    expected = np.maximum(rewards[:, 0].reshape(-1, 2).max(axis=1), rewards[:, 1].reshape(-1, 2).mean(axis=1))
    assert np.abs(solution.gain - np.repeat(expected, 2)).max() <= solution.error_bound + 1e-15 < 1e-7


@pytest.mark.parametrize("name", ["garnet", "maze", "queues", "inventory", "savings", "car", "pricing", "forest"])
def test_solve_average_satisfies_optimality_equations(name):
    mdp = sm.examples.generate(name, scale=0.06 if name == "inventory" else 0.02).build()
    solution = sm.solve_average(mdp)
    gain, bias, first_pairs = solution.gain, solution.bias, mdp.csr.state_indptr[:-1]
    chain, rewards = sm.policy_matrices(mdp, solution.policy)
    assert np.abs(chain @ gain - gain).max() < 1e-9
    assert np.abs(rewards + chain @ bias - bias - gain).max() < solution.error_bound + 1e-9
    assert (np.maximum.reduceat(mdp.transitions @ gain, first_pairs) <= gain + 1e-7).all()
    # Where the gain is maximal, no gain-preserving action improves the bias.
    is_gain_preserving = mdp.transitions @ gain > gain.max() - 1e-12
    assert (mdp.rewards + mdp.transitions @ bias - (bias + gain)[mdp.states])[is_gain_preserving].max() < 1e-5
    start = np.full(mdp.n_states, 1 / mdp.n_states)
    assert abs(sm.occupancy(mdp, solution.policy, start=start) @ bias) < 1e-8


def test_solve_average_on_grid_with_many_near_optimal_cycles():
    """Checked by the span of the optimality equation, which bounds the gain of a communicating model."""
    grid = sm.examples.slippery_grid(width=60)
    transitions = grid.transitions.tolil()
    transitions[grid.states == grid.n_states - 1] = np.eye(1, grid.n_states)
    rewards = np.random.default_rng(0).random(grid.n_states)[grid.states]
    mdp = sm.MDP.from_pairs(transitions, rewards, grid.states, grid.actions)
    solution = sm.solve_average(mdp)
    residual = sm.bellman(mdp, solution.bias, discount=1) - solution.bias
    assert np.abs(residual - solution.gain).max() < 1e-7
    assert solution.error_bound < 1e-8


@pytest.mark.slow
def test_solve_average_on_long_queue_matches_linear_program():
    """The queue length rarely exceeds 400, so a linear result over the first states has the same gain."""
    mdp, state_count = sm.examples.server(), 400
    transitions = mdp.transitions[: 4 * state_count, :state_count].toarray()
    transitions[:, -1] += 1 - transitions.sum(axis=1)
    balance = np.vstack([np.eye(state_count).repeat(4, axis=1) - transitions.T, np.ones(4 * state_count)])
    options = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    result = linprog(-mdp.rewards[: 4 * state_count], A_eq=balance, b_eq=np.eye(state_count + 1)[-1], options=options)
    assert np.abs(sm.solve_average(mdp).gain + result.fun).max() <= 1e-8


def test_bias_is_accurate_when_min_reward_bounds_gain_tightly():
    solution = sm.solve_average(build_model([(2e-6, {1: 1})], [(2e-11, {0: 1e-14, 1: 1})]))
    assert solution.bias == pytest.approx([2e-6 - 2e-11, 0], abs=1e-16)


def test_bias_is_zero_when_transient_reward_equals_gain():
    solution = sm.solve_average(build_model([(-1e9, {0: 1, 1: 1e-15})], [(-1e9, {1: 1})], [(-1e-6, {2: 1})]))
    assert solution.gain.tolist() == [-1e9, -1e9, -1e-6]
    assert not solution.bias.any()


def test_penalty_inside_end_component_does_not_affect_accuracy():
    mdp = build_model(
        [(2e-12, {1: 1, 3: 1e-13}), (-2e10, {2: 1})],
        [(-1e-8, {1: 1})],
        [(0, {2: 1}), (0, {3: 1})],
        [(1e-9, {0: 1}), (-2e-7, {3: 1})],
    )
    check_tiny(mdp, minimize=False, is_extreme=True)


def test_nearly_certain_large_gain_meets_tolerance_floor():
    mdp = build_model(
        [(0, {0: 0.8, 1: 0.2 - 4e-9, 2: 4e-9, 3: 6e-16})],
        [(0, {0: 1})],
        [(0, {1: 3 / 7, 2: 1 / 7, 3: 3 / 7, 4: 1e-16})],
        [(2e9, {3: 1})],
        [(1e6, {4: 1})],
    )
    check_tiny(mdp, minimize=False, is_extreme=True)


def test_structurally_zero_gains_are_exact():
    mdp = build_model(
        [(5, {0: 0.3, 1: 0.7})], [(0, {1: 1})], [(0.1, {3: 1})], [(0.7, {2: 0.9, 3: 0.1})], [(1, {0: 0.3, 2: 0.7})]
    )
    for minimize in False, True:
        solution = sm.solve_average(mdp, minimize=minimize)
        assert solution.gain[:2].tolist() == [0, 0]
        assert solution.bias[1] == 0


@pytest.mark.parametrize(
    "limit", [{"max_iterations": 1}, {"time_limit": 0}, {"callback": lambda iteration, *_: iteration == 1}]
)
@pytest.mark.slow
def test_error_bound_holds_when_limit_is_reached(limit):
    rng, stopped_count = np.random.default_rng(3), 0
    for trial in range(400):
        mdp = random_multichain(rng, False) if trial % 2 else draw_tiny_model(rng)
        try:
            solution = sm.solve_average(mdp, **limit)
        except sm.ConvergenceError as error:
            solution, stopped_count = error.solution, stopped_count + 1
        assert_within_error_bound(mdp, solution)
        assert solution.iterations <= limit.get("max_iterations", np.inf)
    assert stopped_count > 5


def test_solve_average_meets_explicit_tolerance_or_raises():
    mdp = build_model([(0.1, {1: 1})], [(0.7, {0: 0.9, 1: 0.1})])
    assert sm.solve_average(mdp, tol=1e-15).error_bound <= 1e-15
    with pytest.raises(sm.ConvergenceError, match="rounding") as error_info:
        sm.solve_average(mdp, tol=1e-20)
    assert_within_error_bound(mdp, error_info.value.solution)
    assert error_info.value.solution.error_bound < 1e-15
    with pytest.raises(ValueError, match="tol"):
        sm.solve_average(mdp, tol=0)


@pytest.mark.parametrize("penalty", [-1e12, np.finfo(float).min])
def test_avoided_penalty_action_does_not_affect_accuracy(penalty):
    mdp = build_model([(0, {1: 1}), (penalty, {0: 1})], [(2, {0: 1}), (penalty, {0: 0.5, 1: 0.5})])
    solution = sm.solve_average(mdp)
    assert np.abs(solution.gain - 1).max() <= solution.error_bound <= 1e-8


def test_solution_supports_repr_labels_and_pickling():
    mdp = sm.MDP([[[0, 1], [1, 0]]], [0, 2], state_labels=["low", "high"], action_labels=["swap"])
    solution = pickle.loads(pickle.dumps(sm.solve_average(mdp)))
    assert len(repr(solution).splitlines()) == 4
    assert (solution.value("low"), solution.action("high")) == (pytest.approx(1), "swap")
    assert list(solution.to_columns()) == ["state", "action", "gain", "bias"]


@pytest.mark.parametrize("seed", range(20))
def test_convergence_error_depends_on_and_names_explicit_tolerance(seed):
    mdp = draw_tiny_model(np.random.default_rng(seed))
    for tol in (4e-15, 2e-15, 1e-15, 5e-16, 1e-30):
        try:
            bound, message = sm.solve_average(mdp, tol=tol).error_bound, None
        except sm.ConvergenceError as error:
            bound, message = error.solution.error_bound, str(error)
        assert message is None if bound <= tol else f"the tolerance {tol:.3g} unattainable" in message


def build_birth_death_chain(state_count, up_probability):
    """State 0 absorbs, the last state reflects, and every step outside state 0 pays 1."""
    states = np.arange(1, state_count)
    sources, targets = np.r_[0, states, states], np.r_[0, states - 1, np.minimum(states + 1, state_count - 1)]
    probabilities = np.r_[1, np.full(state_count - 1, 1 - up_probability), np.full(state_count - 1, up_probability)]
    return sm.MDP([sp.csr_array((probabilities, (sources, targets)))], 1.0 * (np.arange(state_count) > 0))


@pytest.mark.slow
def test_bias_of_slowly_absorbing_chain_matches_closed_form():
    solution, ratio = sm.solve_average(build_birth_death_chain(5000, 0.502)), 0.502 / 0.498
    assert solution.bias[1] == pytest.approx((ratio**4999 - 1) / (ratio - 1) / 0.498, rel=1e-9)
    assert solution.bias_error_bound <= 1e-8 * solution.bias.max()


@pytest.mark.slow
def test_bias_overflow_raises_on_access_and_keeps_gain():
    solution = sm.solve_average(build_birth_death_chain(1500, 0.75))
    assert not solution.gain.any()
    assert solution.bias_error_bound == np.inf
    for copy in solution, pickle.loads(pickle.dumps(solution)):
        with pytest.raises(sm.ModelError, match="bias overflows"):
            _ = copy.bias
        assert np.isnan(copy.to_columns()["bias"]).all()
        assert "overflows" in repr(copy)


def test_unbounded_bias_in_old_pickle_is_recomputed():
    solution = sm.solve_average(build_two_state_model(), minimize=True)
    restored = object.__new__(sm.AverageSolution)
    restored.__setstate__({key: value for key, value in vars(solution).items() if key[0] != "_"} | {"bias": np.ones(2)})
    assert_bias_within_bound(build_two_state_model(), restored)


def test_policy_leaves_component_of_equal_gain_for_transient_reward():
    transitions = [[[1, 0, 0], [1, 0, 0], [0, 0, 1]], [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]]]
    solution = sm.solve_average(sm.MDP(transitions, [[0, 0], [0, 0.5], [0, 0]]))
    assert solution.policy[:2].tolist() == [1, 1]
    assert solution.bias == pytest.approx([1, 1, 0])


def generate_tied_model(rng):
    """Probabilities of 1/2 and small integer rewards make exact ties in the gain frequent."""
    state_count = rng.integers(2, 6)
    states = np.repeat(np.arange(state_count), rng.integers(1, 4, state_count))
    weights, pairs = np.zeros((len(states), state_count)), np.arange(len(states))
    targets = rng.integers(states * (rng.random() < 0.4), state_count, (2, len(states)))
    weights[pairs, targets[0]] += 0.5
    weights[pairs, np.where(rng.random(len(states)) < 0.6, *targets)] += 0.5
    rewards = rng.integers(-1, 2, len(states)) + rng.integers(2)
    return sm.MDP.from_pairs(weights, rewards, states, pairs - np.searchsorted(states, states))


@pytest.mark.parametrize("tol", [None, 0.01])
@pytest.mark.slow
def test_policy_is_bias_optimal(tol):
    rng = np.random.default_rng(5)
    for _ in range(150):
        mdp, minimize = generate_tied_model(rng), rng.random() < 0.5
        solution = sm.solve_average(mdp, minimize=minimize, tol=tol)
        assert assert_within_error_bound(mdp, solution, minimize)[1] == compute_optimal_bias(mdp, minimize)


@pytest.mark.parametrize(("unit", "penalty"), [(1, -1e15), (1, -1e300), (1, np.finfo(float).min), (1e-9, -1e3)])
@pytest.mark.parametrize("kind", ["absorbing", "transient", "avoidable", "avoidable_absorbing", "bonus"])
@pytest.mark.parametrize("name", ["garnet", "queues", "maze"])
@pytest.mark.slow
def test_avoided_penalty_state_does_not_affect_other_states(name, kind, unit, penalty):
    model = sm.examples.generate(name, scale=0.002).build()
    count, rewards = model.n_states, unit * model.rewards
    expected = sm.solve_average(sm.MDP.from_pairs(model.transitions, rewards, model.states, model.actions))
    # The new state's pair, and for "avoidable" one more action of state 0 that leads to it.
    targets = [count if kind in {"absorbing", "avoidable_absorbing", "bonus"} else 0] + [count] * ("avoidable" in kind)
    size = len(targets)
    extra = sp.csr_array((np.ones(size), targets, np.arange(size + 1)), shape=(size, count + 1))
    mdp = sm.MDP.from_pairs(
        sp.vstack([sp.hstack([model.transitions, sp.csr_array((model.n_pairs, 1))]), extra]),
        np.r_[rewards, [-penalty if kind == "bonus" else penalty, 0][:size]],
        np.r_[model.states, [count, 0][:size]],
        np.r_[model.actions, [0, model.n_actions][:size]],
    )
    actual = sm.solve_average(mdp)
    assert actual.gain[:count] == pytest.approx(expected.gain, rel=2e-8, abs=0)
    assert np.abs(actual.bias[:count] - expected.bias).max() <= 1e-6 * np.abs(expected.bias).max()


@pytest.mark.parametrize("penalty", [-1e15, -1e300])
@pytest.mark.slow
def test_gain_accuracy_depends_on_recurrent_rewards_only(penalty):
    rng = np.random.default_rng(6)
    for _ in range(50):
        model = draw_tiny_model(rng)
        rewards = np.where(model.states == 0, penalty, model.rewards)
        mdp = sm.MDP.from_pairs(model.transitions, rewards, model.states, model.actions)
        solution = sm.solve_average(mdp)
        gains, bias = assert_within_error_bound(mdp, solution)
        assert solution.gain == pytest.approx([float(gain) for gain in gains], rel=1e-8, abs=1e-13)
        assert solution.bias == pytest.approx([float(value) for value in bias], rel=1e-7, abs=1e-7)


@pytest.mark.parametrize("is_absorbing", [False, True])
def test_bounds_hold_for_telescoping_transition_rewards(is_absorbing):
    """A transition pays target − source, so the gain is 0 and the bias is a constant minus the state."""
    sources = np.repeat(np.arange(20), 2)
    targets = np.clip(sources + np.tile([-1, 1], 20), 0, 19)
    probabilities = np.tile([0.9, 0.1], 20)
    if is_absorbing:
        targets[-2:] = 19
    else:
        probabilities[20:] = probabilities[20:][::-1].copy()
    mdp = sm.MDP.from_transitions(sources, 0 * sources, targets, probabilities, targets - sources)
    solution = sm.solve_average(mdp)
    assert np.abs(solution.gain).max() <= solution.error_bound + 1e-30
    assert np.ptp(solution.bias + np.arange(20)) <= 1e-7
    assert_bias_within_bound(mdp, solution)


def test_absolute_tolerance_is_met_beside_absorbing_penalty_state():
    mdp = build_model([(1, {1: 1}), (5, {2: 1})], [(2, {0: 0.3, 1: 0.7})], [(-1e15, {2: 1})])
    solution = sm.solve_average(mdp, tol=1e-9)
    assert_within_error_bound(mdp, solution)
    assert solution.error_bound <= 1e-9


@pytest.mark.parametrize("magnitude", [1e15, 1e300])
def test_avoided_cycle_of_large_rewards_does_not_affect_gain(magnitude):
    mdp = build_model([(1, {1: 1}), (magnitude / 2, {2: 1})], [(2, {0: 0.3, 1: 0.7})], [(-magnitude, {0: 1})])
    assert sm.solve_average(mdp).gain == pytest.approx([2.3 / 1.3] * 3, rel=1e-8)


def test_tied_actions_in_large_fast_mixing_model_are_resolved_by_bias():
    """With r = h − P·h for every action, all policies have gain 0, and the best bias minimises the mean of h."""
    model = sm.examples.generate("garnet", scale=0.005).build()
    potential = np.random.default_rng(0).random(model.n_states)
    pairs = model.states, model.actions
    tied = sm.MDP.from_pairs(model.transitions, 1 + potential[model.states] - model.transitions @ potential, *pairs)
    min_mean = sm.solve_average(sm.MDP.from_pairs(model.transitions, potential[model.states], *pairs), minimize=True)
    assert sm.solve_average(tied).bias == pytest.approx(potential - min_mean.gain, abs=1e-7)


@pytest.mark.parametrize(
    "tuning",
    [
        Tuning(use_relative_value_iteration=False),
        Tuning(max_small_gain_component_states=0),
        Tuning(max_gain_search_entries_per_state=0),
        Tuning(local_value_iteration_count=0),
        Tuning(gain_sweep_work_ratio=0),
    ],
)
@pytest.mark.parametrize("name", ["garnet", "queues"])
def test_gain_does_not_depend_on_tuning(name, tuning):
    mdp = sm.examples.generate(name, scale=0.01).build()
    expected = sm.solve_average(mdp)
    with use_tuning(tuning):
        actual = sm.solve_average(mdp)
    assert np.abs(actual.gain - expected.gain).max() <= actual.error_bound + expected.error_bound
