"""Pattern files. Unlike in a dictionary, spaces and quotes are significant."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Iterator

import regex

from crf_al.errors import InputError
from crf_al.formats.io import columns
from crf_al.formats.io.delimited import MAX_HEADER_INDEX
from crf_al.formats.io.input_file import InputFile
from crf_al.formats.terms import json_entries, table_entries
from crf_al.formats.terms.validation import validate_column_order
from crf_al.text import DictionaryEntry

_CSV_QUOTED_CELL = re.compile(r'"[^"]*(?:""[^"]*)+"')


def read_entries(input_file: InputFile, format_name: str) -> list[DictionaryEntry]:
    """Return the entries of a table or of `regex<TAB>label` lines. Raise InputError if one does not compile."""
    is_table = format_name in ("csv", "xlsx") or (
        input_file.suffix == ".csv" and not any("\t" in line for line in input_file.head_lines)
    )
    if format_name == "rasa":
        from crf_al.formats.terms import rasa_entries

        entries = list(rasa_entries.read_regexes(input_file))
    elif format_name in ("json", "jsonl"):
        entries = list(json_entries.read_regexes(input_file))
        if not entries:
            raise InputError(f'{input_file.name} has no patterns. Write each as {{"regex": "...", "label": "..."}}.')
    else:
        entries = list(table_entries.read_entries(input_file, format_name) if is_table else _parse_lines(input_file))
    for entry in entries:
        try:
            regex.compile(entry.term)
        except Exception as error:  # `regex` raises several built-in exceptions as well as its own.
            raise InputError(
                f"{entry.location}: {reprlib.repr(entry.term)} is not a regular expression ({error}). "
                "Correct it; a backslash makes a character such as ( or + literal."
            ) from None
    return entries


def _parse_lines(input_file: InputFile) -> Iterator[DictionaryEntry]:
    locations = []
    rows = []
    for line_number, line in enumerate(map(str.rstrip, input_file.iter_lines()), 1):
        if "\t" in line or (line and not line.startswith(("#", "```"))):
            locations.append(input_file.format_location(line_number))
            rows.append(re.split(r"\t+", line))
    header_index = next((index for index, cells in enumerate(rows[:MAX_HEADER_INDEX]) if _is_header(cells)), -1)
    header = rows[header_index] if header_index >= 0 else ["regex", "label"]
    if rows and header_index < 0:
        validate_column_order([cells for cells in rows[:100] if len(cells) > 1], locations[0])
    is_label_first = columns.normalize_name(header[0]) in columns.LABEL_NAMES
    for location, cells in zip(locations[header_index + 1 :], rows[header_index + 1 :], strict=True):
        if not 2 <= len(cells) <= len(header) or not cells[0]:
            line = "\t".join(cells)
            raise InputError(
                f"{location}: {reprlib.repr(line)} is not a regular expression, a tab and a label. "
                "Start a comment with #, name further columns in a header, and write a tab in an expression as \\t."
            )
        pattern, label = reversed(cells[:2]) if is_label_first else cells[:2]
        if _CSV_QUOTED_CELL.fullmatch(pattern) or label.startswith('"'):
            raise InputError(
                f"{location}: a spreadsheet seems to have quoted this row's cells, and the quotes would be matched "
                "literally. Remove them, or save the file as CSV or xlsx."
            )
        yield DictionaryEntry(pattern, label, location)


def _is_header(cells: list[str]) -> bool:
    names = {columns.normalize_name(cell) for cell in cells[:2]}
    return bool(names & {"regex", "pattern"} and names & columns.LABEL_NAMES)
