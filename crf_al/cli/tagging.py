"""The commands tag, evaluate and serve."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec import Struct

from crf_al.cli import options
from crf_al.cli.output import (
    format_count,
    format_f1,
    format_table,
    is_file_output,
    print_excluded_counts,
    print_message,
    print_next_step,
    print_result,
    print_server_address,
)
from crf_al.cli.startup import prepare_array_work
from crf_al.project import Project

if TYPE_CHECKING:
    from crf_al.formats import ReadOptions


_TAGGER_OPTIONS = options.combine_options(
    options.model_input,
    click.option(
        "--dictionary",
        "dictionary_path",
        type=options.FILE,
        help="Use these terms instead of the model's, with no training.",
    ),
    options.patterns,
    click.option("--force-matches", is_flag=True, help="Tag every unambiguous match, whatever the model predicts."),
    click.option("--matches-only", is_flag=True, help="Tag only the matches. With --dictionary, this needs no model."),
    click.option(
        "--language", metavar="NAME", help="For --matches-only with no model.  [default: the project's, else en]"
    ),
)


class TagOutput(Struct):
    records: int
    out: str


@click.command("tag")
@click.argument("file", type=options.FILE)
@_TAGGER_OPTIONS
@options.record_output
@click.option(
    "--mentions", "mentions_path", type=options.FILE, help="Write one row for each span to this CSV or xlsx file."
)
@click.option("--min-score", type=click.FloatRange(0, 1), default=0.0, help="Keep only spans with at least this score.")
@options.build_read_options("--input-format")
@options.jobs
@options.scheduler
@options.project_and_json
def tag_file(
    file: Path,
    mentions_path: Path | None,
    out: Path | None,
    output_format: str | None,
    force: bool,
    min_score: float,
    read_options: ReadOptions,
    jobs: int | None,
    scheduler: str | None,
    project: Project,
    as_json: bool,
    **tagger_arguments: Any,
) -> None:
    """Tag a file, or standard input (-).

    Writes one record for each input record, in order, and keeps its other fields. A span's score is the
    probability that it is correct.

    \b
    Examples:
      crfal tag new.txt --out tagged.jsonl
      echo "dim the kitchen lights" | crfal tag - --model model.crfal
      crfal tag new.txt --dictionary today.tsv --mentions mentions.xlsx
    """
    from crf_al import formats
    from crf_al.parallel import connect_cluster
    from crf_al.project.output_files import validate_output_path
    from crf_al.project.tagging import TaggerOptions, build_tagger, write_predictions

    # A --format that cannot be written can only refer to the input.
    if output_format in formats.CORPUS_FORMATS and output_format not in formats.RECORD_FORMATS:
        read_options = formats.ReadOptions(output_format, read_options.encoding, read_options.text_column)
        output_format = None
    tagger_options = TaggerOptions(**tagger_arguments)
    if out and mentions_path and out.resolve() == mentions_path.resolve():
        raise click.UsageError(f"--out and --mentions are both {out}. Give two different files.")
    for path, kind in ((out, "predictions"), (mentions_path, "mentions")):
        validate_output_path(project.workspace, path, file, *tagger_options.input_paths, kind=kind, force=force)
    prepare_array_work()
    tagger = build_tagger(project.workspace, tagger_options)
    with connect_cluster(scheduler):
        input_records = formats.read_corpus(file, read_options, keep_blank=True)
        record_count = write_predictions(
            project.workspace, tagger, input_records, out, output_format, mentions_path, min_score=min_score, jobs=jobs
        )
    if is_file_output(out):
        print_result(TagOutput(record_count, str(out)), as_json)
    print_next_step(f"Tagged {format_count(record_count, 'record')}.", "crfal evaluate GOLD, to measure the accuracy")


@click.command("evaluate")
@click.argument("gold", type=options.FILE, required=False)
@options.model_input
@options.build_read_options()
@options.project_and_json
def evaluate_tagger(
    gold: Path | None, model_path: Path | None, read_options: ReadOptions, project: Project, as_json: bool
) -> None:
    """Score the tagger on gold texts, or on the holdout.

    Texts that the tagger was trained on, and its own output, are left out.

    \b
    Examples:
      crfal evaluate test.jsonl
      crfal evaluate --model model.crfal test.conll --json
    """
    tagger = project.workspace.load_tagger(model_path) if model_path else None
    report = project.evaluate(gold, tagger, read_options=read_options)
    print_result(report, as_json, _format_evaluation(report))
    print_excluded_counts(report["excluded"])
    if report["unknown_labels"]:
        print_message(f"The tagger does not have these gold labels: {', '.join(report['unknown_labels'])}.")
    print_next_step(
        f"Evaluated on {format_count(report['texts'], 'text')}.",
        "crfal review to improve the tagger, or crfal tag FILE",
    )


def _format_evaluation(report: Mapping[str, Any]) -> Iterator[str]:
    score_groups = (report["spans"], report["tokens"], report["dictionary"]["spans"])
    rows = [
        _build_score_row(label, *(scores["labels"].get(label, {}) for scores in score_groups))
        for label in report["spans"]["labels"]
    ]
    rows.append(_build_score_row("all", *score_groups))
    header = ("Label", "Gold", "Precision", "Recall", "F1", "Token P", "Token R", "Token F1", "Dictionary F1")
    yield from format_table(header, rows)
    yield ""
    interval = report["interval"]
    spans = report["spans"]
    yield f"F1: {format_f1(spans['f1'], interval['low'], interval['high'], spans['gold'], report['texts'])}"
    unseen = report["unseen"]
    if unseen["entities"]:
        yield (
            f"Recall on the {unseen['entities']:,} entities that are in neither the dictionary nor the reviews: "
            f"{unseen['recall']:.1%}"
        )


def _build_score_row(
    name: str, span_scores: Mapping[str, Any], token_scores: Mapping[str, Any], dictionary_scores: Mapping[str, Any]
) -> list[object]:
    metrics = [scores.get(key, 0.0) for scores in (span_scores, token_scores) for key in ("precision", "recall", "f1")]
    return [name, span_scores["gold"], *metrics, dictionary_scores.get("f1", 0.0)]


@click.command("serve")
@_TAGGER_OPTIONS
@options.build_server_options(default_port=9090)
@options.project_and_json
def serve_tagger(
    host: str, port: int, token: str | None, project: Project, as_json: bool, **tagger_arguments: Any
) -> None:
    """Serve the tagger over HTTP, and as a Label Studio backend.

    \b
    Example:
      crfal serve --model model.crfal
      curl localhost:9090/tag -d '{"text": "dim the kitchen lights"}'
    """
    from crf_al.project.tagging import TaggerOptions, build_tagger
    from crf_al.web.prediction_routes import build_prediction_application
    from crf_al.web.server import Server

    tagger = build_tagger(project.workspace, TaggerOptions(**tagger_arguments))
    with Server(host, port, token) as server:
        application = build_prediction_application(tagger)
        print_server_address(server, "POST texts to /tag, or add the address to Label Studio as a model.", as_json)
        server.run(application)
    print_next_step("Stopped serving.", "crfal review to improve the tagger")
