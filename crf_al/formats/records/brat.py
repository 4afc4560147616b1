"""brat collections: a `.txt` file per text, with its spans in an `.ann` file."""

from __future__ import annotations

import os
import re
import reprlib
import shutil
import urllib.parse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from crf_al.atomic_write import write_atomically
from crf_al.errors import InputError
from crf_al.formats.io.input_file import DEFAULT_READ_OPTIONS, InputFile, list_files
from crf_al.formats.io.json_values import format_json, try_parse_json
from crf_al.formats.io.output_file import OutputPath
from crf_al.formats.io.validation import RawSpan, has_astral_characters, has_same_words, resolve_spans
from crf_al.formats.records.jsonl import pop_record_id
from crf_al.text import Record, Span

_MANIFEST_NAME = "crfal.json"
"""Stores what brat cannot: the id and the masked characters of each file stem, and the label of each type name."""
_MASK = "\ufffd"
# brat's client counts UTF-16 units and its server code points, so no offset after such a character suits both.
_MASKED_CHARACTER = re.compile("[\ufffd\U00010000-\U0010ffff]")
_GENERATED_FILE_NAME = re.compile(r"[0-9]{6,}\.(txt|ann)|crfal\.json|(annotation|visual)\.conf")
_SPAN_LINE = re.compile(
    r"(?P<id>T\S*)\s+(?P<type>\S+)\s+"
    r"(?P<offsets>[0-9]{1,12} +[0-9]{1,12}(?: *; *[0-9]{1,12} +[0-9]{1,12})*)(?:\s(?P<text>.*))?"
)
_NORMALIZATION_LINE = re.compile(r"N\S*\s+\S+\s+(?P<span_id>T\S*)\s+(?P<concept_id>\S+)")
_CONCEPT_PREFIX = "crfal:"
"""Precedes a percent-encoded concept id that does not have brat's form, `resource:entry`."""
_LINE_CONTENT = re.compile(r"[^\n-\r\x1c-\x1e\x85\u2028\u2029]+")


def is_collection(paths: list[Path]) -> bool:
    """Return whether a directory with the files `paths` is a brat collection."""
    return any(path.suffix == ".ann" or path.name == _MANIFEST_NAME for path in paths)


def read_records(input_file: InputFile, format_name: str, with_spans: bool) -> Iterator[Record]:
    """Yield the documents of a directory, or the one document that a `.txt` or `.ann` file belongs to."""
    if input_file.is_stdin:
        raise InputError("brat uses two files per text, so it cannot be read from a pipe. Give the directory.")
    if input_file.is_directory:
        manifest = _read_manifest(input_file.path / _MANIFEST_NAME)
        paths = [path for path in list_files(input_file.path) if path.suffix in (".txt", ".ann")]
    else:
        manifest = _read_manifest(input_file.path.parent / _MANIFEST_NAME)
        paths = [input_file.path]
    for path in dict.fromkeys(path.with_suffix(".txt") for path in paths):
        text_file = InputFile(path, input_file.options)
        record = Record(text_file.read_text(), id=pop_record_id(manifest["ids"], path.stem), location=text_file.name)
        if with_spans and path.with_suffix(".ann").exists():
            annotation_file = InputFile(path.with_suffix(".ann"), input_file.options)
            record.location = annotation_file.name
            record.spans = _read_spans(annotation_file, record.text, text_file.has_bom, manifest["labels"])
            if not record.spans:
                record.reviewed = False  # brat creates an empty .ann file when a document is opened.
        record.text = _unmask_characters(record.text, manifest["characters"].get(path.stem, ""), text_file.name)
        yield record


def _unmask_characters(text: str, characters: object, location: str) -> str:
    if not characters:
        return text
    if not isinstance(characters, str) or text.count(_MASK) != len(characters):
        raise InputError(f"{location}: the text no longer matches {_MANIFEST_NAME}. Restore both files.")
    replacements = iter(characters)
    return re.sub(_MASK, lambda _: next(replacements), text)


