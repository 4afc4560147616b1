"""Storing reviews, from imported files and from the review page. A prediction is never stored as a review."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from msgspec import Struct, field

from crf_al.errors import InputError, StateError
from crf_al.formats.records.annotators import OTHER_ANNOTATIONS_FIELD, REVIEWER_FIELD, OtherAnnotations
from crf_al.project import label_coverage, review_merging, review_updates
from crf_al.project.inputs import RecordInput
from crf_al.project.review_storage import ImportResult, StorageMode, store_reviews, store_segments
from crf_al.project.reviewers import resolve_reviewer
from crf_al.project.workspace import Workspace
from crf_al.storage import changes, evaluation_split, metadata, opinions, reviews, texts
from crf_al.storage.changes import ChangeKind
from crf_al.storage.database import Database
from crf_al.storage.reviews import Purpose, compute_fingerprint
from crf_al.storage.snapshot import Snapshot
from crf_al.text import GUESSED_BY, Record, Span, validate_spans

AUDIT_FIELD = "audit"
"""The record field that says why a review is suspect."""


class AnnotationTask(Struct, frozen=True, kw_only=True):
    """A text on the review page. The page returns it with the review, so that a restarted server can store that."""

    text_id: int = field(name="id")
    text: str
    spans: list[Span]
    is_holdout: bool = field(name="holdout")
    base_change_id: int = field(name="base")
    """The change of the text's current review, or 0. It detects a concurrent review on submission."""
    is_query: bool = field(name="offered", default=False)
    """Whether `spans` are pre-annotations, as opposed to an earlier review."""
    disputed_spans: list[Span] = field(name="doubts", default_factory=list)
    new_labels: list[str] = field(default_factory=list)
    """The labels that the text's current review does not cover."""
    is_recheck: bool = field(name="recheck", default=False)
    """Whether it comes from the audit or from a conflict. Submitting it confirms the review, even if it is unedited."""
    is_second_review: bool = field(name="second", default=False)
    """Whether another reviewer has reviewed the text. Submitting it stores an opinion, and keeps that review."""
    reviewer: str = ""
    """Who made the review that `spans` show, if that is known."""


class SubmissionResult(Struct, frozen=True):
    change_id: int | None = None
    """The change to undo; None if the submission changed nothing."""
    conflict: AnnotationTask | None = None
    """The review that someone else stored first, in which case nothing was stored."""


def import_reviews(
    workspace: Workspace,
    record_input: RecordInput,
    *,
    accept_all: bool = False,
    labels: Sequence[str] | None = None,
    force: bool = False,
    reviewer: str | None = None,
) -> ImportResult:
    """Store the reviews among the records atomically.

    With `accept_all`, predictions count as reviews. `labels` are those that the records cover; by default, they are
    inferred for each file. With `force`, a record may revert a newer review or replace that of another reviewer.
    `reviewer` takes precedence over the names in the records.
    """
    snapshot = workspace.load_snapshot()
    database = snapshot.database
    stated_unknown_labels = None if labels is None else _find_other_labels(snapshot, labels)
    reviewer = resolve_reviewer(database, reviewer)
    files = [list(_iter_annotations(records, reviewer)) for records in record_input.read_annotated_files()]
    record_count = sum(map(len, files))
    if not record_count:
        raise InputError(f"{record_input.origin}: there are no records to import.")
    annotated_count = 0
    reviewed_records: list[Record] = []
    all_unknown_labels: set[str] = set()
    recheck_queries: dict[str, reviews.StoredQuery] = {}
    for file_records in files:
        records = [
            _validate_record_spans(record)
            for record in file_records
            if record.spans is not None and record.text.strip()
        ]
        annotated_count += len(records)
        recheck_queries |= _find_recheck_queries(database, records)
        for record in records:
            _validate_record_id(database, record)
            record.reviewed = is_review(database, record)
        records = [record for record in records if record.reviewed or accept_all]
        unknown_labels = stated_unknown_labels
        if unknown_labels is None:
            unknown_labels = label_coverage.infer_uncovered_labels(workspace, snapshot, records)
        all_unknown_labels |= unknown_labels
        reviewed_records += [
            label_coverage.add_unknown_labels(record, unknown_labels, snapshot.label_set) for record in records
        ]
    with database.open_transaction():
        result = store_reviews(
            workspace.load_snapshot(),
            reviewed_records,
            ChangeKind.IMPORT,
            record_input.origin,
            "force" if force else "import",
            recheck_queries=recheck_queries,
            has_stated_labels=labels is not None,
        )
    result.unannotated = record_count - annotated_count
    result.unconfirmed = annotated_count - len(reviewed_records)
    result.unknown_labels = sorted(all_unknown_labels)
    gaps = evaluation_split.find_holdout_gaps(database, changes.get_revision(database))
    text_rows = texts.fetch_text_rows(database, "id", gaps.missing_text_ids, "name, digest")
    result.uncounted_holdout = len(gaps.uncounted_text_ids)
    result.missing_holdout = [
        texts.make_public_id(text_rows[text_id]["name"], text_rows[text_id]["digest"])
        for text_id in gaps.missing_text_ids
    ]
    return result


