"""Records as the rows of CSV, TSV and xlsx. The `spans` column contains JSON."""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Iterable, Iterator
from typing import Any

from crf_al.errors import InputError
from crf_al.formats.io import columns, tables
from crf_al.formats.io.delimited import MAX_HEADER_INDEX, is_blank_row, unescape_formula
from crf_al.formats.io.input_file import InputFile
from crf_al.formats.io.json_values import try_parse_json
from crf_al.formats.io.output_file import OutputPath, open_output
from crf_al.formats.records.json_records import ObjectParser
from crf_al.formats.records.jsonl import serialize_rows
from crf_al.text import Record

_CASE_INSENSITIVE_COLUMNS = ("id", "spans", "reviewed")


def write_records(records: Iterable[Record], path: OutputPath, format_name: str) -> None:
    """Write one row per record. All rows are held in memory, because any record may add a column."""
    with open_output(path) as stream:
        rows, first_columns = serialize_rows(records)
        tables.write_table(rows, stream, format_name, first_columns)


def read_records(input_file: InputFile, format_name: str, with_spans: bool) -> Iterator[Record]:
    """Yield one record per row."""
    find_header = functools.partial(_find_header, text_column=input_file.options.text_column)
    for table in tables.read_tables(input_file, format_name, find_header, is_dictionary=False):
        yield from _parse_table(table, _find_text_index(table, input_file), with_spans)


def _find_header(rows: list[list[str]], text_column: str | None) -> int | None:
    if text_column and text_column.isdecimal():
        has_header = rows and any(columns.normalize_name(cell) in columns.TEXT_NAMES | {"id"} for cell in rows[0])
        return 0 if has_header else None
    indices = [
        index
        for index, cells in enumerate(rows[:MAX_HEADER_INDEX])
        if columns.find_text_column(cells, text_column) is not None
    ]
    # A title may be a word such as "Sentences", so a row with several cells takes precedence.
    return max(indices, key=lambda index: sum(map(bool, rows[index])) > 1, default=None)


def _parse_table(table: tables.Table, text_index: int, with_spans: bool) -> Iterator[Record]:
    names = _make_unique_names(table.header or [], text_index + 1)
    text_name = names[text_index]
    is_crfal_output = table.delimiter is not None and "spans" in names  # Other writers do not escape formulas.
    parser = ObjectParser(text_name, with_spans)
    required_indices = [index for index, name in enumerate(names) if name in (text_name, "spans")]
    for row_number, cells in table.iter_rows(required_indices):
        location = f"{table.location_prefix}{row_number}"
        if len(names) > 1 and is_blank_row(cells) and not (is_crfal_output and len(cells) == len(names)):
            continue
        if len(cells) > len(names) and not is_blank_row(cells[len(names) :]):
            if table.header and table.delimiter:
                raise InputError(
                    f"{location}: the row has {len(cells)} cells and the header {len(names)}. "
                    f"Put quotes around a text that contains {table.delimiter!r}."
                )
            names = _make_unique_names(names, len(cells))
        cells += [""] * (len(names) - len(cells))
        row: dict[str, Any] = dict(zip(names, map(unescape_formula, cells) if is_crfal_output else cells, strict=False))
        for name in names:
            if name.startswith("column ") and name != text_name and not row[name]:
                del row[name]
        if text_name != "id" and (record_id := row.pop("id", "").strip()):
            row["id"] = record_id
        if with_spans and "spans" in row and text_name != "spans":
            row["spans"] = parse_spans_cell(row["spans"], location)
        yield parser.parse_record(row, location)


def _find_text_index(table: tables.Table, input_file: InputFile) -> int:
    text_column = input_file.options.text_column
    if table.header and (text_index := columns.find_text_column(table.header, text_column)) is not None:
        return text_index
    rows = [table.header] if table.header else [cells for _, cells in table.head_rows]
    column_count = max(map(len, rows), default=0)
    if text_column and text_column.isdecimal() and len(text_column) < 6 and 0 < int(text_column) <= column_count:
        return int(text_column) - 1
    filled_indices = {index for cells in rows for index, cell in enumerate(cells) if cell.strip()}
    if len(filled_indices) <= 1 and not (text_column and rows):
        return min(filled_indices, default=0)
    first_row = next((cells for cells in rows if sum(map(bool, cells)) > 1), rows[0])
    raise InputError(
        f"{input_file.name} has no column {text_column or 'text'!r}; it starts with {reprlib.repr(first_row)}. Give "
        "the name or number of the text column with --text-column, or --format text if each line is a text."
    )


def _make_unique_names(header: list[str], min_count: int) -> list[str]:
    """Return at least `min_count` distinct names. A missing or repeated name becomes `column N`."""
    names: dict[str, None] = {}
    for column_number, name in enumerate(header + [""] * (min_count - len(header)), 1):
        if name.lower() in _CASE_INSENSITIVE_COLUMNS:
            name = name.lower()
        if not name or name in names:
            name = f"column {column_number}"
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def parse_spans_cell(cell: str, location: str) -> Any:
    """Return the JSON value in a cell of the `spans` column, or None if it is blank."""
    value = try_parse_json(cell)
    if value is None and cell.strip():
        raise InputError(
            f'{location}: the spans cell is not valid JSON. Write [] or [{{"start": 0, "end": 4, "label": "CITY"}}].'
        )
    return value
