"""Writing output files, and deciding whether an existing file may be replaced.

A `kind` is "batch", "predictions", "reviewed", "holdout", "dictionary", "suggestions", "mentions", "model", "report"
or "chart".
"""

from __future__ import annotations

import json
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from crf_al import formats
from crf_al.errors import InputError
from crf_al.project.output_receipts import Receipt, hash_contents, load_receipts, store_receipts
from crf_al.project.workspace import Workspace
from crf_al.storage import metadata, reviews
from crf_al.storage.database import Database, is_read_only
from crf_al.text import GUESSED_BY, Record

_SQLITE_HEADER = b"SQLite format 3\0"
_FORCE_REMEDY = "Choose another name, or pass --force to replace it."


def validate_output_path(
    workspace: Workspace, out: str | Path | None, *input_paths: str | Path | None, kind: str, force: bool = False
) -> None:
    """Raise InputError unless `out` is new, an unedited output of `kind`, or a batch that was imported.

    `force` allows any file except a project's store, its tagger, and `input_paths`, the command's own inputs.
    """
    path = _get_file_path(out)
    if not path:
        return
    _validate_not_input(path, input_paths, "Choose another name.")
    if _is_project_storage(workspace, path):
        raise InputError(f"--out {path} is part of a project's store. Choose another name.")
    is_own_tagger = path.resolve() == workspace.tagger_path.resolve()
    if is_own_tagger and kind != "model":
        raise InputError(f"--out {path} is the project's tagger. Choose another name.")
    if force or not _is_stored_data(path):
        return
    has_project = workspace.has_project()
    if has_project:
        _validate_not_input(path, metadata.INPUT_PATHS.load_value(workspace.database), _FORCE_REMEDY)
    if is_read_only(path):
        raise InputError(f"{path} is read-only. {_FORCE_REMEDY}")
    if not is_own_tagger and path.name == workspace.tagger_path.name and Workspace(path.parent).has_project():
        raise InputError(f"{path} is another project's tagger. {_FORCE_REMEDY}")
    if _is_empty(path) or (kind == "model" and _is_model_file(path)):
        return
    receipts = load_receipts(workspace, path)
    own_hashes = [receipt.content_hash for receipt in receipts if receipt.kind == kind]
    if own_hashes and hash_contents(path) in own_hashes:
        return
    if has_project and _is_replaceable_batch(workspace, path, kind, receipts):
        return
    is_judged_by_marks = not receipts and (not has_project or workspace.is_read_only)
    if is_judged_by_marks and kind == "predictions" and _has_only_predictions(path):
        return
    problem = (
        "was edited after crfal wrote it" if own_hashes else "exists, and is not an earlier output of this command"
    )
    raise InputError(f"{path} {problem}. {_FORCE_REMEDY}")


def register_output(workspace: Workspace, out: str | Path | None, kind: str, format_name: str | None = None) -> None:
    """Record the file that was just written to `out`, so that it may be replaced while it is unedited."""
    path = _get_file_path(out)
    if path and _is_stored_data(path):
        store_receipts(workspace, path, kind, format_name)


def write_records(
    workspace: Workspace, records: Iterable[Record], out: str | Path | None, format_name: str | None, *, kind: str
) -> int:
    """Write `records` to `out` or to standard output, and return their number.

    A later import does not take the unedited records of a batch or of predictions for reviews.
    """
    format_name = formats.get_output_format(out, format_name)
    may_lose_marks = kind in ("batch", "predictions") and format_name != "jsonl"
    if may_lose_marks and workspace.has_project() and not workspace.is_read_only:
        records = _record_fingerprints(workspace.database, records)
    record_count = formats.write_records(records, out, format_name)
    register_output(workspace, out, kind, format_name)
    return record_count


def _get_file_path(out: str | Path | None) -> Path | None:
    """Return `out` as a path, or None if it means standard output."""
    return None if out is None or str(out) == "-" else Path(out)