def undo_import(workspace: Workspace) -> str:
    """Undo the latest import that is not undone yet, and return its origin."""
    database = workspace.database
    with database.open_transaction():
        change = changes.find_last_change(database, ChangeKind.IMPORT)
        if not change:
            raise StateError("There is no import to undo.")
        changes.undo_change(database, change.id, "undo")
    return change.origin


def prepare_dev_records(workspace: Workspace, snapshot: Snapshot, records: Sequence[Record]) -> list[Record]:
    """Return `records` validated, and marked with the labels that they evidently do not cover."""
    records = list(map(_validate_record_spans, records))
    unknown_labels = label_coverage.infer_uncovered_labels(workspace, snapshot, records)
    return [label_coverage.add_unknown_labels(record, unknown_labels, snapshot.label_set) for record in records]


def store_dev_reviews(snapshot: Snapshot, records: Sequence[Record], change_id: int) -> None:
    """Store the result of `prepare_dev_records` as the dev set, which replaces the previous one."""
    annotations = store_segments(snapshot, records)
    dev_reviews = [review_merging.build_dev_review(snapshot.label_set, annotation) for annotation in annotations]
    reviews.add_reviews(snapshot.database, change_id, dev_reviews)


def is_review(database: Database, record: Record) -> bool:
    """Return whether a person has confirmed or edited the record's spans."""
    if record.spans is None:
        return False
    if record.reviewed:
        return True
    fingerprint = compute_fingerprint(record)
    if GUESSED_BY in record.fields or reviews.has_prediction_fingerprint(database, fingerprint):
        return False
    if record.reviewed is None:
        return True
    # A record marked as not reviewed counts if it was queried and its pre-annotations were edited.
    query_fingerprints = [query.fingerprint for query in reviews.get_queries(database, record.text)]
    return bool(query_fingerprints) and fingerprint not in query_fingerprints


def was_imported(snapshot: Snapshot, record: Record) -> bool:
    """Return whether a review or an opinion has the record's text and spans, and a recheck awaits no confirmation."""
    label_set = snapshot.label_set
    try:
        spans = label_set.encode_spans(_validate_record_spans(record).spans or (), record.location)
    except InputError:
        return False
    unknown_labels = label_coverage.get_unknown_labels(record, label_set)
    database = snapshot.database
    text_id = texts.find_text_id(database, record.text) or 0
    for query in _find_recheck_queries(database, [record]).values():
        if record.reviewed and review_updates.is_query_current(snapshot, query):
            return False
    history = reviews.get_review_history(database, snapshot.revision, record.text)
    text_opinions = opinions.get_opinions(database, snapshot.revision, text_id)
    return review_merging.has_equal_version(label_set, [*history, *text_opinions], spans, unknown_labels)


def submit_review(
    workspace: Workspace,
    origin: str,
    task: AnnotationTask,
    spans: Sequence[Span],
    shown_labels: Sequence[str],
    reviewer: str | None = None,
) -> SubmissionResult:
    """Store `spans` as the review of `task`. Idempotent for one `origin`, which identifies the browser tab.

    `shown_labels` are the labels that the reviewer could choose from. A span's `concept_id` is stored; if no span has
    one, unchanged spans keep theirs. A second review needs a `reviewer`.
    """
    location = "The review"
    spans = validate_spans(task.text, spans, location)
    database = workspace.database
    with database.open_transaction():
        if texts.find_text_id(database, task.text) != task.text_id:
            raise InputError("This text belongs to another project. Close this tab, and open a new one.")
        snapshot = workspace.load_snapshot()
        review = snapshot.find_current_review(task.text_id)
        reviewer = resolve_reviewer(database, reviewer)
        if task.is_second_review and not reviewer:
            raise InputError("A second review needs the reviewer's name. Enter it, and submit the review again.")
        if review and review.change_id != task.base_change_id and not task.is_second_review:
            is_same_origin = review.origin == origin
            if snapshot.label_set.decode_spans(review.spans) == spans:
                return SubmissionResult(review.change_id if is_same_origin else None)
            if not is_same_origin:
                return SubmissionResult(conflict=build_editing_task(snapshot, review, is_recheck=task.is_recheck))
        if task.is_query:
            _record_single_query(snapshot, task, shown_labels)
        record = Record(task.text, spans, reviewed=True, fields={REVIEWER_FIELD: reviewer}, location=origin)
        snapshot.label_set.encode_spans(spans, location)  # The error for an unknown label does not name the tab.
        mode: StorageMode = "import" if task.is_second_review else "recheck" if task.is_recheck else "edit"
        return SubmissionResult(store_reviews(snapshot, [record], ChangeKind.PAGE_REVIEW, origin, mode).change_id)