def _read_manifest(path: Path) -> dict[str, dict[str, Any]]:
    if not path.exists():
        return {"ids": {}, "labels": {}, "characters": {}}
    manifest = try_parse_json(InputFile(path, DEFAULT_READ_OPTIONS).read_text())
    if isinstance(manifest, dict):
        manifest.setdefault("characters", {})
    keys = ("ids", "labels", "characters")
    if not isinstance(manifest, dict) or not all(isinstance(manifest.get(key), dict) for key in keys):
        raise InputError(f"{path} is corrupt. Restore it, or delete it to read the texts without ids.")
    return manifest


def _read_spans(annotation_file: InputFile, text: str, has_bom: bool, label_by_type: dict[str, Any]) -> list[Span]:
    raw_spans = []
    span_ids = []
    concept_by_span_id: dict[str, str] = {}
    for line_number, line in enumerate(map(str.strip, annotation_file.iter_lines()), 1):
        if normalization := _NORMALIZATION_LINE.match(line):
            concept_by_span_id.setdefault(normalization["span_id"], _decode_concept_id(normalization["concept_id"]))
        if not line or re.match(r"[REAMN][0-9]|[#*]", line):
            continue  # Relations, events, attributes, normalizations and notes.
        location = annotation_file.format_location(line_number)
        if not (match := _SPAN_LINE.fullmatch(line)):
            raise InputError(f"{location}: {reprlib.repr(line)} is not a span. Write T1<TAB>CITY 0 5<TAB>Paris.")
        offsets = [int(offset) for offset in re.findall("[0-9]+", match["offsets"])]
        # brat splits a span into fragments at line breaks, so whitespace between fragments is allowed.
        if any(text[end:start].strip() for end, start in zip(offsets[1::2], offsets[2::2], strict=False)):
            raise InputError(f"{location}: the span is discontinuous. Make it one span, or several.")
        label = label_by_type.get(match["type"], match["type"])
        raw_spans.append(RawSpan(offsets[0], offsets[-1], label, match["text"]))
        span_ids.append(match["id"])
    raw_spans = [
        span._replace(concept_id=concept_by_span_id.get(span_id))
        for span, span_id in zip(raw_spans, span_ids, strict=True)
    ]
    # brat counts a BOM as a character, but an editor may have added it after the annotation.
    if has_bom and not _match_expected_texts(raw_spans, text):
        shifted_spans = [span._replace(start=span.start - 1, end=span.end - 1) for span in raw_spans]
        if _match_expected_texts(shifted_spans, text):
            raw_spans = shifted_spans
    # The server slices the text at the client's offsets, so a match does not show that they are code points.
    if has_astral_characters(text) and _match_expected_texts(raw_spans, text):
        raw_spans = [span._replace(expected_text=None) for span in raw_spans]
    return resolve_spans(text, raw_spans, annotation_file.name, has_same_words)


def _decode_concept_id(reference: str) -> str:
    if reference.startswith(_CONCEPT_PREFIX):
        return urllib.parse.unquote(reference.removeprefix(_CONCEPT_PREFIX))
    return reference


def _encode_concept_id(concept_id: str) -> str:
    if re.fullmatch(r"[^\s:]+:\S+", concept_id) and not concept_id.startswith(_CONCEPT_PREFIX):
        return concept_id
    return _CONCEPT_PREFIX + urllib.parse.quote(concept_id)


def _match_expected_texts(raw_spans: list[RawSpan], text: str) -> bool:
    return all(
        has_same_words(span.expected_text, text[span.start : span.end]) for span in raw_spans if span.expected_text
    )


