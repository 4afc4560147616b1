"""The `reviews` table, and the `offers` and `guesses` tables that distinguish a review from a prediction."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import IntEnum

from msgspec import Struct
from msgspec.json import Decoder

from crf_al.storage.changes import IS_ACTIVE_CHANGE
from crf_al.storage.database import Database, encode_json
from crf_al.storage.labels import StoredSpan
from crf_al.storage.texts import TEXT_ID_BY_DIGEST, compute_text_digest
from crf_al.text import Record


class Purpose(IntEnum):
    """The data split that a review belongs to."""

    TRAINING = 0
    HOLDOUT = 1
    DEV = 2


NO_BATCH = 0
"""The batch id of texts that the review page queried one at a time, which leaves the open batch unchanged."""
RECHECK_BATCH = -1
"""The batch id of texts that `audit` or `conflicts` queried with their reviews. It too leaves the open batch."""
_OPEN_BATCH_ID = f"(SELECT batch FROM offers WHERE batch > {NO_BATCH} ORDER BY id DESC LIMIT 1)"
_IS_NOT_DEV = f"purpose != {Purpose.DEV}"
LAST_DEV_CHANGE = f"(SELECT max(change) FROM reviews WHERE purpose = {Purpose.DEV} AND change <= :revision)"
_REVIEWER = (
    "coalesce((SELECT reviewer FROM review_authors"
    " WHERE review_authors.change = reviews.change AND review_authors.text_id = reviews.text_id), '') AS reviewer"
)
# Faster than decode_json, which matters for columns that are read for every review.
_SPANS_DECODER = Decoder(list[StoredSpan])
_LABEL_IDS_DECODER = Decoder(frozenset[int])


class NewReview(Struct, frozen=True, kw_only=True):
    text_id: int
    spans: list[StoredSpan]
    label_ids: frozenset[int]
    """The labels that the reviewer annotated."""
    purpose: int
    is_corrected: bool | None = None
    """Whether the spans differ from the pre-annotations; None if the text was never queried."""
    reviewer: str = ""
    """Empty if unknown."""


class StoredReview(NewReview, frozen=True, kw_only=True):
    text: str
    pool_position: int | None
    change_id: int
    origin: str


class StoredQuery(Struct, frozen=True, kw_only=True):
    """One presentation of a text for review."""

    text_id: int
    revision: int
    fingerprint: int
    """`compute_fingerprint` of the text with its pre-annotations."""
    label_ids: frozenset[int]
    """The labels that the reviewer could choose from."""
    purpose: int
    is_recheck: bool = False
    """Whether it belongs to `RECHECK_BATCH`, in which case `purpose` has no meaning."""


class ReviewCounts(Struct, frozen=True):
    change_id: int
    review_count: int
    corrected_count: int


def compute_fingerprint(record: Record) -> int:
    """Return a hash of the text and its spans that ignores span order, scores and the case of labels."""
    spans = sorted((span.start, span.end, span.label.casefold()) for span in record.spans or ())
    return compute_text_digest(f"{record.text}\0{spans}")


def add_reviews(database: Database, change_id: int, reviews: Sequence[NewReview]) -> None:
    database.write_rows(
        "INSERT INTO reviews (change, text_id, spans, labels, purpose, sampled, corrected)"
        " VALUES (?, ?, ?, ?, ?, 0, ?)",
        (
            (
                change_id,
                review.text_id,
                encode_json([span.to_array() for span in review.spans]),
                encode_json(sorted(review.label_ids)),
                review.purpose,
                review.is_corrected,
            )
            for review in reviews
        ),
    )
    database.write_rows(
        "INSERT INTO review_authors (change, text_id, reviewer) VALUES (?, ?, ?)",
        ((change_id, review.text_id, review.reviewer) for review in reviews if review.reviewer),
    )
    if any(review.purpose != Purpose.TRAINING for review in reviews):
        database.update_text_indexes()


def find_reviewer_name(database: Database, name: str) -> str | None:
    """Return the stored name that equals `name` apart from the case of ASCII letters."""
    stored_name: str | None = database.fetch_value(
        "SELECT reviewer FROM review_authors WHERE reviewer = :name COLLATE NOCASE"
        " UNION ALL SELECT reviewer FROM opinions WHERE reviewer = :name COLLATE NOCASE LIMIT 1",
        {"name": name},
    )
    return stored_name


def get_current_reviews(database: Database, revision: int) -> list[StoredReview]:
    """Return each text's latest training or holdout review as of `revision`."""
    return _select_latest_reviews(database, _IS_NOT_DEV, {"revision": revision})


def find_current_review(database: Database, revision: int, text_id: int) -> StoredReview | None:
    condition = f"{_IS_NOT_DEV} AND text_id = :text_id"
    return next(iter(_select_latest_reviews(database, condition, {"revision": revision, "text_id": text_id})), None)


def search_current_reviews(database: Database, revision: int, substring: str, max_count: int) -> list[StoredReview]:
    """Return the current reviews of the texts that contain `substring`, newest first."""
    return _select_latest_reviews(
        database,
        f"{_IS_NOT_DEV} AND instr(lower(text), lower(:substring))",
        {"revision": revision, "substring": substring, "max_count": max_count},
        "ORDER BY review_id DESC LIMIT :max_count",
    )


def get_dev_reviews(database: Database, revision: int) -> list[StoredReview]:
    """Return the latest dev set as of `revision`."""
    return _select_latest_reviews(database, f"change = {LAST_DEV_CHANGE}", {"revision": revision})


