"""Reviewers: their names, the texts that go to two of them, and how well they agree."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec import Struct, field

from crf_al.errors import InputError
from crf_al.project.workspace import Workspace
from crf_al.storage import opinions, reviews, texts
from crf_al.storage.database import Database
from crf_al.storage.labels import LabelSet
from crf_al.storage.metadata import MetadataKey
from crf_al.storage.opinions import StoredOpinion
from crf_al.storage.snapshot import Snapshot

_MAX_NAME_CHARACTERS = 100
_OVERLAP = MetadataKey[float]("overlap", float, "0")
_BATCH_IDS = MetadataKey[dict[str, int]]("reviewer_batches", dict[str, int], "{}")
"""The latest batch of each reviewer."""


class SpanAgreement(Struct, frozen=True, kw_only=True):
    """The exact-span F1 of two reviewers against each other, which is symmetric."""

    f1: float | None
    """None if neither marked a span."""
    shared_count: int = field(name="shared")
    span_counts: tuple[int, int] = field(name="spans")
    """The number of spans that each of the two marked."""


class PairAgreement(Struct, frozen=True, kw_only=True):
    reviewers: tuple[str, str]
    text_count: int = field(name="texts")
    total: SpanAgreement
    labels: dict[str, SpanAgreement]
    """The labels that at least one of the two marked."""


class ReviewerSummary(Struct, frozen=True, kw_only=True):
    overlap: float
    """The fraction of texts that go to two reviewers."""
    text_counts: dict[str, int] = field(name="reviewers")
    """For each name, the number of texts with the reviewer's current review or opinion."""
    agreement: list[PairAgreement]


def resolve_reviewer(database: Database, name: object, location: str = "reviewer") -> str:
    """Return `name` validated, in the letter case in which the project has it. None becomes "", which is no name."""
    name = "" if name is None else " ".join(str(name).split())
    if not name:
        return ""
    if len(name) > _MAX_NAME_CHARACTERS or not name.isprintable():
        raise InputError(
            f"{location}: {name[:40]!r} cannot be a reviewer's name. Use up to {_MAX_NAME_CHARACTERS} printable "
            "characters."
        )
    return reviews.find_reviewer_name(database, name) or name


def get_overlap(database: Database) -> float:
    return _OVERLAP.load_value(database)


def set_overlap(workspace: Workspace, fraction: float) -> None:
    """Send `fraction` of the texts to two named reviewers. It applies to earlier reviews too."""
    if not 0 <= fraction <= 1:
        raise InputError(f"overlap must be in the range [0, 1], such as 0.1, got {fraction!r}.")
    _OVERLAP.store_value(workspace.database, float(fraction))


def assign_batch(database: Database, reviewer: str, batch_id: int) -> None:
    """Reserve the texts of a batch for `reviewer`, until that reviewer's next batch."""
    with database.open_transaction():
        batch_ids = _get_other_batch_ids(database, reviewer)
        _BATCH_IDS.store_value(database, batch_ids | {reviewer: batch_id})


def find_assigned_text_ids(snapshot: Snapshot, reviewer: str) -> list[int]:
    """Return the texts in the batches of other reviewers, except those that need one more reviewer."""
    overlap = get_overlap(snapshot.database)
    assignees = _get_assignees(snapshot.database, reviewer)
    rows = texts.fetch_text_rows(snapshot.database, "id", list(assignees), "digest")
    return [
        text_id
        for text_id, names in assignees.items()
        if len(names) > 1 or not _is_shared(rows[text_id]["digest"], overlap)
    ]


def find_due_reviews(snapshot: Snapshot, reviewer: str) -> list[reviews.StoredReview]:
    """Return the training reviews by other named reviewers that await a second review, oldest first."""
    database = snapshot.database
    overlap = get_overlap(database)
    if not overlap or not reviewer:
        return []
    assignees = _get_assignees(database, reviewer)
    checked_text_ids = {
        *opinions.get_opinions_by_text(database, snapshot.revision),
        *opinions.get_confirmation_changes(database, snapshot.revision),
    }
    due_reviews = [
        review
        for review in reviews.get_current_reviews(database, snapshot.revision)
        if review.reviewer not in ("", reviewer)
        and review.purpose == reviews.Purpose.TRAINING
        and review.text_id not in checked_text_ids
        and assignees.get(review.text_id, set()) <= {review.reviewer.casefold()}
        and _is_shared(texts.compute_text_digest(review.text), overlap)
    ]
    return sorted(due_reviews, key=lambda review: review.change_id)


