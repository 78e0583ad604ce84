import inspect
import re
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

from sparsemdp.compat import mdpsolver
from tests.compat.models import compute_optimum, compute_policy_values, make_random_arrays

pytestmark = pytest.mark.filterwarnings("error::sparsemdp.compat.ConvergenceWarning")

P, R = make_random_arrays(0)
LIST_INPUTS = {"rewards": R.tolist(), "tranMatWithZeros": P.tolist()}
REWARD_ROWS = np.array([(*pair, reward) for pair, reward in np.ndenumerate(R)])[::-1]
TRANSITION_ROWS = np.array([(*triple, probability) for triple, probability in np.ndenumerate(P) if probability])[::-1]
COLUMNS = [[np.flatnonzero(row).tolist() for row in state] for state in P]
PROBABILITIES = [[row[row > 0].tolist() for row in state] for state in P]
VALUES, POLICY = compute_optimum(P, R, 0.9)


def create_solver(module=mdpsolver, **inputs):
    solver = module.model()
    solver.mdp(discount=0.9, **(inputs or LIST_INPUTS))
    return solver


def run_solver(module=mdpsolver, inputs=LIST_INPUTS, **options):
    solver = create_solver(module, **inputs)
    assert solver.solve(**options) is None
    return solver


@pytest.fixture
def original():
    return pytest.importorskip("mdpsolver")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "mdp",
            "discount=0.99, rewards=[], rewardsElementwise=[], rewardsFromFile='rewards.csv', tranMatWithZeros=[], "
            "tranMatElementwise=[], tranMatProbs=[], tranMatColumns=[], tranMatFromFile='transitions.csv'",
        ),
        (
            "solve",
            "algorithm='mpi', tolerance=0.001, update='standard', criterion='discounted', parIterLim=100, "
            "SORrelaxation=1.0, initPolicy=[], initValueVector=[], verbose=False, postProcessing=True, "
            "makeFinalCheck=True, parallel=True",
        ),
        ("getAction", "stateIndex=0"),
        ("getValue", "stateIndex=0"),
        ("saveToFile", "fileName=None, type='policy', filetype=None"),
    ],
)
def test_signatures_match_documented_interface(name, expected):
    parameters = inspect.signature(getattr(mdpsolver.model(), name)).parameters.values()
    assert ", ".join(f"{parameter.name}={parameter.default!r}" for parameter in parameters) == expected


def test_signatures_match_mdpsolver(original):
    for name, method in inspect.getmembers(original.model, inspect.isfunction):
        actual = inspect.signature(getattr(mdpsolver.model, name)).parameters
        expected = inspect.signature(method).parameters
        assert list(actual)[: len(expected)] == list(expected)
        assert all(actual[key].default == expected[key].default for key in expected.keys() - {"fileName"})


@pytest.mark.parametrize("n_states", [6, 150])
@pytest.mark.parametrize("update", ["standard", "gs", "sor"])
@pytest.mark.parametrize("algorithm", ["mpi", "pi", "vi"])
@pytest.mark.slow
def test_solve_returns_optimal_values_within_tolerance(algorithm, update, n_states):
    transitions, rewards = make_random_arrays(1, n_states)
    inputs = {"rewards": rewards.tolist(), "tranMatWithZeros": transitions.tolist()}
    options = {"algorithm": algorithm, "update": update, "tolerance": 1e-6}
    solver = run_solver(inputs=inputs, postProcessing=False, **options)
    expected_values, expected_policy = compute_optimum(transitions, rewards, 0.9)
    deficit = expected_values - solver.getValueVector()
    assert (-1e-12 if update == "standard" else -1e-6) <= deficit.min() <= deficit.max() <= 1e-6
    assert solver.getPolicy() == expected_policy.tolist()
    assert solver.hasConverged()
    assert solver.getIterations() > 0 < solver.getRuntime()


