"""Comparing and combining the annotations of one text: those of one import, and the stored reviews."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct, structs

from crf_al.storage import reviews
from crf_al.storage.labels import LabelSet, StoredSpan
from crf_al.storage.opinions import NewOpinion
from crf_al.storage.reviews import NewReview, Purpose, StoredReview, compute_fingerprint
from crf_al.storage.snapshot import Snapshot
from crf_al.text import Record


class Annotation(Struct, frozen=True, kw_only=True):
    """The spans that an input record gives one of its segments."""

    text_id: int
    spans: list[StoredSpan]
    unknown_labels: frozenset[str]
    """The labels that the record says nothing about."""
    record: Record
    """The input record, reduced to the segment's text and spans. `reviewed` is False for an accepted prediction."""
    reviewer: str = ""
    may_revert: bool = False
    """Whether it replaces the current review, even with an earlier one or against another reviewer."""
    is_recheck: bool = False
    """Whether it comes from an audit or from the settlement of a conflict."""
    is_forced: bool = False


def convert_review(snapshot: Snapshot, review: StoredReview) -> Annotation:
    return Annotation(
        text_id=review.text_id,
        spans=review.spans,
        unknown_labels=snapshot.label_set.get_unannotated_labels(snapshot.get_annotated_ids(review)),
        record=Record(review.text, location=review.origin),
        reviewer=review.reviewer,
    )


def convert_opinion(label_set: LabelSet, opinion: NewOpinion, text: str) -> Annotation:
    return Annotation(
        text_id=opinion.text_id,
        spans=opinion.spans,
        unknown_labels=label_set.get_unannotated_labels(opinion.label_ids),
        record=Record(text, location=opinion.location),
        reviewer=opinion.reviewer,
    )


def combine_annotations(label_set: LabelSet, annotations: Sequence[Annotation]) -> Annotation | None:
    """Return the union of one text's annotations, or None if they overlap or differ on a label that both cover."""
    combined, *other_annotations = annotations
    for annotation in other_annotations:
        ignored_labels = combined.unknown_labels | annotation.unknown_labels
        if not (
            _have_equal_spans(label_set, combined.spans, annotation.spans, ignored_labels)
            or _have_equal_spans(label_set, annotation.spans, combined.spans, ignored_labels)
        ):
            return None
        added_spans = [
            span
            for span in annotation.spans
            if label_set.get_name(span.label_id) in ignored_labels and span not in combined.spans
        ]
        if any(_overlaps_any(span, combined.spans) for span in added_spans):
            return None
        combined = structs.replace(
            combined,
            spans=sorted([*combined.spans, *added_spans], key=lambda span: span.start),
            unknown_labels=combined.unknown_labels & annotation.unknown_labels,
        )
    return combined


def is_outdated(
    snapshot: Snapshot, annotation: Annotation, current_review: StoredReview, past_opinions: Sequence[NewOpinion]
) -> bool:
    """Return whether storing `annotation` would revert `current_review` to an earlier version or to a prediction."""
    if _have_equal_spans(snapshot.label_set, annotation.spans, current_review.spans, annotation.unknown_labels):
        return False
    if annotation.record.reviewed is False:
        queries = reviews.get_queries(snapshot.database, annotation.record.text)
        if not _was_queried_again(queries, current_review):
            return True
    history = reviews.get_review_history(snapshot.database, snapshot.revision, annotation.record.text)
    versions: list[NewReview | NewOpinion] = [*history, *past_opinions]
    if annotation.reviewer and not annotation.is_recheck:  # A second reviewer may repeat what the first has revised.
        versions = [version for version in versions if version.reviewer in ("", annotation.reviewer)]
    return has_equal_version(snapshot.label_set, versions, annotation.spans, annotation.unknown_labels)


def has_equal_version(
    label_set: LabelSet,
    versions: Iterable[NewReview | NewOpinion],
    spans: Sequence[StoredSpan],
    unknown_labels: frozenset[str],
) -> bool:
    """Return whether one of `versions` has `spans`, apart from `unknown_labels`."""
    return any(
        _have_equal_spans(label_set, spans, version.spans, unknown_labels)
        and not unknown_labels.issuperset(map(label_set.get_name, version.label_ids))
        for version in versions
    )


