"""The `records` and `texts` tables. A record consists of one or more segments; equal segments share one text."""

from __future__ import annotations

import functools
import hashlib
import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from sqlite3 import Row
from typing import Literal

from msgspec import Struct
from msgspec.json import Decoder

from crf_al import limits
from crf_al.errors import InputError
from crf_al.sentences import BoundaryPredicate, collect_boundary_keys, make_boundary_key, split_sentences
from crf_al.storage.database import Database, encode_json
from crf_al.text import DictionaryEntry, Record

TEXT_ID_BY_DIGEST = "(SELECT id FROM texts WHERE digest = :digest)"
_IS_IN_RANGE = "id >= :start AND id < :stop AND (:pattern IS NULL OR text LIKE :pattern)"
_GENERATED_ID_PATTERN = "t[0-9a-f]{12}"
_GENERATED_ID_SHIFT = 15
"""A generated id is "t" followed by the upper 48 of the digest's 63 bits."""


class NewSegment(Struct, frozen=True, gc=False):
    start: int
    end: int
    digest: int


class StoredSegment(Struct, frozen=True, array_like=True):
    start: int
    end: int
    text_id: int


class NewRecord(Struct, frozen=True, gc=False):
    """A record that is prepared for `add_records`."""

    text: str
    id_json: str | None
    fields_json: str | None
    segments: list[NewSegment]
    is_unsplit: bool
    """Whether the only segment is the whole text."""


class StoredText(Struct, frozen=True):
    id: int
    text: str
    public_id: str | int
    """The id in batches and exports: the user's, or else one that depends only on the text."""


def compute_text_digest(text: str) -> int:
    """Return a 63-bit hash, which fits SQLite's signed integers."""
    try:
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 1
    except UnicodeEncodeError:
        raise InputError(f"The text {text[:40]!a} contains a lone surrogate. Decode it as UTF-8.") from None


def make_boundary_predicate(
    database: Database, get_terms: Callable[[], Iterable[DictionaryEntry]]
) -> BoundaryPredicate:
    """Return the `is_false_boundary` of a project: true inside a term or, for a stored record, inside a segment.

    A stored record thus keeps its segments, and their reviews, when the dictionary changes.
    """
    get_boundary_keys = functools.cache(lambda: collect_boundary_keys(entry.term for entry in get_terms()))

    @functools.cache
    def load_segments() -> dict[str, list[StoredSegment]]:
        rows = database.iter_rows("SELECT text, pieces FROM records WHERE pooled AND pieces IS NOT NULL")
        decoder = Decoder(list[StoredSegment])
        return {text: decoder.decode(segments_json) for text, segments_json in rows}

    def is_false_boundary(text: str, offset: int) -> bool:
        if segments := load_segments().get(text):
            earlier_count = bisect_left(segments, offset, key=lambda segment: segment.start)
            return earlier_count > 0 and offset < segments[earlier_count - 1].end
        return bool(get_boundary_keys()) and make_boundary_key(text, offset) in get_boundary_keys()

    return is_false_boundary


def prepare_record(record: Record, always_split: bool, is_false_boundary: BoundaryPredicate) -> NewRecord:
    """Validate and segment a record. Without `always_split`, only a long one is split into sentences."""
    text = record.text
    limits.validate_text(text)
    segments = [
        NewSegment(start, end, compute_text_digest(text[start:end]))
        for start, end in split_sentences(text, always_split, record.spans or (), is_false_boundary)
    ]
    id_json = None if record.id is None else json.dumps(record.id)
    fields_json = json.dumps(record.fields, default=str) if record.fields else None
    is_unsplit = len(segments) == 1 and segments[0].end - segments[0].start == len(text)
    return NewRecord(text, id_json, fields_json, segments, is_unsplit)


def find_new_pool_texts(database: Database, records: Iterable[NewRecord]) -> dict[int, str]:
    """Return the texts of the segments that are not in the pool, by digest, in order of first occurrence."""
    new_texts = {
        segment.digest: record.text[segment.start : segment.end] for record in records for segment in record.segments
    }
    for digest in database.fetch_column("SELECT digest FROM texts WHERE position IS NOT NULL"):
        new_texts.pop(digest, None)
    return new_texts