@pytest.mark.parametrize("n_states", [6, 150])
@pytest.mark.parametrize("update", ["standard", "gs", "sor"])
@pytest.mark.parametrize("algorithm", ["mpi", "pi", "vi"])
def test_discounted_solution_matches_mdpsolver(original, algorithm, update, n_states):
    transitions, rewards = make_random_arrays(1, n_states)
    inputs = {"rewards": rewards.tolist(), "tranMatWithZeros": transitions.tolist()}
    options = {"algorithm": algorithm, "update": update, "tolerance": 1e-6}
    actual, expected = run_solver(inputs=inputs, **options), run_solver(original, inputs, parallel=False, **options)
    assert actual.getPolicy() == expected.getPolicy()
    assert_allclose(actual.getValueVector(), expected.getValueVector(), rtol=0, atol=2e-6)


@pytest.mark.parametrize(
    "rewards", [{"rewards": R}, {"rewardsElementwise": REWARD_ROWS}, {"rewardsElementwise": REWARD_ROWS.tolist()}]
)
@pytest.mark.parametrize(
    "transitions",
    [
        {"tranMatWithZeros": np.asfortranarray(P)},
        {"tranMatWithZeros": P.astype(np.float32)},
        {"tranMatWithZeros": list(P)},
        {"tranMatElementwise": TRANSITION_ROWS},
        {"tranMatElementwise": TRANSITION_ROWS.tolist()},
        {"tranMatProbs": PROBABILITIES, "tranMatColumns": COLUMNS},
        {"tranMatProbs": P, "tranMatColumns": np.broadcast_to(np.arange(6.0), P.shape)},
        {"tranMatProbs": P.tolist(), "tranMatColumns": np.broadcast_to(np.arange(6, dtype=np.int32), P.shape)},
    ],
)
def test_mdp_builds_same_model_from_every_input_format(rewards, transitions):
    inputs = {**rewards, **transitions}
    solver = run_solver(inputs=inputs, tolerance=1e-7)
    assert_allclose(solver.getValueVector(), VALUES, atol=1e-6)
    assert solver.checkModel() == []
    has_array_input = any(isinstance(data, np.ndarray) for data in inputs.values())
    assert type(solver.getPolicy()) is type(solver.getValueVector()) is (np.ndarray if has_array_input else list)


def test_mdp_accepts_ragged_lists_of_mixed_numeric_types():
    inputs = {
        "rewards": [(1, np.float32(2)), [10**10]],
        "tranMatProbs": [[[1], [Fraction(1, 2), 0.5]], [np.ones(1)]],
        "tranMatColumns": [[[0], [np.int8(1), 0.0]], [range(1, 2)]],
    }
    assert_allclose(run_solver(inputs=inputs).getValueVector(), [(2 + 0.45e11) / 0.55, 1e11], rtol=1e-12)


@pytest.fixture
def model_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in ("rewards", REWARD_ROWS), ("transitions", TRANSITION_ROWS):
        np.save(name, rows)
        formats = ["%d"] * (rows.shape[1] - 1) + ["%.17g"]
        np.savetxt(f"{name}.csv", rows, formats, ",", "\r\n", "état,…", comments="", encoding="utf-8-sig")


@pytest.mark.usefixtures("model_files")
def test_mdpsolver_reads_same_csv_files(original):
    assert_allclose(run_solver(original, {"rewards": []}).getValueVector(), VALUES, atol=1e-3)


@pytest.mark.usefixtures("model_files")
def test_mdp_reads_csv_and_npy_files(tmp_path):
    assert_allclose(run_solver(inputs={"rewards": []}).getValueVector(), VALUES, atol=1e-3)
    inputs = {"rewardsFromFile": tmp_path / "rewards.npy", "tranMatFromFile": "transitions.npy"}
    assert_array_equal(run_solver(inputs=inputs).getPolicy(), POLICY, strict=True)
    (tmp_path / "rewards.csv").write_text("state;action;reward\n0;0;1\n")
    with pytest.raises(ValueError, match=r"rewards.csv must have"):
        create_solver(rewards=[])
    with pytest.raises(FileNotFoundError):
        create_solver(rewardsFromFile="missing.csv")


