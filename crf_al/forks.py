"""Short tasks in forked processes, which start in milliseconds and inherit the parent's memory."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

Argument = TypeVar("Argument")
Result = TypeVar("Result")


def can_fork() -> bool:
    """Return whether this is a Linux process with one thread. A fork lacks the others, such as a JVM's or a BLAS's."""
    with contextlib.suppress(OSError):
        return sys.platform == "linux" and len(list(Path("/proc/self/task").iterdir())) == 1
    return False


def map_in_forks(
    function: Callable[[Argument], Result], items: Sequence[Argument], process_count: int
) -> Iterator[Result]:
    """Yield `function(item)` for each item, from up to `process_count` processes. This one takes the first items.

    `function` may be a closure. It must not use the database, and its side effects in a child are lost.
    """
    process_count = min(process_count, len(items))
    if process_count < 2 or not can_fork():
        yield from map(function, items)
        return
    own_items, *child_items = (
        items[index * len(items) // process_count : (index + 1) * len(items) // process_count]
        for index in range(process_count)
    )
    with contextlib.ExitStack() as stack:
        result_getters = [stack.enter_context(_start_child(function, part)) for part in child_items]
        yield from map(function, own_items)
        for get_results in result_getters:
            yield from get_results()


@contextlib.contextmanager
def _start_child(
    function: Callable[[Argument], Result], items: Sequence[Argument]
) -> Iterator[Callable[[], list[Result]]]:
    """Yield a function that waits for the results. A child that is still running at the end of the block is killed.

    If the child fails or cannot start, this process computes its items, so that an exception is raised here.
    """
    process_id: int | None = None

    def get_results() -> list[Result]:
        nonlocal process_id
        if process_id:
            has_succeeded = _wait_for_exit(process_id)
            process_id = None
            if has_succeeded:
                result_file.seek(0)
                return [pickle.load(result_file) for _ in items]
        return list(map(function, items))

    # A pipe would block the child until the parent reads, and is slow for tens of megabytes.
    with os.fdopen(os.memfd_create("results"), "w+b") as result_file:
        with contextlib.suppress(OSError):
            process_id = os.fork()
        if process_id == 0:
            try:
                for item in items:
                    pickle.dump(function(item), result_file, pickle.HIGHEST_PROTOCOL)
                result_file.flush()
                os._exit(0)
            finally:
                os._exit(1)
        try:
            yield get_results
        finally:
            if process_id:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process_id, signal.SIGKILL)
                _wait_for_exit(process_id)


def _wait_for_exit(process_id: int) -> bool:
    """Return whether the child exited with status 0. That is unknown if the application ignores SIGCHLD."""
    with contextlib.suppress(ChildProcessError):
        return os.waitpid(process_id, 0)[1] == 0
    return False
