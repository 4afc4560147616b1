"""The command sources, and the table of label sources that other commands print too."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import click

from crf_al.cli import options
from crf_al.cli.output import format_count, format_table, print_next_step, print_result
from crf_al.project import Project
from crf_al.schemas import SourceStatistics


@click.command("sources")
@click.option("--remove", "removed_names", metavar="NAME", multiple=True, help="Remove this source. Repeatable.")
@options.project_and_json
def manage_sources(removed_names: tuple[str, ...], project: Project, as_json: bool) -> None:
    """List the label sources with their estimated precision and recall, or remove one.

    \b
    Examples:
      crfal sources
      crfal sources --remove old-model
    """
    if removed_names:
        project.remove_sources(*removed_names)
    sources = project.list_sources()
    print_result(sources, as_json, [*format_sources(sources), *_format_estimates(sources)])
    print_next_step(
        f"The project has {format_count(len(sources), 'source')}."
        if sources
        else "There are no predictions or learned terms.",
        "crfal weak-label --predictions FILE, to add or replace one",
    )


def format_sources(sources: Sequence[SourceStatistics]) -> Iterator[str]:
    if not sources:
        return
    header = ("Source", "Coverage", "Overlap", "Conflicts", "Reviewed spans", "Precision", "Recall")
    rows = [
        (
            source.name,
            source.coverage,
            source.overlap,
            source.conflicts,
            source.reviewed.span_count,
            source.reviewed.precision,
            source.reviewed.recall,
        )
        for source in sources
    ]
    yield from format_table(header, rows)
    yield ""


def _format_estimates(sources: Sequence[SourceStatistics]) -> list[str]:
    rows = [
        (source.name, label, scores.precision, scores.recall)
        for source in sources
        for label, scores in source.estimated_by_label.items()
    ]
    return format_table(("Source", "Label", "Estimated precision", "Estimated recall"), rows) if rows else []
