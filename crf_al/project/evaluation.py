"""Evaluating a tagger on gold texts, without those that it was trained on and without its own output."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import replace
from typing import TYPE_CHECKING, TypedDict

from msgspec import Struct

from crf_al.errors import InputError, StateError
from crf_al.evaluation import EvaluationReport, evaluate_tagger
from crf_al.project.inputs import RecordInput, RecordSource
from crf_al.project.label_coverage import get_unknown_labels
from crf_al.project.scoring import Scorer
from crf_al.project.tagger_update import load_current_tagger
from crf_al.project.workspace import Workspace
from crf_al.schemas import get_gold_reviews, get_training_reviews
from crf_al.sentences import BoundaryPredicate, split_annotated_text
from crf_al.storage import reviews
from crf_al.storage.database import Database
from crf_al.storage.texts import make_boundary_predicate
from crf_al.tagger import Tagger, apply_predictors, predict_matches
from crf_al.text import GUESSED_BY, Record, compute_variant_key

if TYPE_CHECKING:
    from crf_al.formats import ReadOptions

_MIN_IDENTICAL_ENTITIES = 30
"""A file with this many entities that equals the tagger's predictions throughout is the tagger's output."""
_MIN_OUTPUT_BLOCK_SIZE = 10
_MIN_OUTPUT_BLOCK_DENSITY = 0.95
"""Output that is only part of a file spans this many records, of which this fraction has a stored fingerprint."""


class ExcludedCounts(TypedDict):
    """The number of gold texts that an evaluation leaves out."""

    trained: int
    """Texts that the tagger was trained on."""
    predicted: int
    """Texts whose spans are predictions that nobody reviewed."""


class ProjectEvaluation(EvaluationReport):
    excluded: ExcludedCounts


class EvaluationSet(Struct, frozen=True):
    records: list[Record]
    unannotated_labels: list[frozenset[str]]
    """For each record, the labels that its review did not annotate."""
    excluded: ExcludedCounts


def score_tagger(
    workspace: Workspace, gold: RecordSource | None, tagger: Tagger | None, read_options: ReadOptions | None
) -> ProjectEvaluation:
    """Evaluate `tagger`, by default the project's up-to-date one, on `load_evaluation_set`."""
    if tagger:
        return _evaluate_on_gold(workspace, gold, tagger, read_options)
    return score_project_tagger(workspace, gold, load_current_tagger(workspace), read_options)


def score_project_tagger(
    workspace: Workspace, gold: RecordSource | None, tagger: Tagger, read_options: ReadOptions | None
) -> ProjectEvaluation:
    """Evaluate `tagger`, the project's up-to-date one. Its F1 on the project's gold texts is stored for `status`."""
    scorer = Scorer(workspace, workspace.load_snapshot()) if gold is None else None
    report = _evaluate_on_gold(workspace, gold, tagger, read_options)
    if scorer:
        scorer.set_gold_report(report)
    return report


def _evaluate_on_gold(
    workspace: Workspace, gold: RecordSource | None, tagger: Tagger, read_options: ReadOptions | None
) -> ProjectEvaluation:
    trained_keys = set(tagger.reviewed_text_keys.tolist())
    if not trained_keys and tagger.metadata.get("reviews") and workspace.has_project():  # Model format 1.
        trained_keys = get_training_text_keys(workspace)
    gold_set = load_evaluation_set(workspace, gold, read_options, tagger, trained_keys)
    # The gold spans have the current label names, and a model file may predate them.
    update_labels = workspace.load_snapshot().label_set.update_span_labels if workspace.has_project() else list
    report = evaluate_tagger(tagger, gold_set.records, gold_set.unannotated_labels, update_labels)
    return {**report, "excluded": gold_set.excluded}


def get_training_text_keys(workspace: Workspace) -> set[int]:
    return {compute_variant_key(review.text) for review in get_training_reviews(workspace.load_snapshot())}


def load_evaluation_set(
    workspace: Workspace,
    gold: RecordSource | None,
    read_options: ReadOptions | None,
    tagger: Tagger | None,
    trained_keys: Set[int],
) -> EvaluationSet:
    """Return `gold` with the current label names or, if it is None, the holdout or else the dev set.

    It excludes the output of `tagger` and of the project, and texts whose `compute_variant_key` is in `trained_keys`.
    """
    snapshot = workspace.load_snapshot() if gold is None or workspace.has_project() else None
    if gold is None:
        assert snapshot
        gold_reviews = get_gold_reviews(snapshot)
        if not gold_reviews:
            raise StateError("There is no holdout. Pass a gold file, or review a batch from `crfal select --holdout`.")
        records = [Record(review.text, list(review.spans)) for review in gold_reviews]
        unannotated_labels = [review.unannotated_labels for review in gold_reviews]
        predicted_count = 0
        source_name = "The project's gold texts"
    else:
        record_input = RecordInput(gold, read_options)
        annotated_records = [record for record in record_input.read_annotated_records() if record.spans is not None]
        records = [record for record in annotated_records if not _is_marked_prediction(record)]
        if record_input.paths:
            records = _exclude_unmarked_predictions(records, tagger, snapshot.database if snapshot else None)
        predicted_count = len(annotated_records) - len(records)
        label_set = snapshot.label_set if snapshot else None
        unannotated_labels = [get_unknown_labels(record, label_set) for record in records]
        if label_set:
            records = [replace(record, spans=label_set.update_span_labels(record.spans or ())) for record in records]
        source_name = record_input.origin if record_input.paths else "The gold set"
    gold_set = EvaluationSet(records, unannotated_labels, ExcludedCounts(trained=0, predicted=predicted_count))
    always_split = tagger.always_split if tagger else bool(snapshot and snapshot.settings.split)
    is_false_boundary: BoundaryPredicate | None = tagger.pipeline.dictionary.is_boundary_in_term if tagger else None
    if snapshot:
        is_false_boundary = make_boundary_predicate(snapshot.database, snapshot.get_terms)
    gold_set = _exclude_trained_texts(gold_set, trained_keys, always_split, is_false_boundary)
    if not gold_set.records:
        raise InputError(f"{source_name}: {_describe_empty_set(gold_set.excluded)}")
    return gold_set


