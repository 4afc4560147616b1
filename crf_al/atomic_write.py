"""Atomic replacement of a file: a reader sees the old contents or the new ones, never a part."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_STALE_AGE_SECONDS = 24 * 3600


@contextlib.contextmanager
def write_atomically(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Yield a stream whose bytes replace `path` if the block exits normally. `durable` syncs them to disk first."""
    if path.exists() and not path.is_file():  # A pipe or a device is written to, not replaced.
        with path.open("wb") as stream:
            yield stream
        return
    target_path = path.resolve()
    target_path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{target_path.name[:50]}."
    _remove_stale_files(target_path.parent, prefix)
    temporary_path = target_path.with_name(f"{prefix}{os.urandom(4).hex()}.part")
    try:
        with temporary_path.open("xb") as stream:
            if target_path.exists():
                temporary_path.chmod(target_path.stat().st_mode)
            yield stream
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        temporary_path.replace(target_path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _remove_stale_files(directory: Path, prefix: str) -> None:
    """Delete the temporary files of killed processes. A recent one may belong to a running process."""
    with contextlib.suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.startswith(prefix) and re.fullmatch(r"[0-9a-f]{8}\.part", entry.name.removeprefix(prefix)):
                with contextlib.suppress(OSError):
                    if time.time() - entry.stat().st_mtime > _STALE_AGE_SECONDS:
                        Path(entry.path).unlink()