def write_records(records: Iterable[Record], path: OutputPath, format_name: str) -> None:
    """Write a collection to the directory `path`. An earlier output is replaced once the new one is complete."""
    if path is None or str(path) == "-" or Path(path).is_file() or Path(path).suffix in (".ann", ".txt"):
        raise InputError("brat uses two files per text. Give a directory with --out, and --format brat.")
    directory = Path(path).resolve()
    file_names = [child.name for child in directory.glob("*") if child.name not in (".stats_cache", ".DS_Store")]
    if file_names and not (_MANIFEST_NAME in file_names and all(map(_GENERATED_FILE_NAME.fullmatch, file_names))):
        raise InputError(f"The directory {path} contains other files. Give a new or empty directory.")
    temporary_directory = directory.with_name(f".{directory.name[:100]}.{os.urandom(4).hex()}.part")
    backup_directory = temporary_directory.with_suffix(".old")
    try:
        for file_name, content in _iter_file_contents(records):
            with write_atomically(temporary_directory / file_name, durable=False) as stream:
                stream.write(content.encode())
        if directory.exists():
            directory.rename(backup_directory)
        temporary_directory.rename(directory)
        shutil.rmtree(backup_directory, ignore_errors=True)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def _iter_file_contents(records: Iterable[Record]) -> Iterator[tuple[str, str]]:
    """Yield `(file_name, content)` for each file of the collection."""
    id_by_stem: dict[str, str | int] = {}
    characters_by_stem: dict[str, str] = {}
    type_by_label: dict[str, str] = {}
    for record_number, record in enumerate(records, 1):
        stem = f"{record_number:06}"
        bom = "\ufeff" if record.text.startswith("\ufeff") else ""  # The reader removes the first U+FEFF.
        text = _MASKED_CHARACTER.sub(_MASK, record.text)
        yield f"{stem}.txt", bom + text
        if text != record.text:
            characters_by_stem[stem] = "".join(_MASKED_CHARACTER.findall(record.text))
        if record.id is not None:
            id_by_stem[stem] = record.id
        if record.spans is not None:
            yield f"{stem}.ann", "".join(_format_span_lines(text, record.spans, type_by_label))
    type_names = sorted(type_by_label.values())
    yield "annotation.conf", "\n".join(["[entities]", *type_names, "[relations]", "[events]", "[attributes]\n"])
    label_by_type = {type_name: label for label, type_name in type_by_label.items()}
    display_names = [f"{type_name} | {label.replace('|', '/')}" for type_name, label in label_by_type.items()]
    yield "visual.conf", "\n".join(["[labels]", *display_names, "[drawing]\n"])
    yield (
        _MANIFEST_NAME,
        format_json({"ids": id_by_stem, "labels": label_by_type, "characters": characters_by_stem}) + "\n",
    )


def _format_span_lines(text: str, spans: list[Span], type_by_label: dict[str, str]) -> Iterator[str]:
    """Yield the lines of an `.ann` file, adding new labels to `type_by_label`."""
    for span_number, span in enumerate(spans, 1):
        if span.label not in type_by_label:
            type_name = re.sub(r"[^A-Za-z0-9_-]", _escape_type_character, span.label)
            while type_name in type_by_label.values():
                type_name += "_"
            type_by_label[span.label] = type_name
        fragments = list(_LINE_CONTENT.finditer(text, span.start, span.end))
        ranges = [fragment.span() for fragment in fragments]
        if (fragments[0].start(), fragments[-1].end()) != (span.start, span.end):
            ranges = [(span.start, span.end)]
        offsets = ";".join(f"{start} {end}" for start, end in ranges)
        span_text = " ".join(fragment[0] for fragment in fragments)
        yield f"T{span_number}\t{type_by_label[span.label]} {offsets}\t{span_text}\n"
        if span.concept_id is not None:
            yield f"N{span_number}\tReference T{span_number} {_encode_concept_id(span.concept_id)}\t{span_text}\n"


def _escape_type_character(match: re.Match[str]) -> str:
    """Return an ASCII replacement, because brat turns other characters into underscores and so merges types."""
    return "_" if match[0].isascii() else f"u{ord(match[0]):04X}"
