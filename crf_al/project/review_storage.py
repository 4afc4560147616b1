"""Storing validated records as one change of reviews, opinions and confirmations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from msgspec import Struct, field, structs

from crf_al.formats.records.annotators import REVIEWER_FIELD
from crf_al.project import label_coverage, review_updates
from crf_al.project.review_merging import Annotation
from crf_al.project.reviewers import resolve_reviewer
from crf_al.sentences import split_annotated_text
from crf_al.storage import changes, opinions, reviews, texts
from crf_al.storage.snapshot import Snapshot
from crf_al.text import Record

StorageMode = Literal["import", "edit", "recheck", "force"]
"""An "import" never reverts a review, nor replaces that of another reviewer. An "edit" of the review does both.
A "recheck" is an edit that also confirms the result, and "force" is one that settles a conflict."""


class ImportResult(Struct):
    """The counts of an import. `stored` and `unchanged` count texts; a long record is split into several."""

    stored: int = 0
    holdout: int = 0
    """The number of stored reviews that belong to the holdout."""
    unchanged: int = 0
    unconfirmed: int = 0
    """The number of records that are predictions or unedited pre-annotations."""
    unannotated: int = 0
    change_id: int | None = field(name="change", default=None)
    """None if nothing was stored."""
    outdated: int = 0
    """The number of texts that were skipped because they would revert a newer review."""
    conflicts: list[list[str]] = []
    """For each text whose annotations disagree and are stored as a conflict, their locations."""
    unknown_labels: list[str] = []
    """The labels that a file does not cover, as stated or inferred."""
    uncounted_holdout: int = 0
    """The number of holdout reviews that do not count until the texts of `missing_holdout` are reviewed."""
    missing_holdout: list[str | int] = []
    agreed: int = 0
    """The number of texts whose review another reviewer's annotation equals."""
    confirmed: int = 0
    """The number of texts whose review was confirmed without a change."""


def store_segments(snapshot: Snapshot, records: Sequence[Record]) -> Iterator[Annotation]:
    """Store the new texts of the validated `records`, and yield every segment."""
    database = snapshot.database
    reviewers = [resolve_reviewer(database, record.fields.get(REVIEWER_FIELD), record.location) for record in records]
    # The reviewer belongs to the review. In the stored record, the name would outlast a later review.
    records = [
        replace(record, fields={name: value for name, value in record.fields.items() if name != REVIEWER_FIELD})
        for record in records
    ]
    # A stored text is a segment already, and must not be split again.
    split_flags = [snapshot.settings.split and not texts.find_text_id(database, record.text) for record in records]
    is_false_boundary = texts.make_boundary_predicate(database, snapshot.get_terms)
    new_records = [
        texts.prepare_record(record, always_split, is_false_boundary)
        for record, always_split in zip(records, split_flags, strict=True)
    ]
    text_ids = texts.add_records(database, new_records)
    for record, always_split, reviewer in zip(records, split_flags, reviewers, strict=True):
        for text, spans in split_annotated_text(record.text, record.spans or [], always_split, is_false_boundary):
            yield Annotation(
                text_id=text_ids[texts.compute_text_digest(text)],
                spans=snapshot.label_set.encode_spans(spans, record.location),
                unknown_labels=label_coverage.get_unknown_labels(record, snapshot.label_set),
                record=replace(record, text=text, spans=spans),
                reviewer=reviewer,
            )


def store_reviews(
    snapshot: Snapshot,
    records: Sequence[Record],
    kind: changes.ChangeKind,
    origin: str,
    mode: StorageMode,
    *,
    recheck_queries: dict[str, reviews.StoredQuery] | None = None,
    has_stated_labels: bool = False,
) -> ImportResult:
    """Store the validated `records` as one change, inside the transaction that loaded `snapshot`.

    `recheck_queries` has the query of each text that comes from a batch of `audit` or `conflicts`.
    """
    annotations_by_text_id: dict[int, list[Annotation]] = {}
    for annotation in store_segments(snapshot, records):
        query = (recheck_queries or {}).get(annotation.record.text)
        annotation = structs.replace(
            annotation,
            may_revert=mode != "import" or bool(query and review_updates.is_query_current(snapshot, query)),
            is_recheck=mode == "recheck" or bool(query),
            is_forced=mode == "force",
        )
        annotations_by_text_id.setdefault(annotation.text_id, []).append(annotation)
    updates = {
        text_id: review_updates.plan_update(snapshot, annotations, has_stated_labels=has_stated_labels)
        for text_id, annotations in annotations_by_text_id.items()
    }
    result = ImportResult()
    for update in updates.values():
        if update.is_outdated:
            result.outdated += 1
        elif update.conflict_locations:
            result.conflicts.append(update.conflict_locations)
        elif update.review:
            result.stored += 1
            result.holdout += update.review.purpose == reviews.Purpose.HOLDOUT
        elif update.opinions:
            result.agreed += 1
        elif update.is_confirmed:
            result.confirmed += 1
        else:
            result.unchanged += 1
    new_reviews = [update.review for update in updates.values() if update.review]
    new_opinions = [opinion for update in updates.values() for opinion in update.opinions]
    confirmed_text_ids = [text_id for text_id, update in updates.items() if update.is_confirmed]
    if new_reviews or new_opinions or confirmed_text_ids:
        database = snapshot.database
        result.change_id = changes.add_change(database, kind, origin)
        reviews.add_reviews(database, result.change_id, new_reviews)
        opinions.add_opinions(database, result.change_id, new_opinions)
        opinions.add_confirmations(database, result.change_id, confirmed_text_ids)
    return result
