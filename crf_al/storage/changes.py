"""The `changes` table: an append-only log. A revision is the id of the latest change that it includes."""

from __future__ import annotations

from enum import StrEnum

from msgspec import Struct

from crf_al.storage.database import Database, get_timestamp

_UNDONE_CHANGE_IDS = "(SELECT undoes FROM changes WHERE undoes IS NOT NULL AND id <= :revision)"
IS_ACTIVE_CHANGE = f"change <= :revision AND change NOT IN {_UNDONE_CHANGE_IDS}"
"""An SQL condition on a `change` column: as of `:revision`, the change was made and not undone."""


class ChangeKind(StrEnum):
    """The values of the `kind` column."""

    WEAK_LABEL = "weak-label"
    IMPORT = "import"
    PAGE_REVIEW = "review"
    LABELS = "labels"
    TERM_DECISIONS = "terms"
    BOOTSTRAP = "bootstrap"
    UNDO = "undo"


class Change(Struct, frozen=True):
    id: int
    kind: str
    origin: str
    """The files, command or browser tab that the change came from."""


def get_revision(database: Database) -> int:
    return int(database.fetch_value("SELECT coalesce(max(id), 0) FROM changes"))


def add_change(database: Database, kind: ChangeKind, origin: str, *, undoes: int | None = None) -> int:
    """Append a change, inside the transaction that writes its rows, and return its id."""
    database.write_rows(
        "INSERT INTO changes (time, kind, origin, undoes) VALUES (?, ?, ?, ?)",
        [(get_timestamp(), kind, replace_surrogates(origin), undoes)],
    )
    return get_revision(database)


def replace_surrogates(location: str) -> str:
    """Return `location` in a form that SQLite can store. A file name may contain lone surrogates."""
    return location.encode(errors="replace").decode()


def undo_change(database: Database, change_id: int, origin: str) -> None:
    add_change(database, ChangeKind.UNDO, origin, undoes=change_id)


def find_last_change(database: Database, kind: ChangeKind) -> Change | None:
    """Return the latest change of `kind` that has not been undone."""
    rows = database.fetch_rows(
        f"SELECT id, kind, origin FROM changes WHERE kind = :kind AND id NOT IN {_UNDONE_CHANGE_IDS}"
        " ORDER BY id DESC LIMIT 1",
        {"kind": kind, "revision": get_revision(database)},
    )
    return Change(**rows[0]) if rows else None


def has_text_or_label_changes(database: Database, after_revision: int) -> bool:
    sql = (
        "SELECT 1 FROM changes WHERE id > ? AND (kind = ? OR coalesce(undoes, id) IN (SELECT change FROM label_events))"
    )
    return bool(database.fetch_value(sql, [after_revision, ChangeKind.WEAK_LABEL]))


def get_dictionary_changes(database: Database, revision: int) -> list[Change]:
    """Return the changes up to `revision` that added or removed terms, oldest first."""
    rows = database.fetch_rows(
        "SELECT id, kind, origin FROM changes WHERE id <= ? AND coalesce(undoes, id) IN"
        " (SELECT change FROM dictionaries UNION SELECT change FROM decisions UNION SELECT change FROM learnt)"
        " ORDER BY id",
        [revision],
    )
    return [Change(**row) for row in rows]


def get_change(database: Database, change_id: int) -> Change:
    (row,) = database.fetch_rows("SELECT id, kind, origin FROM changes WHERE id = ?", [change_id])
    return Change(**row)
