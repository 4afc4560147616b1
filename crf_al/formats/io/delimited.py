"""CSV and TSV rows, as spreadsheets save them and as people type them."""

from __future__ import annotations

import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO, Literal

from crf_al import limits
from crf_al.errors import InputError
from crf_al.formats.io.input_file import InputFile

Row = tuple[int, list[str]]
"""`(line_number, cells)`. A row that spans several lines has the number of the first."""

DELIMITERS = "\t;,|"
MAX_HEADER_INDEX = 20
"""A header is searched for in this many initial rows."""

FAILED_FORMULA = "\0formula"
"""The text of a worksheet cell whose formula has no stored value, or an error value such as #N/A."""

_NO_DELIMITER = "\0"  # InputFile rejects NUL, so each line is one cell.
_FORMULA_PREFIX = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")


def is_blank_row(cells: Iterable[str]) -> bool:
    """Return whether all `cells` are empty or whitespace."""
    return not any(map(str.strip, cells))


def unescape_formula(cell: str) -> str:
    """Return `cell` without the apostrophe that `write_rows` puts before a formula prefix."""
    return cell[1:] if cell.startswith("'") and _FORMULA_PREFIX.match(cell) else cell


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_PREFIX.match(cell) else cell


def write_rows(rows: Sequence[Sequence[object]], stream: BinaryIO, delimiter: str) -> None:
    """Write `rows`, escaping the cells that a spreadsheet would evaluate as formulas."""
    rows = [list(map(_escape_formula, row)) for row in rows]
    # Such cells could be misread as unquoted lines. Quoting every cell tells the reader that quotes are syntax.
    ambiguous_cell = re.compile(r"[\r\n]|^\ufeff" if delimiter == "\t" else r"[\r\n\t;|]|^\ufeff|^# ")
    should_quote_all = any(isinstance(cell, str) and ambiguous_cell.search(cell) for row in rows for cell in row)
    buffer = io.StringIO()
    if delimiter == "\t" and not should_quote_all:
        buffer.writelines("\t".join(map(_format_tsv_cell, row)) + "\n" for row in rows)
    else:
        quoting: Literal[0, 1] = csv.QUOTE_ALL if should_quote_all else csv.QUOTE_MINIMAL
        csv.writer(buffer, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(rows)
    content = buffer.getvalue()
    # Excel assumes the local code page unless there is a BOM.
    stream.write(content.encode("utf-8" if content.isascii() else "utf-8-sig"))


def _format_tsv_cell(value: object) -> str:
    cell = "" if value is None else str(value)
    return '"' + cell.replace('"', '""') + '"' if cell.startswith('"') or "\t" in cell else cell


def sample_rows(input_file: InputFile, delimiter: str) -> list[list[str]]:
    """Return the non-blank rows of `input_file.head_lines` under `delimiter`, up to the first syntax error."""
    rows = []
    with contextlib.suppress(InputError):
        for _, cells in _parse_rows(input_file.head_lines, input_file, delimiter, skip_spaces=True):
            if not is_blank_row(cells):
                rows.append(cells)
    return rows


def detect_delimiter(input_file: InputFile, is_header: Callable[[list[str]], bool], min_regular_fraction: float) -> str:
    """Return the delimiter that yields a header, else one that gives `min_regular_fraction` of rows equal width."""
    first_line = "".join(input_file.head_lines[:1])
    if (declaration := re.fullmatch(r'"?sep=(.)"?\s*', first_line)) and declaration[1] in DELIMITERS:
        return declaration[1]
    scores = {}
    for delimiter in DELIMITERS:
        rows = sample_rows(input_file, delimiter)
        header_index = next((index for index, cells in enumerate(rows[:MAX_HEADER_INDEX]) if is_header(cells)), None)
        rows = rows[header_index:]
        width_counts = collections.Counter(len(cells) for cells in rows if len(cells) > 1)
        regular_fraction = max(width_counts.values(), default=0) / max(len(rows), 1)
        if header_index is not None:
            if len(rows[0]) > 1:
                scores[delimiter] = 2 + regular_fraction
        elif regular_fraction > 0 and regular_fraction >= min_regular_fraction:
            tab_bonus = 1 if delimiter == "\t" else 0  # Tabs are rarely part of a text.
            scores[delimiter] = tab_bonus + regular_fraction
    return max(scores, key=scores.__getitem__, default=_NO_DELIMITER)


def iter_rows(input_file: InputFile, delimiter: str, *, skip_spaces: bool, skip_comments: bool) -> Iterator[Row]:
    """Yield every row. `skip_spaces` drops spaces after a delimiter; `skip_comments` empties `# ` lines of CSV."""
    rows = _parse_rows(
        input_file.iter_lines(), input_file, delimiter, skip_spaces=skip_spaces, skip_comments=skip_comments
    )
    has_declaration = re.match(r'"?sep=.', "".join(input_file.head_lines[:1]))
    return itertools.islice(rows, 1, None) if has_declaration else rows


def _parse_rows(
    lines: Iterable[str], input_file: InputFile, delimiter: str, *, skip_spaces: bool, skip_comments: bool = False
) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), 8 * limits.MAX_RECORD_CHARACTERS))
    is_tsv = delimiter == "\t"
    skip_spaces = skip_spaces and not is_tsv
    skip_comments = skip_comments and not is_tsv
    # TSV is often written without quoting, so its quotes may be part of the text.
    may_be_unquoted = is_tsv and not any(
        re.match(r'"[^\t]*"\t"(?:[^"]|"")*"[\t\r\n]', line) for line in input_file.head_lines
    )
    lines = iter(lines)
    pushed_back_lines: collections.deque[str] = collections.deque()
    continuation_lines: list[str] = []

    def iter_continuation_lines() -> Iterator[str]:
        while line := pushed_back_lines.popleft() if pushed_back_lines else next(lines, ""):
            continuation_lines.append(line)
            yield line

    line_number = 0
    while line := pushed_back_lines.popleft() if pushed_back_lines else next(lines, ""):
        line_number += 1
        if skip_comments and line.startswith("# "):
            yield line_number, []
            continue
        literal_cells = line.rstrip("\r\n").split(delimiter)
        if skip_spaces and " " in line:
            literal_cells = [cell.lstrip(" ") for cell in literal_cells]
        if '"' not in line:
            yield line_number, literal_cells
            continue
        continuation_lines.clear()
        if line.count('"') % 2 == 0 and literal_cells[-1].startswith('"'):
            line = re.sub(r'" +(?=\r?\n?$)', '"', line)  # `csv` rejects spaces after the last closing quote.
        row_lines = itertools.chain([line], iter_continuation_lines())
        try:
            cells = next(csv.reader(row_lines, delimiter=delimiter, strict=True, skipinitialspace=skip_spaces))
        except csv.Error:
            if continuation_lines and delimiter not in ("\t", _NO_DELIMITER):
                raise InputError(
                    f"{input_file.format_location(line_number)}: a quote opens a cell and does not close it, or the "
                    'cell is too long. Close the cell, and write a quote inside it as "".'
                ) from None
            cells = None
        if cells is None or (may_be_unquoted and _has_literal_quotes(line, continuation_lines, cells)):
            pushed_back_lines.extendleft(reversed(continuation_lines))
            yield line_number, literal_cells
        else:
            yield line_number, cells
            line_number += len(continuation_lines)


def _has_literal_quotes(line: str, continuation_lines: list[str], cells: list[str]) -> bool:
    """Return whether the quotes in a TSV `line`, which `csv` parsed into `cells`, are more likely text."""
    tab_count = line.count("\t")
    if continuation_lines:  # They are text if each line is a complete row.
        is_regular = all(other.count("\t") == tab_count for other in continuation_lines if other.strip())
        return is_regular and tab_count + 1 == len(cells) > 1
    # A program quotes only the cells that need it.
    return not any(re.search(r'["\t,;]', cell) for cell in cells)
