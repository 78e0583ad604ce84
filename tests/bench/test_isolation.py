import multiprocessing
import os
import sys

import pytest

from sparsemdp.bench.isolation import JobError, JobTimeoutError, measure_job
from tests.bench import jobs


@pytest.mark.slow
def test_measure_job_uses_a_child_process_and_discards_its_stdout(capfd):
    measurement = measure_job(jobs.sleep_and_print, 0, 0.02)
    assert measurement.result != os.getpid()
    assert measurement.seconds >= 0.02
    assert capfd.readouterr().out == ""


@pytest.mark.slow
def test_measure_job_kills_the_child_at_the_timeout():
    with pytest.raises(JobTimeoutError, match=r"over 0\.05 s"):
        measure_job(jobs.sleep_and_print, 0, 1000, timeout=0.05)
    assert not multiprocessing.active_children()


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
@pytest.mark.slow
def test_measure_job_reports_the_peak_memory_of_the_timed_section():
    assert 35e6 < measure_job(jobs.allocate_memory, 40_000_000).memory < 50e6


@pytest.mark.parametrize(
    ("job", "expected_message"),
    [
        (jobs.raise_key_error, "KeyError: 'missing'"),
        (jobs.exit_process, "exited with code 7"),
        (jobs.return_without_timing, "exactly once"),
    ],
)
@pytest.mark.slow
def test_measure_job_reports_the_cause_of_a_failure(job, expected_message):
    with pytest.raises(JobError, match=expected_message):
        measure_job(job)
