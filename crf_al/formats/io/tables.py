"""Tables in any container: header detection below a title, and writing."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import BinaryIO

from msgspec import Struct

from crf_al.errors import InputError
from crf_al.formats.io import delimited
from crf_al.formats.io.delimited import FAILED_FORMULA, MAX_HEADER_INDEX, Row, is_blank_row
from crf_al.formats.io.input_file import InputFile
from crf_al.formats.io.json_values import format_json

HeaderFinder = Callable[[list[list[str]]], int | None]
"""Returns the index of the header among a table's first rows, or None."""

_HEAD_ROW_COUNT = 100


class Table(Struct, kw_only=True):
    """The rows below the header. A row's location is `location_prefix` followed by its number."""

    location_prefix: str
    header: list[str] | None
    head_rows: list[Row]
    remaining_rows: Iterator[Row]
    delimiter: str | None
    """None for a worksheet."""

    def iter_rows(self, required_indices: Container[int | None]) -> Iterator[Row]:
        """Yield every row. A formula without a value is an error in `required_indices`, and empty elsewhere."""
        rows = itertools.chain(self.head_rows, self.remaining_rows)
        return rows if self.delimiter else (self._clear_failed_formulas(row, required_indices) for row in rows)

    def _clear_failed_formulas(self, row: Row, required_indices: Container[int | None]) -> Row:
        row_number, cells = row
        for index, cell in enumerate(cells):
            if cell == FAILED_FORMULA and index in required_indices:
                raise InputError(
                    f"{self.location_prefix}{row_number}: column {index + 1} has a formula with no value. Recalculate "
                    "and save the workbook in a spreadsheet program, or format the cell as text."
                )
        return row_number, ["" if cell == FAILED_FORMULA else cell for cell in cells]


def read_tables(
    input_file: InputFile, format_name: str, find_header: HeaderFinder, *, is_dictionary: bool
) -> list[Table]:
    """Return the table in a text file or, for a workbook, the worksheets with a header, else the first with rows."""
    if format_name == "xlsx":
        from crf_al.formats.io import xlsx

        tables = [
            _build_table(f"{input_file.name}, sheet {title}, row ", rows, find_header, None)
            for title, rows in xlsx.read_worksheets(input_file)
        ]
        return [table for table in tables if table.header] or [table for table in tables if table.head_rows][:1]

    def is_header(cells: list[str]) -> bool:
        return find_header([cells]) is not None

    delimiter = delimited.detect_delimiter(input_file, is_header, min_regular_fraction=0.0 if is_dictionary else 0.9)
    # A header such as "id, text" shows that the space is part of the delimiter.
    skip_spaces = is_dictionary or any(
        f"{delimiter} " in line and is_header(line.split(delimiter))
        for line in input_file.head_lines[:MAX_HEADER_INDEX]
    )
    rows = delimited.iter_rows(input_file, delimiter, skip_spaces=skip_spaces, skip_comments=is_dictionary)
    return [_build_table(f"{input_file.name}, line ", rows, find_header, delimiter)]


def _build_table(location_prefix: str, rows: Iterator[Row], find_header: HeaderFinder, delimiter: str | None) -> Table:
    head_rows: list[Row] = []
    for row_number, cells in rows:
        if head_rows or not is_blank_row(cells):
            head_rows.append((row_number, cells))
        if len(head_rows) == _HEAD_ROW_COUNT:
            break
    head_cells = [cells for _, cells in head_rows]
    header = None
    if (header_index := find_header(head_cells)) is not None:
        header = [name.strip() for name in head_cells[header_index]]
        head_rows = head_rows[header_index + 1 :]
    return Table(
        location_prefix=location_prefix, header=header, head_rows=head_rows, remaining_rows=rows, delimiter=delimiter
    )


def write_table(
    rows: Sequence[Mapping[str, object]],
    stream: BinaryIO,
    format_name: str,
    first_columns: Sequence[str],
    *,
    include_header: bool = True,
) -> None:
    """Write `first_columns`, then every other column of `rows`. Lists, dicts and booleans are written as JSON."""
    column_names = list(dict.fromkeys(itertools.chain(first_columns, *rows)))
    cell_rows: list[list[object]] = [list(column_names)] if include_header else []
    cell_rows += ([_format_cell(row.get(name)) for name in column_names] for row in rows)
    if format_name == "xlsx":
        from crf_al.formats.io import xlsx

        xlsx.write_rows(cell_rows, stream)
    else:
        delimited.write_rows(cell_rows, stream, "\t" if format_name == "tsv" else ",")


def _format_cell(value: object) -> object:
    return format_json(value) if isinstance(value, bool | list | tuple | dict) else value
