"""Which texts are evaluation data, and which are too close to it for training. All ids are those of `texts`."""

from __future__ import annotations

import itertools
import json
from collections.abc import Collection, Iterable

from msgspec import Struct

from crf_al.storage.changes import IS_ACTIVE_CHANGE
from crf_al.storage.database import Database
from crf_al.storage.reviews import LAST_DEV_CHANGE, NO_BATCH, Purpose

_MAX_RECORD_FRACTION = 0.2
"""A record with a larger fraction of the pool is never reserved whole: the corpus has too few records."""
_MAX_RESERVED_FRACTION = 0.5
_MIN_REVIEWED_FRACTION = 0.95
"""The fraction of a holdout batch's prefix that must be reviewed, which allows for a few skipped texts."""
_ID_LIST = "(SELECT value FROM json_each(:ids))"


class HoldoutGaps(Struct, frozen=True):
    uncounted_text_ids: set[int]
    """The reviewed texts that follow a gap in their batch. They may be a biased subset, such as the corrected ones."""
    missing_text_ids: list[int]
    """The unreviewed texts that precede those, in batch order."""


class RecordBudget:
    """Admits whole records to the evaluation data while most of the pool remains for training."""

    def __init__(self, database: Database, pool_size: int) -> None:
        self._database = database
        self._max_record_size = _MAX_RECORD_FRACTION * pool_size
        self._remaining_count = _MAX_RESERVED_FRACTION * pool_size
        self._record_sizes: dict[int, int] = {}
        self.record_ids: set[int] = set()

    def is_oversized(self, record_id: int) -> bool:
        if record_id not in self._record_sizes:
            sql = "SELECT count(*) FROM segments WHERE record_id = ?"
            self._record_sizes[record_id] = self._database.fetch_value(sql, [record_id])
        return self._record_sizes[record_id] > self._max_record_size

    def admit_record(self, record_id: int) -> bool:
        """Add the record to `record_ids` if it fits, and return whether it is there."""
        is_candidate = record_id not in self.record_ids and not self.is_oversized(record_id)
        if is_candidate and self._record_sizes[record_id] <= self._remaining_count:
            self._remaining_count -= self._record_sizes[record_id]
            self.record_ids.add(record_id)
        return record_id in self.record_ids


def has_split_records(database: Database) -> bool:
    return bool(database.fetch_value("SELECT EXISTS (SELECT 1 FROM segments)"))


def get_record_ids(database: Database, text_ids: Iterable[int]) -> dict[int, int]:
    """Return the record id of each text that is a segment of a split record."""
    sql = f"SELECT text_id, record_id FROM segments WHERE text_id IN {_ID_LIST}"
    return {row["text_id"]: row["record_id"] for row in database.fetch_rows(sql, _bind_ids(text_ids))}


def get_last_batch_text_ids(database: Database, revision: int, purpose: Purpose) -> list[int]:
    """Return the texts of the latest batch with `purpose`, even if a batch with another purpose followed it."""
    return database.fetch_column(
        "SELECT text_id FROM offers WHERE batch = (SELECT max(batch) FROM offers"
        f" WHERE purpose = :purpose AND revision <= :revision AND batch > {NO_BATCH}) ORDER BY id",
        {"purpose": purpose, "revision": revision},
    )


def get_evaluation_text_ids(database: Database, revision: int) -> list[int]:
    """Return the dev set, the holdout, and the unreviewed texts of the latest holdout batch, in this order."""
    if not database.fetch_value("SELECT 1 FROM variants LIMIT 1"):
        return []
    text_ids = database.fetch_column(
        f"SELECT text_id FROM reviews WHERE purpose = {Purpose.HOLDOUT} AND {IS_ACTIVE_CHANGE}"
        f" OR change = {LAST_DEV_CHANGE} ORDER BY purpose DESC, id",
        {"revision": revision},
    )
    batch_text_ids = get_last_batch_text_ids(database, revision, Purpose.HOLDOUT)
    reviewed_text_ids = _find_reviewed_text_ids(database, revision, batch_text_ids)
    return text_ids + [text_id for text_id in batch_text_ids if text_id not in reviewed_text_ids]


