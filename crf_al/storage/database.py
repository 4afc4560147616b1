"""Connections, transactions and JSON columns. The tables are defined in schema.sql and format_2.sql."""

from __future__ import annotations

import contextlib
import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from crf_al.errors import InputError, StateError
from crf_al.storage import text_indexes
from crf_al.text import compute_variant_key
from crf_al.version import __version__

T = TypeVar("T")
Parameters = Sequence[object] | Mapping[str, object]

FORMAT_VERSION = 2
"""Format 2 adds the tables of format_2.sql, concept fields in spans and entries, and three fields in an estimate."""
BUSY_TIMEOUT_SECONDS = 60
_IN_MEMORY = ":memory:"
_JSON_ENCODER = json.JSONEncoder(default=msgspec.to_builtins)


class Database:
    """A connection for one thread. With `create`, the first write transaction creates the tables if necessary.

    Opening a project of format 1 migrates it. If it is read-only, the migration lasts only for the connection.
    """

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self.path = path
        if not create and not path.is_file():
            raise _build_missing_project_error(path)
        self._is_read_only = str(path) != _IN_MEMORY and (is_read_only(path) or is_read_only(path.parent))
        with self._translate_errors():
            self._connection = sqlite3.connect(
                _build_read_only_uri(path) if self._is_read_only else path,
                timeout=BUSY_TIMEOUT_SECONDS,
                isolation_level=None,
                uri=self._is_read_only,
            )
            self._connection.create_function("compute_variant_key", 1, compute_variant_key)
            self._connection.row_factory = sqlite3.Row
            self._connection.execute("PRAGMA synchronous = FULL")
        format_version = self.get_format_version()
        if format_version > FORMAT_VERSION:
            writer_version = json.loads(self.fetch_value("SELECT value FROM meta WHERE key = 'written_by'") or "null")
            raise InputError(
                f"{path.parent} was written by crfal {writer_version} in project format {format_version}, "
                f"and crfal {__version__} reads up to format {FORMAT_VERSION}. Upgrade crfal."
            )
        if not format_version and not create:
            raise _build_missing_project_error(path)
        if format_version == 1 and not create:
            self._migrate_from_format_1()

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError, sqlite3.Error):
            self._connection.close()

    @classmethod
    def create_in_memory(cls) -> Database:
        """Return a database with empty tables and no file."""
        database = cls(Path(_IN_MEMORY), create=True)
        database._create_tables()
        return database

    def get_format_version(self) -> int:
        """Return the project format, or 0 if the tables have not been created."""
        return int(self.fetch_value("PRAGMA user_version"))

    @contextlib.contextmanager
    def open_transaction(self, *, read_only: bool = False) -> Iterator[None]:
        """Commit the block, or roll it back if it raises. A nested transaction is part of the outer one."""
        if self._connection.in_transaction:
            yield
            return
        if self._is_read_only and not read_only:
            raise StateError(f"The project {self.path.parent} is read-only. Make it writable, or work on a copy.")
        with self._translate_errors():
            needs_tables = not read_only and not self.get_format_version()
            if needs_tables:
                self.fetch_rows("PRAGMA journal_mode = WAL")  # Readers and a writer never block each other.
            self._connection.execute("BEGIN" if read_only else "BEGIN IMMEDIATE")
            try:
                # Another process may have created the tables before this one acquired the lock.
                if needs_tables and not self.get_format_version():
                    self._create_tables()
                yield
                self._connection.commit()
            finally:
                self._connection.rollback()

    def fetch_rows(self, sql: str, parameters: Parameters = ()) -> list[sqlite3.Row]:
        with self._translate_errors():
            return self._connection.execute(sql, parameters).fetchall()

    def iter_rows(self, sql: str, parameters: Parameters = ()) -> Iterator[sqlite3.Row]:
        with self._translate_errors():
            yield from self._connection.execute(sql, parameters)

    def fetch_column(self, sql: str, parameters: Parameters = ()) -> list[Any]:
        """Return the values of a query that selects one column."""
        with self._translate_errors():
            cursor = self._connection.execute(sql, parameters)
            cursor.row_factory = None
            return [value for (value,) in cursor]

    def fetch_value(self, sql: str, parameters: Parameters = ()) -> Any:
        """Return the first value of a query that selects one column, or None if there is no row."""
        return next(iter(self.fetch_column(sql, parameters)), None)

    def write_rows(self, sql: str, parameter_rows: Iterable[Parameters]) -> None:
        """Execute a modifying statement once for each item of `parameter_rows`, atomically."""
        with self.open_transaction():
            self._connection.executemany(sql, parameter_rows)

    def update_text_indexes(self) -> None:
        """Extend the derived tables. Call it after adding texts or evaluation data, in the same transaction."""
        self.write_rows(text_indexes.INDEX_SEGMENTS, [()])
        self.write_rows(text_indexes.INDEX_VARIANTS, [()])

    def _create_tables(self) -> None:
        self._execute_file("schema.sql")
        self._execute_file("format_2.sql")
        self._store_format_version()

    def _migrate_from_format_1(self) -> None:
        with self.open_transaction(read_only=self._is_read_only):
            if self.get_format_version() != 1:  # Another process migrated it before this one acquired the lock.
                return
            self._execute_file("format_2.sql", schema="temp" if self._is_read_only else "main")
            self.update_text_indexes()
            if not self._is_read_only:
                self._store_format_version()

    def _execute_file(self, file_name: str, schema: str = "main") -> None:
        script = Path(__file__).with_name(file_name).read_text(encoding="utf-8").format(schema=schema)
        for statement in script.split(";\n"):  # executescript() would commit the open transaction.
            self._connection.execute(statement)

    def _store_format_version(self) -> None:
        self._connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        self._connection.execute("REPLACE INTO meta (key, value) VALUES ('written_by', ?)", [encode_json(__version__)])

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            remedy = "Let the other command finish." if "locked" in str(error) else "Is the disk full or read-only?"
            raise StateError(f"{self.path}: {error}. Nothing was changed. {remedy}") from error
        except sqlite3.DatabaseError as error:
            # The other subclasses, such as IntegrityError, indicate a bug and not a corrupt file.
            if type(error) is not sqlite3.DatabaseError:
                raise
            raise StateError(f"{self.path} is corrupt ({error}). Restore it from a backup.") from error


def is_read_only(path: Path) -> bool:
    """Return whether `path` exists and may not be written. Without any write permission bit, that includes root."""
    return path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK))


def _build_read_only_uri(path: Path) -> str:
    # Unless it is immutable, SQLite needs a write-ahead log and would create one. An existing log must be read.
    has_log = Path(f"{path}-wal").exists()
    return f"{path.resolve().as_uri()}?{'mode=ro' if has_log else 'immutable=1'}"


def encode_json(value: object) -> str:
    """Return the text of a JSON column. Some columns are compared as text, so the spacing is part of the format."""
    return _JSON_ENCODER.encode(value)


def decode_json(column_text: str, schema: type[T]) -> T:
    """Return the value of a JSON column, validated against `schema`."""
    try:
        # Unlike msgspec's decoder, json.loads accepts the lone surrogates that a file name may contain.
        return msgspec.convert(json.loads(column_text), schema, strict=False)
    except ValueError as error:
        raise StateError(f"The project's database has a corrupt value ({error}). Restore it from a backup.") from error


def get_timestamp() -> str:
    """Return the current UTC time in ISO 8601 format."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def _build_missing_project_error(database_path: Path) -> StateError:
    return StateError(
        f"There is no project in {database_path.parent}. "
        "Create one with `crfal weak-label CORPUS --dictionary FILE`, or specify yours with --project."
    )
