"""The cache of a project that cannot be written."""

from __future__ import annotations

from pathlib import Path

from crf_al.arrays import Arrays
from crf_al.cache import DiskCache, MemoryCache


class ReadOnlyCache(MemoryCache):
    """Reads the entries in `directory`, and keeps new ones in memory."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._disk_cache = DiskCache(directory)

    def get(self, name: str, key: str) -> Arrays | None:
        arrays = super().get(name, key)
        return self._disk_cache.get(name, key) if arrays is None else arrays
