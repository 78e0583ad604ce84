"""The package namespace, checked in new interpreters, where no lazy import has been resolved yet."""

import subprocess
import sys

import pytest

LAZY_SUBPACKAGES = ["analysis", "compat", "distributed", "examples", "io", "plot"]
OPTIONAL_LIBRARIES = ["pandas", "matplotlib", "tqdm", "mpi4py", "gymnasium", "quantecon", "stormpy", "mdptoolbox"]


def run_script(script):
    return subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, check=True).stdout


def test_import_and_dir_load_no_optional_module():
    loaded = run_script("import sys, sparsemdp; dir(sparsemdp); print(*sys.modules)").split()
    deferred = [f"sparsemdp.{name}" for name in [*LAZY_SUBPACKAGES, "solvers.average", "cli", "bench"]]
    assert "sparsemdp.model.mdp" in loaded
    assert {*deferred, *OPTIONAL_LIBRARIES, "scipy.optimize", "scipy.sparse.linalg"} & {*loaded} == set()


def test_cli_import_does_not_load_bench_package():
    assert "sparsemdp.bench" not in run_script("import sys, sparsemdp.cli.bench; print(*sys.modules)").split()


@pytest.mark.slow
def test_subpackages_resolve_without_optional_libraries():
    script = f"""
import sys
sys.modules.update(dict.fromkeys({OPTIONAL_LIBRARIES}))
import sparsemdp as sm
print(*(getattr(sm, name).__name__ for name in {LAZY_SUBPACKAGES}))
try:
    sm.solve(sm.examples.two_state(), discount=0.9).to_frame()
except ModuleNotFoundError as error:
    print(error)
"""
    names, message = run_script(script).splitlines()
    assert names.split() == [f"sparsemdp.{name}" for name in LAZY_SUBPACKAGES]
    assert 'pip install -e ".[cli]"' in message


@pytest.mark.parametrize(
    "script",
    [
        "from sparsemdp import *; print(all(callable(globals()[name]) for name in sm.__all__))",
        "print(dir(sm) == sorted(sm.__all__) and not hasattr(sm, 'missing'))",
        "import pickle; print(pickle.loads(b'csparsemdp\\nAverageSolution\\n.') is sm.AverageSolution)",
        "import pickle; print(pickle.loads(pickle.dumps(sm.load)) is sm.io.load)",
        "import pydoc; print('solve_average(mdp' in pydoc.plain(pydoc.render_doc(sm)))",
    ],
    ids=["star_import", "dir", "unpickle_public_path", "pickle", "help"],
)
@pytest.mark.slow
def test_lazy_names_behave_as_ordinary_attributes(script):
    assert run_script(f"import sparsemdp as sm; {script}") == "True\n"