def _select_latest_reviews(
    database: Database, condition: str, parameters: dict[str, object], order_clause: str = ""
) -> list[StoredReview]:
    # With max(), SQLite takes the other columns from the row that has the maximum.
    # CROSS JOIN keeps `reviews` as the outer loop, so that the much larger `texts` is never scanned.
    rows = database.fetch_rows(
        "SELECT max(reviews.id) AS review_id, text_id, spans, labels, purpose, corrected,"
        f" text, position, change, origin, {_REVIEWER}"
        " FROM reviews CROSS JOIN texts ON texts.id = text_id CROSS JOIN changes ON changes.id = change"
        f" WHERE {IS_ACTIVE_CHANGE} AND {condition} GROUP BY text_id {order_clause}",
        parameters,
    )
    return [
        StoredReview(
            text_id=row["text_id"],
            spans=_SPANS_DECODER.decode(row["spans"]),
            label_ids=_LABEL_IDS_DECODER.decode(row["labels"]),
            purpose=row["purpose"],
            is_corrected=None if row["corrected"] is None else bool(row["corrected"]),
            text=row["text"],
            pool_position=row["position"],
            change_id=row["change"],
            origin=row["origin"],
            reviewer=row["reviewer"],
        )
        for row in rows
    ]


def get_review_history(database: Database, revision: int, text: str) -> list[NewReview]:
    """Return the current and the superseded reviews of `text`. Undone ones are omitted."""
    rows = database.fetch_rows(
        f"SELECT text_id, spans, labels, purpose, {_REVIEWER} FROM reviews"
        f" WHERE text_id = {TEXT_ID_BY_DIGEST} AND {IS_ACTIVE_CHANGE} AND {_IS_NOT_DEV}",
        {"digest": compute_text_digest(text), "revision": revision},
    )
    return [
        NewReview(
            text_id=row["text_id"],
            spans=_SPANS_DECODER.decode(row["spans"]),
            label_ids=_LABEL_IDS_DECODER.decode(row["labels"]),
            purpose=row["purpose"],
            reviewer=row["reviewer"],
        )
        for row in rows
    ]


def count_reviews_by_change(database: Database, revision: int) -> list[ReviewCounts]:
    rows = database.fetch_rows(
        "SELECT change AS change_id, count(*) AS review_count, coalesce(sum(corrected), 0) AS corrected_count"
        f" FROM reviews WHERE {IS_ACTIVE_CHANGE} AND {_IS_NOT_DEV} GROUP BY change",
        {"revision": revision},
    )
    return [ReviewCounts(**row) for row in rows]


def add_queries(database: Database, batch_id: int, queries: Iterable[StoredQuery]) -> None:
    database.write_rows(
        "INSERT INTO offers (batch, revision, text_id, guess, labels, purpose, sampled) VALUES (?, ?, ?, ?, ?, ?, 0)",
        (
            (
                batch_id,
                query.revision,
                query.text_id,
                query.fingerprint,
                encode_json(sorted(query.label_ids)),
                query.purpose,
            )
            for query in queries
        ),
    )


def add_batch(database: Database, queries: Iterable[StoredQuery]) -> int:
    """Store `queries` as the new open batch, and return its id."""
    with database.open_transaction():
        batch_id = int(database.fetch_value(f"SELECT coalesce({_OPEN_BATCH_ID}, 0) + 1"))
        add_queries(database, batch_id, queries)
        database.update_text_indexes()
    return batch_id


def remove_batch(database: Database, batch_id: int) -> None:
    """Delete a batch that could not be written, which reopens the previous one."""
    database.write_rows("DELETE FROM offers WHERE batch = ?", [[batch_id]])


def get_queries(database: Database, text: str) -> list[StoredQuery]:
    """Return every query of `text`, oldest first."""
    rows = database.fetch_rows(
        "SELECT text_id, revision, guess, labels, purpose, batch FROM offers"
        f" WHERE text_id = {TEXT_ID_BY_DIGEST} ORDER BY id",
        {"digest": compute_text_digest(text)},
    )
    return [
        StoredQuery(
            text_id=row["text_id"],
            revision=row["revision"],
            fingerprint=row["guess"],
            label_ids=_LABEL_IDS_DECODER.decode(row["labels"]),
            purpose=row["purpose"],
            is_recheck=row["batch"] == RECHECK_BATCH,
        )
        for row in rows
    ]


def get_batch_text_ids(database: Database, batch_id: int) -> list[int]:
    return database.fetch_column("SELECT text_id FROM offers WHERE batch = ?", [batch_id])


def count_open_queries(database: Database, revision: int) -> int:
    """Return the number of texts in the open batch that have not been reviewed since they were queried."""
    sql = (
        f"SELECT count(*) FROM offers WHERE batch = {_OPEN_BATCH_ID} AND NOT EXISTS (SELECT 1 FROM reviews WHERE"
        f" reviews.text_id = offers.text_id AND change > offers.revision AND {IS_ACTIVE_CHANGE} AND {_IS_NOT_DEV})"
        " AND NOT EXISTS (SELECT 1 FROM opinions WHERE"
        f" opinions.text_id = offers.text_id AND change > offers.revision AND {IS_ACTIVE_CHANGE})"
    )
    return int(database.fetch_value(sql, {"revision": revision}))


def add_prediction_fingerprints(database: Database, fingerprints: Iterable[int]) -> None:
    rows = ([fingerprint] for fingerprint in fingerprints)
    database.write_rows("INSERT OR IGNORE INTO guesses (fingerprint) VALUES (?)", rows)


def has_prediction_fingerprint(database: Database, fingerprint: int) -> bool:
    return bool(database.fetch_value("SELECT 1 FROM guesses WHERE fingerprint = ?", [fingerprint]))