def reserve_records(database: Database, revision: int, pool_size: int, text_ids: list[int]) -> RecordBudget:
    """Return the budget after admitting the records of the evaluation texts `text_ids`, in order."""
    budget = RecordBudget(database, pool_size)
    record_ids = get_record_ids(database, text_ids)
    if not record_ids:
        return budget
    # The holdout takes a text from a record that was trained on only if there are too few other records.
    # Reserving such a record would discard its training reviews.
    shared_record_ids = set(
        database.fetch_column(
            "SELECT own.record_id FROM offers CROSS JOIN segments AS own USING (text_id)"
            " CROSS JOIN segments AS other ON other.record_id = own.record_id"
            " CROSS JOIN reviews ON reviews.text_id = other.text_id"
            f" WHERE offers.text_id IN {_ID_LIST} AND offers.purpose = {Purpose.HOLDOUT}"
            f" AND reviews.purpose = {Purpose.TRAINING} AND change <= offers.revision AND {IS_ACTIVE_CHANGE}",
            {
                "revision": revision,
                **_bind_ids(text_id for text_id, record_id in record_ids.items() if not budget.is_oversized(record_id)),
            },
        )
    )
    for text_id in text_ids:
        if text_id in record_ids and record_ids[text_id] not in shared_record_ids:
            budget.admit_record(record_ids[text_id])
    return budget


def get_reserved_text_ids(database: Database, revision: int, pool_size: int) -> set[int]:
    """Return the evaluation texts, their variants, and the other segments of their records."""
    text_ids = get_evaluation_text_ids(database, revision)
    if not text_ids:
        return set()
    variant_ids = database.fetch_column(
        f"SELECT text_id FROM variants WHERE key IN (SELECT key FROM variants WHERE text_id IN {_ID_LIST})",
        _bind_ids(text_ids),
    )
    record_ids = reserve_records(database, revision, pool_size, text_ids).record_ids
    segment_ids = database.fetch_column(
        f"SELECT text_id FROM segments WHERE record_id IN {_ID_LIST}", _bind_ids(record_ids)
    )
    return {*variant_ids, *segment_ids}


def find_holdout_gaps(database: Database, revision: int) -> HoldoutGaps:
    """Find the reviews outside the reviewed prefix of every holdout batch that contains them.

    A batch is in random order, so a prefix is a random sample, and any other subset may not be.
    """
    rows = database.fetch_rows(
        f"SELECT batch, text_id FROM offers WHERE purpose = {Purpose.HOLDOUT} AND revision <= ? ORDER BY batch, id",
        [revision],
    )
    reviewed_text_ids = _find_reviewed_text_ids(database, revision, [row["text_id"] for row in rows])
    counted_text_ids: set[int] = set()
    batches = []
    for batch_id, batch_rows in itertools.groupby(rows, lambda row: row["batch"]):
        text_ids = [row["text_id"] for row in batch_rows]
        batches.append(text_ids)
        prefix_length = len(text_ids) if batch_id == NO_BATCH else _measure_prefix(text_ids, reviewed_text_ids)
        counted_text_ids.update(text_ids[:prefix_length])
    uncounted_text_ids = reviewed_text_ids - counted_text_ids
    missing_text_ids: list[int] = []
    for text_ids in batches:
        end = max((index for index, text_id in enumerate(text_ids) if text_id in uncounted_text_ids), default=0)
        missing_text_ids += [text_id for text_id in text_ids[:end] if text_id not in reviewed_text_ids]
    return HoldoutGaps(uncounted_text_ids, list(dict.fromkeys(missing_text_ids)))


def _measure_prefix(text_ids: list[int], reviewed_text_ids: Collection[int]) -> int:
    """Return the length of the longest prefix that has `_MIN_REVIEWED_FRACTION` of its texts reviewed."""
    counts = itertools.accumulate(int(text_id in reviewed_text_ids) for text_id in text_ids)
    lengths = (length for length, count in enumerate(counts, 1) if count >= _MIN_REVIEWED_FRACTION * length)
    return max(lengths, default=0)


def _find_reviewed_text_ids(database: Database, revision: int, text_ids: list[int]) -> set[int]:
    sql = f"SELECT text_id FROM reviews WHERE text_id IN {_ID_LIST} AND purpose != {Purpose.DEV} AND {IS_ACTIVE_CHANGE}"
    return set(database.fetch_column(sql, {"revision": revision, **_bind_ids(text_ids)}))


def _bind_ids(ids: Iterable[int]) -> dict[str, str]:
    """Return the parameter of `_ID_LIST`."""
    return {"ids": json.dumps(list(ids))}