def test_print_and_save_use_mdpsolver_format(tmp_path, capsys):
    solver = run_solver(
        inputs={"rewards": [[1, 2], [3]], "tranMatWithZeros": [[[1, 0], [0, 1]], [[0, 1]]]}, tolerance=1e-10
    )
    solver.printPolicy()
    solver.printValueVector()
    solver.saveToFile(str(tmp_path / "policy.csv"))
    assert capsys.readouterr().out == "0: 1\n1: 0\n0: 29\n1: 30\n"
    assert (tmp_path / "policy.csv").read_text() == "State_Index,Action_Index\n0,1\n1,0\n"
    assert (solver.getAction(), solver.getAction(1)) == (1, 0)


def test_output_matches_mdpsolver(original, tmp_path, capfd):
    outputs = []
    for module in mdpsolver, original:
        solver = run_solver(module, tolerance=1e-10)
        solver.printPolicy()
        solver.printValueVector()
        solver.saveToFile(str(tmp_path / "policy.csv"))
        # mdpsolver prints through a C++ stream whose precision other libraries may have changed.
        printed = re.sub(r"-?\d+\.\d+", lambda number: f"{float(number[0]):.5g}", capfd.readouterr().out)
        outputs.append((printed, (tmp_path / "policy.csv").read_text(), solver.getAction(3)))
    assert outputs[0] == outputs[1]


def test_save_to_file_keeps_full_precision(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    solver = run_solver()
    solver.saveToFile(type="value")
    solver.saveToFile("values.npy", "value")
    assert np.loadtxt("result.csv", delimiter=",", skiprows=1)[:, 1].tolist() == solver.getValueVector()
    assert np.load("values.npy").tolist() == solver.getValueVector()
    with pytest.raises(ValueError, match="filetype='csv'"):
        solver.saveToFile("result.csv", filetype="npy")


def test_solve_uses_initial_values_and_policy():
    solver = run_solver(algorithm="vi", initValueVector=VALUES.tolist())
    assert solver.getIterations() == 1
    solver.solve(algorithm="vi")
    assert solver.getIterations() == 1
    assert run_solver(initPolicy=[2] * 6).getPolicy() == POLICY.tolist()
    with pytest.raises(ValueError, match="state 0, action 3"):
        run_solver(initPolicy=[3] * 6)


@pytest.mark.parametrize("algorithm", ["mpi", "pi", "vi"])
def test_solve_average_matches_linear_program(algorithm):
    options = {"algorithm": algorithm, "criterion": "average", "tolerance": 1e-9}
    solver = run_solver(**options)
    # Minimise the gain g subject to g + h(s) >= r(s, a) + P(s, a) h.
    constraints = np.column_stack([-np.ones(R.size), (P - np.eye(6)[:, None]).reshape(R.size, 6)])
    expected_gain = linprog(np.eye(7)[0], constraints, -R.ravel(), bounds=(None, None)).fun
    assert solver.getGain() == pytest.approx(expected_gain, abs=1e-8)
    bias = np.array([solver.getBias(state) for state in range(6)])
    assert solver.getPolicy() == (R + P @ bias).argmax(axis=1).tolist()
    assert_allclose((R + P @ bias).max(axis=1) - bias, solver.getGain(), atol=1e-8)
    assert 0 <= solver.getGain("Upper") - solver.getGain("lower") <= 1e-9


@pytest.mark.parametrize("algorithm", ["mpi", "pi", "vi"])
def test_average_solution_matches_mdpsolver(original, algorithm):
    options = {"algorithm": algorithm, "criterion": "average", "tolerance": 1e-9}
    actual, expected = run_solver(**options), run_solver(original, **options)
    assert actual.getPolicy() == expected.getPolicy()
    bias = [actual.getBias(state) for state in range(6)]
    assert_allclose(bias, np.subtract(expected.getValueVector(), expected.getValue(0)), atol=1e-6)


def test_solve_average_handles_periodic_chain():
    cycle = {"rewards": [[1], [0]], "tranMatWithZeros": [[[0, 1]], [[1, 0]]]}
    assert run_solver(inputs=cycle, algorithm="vi", criterion="average").getGain() == pytest.approx(0.5, abs=5e-4)


def test_evaluate_matches_dense_reference():
    solver = create_solver()
    solver.evaluate([1] * 6, tolerance=1e-9)
    assert_allclose(solver.getValueVector(), compute_policy_values(P, R, [1] * 6, 0.9), atol=1e-9)
    solver.evaluate(criterion="average", tolerance=1e-9)
    assert solver.getGain() == pytest.approx(np.linalg.matrix_power(P[:, 1], 1000)[0] @ R[:, 1], abs=1e-9)
    assert (solver.getPolicy(), solver.getIterations()) == ([1] * 6, 0)


with_invalid_options = pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "lp"},
        {"tolerance": 0},
        {"update": "jacobi"},
        {"criterion": "total"},
        {"parIterLim": 0},
        {"SORrelaxation": 2, "update": "sor"},
    ],
)


