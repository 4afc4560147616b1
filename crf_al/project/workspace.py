"""The files of one project, and access to them."""

from __future__ import annotations

import threading
from pathlib import Path
from typing import TYPE_CHECKING

from crf_al.errors import StateError
from crf_al.storage.database import Database, is_read_only

if TYPE_CHECKING:
    from crf_al.cache import ArrayCache
    from crf_al.storage.snapshot import Snapshot
    from crf_al.tagger import Tagger


class Workspace:
    """The paths, database connections, cache and tagger of the project directory `path`, which need not exist."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.database_path = path / "project.sqlite"
        self.tagger_path = path / "tagger.crfal"
        self.cache_directory = path / "cache"
        self.receipt_directory = path / "receipts"
        self._thread_state = threading.local()

    def __reduce__(self) -> tuple[type[Workspace], tuple[Path]]:
        """Pickle only the path, so that a worker process opens its own connection."""
        return Workspace, (self.path,)

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def is_read_only(self) -> bool:
        """Whether the project exists and this process cannot write to it."""
        return is_read_only(self.path) or is_read_only(self.database_path)

    @property
    def database(self) -> Database:
        """The calling thread's connection. Raises StateError if there is no project."""
        if not hasattr(self._thread_state, "database"):
            self._thread_state.database = Database(self.database_path)
        database: Database = self._thread_state.database
        return database

    def has_project(self) -> bool:
        # A first `weak-label` that was killed may have left a file without tables.
        return self.database_path.is_file() and Database(self.database_path, create=True).get_format_version() > 0

    def load_snapshot(self) -> Snapshot:
        from crf_al.storage.snapshot import load_snapshot  # Tagging with a model file needs no snapshot.

        return load_snapshot(self.database)

    def open_cache(self) -> ArrayCache:
        from crf_al.cache import DiskCache  # Loads NumPy.
        from crf_al.project.read_only_cache import ReadOnlyCache

        if self.is_read_only or is_read_only(self.cache_directory):
            return ReadOnlyCache(self.cache_directory)
        return DiskCache(self.cache_directory)

    def load_tagger(self, model_path: Path | None = None) -> Tagger:
        """Return the tagger in `model_path`, by default the project's current one."""
        from crf_al.tagger import Tagger  # Loads NumPy.

        if not model_path and not self.tagger_path.exists():
            remedy = "Run `crfal train`" if self.has_project() else "Create the project with `crfal weak-label`"
            raise StateError(f"The project {self.path} has no tagger yet. {remedy}, or pass --model FILE.")
        return Tagger.load(model_path or self.tagger_path)
