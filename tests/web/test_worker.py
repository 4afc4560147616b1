import contextlib
import ctypes
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from crf_al import limits
from crf_al.errors import InputError, StateError
from crf_al.web.worker import Worker

AUTOGROUP_PATH = Path("/proc/self/autogroup")
PR_CAPBSET_DROP = 24
CAP_SYS_ADMIN = 21


@pytest.fixture
def worker():
    with contextlib.closing(Worker()) as worker:
        yield worker


@pytest.mark.skipif(not hasattr(os, "nice"), reason="This test needs POSIX process priorities.")
def test_worker_runs_jobs_in_low_priority_process(worker):
    assert worker.run_job(os.getpid) != os.getpid()
    assert worker.run_job(os.nice, 0) > 0


@pytest.mark.skipif(sys.platform != "linux", reason="This test needs Linux.")
def test_concurrent_workers_lower_priority_of_own_autogroups_only():
    def drop_admin_capability():
        """Subject this thread's child processes to the kernel's rate limit, which does not apply to root."""
        ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN, 0, 0, 0)

    def check_worker(nice_increment):
        with contextlib.closing(Worker(nice_increment)) as worker:
            if has_autogroups:
                nice_value = worker.run_job(os.nice, 0)
                assert worker.run_job(AUTOGROUP_PATH.read_text).endswith(f" nice {nice_value}\n")
            else:  # A separate session has no use.
                assert worker.run_job(os.getsid, 0) == os.getsid(0)

    has_autogroups = os.access(AUTOGROUP_PATH, os.W_OK)
    server_autogroup = has_autogroups and AUTOGROUP_PATH.read_text()  # Empty in the kernel's default group.
    with ThreadPoolExecutor(initializer=drop_admin_capability) as executor:
        list(executor.map(check_worker, [10, 10, 19]))
    assert (has_autogroups and AUTOGROUP_PATH.read_text()) == server_autogroup


def test_worker_keeps_process_after_job_error(worker):
    initial_pid = worker.run_job(os.getpid)
    with pytest.raises(InputError, match="must be a string"):
        worker.run_job(limits.validate_text, 1)
    with pytest.raises(StateError, match="ZeroDivisionError"):
        worker.run_job(divmod, 1, 0)
    assert worker.run_job(os.getpid) == initial_pid


def test_worker_restarts_process_after_crash(worker):
    initial_pid = worker.run_job(os.getpid)
    with pytest.raises(StateError, match="ended"):
        worker.run_job(os._exit, 1)
    assert worker.run_job(os.getpid) != initial_pid


def test_close_terminates_running_job_and_rejects_later_jobs(worker, tmp_path, wait_until):
    marker_path = tmp_path / "started"
    job_source = f"import time; open({str(marker_path)!r}, 'w').close(); time.sleep(30)"
    with ThreadPoolExecutor() as executor:
        running_job = executor.submit(worker.run_job, exec, job_source)
        wait_until(marker_path.exists)
        worker.close()
        with pytest.raises(StateError, match="ended"):
            running_job.result()
    with pytest.raises(StateError, match="stopping"):
        worker.run_job(os.getpid)
