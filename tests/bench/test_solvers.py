from contextlib import nullcontext

import pytest

from sparsemdp import examples
from sparsemdp.bench import solvers
from sparsemdp.bench.solvers import SOLVERS, select_solvers


@pytest.mark.parametrize("name", SOLVERS)
def test_solver_handles_unequal_action_counts(name):
    package, job = SOLVERS[name]
    if solvers.get_installed_version(package) is None:
        pytest.skip(f"{package} is not installed")
    assert job(nullcontext(), examples.three_state.pairs(), 0.9, 1e-6) == pytest.approx([10, 2, 0], abs=2e-6)


def test_select_solvers_expands_groups_in_execution_order(monkeypatch):
    monkeypatch.setattr(solvers, "get_installed_version", lambda package: "1")
    assert select_solvers(["storm", "mdpsolver", "sparsemdp", "storm"]) == [
        "sparsemdp",
        "storm",
        "mdpsolver-mpi",
        "mdpsolver-mpi-gs",
        "mdpsolver-vi",
    ]
    assert select_solvers(["methods", "peers"]) == select_solvers() == list(SOLVERS)


@pytest.mark.parametrize("requested_name", ["storm", "quantecon", "peers"])
def test_select_solvers_omits_a_missing_baseline_unless_requested(monkeypatch, requested_name):
    monkeypatch.setattr(solvers, "get_installed_version", {"sparsemdp": "1"}.get)
    assert select_solvers() == select_solvers(["methods"])
    with pytest.raises(ModuleNotFoundError, match=r"pip install -e \"\.\[bench\]\""):
        select_solvers([requested_name])


@pytest.mark.parametrize("solver_name", ["mdpsolver", "mdpsolver-vi"])
def test_select_solvers_suggests_installing_mdpsolver_separately(monkeypatch, solver_name):
    monkeypatch.setattr(solvers, "get_installed_version", lambda package: None if package == "mdpsolver" else "1")
    assert select_solvers() == [name for name in SOLVERS if not name.startswith("mdpsolver")]
    with pytest.raises(ModuleNotFoundError, match="pip install mdpsolver"):
        select_solvers([solver_name])


def test_select_solvers_rejects_an_unknown_name():
    with pytest.raises(ValueError, match=r"unknown solver 'cplex', expected one of: sparsemdp"):
        select_solvers(["cplex"])
