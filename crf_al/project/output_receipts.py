"""The recorded kind and hash of each output file, which show later whether it is still unedited.

A receipt is stored in the project, under the file's relative path, so that it moves with the parent directory. It is
also stored in the user's cache directory, for commands that have no writable project or that recreate it.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

import msgspec

from crf_al.atomic_write import write_atomically
from crf_al.project.workspace import Workspace
from crf_al.schemas import compute_hash


class Receipt(msgspec.Struct, frozen=True):
    kind: str
    content_hash: str
    format_name: str | None = None


def load_receipts(workspace: Workspace, path: Path) -> list[Receipt]:
    receipts = []
    for receipt_path in (_get_project_receipt_path(workspace, path), *_get_user_receipt_paths(path)):
        with contextlib.suppress(OSError, msgspec.DecodeError):
            receipts.append(msgspec.json.decode(receipt_path.read_bytes(), type=Receipt))
    return receipts


def store_receipts(workspace: Workspace, path: Path, kind: str, format_name: str | None) -> None:
    """Record the contents of `path`. A failure is ignored: without a receipt, the file is only better protected."""
    receipt_paths = _get_user_receipt_paths(path)
    if workspace.database_path.is_file() and not workspace.is_read_only:
        receipt_paths.append(_get_project_receipt_path(workspace, path))
    receipt_json = msgspec.json.encode(Receipt(kind, hash_contents(path), format_name))
    for receipt_path in receipt_paths:
        with contextlib.suppress(OSError), write_atomically(receipt_path, durable=False) as stream:
            stream.write(receipt_json)


def hash_contents(path: Path) -> str:
    """Return a hash of a file, or of the names and contents of a directory's entries."""
    if path.is_dir():
        return compute_hash(
            [(child.name, child.is_file() and hash_contents(child)) for child in sorted(path.iterdir())]
        )
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _get_project_receipt_path(workspace: Workspace, path: Path) -> Path:
    relative_path = os.path.relpath(path.resolve(), workspace.path.resolve())
    return workspace.receipt_directory / compute_hash(relative_path)


def _get_user_receipt_paths(path: Path) -> list[Path]:
    """Return one path, or none for a user without a home directory."""
    try:
        cache_directory = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    except RuntimeError:
        return []
    return [Path(cache_directory, "crfal", "outputs", compute_hash(str(path.resolve())))]
