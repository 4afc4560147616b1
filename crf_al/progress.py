"""Progress reporting for long operations. The library prints nothing; an application may install a reporter."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Protocol, TypeVar

Item = TypeVar("Item")


class Reporter(Protocol):
    def track(self, items: Iterable[Item], description: str, total: int | None, /) -> Iterator[Item]: ...


current_reporter: ContextVar[Reporter | None] = ContextVar("current_reporter", default=None)


def track_progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    reporter = current_reporter.get()
    return reporter.track(items, description, total) if reporter else iter(items)
