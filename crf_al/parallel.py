"""Parallel execution of independent tasks. Results keep the order of the tasks and do not depend on `jobs`."""

from __future__ import annotations

import contextlib
import itertools
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from crf_al.errors import SetupError, import_extra
from crf_al.forks import can_fork, map_in_forks

Argument = TypeVar("Argument")
Result = TypeVar("Result")
_ITEMS_PER_TASK = 6
_MAX_THREADS = 4
_thread_limit: ContextVar[int] = ContextVar("thread_limit", default=0)
"""This process's share of the cores while its forks run, or 0."""
_worker_shared_objects: dict[bytes, Any] = {}
"""In a worker process: the shared argument of the current `map_stream` call, by call id."""


def run_tasks(
    function: Callable[..., Result],
    task_arguments: Iterable[tuple[Any, ...]],
    jobs: int | None,
    *,
    use_processes: bool = True,
    max_workers: int | None = None,
    idle_timeout_seconds: int = 300,
) -> Iterator[Result]:
    """Yield `function(*arguments)` for each task.

    `jobs` is joblib's `n_jobs`. If it is None, all cores up to `max_workers` are used when `use_processes` is set,
    and otherwise the tasks run in this process, because starting a worker takes most of a second.
    """
    if not is_cluster_active() and (jobs == 1 or (jobs is None and not use_processes)):
        return itertools.starmap(function, task_arguments)
    import joblib

    worker_count = jobs or (min(max_workers, joblib.cpu_count()) if max_workers else -1)
    executor = joblib.Parallel(
        worker_count, return_as="generator", batch_size=1, max_nbytes=None, idle_worker_timeout=idle_timeout_seconds
    )
    results: Iterator[Result] = executor(joblib.delayed(function)(*arguments) for arguments in task_arguments)
    return results


def map_in_threads(function: Callable[[Argument], Result], items: Sequence[Argument], jobs: int | None) -> list[Result]:
    """Map a function that spends its time in NumPy or SciPy, which release the GIL."""
    thread_count = min(_count_local_workers(jobs), len(items))
    if thread_count < 2:
        return list(map(function, items))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(thread_count) as executor:
        return list(executor.map(function, items))


def map_in_processes(
    function: Callable[[Argument], Result], items: Sequence[Argument], jobs: int | None
) -> list[Result]:
    """Map a function that holds the GIL, and is too short to start a worker for. See `map_in_forks`."""
    return list(map_in_forks(function, items, _count_local_workers(jobs)))


def _count_local_workers(jobs: int | None) -> int:
    return min(jobs if jobs and jobs > 0 else _count_available_cores(), _MAX_THREADS)


def _count_available_cores() -> int:
    if core_share := _thread_limit.get():
        return core_share
    # joblib sets OMP_NUM_THREADS in each worker to its share of the cores. Importing joblib to ask takes too long.
    thread_limit = os.environ.get("OMP_NUM_THREADS", "")
    if thread_limit.isdecimal():
        return max(1, int(thread_limit))
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def map_stream(
    function: Callable[[Argument, Any], Result], shared: Argument, items: Iterable[Any], jobs: int | None
) -> Iterator[Result]:
    """Yield `function(shared, item)` for an unbounded stream of items. Each worker receives `shared` once."""
    items = iter(items)
    first_items = list(itertools.islice(items, 2))
    items = itertools.chain(first_items, items)
    if not is_cluster_active() and (jobs == 1 or len(first_items) < 2):
        return (function(shared, item) for item in items)
    return (_map_in_fork_pool if can_fork() and not is_cluster_active() else _map_with_joblib)(
        function, shared, items, jobs
    )