def add_records(
    database: Database, records: Sequence[NewRecord], pool_positions: Mapping[int, int] | None = None
) -> dict[int, int]:
    """Store the new records and texts, and return the text id of every segment's digest.

    For corpus records, `pool_positions` maps the digest of each text that joins the pool to its position.
    It is None for the records of reviews, which are stored only if they contain a new text.
    """
    stored_text_ids = _find_text_ids(database, records)
    text_ids = _add_texts(database, records, stored_text_ids, pool_positions or {})
    stored_rows = set()
    if pool_positions is None:
        records = [
            record for record in records if any(segment.digest not in stored_text_ids for segment in record.segments)
        ]
    elif stored_text_ids:
        database.write_rows(
            "UPDATE texts SET position = ? WHERE id = ?",
            [(pool_positions[digest], text_ids[digest]) for digest in stored_text_ids.keys() & pool_positions.keys()],
        )
        sql = "SELECT name, fields, text_id, text, pieces, pooled FROM records WHERE pooled"
        stored_rows = set(map(tuple, database.iter_rows(sql)))
    rows = (_build_record_row(record, text_ids, pool_positions is not None) for record in records)
    database.write_rows(
        "INSERT INTO records (name, fields, text_id, text, pieces, pooled) VALUES (?, ?, ?, ?, ?, ?)",
        (row for row in rows if row not in stored_rows),
    )
    if records:
        database.update_text_indexes()
    return text_ids


def _find_text_ids(database: Database, records: Iterable[NewRecord]) -> dict[int, int]:
    if not get_last_text_id(database):
        return {}
    digests = [segment.digest for record in records for segment in record.segments]
    return {digest: row["id"] for digest, row in fetch_text_rows(database, "digest", digests, "id").items()}


def get_last_text_id(database: Database) -> int:
    return int(database.fetch_value("SELECT coalesce(max(id), 0) FROM texts"))


def _add_texts(
    database: Database, records: Sequence[NewRecord], stored_text_ids: dict[int, int], pool_positions: Mapping[int, int]
) -> dict[int, int]:
    """Insert the segments that are not in `stored_text_ids`, and return all text ids by digest."""
    text_ids = stored_text_ids.copy()
    last_text_id = get_last_text_id(database)
    used_ids = set()
    if any(record.id_json for record in records):
        used_ids = set(database.fetch_column("SELECT name FROM texts WHERE name IS NOT NULL"))
    rows = []
    for record in records:
        for segment_number, segment in enumerate(record.segments, 1):
            digest = segment.digest
            if digest in text_ids:
                continue
            last_text_id += 1
            text_ids[digest] = last_text_id
            id_json = record.id_json
            if id_json and not record.is_unsplit:
                id_json = json.dumps(f"{json.loads(id_json)}#{segment_number}")
            if id_json in used_ids:
                id_json = None  # Public ids are unique, so this text gets a generated one.
            used_ids.add(id_json)
            text = record.text[segment.start : segment.end]
            rows.append((last_text_id, digest, text, id_json, pool_positions.get(digest)))
    database.write_rows("INSERT INTO texts (id, digest, text, name, position) VALUES (?, ?, ?, ?, ?)", rows)
    return text_ids


def _build_record_row(record: NewRecord, text_ids: Mapping[int, int], is_pooled: bool) -> tuple[object, ...]:
    """Return the values of the columns name, fields, text_id, text, pieces and pooled."""
    if record.is_unsplit:
        return record.id_json, record.fields_json, text_ids[record.segments[0].digest], None, None, is_pooled
    segments = [StoredSegment(segment.start, segment.end, text_ids[segment.digest]) for segment in record.segments]
    return record.id_json, record.fields_json, None, record.text, encode_json(segments), is_pooled


def iter_corpus_records(database: Database) -> Iterator[Record]:
    """Yield the records of the corpus as they were read, without spans."""
    return (record for record, _ in _iter_records(database, "pooled"))


def iter_candidate_records(database: Database, text_ids: Iterable[int]) -> Iterator[tuple[Record, list[StoredSegment]]]:
    """Yield, with their segments, the records that may contain one of `text_ids`. These include every split record."""
    condition = "text_id IS NULL OR text_id IN (SELECT value FROM json_each(?))"
    return _iter_records(database, condition, json.dumps(list(text_ids)))


