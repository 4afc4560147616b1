"""The `meta` table: the keys, and the schema of each one's value."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

from msgspec import Struct, field

from crf_al.schemas import BootstrapOptions, Settings
from crf_al.storage.database import Database, decode_json, encode_json

T = TypeVar("T")
BOOTSTRAP_METHOD = "bootstrap"


class MetadataKey(Generic[T]):
    """One row of the table. `schema` is the type T, and `default_json` is the value while the row is missing."""

    def __init__(self, name: str, schema: Any, default_json: str) -> None:
        self._name = name
        self._schema: type[T] = schema
        self._default_json = default_json

    def load_value(self, database: Database) -> T:
        value_json = database.fetch_value("SELECT value FROM meta WHERE key = ?", [self._name])
        return decode_json(value_json or self._default_json, self._schema)

    def store_value(self, database: Database, value: T) -> None:
        sql = "INSERT OR REPLACE INTO meta (key, value) VALUES (?, ?)"
        database.write_rows(sql, [(self._name, encode_json(value))])


class PoolInfo(Struct, frozen=True, array_like=True):
    """The number of texts in the pool, and a hash that changes with them."""

    text_count: int
    content_hash: str


class TaggerInfo(Struct, frozen=True):
    """How the project's tagger was trained. Store format 1 has only the first three fields."""

    method: str
    """A key of `METHODS`, or BOOTSTRAP_METHOD."""
    review_count: int = field(name="reviews")
    revision: int
    phase: int | None = None
    input_hashes: tuple[str, ...] = ()
    """The results of `hash_tagger_inputs` for which the tagger is up to date."""
    is_light: bool | None = None
    bootstrap_options: BootstrapOptions | None = None

    @property
    def command(self) -> str:
        """The crfal command that trains such a tagger."""
        if self.method == BOOTSTRAP_METHOD:
            return "bootstrap"
        return "train --light" if self.is_light else "train"


SETTINGS = MetadataKey[Settings]("settings", Settings, "{}")
POOL = MetadataKey[PoolInfo]("pool", PoolInfo, '[0, ""]')
TAGGER = MetadataKey[TaggerInfo | None]("tagger", TaggerInfo | None, "null")
TAGGER_BACKUP = MetadataKey[TaggerInfo | None]("tagger_backup", TaggerInfo | None, "null")
"""Describes the tagger that `bootstrap --undo` restores."""
INPUT_PATHS = MetadataKey[list[str]]("inputs", list[str], "[]")
"""The resolved paths of the files that `weak-label` has read."""
BATCH_FORMATS = MetadataKey[dict[str, str]]("batch_files", dict[str, str], "{}")
"""The format of each batch file that `select` wrote in project format 1, by resolved path."""
SKIPPED_TEXT_IDS = MetadataKey[list[int]]("skipped", list[int], "[]")
