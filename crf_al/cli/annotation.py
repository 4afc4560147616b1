"""The commands select, import and review."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec import Struct

from crf_al.cli import options
from crf_al.cli.output import (
    format_count,
    is_file_output,
    print_message,
    print_next_step,
    print_result,
    print_server_address,
)
from crf_al.project import Project

if TYPE_CHECKING:
    from crf_al.formats import ReadOptions
    from crf_al.project.review_storage import ImportResult

_MAX_PRINTED_ITEMS = 5

reviewer_option = click.option(
    "--reviewer", metavar="NAME", envvar="CRFAL_REVIEWER", help="Who reviews the texts.  [default: $CRFAL_REVIEWER]"
)
regex_option = click.option(
    "--regex/--no-regex",
    default=None,
    help="Whether the query is a regular expression.  [default: if it has a metacharacter other than '.']",
)
disagreement_option = click.option(
    "--disagreement", is_flag=True, help="Only texts in which two label sources have overlapping, different spans."
)


class SelectOutput(Struct):
    texts: int
    holdout: bool
    out: str


class UndoImportOutput(Struct):
    undone: str


@click.command("select")
@click.option("--m", "text_count", type=click.IntRange(1), default=50, show_default=True, help="The number of texts.")
@click.option("--holdout", is_flag=True, help="Sample at random, for a gold set. Its reviews are never trained on.")
@click.option("--match", metavar="QUERY", help="Only texts with these whole words, or with this regular expression.")
@regex_option
@click.option("--label", metavar="NAME", help="Only texts with a dictionary match or a tagged span of this label.")
@disagreement_option
@reviewer_option
@options.record_output
@options.project_and_json
def select_batch(
    text_count: int,
    holdout: bool,
    match: str | None,
    regex: bool | None,
    label: str | None,
    disagreement: bool,
    reviewer: str | None,
    out: Path | None,
    output_format: str | None,
    force: bool,
    project: Project,
    as_json: bool,
) -> None:
    """Open a batch of pre-annotated texts, most informative first.

    Correct a record's spans, or set "reviewed" to true if they are correct. Any part of a batch may be imported.

    \b
    Examples:
      crfal select --m 50 --out batch.jsonl
      crfal select --m 50 --out batch.md        # inline markup, for any editor
      crfal select --m 100 --holdout --out gold.jsonl
      crfal select --match "ceiling fan" --out batch.jsonl
    """
    records = project.select(
        text_count,
        holdout=holdout,
        out=out or "-",
        format=output_format,
        force=force,
        reviewer=reviewer,
        match=match,
        regex=regex,
        label=label,
        disagreement=disagreement,
    )
    if is_file_output(out):
        print_result(SelectOutput(len(records), holdout, str(out)), as_json)
    if not records and (match or label or disagreement):
        print_next_step("The search found no text that is open for review.", "crfal search, to see the reviewed hits")
        return
    if not records:
        print_next_step("Every text has been reviewed, or is reserved for evaluation.", "crfal train")
        return
    purpose = " for the holdout" if holdout else ""
    reviewer_argument = f" --reviewer {shlex.quote(reviewer)}" if reviewer else ""
    print_next_step(
        f"Selected {format_count(len(records), 'text')}{purpose}.",
        f"correct the spans or confirm them, then run crfal import {out or 'FILE'}{reviewer_argument}",
    )


@click.command("import")
@click.argument("files", nargs=-1, type=options.FILE)
@click.option("--accept-all", is_flag=True, help="Also store unedited pre-annotations as reviews.")
@click.option("--labels", metavar="A,B", help="The labels that the files are annotated for.  [default: inferred]")
@click.option(
    "--force",
    is_flag=True,
    help="Also store annotations that revert a newer review, or differ from another reviewer's.",
)
@reviewer_option
@click.option("--undo", is_flag=True, help="Undo the last import.")
@options.build_read_options()
@options.project_and_json
def import_reviews(
    files: tuple[Path, ...],
    accept_all: bool,
    labels: str | None,
    force: bool,
    reviewer: str | None,
    undo: bool,
    read_options: ReadOptions,
    project: Project,
    as_json: bool,
) -> None:
    """Store reviews: all of them or, if one is invalid, none.

    Accepts any part of a batch, and annotated texts that are new to the project.

    \b
    Examples:
      crfal import batch.jsonl
      crfal import label-studio-export.json old-corpus.conll
      crfal import people.conll --labels PERSON
      crfal import --undo
    """
    if undo == bool(files):
        raise click.UsageError("Pass either the files to import, or --undo.")
    if undo:
        origin = project.undo_import()
        print_result(UndoImportOutput(origin), as_json)
        print_next_step(f"Undid the import of {origin}.", "crfal bag-train")
        return
    label_names = None if labels is None else [name for name in labels.split(",") if name.strip()]
    result = project.import_reviews(
        files, accept_all=accept_all, labels=label_names, force=force, reviewer=reviewer, read_options=read_options
    )
    print_result(result, as_json)
    for message in _describe_import_gaps(result):
        print_message(message)
    counts_by_outcome = {
        "went to the holdout": result.holdout,
        "were stored already": result.unchanged,
        "were skipped as older than the stored review (--force stores them)": result.outdated,
        "were confirmed": result.confirmed,
        "agree with another reviewer": result.agreed,
        "were stored as conflicts": len(result.conflicts),
        "were skipped as not annotated": result.unannotated,
        'were skipped as neither edited nor marked "reviewed" (--accept-all stores them)': result.unconfirmed,
    }
    details = "".join(f" {count:,} {outcome}." for outcome, count in counts_by_outcome.items() if count)
    print_next_step(
        f"Stored {format_count(result.stored, 'review')}.{details}", "crfal bag-train for another round, or crfal train"
    )


def _describe_import_gaps(result: ImportResult) -> Iterator[str]:
    """Yield a message for each part of the import that is not stored, or does not count yet."""
    for locations in result.conflicts[:_MAX_PRINTED_ITEMS]:
        yield f"Conflicting annotations of one text: {' and '.join(locations)}. Settle it with `crfal conflicts`."
    if result.unknown_labels:
        yield (
            f"The texts stay unannotated for {', '.join(result.unknown_labels)}, which a file does not cover. "
            "If it does, import it again and list all its labels with --labels."
        )
    if result.missing_holdout:
        missing_ids = ", ".join(map(str, result.missing_holdout[:_MAX_PRINTED_ITEMS]))
        yield (
            f"A holdout counts only as far as it is reviewed in order. Not counted yet: "
            f"{format_count(result.uncounted_holdout, 'review')}. Missing before them: "
            f"{format_count(len(result.missing_holdout), 'text')}, starting with {missing_ids}. "
            'Correct those, or mark them "reviewed" if they are correct, and import them.'
        )


@click.command("review")
@options.build_server_options(default_port=8765)
@click.option("--no-browser", is_flag=True, help="Do not open the page.")
@options.member_count
@click.option(
    "--m", "round_size", type=click.IntRange(1), default=50, show_default=True, help="The number of reviews per round."
)
@options.project_and_json
def serve_review_page(
    host: str,
    port: int,
    token: str | None,
    no_browser: bool,
    member_count: int,
    round_size: int,
    project: Project,
    as_json: bool,
) -> None:
    """Review texts in the browser, while the committee retrains.

    The page runs the whole active learning loop, and trains and saves the tagger.

    \b
    Examples:
      crfal review
      crfal review --port 9000 --no-browser
    """
    from crf_al.project.language_detection import check_project_language
    from crf_al.project.status import get_status
    from crf_al.web.review_routes import ReviewService
    from crf_al.web.server import Server
    from crf_al.web.task_queue import QueueConfig

    check_project_language(project.workspace.load_snapshot())
    initial_status = get_status(project.workspace)
    service = ReviewService(project.workspace, QueueConfig(member_count=member_count, round_size=round_size))
    with Server(host, port, token) as server, service as application:
        print_server_address(server, f"Reviewing {project.path}.", as_json)
        if not no_browser:
            server.open_browser()
        server.run(application, service.close)
    status = get_status(project.workspace)
    initial_count = initial_status.review_count + initial_status.holdout_count
    added_count = max(0, status.review_count + status.holdout_count - initial_count)
    print_next_step(
        f"Stored {format_count(added_count, 'new review')}.",
        "crfal tag FILE" if status.has_current_tagger else "crfal train, or crfal review again",
    )