def _iter_records(
    database: Database, condition: str, *parameters: str | int
) -> Iterator[tuple[Record, list[StoredSegment]]]:
    rows = database.iter_rows(
        "SELECT records.name, fields, text_id, coalesce(records.text, texts.text) AS text, pieces FROM records"
        f" LEFT JOIN texts ON texts.id = text_id WHERE {condition} ORDER BY records.id",
        parameters,
    )
    segments_decoder = Decoder(list[StoredSegment])
    for id_json, fields_json, text_id, text, segments_json in rows:
        record = Record(text, id=id_json and json.loads(id_json), fields=json.loads(fields_json) if fields_json else {})
        if segments_json:
            yield record, segments_decoder.decode(segments_json)
        else:
            yield record, [StoredSegment(0, len(text), text_id)]


def find_split_record(database: Database, text_id: int) -> tuple[str, list[StoredSegment]]:
    """Return the text and the segments of the first split record that contains a text. Both are empty if none does."""
    condition = "records.id = (SELECT record_id FROM segments WHERE segments.text_id = ?)"
    records = list(_iter_records(database, condition, text_id))
    return (records[0][0].text, records[0][1]) if records else ("", [])


def fetch_text_rows(
    database: Database, key_column: Literal["id", "digest", "position"], keys: list[int], columns: str
) -> dict[int, Row]:
    """Return the comma-separated `columns` of the texts whose `key_column` is in `keys`, by key."""
    sql = f"SELECT {key_column} AS key, {columns} FROM texts WHERE {key_column} IN (SELECT value FROM json_each(?))"
    return {row["key"]: row for row in database.fetch_rows(sql, [json.dumps(keys)])}


def join_texts(database: Database, text_ids: range, substring: str) -> str:
    """Return the texts of `get_texts_in_range` as lines of one string, which is much faster to fetch."""
    sql = f"SELECT group_concat(text, char(10)) FROM texts WHERE {_IS_IN_RANGE}"
    return database.fetch_value(sql, _bind_range(text_ids, substring)) or ""


def get_texts_in_range(database: Database, text_ids: range, substring: str) -> list[Row]:
    """Return `(id, text)` for the `text_ids` that contain the alphanumeric ASCII `substring`, in any letter case."""
    return database.fetch_rows(f"SELECT id, text FROM texts WHERE {_IS_IN_RANGE}", _bind_range(text_ids, substring))


def _bind_range(text_ids: range, substring: str) -> dict[str, object]:
    return {"start": text_ids.start, "stop": text_ids.stop, "pattern": f"%{substring}%" if substring else None}


def make_public_id(id_json: str | None, digest: int) -> str | int:
    public_id: str | int = f"t{digest >> _GENERATED_ID_SHIFT:012x}" if id_json is None else json.loads(id_json)
    return public_id


def get_non_pool_text_ids(database: Database) -> list[int]:
    return database.fetch_column("SELECT id FROM texts WHERE position IS NULL ORDER BY id")


def find_text_id(database: Database, text: str) -> int | None:
    text_id: int | None = database.fetch_value(f"SELECT {TEXT_ID_BY_DIGEST}", {"digest": compute_text_digest(text)})
    return text_id


def find_conflicting_text(database: Database, public_id: str | int, text: str) -> str | None:
    """Return the stored text that has `public_id`, unless `text` itself is stored under that id."""
    id_string = str(public_id)
    # A spreadsheet returns the id 7 as "7", so both JSON forms match.
    parameters = {"as_string": json.dumps(id_string), "as_number": id_string}
    stored_texts = database.fetch_column("SELECT text FROM texts WHERE name IN (:as_string, :as_number)", parameters)
    if re.fullmatch(_GENERATED_ID_PATTERN, id_string):
        min_digest = int(id_string[1:], 16) << _GENERATED_ID_SHIFT
        max_digest = min_digest + 2**_GENERATED_ID_SHIFT - 1
        sql = "SELECT text FROM texts WHERE digest BETWEEN ? AND ?"
        stored_texts += database.fetch_column(sql, [min_digest, max_digest])
    if not stored_texts or text in stored_texts:
        return None
    # Several records may have the same id, although only the first one's text does.
    has_record = database.fetch_value(
        "SELECT 1 FROM records WHERE name IN (:as_string, :as_number)"
        f" AND (text = :text OR text_id = {TEXT_ID_BY_DIGEST})",
        {**parameters, "text": text, "digest": compute_text_digest(text)},
    )
    return None if has_record else stored_texts[0]
