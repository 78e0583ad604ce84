import math
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import sparsemdp as sm
from sparsemdp.runtime import threads
from sparsemdp.runtime.config import describe_build
from sparsemdp.runtime.threads import count_threads, read_cpu_quota
from tests.models import draw_pairs

SOLVE = partial(sm.solve, discount=0.95, threads=2)
needs_threads = pytest.mark.skipif(count_threads(2) < 2, reason="needs OpenMP and two cores")


@pytest.fixture(scope="module")
def reference_solution():
    return SOLVE(sm.MDP.from_pairs(*draw_pairs(np.random.default_rng(0), 20_000, 4, 5)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start_method", multiprocessing.get_all_start_methods())
@pytest.mark.slow
def test_solve_runs_in_worker_process_after_threaded_solve(reference_solution, start_method):
    SOLVE(reference_solution.mdp)
    with multiprocessing.get_context(start_method).Pool(1) as pool:
        actual = pool.apply_async(SOLVE, [reference_solution.mdp]).get(timeout=300)
    np.testing.assert_array_equal(actual.values, reference_solution.values)
    np.testing.assert_array_equal(SOLVE(reference_solution.mdp).values, reference_solution.values)


def test_solve_is_thread_safe_on_shared_model(reference_solution):
    with ThreadPoolExecutor(4) as pool:
        for actual in pool.map(SOLVE, [reference_solution.mdp] * 8):
            np.testing.assert_array_equal(actual.values, reference_solution.values)


@needs_threads
def test_count_threads_defaults_to_threadpoolctl_limit():
    with threadpool_limits(2, "openmp"):
        with threadpool_limits(1, "openmp"):
            assert (count_threads(), count_threads(2)) == (1, 2)
        assert count_threads() == 2


@needs_threads
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity")
def test_count_threads_is_capped_by_affinity():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert (count_threads(), count_threads(8)) == (1, 1)
    finally:
        os.sched_setaffinity(0, cores)


@needs_threads
def test_count_threads_is_capped_by_cpu_quota(monkeypatch):
    monkeypatch.setattr(threads, "CPU_QUOTA", 1)
    assert (count_threads(), count_threads(8)) == (1, 1)


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "5000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/jobs/7", {"jobs/cpu.max": "300000 100000", "jobs/7/cpu.max": "800000 100000"}, 3),
        ("2:cpu,cpuacct:/docker/7", {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ("1:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        ("3:cpuset:/", {"cpu.max": "100000 100000"}, math.inf),
    ],
)
def test_read_cpu_quota_parses_cgroup_v1_and_v2(tmp_path, membership, files, expected):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert read_cpu_quota(tmp_path, tmp_path / "membership") == expected


def test_read_cpu_quota_is_infinite_without_cgroups(tmp_path):
    assert read_cpu_quota(tmp_path, tmp_path / "missing") == math.inf


@pytest.mark.skipif(os.environ.get("SPARSEMDP_OPENMP") not in ("0", "1"), reason="SPARSEMDP_OPENMP is not set")
def test_describe_build_matches_requested_openmp_setting():
    assert (describe_build()["OpenMP"] == "on") == (os.environ["SPARSEMDP_OPENMP"] == "1")


def test_show_config_prints_version_and_openmp_status(capsys):
    sm.show_config()
    assert f"sparsemdp: {sm.__version__}\nOpenMP: o" in capsys.readouterr().out