def build_review(
    snapshot: Snapshot, annotation: Annotation, current_review: StoredReview | None, *, has_stated_labels: bool
) -> NewReview | None:
    """Return the review to store for `annotation`, or None if it adds nothing to `current_review`."""
    label_set = snapshot.label_set
    queries = reviews.get_queries(snapshot.database, annotation.record.text)
    last_query = queries[-1] if queries else None
    # The reviewer chose among the labels that were active when the text was queried.
    label_ids = last_query.label_ids if last_query and not has_stated_labels else frozenset(label_set.active_ids)
    label_ids |= {span.label_id for span in annotation.spans}
    label_ids = remove_unknown_ids(label_set, label_ids, annotation.unknown_labels)
    spans = annotation.spans
    if current_review:
        spans = _merge_spans(label_set, annotation, current_review.spans)
        annotated_ids = snapshot.get_annotated_ids(current_review)
        # Otherwise the annotation may be from a file that is older than a label.
        has_known_coverage = (
            has_stated_labels or annotation.unknown_labels or _was_queried_again(queries, current_review)
        )
        covers_new_labels = has_known_coverage and not label_ids <= annotated_ids
        if label_set.decode_spans(spans) == label_set.decode_spans(current_review.spans) and not covers_new_labels:
            return None
        label_ids |= annotated_ids
    return NewReview(
        text_id=annotation.text_id,
        spans=spans,
        label_ids=label_ids,
        purpose=current_review.purpose if current_review else _infer_purpose(annotation.record, queries),
        is_corrected=compute_fingerprint(annotation.record) != last_query.fingerprint if last_query else None,
        reviewer=annotation.reviewer,
    )


def build_dev_review(label_set: LabelSet, annotation: Annotation) -> NewReview:
    label_ids = remove_unknown_ids(label_set, label_set.active_ids, annotation.unknown_labels)
    return NewReview(text_id=annotation.text_id, spans=annotation.spans, label_ids=label_ids, purpose=Purpose.DEV)


def remove_unknown_ids(
    label_set: LabelSet, label_ids: Collection[int], unknown_labels: Collection[str]
) -> frozenset[int]:
    if not unknown_labels:
        return frozenset(label_ids)
    return frozenset(label_id for label_id in label_ids if label_set.get_name(label_id) not in unknown_labels)


def _merge_spans(label_set: LabelSet, annotation: Annotation, current_spans: Sequence[StoredSpan]) -> list[StoredSpan]:
    """Return the annotation's spans, with the labels and concept ids of `current_spans` that it is silent about."""
    spans = annotation.spans
    if all(span.concept_id is None for span in spans):  # Most formats and the review page have no concept ids.
        concept_ids = {(span.start, span.end, span.label_id): span.concept_id for span in current_spans}
        spans = [
            structs.replace(span, concept_id=concept_ids.get((span.start, span.end, span.label_id))) for span in spans
        ]
    silent_labels = annotation.unknown_labels.difference(label_set.get_name(span.label_id) for span in spans)
    kept_spans = [
        span
        for span in current_spans
        if label_set.get_name(span.label_id) in silent_labels and not _overlaps_any(span, spans)
    ]
    return sorted([*spans, *kept_spans], key=lambda span: span.start)


def _have_equal_spans(
    label_set: LabelSet, spans: Sequence[StoredSpan], other_spans: Sequence[StoredSpan], ignored_labels: Collection[str]
) -> bool:
    """Compare two sorted lists. A span of `spans` without a concept id equals one with any id."""
    left_spans = [span for span in label_set.decode_spans(spans) if span.label not in ignored_labels]
    right_spans = [span for span in label_set.decode_spans(other_spans) if span.label not in ignored_labels]
    return len(left_spans) == len(right_spans) and all(
        left in (right, right._replace(concept_id=None)) for left, right in zip(left_spans, right_spans, strict=True)
    )


def _overlaps_any(span: StoredSpan, other_spans: Sequence[StoredSpan]) -> bool:
    return any(span.start < other.end and other.start < span.end for other in other_spans)


def _was_queried_again(queries: Sequence[reviews.StoredQuery], review: StoredReview) -> bool:
    return bool(queries) and queries[-1].revision >= review.change_id


def _infer_purpose(record: Record, queries: Sequence[reviews.StoredQuery]) -> int:
    """Return the purpose of a text's first review: that of its last query, unless it is from a holdout batch."""
    queries = [query for query in queries if not query.is_recheck]
    if record.fields.get("holdout") is True and any(query.purpose == Purpose.HOLDOUT for query in queries):
        return Purpose.HOLDOUT
    return queries[-1].purpose if queries else Purpose.TRAINING
