"""The registry of dictionary formats, and reading and writing dictionaries in any of them."""

from __future__ import annotations

import re
import reprlib
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, Protocol

from crf_al import limits
from crf_al.errors import InputError
from crf_al.formats.io import columns
from crf_al.formats.io.input_file import (
    DEFAULT_READ_OPTIONS,
    InputFile,
    ReadOptions,
    get_suffix,
    list_files,
    replace_surrogates,
)
from crf_al.formats.io.output_file import OutputPath, open_output, translate_serialization_errors
from crf_al.formats.io.validation import validate_format_name
from crf_al.formats.records import FORMAT_BY_SUFFIX
from crf_al.formats.terms.validation import normalize_labels
from crf_al.text import DictionaryEntry


class FormatModule(Protocol):
    """The functions of a format's module. `format_name` selects among the formats that share the module."""

    def read_entries(self, input_file: InputFile, format_name: str) -> Iterator[DictionaryEntry]: ...

    def read_rows(self, input_file: InputFile, format_name: str) -> Iterator[tuple[str, dict[str, str]]]: ...

    def write_rows(self, rows: Sequence[Mapping[str, object]], stream: BinaryIO, format_name: str) -> None: ...


def _load_table_entries() -> FormatModule:
    from crf_al.formats.terms import table_entries

    return table_entries


def _load_json_entries() -> FormatModule:
    from crf_al.formats.terms import json_entries

    return json_entries


def _load_rasa_entries() -> FormatModule:
    from crf_al.formats.terms import rasa_entries

    return rasa_entries


_MODULE_LOADERS: dict[str, Callable[[], FormatModule]] = {
    "tsv": _load_table_entries,
    "csv": _load_table_entries,
    "xlsx": _load_table_entries,
    "json": _load_json_entries,
    "jsonl": _load_json_entries,
    "spacy": _load_json_entries,
    "rasa": _load_rasa_entries,
}
TERM_FORMATS = tuple(_MODULE_LOADERS)
"""The formats that can be written. OBO can only be read."""
_FORMATS_WITH_PATTERNS = ("jsonl", "rasa")
_TERM_LIST_SUFFIXES = ("", ".txt", ".lst", ".list", ".dic", ".dict", ".csv", ".tsv")


def read_terms(path: str | Path, read_options: ReadOptions = DEFAULT_READ_OPTIONS) -> list[DictionaryEntry]:
    """Return the entries of a file or directory in order, with stripped terms and one spelling per label."""
    entries = []
    for entry in _read_entries(InputFile(path, read_options)):
        term = entry.term.strip()
        if len(term) > limits.MAX_TERM_CHARACTERS:
            raise InputError(
                f"{entry.location}: the term {reprlib.repr(term)} has over {limits.MAX_TERM_CHARACTERS:,} characters. "
                "Remove it, and check that this file is the dictionary."
            )
        if "\0" in term:
            raise InputError(f"{entry.location}: the term {reprlib.repr(term)} contains a NUL character. Remove it.")
        if term:
            entries.append(entry if term is entry.term else entry._replace(term=term))
    return normalize_labels(entries)


def read_patterns(path: str | Path, read_options: ReadOptions = DEFAULT_READ_OPTIONS) -> list[DictionaryEntry]:
    """Return the entries of a pattern file. Each `term` is a valid regular expression, exactly as written."""
    from crf_al.formats.terms import patterns

    input_file = InputFile(path, read_options)
    return normalize_labels(patterns.read_entries(input_file, _detect_format(input_file)))


def read_table(
    path: str | Path, read_options: ReadOptions = DEFAULT_READ_OPTIONS
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield `(location, row)` for a dictionary file. A row has `term`, `label` and the other lowercased columns."""
    input_file = InputFile(path, read_options)
    format_name = _detect_format(input_file)
    return _MODULE_LOADERS[format_name]().read_rows(input_file, format_name)


def write_terms(rows: Iterable[Mapping[str, object]], path: OutputPath, format: str | None = None) -> int:
    """Write `rows`, which have `term`, `label` and any other columns, and return the number written.

    The pattern rows of `build_term_rows` are omitted unless the format is JSON Lines or Rasa.
    """
    format_name = FORMAT_BY_SUFFIX.get(get_suffix(path), "")
    if format:
        format_name = validate_format_name(format, TERM_FORMATS)
    elif format_name not in TERM_FORMATS:
        format_name = "tsv"
    rows = [row for row in rows if "term" in row or format_name in _FORMATS_WITH_PATTERNS]
    with translate_serialization_errors(), open_output(path) as stream:
        _MODULE_LOADERS[format_name]().write_rows(rows, stream, format_name)
    return len(rows)


def _detect_format(input_file: InputFile) -> str:
    if input_file.options.format:
        return validate_format_name(input_file.options.format, TERM_FORMATS)
    if binary_format := input_file.detect_binary_format():
        if binary_format not in TERM_FORMATS:
            raise InputError(f"{input_file.name} is a {binary_format} file. Save the dictionary as TSV, CSV or xlsx.")
        return binary_format
    suffix_format = FORMAT_BY_SUFFIX.get(input_file.suffix)
    if suffix_format in ("json", "jsonl", "rasa"):
        return suffix_format
    starts_with_object = re.match(r'\s*(\[\s*)?\{\s*"[^"\t\n]*"\s*:', "".join(input_file.head_lines[:5]))
    return "json" if starts_with_object and suffix_format not in ("tsv", "csv") else "tsv"


def _is_obo(input_file: InputFile) -> bool:
    if input_file.detect_binary_format():
        return False
    return input_file.suffix == ".obo" or "".join(input_file.head_lines[:1]).startswith("format-version:")


def _read_entries(input_file: InputFile) -> Iterator[DictionaryEntry]:
    if input_file.is_directory:
        return _read_term_lists(input_file)
    if input_file.options.format == "obo" or (not input_file.options.format and _is_obo(input_file)):
        from crf_al.formats.terms import obo

        return obo.read_entries(input_file)
    format_name = _detect_format(input_file)
    return _MODULE_LOADERS[format_name]().read_entries(input_file, format_name)


def _read_term_lists(directory: InputFile) -> Iterator[DictionaryEntry]:
    """Yield the entries of a directory in which each file lists the terms of the label in its name."""
    paths = [path for path in list_files(directory.path) if get_suffix(path) in _TERM_LIST_SUFFIXES]
    if not paths:
        raise InputError(f"The directory {directory.name} contains no term lists. Add one per label, such as CITY.txt.")
    for path in paths:
        input_file = InputFile(path, directory.options)
        stem = replace_surrogates(Path(path.name.removesuffix(".gz")).stem)
        label = unicodedata.normalize("NFC", stem)  # macOS decomposes Hangul in file names.
        may_have_header = input_file.suffix in (".csv", ".tsv")
        for line_number, line in enumerate(input_file.iter_lines(), 1):
            term = line.strip().partition("\t")[0]
            if input_file.suffix == ".csv" and (quoted_cell := re.fullmatch(r'"((?:[^"]|"")*)"', term)):
                term = quoted_cell[1].replace('""', '"')
            is_header = line_number == 1 and may_have_header and columns.normalize_name(term) in columns.TERM_NAMES
            if not (is_header or term.startswith("# ")):
                yield DictionaryEntry(term, label, input_file.format_location(line_number))