def _map_in_fork_pool(
    function: Callable[[Argument, Any], Result], shared: Argument, items: Iterator[Any], jobs: int | None
) -> Iterator[Result]:
    """A fork starts in milliseconds, and inherits the imported modules and `shared`."""
    worker_count = _count_jobs(jobs)
    first_items = list(itertools.islice(items, worker_count + 1))
    if worker_count == 1:
        yield from (function(shared, item) for item in itertools.chain(first_items, items))
        return
    if len(first_items) <= worker_count:  # A pool only pays if its workers can reuse their caches.
        function_with_share = partial(_call_with_thread_limit, worker_count // len(first_items), function, shared)
        yield from map_in_forks(function_with_share, first_items, worker_count)
        return
    import multiprocessing
    from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor

    call_id = os.urandom(8)
    executor = ProcessPoolExecutor(
        worker_count, multiprocessing.get_context("fork"), _initialize_fork, (call_id, shared)
    )
    try:
        futures: deque[Future[list[Result]]] = deque()
        for item in itertools.chain(first_items, items):
            futures.append(executor.submit(_map_group, function, call_id, b"", [item]))
            if len(futures) > worker_count:
                yield from futures.popleft().result()
        while futures:
            yield from futures.popleft().result()
    except BrokenExecutor as error:
        raise SetupError("A worker process was killed, probably for lack of memory. Try fewer --jobs.") from error
    finally:
        executor.shutdown(cancel_futures=True)


def _call_with_thread_limit(thread_count: int, function: Callable[..., Result], *arguments: object) -> Result:
    token = _thread_limit.set(thread_count)
    try:
        return function(*arguments)
    finally:
        _thread_limit.reset(token)


def _count_jobs(jobs: int | None) -> int:
    if jobs and jobs > 0:
        return jobs
    if jobs is None and (core_count := _count_available_cores()) <= _MAX_THREADS:
        return core_count
    import joblib  # It is slow to import, but knows a container's CPU quota.

    return int(joblib.effective_n_jobs(jobs or -1))


def _initialize_fork(call_id: bytes, shared: object) -> None:
    """Store `shared`, leave Ctrl-C to the parent process, and exit if that process is killed."""
    import multiprocessing

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    _worker_shared_objects[call_id] = shared
    os.environ["OMP_NUM_THREADS"] = "1"
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _map_with_joblib(
    function: Callable[[Argument, Any], Result], shared: Argument, items: Iterator[Any], jobs: int | None
) -> Iterator[Result]:
    import pickle

    import joblib

    call_id = os.urandom(8)
    pickled_shared = pickle.dumps(shared, pickle.HIGHEST_PROTOCOL)
    max_pending_tasks = 2 * max(1, joblib.effective_n_jobs(jobs or -1))
    # joblib reads ahead without limit if the consumer is slow, so it receives a bounded number of tasks at a time.
    while groups := [
        group for _ in range(max_pending_tasks) if (group := list(itertools.islice(items, _ITEMS_PER_TASK)))
    ]:
        for results in run_tasks(_map_group, [(function, call_id, pickled_shared, group) for group in groups], jobs):
            yield from results


def _map_group(
    function: Callable[[Any, Any], Result], call_id: bytes, pickled_shared: bytes, items: list[Any]
) -> list[Result]:
    import pickle

    shared = _worker_shared_objects.get(call_id)
    if shared is None:
        _worker_shared_objects.clear()
        shared = _worker_shared_objects[call_id] = pickle.loads(pickled_shared)
    return [function(shared, item) for item in items]


def is_cluster_active() -> bool:
    joblib = sys.modules.get("joblib")
    return joblib is not None and "Dask" in type(joblib.parallel.get_active_backend()[0]).__name__


@contextlib.contextmanager
def connect_cluster(address: str | None, timeout_seconds: int = 10) -> Iterator[None]:
    """Run the block's tasks on the Dask cluster whose scheduler is at `address`, or locally if that is None."""
    if address is None:
        yield
        return
    distributed = import_extra("distributed", "dask")
    import joblib

    try:
        client = distributed.Client(address, timeout=timeout_seconds)
    except (OSError, ValueError) as error:
        raise SetupError(f"No Dask scheduler answers at {address} ({error}). Check the address.") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=timeout_seconds)
        except TimeoutError as error:
            raise SetupError(
                f"The Dask cluster at {address} has no workers after {timeout_seconds} seconds. "
                f"Start one with `dask worker {address}`, or omit --scheduler."
            ) from error
        with joblib.parallel_config(backend="dask"):
            yield
