"""The commands reviewers and conflicts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec import structs

from crf_al.cli import options
from crf_al.cli.annotation import reviewer_option
from crf_al.cli.output import format_count, format_table, is_file_output, print_next_step, print_result
from crf_al.project import Project

if TYPE_CHECKING:
    from crf_al.project.conflicts import Conflict
    from crf_al.project.reviewers import ReviewerSummary


@click.command("reviewers")
@click.option("--overlap", type=click.FloatRange(0, 1), help="Send this fraction of the texts to two reviewers.")
@options.project_and_json
def show_reviewers(overlap: float | None, project: Project, as_json: bool) -> None:
    """List the reviewers, and their span F1 against each other.

    \b
    Examples:
      crfal reviewers --overlap 0.1
      crfal select --reviewer NAME --out batch.jsonl
      crfal reviewers
    """
    if overlap is not None:
        project.set_overlap(overlap)
    summary = project.summarize_reviewers()
    print_result(summary, as_json, _format_reviewers(summary))
    print_next_step(
        f"{100 * summary.overlap:g}% of the texts go to two reviewers.",
        "crfal conflicts" if summary.agreement else "crfal select --reviewer NAME, or crfal review",
    )


def _format_reviewers(summary: ReviewerSummary) -> Iterator[str]:
    if summary.text_counts:
        yield from format_table(["Reviewer", "Texts"], summary.text_counts.items())
    for pair in summary.agreement:
        yield from ("", f"{' and '.join(pair.reviewers)}, on {format_count(pair.text_count, 'text')}:")
        rows = [*pair.labels.items(), ("All labels", pair.total)]
        yield from format_table(
            ["Label", "F1", "Both", *pair.reviewers],
            ((label, row.f1, row.shared_count, *row.span_counts) for label, row in rows),
        )


@click.command("conflicts")
@click.option(
    "--settle",
    nargs=2,
    metavar="ID VERSION",
    help="Make a version the text's review. VERSION is its number or its reviewer.",
)
@reviewer_option
@click.option("--out", type=options.FILE, help="Write the conflicts as a batch, whose import settles them.")
@click.option("--format", "output_format", metavar="NAME", help="The batch's format.  [default: by the extension]")
@options.force
@options.project_and_json
def manage_conflicts(
    settle: tuple[str, str] | None,
    reviewer: str | None,
    out: Path | None,
    output_format: str | None,
    force: bool,
    project: Project,
    as_json: bool,
) -> None:
    """List or settle the texts whose annotations disagree.

    Until it is settled, a text keeps the review that it had, if any.

    \b
    Examples:
      crfal conflicts
      crfal conflicts --settle t3f09a1c47b52 2
      crfal conflicts --out conflicts.jsonl    # correct or confirm each, then import it
    """
    from crf_al.project.conflicts import export_conflicts

    if settle:
        project.settle_conflict(*settle, reviewer=reviewer)
    conflicts = (
        export_conflicts(project.workspace, out, output_format, force=force) if out else project.list_conflicts()
    )
    if out is None or is_file_output(out):
        lines = () if out or settle else _format_conflicts(conflicts)
        print_result({"conflicts": list(map(_serialize_conflict, conflicts))}, as_json, lines)
    next_step = f"correct the spans or confirm them, then run crfal import {out}"
    print_next_step(
        f"{f'Settled {settle[0]}. ' if settle else ''}The project has {format_count(len(conflicts), 'open conflict')}.",
        "crfal train" if not conflicts else next_step if out else "crfal conflicts --settle ID VERSION",
    )


def _serialize_conflict(conflict: Conflict) -> dict[str, Any]:
    from crf_al.formats import serialize_record
    from crf_al.text import Record

    text = conflict.task.text
    versions = [
        structs.replace(item, spans=serialize_record(Record(text, item.spans))["spans"]) for item in conflict.versions
    ]
    return {"id": conflict.public_id, "text": text, "versions": versions}


def _format_conflicts(conflicts: Sequence[Conflict]) -> Iterator[str]:
    from crf_al.project.conflicts import describe_version

    for conflict in conflicts:
        yield f"{conflict.public_id}: {' '.join(conflict.task.text.split())}"
        for number, version in enumerate(conflict.versions, 1):
            yield f"  {number}. {describe_version(conflict.task.text, version)}{' (current)' * version.is_current}"