def summarize_reviewers(snapshot: Snapshot) -> ReviewerSummary:
    """Return who reviewed how much, and the agreement of each pair. It compares the first opinion of each."""
    database = snapshot.database
    reviewed_texts = {
        (item.reviewer, item.text_id) for item in reviews.get_current_reviews(database, snapshot.revision)
    }
    opinion_pairs = defaultdict(list)
    for text_id, text_opinions in opinions.get_opinions_by_text(database, snapshot.revision).items():
        first_opinions = {item.reviewer: item for item in reversed(text_opinions) if item.reviewer}
        reviewed_texts.update((reviewer, text_id) for reviewer in first_opinions)
        for first, second in itertools.combinations(sorted(first_opinions), 2):
            opinion_pairs[first, second].append((first_opinions[first], first_opinions[second]))
    return ReviewerSummary(
        overlap=get_overlap(database),
        text_counts=dict(sorted(Counter(reviewer for reviewer, _ in reviewed_texts if reviewer).items())),
        agreement=[_compute_agreement(snapshot.label_set, pair, opinion_pairs[pair]) for pair in sorted(opinion_pairs)],
    )


def _is_shared(text_digest: int, overlap: float) -> bool:
    """Sample by the 63-bit digest, so that a larger `overlap` only adds texts."""
    return text_digest < overlap * 2**63


def _get_other_batch_ids(database: Database, reviewer: str) -> dict[str, int]:
    batch_ids = _BATCH_IDS.load_value(database)
    return {name: batch_id for name, batch_id in batch_ids.items() if name.casefold() != reviewer.casefold()}


def _get_assignees(database: Database, reviewer: str) -> dict[int, set[str]]:
    """Return, for each text in a batch of other reviewers, their case-folded names."""
    assignees: dict[int, set[str]] = {}
    for name, batch_id in _get_other_batch_ids(database, reviewer).items():
        for text_id in reviews.get_batch_text_ids(database, batch_id):
            assignees.setdefault(text_id, set()).add(name.casefold())
    return assignees


def _compute_agreement(
    label_set: LabelSet, reviewers: tuple[str, str], opinion_pairs: Sequence[tuple[StoredOpinion, StoredOpinion]]
) -> PairAgreement:
    """Count the spans of the labels that both opinions of a text cover."""
    first_counts: Counter[str] = Counter()
    second_counts: Counter[str] = Counter()
    shared_counts: Counter[str] = Counter()
    for first, second in opinion_pairs:
        ignored_labels = label_set.get_unannotated_labels(first.label_ids & second.label_ids)
        first_spans, second_spans = (
            {span[:3] for span in label_set.decode_spans(opinion.spans) if span.label not in ignored_labels}
            for opinion in (first, second)
        )
        first_counts.update(label for _, _, label in first_spans)
        second_counts.update(label for _, _, label in second_spans)
        shared_counts.update(label for _, _, label in first_spans & second_spans)
    return PairAgreement(
        reviewers=reviewers,
        text_count=len(opinion_pairs),
        total=_build_agreement(shared_counts.total(), first_counts.total(), second_counts.total()),
        labels={
            label: _build_agreement(shared_counts[label], first_counts[label], second_counts[label])
            for label in label_set.names
            if first_counts[label] or second_counts[label]
        },
    )


def _build_agreement(shared_count: int, first_count: int, second_count: int) -> SpanAgreement:
    f1 = 2 * shared_count / (first_count + second_count) if first_count or second_count else None
    return SpanAgreement(f1=f1, shared_count=shared_count, span_counts=(first_count, second_count))
