"""Files written by release 0.2.0 for a three-state machine replacement model. Never regenerate them."""

import itertools
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sparsemdp as sm
from sparsemdp.cli import main

DIRECTORY = Path(__file__).parent / "0.2.0"
STATE_LABELS = ["new", "worn", "=broken"]
ACTION_LABELS = ["run", "service"]
REWARDS = np.array([[10.0, -5], [7, -5], [0, -20]])
TRANSITIONS = np.array([[[0.75, 0.25, 0], [1, 0, 0]], [[0, 0.5, 0.5], [1, 0, 0]], [[0, 0, 1], [1, 0, 0]]])  # (S, A, S)
DISCOUNT = 0.9
STATES = np.arange(3)
OPTIMAL_VALUES = np.max(
    [
        np.linalg.solve(np.eye(3) - DISCOUNT * TRANSITIONS[STATES, policy], REWARDS[STATES, policy])
        for policy in itertools.product(range(2), repeat=3)
    ],
    axis=0,
)


def load_pickle(name):
    return pickle.loads((DIRECTORY / f"{name}.pickle").read_bytes())


@pytest.fixture(params=["stored", "pickled_again"])
def load_solution(request):
    if request.param == "stored":
        return load_pickle
    return lambda name: pickle.loads(pickle.dumps(load_pickle(name)))


def assert_is_machine_model(mdp):
    assert (mdp.n_states, mdp.n_actions, mdp.n_pairs, mdp.n_transitions) == (3, 2, 6, 8)
    assert (list(mdp.state_labels), list(mdp.action_labels)) == (STATE_LABELS, ACTION_LABELS)
    assert_array_equal(mdp.states, [0, 0, 1, 1, 2, 2])
    assert_array_equal(mdp.actions, [0, 1, 0, 1, 0, 1])
    assert_array_equal(mdp.rewards, REWARDS.ravel())
    assert_array_equal(mdp.transitions.toarray(), TRANSITIONS.reshape(6, 3))
    assert {name: mask.tolist() for name, mask in mdp.sets.items()} == {"init": [True, False, False]}
    assert mdp.max_episode_steps is None
    assert_allclose(sm.solve(mdp, discount=DISCOUNT, tol=1e-9).values, OPTIMAL_VALUES, rtol=0, atol=1e-9)


