"""The commands explain, search and audit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from crf_al.cli import options
from crf_al.cli.annotation import disagreement_option, regex_option
from crf_al.cli.output import format_count, is_file_output, print_message, print_next_step, print_result
from crf_al.project import Project

if TYPE_CHECKING:
    from crf_al.project.explanation import Evidence, SpanExplanation


@click.command("explain")
@click.argument("text")
@click.option("--word", metavar="WORDS", help="Explain these words of the text, whether they are tagged or not.")
@click.option("--label", metavar="NAME", help="The label to explain for --word.  [default: the best one]")
@click.option(
    "--limit", type=click.IntRange(1), default=5, show_default=True, help="The features to print for and against."
)
@options.project_and_json
def explain_text(text: str, word: str | None, label: str | None, limit: int, project: Project, as_json: bool) -> None:
    """Show why each span of TEXT is tagged, and why a dictionary match is not.

    The score is the log odds of the label against no entity. It is the sum of the features' weights.

    \b
    Examples:
      crfal explain "play Jolene in the den"
      crfal explain "play Jolene in the den" --word Jolene --label PERSON
    """
    explanations = project.explain(text, word, label=label)
    lines = (line for explanation in explanations for line in _format_explanation(explanation, limit))
    print_result({"text": text, "spans": explanations}, as_json, lines)
    if not explanations:
        print_next_step("Nothing in the text is tagged or matched.", "add --word WORDS to see why")


def _format_explanation(explanation: SpanExplanation, max_feature_count: int) -> Iterator[str]:
    probability = "under 0.1%" if explanation.probability is None else f"{explanation.probability:.1%}"
    yield (
        f'"{" ".join(explanation.text.split())}" is {"" if explanation.is_tagged else "not "}tagged as '
        f"{explanation.label}: probability {probability}, score {explanation.score:+.2f}"
    )
    yield from (f"  {_describe_evidence(evidence)}" for evidence in explanation.evidence)
    positive = [item for item in explanation.contributions if item.weight > 0][:max_feature_count]
    negative = [item for item in explanation.contributions if item.weight < 0][-max_feature_count:]
    yield from (f"  {item.weight:+7.2f}  {item.feature}" for item in (*positive, *reversed(negative)))
    if other_count := len(explanation.contributions) - len(positive) - len(negative):
        other_weight = explanation.score - sum(item.weight for item in (*positive, *negative))
        yield f"  {other_weight:+7.2f}  {format_count(other_count, 'other feature')}"
    yield from _format_reviews(explanation)
    yield ""


def _describe_evidence(evidence: Evidence) -> str:
    subject = {
        "term": f'The term "{evidence.entry}"',
        "pattern": f"The pattern {evidence.entry}",
        "source": f"The source {evidence.entry}",
        "abbreviation": f'An abbreviation of "{evidence.entry}"',
        "document": "The same string elsewhere in the text",
    }[evidence.kind]
    rule = f", dropped ({evidence.dropped_by})" if evidence.dropped_by else ""
    return f"{subject}: {evidence.label or 'not an entity'}{rule}"


def _format_reviews(explanation: SpanExplanation) -> Sequence[str]:
    counts = ", ".join(f"{count:,} {annotation}" for annotation, count in explanation.review_counts.items())
    examples = (f"    {item.public_id}  {item.annotation}: {item.example}" for item in explanation.reviews)
    return [f"  In the reviews: {counts or 'none'}", *examples]


@click.command("search")
@click.argument("match", required=False)
@regex_option
@click.option("--label", metavar="NAME", help="Only texts with a reviewed, matched or predicted span of this label.")
@disagreement_option
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="The maximum number of texts.")
@options.project_and_json
def search_texts(
    match: str | None,
    regex: bool | None,
    label: str | None,
    disagreement: bool,
    limit: int,
    project: Project,
    as_json: bool,
) -> None:
    """Print the texts that contain MATCH: whole words in any case, or a regular expression.

    \b
    Examples:
      crfal search "ceiling fan"
      crfal search '\\d+ degrees' --label SETTING
    """
    result = project.search(match, label=label, regex=regex, disagreement=disagreement, limit=limit)
    print_result(result, as_json, (f"{hit.public_id}  {' '.join(hit.text.split())}" for hit in result.hits))
    summary = f"Found {'more than ' if result.has_more else ''}{format_count(len(result.hits), 'text')}."
    if result.hits:
        print_next_step(summary, "crfal select with --match or --label, to review them")
    else:
        print_message(summary)


@click.command("audit")
@click.option("--m", "max_count", type=click.IntRange(1), default=30, show_default=True, help="The number of reviews.")
@options.record_output
@options.project_and_json
def audit_reviews(
    max_count: int, out: Path | None, output_format: str | None, force: bool, project: Project, as_json: bool
) -> None:
    """Write the reviews that are most likely to be wrong, as a batch.

    The field "audit" says what may be wrong. Correct the spans, or set "reviewed" to true if they are correct. Once
    it is imported, a review does not come back.

    \b
    Examples:
      crfal audit --m 30 --out audit.jsonl
      crfal import audit.jsonl
    """
    records = project.audit(max_count, out=out or "-", format=output_format, force=force)
    if is_file_output(out):
        reviews = [{"id": record.id, **record.fields} for record in records]
        lines = (f"{record.id}  {record.fields['audit']}" for record in records)
        print_result({"texts": len(records), "out": str(out), "reviews": reviews}, as_json, lines)
    print_next_step(
        f"Found {format_count(len(records), 'review')} to check.",
        f"correct the spans or confirm them, then run crfal import {out or 'FILE'}" if records else "crfal train",
    )
