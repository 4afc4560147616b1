"""A child process for CPU-bound jobs, which keeps the server responsive."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from crf_al.errors import CrfalError, StateError

JobParameters = ParamSpec("JobParameters")
ResultT = TypeVar("ResultT")
_TERMINATION_TIMEOUT_SECONDS = 2
_AUTOGROUP_PATH = Path("/proc/self/autogroup")
_AUTOGROUP_RETRY_SECONDS = 0.1  # Without root, Linux accepts one change of any autogroup in this interval.
_AUTOGROUP_MAX_ATTEMPTS = 20


class Worker:
    """Runs jobs one at a time, in submission order, in a process that starts on first use and again after a crash.

    It uses a pipe because `ProcessPoolExecutor` has no public way to terminate a running job before Python 3.14.
    """

    def __init__(self, nice_increment: int = 10) -> None:
        self._nice_increment = nice_increment
        self._dispatcher = ThreadPoolExecutor(max_workers=1)
        self._process_lock = threading.Lock()
        self._process: BaseProcess | None = None
        self._connection: Connection
        self._is_closed = False

    def run_job(
        self, function: Callable[JobParameters, ResultT], *args: JobParameters.args, **kwargs: JobParameters.kwargs
    ) -> ResultT:
        """Return `function(*args, **kwargs)`, computed in the child process. Any failure is raised as a CrfalError."""
        job = functools.partial(function, *args, **kwargs)
        result: ResultT = self._dispatcher.submit(self._dispatch_job, job).result()
        return result

    def close(self) -> None:
        """Terminate the running job and reject all later ones."""
        with self._process_lock:
            self._is_closed = True
        self._terminate_process()

    def _dispatch_job(self, job: Callable[[], object]) -> Any:
        try:
            connection = self._connect_to_process()
            connection.send(job)
            result = connection.recv()
        except (EOFError, OSError):
            self._terminate_process()
            raise StateError("The background process ended, possibly for lack of memory. Try again.") from None
        if isinstance(result, CrfalError):
            raise result
        return result

    def _connect_to_process(self) -> Connection:
        """Return the connection to the child process, starting one if none is alive."""
        with self._process_lock:
            if self._is_closed:
                raise StateError("The server is stopping. Start it again.")
            if self._process is None or not self._process.is_alive():
                _block_sigint()
                # A forked child would hang if this process had started the JVM.
                context = multiprocessing.get_context("spawn")
                self._connection, child_connection = context.Pipe()
                process = context.Process(
                    target=_serve_jobs, args=[child_connection, self._nice_increment], daemon=True
                )
                process.start()
                child_connection.close()
                self._process = process
            return self._connection

    def _terminate_process(self) -> None:
        with self._process_lock:
            if self._process is not None:
                self._process.terminate()
                self._process.join(_TERMINATION_TIMEOUT_SECONDS)
                self._process.kill()
                self._process.join()
                self._process = None


def _block_sigint() -> None:
    """Block SIGINT in this thread. A child inherits the mask, so Ctrl-C during its startup prints no traceback."""
    if os.name == "posix":
        resource_tracker.ensure_running()  # Starting the tracker unblocks SIGINT, so it must start first.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])


def _serve_jobs(connection: Connection, nice_increment: int) -> None:
    """Run the child's main loop: receive a job, and send back its result or its CrfalError."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The server handles Ctrl-C, and then terminates this process.
    os.environ["JOBLIB_MULTIPROCESSING"] = "0"  # Leaves the other cores to the server, and no orphan processes.
    if hasattr(os, "nice"):
        _lower_priority(nice_increment)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with contextlib.suppress(EOFError, OSError, KeyboardInterrupt):
        while True:
            job = connection.recv()
            connection.send(_execute_job(job))


def _lower_priority(nice_increment: int) -> None:
    """Raise this process's nice value and, on Linux, that of its autogroup.

    An autogroup is a session. Within one, a nice value has no effect on other sessions, such as the browser's.
    """
    nice_value = os.nice(nice_increment)
    with contextlib.suppress(OSError), _AUTOGROUP_PATH.open("wb", buffering=0) as autogroup_file:
        os.setsid()  # The server's autogroup must keep its priority.
        for _ in range(_AUTOGROUP_MAX_ATTEMPTS):
            if autogroup_file.write(b"%d" % nice_value):  # None on EAGAIN.
                return
            time.sleep(_AUTOGROUP_RETRY_SECONDS)


def _execute_job(job: Callable[[], object]) -> object:
    """Return the result of `job`, or a CrfalError that describes its failure."""
    # SIGTERM raises KeyboardInterrupt, so that the job unwinds and removes its temporary files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return job()
    except CrfalError as error:
        return error
    except OSError as error:
        return StateError(f"{error}. Check that the disk is not full and that the project is writable.")
    except Exception as error:
        traceback.print_exception(error)
        return StateError(f"{type(error).__name__}: {error}. The traceback is in the server's terminal.")
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _exit_with_parent() -> None:
    """Wait for the parent process to exit, even by SIGKILL, and then exit immediately."""
    if parent_process := multiprocessing.parent_process():
        parent_process.join()
        os._exit(1)
