"""Rows of Excel workbooks."""

from __future__ import annotations

import contextlib
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO
from xml.etree import ElementTree

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

from crf_al.errors import InputError
from crf_al.formats.io.delimited import FAILED_FORMULA, Row
from crf_al.formats.io.input_file import InputFile, validate_decompressed_size

_MAX_CELL_UTF16_UNITS = 32_767
_MAX_ROW_COUNT = 1_048_576
# xlsx escapes characters that XML forbids as _x000D_, and likewise an underscore that would start such an escape.
_CHARACTER_TO_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_ESCAPE_SEQUENCE = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_", re.IGNORECASE)


def read_worksheets(input_file: InputFile) -> list[tuple[str, Iterator[Row]]]:
    """Return `(title, rows)` for each visible worksheet."""
    content = io.BytesIO(input_file.read_bytes())
    # The warnings concern styles and extensions, which are not read.
    with _translate_errors(input_file), warnings.catch_warnings(action="ignore"):
        byte_count = sum(member.file_size for member in zipfile.ZipFile(content).infolist())
        validate_decompressed_size(byte_count, input_file.name)
        workbook = openpyxl.load_workbook(content, read_only=True, data_only=True, keep_links=False)
        return [
            (worksheet.title, _iter_rows(worksheet, input_file))
            for worksheet in workbook.worksheets
            if worksheet.sheet_state == "visible"
        ]


def _translate_errors(input_file: InputFile) -> contextlib.AbstractContextManager[None]:
    remedy = "Save it again as xlsx or CSV or, if it is a zip archive, extract it."
    return input_file.translate_parser_errors("xlsx workbook", remedy)


def _iter_rows(worksheet: Any, input_file: InputFile) -> Iterator[Row]:
    with _translate_errors(input_file):
        worksheet.reset_dimensions()  # Some programs declare wrong dimensions, which would truncate the worksheet.
        merged_ranges, formula_columns = _scan_worksheet_xml(worksheet)
        merged_cells: dict[int, tuple[int, str]] = {}  # Column index -> (last row number, text).
        rows = worksheet.iter_rows()
        for row_number in range(1, _MAX_ROW_COUNT + 1):
            with warnings.catch_warnings(action="ignore"):
                row = next(rows, None)
            if row is None:
                return
            cells = [_get_displayed_text(cell) for cell in row]
            for column_index in formula_columns.get(row_number, ()):
                _set_cell(cells, column_index, FAILED_FORMULA)
            for column_index, (last_row_number, text) in merged_cells.items():
                if row_number <= last_row_number and any(cells):
                    _set_cell(cells, column_index, text)
            for column_index, last_row_number in merged_ranges.get(row_number, ()):
                if column_index < len(cells):
                    merged_cells[column_index] = (last_row_number, cells[column_index])
            yield row_number, cells


def _set_cell(cells: list[str], column_index: int, text: str) -> None:
    cells += [""] * (column_index + 1 - len(cells))
    cells[column_index] = text


def _scan_worksheet_xml(worksheet: Any) -> tuple[dict[int, list[tuple[int, int]]], dict[int, list[int]]]:
    """Return what openpyxl's streaming mode omits, by row number: merged ranges, and formulas with no stored value.

    A range is `(column_index, last_row_number)` under its first row, and a formula is its column index.
    """
    merged_ranges: dict[int, list[tuple[int, int]]] = {}
    formula_columns: dict[int, list[int]] = {}
    with worksheet._get_source() as stream:
        for _, element in ElementTree.iterparse(stream):
            if element.tag.endswith("}mergeCell"):
                column_number, first_row_number, _, last_row_number = range_boundaries(element.attrib["ref"])
                merged_ranges.setdefault(first_row_number, []).append((column_number - 1, last_row_number))
            elif element.tag.endswith("}row"):
                element.clear()
            elif len(element) and element[0].tag.endswith("}f") and "r" in element.attrib:
                has_value = element.get("t") == "str" or element.findtext("{*}v")  # A computed string may be empty.
                if not has_value:
                    row_number, column_number = coordinate_to_tuple(element.attrib["r"])
                    formula_columns.setdefault(row_number, []).append(column_number - 1)
    return merged_ranges, formula_columns


def _get_displayed_text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return FAILED_FORMULA
    if isinstance(value, str):
        return _ESCAPE_SEQUENCE.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, int | float) and value == int(value):
        zero_padding = re.fullmatch("0+", cell.number_format or "")  # 007 is often the number 7 with the format 000.
        return str(int(value)).zfill(len(zero_padding[0]) if zero_padding else 0)
    return str(value)


def write_rows(rows: Sequence[Sequence[object]], stream: BinaryIO) -> None:
    """Write one worksheet, in which every string is a text cell and so never a formula."""
    if len(rows) > _MAX_ROW_COUNT:
        raise InputError(
            f"A worksheet has at most {_MAX_ROW_COUNT:,} rows, and there are {len(rows):,}. Write CSV or JSON Lines."
        )
    escaped_rows = [[_escape_value(value, row_number) for value in row] for row_number, row in enumerate(rows, 1)]
    workbook = openpyxl.Workbook(write_only=True)
    worksheet = workbook.create_sheet("crfal")
    for row in escaped_rows:
        cells = [WriteOnlyCell(worksheet, value) for value in row]
        for cell in cells:
            if isinstance(cell.value, str):
                cell.data_type = "s"
                cell.number_format = "@"  # The cell remains text when it is edited.
        worksheet.append(cells)
    workbook.save(stream)


def _escape_value(value: object, row_number: int) -> object:
    # Excel keeps 15 significant digits, so longer integers are written as text.
    if value is None or isinstance(value, float) or (isinstance(value, int) and abs(value) < 10**15):
        return value
    text = _CHARACTER_TO_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value))
    if len(text.encode("utf-16-le")) > 2 * _MAX_CELL_UTF16_UNITS:
        raise InputError(
            f"Row {row_number} exceeds Excel's limit of {_MAX_CELL_UTF16_UNITS:,} characters per cell. "
            "Write JSON Lines."
        )
    return text
