"""The `opinions` and `confirmations` tables: what each of several reviewers marked, and what was checked again."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from msgspec import Struct

from crf_al.storage.changes import IS_ACTIVE_CHANGE, replace_surrogates
from crf_al.storage.database import Database, decode_json, encode_json
from crf_al.storage.labels import StoredSpan


class NewOpinion(Struct, frozen=True, kw_only=True):
    """One reviewer's annotation of a text that has several. It is never trained on."""

    text_id: int
    reviewer: str
    """Empty if unknown."""
    spans: list[StoredSpan]
    label_ids: frozenset[int]
    location: str


class StoredOpinion(NewOpinion, frozen=True, kw_only=True):
    change_id: int
    is_pending: bool
    """Whether neither a confirmation of the text nor another opinion of its reviewer followed it."""


def add_opinions(database: Database, change_id: int, opinions: Iterable[NewOpinion]) -> None:
    database.write_rows(
        "INSERT INTO opinions (change, text_id, reviewer, spans, labels, location) VALUES (?, ?, ?, ?, ?, ?)",
        (
            (
                change_id,
                opinion.text_id,
                opinion.reviewer,
                encode_json([span.to_array() for span in opinion.spans]),
                encode_json(sorted(opinion.label_ids)),
                replace_surrogates(opinion.location),
            )
            for opinion in opinions
        ),
    )


def get_opinions_by_text(database: Database, revision: int) -> dict[int, list[StoredOpinion]]:
    """Return the opinions of each text that has any, oldest first."""
    groups = itertools.groupby(_select_opinions(database, "1", {"revision": revision}), lambda item: item.text_id)
    return {text_id: list(opinions) for text_id, opinions in groups}


def get_opinions(database: Database, revision: int, text_id: int) -> list[StoredOpinion]:
    """Return the opinions of one text, oldest first."""
    return _select_opinions(database, "text_id = :text_id", {"revision": revision, "text_id": text_id})


def _select_opinions(database: Database, condition: str, parameters: dict[str, int]) -> list[StoredOpinion]:
    is_later_row = f"text_id = own.text_id AND change > own.change AND {IS_ACTIVE_CHANGE}"
    rows = database.fetch_rows(
        "SELECT text_id, reviewer, spans, labels, location, change,"
        f" NOT EXISTS (SELECT 1 FROM confirmations WHERE {is_later_row})"
        f" AND NOT EXISTS (SELECT 1 FROM opinions WHERE reviewer = own.reviewer AND {is_later_row}) AS is_pending"
        f" FROM opinions AS own WHERE {condition} AND {IS_ACTIVE_CHANGE} ORDER BY text_id, id",
        parameters,
    )
    return [
        StoredOpinion(
            text_id=row["text_id"],
            reviewer=row["reviewer"],
            spans=decode_json(row["spans"], list[StoredSpan]),
            label_ids=decode_json(row["labels"], frozenset[int]),
            location=row["location"],
            change_id=row["change"],
            is_pending=bool(row["is_pending"]),
        )
        for row in rows
    ]


def add_confirmations(database: Database, change_id: int, text_ids: Iterable[int]) -> None:
    rows = ((change_id, text_id) for text_id in text_ids)
    database.write_rows("INSERT INTO confirmations (change, text_id) VALUES (?, ?)", rows)


def get_confirmation_changes(database: Database, revision: int) -> dict[int, int]:
    """Return the change of the latest confirmation of each text that has one."""
    sql = f"SELECT text_id, max(change) FROM confirmations WHERE {IS_ACTIVE_CHANGE} GROUP BY text_id"
    return dict(map(tuple, database.fetch_rows(sql, {"revision": revision})))


def find_last_change_id(database: Database, revision: int, text_id: int, *tables: str) -> int:
    """Return the latest change that gave a text a row in one of `tables`, or 0 if there is none."""
    queries = (f"SELECT change FROM {table} WHERE text_id = :text_id AND {IS_ACTIVE_CHANGE}" for table in tables)
    sql = f"SELECT coalesce(max(change), 0) FROM ({' UNION ALL '.join(queries)})"
    return int(database.fetch_value(sql, {"revision": revision, "text_id": text_id}))
