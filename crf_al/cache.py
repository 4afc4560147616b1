"""Caches of arrays that can be recomputed. A name holds one entry, which is valid for one key."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import shutil
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

from crf_al import archive
from crf_al.arrays import Arrays

_UNHASHED_DIRECTORIES = frozenset({"__pycache__", "cli", "formats", "integrations", "reporting", "web"})
"""No cached array depends on their code, and every command that reads the cache would have to hash it."""


class ArrayCache(ABC):
    """Names may have the form "namespace/name". `key` is a hash of the inputs that an entry was computed from."""

    @abstractmethod
    def get(self, name: str, key: str) -> Arrays | None:
        """Return the entry, or None if it is missing or was stored with another key."""

    @abstractmethod
    def put(self, name: str, key: str, arrays: Arrays) -> None: ...

    @abstractmethod
    def clear_namespace(self, namespace: str) -> None: ...

    def get_or_compute(self, name: str, key: str, compute_arrays: Callable[[], Arrays]) -> Arrays:
        arrays = self.get(name, key)
        if arrays is None:
            arrays = compute_arrays()
            self.put(name, key, arrays)
        return arrays


class DiskCache(ArrayCache):
    """Stores one archive for each name. An entry written by other source code, or a corrupt one, is a miss."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def get(self, name: str, key: str) -> Arrays | None:
        with contextlib.suppress(OSError, archive.CorruptArchiveError):
            header, arrays = archive.read_archive(self.directory / f"{name}.npz")
            if header == _build_header(key):
                return arrays
        return None

    def put(self, name: str, key: str, arrays: Arrays) -> None:
        # Another process may be clearing the same namespace.
        with contextlib.suppress(FileNotFoundError):
            archive.write_archive(self.directory / f"{name}.npz", _build_header(key), arrays, durable=False)

    def clear_namespace(self, namespace: str) -> None:
        shutil.rmtree(self.directory / namespace, ignore_errors=True)


class MemoryCache(ArrayCache):
    """A thread-safe cache that evicts the least recently used entries beyond `max_bytes`."""

    def __init__(self, max_bytes: float = float("inf")) -> None:
        from cachetools import LRUCache  # Commands that use a project's cache do not need it.

        self._entries: LRUCache[str, tuple[str, Arrays]] = LRUCache(max_bytes, getsizeof=_count_entry_bytes)
        self._lock = threading.Lock()

    def get(self, name: str, key: str) -> Arrays | None:
        with self._lock:
            stored_key, arrays = self._entries.get(name, (None, None))
        return arrays if stored_key == key else None

    def put(self, name: str, key: str, arrays: Arrays) -> None:
        # LRUCache raises ValueError for an entry that exceeds max_bytes on its own.
        with self._lock, contextlib.suppress(ValueError):
            self._entries[name] = key, arrays

    def clear_namespace(self, namespace: str) -> None:
        with self._lock:
            for name in [name for name in self._entries if name.startswith(f"{namespace}/")]:
                del self._entries[name]


def _count_entry_bytes(entry: tuple[str, Arrays]) -> int:
    _, arrays = entry
    return sum(array.nbytes for array in arrays.values())


def _build_header(key: str) -> dict[str, str]:
    return {"key": key, "code": _hash_source_code()}


@functools.cache
def _hash_source_code() -> str:
    source_hash = hashlib.sha1(usedforsecurity=False)
    for directory, subdirectories, file_names in os.walk(Path(__file__).parent):
        subdirectories[:] = sorted(set(subdirectories) - _UNHASHED_DIRECTORIES)
        for file_name in sorted(name for name in file_names if name.endswith(".py")):
            with open(f"{directory}/{file_name}", "rb", buffering=0) as source_file:  # noqa: PTH123  pathlib is slower.
                source_hash.update(source_file.read())
    return source_hash.hexdigest()
