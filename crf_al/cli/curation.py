"""The commands labels and terms."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import click
from msgspec import Struct

from crf_al.cli import options
from crf_al.cli.output import format_count, format_table, print_next_step, print_result
from crf_al.errors import InputError
from crf_al.project import Project

if TYPE_CHECKING:
    from crf_al.project.curation import DecidedTerm

_PRINTED_COLUMNS = ("kind", "term", "label", "count", "score", "iteration", "example")
_RETRAIN_COMMANDS = "crfal bag-train, or crfal train"


class LabelsOutput(Struct, omit_defaults=True):
    labels: list[str]
    descriptions: dict[str, str] = {}


class SuggestionsOutput(TypedDict):
    terms: Sequence[Mapping[str, Any]]


class DecisionListOutput(TypedDict):
    decisions: Sequence[DecidedTerm]


class DecisionsOutput(Struct):
    accepted: int
    rejected: int


@click.group("labels", invoke_without_command=True)
@options.project_and_json
@click.pass_context
def manage_labels(context: click.Context, project: Project, as_json: bool) -> None:
    """List or change the labels. No review is rewritten.

    \b
    Examples:
      crfal labels add SCENE
      crfal labels describe SCENE "A named preset, such as movie night"
      crfal labels rename SONG TRACK
      crfal labels merge LAMP FAN DEVICE     # the last label is the target
      crfal labels drop PERSON
      crfal labels undo
    """
    context.find_root().obj = project.path  # The default of a subcommand's --project.
    if context.invoked_subcommand is None:
        labels = project.labels
        descriptions = project.label_descriptions
        lines = (f"{label}: {descriptions[label]}" if label in descriptions else label for label in labels)
        print_result(LabelsOutput(labels, descriptions), as_json, lines)


@manage_labels.command("add")
@click.argument("names", nargs=-1, required=True)
@options.project_and_json
def add_labels(names: tuple[str, ...], project: Project, as_json: bool) -> None:
    """Add labels. Earlier reviews count as unannotated for them, and may be selected again."""
    project.add_labels(*names)
    _print_label_change(project, as_json, "Added. A new label needs a few terms or reviewed examples.")


@manage_labels.command("describe")
@click.argument("name")
@click.argument("description")
@options.project_and_json
def describe_label(name: str, description: str, project: Project, as_json: bool) -> None:
    """Set the guideline that reviewers see for a label. An empty DESCRIPTION removes it."""
    project.describe_label(name, description)
    print_result(LabelsOutput(project.labels, project.label_descriptions), as_json)
    print_next_step(f"{'Stored' if description.strip() else 'Removed'} the description of {name}.", "crfal review")


@manage_labels.command("rename")
@click.argument("old")
@click.argument("new")
@options.project_and_json
def rename_label(old: str, new: str, project: Project, as_json: bool) -> None:
    """Rename a label. Files that use the old name can still be imported."""
    project.rename_label(old, new)
    _print_label_change(project, as_json, "Renamed.")


@manage_labels.command("merge")
@click.argument("sources", nargs=-1, required=True)
@click.argument("target")
@options.project_and_json
def merge_labels(sources: tuple[str, ...], target: str, project: Project, as_json: bool) -> None:
    """Assign the spans and terms of SOURCES to TARGET."""
    project.merge_labels(sources, target)
    _print_label_change(project, as_json, "Merged.")


@manage_labels.command("drop")
@click.argument("names", nargs=-1, required=True)
@options.project_and_json
def drop_labels(names: tuple[str, ...], project: Project, as_json: bool) -> None:
    """Stop tagging these labels. Adding one again restores its spans."""
    project.drop_labels(*names)
    _print_label_change(project, as_json, "Dropped.")


@manage_labels.command("undo")
@options.project_and_json
def undo_label_change(project: Project, as_json: bool) -> None:
    """Undo the last add, describe, rename, merge or drop."""
    project.undo_label_change()
    _print_label_change(project, as_json, "Undid the last label change.")


def _print_label_change(project: Project, as_json: bool, summary: str) -> None:
    labels = project.labels
    print_result(LabelsOutput(labels, project.label_descriptions), as_json)
    print_next_step(f"{summary} The labels are {', '.join(labels)}.", _RETRAIN_COMMANDS)


@click.command("terms")
@click.option(
    "--accept", "--keep", nargs=2, multiple=True, metavar="TERM LABEL", help="Add a term, or keep an entry permanently."
)
@click.option(
    "--reject", "--remove", nargs=2, multiple=True, metavar="TERM LABEL", help="Exclude a term, also from later lists."
)
@click.option("--decisions", "lists_decisions", is_flag=True, help="List the decisions, newest first.")
@click.option("--undo", nargs=2, multiple=True, metavar="TERM LABEL", help="Withdraw the decision on a term.")
@click.option(
    "--from",
    "decisions_path",
    type=options.FILE,
    help="A file from --out, with accept or reject in the column 'decision'.",
)
@click.option(
    "--min-count", type=click.IntRange(1), default=2, show_default=True, help="The minimum frequency of a new term."
)
@click.option(
    "--limit", type=click.IntRange(1), default=20, show_default=True, help="The maximum rows to print of each kind."
)
@click.option("--out", type=options.FILE, help="Write all suggestions to a table with a column for decisions.")
@click.option("--force", is_flag=True, help="Replace an edited --out, or store a decision that has no effect now.")
@options.encoding
@options.project_and_json
def manage_terms(
    accept: tuple[tuple[str, str], ...],
    reject: tuple[tuple[str, str], ...],
    lists_decisions: bool,
    undo: tuple[tuple[str, str], ...],
    decisions_path: Path | None,
    min_count: int,
    limit: int,
    out: Path | None,
    force: bool,
    encoding: str | None,
    project: Project,
    as_json: bool,
) -> None:
    """Suggest new terms and harmful entries, or decide on them.

    Accept or reject a new term. Keep or remove a harmful entry, which is one that the reviews contradict.

    \b
    Examples:
      crfal terms
      crfal terms --accept "ceiling fan" DEVICE --remove Yesterday SONG
      crfal terms --decisions
      crfal terms --undo Yesterday SONG
      crfal terms --out terms.xlsx     # fill in the decisions, then:
      crfal terms --from terms.xlsx
    """
    from crf_al.project.curation import export_suggestions, read_decisions

    if sum(map(bool, (accept or reject or decisions_path, lists_decisions, undo))) > 1:
        raise click.UsageError("Pass only one of --decisions, --undo and new decisions.")
    if lists_decisions or undo:
        decisions = project.withdraw_term_decisions(undo) if undo else project.list_term_decisions()
        table = format_table(["Term", "Label", "Decision"], ((row.term, row.label, row.decision) for row in decisions))
        print_result(DecisionListOutput(decisions=decisions), as_json, table if decisions else ())
        summary = f"{'Withdrew' if undo else 'Found'} {format_count(len(decisions), 'decision')}."
        print_next_step(summary, _RETRAIN_COMMANDS if undo else "crfal terms --undo TERM LABEL")
        return
    if accept or reject or decisions_path:
        accepted_rows, rejected_rows = read_decisions(decisions_path, encoding) if decisions_path else ([], [])
        accepted_entries = [*accept, *accepted_rows]
        rejected_entries = [*reject, *rejected_rows]
        if not accepted_entries and not rejected_entries:
            raise InputError(f"{decisions_path} has no decisions. Write accept or reject in the column 'decision'.")
        project.decide_terms(accepted_entries, rejected_entries, force=force)
        print_result(DecisionsOutput(len(accepted_entries), len(rejected_entries)), as_json)
        summary = f"Accepted {format_count(len(accepted_entries), 'term')} and rejected {len(rejected_entries):,}."
        print_next_step(summary, _RETRAIN_COMMANDS)
        return
    if out:
        suggestions = export_suggestions(project.workspace, out, min_count, force=force)
        print_result(SuggestionsOutput(terms=suggestions), as_json)
    else:
        suggestions = project.suggest_terms(min_count=min_count)
        print_result(SuggestionsOutput(terms=suggestions), as_json, _format_suggestions(suggestions, limit))
    next_step = f"crfal terms --from {out}" if out else "crfal terms --accept TERM LABEL"
    if not out and any(row["kind"] == "harmful" for row in suggestions):
        next_step += ", or --keep or --remove for a harmful entry"
    print_next_step(f"Found {format_count(len(suggestions), 'suggestion')}.", next_step)


def _format_suggestions(suggestions: Sequence[Mapping[str, Any]], max_rows_per_kind: int) -> Iterator[str]:
    printed_rows = []
    for kind in dict.fromkeys(row["kind"] for row in suggestions):
        printed_rows += [row for row in suggestions if row["kind"] == kind][:max_rows_per_kind]
    columns = [column for column in _PRINTED_COLUMNS if any(column in row for row in printed_rows)]
    header = [column.title() for column in columns]
    yield from format_table(header, ([row.get(column) for column in columns] for row in printed_rows))
