"""Thread counts and affinity masks under OpenMP thread binding. The runtime reads its settings once per process."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sparsemdp._kernels.affinity import find_libgomp_paths
from sparsemdp.runtime.threads import count_threads

if not hasattr(os, "sched_getaffinity") or count_threads(2) < 2 or not find_libgomp_paths():
    pytest.skip("needs libgomp and two CPUs", allow_module_level=True)

CPUS = sorted(os.sched_getaffinity(0))[:2]
BINDINGS = {
    "proc_bind": {"OMP_PROC_BIND": "true"},
    "places": {"OMP_PLACES": "cores"},
    "spread": {"OMP_PLACES": "threads", "OMP_PROC_BIND": "spread"},
    "cpu_affinity": {"GOMP_CPU_AFFINITY": f"{CPUS[1]} {CPUS[0]}"},
}
parametrize_bindings = pytest.mark.parametrize("binding", BINDINGS.values(), ids=BINDINGS)

SOLVE_AND_REPORT = """
import sparsemdp as sm
from sparsemdp.runtime.subprocesses import run_in_subprocess
from sparsemdp.runtime.threads import count_threads
mdp = sm.examples.garnet(scale=0.05)
sm.solve(mdp, discount=0.9)
result = [count_threads(), count_threads(8), sorted(os.sched_getaffinity(0)), run_in_subprocess(count_threads)]
"""


def run_script(script, variables, cpus=CPUS, launcher=()):
    """Return the `result` that `script` sets in a new process whose initial affinity mask is `cpus`."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_"))}
    source = f"import ctypes, json, os\nos.sched_setaffinity(0, {cpus})\n{script}\n"
    source += "os.write(1, json.dumps(result).encode() + b'\\n')"
    command = [*launcher, sys.executable, "-c", source]
    output = subprocess.run(command, env=environment | variables, stdout=subprocess.PIPE, check=True, timeout=300)
    return json.loads(output.stdout.splitlines()[-1])


@pytest.fixture
def bundled_libgomp(tmp_path):
    """A second copy of the runtime, with its own soname, as wheels bundle it."""
    original = Path(find_libgomp_paths()[0]).read_bytes()
    path = tmp_path / "libgomp-copy.so.1"
    path.write_bytes(original.replace(b"libgomp.so.1\0", b"libgomp-copy\0"))
    return str(path)


@parametrize_bindings
@pytest.mark.slow
def test_binding_preserves_affinity_of_process_and_children(binding):
    assert run_script(SOLVE_AND_REPORT, binding) == [2, 2, CPUS, 2]


@pytest.mark.parametrize(("binding_name", "cpu"), [("proc_bind", CPUS[1]), ("cpu_affinity", CPUS[0])])
@pytest.mark.slow
def test_binding_respects_the_initial_affinity_mask(binding_name, cpu):
    assert run_script(SOLVE_AND_REPORT, BINDINGS[binding_name], cpus=[cpu]) == [1, 1, [cpu], 1]


@pytest.mark.slow
def test_count_threads_is_one_for_single_openmp_place():
    assert run_script(SOLVE_AND_REPORT, {"OMP_PLACES": f"{{{CPUS[1]}}}"}) == [1, 1, [CPUS[1]], 1]


@pytest.mark.slow
def test_binding_respects_omp_num_threads():
    assert run_script(SOLVE_AND_REPORT, {"OMP_PROC_BIND": "true", "OMP_NUM_THREADS": "1"}) == [1, 2, CPUS, 1]


@pytest.mark.parametrize("is_bundled", [False, True])
@pytest.mark.slow
def test_import_undoes_binding_of_previously_loaded_libgomp(bundled_libgomp, is_bundled):
    path = bundled_libgomp if is_bundled else find_libgomp_paths()[0]
    script = f"ctypes.CDLL({path!r})\nassert len(os.sched_getaffinity(0)) == 1\n{SOLVE_AND_REPORT}"
    assert run_script(script, BINDINGS["proc_bind"]) == [2, 2, CPUS, 2]


@pytest.mark.slow
def test_count_threads_ignores_binding_of_later_loaded_libgomp(bundled_libgomp):
    script = f"""
from sparsemdp.runtime.threads import count_threads
ctypes.CDLL({bundled_libgomp!r})
result = len(os.sched_getaffinity(0)), count_threads()
"""
    assert run_script(script, BINDINGS["proc_bind"]) == [1, 2]


@pytest.mark.slow
def test_count_threads_is_unchanged_in_python_thread_after_solve():
    script = """
from concurrent.futures import ThreadPoolExecutor
import sparsemdp as sm
from sparsemdp.runtime.threads import count_threads
with ThreadPoolExecutor(1) as pool:
    pool.submit(sm.solve, sm.examples.garnet(scale=0.05), discount=0.9).result()
    result = pool.submit(count_threads).result()
"""
    assert run_script(script, BINDINGS["proc_bind"]) == 2


@pytest.mark.parametrize(("rank_count", "expected"), [(1, [2]), (2, [1, 1])])
@pytest.mark.slow
def test_mpi_ranks_divide_the_cpus(rank_count, expected):
    pytest.importorskip("mpi4py")
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if mpiexec is None:
        pytest.skip("needs mpiexec")
    script = """
from sparsemdp.distributed.communicator import MPICommunicator
communicator = MPICommunicator()
result = communicator.allgather(communicator.count_default_threads())
"""
    assert run_script(script, BINDINGS["proc_bind"], launcher=[mpiexec, "-n", str(rank_count)]) == expected
