"""Exporting reviews, predictions and the dictionary. Span offsets refer to the records as they were read."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from msgspec import to_builtins

from crf_al import formats
from crf_al.errors import InputError
from crf_al.formats.records.annotators import REVIEWER_FIELD
from crf_al.project.label_coverage import UNKNOWN_LABELS
from crf_al.project.output_files import register_output, validate_output_path, write_records
from crf_al.project.tagger_update import load_current_tagger
from crf_al.project.training import build_learner
from crf_al.project.workspace import Workspace
from crf_al.storage.reviews import get_current_reviews
from crf_al.storage.snapshot import Snapshot
from crf_al.storage.texts import iter_candidate_records, iter_corpus_records
from crf_al.text import GUESSED_BY, Record, Span, make_term_key

_PREDICTION_BATCH_SIZE = 4000


def write_export(
    workspace: Workspace, export_name: str, out: str | Path | None, format_name: str | None, *, force: bool = False
) -> int:
    """Write the records of `iter_records`, or the terms for "dictionary", and return their number."""
    kind = "predictions" if export_name in ("weak", "predicted") else export_name
    validate_output_path(workspace, out, kind=kind, force=force)
    if export_name == "dictionary":
        return _write_dictionary(workspace, out, format_name, force=force)
    records = iter_records(workspace, export_name)
    return write_records(workspace, records, out, format_name, kind=kind)


def iter_records(workspace: Workspace, export_name: str) -> Iterator[Record]:
    """Return the training reviews, the holdout, or the corpus with the dictionary's or the tagger's spans."""
    snapshot = workspace.load_snapshot()
    match export_name:
        case "reviewed" | "holdout":
            return _iter_reviewed_records(snapshot, is_holdout=export_name == "holdout")
        case "weak":
            return _iter_predictions(snapshot, build_learner(workspace, snapshot).corpus.match_texts, "dictionary")
        case "predicted":
            return _iter_predictions(snapshot, load_current_tagger(workspace).tag_many, "tagger")
    raise InputError(
        f"There are no records called {export_name!r}. Choose reviewed, holdout, weak or predicted; "
        "`export` also accepts dictionary."
    )


def _iter_reviewed_records(snapshot: Snapshot, *, is_holdout: bool) -> Iterator[Record]:
    """Yield a record whole if all its segments are reviewed, and otherwise each reviewed segment with its offset."""
    reviews = [review for review in snapshot.get_all_reviews() if review.is_holdout == is_holdout]
    if not reviews:
        return
    stored_texts = snapshot.get_stored_texts([review.text_index for review in reviews])
    reviews_by_text_id = {stored_text.id: review for stored_text, review in zip(stored_texts, reviews, strict=True)}
    public_ids = {stored_text.id: stored_text.public_id for stored_text in stored_texts}
    reviewers = {item.text_id: item.reviewer for item in get_current_reviews(snapshot.database, snapshot.revision)}
    exported_text_ids: set[int] = set()
    for record, segments in iter_candidate_records(snapshot.database, reviews_by_text_id):
        reviewed_segments = [
            (segment, reviews_by_text_id[segment.text_id]) for segment in segments if segment.text_id in public_ids
        ]
        if not reviewed_segments:
            continue
        text_ids = [segment.text_id for segment, _ in reviewed_segments]
        if record.id is None and exported_text_ids.issuperset(text_ids):  # A duplicate with no id of its own.
            continue
        exported_text_ids.update(text_ids)
        fields = {name: value for name, value in record.fields.items() if name not in (UNKNOWN_LABELS, REVIEWER_FIELD)}
        reviewer, *other_reviewers = {reviewers[text_id] for text_id in text_ids}
        if reviewer and not other_reviewers:
            fields[REVIEWER_FIELD] = reviewer
        if unannotated_labels := {label for _, review in reviewed_segments for label in review.unannotated_labels}:
            fields = fields | {UNKNOWN_LABELS: sorted(unannotated_labels)}
        if len(reviewed_segments) == len(segments):
            spans = [
                span._replace(start=segment.start + span.start, end=segment.start + span.end)
                for segment, review in reviewed_segments
                for span in review.spans
            ]
            is_unsplit = reviews_by_text_id[text_ids[0]].text == record.text
            record_id = public_ids[text_ids[0]] if record.id is None and is_unsplit else record.id
            yield Record(record.text, spans, record_id, reviewed=True, fields=fields)
        else:
            for segment, review in reviewed_segments:
                segment_fields = fields | {"record": record.id, "offset": segment.start}
                segment_id = public_ids[segment.text_id]
                yield Record(review.text, list(review.spans), segment_id, reviewed=True, fields=segment_fields)


def _iter_predictions(
    snapshot: Snapshot, predict_spans: Callable[[list[str]], list[list[Span]]], predictor_name: str
) -> Iterator[Record]:
    """Yield every corpus record with the spans of `predict_spans`, marked as predicted by `predictor_name`."""
    records = iter_corpus_records(snapshot.database)
    while batch := list(itertools.islice(records, _PREDICTION_BATCH_SIZE)):
        for record, spans in zip(batch, predict_spans([record.text for record in batch]), strict=True):
            yield replace(record, spans=spans, reviewed=False, fields=record.fields | {GUESSED_BY: predictor_name})


def _write_dictionary(workspace: Workspace, out: str | Path | None, format_name: str | None, *, force: bool) -> int:
    """Write the terms and patterns. If the format cannot hold patterns, they go to NAME.patterns.jsonl."""
    snapshot = workspace.load_snapshot()
    term_rows = list(_iter_term_rows(snapshot))
    pattern_rows = formats.build_term_rows((), snapshot.get_patterns())
    row_count = formats.write_terms([*term_rows, *pattern_rows], out, format_name)
    register_output(workspace, out, "dictionary")
    if row_count == len(term_rows) and pattern_rows and out and Path(out).is_file():
        patterns_path = Path(out).with_suffix(".patterns.jsonl")
        validate_output_path(workspace, patterns_path, kind="dictionary", force=force)
        row_count += formats.write_terms(pattern_rows, patterns_path)
        register_output(workspace, patterns_path, "dictionary")
    return row_count


def _iter_term_rows(snapshot: Snapshot) -> Iterator[dict[str, object]]:
    """Yield the active terms. If any is accepted or learned, all rows have the columns that describe the source."""
    learned_terms = {(make_term_key(term.term), term.label): term for term in snapshot.learned_terms}
    has_added_terms = any(entries for source, entries in snapshot.terms_by_source.items() if source != "user")
    for source, entries in snapshot.terms_by_source.items():
        for row in formats.build_term_rows(entries):
            if has_added_terms:
                row |= {"source": source, "iteration": "", "count": "", "example": ""}
            if source == "learnt":
                row |= to_builtins(learned_terms[make_term_key(str(row["term"])), str(row["label"])])
            yield row
