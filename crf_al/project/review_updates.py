"""What the annotations of one text change: its review, the opinions of its reviewers, and its confirmation.

The first reviewer's annotation is the review. That of another named reviewer is an opinion, and a conflict if it
differs. A recheck, which is an audit or the settlement of a conflict, replaces the review and confirms it.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from crf_al.project import review_merging
from crf_al.project.review_merging import Annotation
from crf_al.storage import opinions, reviews
from crf_al.storage.opinions import NewOpinion, StoredOpinion
from crf_al.storage.reviews import NewReview, StoredReview
from crf_al.storage.snapshot import Snapshot


class TextUpdate(Struct, frozen=True, kw_only=True):
    """The rows to store for one text."""

    review: NewReview | None = None
    opinions: list[NewOpinion] = []
    is_confirmed: bool = False
    is_outdated: bool = False
    conflict_locations: list[str] = []


def plan_update(snapshot: Snapshot, annotations: Sequence[Annotation], *, has_stated_labels: bool) -> TextUpdate:
    """Return the effect of `annotations`, which belong to one text."""
    label_set = snapshot.label_set
    text_id = annotations[0].text_id
    current_review = snapshot.find_current_review(text_id)
    stored_opinions = opinions.get_opinions(snapshot.database, snapshot.revision, text_id)
    if current_review:
        past_opinions = [opinion for opinion in stored_opinions if not opinion.is_pending]
        annotations = [
            item
            for item in annotations
            if item.may_revert or not review_merging.is_outdated(snapshot, item, current_review, past_opinions)
        ]
    if not annotations:
        return TextUpdate(is_outdated=True)
    pending_opinions = [opinion for opinion in stored_opinions if opinion.is_pending]
    reviewers = {item.reviewer for item in annotations}
    is_recheck = any(item.is_recheck for item in annotations)
    other_annotations = []
    if current_review and _is_second_review(annotations, current_review):
        other_annotations = [review_merging.convert_review(snapshot, current_review)]
    combined = review_merging.combine_annotations(label_set, annotations)
    review = None
    conflict_locations = []
    if combined and review_merging.combine_annotations(label_set, [*other_annotations, combined]):
        review = review_merging.build_review(snapshot, combined, current_review, has_stated_labels=has_stated_labels)
    else:
        conflict_locations = [item.record.location for item in (*other_annotations, *annotations)]
    is_final = any(item.is_recheck or item.is_forced for item in annotations)
    revises_opinion = not is_final and any(item.reviewer in reviewers - {""} for item in pending_opinions)
    if conflict_locations or other_annotations or len(reviewers - {""}) > 1 or revises_opinion:
        # The current review is its reviewer's independent opinion only until the text has opinions.
        annotations = annotations if stored_opinions else [*other_annotations, *annotations]
        new_opinions = _build_opinions(snapshot, annotations, stored_opinions)
        return TextUpdate(review=review, opinions=new_opinions, conflict_locations=conflict_locations)
    # A recheck may revert only if nothing was stored since it was queried. Otherwise it confirms only an edit.
    is_decision = bool(review) or (is_final and any(item.may_revert for item in annotations))
    is_unconfirmed = is_recheck and (bool(review) or not is_review_confirmed(snapshot, current_review))
    return TextUpdate(review=review, is_confirmed=is_decision and (bool(pending_opinions) or is_unconfirmed))


def is_review_confirmed(snapshot: Snapshot, review: StoredReview | None) -> bool:
    """Return whether a recheck confirmed or produced `review`."""
    if not review:
        return False
    change_id = opinions.find_last_change_id(snapshot.database, snapshot.revision, review.text_id, "confirmations")
    return change_id >= review.change_id


def get_last_change_id(snapshot: Snapshot, text_id: int) -> int:
    """Return the latest change that reviewed the text, gave an opinion on it or confirmed it, or 0."""
    tables = ("reviews", "opinions", "confirmations")
    return opinions.find_last_change_id(snapshot.database, snapshot.revision, text_id, *tables)


def is_query_current(snapshot: Snapshot, query: reviews.StoredQuery) -> bool:
    """Return whether nothing was stored for the text since `query`."""
    return query.revision >= get_last_change_id(snapshot, query.text_id)


def _is_second_review(annotations: Sequence[Annotation], current_review: StoredReview) -> bool:
    """Return whether other reviewers made `annotations` without having seen `current_review`."""
    return bool(current_review.reviewer) and all(
        item.reviewer not in ("", current_review.reviewer) and not (item.is_recheck or item.may_revert)
        for item in annotations
    )


def _build_opinions(
    snapshot: Snapshot, annotations: Sequence[Annotation], stored_opinions: Sequence[StoredOpinion]
) -> list[NewOpinion]:
    """Return an opinion for each annotation, except for a reviewer whose stored opinions already say the same."""
    label_set = snapshot.label_set
    new_opinions = []
    for reviewer in dict.fromkeys(item.reviewer for item in annotations):
        own_annotations = [item for item in annotations if item.reviewer == reviewer]
        if combined := review_merging.combine_annotations(label_set, own_annotations):
            own_annotations = [combined]
        own_opinions = [opinion for opinion in stored_opinions if opinion.reviewer == reviewer]
        stored_spans = [opinion.spans for opinion in own_opinions if opinion.change_id == own_opinions[-1].change_id]
        if all(item.spans in stored_spans for item in own_annotations):
            continue
        new_opinions += [
            NewOpinion(
                text_id=item.text_id,
                reviewer=reviewer,
                spans=item.spans,
                label_ids=review_merging.remove_unknown_ids(label_set, label_set.active_ids, item.unknown_labels),
                location=item.record.location,
            )
            for item in own_annotations
        ]
    return new_opinions