@with_invalid_options
def test_mdpsolver_exits_on_same_options(original, options):
    with pytest.raises(SystemExit):
        run_solver(original, **options)


@with_invalid_options
def test_invalid_option_raises_both_system_exit_and_value_error(options):
    for error_type in SystemExit, ValueError:
        with pytest.raises(error_type, match=next(iter(options))):
            run_solver(**options)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"rewards": [[1]], "tranMatWithZeros": [[[0.5]]]}, "state 0, action 0 sum to 0.5"),
        ({"rewards": [[np.nan]], "tranMatWithZeros": [[[1]]]}, "state 0, action 0 is nan"),
        ({"rewards": [[1], []], "tranMatWithZeros": [[[1]], []]}, "state 1 has no action"),
        ({"rewards": [[1], [1]], "tranMatWithZeros": [[[1]]]}, "1 states, but the rewards have 2"),
        ({"rewards": [[1, 2]], "tranMatWithZeros": [[[1]]]}, "state 0 has 1 actions"),
        ({"rewardsElementwise": [[0, 1, 2]], "tranMatWithZeros": [[[1]]]}, r"rewards for actions \[1\]"),
        ({"rewardsElementwise": [[10**9, 0, 2]], "tranMatWithZeros": [[[1]]]}, "state 0 has no"),
        ({"rewardsElementwise": [[0, 0, 1], [0, 0, 2]], "tranMatElementwise": [[0, 0, 0, 1]]}, "twice"),
        ({"rewards": [[1]], "tranMatElementwise": [[0, 0, 0, 1], [0, 1, 0, 1]]}, "action 1 has transitions but no"),
        ({"rewards": [[1]], "tranMatElementwise": [[0, 0, 7, 1]]}, "is 7"),
        ({"rewards": [[1]], "tranMatProbs": [[[1]]], "tranMatColumns": [[[7]]]}, "leads to state 7"),
        ({"rewards": [[1]], "tranMatProbs": [[[1]]], "tranMatColumns": [[[0, 0]]]}, "length at state 0, action 0"),
    ],
)
def test_invalid_model_is_reported_by_solve_and_check_model(inputs, message):
    solver = create_solver(**inputs)
    with pytest.raises(ValueError, match=message) as exception_info:
        solver.solve()
    assert solver.checkModel() == [str(exception_info.value)]


def test_check_model_reports_row_sums_that_solve_accepts():
    solver = run_solver(inputs={"rewards": [[1]], "tranMatWithZeros": [[[1 - 1e-7]]]})
    assert "0.9999999" in solver.checkModel()[0]
    assert solver.checkModel(1e-6) == []


@pytest.mark.parametrize("column", ["0", 0.5, None, 2**31, 2**70, [0]])
def test_mdp_reports_location_of_invalid_column(column):
    with pytest.raises(TypeError, match=r"tranMatColumns\[0\]\[1\]"):
        create_solver(rewards=[[1, 1]], tranMatProbs=[[[1], [1]]], tranMatColumns=[[[0], [column]]])


def test_methods_reject_invalid_call_order_and_arguments():
    with pytest.raises(RuntimeError, match="mdp"):
        mdpsolver.model().solve()
    with pytest.raises(RuntimeError, match="solve"):
        create_solver().getPolicy()
    with pytest.raises(RuntimeError, match="discounted"):
        run_solver().getGain()
    for state in -1, 6:
        with pytest.raises(IndexError, match=str(state)):
            run_solver().getValue(state)
    with pytest.raises(TypeError, match="nested 2 deep"):
        create_solver(rewards=[1, 2])
