"""The commands status, report and export."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec import Struct

from crf_al.cli import options
from crf_al.cli.output import (
    format_count,
    format_scores,
    format_table,
    is_file_output,
    print_excluded_counts,
    print_message,
    print_next_step,
    print_result,
)
from crf_al.cli.sources import format_sources
from crf_al.project import Project

if TYPE_CHECKING:
    from crf_al.formats import ReadOptions
    from crf_al.project.status import ProjectStatus

_EXPORT_NAMES = ("reviewed", "holdout", "weak", "predicted", "dictionary")
_MAX_PRINTED_ROUNDS = 12


class ExportOutput(Struct):
    what: str
    records: int
    out: str


@click.command("status")
@options.project_and_json
def show_status(project: Project, as_json: bool) -> None:
    """Show the rounds, the effort, the quality, and whether to stop.

    \b
    Example:
      crfal status --json
    """
    from crf_al.project.language_detection import check_project_language
    from crf_al.project.status import get_status

    status = get_status(project.workspace, compute_scores=True)
    check_project_language(project.workspace.load_snapshot())
    print_result(status, as_json, _format_status(status))
    print_message(f"Next: {_suggest_next_command(status)}")


def _suggest_next_command(status: ProjectStatus) -> str:
    if status.should_stop:
        return "crfal tag FILE" if status.has_current_tagger else "crfal train"
    if not status.is_committee_current:
        return "crfal bag-train --n 10"
    return "crfal import FILE" if status.open_query_count else "crfal select --m 50 --out batch.jsonl"


def _format_status(status: ProjectStatus) -> Iterator[str]:
    phase = f", phase {status.phase} of {status.phase_count}" if status.phase_count > 1 else ""
    yield f"Project   {status.project_path} ({status.settings.language}, {status.settings.method}{phase})"
    yield (
        f"Texts     {status.text_count:,}, of which {status.unreviewed_count:,} unreviewed "
        f"and {status.open_query_count:,} in the open batch"
    )
    yield (
        f"Reviews   {status.review_count:,}, and {status.holdout_count:,} held out; "
        f"{format_count(status.word_count, 'word')} read"
    )
    yield "Spans     " + ", ".join(f"{label} {count:,}" for label, count in status.span_counts.items())
    if status.partial_review_count:
        yield f"          {format_count(status.partial_review_count, 'review')} came before a label was added"
    if status.tagger:
        yield f"Tagger    {'up to date' if status.tagger.is_current else 'outdated; it is retrained on its next use'}"
    else:
        yield "Tagger    none"
    yield from (f"Quality   {line}" for line in format_scores(status))
    yield f"Advice    {'Stop' if status.should_stop else 'Go on'}. {status.stopping_reason}"
    if status.sources or status.rounds:
        yield ""
    yield from format_sources(status.sources)
    if status.rounds:
        header = ("Round", "Phase", "Reviews", "Words", "Disputed", "Agreement", "Estimate", "Gold F1")
        rows = [
            (
                round_.number,
                round_.phase,
                round_.review_count,
                round_.word_count,
                round_.disputed_count,
                round_.agreement,
                round_.estimate.f1 if round_.estimate else None,
                round_.gold_f1,
            )
            for round_ in status.rounds[-_MAX_PRINTED_ROUNDS:]
        ]
        yield from format_table(header, rows)


@click.command("report")
@click.argument("gold", type=options.FILE, required=False)
@options.model_input
@click.option("--out", type=options.FILE, default="report.html", show_default=True, help="The output file.")
@options.force
@options.build_read_options()
@options.project_and_json
def write_report(
    gold: Path | None,
    model_path: Path | None,
    out: Path,
    force: bool,
    read_options: ReadOptions,
    project: Project,
    as_json: bool,
) -> None:
    """Write the rounds, the scores and the dictionary's coverage as one HTML file.

    The scores are computed on GOLD, else on the holdout, else on the dev set.

    \b
    Examples:
      crfal report
      crfal report test.jsonl --out report.html
    """
    from crf_al.atomic_write import write_atomically
    from crf_al.project.output_files import register_output, validate_output_path
    from crf_al.project.report import collect_report_data
    from crf_al.reporting.html import render_report

    validate_output_path(project.workspace, out, gold, model_path, kind="report", force=force)
    tagger = project.workspace.load_tagger(model_path) if model_path else None
    report_data = collect_report_data(project.workspace, gold, tagger, read_options)
    html = render_report(report_data)
    if is_file_output(out):
        with write_atomically(out) as stream:
            stream.write(html.encode(errors="replace"))
        register_output(project.workspace, out, "report")
        print_result({"out": str(out), **report_data}, as_json)
    else:
        click.echo(html)
    output_name = out if is_file_output(out) else "the report"
    if evaluation := report_data["evaluation"]:
        print_excluded_counts(evaluation["excluded"])
        print_next_step(
            f"Wrote {output_name}, with scores on {format_count(evaluation['texts'], 'text')}.", "open it in a browser"
        )
    else:
        print_next_step(
            f"Wrote {output_name}. It has no scores per label, because there are no gold texts.",
            "open it in a browser; for the scores, crfal report GOLD, or review a holdout in crfal review",
        )


@click.command("export")
@click.option(
    "--what",
    "export_name",
    type=click.Choice(_EXPORT_NAMES),
    default="reviewed",
    show_default=True,
    help="The data to export.",
)
@options.record_output
@options.project_and_json
def export_data(
    export_name: str, out: Path | None, output_format: str | None, force: bool, project: Project, as_json: bool
) -> None:
    """Export the reviews, the labeled corpus or the dictionary.

    \b
    Examples:
      crfal export --out reviews.jsonl
      crfal export --what predicted --format conll --out corpus.conll
      crfal export --what dictionary --out terms.tsv
    """
    if as_json and not is_file_output(out):
        output_format = output_format or "jsonl"
    row_count = project.export(export_name, out, output_format, force=force)
    if is_file_output(out):
        print_result(ExportOutput(export_name, row_count, str(out)), as_json)
    if export_name == "dictionary" and not is_file_output(out):
        dictionary = project.dictionary()
        if dictionary.patterns and output_format not in ("jsonl", "rasa"):
            print_message("This format cannot hold the patterns. Pass --format jsonl, or write a file with --out.")
    noun = "term" if export_name == "dictionary" else "record"
    print_next_step(f"Exported {format_count(row_count, noun)}.", "crfal status")