def assert_frame_matches(solution, actions, **columns):
    frame = solution.to_frame()
    assert list(frame["state"]) == STATE_LABELS * (len(actions) // 3)
    assert list(frame["action"]) == [ACTION_LABELS[action] for action in actions]
    for name, expected in columns.items():
        assert_allclose(frame[name], expected, rtol=1e-12)


@pytest.mark.parametrize("name", ["machine.npz", "machine.csv"])
def test_load_reads_stored_model(name):
    assert_is_machine_model(sm.load(DIRECTORY / name))


def test_pickled_model_loads_and_can_be_saved(tmp_path):
    mdp = load_pickle("machine")
    assert_is_machine_model(mdp)
    sm.save(mdp, tmp_path / "machine.npz")
    assert_is_machine_model(sm.load(tmp_path / "machine.npz"))


@pytest.mark.parametrize(
    ("name", "class_name", "iterations"),
    [
        ("solution", "Solution", 2),
        ("reachability", "Solution", 1),
        ("horizon", "HorizonSolution", 3),
        ("average", "AverageSolution", 3),
    ],
)
def test_unpickled_solution_preserves_model_and_metadata(load_solution, name, class_name, iterations):
    solution = load_solution(name)
    assert isinstance(solution, getattr(sm, class_name))
    assert repr(solution).startswith(f"{class_name}(")
    assert (solution.iterations, len(solution.history), solution.minimize) == (iterations, iterations, False)
    assert 0 <= solution.error_bound < 1e-11
    assert_is_machine_model(solution.mdp)


def test_unpickled_discounted_solution_matches_enumeration(load_solution):
    solution = load_solution("solution")
    assert (solution.discount, solution.method) == (DISCOUNT, "auto")
    assert_allclose(solution.values, OPTIMAL_VALUES, rtol=1e-12)
    assert_array_equal(solution.policy, [0, 1, 1])
    assert_allclose(np.ravel(solution.q), np.ravel(REWARDS + DISCOUNT * TRANSITIONS @ OPTIMAL_VALUES), rtol=1e-12)
    assert_array_equal(np.ravel(solution.optimal_actions), [True, False, False, True, False, True])
    assert (solution.value("worn"), solution.action("worn")) == (pytest.approx(OPTIMAL_VALUES[1]), "service")
    assert_frame_matches(solution, [0, 1, 1], value=OPTIMAL_VALUES)


def test_unpickled_reachability_solution_has_probability_one(load_solution):
    solution = load_solution("reachability")  # The goal is "=broken", which "run" reaches with probability 1.
    for probabilities in solution.values, solution.lower, solution.upper:
        assert_array_equal(probabilities, np.ones(3))
    assert_array_equal(solution.ended, [False, False, True])
    assert_array_equal(np.ravel(solution.q), np.ones(6))
    assert (solution.value("new"), solution.action("new")) == (1, "run")
    assert_frame_matches(solution, [0, 0, 0], value=np.ones(3))


def test_unpickled_horizon_solution_matches_backward_induction(load_solution):
    solution = load_solution("horizon")
    values, policy = np.zeros((4, 3)), np.zeros((3, 3), int)
    for step in reversed(range(3)):
        q_values = REWARDS + TRANSITIONS @ values[step + 1]
        values[step], policy[step] = q_values.max(axis=1), q_values.argmax(axis=1)
    assert (solution.steps, solution.discount) == (3, 1)
    assert_array_equal(solution.values, values)
    assert_array_equal(solution.policy, policy)
    assert np.all((values - 1e-12 <= solution.lower) & (solution.lower <= values))
    assert np.all((values <= solution.upper) & (solution.upper <= values + 1e-12))
    assert (solution.value("worn"), solution.action("worn")) == (14.25, "service")
    assert_frame_matches(solution, policy.ravel(), value=values[:3].ravel())


def test_unpickled_average_solution_matches_closed_form(load_solution):
    solution = load_solution("average")
    # The stationary distribution is (0.8, 0.2, 0). The bias solves h = r - 7 + P h and has stationary mean 0.
    gain, bias = np.full(3, 0.8 * 10 - 0.2 * 5), [2.4, -9.6, -24.6]
    assert_allclose(solution.gain, gain, rtol=1e-12)
    assert_allclose(solution.bias, bias, rtol=1e-12)
    assert (solution.value("worn"), solution.action("worn")) == (pytest.approx(7), "service")
    assert_frame_matches(solution, [0, 1, 1], gain=gain, bias=bias)


@pytest.fixture
def run_from_checkpoint(tmp_path, capsys):
    checkpoint_path = shutil.copy(DIRECTORY / "machine.ckpt", tmp_path)

    def run_command(model_name, *flags):
        exit_code = main(["solve", str(DIRECTORY / model_name), "--checkpoint", str(checkpoint_path), *flags])
        return exit_code, capsys.readouterr(), dict(np.load(checkpoint_path))

    return run_command


@pytest.mark.parametrize("model_name", ["machine.npz", "machine.csv"])
def test_checkpoint_resumes_to_the_optimal_values(run_from_checkpoint, model_name):
    exit_code, output, checkpoint = run_from_checkpoint(model_name, "--discount", "0.9", "--json")
    assert exit_code == 0
    assert json.loads(output.out)["error_bound"] <= 1e-6
    assert_allclose(checkpoint["values"], OPTIMAL_VALUES, rtol=0, atol=1e-6)


def test_checkpoint_supplies_the_initial_values(run_from_checkpoint):
    initial_values = np.load(DIRECTORY / "machine.ckpt")["start"]
    flags = "--discount", "0.9", "--method", "value_iteration", "--max-iterations", "1"
    _, _, checkpoint = run_from_checkpoint("machine.npz", *flags)
    expected = (REWARDS + DISCOUNT * TRANSITIONS @ initial_values).max(axis=1)
    assert_allclose(checkpoint["start"], expected, rtol=1e-12)


def test_checkpoint_is_rejected_for_another_discount(run_from_checkpoint):
    exit_code, output, checkpoint = run_from_checkpoint("machine.npz", "--discount", "0.8")
    assert exit_code != 0
    assert '"discount": 0.9' in output.err
    assert_array_equal(checkpoint["error_bound"], np.load(DIRECTORY / "machine.ckpt")["error_bound"])


def test_pickled_convergence_error_keeps_its_solution():
    solution = load_pickle("convergence_error").solution
    assert np.abs(solution.values - OPTIMAL_VALUES).max() <= solution.error_bound < 40


def test_pickled_episodes_keep_their_paths():
    episodes = load_pickle("episodes")
    assert_allclose(episodes.returns, REWARDS[episodes.states[:, :-1], episodes.actions].sum(axis=1))
    assert set(episodes.to_frame()["state"]) <= set(STATE_LABELS)


def test_pickled_example_pairs_build_their_model():
    assert_array_equal(load_pickle("pairs").build().rewards, sm.examples.two_state().rewards)


def test_pickled_rank_solution_keeps_its_values():
    solution = load_pickle("rank_solution")
    assert_allclose(solution.q.reshape(3, 2).max(axis=1), OPTIMAL_VALUES, atol=1e-5)
    assert_allclose(solution.to_frame()["value"], OPTIMAL_VALUES, atol=1e-5)


def test_pickled_drop_in_objects_keep_working():
    toolbox_solver, mdpsolver_model, result = map(load_pickle, ["toolbox_solver", "mdpsolver_model", "dp_result"])
    stored_values = [toolbox_solver.V, mdpsolver_model.getValueVector(), result.v]
    toolbox_solver.run()
    mdpsolver_model.solve()
    new_values = [toolbox_solver.V, mdpsolver_model.getValueVector(), load_pickle("discrete_dp").solve().v]
    assert_allclose(stored_values + new_values, [OPTIMAL_VALUES] * 6, atol=1e-3)
    assert_allclose(result.mc.P, TRANSITIONS[STATES, result.sigma])


def test_pickles_open_before_the_package_is_imported():
    script = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).errors.shape)"
    output = subprocess.check_output([sys.executable, "-c", script, DIRECTORY / "reachability.pickle"], text=True)
    assert output.strip() == "(3,)"
