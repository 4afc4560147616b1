"""The command weak-label."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec import convert

from crf_al.cli import options
from crf_al.cli.output import format_count, format_table, print_message, print_next_step, print_result
from crf_al.cli.sources import format_sources
from crf_al.cli.startup import prepare_array_work
from crf_al.project import Project
from crf_al.schemas import METHODS, SourceStatistics

if TYPE_CHECKING:
    from crf_al.formats import ReadOptions
    from crf_al.project.predictions import SourceImport


def _parse_label_map(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs = [pair.split("=") for value in values for pair in value.split(",") if pair.strip()]
    for pair in pairs:
        if len(pair) != 2 or not all(map(str.strip, pair)):
            raise click.BadParameter(f"Expected THEIRS=OURS, such as PERSON=PER, got {'='.join(pair)!r}.")
    return dict(pairs)


@click.command("weak-label")
@click.argument("corpus", nargs=-1, type=options.FILE)
@click.option(
    "--dictionary",
    "dictionary_path",
    type=options.FILE,
    help="The term list: term<TAB>label on each line, or another format.",
)
@options.patterns
@click.option(
    "--predictions",
    "prediction_paths",
    type=options.FILE,
    multiple=True,
    help="Another system's spans for the corpus, as a label source that is named after the file. Repeatable.",
)
@click.option(
    "--label-map",
    metavar="THEIRS=OURS",
    multiple=True,
    callback=_parse_label_map,
    help="Rename labels of --predictions, such as PERSON=PER,GPE=LOC. Repeatable.",
)
@click.option("--labels", metavar="A,B", default="", help="Declare labels, including those that have no terms.")
@click.option("--method", type=click.Choice(list(METHODS)), help="The training method.  [default: stacked]")
@options.settings
@click.option("--dev", "dev_path", type=options.FILE, help="A gold dev set, which is scored and never trained on.")
@click.option(
    "--max-frequency",
    type=click.FloatRange(0, min_open=True),
    help="Also drop every term that has more than this many matches per text, such as 0.05.",
)
@options.build_read_options()
@options.jobs
@options.project_and_json
def ingest_corpus(
    corpus: tuple[Path, ...],
    dictionary_path: Path | None,
    patterns_path: Path | None,
    prediction_paths: tuple[Path, ...],
    label_map: dict[str, str],
    labels: str,
    dev_path: Path | None,
    read_options: ReadOptions,
    jobs: int | None,
    project: Project,
    as_json: bool,
    **settings: Any,
) -> None:
    """Create a project from a corpus and a dictionary, other systems' predictions, or label names.

    On an existing project it adds the texts, and replaces the terms, patterns or sources that are given.
    Reviews and omitted settings are kept.

    \b
    Examples:
      crfal weak-label commands.txt --dictionary terms.tsv --patterns patterns.tsv
      crfal weak-label news/ --dictionary names.xlsx --language ko --labels TEAM,COACH
      crfal weak-label reviews.csv --predictions llm.jsonl --label-map PERSON=PER
      crfal weak-label tickets.txt --labels PRODUCT,VERSION
    """
    from crf_al.dictionary import Dictionary

    prepare_array_work()
    dictionary = None
    if dictionary_path or patterns_path:
        # --encoding describes the main input, which is the dictionary only if there is no corpus.
        dictionary = Dictionary.load(dictionary_path, patterns_path, encoding=None if corpus else read_options.encoding)
    declared_labels = [name for name in labels.split(",") if name.strip()]
    coverage = project.weak_label(
        corpus,
        dictionary,
        predictions=prediction_paths,
        label_map=label_map,
        labels=declared_labels,
        dev=dev_path,
        read_options=read_options,
        jobs=jobs,
        **settings,
    )
    has_dictionary = any(counts["terms"] for counts in coverage["labels"].values())
    sources = convert(coverage["sources"], list[SourceStatistics])
    print_result(coverage, as_json, [*format_sources(sources), *(_format_coverage(coverage) if has_dictionary else ())])
    for source_import in coverage["predictions"]:
        print_message(_describe_import(source_import))
    matches = f", of which {coverage['matched_texts']:,} have a match" if has_dictionary else ""
    print_next_step(
        f"{project.path} has {format_count(coverage['texts'], 'text')} ({coverage['new_texts']:,} new){matches}.",
        "crfal review, or crfal bag-train --n 10",
    )


def _describe_import(source: SourceImport) -> str:
    sentences = [
        f"{'Replaced' if source['replaced'] else 'Added'} the source {source['name']}: "
        f"{format_count(source['spans'], 'span')} in {format_count(source['texts'], 'text')}."
    ]
    if source["unmatched_records"]:
        sentences.append(f"Left out {format_count(source['unmatched_records'], 'record')} not found in the corpus.")
    if source["unaligned_spans"]:
        sentences.append(f"Left out {format_count(source['unaligned_spans'], 'span')} not found in the text.")
    if source["unknown_labels"]:
        label_counts = ", ".join(f"{label} ({count:,})" for label, count in source["unknown_labels"].items())
        sentences.append(f"Left out the labels {label_counts}; to keep one, pass --label-map or --labels.")
    return " ".join(sentences)


def _format_coverage(coverage: Mapping[str, Any]) -> Iterator[str]:
    rows = [
        (label, counts["terms"], counts["matched_terms"], counts["matches"], counts["texts"])
        for label, counts in coverage["labels"].items()
    ]
    yield from format_table(("Label", "Terms", "Found", "Matches", "Texts"), rows)
    yield ""
    yield f"Most frequent: {_format_terms(coverage['frequent'])}"
    yield f"Ambiguous terms ({coverage['ambiguous_terms']:,}): {_format_terms(coverage['ambiguous'])}"
    for rule, dropped in coverage["dropped"].items():
        yield f"Dropped, {rule} ({dropped['count']:,}): {_format_terms(dropped['terms'])}"


def _format_terms(rows: Iterable[Mapping[str, Any]]) -> str:
    descriptions = [f"{row['term']} ({row.get('label') or '/'.join(row['labels'])}) {row['count']:,}" for row in rows]
    return ", ".join(descriptions) or "none"