def _record_fingerprints(database: Database, records: Iterable[Record]) -> Iterator[Record]:
    """Yield `records`, and store their fingerprints on exhaustion, before the writer replaces the output file."""
    fingerprints = []
    for record in records:
        fingerprints.append(reviews.compute_fingerprint(record))
        yield record
    reviews.add_prediction_fingerprints(database, fingerprints)


def _is_stored_data(path: Path) -> bool:
    """Return whether `path` exists, and is not a pipe or a device."""
    return path.is_file() or path.is_dir()


def _is_empty(path: Path) -> bool:
    return not any(path.iterdir()) if path.is_dir() else not path.stat().st_size


def _validate_not_input(path: Path, input_paths: Iterable[str | Path | None], remedy: str) -> None:
    if not path.exists():
        return
    for input_path in map(Path, filter(None, input_paths)):
        if input_path.exists() and (path.samefile(input_path) or path.resolve().is_relative_to(input_path.resolve())):
            raise InputError(f"--out {path} would overwrite the input {input_path}. {remedy}")


def _is_project_storage(workspace: Workspace, path: Path) -> bool:
    """Return whether `path` belongs to this project's database, cache or receipts, or is any SQLite file."""
    storage_paths = [Path(f"{workspace.database_path}{suffix}") for suffix in ("", "-wal", "-shm")]
    storage_paths += [workspace.cache_directory, workspace.receipt_directory]
    if any(path.resolve().is_relative_to(storage_path.resolve()) for storage_path in storage_paths):
        return True
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


def _is_model_file(path: Path) -> bool:
    from crf_al.tagger import MODEL_FORMAT  # Loads NumPy, as writing a model does.

    try:
        with zipfile.ZipFile(path) as zip_file:
            return bool(json.loads(zip_file.read("header.json"))["format"] == MODEL_FORMAT)
    except (OSError, zipfile.BadZipFile, KeyError, TypeError, ValueError):
        return False


def _has_only_predictions(path: Path) -> bool:
    """Return whether `path` is JSON Lines in which every record and span still has the tagger's marks."""
    try:
        with path.open("rb") as stream:  # The format's reader discards the scores.
            return all(
                record[GUESSED_BY] == "tagger"
                and record["reviewed"] is False
                and all("score" in span for span in record["spans"])
                for record in map(json.loads, stream)
            )
    except (OSError, KeyError, TypeError, ValueError):
        return False


def _is_replaceable_batch(workspace: Workspace, path: Path, kind: str, receipts: Sequence[Receipt]) -> bool:
    """Return whether `path` is a batch that was imported. Raise InputError if it has edits that were not."""
    snapshot = workspace.load_snapshot()
    database = snapshot.database
    batch_format = next((receipt.format_name for receipt in receipts if receipt.kind == "batch"), None)
    if not receipts:
        batch_format = metadata.BATCH_FORMATS.load_value(database).get(str(path.resolve()))
    if not batch_format and (receipts or path.is_dir()):
        return False
    from crf_al.project.annotation import is_review, was_imported  # Tagging does not need the import modules.

    edit_count = 0
    has_imported_record = False
    has_record = False
    try:
        for record in formats.read_annotated_records(path, formats.ReadOptions(format=batch_format)):
            was_queried = bool(reviews.get_queries(database, record.text))
            if not batch_format and not (was_queried and "score" in record.fields):  # Not a copy of a batch.
                return False
            has_record = True
            if was_imported(snapshot, record):
                has_imported_record = True
            elif not was_queried or is_review(database, record):
                edit_count += 1
    except InputError as error:
        if not batch_format:
            return False
        raise InputError(f"{path} is a batch that was edited and cannot be read ({error}) {_FORCE_REMEDY}") from error
    if edit_count:
        raise InputError(
            f"{path} contains {edit_count} reviewed or edited texts that were never imported into this project. "
            f"Run `crfal import {path}` first, or pass --force to replace it."
        )
    # A batch without a receipt, such as one that was redirected to the file, is unedited if no record is.
    return has_imported_record or (has_record and kind == "batch" and not receipts)
