"""The `predictions` table: other systems' spans for the pool's texts."""

from __future__ import annotations

from msgspec import structs, to_builtins

from crf_al.schemas import Predictions, compute_hash
from crf_al.storage.database import Database, decode_json, encode_json
from crf_al.storage.labels import LabelSet


def add_predictions(database: Database, change_id: int, name: str, predictions: Predictions | None) -> None:
    """Add or replace the source `name`. None removes it."""
    predictions_json = predictions and encode_json(to_builtins(predictions))
    database.write_rows(
        "INSERT INTO predictions (change, name, digest, spans) VALUES (?, ?, ?, ?)",
        [(change_id, name, predictions_json and compute_hash(predictions_json), predictions_json)],
    )


def get_content_hashes(database: Database, revision: int) -> dict[str, str]:
    """Return the hash of each source as of `revision`, by name."""
    rows = database.fetch_rows("SELECT name, digest FROM predictions WHERE change <= ? ORDER BY rowid", [revision])
    latest_hashes = {row["name"]: row["digest"] for row in rows}
    return {name: content_hash for name, content_hash in latest_hashes.items() if content_hash}


def get_predictions(database: Database, revision: int, name: str, label_set: LabelSet) -> Predictions:
    """Return the source `name`, with its label ids replaced by indices into `label_set.names`."""
    sql = "SELECT spans FROM predictions WHERE name = ? AND change <= ? ORDER BY rowid DESC LIMIT 1"
    predictions = decode_json(database.fetch_value(sql, [name, revision]), Predictions)
    indices_by_name: dict[str | None, int] = {label: index for index, label in enumerate(label_set.names)}
    indices = {label_id: indices_by_name.get(label_set.get_name(label_id), -1) for label_id in set(predictions.labels)}
    return structs.replace(predictions, labels=[indices[label_id] for label_id in predictions.labels])


def get_pool_positions(database: Database) -> dict[int, int]:
    """Return the position of each text of the pool, by text id."""
    return dict(map(tuple, database.iter_rows("SELECT id, position FROM texts WHERE position IS NOT NULL")))