def undo_review(workspace: Workspace, origin: str, text_id: int, change_id: int) -> None:
    """Undo the submission `change_id`, unless the text has a newer review. Idempotent."""
    database = workspace.database
    with database.open_transaction():
        last_change_id = review_updates.get_last_change_id(workspace.load_snapshot(), text_id)
        if last_change_id > change_id:
            raise InputError("That text has been reviewed again since. Find it under Reviewed, and edit it there.")
        if last_change_id and last_change_id == change_id:
            if changes.get_change(database, change_id).kind != ChangeKind.PAGE_REVIEW:
                raise StateError("There is no review to undo.")
            changes.undo_change(database, change_id, origin)


def search_reviews(snapshot: Snapshot, substring: str, max_count: int) -> list[AnnotationTask]:
    """Return tasks for editing the reviews of the texts that contain `substring`, newest first."""
    matching_reviews = reviews.search_current_reviews(snapshot.database, snapshot.revision, substring, max_count)
    return [build_editing_task(snapshot, review) for review in matching_reviews]


def get_skipped_text_ids(workspace: Workspace) -> set[int]:
    """Return the texts that were skipped on the review page. A skip is not training data."""
    return set(metadata.SKIPPED_TEXT_IDS.load_value(workspace.database))


def update_skipped_texts(workspace: Workspace, *, added: Collection[int] = (), removed: Collection[int] = ()) -> None:
    with workspace.database.open_transaction():
        text_ids = get_skipped_text_ids(workspace).union(added).difference(removed)
        metadata.SKIPPED_TEXT_IDS.store_value(workspace.database, sorted(text_ids))


def build_editing_task(snapshot: Snapshot, review: reviews.StoredReview, *, is_recheck: bool = False) -> AnnotationTask:
    return AnnotationTask(
        text_id=review.text_id,
        text=review.text,
        spans=snapshot.label_set.decode_spans(review.spans),
        is_holdout=review.purpose == Purpose.HOLDOUT,
        base_change_id=review.change_id,
        is_recheck=is_recheck,
        reviewer=review.reviewer,
    )


def _iter_annotations(records: Sequence[Record], reviewer: str) -> Iterator[Record]:
    """Yield a record for each annotation. With `reviewer`, only each record's own one, under that name."""
    for record in records:
        fields = {name: value for name, value in record.fields.items() if name != OTHER_ANNOTATIONS_FIELD}
        yield replace(record, fields=(fields | {REVIEWER_FIELD: reviewer}) if reviewer else fields)
        other_annotations = record.fields.get(OTHER_ANNOTATIONS_FIELD)
        if not reviewer and isinstance(other_annotations, OtherAnnotations):
            for name, spans in other_annotations.items():
                yield replace(record, spans=spans, fields=fields | {REVIEWER_FIELD: name})


def _find_recheck_queries(database: Database, records: Sequence[Record]) -> dict[str, reviews.StoredQuery]:
    """Return the last query of each text if all are rechecks, which identifies a batch of `audit` or `conflicts`."""
    last_queries = {}
    for record in records:
        queries = reviews.get_queries(database, record.text)
        is_from_select = "score" in record.fields and AUDIT_FIELD not in record.fields
        if is_from_select or not queries or not queries[-1].is_recheck:
            return {}
        last_queries[record.text] = queries[-1]
    return last_queries


def _record_single_query(snapshot: Snapshot, task: AnnotationTask, shown_labels: Sequence[str]) -> None:
    label_set = snapshot.label_set
    names = set(map(label_set.find_current_name, shown_labels))
    query = reviews.StoredQuery(
        text_id=task.text_id,
        revision=snapshot.revision,
        fingerprint=compute_fingerprint(Record(task.text, task.spans)),
        label_ids=frozenset(label_id for label_id in label_set.active_ids if label_set.get_name(label_id) in names),
        purpose=Purpose.HOLDOUT if task.is_holdout else Purpose.TRAINING,
    )
    reviews.add_queries(snapshot.database, reviews.NO_BATCH, [query])


def _find_other_labels(snapshot: Snapshot, labels: Sequence[str]) -> set[str]:
    """Return the project's labels that are not in `labels`. Raise InputError for an unknown name."""
    if not labels:
        raise InputError("labels is empty. Name the labels that the file covers, or omit the option.")
    label_set = snapshot.label_set
    names = [labels] if isinstance(labels, str) else labels
    return set(snapshot.labels).difference(label_set.get_name(label_set.get_active_id(name)) for name in names)


def _validate_record_spans(record: Record) -> Record:
    """Return `record` with sorted, valid spans and a location for error messages."""
    location = record.location or f"The review of {record.text[:40]!r}"
    spans = [Span(*span) for span in record.spans or ()]  # A library caller may pass plain tuples.
    return replace(record, spans=validate_spans(record.text, spans, location), location=location)


def _validate_record_id(database: Database, record: Record) -> None:
    if record.id is not None and (stored_text := texts.find_conflicting_text(database, record.id, record.text)):
        raise InputError(
            f"{record.location}: the text differs from the project's text with the id {record.id!r}, which is "
            f"{stored_text[:60]!r}. Restore the text, or remove the id to add it as a new one."
        )
