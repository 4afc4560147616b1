"""Results go to standard output; messages and progress bars go to standard error."""

from __future__ import annotations

import json
import time
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click
from msgspec import Struct, to_builtins

if TYPE_CHECKING:
    from crf_al.project.evaluation import ExcludedCounts
    from crf_al.project.status import ProjectStatus
    from crf_al.web.server import Server

T = TypeVar("T")


class ServerOutput(Struct):
    url: str
    token: str | None


def print_message(message: str) -> None:
    click.echo(message, err=True)


def print_next_step(summary: str, next_step: str) -> None:
    print_message(f"{summary}\nNext: {next_step}")


def print_result(result: object, as_json: bool, lines: Iterable[str] = ()) -> None:
    """Print `result`, which consists of JSON types and structs, if `as_json` is set, and otherwise `lines`."""
    if as_json:
        click.echo(json.dumps(result, ensure_ascii=False, indent=2, default=to_builtins))
    else:
        click.echo("".join(f"{_replace_control_characters(line)}\n" for line in lines), nl=False)


def print_excluded_counts(excluded: ExcludedCounts) -> None:
    if excluded["trained"]:
        print_message(f"Left out {format_count(excluded['trained'], 'text')} that the tagger was trained on.")
    if excluded["predicted"]:
        print_message(f"Left out {format_count(excluded['predicted'], 'text')} whose spans are unreviewed predictions.")


def print_server_address(server: Server, message: str, as_json: bool) -> None:
    print_result(ServerOutput(server.url, server.token), as_json, [server.login_url])
    print_message(f"{message} Press Ctrl-C to stop.")


def is_file_output(out: Path | None) -> bool:
    """Return whether `out` names a file, so that standard output is free for a `--json` result."""
    return out is not None and str(out) != "-"


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """Return the lines of a table. Numeric columns are right-aligned, and floats are shown as percentages."""
    columns = []
    for values in zip(header, *rows, strict=True):
        cells = list(map(_format_cell, values))
        width = max(map(_measure_width, cells))
        is_numeric = any(isinstance(value, int | float) for value in values)
        columns.append([_pad_cell(cell, width, align_right=is_numeric) for cell in cells])
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


def format_f1(f1: float, low: float, high: float, entity_count: int, text_count: int) -> str:
    """Return an F1 score with its interval and its sample size, in the form that all commands use."""
    return (
        f"{100 * f1:.1f} (90% interval: {100 * low:.1f} to {100 * high:.1f}), from {entity_count:,} "
        f"{'entity' if entity_count == 1 else 'entities'} in {format_count(text_count, 'text')}"
    )


def format_scores(status: ProjectStatus) -> Iterator[str]:
    """Yield a line for each F1 score that `status` has."""
    if estimate := status.estimate:
        f1 = format_f1(estimate.f1, estimate.low, estimate.high, estimate.entity_count or 0, estimate.text_count)
        yield f"Estimated F1 on new texts: {f1}"
    if gold := status.gold_score:
        yield f"F1 on {gold.source}: {format_f1(gold.f1, gold.low, gold.high, gold.entity_count, gold.text_count)}"


def format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _format_cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case float():
            return f"{100 * value:.1f}"
        case int():
            return f"{value:,}"
    return str(value)


def _pad_cell(cell: str, width: int, *, align_right: bool) -> str:
    padding = " " * (width - _measure_width(cell))
    return padding + cell if align_right else cell + padding


def _measure_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    base_characters = (character for character in text if not unicodedata.combining(character))
    return sum(2 if unicodedata.east_asian_width(character) in ("W", "F") else 1 for character in base_characters)


def _replace_control_characters(line: str) -> str:
    """Prevent corpus text from sending escape sequences to the terminal."""
    return "".join("\ufffd" if unicodedata.category(character) == "Cc" else character for character in line)


class ProgressReporter:
    """Shows a progress bar for work that takes longer than `delay_seconds`. Shorter work does not import rich."""

    def __init__(self, delay_seconds: float = 0.5) -> None:
        self._delay_seconds = delay_seconds
        self._is_tracking = False

    def track(self, items: Iterable[T], description: str, total: int | None, /) -> Iterator[T]:
        if self._is_tracking:  # The outer bar covers nested work.
            yield from items
            return
        self._is_tracking = True
        try:
            remaining_items = iter(items)
            start_time = time.monotonic()
            for completed_count, item in enumerate(remaining_items, 1):
                yield item
                if time.monotonic() - start_time > self._delay_seconds:
                    yield from _iter_with_bar(remaining_items, description, total, completed_count)
        finally:
            self._is_tracking = False


def _iter_with_bar(items: Iterator[T], description: str, total: int | None, completed_count: int) -> Iterator[T]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task_id = bar.add_task(description, total=total, completed=completed_count)
        for item in items:
            yield item
            bar.advance(task_id)