def _describe_empty_set(excluded: ExcludedCounts) -> str:
    if excluded["trained"]:
        return (
            f"no text is left to evaluate on, because the tagger was trained on {excluded['trained']:,} of them. "
            "Pass other texts, or review a batch from `crfal select --holdout`."
        )
    if excluded["predicted"]:
        return (
            f"no record has reviewed spans: {excluded['predicted']:,} hold the tagger's own output or other "
            'predictions. Correct them first, or mark correct ones with "reviewed": true in a JSONL file.'
        )
    return 'no record has reviewed spans. Records without "spans" are excluded.'


def _is_marked_prediction(record: Record) -> bool:
    return record.reviewed is False or (record.reviewed is None and GUESSED_BY in record.fields)


def _exclude_unmarked_predictions(
    records: list[Record], tagger: Tagger | None, database: Database | None
) -> list[Record]:
    """Return `records` without the predictions in a format that has no mark for them, such as CoNLL.

    A record is never judged alone: it also equals the prediction if that is correct, and excluding it lowers F1.
    """
    unmarked_indices = [index for index, record in enumerate(records) if record.reviewed is None]
    unmarked_records = [records[index] for index in unmarked_indices]
    if tagger and _equals_predictions(unmarked_records, tagger):
        excluded_indices = set(unmarked_indices)
    elif database:
        excluded_indices = {unmarked_indices[index] for index in _find_output_block(unmarked_records, tagger, database)}
    else:
        return records
    return [record for index, record in enumerate(records) if index not in excluded_indices]


def _equals_predictions(records: Sequence[Record], tagger: Tagger) -> bool:
    if sum(len(record.spans or ()) for record in records) < _MIN_IDENTICAL_ENTITIES:
        return False
    # A gold file almost always differs within its first records, which spares tagging it twice.
    return all(
        reviews.compute_fingerprint(record) == reviews.compute_fingerprint(Record(record.text, spans))
        for part in (records[:_MIN_IDENTICAL_ENTITIES], records[_MIN_IDENTICAL_ENTITIES:])
        for record, spans in zip(part, tagger.tag_many([record.text for record in part]), strict=True)
    )


def _find_output_block(records: Sequence[Record], tagger: Tagger | None, database: Database) -> Sequence[int]:
    """Return the indices of the consecutive records that the project wrote as predictions and nobody corrected."""

    def was_written(record: Record) -> bool:
        return reviews.has_prediction_fingerprint(database, reviews.compute_fingerprint(record))

    indices = [index for index, record in enumerate(records) if was_written(record)]
    if len(indices) == len(records):
        return indices
    if len(indices) < _MIN_OUTPUT_BLOCK_SIZE or len(indices) < _MIN_OUTPUT_BLOCK_DENSITY * (indices[-1] - indices[0]):
        return []
    # If the project wrote other spans for one of the remaining texts, a person has corrected the file.
    other_texts = [records[index].text for index in set(range(len(records))).difference(indices)]
    if any(reviews.get_queries(database, text) for text in other_texts):
        return []
    if tagger:
        predictors = [tagger.predict_spans, predict_matches]
        for text_spans in apply_predictors(tagger.pipeline, other_texts, tagger.always_split, predictors):
            if any(map(was_written, map(Record, other_texts, text_spans))):
                return []
    return indices


def _exclude_trained_texts(
    gold_set: EvaluationSet, trained_keys: Set[int], always_split: bool, is_false_boundary: BoundaryPredicate | None
) -> EvaluationSet:
    """Return `gold_set` without the texts of `trained_keys`. Of a split record, the other segments remain."""
    if not trained_keys:
        return gold_set
    records: list[Record] = []
    unannotated_labels = []
    trained_count = 0
    for record, labels in zip(gold_set.records, gold_set.unannotated_labels, strict=True):
        if compute_variant_key(record.text) in trained_keys:
            trained_count += 1
            continue
        sorted_spans = sorted(record.spans or (), key=lambda span: span.start)
        segments = [
            Record(text, spans)
            for text, spans in split_annotated_text(record.text, sorted_spans, always_split, is_false_boundary)
        ]
        new_segments = [segment for segment in segments if compute_variant_key(segment.text) not in trained_keys]
        trained_count += len(segments) - len(new_segments)
        kept_records = [record] if len(new_segments) == len(segments) else new_segments
        records += kept_records
        unannotated_labels += [labels] * len(kept_records)
    return EvaluationSet(records, unannotated_labels, {**gold_set.excluded, "trained": trained_count})
