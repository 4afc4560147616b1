"""Detection of a record format from a file's extension and first lines. An ambiguous corpus is plain text."""

from __future__ import annotations

import re

from crf_al.formats.io import columns, delimited, json_values
from crf_al.formats.io.input_file import InputFile
from crf_al.formats.records.tokenization import split_inline_tags

INLINE_HEADER_PREFIX = "<!-- crfal"

_ZLIB_SIGNATURE = b"x\x9c"
# The patterns are compiled on first use, because most files have an extension that determines the format.
_JSON_DOCUMENT_START = (
    r'\s*\[\s*(\[?\s*"(?:[^"\\\n]|\\.)*"\s*,\s*\{\s*"entities"|\{\s*"[^"\n]*"\s*:|"(?:[^"\\\n]|\\.)*"\s*,\s*")'
    r'|\s*\{\s*\n\s*"[^"\n]*"\s*:'
)
_CONLL_ROW = r".*[ \t](O|_|[BI]|[BIESLUM]-[^\t]+?|\S+[-_][BI])\s*"
_TAG_FIRST_ROW = r"(O|[BIESLUM]-\S+)[ \t]+\S+\s*"
_CONLL_U_FIRST_ROW = r"1(-[0-9]+)?(\t[^\t]+){9}"
_PUBTATOR_TITLE = r"([^|\t]+)\|t\|"
_CONLL_METADATA = r"## \S+\t|# (id|text) = |-DOCSTART-"


def detect_record_format(input_file: InputFile, suffix_format: str | None, with_spans: bool) -> str:
    """Return the format of `input_file`, whose extension implies `suffix_format`."""
    if binary_format := input_file.detect_binary_format():
        return binary_format
    if input_file.signature.startswith(_ZLIB_SIGNATURE):
        return "spacy"
    has_table_suffix = suffix_format in ("csv", "tsv", "xlsx")
    if suffix_format == "conll" and _is_conll_u(input_file.head_lines):
        return "conllu"
    if suffix_format and suffix_format != "inline" and not has_table_suffix:
        return suffix_format
    if with_spans and input_file.suffix == ".txt" and input_file.path.with_suffix(".ann").is_file():
        return "brat"
    if input_file.head_lines and input_file.head_lines[0].startswith(INLINE_HEADER_PREFIX):
        return "inline"
    if _is_json(input_file):
        return "jsonl"
    if _is_pubtator(input_file.head_lines):
        return "pubtator"
    if _is_rasa(input_file.head_lines):
        return "rasa"
    if _is_conll_u(input_file.head_lines) and not has_table_suffix:
        return "conllu"
    if _is_conll(input_file.head_lines, with_spans):
        return "conll"
    if has_table_suffix or _has_text_column(input_file):
        return "csv"
    return "inline" if with_spans else "text"


def _is_rasa(head_lines: list[str]) -> bool:
    keys = [line.partition("#")[0].strip() for line in head_lines[:20] if line[0] not in "#- \r\n"]
    return "nlu:" in keys[:2] and keys[0].startswith(("version:", "nlu:"))


def _is_pubtator(head_lines: list[str]) -> bool:
    title = re.match(_PUBTATOR_TITLE, "".join(head_lines[:1]))
    return title is not None and all(line.startswith(f"{title[1]}|a|") for line in head_lines[1:2])


def _is_conll_u(head_lines: list[str]) -> bool:
    if "".join(head_lines[:1]).startswith("# global.columns"):
        return True
    first_row = next((line for line in head_lines if not line.startswith("#")), "")
    return "\t_" in first_row and bool(re.match(_CONLL_U_FIRST_ROW, first_row))


def _is_json(input_file: InputFile) -> bool:
    head = "".join(input_file.head_lines)
    if re.match(_JSON_DOCUMENT_START, head):
        return json_values.is_json_prefix(head)  # Plain text that begins like JSON soon has a syntax error.
    lines = [line for line in input_file.head_lines[:20] if line.strip()]
    if len(lines) == 1 and len(head) > json_values.LONG_LINE_LENGTH:
        return head.startswith('{"')
    objects = [value for value in map(json_values.try_parse_json, lines) if value and isinstance(value, dict)]
    if objects and len(objects) == len(lines) and input_file.suffix != ".txt":
        return True
    has_text = any(columns.find_text_column(value, input_file.options.text_column) is not None for value in objects)
    return has_text and 2 * sum(line.lstrip().startswith('{"') for line in lines) > len(lines)


def _is_conll(head_lines: list[str], with_spans: bool) -> bool:
    lines = [line for line in head_lines if line.strip() and not line.startswith(("# ", "## ", "-DOCSTART-"))]
    tags = [match[1] for line in lines if len(line) < 500 and (match := re.fullmatch(_CONLL_ROW, line))]
    if tags and len(tags) == len(lines) and any(re.match(_CONLL_METADATA, line) for line in head_lines):
        return True
    if with_spans:
        is_tag_first = all(re.fullmatch(_TAG_FIRST_ROW, line) for line in lines) and len(lines) > 2
        return 2 * len(tags) > len(lines) or is_tag_first or (bool(lines) and all(map(split_inline_tags, lines)))
    # "Take vitamin B-12" ends in a tag, but real rows have equal widths, and some are tagged O.
    widths = {len(line.split("\t") if "\t" in line else line.split()) for line in lines}
    return len(tags) == len(lines) > 2 and len(widths) == 1 and "O" in tags and len(set(tags)) > 1


def _has_text_column(input_file: InputFile) -> bool:
    """Return whether a header names the text column, which is required of a table without a table's extension."""
    if text_column := input_file.options.text_column:
        return text_column.isdecimal() or any(
            columns.find_column(cells, text_column) is not None
            for delimiter in delimited.DELIMITERS
            for cells in delimited.sample_rows(input_file, delimiter)[: delimited.MAX_HEADER_INDEX]
        )
    first_line = "".join(input_file.head_lines[:1]).rstrip("\r\n")
    for delimiter in delimited.DELIMITERS:
        header = first_line.split(delimiter)
        is_header = len(header) > 1 and all(re.fullmatch(r'"?(\w[\w .-]{0,40})?"?', name) for name in header)
        if is_header and columns.find_column([name.strip('"') for name in header], "text") is not None:
            return len({len(cells) for cells in delimited.sample_rows(input_file, delimiter)}) == 1
    return False
